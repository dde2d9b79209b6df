"""Sparse aggregation under a mask that the kernel draws."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr, Mask, compute_dtype

from ..core.checks import check_count, check_floats, check_probability
from ..core.dispatch import differentiable, kernels_for, may_go_back, operator, refuse_second_order
from ..core.keys import as_key
from ..graph import Graph, graph_for
from ..graph.adjacency import Adjacency
from .masks import MASK_SCHEMA, flatten, transposed, unflatten
from .samples import drop_sample_axis, with_sample_axis

_CSR = "Tensor offsets, Tensor columns, Tensor? weights, Tensor? visits, bool hubs"
_TRANSPOSE = "Tensor? t_offsets, Tensor? t_columns, Tensor? t_weights, bool t_hubs"


def aggregate(
    graph: Graph,
    x: Tensor,
    *,
    drop: float = 0.0,
    blocks: int = 1,
    rescale: bool = True,
    seed: int | Tensor | None = None,
) -> Tensor:
    """out[t, f] = Σ w(s → t) · mask(s → t, block of f) · x[s, f], differentiable in x and in w.

    Args:
        x: [N, F], in any float dtype. The half types accumulate in float32.
        drop: the probability of dropping each (edge, block). No mask is stored, forward or backward.
        blocks: how many equal runs of columns draw apart, as `torch.tensor_split` makes them.
        rescale: divide by 1 − drop, which keeps the mean.
        seed: the same seed gives the same mask on every device; None draws one from torch's generator.
    """
    check_floats("x", x, "nodes", "features")
    check_probability("drop", drop)
    check_count("blocks", blocks)
    mask = as_key(seed, x.device).mask(drop, blocks=blocks, rescale=bool(rescale)) if drop > 0 else None
    return masked_product(graph_for(graph, x.shape[0], x.device).adjacency, x, mask)


def masked_product(adjacency: Adjacency, x: Tensor, mask: Mask | None) -> Tensor:
    """`aggregate` in full: any mask, a rectangular adjacency, and x as [N, F] or [N, samples, F]."""
    pattern = adjacency.pattern
    if x.shape[0] != pattern.num_sources or x.device != adjacency.device:
        raise ValueError(
            f"cannot multiply a sparse matrix of {pattern.num_sources} columns on {adjacency.device} "
            f"by {x.shape[0]} rows on {x.device}"
        )
    dtype = compute_dtype(x.dtype)
    goes_back = may_go_back(x, mask.drop) if mask and isinstance(mask.drop, Tensor) else may_go_back(x)
    *transpose, _, hubs = adjacency.csr(True, dtype) if goes_back else (None, None, None, None, True)
    return _aggregate(x, *adjacency.walk(False, dtype), *transpose, hubs, *flatten(mask))


@operator(
    f"aggregate(Tensor x, {_CSR}, {_TRANSPOSE}, {MASK_SCHEMA}) -> Tensor",
    fake=lambda x, offsets, *_: x.new_empty((offsets.shape[0] - 1, *x.shape[1:])),
)
def _aggregate_operator(x: Tensor, *arguments: Any) -> Tensor:
    out = kernels_for(x).aggregate(Csr(*arguments[:5]), with_sample_axis(x), unflatten(*arguments[9:]))
    return drop_sample_axis(out, x)


@operator(
    f"relaxed_backward(Tensor grad, Tensor x, {_CSR}, {MASK_SCHEMA}) -> (Tensor, Tensor)",
    fake=lambda grad, x, *_: (x.new_empty(x.shape), x.new_empty((), dtype=torch.float64)),
)
def _relaxed_backward(grad: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    grad_x, grad_drop = kernels_for(x).relaxed_backward(
        Csr(*arguments[:5]), with_sample_axis(grad), with_sample_axis(x), unflatten(*arguments[5:])
    )
    return drop_sample_axis(grad_x, x), grad_drop


@operator(
    f"weight_gradient(Tensor grad, Tensor x, {_CSR}, {MASK_SCHEMA}) -> Tensor",
    fake=lambda grad, x, offsets, columns, *_: x.new_empty(columns.shape, dtype=compute_dtype(x.dtype)),
)
def _weight_gradient(grad: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    return kernels_for(x).weight_gradient(
        Csr(*arguments[:5]), with_sample_axis(grad), with_sample_axis(x), unflatten(*arguments[5:])
    )


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    # Hints are not among the saved tensors: under checkpointing, only the second run may have an order.
    x, offsets, columns, weights, ctx.visits, ctx.hubs, *transpose, ctx.transposed_hubs = inputs[:10]
    seed, clock, drop, ctx.drop, ctx.temperature, ctx.draws = inputs[10:]
    ctx.to_x = x.requires_grad
    ctx.to_weights = weights is not None and weights.requires_grad
    ctx.to_drop = ctx.temperature > 0 and drop is not None and drop.requires_grad
    needed = x if ctx.to_weights or ctx.to_drop else None
    ctx.save_for_backward(needed, offsets, columns, weights, *transpose, seed, clock, drop)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, *saved = ctx.saved_tensors
    csr, transpose = [*saved[:3], ctx.visits, ctx.hubs], [*saved[3:6], ctx.visits, ctx.transposed_hubs]
    mask, transposed_mask = (
        (*saved[6:], ctx.drop, ctx.temperature, draws) for draws in (ctx.draws, transposed(ctx.draws))
    )
    grad_x = grad_weights = grad_drop = None
    if ctx.to_weights:
        refuse_second_order("aggregation with learnt edge weights")
        grad_weights = _weight_gradient(grad, x, *csr, *mask)
    if ctx.to_drop:
        refuse_second_order("aggregation with a learnt drop rate")
        grad_x, grad_drop = _relaxed_backward(grad, x, *transpose, *transposed_mask)
    elif ctx.to_x:
        grad_x = _aggregate(grad, *transpose, *csr[:3], ctx.hubs, *transposed_mask)
    return grad_x, None, None, grad_weights, *[None] * 8, grad_drop, None, None, None


_aggregate = differentiable(_aggregate_operator, _setup, _backward)
