"""Dropout on dense features, alone or fused into their product with a weight."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import ELU, IDENTITY, RELU, Mask, activated, standardised

from ..core.dispatch import differentiable, kernels_for, operator, undifferentiated
from .masks import MASK_SCHEMA, flatten, unflatten
from .samples import drop_sample_axis, with_sample_axis

_INPUTS = f"int activation, Tensor? standard, {MASK_SCHEMA}"


def dense_dropout(
    x: Tensor, mask: Mask | None, activation: int = IDENTITY, standard: Tensor | None = None
) -> Tensor:
    """What `dense_product` multiplies, written out."""
    x = standardised(x, standard)
    if mask is not None and activation == RELU:
        return _dropout(x, None, True, *flatten(mask))
    x = activated(x, activation)
    return x if mask is None else _dropout(x, None, False, *flatten(mask))


def dense_product(
    x: Tensor,
    weight: Tensor,
    mask: Mask | None = None,
    activation: int = IDENTITY,
    standard: Tensor | None = None,
) -> Tensor:
    """`dense_dropout(…)` · weightᵀ, with no copy of x forward or backward. A standardised x is a constant."""
    return _dropout_linear(x, weight, activation, standard, *flatten(mask))


def transposed_product(x: Tensor, values: Tensor, standard: Tensor | None) -> Tensor:
    """The standardised xᵀ · values, with no copy of x and no gradient."""
    return _dropout_linear_gradient(x, values.detach(), IDENTITY, standard, *flatten(None))


@operator(
    f"dropout(Tensor x, Tensor? active, bool relu, {MASK_SCHEMA}) -> Tensor",
    fake=lambda x, *_: x.new_empty(x.shape),
)
def _dropout_operator(x: Tensor, active: Tensor | None, relu: bool, *mask: Any) -> Tensor:
    active = x if relu else active
    out = kernels_for(x).dropout(
        with_sample_axis(x), unflatten(*mask), None if active is None else with_sample_axis(active)
    )
    return drop_sample_axis(out, x)


def _setup_dropout(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, active, relu, seed, clock, drop, *ctx.constants = inputs
    ctx.save_for_backward(output if relu else active, seed, clock, drop)


def _dropout_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    active, *mask = ctx.saved_tensors
    return _dropout(grad, active, False, *mask, *ctx.constants), *[None] * 8


_dropout = differentiable(_dropout_operator, _setup_dropout, _dropout_backward)


@operator(
    f"dropout_linear(Tensor x, Tensor weight, {_INPUTS}) -> Tensor",
    fake=lambda x, weight, *_: x.new_empty((*x.shape[:-1], weight.shape[0])),
)
def _dropout_linear_operator(x: Tensor, weight: Tensor, activation: int, standard: Any, *mask: Any) -> Tensor:
    rows = weight.t().contiguous()
    out = kernels_for(x).dropout_linear(with_sample_axis(x), rows, unflatten(*mask), activation, standard)
    return drop_sample_axis(out, x)


@undifferentiated
@operator(
    f"dropout_linear_gradient(Tensor x, Tensor grad, {_INPUTS}) -> Tensor",
    fake=lambda x, grad, *_: x.new_empty((x.shape[-1], grad.shape[-1])),
)
def _dropout_linear_gradient(x: Tensor, grad: Tensor, activation: int, standard: Any, *mask: Any) -> Tensor:
    inputs = with_sample_axis(x), with_sample_axis(grad.contiguous())
    return kernels_for(x).dropout_linear_gradient(*inputs, unflatten(*mask), activation, standard)


def _setup_product(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, weight, ctx.activation, standard, seed, clock, drop, *ctx.constants = inputs
    ctx.to_x, ctx.to_weight = x.requires_grad, weight.requires_grad
    # No more than the gradients need, like torch's product: the caller may change the rest in place.
    needed = x if ctx.to_weight or ctx.activation != IDENTITY else None, weight if ctx.to_x else None
    ctx.save_for_backward(*needed, standard, seed, clock, drop)


def _product_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, standard, seed, clock, drop = ctx.saved_tensors
    mask, grad_x, grad_weight = (seed, clock, drop, *ctx.constants), None, None
    if ctx.to_x:
        grad_x = dense_product(grad, weight.t())
        if seed is not None:
            grad_x = _dropout(grad_x, x if ctx.activation == RELU else None, False, *mask)
        elif ctx.activation == RELU:
            grad_x = grad_x.masked_fill(x <= 0, 0)
        if ctx.activation == ELU:
            grad_x = torch.ops.aten.elu_backward(grad_x, 1, 1, 1, False, x)
    if ctx.to_weight and torch.is_grad_enabled():  # a second derivative needs a graph of this step
        inputs = dense_dropout(x, unflatten(*mask), ctx.activation, standard)
        grad_weight = grad.flatten(0, -2).t() @ inputs.flatten(0, -2)
    elif ctx.to_weight:
        grad_weight = _dropout_linear_gradient(x, grad, ctx.activation, standard, *mask).t().contiguous()
    return grad_x, grad_weight, *[None] * 8


_dropout_linear = differentiable(_dropout_linear_operator, _setup_product, _product_backward)
