"""Aggregation and attention over a shard's tiles, forward and backward, from the kernels of a whole graph.

A sum adds the tiles' results. Attention merges them as the kernels merge a hub's pieces, and its backward
pass fetches the rows again, so that nothing is kept of other ranks' nodes.
"""

import functools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr, Mask, compute_dtype

from ..core.dispatch import kernels_for
from ..core.scratch import large_empty
from ..graph.shards import ShardAdjacency, ShardPattern
from ..graph.shards.halo import Visit
from ..graph.shards.tiles import Tile, rows_between
from .samples import with_sample_axis

_FLOATS_AT_ONCE = 1 << 19  # of a tile's result, which is added while it is still in the cache


def sharded_product(adjacency: ShardAdjacency, x: Tensor, mask: Mask | None) -> Tensor:
    drop = mask.drop if mask and mask.temperature > 0 else None
    return _Product.apply(x, drop, adjacency, mask)


def sharded_mean(adjacency: ShardAdjacency, x: Tensor, mask: Mask | None) -> Tensor:
    """The mask has one block."""
    assert mask is None or mask.blocks == 1
    edges = adjacency.unweighted()
    assert isinstance(edges, ShardAdjacency)
    counts = sharded_product(edges, x.new_ones((*x.shape[:-1], 1)), mask)
    return sharded_product(adjacency, x, mask) / counts.clamp_(min=1)


def _scaled(x: Tensor, scale: Tensor | None, in_place: bool = False) -> Tensor:
    if scale is None:
        return x
    factors = scale.view(-1, *[1] * (x.dim() - 1)).to(x.dtype)
    return torch.mul(x, factors, out=x if in_place else large_empty(x, len(x)))


def _pieces(csr: Csr, x: Tensor, mask: Mask | None) -> Iterator[tuple[slice, Tensor]]:
    """csr · x for [rows, samples, F], some rows at a time."""
    kernels, csr, count = kernels_for(x), _like(csr, x), len(csr.offsets) - 1
    step = max(1, _FLOATS_AT_ONCE // max(math.prod(x.shape[1:]), 1)) if x.is_cpu else count
    first = "first_source" if mask and mask.transposed else "first_target"
    for start in range(0, count, step):
        rows = csr if step >= count else rows_between(csr, start, start + step)
        own = mask and mask._replace(**{first: getattr(mask, first) + start})
        yield slice(start, start + step), kernels.aggregate(rows, x, own)


def _window_sum(csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    """A kernel's own result would be a large block of the heap, and a new one in each round."""
    if not x.is_cpu:
        return kernels_for(x).aggregate(_like(csr, x), x, mask)
    out = large_empty(x, len(csr.offsets) - 1)
    for rows, piece in _pieces(csr, x, mask):
        out[rows] = piece
    return out


def _add_sum(out: Tensor | None, csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    if out is None:
        return kernels_for(x).aggregate(_like(csr, x), x, mask)
    for rows, piece in _pieces(csr, x, mask) if len(csr.columns) else ():
        out[rows] += piece
    return out


def _like(csr: Csr, x: Tensor) -> Csr:
    return csr if csr.weights is None else csr._replace(weights=csr.weights.to(compute_dtype(x.dtype)))


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, drop: Any, adjacency: ShardAdjacency, mask: Mask | None) -> Tensor:
        ctx.adjacency, ctx.mask = adjacency, mask
        ctx.save_for_backward(x if ctx.needs_input_grad[1] else None)
        sent = with_sample_axis(_scaled(x, adjacency.scales[0]))

        def summed() -> Tensor:
            out = None
            for tile, (rows,), _ in adjacency.visits(sent):
                out = _add_sum(out, tile.csr, rows, tile.placed(mask))
            assert out is not None
            return _scaled(out.squeeze_(1) if x.dim() == 2 else out, adjacency.scales[1], in_place=True)

        return adjacency.pattern.halo.once(summed, sent)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,), adjacency, kernels = ctx.saved_tensors, ctx.adjacency, kernels_for(grad)
        pulled, to_drop = with_sample_axis(_scaled(grad, adjacency.scales[1])), list[Tensor]()
        sent = () if x is None else (with_sample_axis(_scaled(x, adjacency.scales[0])),)

        def to_window(tile: Tile, *rows: Tensor) -> Tensor:
            csr, mask = _like(tile.transposed, grad), tile.placed(ctx.mask and ctx.mask.transpose())
            if not rows:
                return _window_sum(csr, pulled, mask)
            to_rows, slope = kernels.relaxed_backward(csr, pulled, *rows, mask)
            to_drop.append(slope)
            return to_rows

        visits = (own._replace(rows=[to_window(own.tile, *own.rows)]) for own in adjacency.visits(*sent))
        (to_x,) = adjacency.pattern.halo.returned(visits)
        to_x = _scaled(to_x.squeeze_(1) if grad.dim() == 2 else to_x, adjacency.scales[0], in_place=True)
        return to_x, torch.stack(to_drop).sum() if to_drop else None, None, None


class Attention(NamedTuple):
    """Its kernels take the sources' tensors, then the others, the slope and the masks."""

    forward: str
    backward: str
    of_sources: int  # how many of its tensors


STATIC, DYNAMIC = (
    Attention("attend", "attend_backward", 2),
    Attention("attend_dynamic", "attend_dynamic_backward", 1),
)


def sharded_attention(
    kind: Attention, pattern: ShardPattern, tensors: Sequence[Tensor], slope: float, *masks: Mask | None
) -> Tensor:
    return _Attention.apply(kind, ShardAdjacency(pattern, has_weights=False), slope, masks, *tensors)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, kind: Attention, edges: ShardAdjacency, slope: float, masks: Any, *given: Tensor
    ) -> Tensor:
        tensors = [tensor.contiguous() for tensor in given]
        sent, others = tensors[: kind.of_sources], tensors[kind.of_sources :]
        kernel, ctx.arguments = getattr(kernels_for(sent[0]), kind.forward), (kind, edges, slope, masks)

        def attended() -> Tensor:
            visits = edges.visits(*sent)
            parts = (
                kernel(tile.csr, *rows, *others, slope, *map(tile.placed, masks)) for tile, rows, _ in visits
            )
            results = functools.reduce(_merged, parts)
            ctx.save_for_backward(*tensors, *results)
            return results[0]

        return edges.pattern.halo.once(attended, *sent)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (kind, edges, slope, masks), saved = ctx.arguments, ctx.saved_tensors
        sent, others, results = (
            saved[: kind.of_sources],
            saved[kind.of_sources : -3],
            (*saved[-3:], grad.contiguous()),
        )
        kernel, to_others = (
            getattr(kernels_for(grad), kind.backward),
            [torch.zeros_like(own) for own in others],
        )

        def to_windows() -> Iterator[Visit]:
            for visit in edges.visits(*sent):
                tile, placed = visit.tile, map(visit.tile.placed, masks)
                gradients = kernel(tile.csr, tile.transposed, *visit.rows, *others, slope, *placed, *results)
                for total, more in zip(to_others, gradients[kind.of_sources :], strict=True):
                    total += more
                yield visit._replace(rows=gradients[: kind.of_sources])

        return None, None, None, None, *edges.pattern.halo.returned(to_windows()), *to_others


def _merged(one: Sequence[Tensor], other: Sequence[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """Two softmaxes' results, peaks and totals. One over no edge has a total of 0, and a peak of 0 too."""
    (out, peak, total), (more, other_peak, other_total) = one, other
    peak, other_peak = peak.where(total > 0, other_peak), other_peak.where(other_total > 0, peak)
    highest = peak.maximum(other_peak)
    weight = other_total * (other_peak - highest).exp()
    total = total * (peak - highest).exp() + weight
    share = weight / total.where(total > 0, 1)
    return out.lerp_(more, share.unsqueeze(-1).to(out.dtype)), highest, total
