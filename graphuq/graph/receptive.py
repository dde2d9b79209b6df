"""Computing only the nodes asked for: each layer's edges, less those that cannot reach them.

Nodes keep their ids, so masks are drawn as on the whole graph, and the rows asked for come out the same.
"""

from __future__ import annotations

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr

from . import Graph
from .adjacency import Adjacency
from .csr import entries_of
from .pattern import Pattern
from .shards.adjacency import PrunedShard, ShardAdjacency
from .shards.exchange import RankHalo

# A pruned layer holds a copy of its edges, which pays only if they are few.
_MOST_SHARE, _MOST_EDGES = 0.5, 1 << 24


def receptive_field(graph: Graph, nodes: Tensor, layers: int) -> list[Adjacency]:
    """An adjacency for each layer, from the first. Other rows of the last one's result mean nothing."""
    whole, pruned = graph.adjacency, list[Adjacency]()
    if isinstance(whole, ShardAdjacency):
        return _of_a_shard(whole, nodes, layers)
    offsets, columns = whole.pattern.grouped(transposed=False)
    most = min(_MOST_SHARE * graph.num_edges, _MOST_EDGES)
    targets = nodes.unique()
    while len(pruned) < layers and (offsets[targets + 1] - offsets[targets]).sum() <= most:
        pruned.append(_Pruned(whole, whole.csr(), targets))
        targets = torch.cat([targets, columns[entries_of(offsets, targets)[1]]]).unique()
    return [whole] * (layers - len(pruned)) + pruned[::-1]


def _of_a_shard(whole: ShardAdjacency, nodes: Tensor, layers: int) -> list[Adjacency]:
    """Each rank names its own nodes. Fewer rows travel too."""
    halo, pruned, targets = whole.pattern.halo, list[Adjacency](), nodes.unique()
    assert isinstance(halo, RankHalo)
    most = min(_MOST_SHARE * halo.totals.edges, _MOST_EDGES * halo.share.ranks.size)
    while len(pruned) < layers and halo.count_edges_into(targets) <= most:
        fewer, targets = halo.into(targets)
        pruned.append(PrunedShard(whole, fewer))
    return [*[whole] * (layers - len(pruned)), *pruned[::-1]]


class _Pruned(Adjacency):
    """The edges into `targets`, looped and normalised as in the whole graph."""

    def __init__(self, whole: Adjacency, csr: Csr, targets: Tensor):
        """`csr` is the whole's, in tiles or not."""
        count = csr.rows
        by_tile = [entries_of(offsets, targets) for offsets in csr.offsets.view(-1, count + 1)]
        target, entries = by_tile[0] if len(by_tile) == 1 else map(torch.cat, zip(*by_tile, strict=True))
        source = csr.columns[entries]
        pattern = Pattern(source, target, count, count, int(torch.count_nonzero(source == target)))
        super().__init__(pattern, None if csr.weights is None else csr.weights[entries])
        self._whole, self._targets = whole, targets

    def looped(self) -> Adjacency:
        def build() -> Adjacency:
            whole = self._whole.looped()
            return _Pruned(whole, whole.csr(), self._targets)

        return self.cached("looped", build)

    def normalized(self, kind: str, self_loops: bool = True) -> Adjacency:
        def build() -> Adjacency:
            whole = self._whole.normalized(kind, self_loops)
            # The weights are read where the kernels will have them, or they would be kept twice.
            return _Pruned(whole, whole.walked(False, torch.float32), self._targets)

        return self.cached((kind, self_loops), build)
