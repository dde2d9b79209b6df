"""Which neighbours and columns move a node's prediction most: take each away, and ask the model again.

That serves every model, trees included. One pass takes one thing from each of several nodes, which are
chosen not to be near each other, and where a node has many things a cheap guess picks those to try.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy
import torch
from torch import Tensor

from ..data import Dataset
from ..data.features import features_from_scipy, features_to_scipy
from ..graph import Graph

_WORK, _CLASS_WORK = 30_000_000, 8  # in edges: for all passes, and for one class of one node
_FEWEST_PASSES, _MOST_PASSES = 16, 120
_MOST_TRIED = 20  # of a node's neighbours, and of its columns
_SAMPLE_ENTRIES = 1 << 22

Probe = Callable[[Tensor, Graph], Tensor]
Effects = list[tuple[int, float]]  # a neighbour or a group of features, and what it adds to the probability


class _Case(NamedTuple):
    node: int
    label: int
    things: tuple[list[int], list[int]]  # the neighbours and the groups to try


class Occlusion:
    def __init__(self, probe: Probe, data: Dataset, groups: np.ndarray):
        """`groups` gives each feature's. Those of a group go together, and −1 never."""
        self.probe, self.groups = probe, groups
        self.x, self.graph = data.x.detach().cpu(), data.graph.to("cpu")
        self.probs, self.matrix = probe(self.x, self.graph).cpu(), features_to_scipy(self.x)
        stored = self.matrix.nnz if self.x.is_sparse_csr else self.matrix.size
        step = 1 + stored // _SAMPLE_ENTRIES
        self.sample, self.sample_probs = (
            scipy.sparse.csc_array(self.matrix[::step]),
            self.probs[::step].numpy(),
        )
        self.typical = _medians(self.sample)

    def __call__(self, nodes: Sequence[int], labels: Sequence[int]) -> list[tuple[Effects, Effects]]:
        """For each node, those of its neighbours and of its groups."""
        size = self.graph.num_edges + _CLASS_WORK * self.probs.numel()
        passes = min(max(_WORK // size, _FEWEST_PASSES), _MOST_PASSES)
        tried = min(passes // 2, _MOST_TRIED)
        pairs = list(dict.fromkeys(zip(nodes, labels, strict=True)))
        cases = [
            _Case(*pair, (self._neighbours(*pair)[:tried], self._groups(*pair)[:tried])) for pair in pairs
        ]
        found: dict[tuple[int, int], tuple[Effects, Effects]] = {pair: ([], []) for pair in pairs}
        for batch in self._apart(cases, passes // (2 * tried)):
            for turn in range(tried):
                for kind, change in enumerate((self._without_edges, self._without_features)):
                    if taken := [
                        (case, case.things[kind][turn]) for case in batch if turn < len(case.things[kind])
                    ]:
                        lost = (
                            self.probs
                            - self.probe(*change([(case.node, thing) for case, thing in taken])).cpu()
                        )
                        for case, thing in taken:
                            found[case[:2]][kind].append((thing, float(lost[case[:2]])))
        return [found[pair] for pair in zip(nodes, labels, strict=True)]

    def row(self, node: int) -> np.ndarray:
        return scipy.sparse.csr_array(self.matrix[[node]]).toarray()[0]

    def _around(self, node: int) -> Tensor:
        offsets, sources = self.graph.adjacency.pattern.grouped(False)
        around = sources[offsets[node] : offsets[node + 1]].long().unique()
        return around[around != node]

    def _neighbours(self, node: int, label: int) -> list[int]:
        """First those that differ most from the rest, and have few others to share their say."""
        around, offsets = self._around(node), self.graph.adjacency.pattern.grouped(False)[0]
        probs, degrees = self.probs[around, label], offsets[around + 1] - offsets[around]
        promise = ((probs - probs.mean()).abs() + 0.1) / (1 + degrees).sqrt()
        return around[promise.argsort(descending=True, stable=True)].tolist()

    def _groups(self, node: int, label: int) -> list[int]:
        """First those in which the node is unusual, and that vary with the class's probability."""
        gaps = self.row(node) - self.typical
        features = np.flatnonzero((gaps != 0) & (self.groups >= 0))
        values, probs = self.sample[:, features].astype(np.float64), self.sample_probs[:, label]
        variances = (values * values).mean(0) - values.mean(0) ** 2
        slopes = np.abs((probs - probs.mean()) @ values) / (len(probs) * variances + 1e-12)
        groups, places = np.unique(self.groups[features], return_inverse=True)
        return groups[
            np.argsort(-np.bincount(places, slopes * np.abs(gaps[features])), kind="stable")
        ].tolist()

    def _apart(self, cases: list[_Case], most: int) -> list[list[_Case]]:
        """Batches in which a node hears as little as may be of what is done to the others."""
        near = {case.node: set(self._around(case.node).tolist()) for case in cases}

        def closeness(one: int, other: int) -> float:
            is_linked = one in near[other] or other in near[one]
            return 100 * (one == other) + 10 * is_linked + bool(near[one] & near[other])

        batches: list[list[_Case]] = [[] for _ in range(most)]
        for case in cases:
            min(batches, key=lambda batch: sum(closeness(case.node, own.node) for own in batch)).append(case)
        return batches

    def _without_edges(self, pairs: list[tuple[int, int]]) -> tuple[Tensor, Graph]:
        pattern, weight, count = self.graph.adjacency.pattern, self.graph.edge_weight, self.graph.num_nodes
        source, target, ends = pattern.source, pattern.target, torch.tensor(pairs)
        is_reviewed = torch.zeros(count, dtype=torch.bool).index_fill_(0, ends[:, 0], True)
        edges = (is_reviewed[source] | is_reviewed[target]).nonzero()[:, 0]
        cut = torch.cat([ends, ends.flip(1)]) @ torch.tensor([count, 1])
        is_kept = torch.ones_like(source, dtype=torch.bool)
        is_kept[edges] = ~torch.isin(source[edges].long() * count + target[edges], cut)
        return self.x, Graph(
            (source[is_kept], target[is_kept]), count, None if weight is None else weight[is_kept]
        )

    def _without_features(self, pairs: list[tuple[int, int]]) -> tuple[Tensor, Graph]:
        rows = {node: self.row(node) for node, _ in pairs}
        for node, group in pairs:
            rows[node] = np.where(self.groups == group, self.typical, rows[node])
        nodes, changed = list(rows), np.stack(list(rows.values()))
        if not self.x.is_sparse_csr:
            return self.x.index_put((torch.tensor(nodes),), torch.from_numpy(changed)), self.graph
        order = np.arange(len(self.x))
        order[nodes] = len(order) + np.arange(len(nodes))
        joined = scipy.sparse.vstack([self.matrix, scipy.sparse.csr_array(changed)], "csr")
        return features_from_scipy(joined[order]), self.graph


def _medians(columns: Any) -> np.ndarray:
    """That of a column which is mostly zeros is known without a look."""
    medians = np.zeros(columns.shape[1], np.float32)
    full = np.flatnonzero(2 * np.diff(columns.indptr) >= columns.shape[0])
    medians[full] = np.quantile(columns[:, full].toarray(), 0.5, axis=0, method="lower") if len(full) else 0
    return medians
