"""Masks as operators take them, and written out edge by edge."""

from __future__ import annotations

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels import spec
from graphuq_kernels.spec import Mask

from ..core.checks import check_count, check_probability
from ..core.dispatch import kernels_for, operator
from ..core.keys import as_key
from ..graph import Graph
from ..graph.pattern import Pattern
from ..graph.shards import ShardPattern

# An operator's schema has no tuples, so a mask crosses it as three tensors and three constants.
MASK_SCHEMA = (
    "Tensor? seed, Tensor? clock, Tensor? drop_on_device, float drop, float temperature, SymInt[] draws"
)


def flatten(mask: Mask | None) -> tuple[Any, ...]:
    if mask is None:
        return None, None, None, 0.0, 0.0, []
    draws = [0 + field for field in mask[4:]]  # flags become ints
    return mask.seed, mask.clock, *spec.split(mask.drop), mask.temperature, draws


def transposed(draws: list[Any]) -> list[Any]:
    """The flat form of `Mask.transpose`."""
    return [*draws[:-1], 1 - draws[-1]] if draws else draws


def unflatten(
    seed: Any, clock: Any, drop_on_device: Any, drop: float, temperature: float, draws: list[Any]
) -> Any:
    if seed is None:
        return None
    return Mask(seed, drop if drop_on_device is None else drop_on_device, clock, temperature, *draws)


@operator(
    f"edge_mask(Tensor source, Tensor target, {MASK_SCHEMA}) -> Tensor",
    fake=lambda source, _, *mask: source.new_empty(
        (source.shape[0], unflatten(*mask).blocks), dtype=torch.bool
    ),
)
def _edge_mask(source: Tensor, target: Tensor, *mask: Any) -> Tensor:
    return kernels_for(source).edge_mask(source, target, unflatten(*mask))


@operator(
    f"draw_sum(Tensor source, Tensor target, {MASK_SCHEMA}) -> Tensor",
    fake=lambda source, *_: source.new_empty((), dtype=torch.float64),
)
def _draw_sum(source: Tensor, target: Tensor, *mask: Any) -> Tensor:
    return kernels_for(source).draw_sum(source, target, unflatten(*mask))


def kept_edges(pattern: Pattern, mask: Mask) -> Tensor:
    return _edge_mask(pattern.source, pattern.target, *flatten(mask))


def edge_mask(graph: Graph, *, drop: float, blocks: int = 1, seed: int | Tensor) -> Tensor:
    """The very mask that `aggregate` draws with these arguments, and `attend` with one block per head.

    Returns bool [E, blocks] in the graph's own edge order, True where kept. A draw depends on an edge's
    two node ids alone, so parallel edges share one.

    Args:
        graph: a `Graph`, or anything that one can be made of.
        drop: the probability of dropping each (edge, block).
        blocks: how many draws each edge has.
        seed: an integer, or a tensor of one.

    >>> graph = gq.Graph([[0, 1, 2], [1, 2, 0]])
    >>> kept = gq.ops.edge_mask(graph, drop=0.5, seed=1)
    >>> out = gq.ops.aggregate(graph, torch.ones(3, 1), drop=0.5, rescale=False, seed=1)
    >>> torch.equal(out[graph.edge_index[1]], kept.float())
    True
    """
    if not isinstance(graph, Graph):
        graph = Graph(graph)
    check_probability("drop", drop)
    check_count("blocks", blocks)
    return kept_edges(graph.adjacency.pattern, as_key(seed, graph.device).mask(drop, blocks=blocks))


def uniform(mask: Mask) -> Tensor:
    """The draw of the edge 0 → 0, from (0, 1): a float64 scalar."""
    node = mask.seed.new_zeros(1, dtype=torch.int32)
    return _draw_sum(node, node, *flatten(mask)) + 0.5


def draw_sum(pattern: Pattern, mask: Mask) -> Tensor:
    """Σ (u − ½) over a mask's distinct draws, for ARM. A shared draw counts once, and in one shard."""

    def one_edge_per_draw() -> tuple[Tensor, Tensor]:
        edges = pattern.drawing(mask.share) if isinstance(pattern, ShardPattern) else pattern
        source, target = edges.source, edges.target
        if mask.keep_loops:
            source, target = edges.without_loops(source), edges.without_loops(target)
        if mask.share == spec.SHARE_PAIR:
            source, target = torch.minimum(source, target), torch.maximum(source, target)
        elif mask.share == spec.SHARE_SOURCE:
            target = source
        pairs = torch.unique(source.long() << 32 | target)
        return (pairs >> 32).int(), (pairs & 0xFFFFFFFF).int()

    ends = pattern.cached(("distinct draws", mask.share, mask.keep_loops), one_edge_per_draw)
    return _draw_sum(*ends, *flatten(mask._replace(drop=0.0)))
