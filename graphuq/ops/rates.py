"""A learnt rate's Kumaraswamy posterior: a draw, the mean or the KL, each as one kernel there and back."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.kumaraswamy import formula
from graphuq_kernels.spec import Mask, compute_dtype

from ..core.dispatch import differentiable, is_traced, kernels_for, operator
from ..core.keys import Key
from ..core.torch_private import in_forward_mode
from .masks import MASK_SCHEMA, flatten, unflatten, uniform


def kumaraswamy(log_shapes: Tensor, quantity: int, prior: float, key: Key | None = None) -> Tensor:
    """A float64 scalar. A draw takes a key, and one with samples gives [samples]."""
    mask, samples = (None, None) if key is None else (key.mask(0.0), key.samples)
    if is_traced() or in_forward_mode():  # a compiler fuses the formula itself, and a transform needs it
        return _by_formula(log_shapes, quantity, prior, mask, samples)
    log_shapes = log_shapes.to(compute_dtype(log_shapes.dtype))
    return _kumaraswamy(log_shapes, quantity, float(prior), samples, *flatten(mask))[0]


def _by_formula(log_shapes: Tensor, quantity: int, prior: float, mask: Mask | None, samples: Any) -> Tensor:
    if mask is None:
        return formula(log_shapes, quantity, prior, None)
    draws = [uniform(mask._replace(first_sample=mask.first_sample + m)) for m in range(samples or 1)]
    return formula(log_shapes, quantity, prior, torch.stack(draws) if samples else draws[0])


def _empty(
    log_shapes: Tensor, quantity: int, prior: float, samples: int | None, *_: Any
) -> tuple[Tensor, ...]:
    axis = () if samples is None else (samples,)
    return log_shapes.new_empty(axis, dtype=torch.float64), log_shapes.new_empty((*axis, 2))


@operator(
    f"kumaraswamy(Tensor log_shapes, int quantity, float prior, int? samples, {MASK_SCHEMA})"
    " -> (Tensor, Tensor)",
    fake=_empty,
)
def _kumaraswamy_operator(
    log_shapes: Tensor, quantity: int, prior: float, samples: int | None, *mask: Any
) -> tuple[Tensor, Tensor]:
    values, slopes = kernels_for(log_shapes).kumaraswamy(
        log_shapes.contiguous(), quantity, prior, unflatten(*mask), samples or 1
    )
    return (values, slopes) if samples else (values.squeeze_(0), slopes.squeeze_(0))


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    log_shapes, ctx.quantity, ctx.prior, ctx.samples, seed, clock, _, *ctx.constants = inputs
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(log_shapes, output[1], seed, clock)


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    log_shapes, slopes, seed, clock = ctx.saved_tensors
    if grad is not None and torch.is_grad_enabled():  # a second derivative needs a graph of this step
        mask = unflatten(seed, clock, None, *ctx.constants)
        alias = log_shapes.view_as(log_shapes)  # or the parameter's hooks would fire here too
        value = _by_formula(alias, ctx.quantity, ctx.prior, mask, ctx.samples)
        (grad,) = torch.autograd.grad(value, alias, grad, create_graph=True)
    elif grad is not None:
        grad = grad.to(slopes.dtype) @ slopes if ctx.samples else slopes * grad
    return grad, *[None] * 9


_kumaraswamy = differentiable(_kumaraswamy_operator, _setup, _backward)
