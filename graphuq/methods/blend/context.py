"""A graph as the experts see it: centred features, degrees, and homophily."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ...core.keys import Key
from ...graph import Graph
from ...graph.adjacency import Adjacency
from ...graph.pattern import Pattern
from ...ops.aggregation import masked_product
from ...ops.dense import transposed_product
from ...ops.features import DenseFeatures, Features, SparseFeatures, dropout, linear

EDGES_AT_ONCE = 1 << 22
FEW_EDGES = 50  # between labelled nodes: with fewer, validation gets to overrule the homophily they suggest
_WORD_DROP = 0.6
_HOPS, _ONWARD = 8, 0.9  # of personalised PageRank, at full homophily


class Homophily(NamedTuple):
    scaled: float  # 0 where labelled neighbours agree only by chance, and 1 from halfway to always
    edges: int  # between labelled nodes
    telling_edges: float  # those that would join two classes by chance, which are few if one class is most


def scaled_homophily(graph: Graph, labels: Tensor) -> Homophily:
    pattern, pairs = graph.adjacency.pattern, []
    for source, target in zip(
        *(end.split(EDGES_AT_ONCE) for end in (pattern.source, pattern.target)), strict=True
    ):
        ends = torch.stack([labels.index_select(0, source), labels.index_select(0, target)])
        pairs.append(ends[:, (ends >= 0).all(0) & (source != target)])
    one, other = torch.cat(pairs, dim=1)
    by_chance = one.bincount().square().sum().float() / max(len(one), 1)
    # Ten imagined edges at full homophily decide where hardly any join two labelled nodes.
    adjusted = ((one == other).sum() - by_chance + 5) / (len(one) - by_chance + 10)
    return Homophily(float((2 * adjusted).clamp(0, 1)), len(one), len(one) - float(by_chance))


def log_degrees(graph: Graph) -> Tensor:
    """Each node's own and its neighbourhood's mean, [N, 2]."""
    own = graph.adjacency.degree().log1p().float().unsqueeze(1)
    return torch.cat([own, masked_product(graph.adjacency.normalized("row"), own, None)], dim=1)


def summing_over_nodes(x: Features) -> Callable[[Tensor], Tensor]:
    """The function from values [N, K] to xᵀ · values."""
    if isinstance(x, Tensor):
        return lambda values: x.t() @ values
    if isinstance(x, DenseFeatures):
        return lambda values: transposed_product(x.x, values, x.standard)
    entries = x.entries
    pattern = Pattern(entries.pattern.target, entries.pattern.source, *x.shape, num_loops=0)
    columns = SparseFeatures(Adjacency(pattern, entries.weight(entries.dtype)))
    return lambda values: linear(columns, values.t())


def mean_row(x: Features) -> Tensor:
    ones = torch.ones(x.shape[0], 1, dtype=torch.float32, device=x.device)
    return summing_over_nodes(x)(ones)[:, 0] / x.shape[0]


@dataclass(frozen=True)
class Context:
    x: Features
    mean: Tensor  # subtracted after a product, so that x stays sparse
    gain: float  # brings x's rows to a length of about 1
    graph: Graph
    degrees: Tensor
    homophily: float

    def project(self, weight: Tensor, key: Key | None = None) -> Tensor:
        """The centred features times weightᵀ. A key drops words, but never the columns of a table."""
        x = dropout(self.x, _WORD_DROP, key) if key and isinstance(self.x, SparseFeatures) else self.x
        weight = weight if self.gain == 1 else weight * self.gain
        return linear(x, weight).sub_(weight @ self.mean)

    def convolve(self, values: Tensor) -> Tensor:
        return masked_product(self.graph.adjacency.normalized("sym"), values, None)

    def propagate(self, values: Tensor) -> Tensor:
        """Personalised PageRank, with fewer and lighter hops where neighbours agree less."""
        out = values
        for _ in range(round(_HOPS * self.homophily)):
            out = values.lerp(self.convolve(out), _ONWARD * self.homophily)
        return out
