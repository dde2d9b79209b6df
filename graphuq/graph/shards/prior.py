"""The GKDE prior of a rank's nodes. A hop of the search is an exchange of bit sets, eight words to a node."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from .. import Graph
from ..csr import rows_of
from ..gkde import Search
from .adjacency import ShardPattern
from .exchange import RankHalo

_WORDS = 8  # a cache line


def sharded_prior(graph: Graph, nodes: Tensor, labels: Tensor, num_classes: int, sigma: float) -> Tensor:
    """Its rows of `gkde_prior`, from its own labelled nodes, which are distinct, and the other ranks'."""
    pattern = graph.adjacency.pattern
    assert isinstance(pattern, ShardPattern) and isinstance(pattern.halo, RankHalo)
    alpha = np.ones((graph.num_nodes, num_classes), np.float32)
    _ShardSearch(pattern.halo, nodes.cpu(), labels.cpu(), sigma).add(alpha, "auto", seed=0)
    return torch.from_numpy(alpha).to(graph.device)


class _ShardSearch(Search):
    def __init__(self, halo: RankHalo, nodes: Tensor, labels: Tensor, sigma: float):
        self.halo, self.share, self.own_nodes, self.own_labels = halo, halo.share, nodes, labels
        sources, classes = (self.share.joined(own).numpy() for own in (nodes + halo.first, labels))
        by_class = np.lexsort((sources, classes))
        super().__init__(sources[by_class], classes[by_class], sigma, self.share.total, halo.totals.edges)

    def _out_degrees(self) -> np.ndarray:
        return self.share.picked(self.halo.out_degrees, torch.from_numpy(self.sources)).numpy()

    def _work(self, word: np.ndarray) -> int:
        is_reached = np.zeros(self.halo.count, bool)
        for fresh in self._arrivals(word):
            is_reached |= fresh.any(1)
        return self.share.count(int((1 + self.halo.out_degrees.numpy()[is_reached]).sum()))

    def _add_near(self, alpha: np.ndarray, one_hop: float) -> None:
        """Loops and parallel edges count for nothing."""
        evidence, labels = torch.from_numpy(alpha), torch.full((self.halo.count,), -1)
        labels[self.own_nodes] = self.own_labels
        evidence[self.own_nodes, self.own_labels] += 1
        for tile, (window,), _ in self.halo.visits(False, labels.to(self.halo.device)):
            offsets, columns, window = (own.cpu() for own in (*tile.csr[:2], window))
            is_near = (window >= 0)[columns]
            pairs = (rows_of(offsets, len(columns))[is_near].long() << 32 | columns[is_near]).unique()
            rows, sources = pairs >> 32, pairs & 0xFFFFFFFF
            terms = one_hop * (rows + tile.first_target != sources + tile.first_source)
            evidence.index_put_((rows, window[sources]), terms.float(), accumulate=True)

    def _add(
        self,
        alpha: np.ndarray,
        sources: np.ndarray,
        classes: np.ndarray,
        kernel: np.ndarray,
        scales: np.ndarray,
    ) -> None:
        from .._gkde_search import WORD, credit

        for start in range(0, len(sources), _WORDS * WORD):
            batch = slice(start, start + _WORDS * WORD)
            # The bits of one class in one word are counted at once.
            places = np.arange(len(sources[batch]))
            runs, which = np.unique(classes[batch] * _WORDS + places // WORD, return_inverse=True)
            bits = np.zeros(len(runs), np.uint64)
            np.bitwise_or.at(bits, which, np.uint64(1) << (places % WORD).astype(np.uint64))
            for term, fresh in zip(kernel, self._arrivals(sources[batch]), strict=False):
                credit(alpha, fresh, runs % _WORDS, bits, runs // _WORDS, term * scales[runs // _WORDS])

    def _arrivals(self, sources: np.ndarray) -> Iterator[np.ndarray]:
        """For each depth, [nodes, words]: a bit for each of the sources that lies at just that distance."""
        from .._gkde_search import WORD, pull_words

        places, rows = (own.numpy() for own in self.share.own(torch.from_numpy(sources)))
        seen = np.zeros((self.halo.count, -(-len(sources) // WORD)), np.uint64)
        np.bitwise_or.at(seen, (rows, places // WORD), np.uint64(1) << (places % WORD).astype(np.uint64))
        fresh = seen.copy()
        yield fresh
        for _ in self.kernel[1:]:
            moving = np.bitwise_or.reduce(self.share.ranks.gathered(np.bitwise_or.reduce(fresh)))
            if not moving.any():
                return
            missing = moving & ~seen
            for tile, (window,), _ in self.halo.visits(
                False, torch.from_numpy(fresh.view(np.int64)).to(self.halo.device)
            ):
                offsets, columns, words = (own.cpu().numpy() for own in (*tile.csr[:2], window))
                pull_words(offsets, columns, words.view(np.uint64), missing)
            fresh = moving & ~seen & ~missing
            seen |= fresh
            yield fresh
