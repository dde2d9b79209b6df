"""Which back end runs a kernel, and how a kernel becomes a torch operator."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import torch

from . import torch_private, transforms

BACK_ENDS = {"cpu": "graphuq_kernels.cpu", "cuda": "graphuq_kernels.gpu"}

_LIBRARY = torch.library.Library("graphuq", "DEF")
_FUNCTIONS: dict[Any, Callable[..., Any]] = {}


@functools.cache
def _back_end(device_type: str) -> Any:
    if device_type not in BACK_ENDS:
        raise ValueError(f"graphuq has kernels for {' and '.join(BACK_ENDS)}, not for {device_type}")
    return importlib.import_module(BACK_ENDS[device_type])


def kernels_for(tensor: torch.Tensor) -> Any:
    """The back end of the tensor's device. There is no fallback: one that cannot load raises."""
    if torch_private.in_forward_mode():  # torch would give an operator's result a tangent of zeros
        raise NotImplementedError("graphuq has no forward-mode derivatives: use backward() or autograd.grad")
    return _back_end("cpu" if tensor.is_cpu else tensor.device.type)


def is_traced() -> bool:
    """Under `torch.compile` or a transform such as `vmap`."""
    return torch.compiler.is_compiling() or torch_private.are_transforms_active()


def is_transformed() -> bool:
    """Under a transform that runs now, and is not being compiled."""
    return not torch.compiler.is_compiling() and torch_private.are_transforms_active()


def may_go_back(*tensors: torch.Tensor) -> bool:
    """Whether a backward pass may follow. Under `vmap`, a tensor does not tell."""
    if not torch.is_grad_enabled():
        return False
    return torch_private.are_transforms_active() or any(tensor.requires_grad for tensor in tensors)


def _plain_keys(device: str, inference: bool) -> int:
    """What the dispatcher sees in an ordinary tensor. They are named, since making one would start CUDA."""
    names = [device, f"Autocast{device}", *(() if inference else ("ADInplaceOrView", f"Autograd{device}"))]
    return torch_private.named_keys(names)


_PLAIN = {_plain_keys(device.upper(), inference) for device in BACK_ENDS for inference in (False, True)}


def _needs_no_dispatch(arguments: tuple[Any, ...]) -> bool:
    """Ordinary tensors, with nothing listening: no subclass, lazy zeros, batching, mode or tracer."""
    if torch_private.is_listened_to():
        return False
    for argument in arguments[:4]:  # a caller's tensors come first, and the rest are our own
        if isinstance(argument, torch.Tensor) and torch_private.dispatch_keys(argument) not in _PLAIN:
            return False
    return True


def is_eager(tensor: torch.Tensor) -> bool:
    """Whether a kernel may be called on it directly, since nothing needs to see an operator."""
    return (
        not (is_traced() or torch_private.is_listened_to()) and torch_private.dispatch_keys(tensor) in _PLAIN
    )


def operator(schema: str, fake: Callable[..., Any]) -> Callable[[Callable[..., Any]], Any]:
    """Registers a function as `torch.ops.graphuq.<name>`; `fake` gives its results' shapes.

    `torch.library.custom_op` would do, but costs more per call and imports dynamo on the first.
    """

    def register(function: Callable[..., Any]) -> Any:
        name = _LIBRARY.define(schema, tags=(torch.Tag.pt2_compliant_tag,))
        _LIBRARY.impl(name, function, "CompositeExplicitAutograd")
        torch.library.register_fake(f"graphuq::{name}", fake, lib=_LIBRARY)
        op = getattr(torch.ops.graphuq, name).default
        _FUNCTIONS[op] = function
        if not schema.endswith("-> ()"):
            torch.library.register_vmap(op, transforms.vmap_rule(op, op), lib=_LIBRARY)
        return op

    return register


def _below_autograd(op: Any) -> Callable[..., Any]:
    implementation = _FUNCTIONS[op]

    def call(*arguments: Any) -> Any:
        with torch_private.below_autograd():
            return (implementation if _needs_no_dispatch(arguments) else op)(*arguments)

    return call


def undifferentiated(op: Any) -> Callable[..., Any]:
    """The function to call an operator through that has no gradient. Eager code skips the dispatcher."""
    below_autograd = _below_autograd(op)
    return lambda *arguments: (op if is_traced() else below_autograd)(*arguments)


def differentiable(op: Any, setup: Callable[..., None], backward: Callable[..., Any]) -> Callable[..., Any]:
    """Gives an operator its gradient, and returns the function to call it through.

    torch's dispatcher and its wrapper around the rule each take longer than a small graph's kernels. So eager
    code calls the function itself, in a plain `autograd.Function` with the same rule.
    """
    torch.library.register_autograd(op, backward, setup_context=setup, lib=_LIBRARY)
    below_autograd = _below_autograd(op)

    def forward(ctx: Any, *arguments: Any) -> Any:
        output = below_autograd(*arguments)
        setup(ctx, arguments, output)
        return output

    rule = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(op.__name__.partition(".")[0], (torch.autograd.Function,), rule)

    apply = torch_private.bare_apply(function)

    def call(*arguments: Any) -> Any:
        if is_traced():
            if not torch_private.is_under_func_grad():
                return op(*arguments)
            if torch.compiler.is_compiling():
                raise NotImplementedError("torch.compile cannot trace torch.func.grad through graphuq")
            return transformable(*arguments)
        if torch.is_grad_enabled() and torch_private.any_requires_grad(*arguments):
            return apply(*arguments)
        return below_autograd(*arguments)

    transformable = transforms.for_func_grad(op, call, setup, backward)
    return call


def refuse_second_order(what: str) -> None:
    """For a backward pass that is a kernel: autograd would take its result for a constant."""
    if torch.is_grad_enabled():
        raise transforms.NoSecondDerivative(
            f"graphuq has no second derivative of {what}, so create_graph cannot be set"
        )
