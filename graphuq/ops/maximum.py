"""The largest value along each node's kept edges."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask, compute_dtype

from ..core.dispatch import differentiable, kernels_for, may_go_back, operator, refuse_second_order
from ..graph.pattern import Pattern
from .masks import MASK_SCHEMA, flatten, unflatten
from .samples import drop_sample_axis, with_sample_axis
from .walks import PATTERN_SCHEMA, flatten_pattern, unflatten_csr


def masked_max(pattern: Pattern, x: Tensor, mask: Mask | None) -> Tensor:
    return _max(x, *flatten_pattern(pattern, may_go_back(x)), *flatten(mask))[0]


def _fake(
    x: Tensor, offsets: Tensor, columns: Tensor, t_offsets: Tensor | None, *_: Any
) -> tuple[Tensor, Tensor]:
    shape = offsets.shape[-1] - 1, *x.shape[1:]
    return x.new_empty(shape), x.new_empty(0 if t_offsets is None else shape, dtype=compute_dtype(x.dtype))


@operator(f"aggregate_max(Tensor x, {PATTERN_SCHEMA}, {MASK_SCHEMA}) -> (Tensor, Tensor)", fake=_fake)
def _max_operator(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    csr, goes_back = unflatten_csr(False, *arguments), arguments[2] is not None
    out, ties = kernels_for(x).aggregate_max(csr, with_sample_axis(x), unflatten(*arguments[7:]), goes_back)
    return drop_sample_axis(out, x), drop_sample_axis(ties, x) if goes_back else ties


@operator(
    f"max_backward(Tensor x, Tensor out, Tensor ties, Tensor grad, {PATTERN_SCHEMA}, {MASK_SCHEMA})"
    " -> Tensor",
    fake=lambda x, *_: x.new_empty(x.shape),
)
def _max_backward(x: Tensor, out: Tensor, ties: Tensor, grad: Tensor, *arguments: Any) -> Tensor:
    # PyG scatters into zeros, and torch counts that zero among the ties of a maximum of 0.
    claims = torch.eq(out, 0, out=torch.empty_like(ties)).add_(ties)
    share = torch.div(grad, claims, out=claims).to(x.dtype)
    mask = unflatten(*arguments[7:])
    grad_x = kernels_for(x).max_backward(
        unflatten_csr(True, *arguments), *map(with_sample_axis, (x, out, share)), mask and mask.transpose()
    )
    return drop_sample_axis(grad_x, x)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.hints, ctx.constants = inputs[5:8], inputs[11:]
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(inputs[0], *output, *inputs[1:5], *inputs[8:11])


def _backward(ctx: Any, grad: Tensor | None, _: None) -> tuple[Tensor | None, ...]:
    refuse_second_order("max aggregation")
    if grad is None:
        return (None,) * 14
    saved = ctx.saved_tensors
    return _max_backward(*saved[:3], grad, *saved[3:7], *ctx.hints, *saved[7:], *ctx.constants), *[None] * 13


_max = differentiable(_max_operator, _setup, _backward)
