"""What `torch.vmap` and `torch.func.grad` need of an operator."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

Run = Callable[..., Any]
Dims = Sequence[Any]  # for each argument, an int if it is batched: along that axis

# By an operator's name, what runs a batch in one call, or else returns None. `ops.batching` fills it.
BATCHING_RULES: dict[str, Callable[[Any, Run, int, Dims, Sequence[Any]], Any]] = {}


class NoSecondDerivative(NotImplementedError):
    """Raised by a backward pass that is a kernel, if autograd is recording it."""


def vmap_rule(op: Any, run: Run) -> Callable[..., Any]:
    """For `torch.vmap`, where `run` calls the operator on tensors that have lost their batch."""

    def rule(info: Any, dims: Dims, *arguments: Any) -> Any:
        at_once = BATCHING_RULES.get(op.name())
        result = at_once(op, run, info.batch_size, dims, arguments) if at_once else None
        if result is None:
            result = stacked(run(*item_of(arguments, dims, index)) for index in range(info.batch_size))
        return result, 0 if isinstance(result, Tensor) else (0,) * len(result)

    return rule


def item_of(arguments: Sequence[Any], dims: Dims, index: int) -> list[Any]:
    """Kernels take all but their features to be contiguous."""
    return [
        argument.select(dim, index).contiguous() if isinstance(dim, int) else argument
        for argument, dim in zip(arguments, dims, strict=True)
    ]


def stacked(results: Iterable[Any]) -> Any:
    """Each item's tensor, or each one's tuple of them."""
    items = list(results)
    return (
        torch.stack(items)
        if isinstance(items[0], Tensor)
        else tuple(map(torch.stack, zip(*items, strict=True)))
    )


def for_func_grad(op: Any, run: Run, setup: Run, backward: Run) -> Run:
    """The operator with its gradient, in the form that `torch.func` takes. That form is slower to call."""

    def forward(*arguments: Any) -> Any:
        return op(*arguments)

    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        setup(ctx, inputs, output)
        ctx.tensors = [value for value in inputs if isinstance(value, Tensor)]

    def recorded_backward(ctx: Any, *grads: Any) -> Any:
        # `torch.func` records every backward pass, so a refusal waits until someone differentiates it.
        try:
            return backward(ctx, *grads)
        except NoSecondDerivative as refusal:
            message = str(refusal)
        with torch.no_grad():
            results = backward(ctx, *grads)
        return tuple(
            None if result is None else _Refusing.apply(message, result, *grads, *ctx.tensors)
            for result in results
        )

    methods = {"forward": forward, "setup_context": setup_context, "backward": recorded_backward}
    rule = {name: staticmethod(method) for name, method in (methods | {"vmap": vmap_rule(op, run)}).items()}
    function: Any = type(op.__name__.partition(".")[0], (torch.autograd.Function,), rule)
    return function.apply


class _Refusing(torch.autograd.Function):
    """A gradient that raises if it is differentiated, in any of the tensors that it came from."""

    generate_vmap_rule = True

    @staticmethod
    def forward(message: str, gradient: Tensor, *sources: Any) -> Tensor:
        return gradient.clone()

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.message = inputs[0]

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        raise NoSecondDerivative(ctx.message)
