"""A graph as the default recipe sees it: centred features, degrees, and how far to trust neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import torch
from torch import Tensor

from ..adjacency import Adjacency
from ..graph import Graph
from ..ops.aggregation import masked_product
from ..ops.features import Features, SparseFeatures, dropout, linear
from ..ops.masks import Key
from ..pattern import Pattern

_WORD_DROP = 0.6
_HOPS, _ONWARD = 8, 0.9  # of personalised PageRank, at full trust


def neighbour_trust(graph: Graph, labels: Tensor) -> tuple[float, int]:
    """0 where labelled neighbours agree only by chance, and 1 from halfway between that and always.

    Also the number of edges that this rests on.
    """
    pattern = graph.adjacency.pattern
    one, other = (
        labels.index_select(0, pattern.without_loops(end)) for end in (pattern.source, pattern.target)
    )
    labelled = (one >= 0) & (other >= 0)
    one, other = one[labelled], other[labelled]
    by_chance = one.bincount().square().sum() / max(len(one), 1)
    # Ten imagined edges at full trust decide where hardly any join two labelled nodes.
    homophily = ((one == other).sum() - by_chance + 5) / (len(one) - by_chance + 10)
    return float((2 * homophily).clamp(0, 1)), len(one)


def log_degrees(graph: Graph) -> Tensor:
    """Each node's own and its neighbourhood's mean, [N, 2]."""
    own = graph.adjacency.degree().log1p().float().unsqueeze(1)
    return torch.cat([own, masked_product(graph.adjacency.normalized("row"), own, None)], dim=1)


def transposed(x: Features) -> Features:
    if isinstance(x, Tensor):
        return x.t()
    assert isinstance(x, SparseFeatures)
    entries = x.entries
    pattern = Pattern(entries.pattern.target, entries.pattern.source, *x.shape, num_loops=0)
    return SparseFeatures(Adjacency(pattern, entries.weight(entries.dtype)))


def mean_row(x: Features) -> Tensor:
    return linear(transposed(x), torch.ones(1, x.shape[0], device=x.device))[:, 0] / x.shape[0]


@dataclass(frozen=True)
class Context:
    x: Features
    mean: Tensor  # subtracted after a product, so that x stays sparse
    gain: float  # brings x's rows to a length of about 1
    graph: Graph
    degrees: Tensor
    trust: float

    def project(self, weight: Tensor, key: Key | None = None) -> Tensor:
        """The centred features times weightᵀ. A key drops words, but never the columns of a table."""
        x = self.x if key is None or isinstance(self.x, Tensor) else dropout(self.x, _WORD_DROP, key)
        weight = weight if self.gain == 1 else weight * self.gain
        return linear(x, weight) - weight @ self.mean

    def convolve(self, values: Tensor) -> Tensor:
        return masked_product(self.graph.adjacency.normalized("sym"), values, None)

    def spread(self, values: Tensor) -> Tensor:
        """Personalised PageRank, with fewer and lighter hops where neighbours are trusted less."""
        out = values
        for _ in range(round(_HOPS * self.trust)):
            out = values.lerp(self.convolve(out), _ONWARD * self.trust)
        return out
