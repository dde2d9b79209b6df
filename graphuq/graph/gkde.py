"""The graph-based kernel Dirichlet estimate: a prior from each node's distance to the labelled nodes."""

import math
import operator
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from ..core.checks import check_choice, check_count
from . import Graph

# The most evidence that the depth limit may withhold from an entry: half a float32 step at α = 1.
TAIL_TOLERANCE = 2.0**-24

# What "auto" spends, in nodes and edges reached by searches from 64 sources each.
AFFORDABLE_WORK = 2**33
FEWEST_SAMPLES = 64  # per class, whatever they cost

_TASKS_PER_THREAD = 4
_CLASSES_PER_TASK = 4  # a task that has reached so many takes no further word: each is 8 bytes per node
_BYTES_IN_TASKS = 2**30  # threads stay idle rather than hold more than this, or than the result
_EDGES_PER_TASK = 2**30  # a few seconds' work, which is how long Ctrl-C may have to wait


def gkde_prior(
    graph: Graph,
    nodes: Tensor | Sequence[int],
    labels: Tensor | Sequence[int],
    num_classes: int,
    sigma: float = 1.0,
    *,
    samples: int | Literal["auto", "all"] = "auto",
    seed: int | None = 0,
) -> Tensor:
    """The prior α[j, k] = 1 + Σ exp(−d(i, j)² / 2σ²), summed over the given nodes i of class k.

    d(i, j) counts the hops along the edges from i to j, whatever their weights, and a node out of reach
    gets nothing. The search runs on the CPU with `torch.get_num_threads()` threads. Its result has the same
    bits for any number of threads and any order of the nodes.

    Args:
        graph: The edges between N nodes.
        nodes: The labelled nodes, as indices or as a bool mask [N]. An index given twice counts twice.
        labels: The class of each of those nodes, that is, `y[nodes]`.
        num_classes: K. A class without nodes gets α = 1.
        sigma: The kernel's width, in hops.
        samples: How many nodes of each class to search from. "all" gives the exact sum. A number gives an
            unbiased estimate, whose terms for d ≤ 1 are exact all the same. "auto" is exact while that is
            affordable, and otherwise takes as many as are, with a warning that says how many.
        seed: Draws those nodes.

    Returns:
        float32 [N, K], on the graph's device.

    Example:
        >>> path = gq.Graph(torch.tensor([[0, 1], [1, 2]]), 3, undirected=True)
        >>> gq.gkde_prior(path, nodes=[0, 2], labels=[0, 1], num_classes=2)
        tensor([[2.0000, 1.1353],
                [1.6065, 1.6065],
                [1.1353, 2.0000]])
    """
    if not isinstance(graph, Graph):
        raise TypeError(f"graph must be a graphuq.Graph, not {type(graph).__name__}")
    check_count("num_classes", num_classes)
    if not 0 < sigma < math.inf:
        raise ValueError(f"sigma must be positive and finite, not {sigma}")
    if isinstance(samples, str):
        check_choice("samples, unless a number,", samples, ("auto", "all"))
    else:
        check_count("samples", samples)
    nodes = torch.as_tensor(nodes, device="cpu")
    if nodes.dtype == torch.bool:
        if nodes.shape != (graph.num_nodes,):
            raise ValueError(f"a mask of nodes must have shape [{graph.num_nodes}], not {list(nodes.shape)}")
        nodes = nodes.nonzero()[:, 0]
    sources = _indices(nodes, graph.num_nodes, "nodes")
    labels = torch.as_tensor(labels, device="cpu")
    if labels.numel() != len(sources):
        raise ValueError(f"got {labels.numel()} labels for {len(sources)} nodes; pass y[nodes] as labels")
    classes = _indices(labels, num_classes, "labels")

    alpha = np.ones((graph.num_nodes, num_classes), np.float32)
    if len(sources):
        by_class = np.lexsort((sources, classes))
        _WholeSearch(graph, sources[by_class], classes[by_class], float(sigma)).add(alpha, samples, seed)
    return torch.from_numpy(alpha).to(graph.device)


def _indices(values: Tensor, limit: int, name: str) -> np.ndarray:
    if values.dim() != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {list(values.shape)}")
    if len(values) and (values.is_floating_point() or values.is_complex() or values.dtype == torch.bool):
        raise TypeError(f"{name} must be integers, not {values.dtype}")
    values = values.long()
    outside = values[(values < 0) | (values >= limit)]
    if len(outside):
        raise ValueError(f"{name} must be from 0 to {limit - 1}, but one is {int(outside[0])}")
    return values.numpy()


def _kernel(sigma: float, largest_class: int, num_nodes: int) -> np.ndarray:
    """exp(−d² / 2σ²) for each d at which a whole class could still add more than the tolerance."""
    reach = sigma * math.sqrt(2 * math.log(largest_class / TAIL_TOLERANCE))
    return np.exp(-0.5 * np.square(np.arange(int(min(reach, num_nodes - 1)) + 1) / sigma))


class Search(ABC):
    """From `sources`, which are sorted by class: which of them to search from, and what each adds."""

    def __init__(self, sources: np.ndarray, classes: np.ndarray, sigma: float, nodes: int, edges: int):
        self.sources, self.classes, self.num_nodes, self.num_edges = sources, classes, nodes, edges
        self.sizes = np.bincount(classes)
        self.largest_class = int(self.sizes.max())
        # Evidence is summed in fixed point, as finely as int64 allows, so the order of sums cannot matter.
        self.unit = 2.0 ** (self.largest_class.bit_length() - 63)
        self.kernel = np.rint(_kernel(sigma, self.largest_class, self.num_nodes) / self.unit).astype(np.int64)

    def add(self, alpha: np.ndarray, samples: int | str, seed: int | None) -> None:
        count = self._affordable_samples() if samples == "auto" else samples
        if isinstance(count, str) or count >= self.largest_class:
            self._add(alpha, self.sources, self.classes, self.kernel, np.full(len(self.sizes), self.unit))
            return
        if samples == "auto":
            warnings.warn(
                f"the exact GKDE prior of {len(self.sources):,} labelled nodes would take long on this "
                f"graph, so its terms beyond one hop are estimated from {count:,} nodes of each class. "
                'Called directly, gkde_prior(..., samples="all") is exact',
                stacklevel=3,
            )
        seed = int(torch.randint(2**62, ())) if seed is None else operator.index(seed)
        self._add_estimate(alpha, int(count), np.random.default_rng(seed % 2**64))

    @abstractmethod
    def _out_degrees(self) -> np.ndarray:
        """Of the sources."""

    @abstractmethod
    def _work(self, word: np.ndarray) -> int:
        """The nodes that a search from these 64 reaches, and the edges that leave them."""

    @abstractmethod
    def _add_near(self, alpha: np.ndarray, one_hop: float) -> None:
        """What all sources give to themselves and to their neighbours."""

    @abstractmethod
    def _add(
        self,
        alpha: np.ndarray,
        sources: np.ndarray,
        classes: np.ndarray,
        kernel: np.ndarray,
        scales: np.ndarray,
    ) -> None:
        """Each class's evidence times its scale."""

    def _affordable_samples(self) -> int:
        """The most nodes that each class may search from. Work is counted, never timed."""
        from ._gkde_search import WORD

        words, work = math.ceil(len(self.sources) / WORD), self.num_nodes + self.num_edges
        if words * work <= AFFORDABLE_WORK or self.largest_class <= FEWEST_SAMPLES:
            return self.largest_class
        # On a road map or a mesh, a search ends long before it has seen the graph. One word finds that out.
        work = self._work(self.sources[np.arange(WORD) * len(self.sources) // WORD])
        searches = WORD * (AFFORDABLE_WORK // work)
        if searches >= len(self.sources):
            return self.largest_class
        # What the smaller classes leave of their shares goes to the larger.
        sizes = np.sort(self.sizes)
        shares = (searches - (sizes.cumsum() - sizes)) // np.arange(len(sizes), 0, -1)
        return max(int(shares.max()), FEWEST_SAMPLES)

    def _add_estimate(self, alpha: np.ndarray, samples: int, rng: np.random.Generator) -> None:
        """The near terms, few and large, come from every source, and the far ones from a sample."""
        self._add_near(alpha, self.unit * self.kernel[1] if len(self.kernel) > 1 else 0.0)
        drawn = []
        for members, degrees in zip(*map(self._by_class, (self.sources, self._out_degrees())), strict=True):
            if count := min(samples, len(members)):
                # Evenly spaced by degree, so hubs get their share. A random start gives all one chance.
                places = (rng.integers(len(members)) + np.arange(count) * len(members)) // count
                drawn.append(members[degrees.argsort(kind="stable")[places]])
        counts = self.sizes.clip(max=samples)
        far = np.where(np.arange(len(self.kernel)) > 1, self.kernel, 0)
        classes = np.arange(len(counts)).repeat(counts)
        self._add(alpha, np.concatenate(drawn), classes, far, self.unit * self.sizes / counts.clip(min=1))

    def _by_class(self, values: np.ndarray) -> list[np.ndarray]:
        return np.split(values, self.sizes.cumsum()[:-1])


class _WholeSearch(Search):
    """Only its methods import numba."""

    def __init__(self, graph: Graph, sources: np.ndarray, classes: np.ndarray, sigma: float):
        from ._gkde_search import Edges

        super().__init__(sources, classes, sigma, graph.num_nodes, graph.num_edges)
        self.incoming, self.outgoing = (
            Edges(offsets.cpu().numpy().view(np.uint64), columns.cpu().numpy().view(np.uint32))
            for offsets, columns in map(graph.adjacency.pattern.grouped, (False, True))
        )

    def _out_degrees(self) -> np.ndarray:
        return self.outgoing.offsets[self.sources + 1] - self.outgoing.offsets[self.sources]

    def _work(self, word: np.ndarray) -> int:
        from ._gkde_search import spread_evidence

        unused, nothing = np.zeros((self.num_nodes, 1), np.int64), np.zeros_like(self.kernel)
        return spread_evidence(self.outgoing, self.incoming, word, np.zeros_like(word), nothing, unused)

    def _add_near(self, alpha: np.ndarray, one_hop: float) -> None:
        from ._gkde_search import add_near_evidence

        for label, members in enumerate(self._by_class(self.sources)):
            if len(members):
                add_near_evidence(alpha[:, label], self.outgoing, members, one_hop)

    def _add(
        self,
        alpha: np.ndarray,
        sources: np.ndarray,
        classes: np.ndarray,
        kernel: np.ndarray,
        scales: np.ndarray,
    ) -> None:
        """Threads share the sources in runs of whole words."""
        from ._gkde_search import add_scaled, spread_evidence

        runs = list(self._runs(classes))
        widest = max(int(classes[run.stop - 1] - classes[run.start]) + 1 for run in runs)
        fitting = max(_BYTES_IN_TASKS, alpha.nbytes) // (self.num_nodes * (8 * widest + 28))

        def search(run: slice) -> np.ndarray:
            columns = classes[run] - classes[run.start]
            evidence = np.zeros((self.num_nodes, columns[-1] + 1), np.int64)
            spread_evidence(self.outgoing, self.incoming, sources[run], columns, kernel, evidence)
            return evidence

        carried = None  # of a class that goes on in the next run
        with ThreadPoolExecutor(max(min(torch.get_num_threads(), fitting), 1)) as pool:
            for run, evidence in zip(runs, pool.map(search, runs), strict=True):
                if carried is not None:
                    evidence[:, 0] += carried
                first, last = classes[run][[0, -1]]
                goes_on = run.stop < len(classes) and classes[run.stop] == last
                carried = evidence[:, -1].copy() if goes_on else None
                add_scaled(alpha, first, evidence, scales[first : last + 1 - goes_on])

    def _runs(self, classes: np.ndarray) -> Iterator[slice]:
        from ._gkde_search import WORD

        for_balance = len(classes) // (WORD * _TASKS_PER_THREAD * torch.get_num_threads())
        longest = min(for_balance, _EDGES_PER_TASK // (self.num_edges + 1))
        start = 0
        while start < len(classes):
            narrow = (int(classes.searchsorted(classes[start] + _CLASSES_PER_TASK)) - start) // WORD
            stop = min(start + WORD * max(min(longest, narrow), 1), len(classes))
            yield slice(start, stop)
            start = stop
