"""Sparse aggregation under a mask that the kernel draws."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr, Mask, compute_dtype, count_blocks

from ..core.checks import check_choice, check_count, check_floats, check_probability
from ..core.dispatch import (
    differentiable,
    is_eager,
    kernels_for,
    may_go_back,
    operator,
    refuse_second_order,
    undifferentiated,
)
from ..core.keys import as_key
from ..core.torch_private import are_saves_hooked, bare_apply, is_graph_kept
from ..graph import Graph, graph_for
from ..graph.adjacency import Adjacency
from ..graph.shards import ShardAdjacency
from .masks import MASK_SCHEMA, flatten, transposed, unflatten
from .maximum import masked_max
from .samples import drop_sample_axis, with_sample_axis
from .sharded import sharded_mean, sharded_product

_CSR = "Tensor offsets, Tensor columns, Tensor? weights, Tensor? visits, bool hubs"
_TRANSPOSE = "Tensor? t_offsets, Tensor? t_columns, Tensor? t_weights, bool t_hubs"


def aggregate(
    graph: Graph,
    x: Tensor,
    *,
    reduce: str = "sum",
    drop: float = 0.0,
    blocks: int = 1,
    rescale: bool = True,
    seed: int | Tensor | None = None,
) -> Tensor:
    """The sum, mean or maximum of x[s] over the edges s → t that a random mask keeps, for each node t.

    | `reduce` | out[t, f] | differentiable in |
    | --- | --- | --- |
    | "sum" | Σ w(s → t) · x[s, f] | x and w |
    | "mean" | that over the number of kept edges, and not over their weight | x and w |
    | "max" | the largest x[s, f], or NaN if one is. A graph with weights is refused | x |

    A node with no kept edge gets 0. The gradient of a maximum is PyG's on the CPU: the edges that tie share
    it equally, and where the maximum is 0, one more share goes to nobody. That backward pass reads the
    result, and raises if it was changed in place.

    Args:
        graph: a `Graph`, or an `edge_index` [2, E].
        x: [N, F], in any float dtype. The half types accumulate in float32.
        reduce: "sum", "mean" or "max".
        drop: the probability of dropping each (edge, block). No mask is stored, forward or backward.
        blocks: how many equal runs of columns draw apart, as `torch.tensor_split` makes them. Each has kept
            edges of its own, to count or to choose from.
        rescale: divide a sum by 1 − drop, which keeps its expectation. A mean or a maximum is not rescaled.
        seed: the same seed gives the same mask on every device; None draws one from torch's generator.

    Returns:
        [N, F], in x's dtype.

    Example:
        >>> graph = gq.Graph([[0, 1], [2, 2]])  # 0 → 2 and 1 → 2
        >>> x = torch.tensor([[-2.0], [-4.0], [9.0]])
        >>> [gq.ops.aggregate(graph, x, reduce=name).flatten().tolist() for name in ("sum", "mean", "max")]
        [[0.0, 0.0, -6.0], [0.0, 0.0, -3.0], [0.0, 0.0, -2.0]]
    """
    check_floats("x", x, "nodes", "features")
    check_probability("drop", drop)
    check_count("blocks", blocks, most=2**63 - 1)
    mask = as_key(seed, x.device).mask(drop, blocks=blocks, rescale=bool(rescale)) if drop > 0 else None
    return masked_reduce(graph_for(graph, x.shape[0], x.device).adjacency, x, mask, reduce)


def masked_reduce(adjacency: Adjacency, x: Tensor, mask: Mask | None, reduce: str) -> Tensor:
    """`aggregate` in full: a rectangular adjacency, x as [N, F] or [N, samples, F], and any hard mask."""
    if reduce == "sum":
        return masked_product(adjacency, x, mask)
    check_choice("reduce", reduce, ("sum", "mean", "max"))
    _check_fit(adjacency, x)
    if mask is not None and mask.temperature > 0:
        raise ValueError(
            f"a relaxed mask keeps a part of every edge, so it needs reduce='sum', not {reduce!r}"
        )
    if reduce == "max":
        if adjacency.is_weighted:
            raise ValueError("max aggregation takes no edge weights: build the Graph without them")
        return masked_max(adjacency.pattern, x, mask)
    if mask is None and not adjacency.is_weighted:  # cached weights spare the backward pass its division
        return masked_product(adjacency.normalized("row", self_loops=False), x, None)
    mask = mask._replace(rescale=False) if mask else None
    if isinstance(adjacency, ShardAdjacency):
        return sharded_mean(adjacency, x, mask)
    return _mean(*_arguments(adjacency, x, mask))[0]


def masked_product(adjacency: Adjacency, x: Tensor, mask: Mask | None) -> Tensor:
    """`masked_reduce` for a sum, whose mask may also be relaxed."""
    _check_fit(adjacency, x)
    if isinstance(adjacency, ShardAdjacency):
        return sharded_product(adjacency, x, mask)
    is_constant = mask is None or (mask.clock is None and not isinstance(mask.drop, Tensor))
    # Checkpointing needs its two runs to save alike, and only one of them may be listened to.
    if adjacency.learnt or not is_constant or not is_eager(x) or are_saves_hooked():
        return _aggregate(*_arguments(adjacency, x, mask))
    dtype = compute_dtype(x.dtype)
    if x.requires_grad and torch.is_grad_enabled():
        return _eager_product(x, adjacency.walk(False, dtype), adjacency.walked(True, dtype), mask)
    return _product(adjacency.walk(False, dtype), x, mask)


def untiled_product(adjacency: Adjacency, x: Tensor) -> Tensor:
    """With no mask and no gradient, for a few passes that are not worth a dense graph's copy of its edges."""
    if isinstance(adjacency, ShardAdjacency) or adjacency.pattern.num_tiles == 1:
        return masked_product(adjacency, x, None)
    _check_fit(adjacency, x)
    return _product(adjacency.csr(False, compute_dtype(x.dtype)), x, None)


def _product(csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    if x.dim() == 2:  # spelt out, here and below the call: each helper shows in a small graph's time
        return kernels_for(x).aggregate(csr, x.unsqueeze(1), mask).squeeze_(1)
    return kernels_for(x).aggregate(csr, x, mask)


class _EagerProduct(torch.autograd.Function):
    """For a gradient to x alone. An operator's flat arguments take as long as a small graph's kernel."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, csr: Csr, transpose: Csr, mask: Mask | None) -> Tensor:
        ctx.edges = csr, transpose, mask
        return _product(csr, x, mask)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        if ctx.edges is None:
            raise RuntimeError("Trying to backward through the graph a second time: pass retain_graph=True")
        csr, transpose, mask = ctx.edges
        if not torch.compiler.is_compiling() and not is_graph_kept():
            ctx.edges = None  # as torch frees what is saved, or a kept loss would keep its batch's graph
        transpose = transpose if csr.visits is None else transpose._replace(visits=csr.visits)
        mask = None if mask is None else mask.transpose()
        if torch.is_grad_enabled() or not is_eager(grad):
            return _aggregate(grad, *transpose, *csr[:3], csr.hubs, *flatten(mask)), None, None, None
        return _product(transpose, grad, mask), None, None, None


_eager_product = bare_apply(_EagerProduct)


def _check_fit(adjacency: Adjacency, x: Tensor) -> None:
    pattern = adjacency.pattern
    if x.shape[0] != pattern.num_sources or x.device != adjacency.device:
        raise ValueError(
            f"cannot multiply a sparse matrix of {pattern.num_sources} columns on {adjacency.device} "
            f"by {x.shape[0]} rows on {x.device}"
        )


def _arguments(adjacency: Adjacency, x: Tensor, mask: Mask | None) -> tuple[Any, ...]:
    dtype = compute_dtype(x.dtype)
    goes_back = may_go_back(x, mask.drop) if mask and isinstance(mask.drop, Tensor) else may_go_back(x)
    *transpose, _, hubs = adjacency.walked(True, dtype) if goes_back else (None, None, None, None, True)
    return x, *adjacency.walk(False, dtype), *transpose, hubs, *flatten(mask)


@operator(
    f"aggregate(Tensor x, {_CSR}, {_TRANSPOSE}, {MASK_SCHEMA}) -> Tensor",
    fake=lambda x, offsets, *_: x.new_empty((offsets.shape[-1] - 1, *x.shape[1:])),
)
def _aggregate_operator(x: Tensor, *arguments: Any) -> Tensor:
    return _product(Csr(*arguments[:5]), x, unflatten(*arguments[9:]))


def _fake_mean(x: Tensor, offsets: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    rows, blocks = (
        (offsets.shape[-1] - 1, *x.shape[1:-1]),
        count_blocks(unflatten(*arguments[8:]), x.shape[-1]),
    )
    return x.new_empty((*rows, x.shape[-1])), x.new_empty((*rows, blocks), dtype=compute_dtype(x.dtype))


@operator(
    f"aggregate_mean(Tensor x, {_CSR}, {_TRANSPOSE}, {MASK_SCHEMA}) -> (Tensor, Tensor)", fake=_fake_mean
)
def _mean_operator(x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    out, counts = kernels_for(x).aggregate_mean(
        Csr(*arguments[:5]), with_sample_axis(x), unflatten(*arguments[9:])
    )
    return drop_sample_axis(out, x), drop_sample_axis(counts, x)


@undifferentiated
@operator(
    f"relaxed_backward(Tensor grad, Tensor x, {_CSR}, {MASK_SCHEMA}) -> (Tensor, Tensor)",
    fake=lambda grad, x, *_: (x.new_empty(x.shape), x.new_empty((), dtype=torch.float64)),
)
def _relaxed_backward(grad: Tensor, x: Tensor, *arguments: Any) -> tuple[Tensor, Tensor]:
    grad_x, grad_drop = kernels_for(x).relaxed_backward(
        Csr(*arguments[:5]), with_sample_axis(grad), with_sample_axis(x), unflatten(*arguments[5:])
    )
    return drop_sample_axis(grad_x, x), grad_drop


@undifferentiated
@operator(
    f"weight_gradient(Tensor grad, Tensor x, {_CSR}, {MASK_SCHEMA}) -> Tensor",
    fake=lambda grad, x, offsets, columns, *_: x.new_empty(columns.shape, dtype=compute_dtype(x.dtype)),
)
def _weight_gradient(grad: Tensor, x: Tensor, *arguments: Any) -> Tensor:
    return kernels_for(x).weight_gradient(
        Csr(*arguments[:5]), with_sample_axis(grad), with_sample_axis(x), unflatten(*arguments[5:])
    )


def _save(ctx: Any, inputs: tuple[Any, ...], counts: Tensor | None) -> None:
    # Hints are not among the saved tensors: under checkpointing, only the second run may have an order.
    x, offsets, columns, weights, ctx.visits, ctx.hubs, *transpose, ctx.transposed_hubs = inputs[:10]
    seed, clock, drop, ctx.drop, ctx.temperature, ctx.draws = inputs[10:]
    ctx.to_x = x.requires_grad
    ctx.to_weights = weights is not None and weights.requires_grad
    ctx.to_drop = ctx.temperature > 0 and drop is not None and drop.requires_grad
    needed = x if ctx.to_weights or ctx.to_drop else None
    ctx.save_for_backward(needed, counts, offsets, columns, weights, *transpose, seed, clock, drop)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _save(ctx, inputs, None)


def _setup_mean(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.mark_non_differentiable(output[1])
    _save(ctx, inputs, output[1])


def _per_edge(grad: Tensor, counts: Tensor) -> Tensor:
    """From the gradient of a mean to that of its sum. `counts` has a column for each block."""
    counts, width, blocks = counts.clamp(min=1), grad.shape[-1], counts.shape[-1]
    if blocks > 1:  # the first width % blocks are one wider
        column, narrow = torch.arange(width, device=grad.device), width // blocks
        counts = counts[..., torch.maximum(column // (narrow + 1), (column - width % blocks) // narrow)]
    return (grad / counts).to(grad.dtype)


def _backward(ctx: Any, grad: Tensor, *_: Tensor) -> tuple[Tensor | None, ...]:
    x, counts, *saved = ctx.saved_tensors
    grad = grad if counts is None else _per_edge(grad, counts)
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
_mean = differentiable(_mean_operator, _setup_mean, _backward)
