"""The speeds that graphuq aims at, each judged from the cases that count for it."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .records import OURS, Record, ratios, timed

Figure = Callable[[Record], float | None]  # None where the case lacks a contender that it needs

_PLAIN_TORCH = ("tuned_torch", "embedding_bag", "compacted", "compiled")


def _times(peer: str) -> Figure:
    return lambda case: ratios(case).get(peer)


def _best_peer(case: Record) -> float | None:
    return min(ratios(case).values(), default=None)


def _best_of_torch(case: Record) -> float | None:
    """Tuned torch is MKL or cuSPARSE. On some processors another product of torch's own is faster."""
    known = ratios(case)
    return min((known[peer] for peer in _PLAIN_TORCH if peer in known), default=None)


def _behind(prefix: str) -> Figure:
    def figure(case: Record) -> float | None:
        seconds = timed(case)
        least = min((seconds[name] for name in seconds if name.startswith(prefix)), default=None)
        return least and seconds[OURS] / least

    return figure


def _memory_of_pyg(case: Record) -> float | None:
    theirs, ours = (case["contenders"].get(name, {}).get("peak_bytes") for name in ("pyg", OURS))
    return theirs / ours if theirs and ours else None


class Target(NamedTuple):
    work: str
    counts: Callable[[Record], bool]
    against: str
    figure: Figure
    bound: float
    at_most: bool = False
    mean_of: int | None = None  # so many cases are judged by their geometric mean; else by the worst


class Verdict(NamedTuple):
    target: Target
    figure: float | None
    covered: list[Record]
    left_out: list[Record]  # for want of the peer
    worst: Record | None

    @property
    def met(self) -> bool | None:
        """None where cases are missing from a mean."""
        target = self.target
        if self.figure is None or len(self.covered) < (target.mean_of or 1):
            return None
        return self.figure <= target.bound if target.at_most else self.figure >= target.bound


def _tagged(tag: str, graph: str = "") -> Callable[[Record], bool]:
    """A graph's generated stand-in has its name as an ending."""
    return lambda case: case["target"] == tag and case["graph"].endswith(graph)


def _against_both(
    work: str, counts: Callable[[Record], bool], tuned: float, pyg: float, mean_of: int | None = None
) -> Iterator[Target]:
    yield Target(work, counts, "tuned torch", _times("tuned_torch"), tuned, mean_of=mean_of)
    yield Target(work, counts, "its fastest variant", _best_of_torch, tuned, mean_of=mean_of)
    yield Target(work, counts, "PyG", _times("pyg"), pyg, mean_of=mean_of)


def _against_pyg(work: str, tag: str, edge_index: float, csr: float) -> Iterator[Target]:
    yield Target(work, _tagged(tag), "PyG with `edge_index`", _times("pyg"), edge_index)
    yield Target(work, _tagged(tag), "PyG with CSR", _times("pyg_csr"), csr)


_GAT, _PREDICT, _FIT = (
    "`GATConv` forward and backward",
    "500-sample prediction",
    "fit and predict `s-bgcn-t-k`",
)
_LARGEST = "`aggregate`, drop 0.5, 100M edges"

# By the name under which their results are published.
TARGETS = {
    "cpu": [
        *_against_both("`aggregate` forward and backward, drop 0.5", _tagged("aggregate"), 4, 30, mean_of=12),
        *_against_both(_PREDICT, _tagged("predict", "cora"), 15, 300),
        *_against_both(_PREDICT, _tagged("predict", "citeseer"), 15, 300),
        Target(_GAT, _tagged("GATConv"), "PyG", _times("pyg"), 20),
        *_against_both(_FIT, _tagged("fit", "cora"), 3, 25),
        *_against_both(_FIT, _tagged("fit", "photo"), 3, 25),
        Target("any work that draws masks", lambda case: case["drops"], "the best peer", _best_peer, 1),
        Target(
            "`aggregate` out of cache",
            _tagged("gather"),
            "gathering the kept rows",
            _behind("kept_"),
            1.5,
            True,
        ),
    ],
    "cpu-own-models": [
        *(
            target
            for model in ("GraphSAGE", "GIN", "GCNII", "APPNP")
            for target in _against_pyg(f"accelerated {model}", model, 8, 2)
        ),
        *_against_pyg("accelerated GraphSAGE with max", "GraphSAGE-max", 8, 8),
        Target("accelerated GATv2", _tagged("GATv2"), "PyG with `edge_index`", _times("pyg"), 12),
        Target("accelerated GATv2", _tagged("GATv2"), "PyG's memory", _memory_of_pyg, 10),
        *(
            Target(f"{model} on fresh batches", _tagged(f"{model} batches"), "PyG", _times("pyg"), 1.3)
            for model in ("GIN", "GCN")
        ),
        *_against_pyg("100 samples of GraphSAGE", "edge dropout", 30, 30),
        Target(
            "100 samples of a GCN of public layers",
            _tagged("public layers"),
            "the same as a recipe",
            _behind("own_recipe"),
            3,
            True,
        ),
    ],
    "cuda": [
        Target(_LARGEST, _tagged("100m"), "a mask and cached cuSPARSE", _times("tuned_torch"), 3),
        Target(_LARGEST, _tagged("100m"), "cuSPARSE on the kept edges", _behind("kept_csr"), 1.5, True),
        Target(_GAT, _tagged("GATConv"), "PyG", _times("pyg"), 10),
        Target(_GAT, _tagged("GATConv"), "PyG's memory", _memory_of_pyg, 10),
        Target(_PREDICT, _tagged("predict", "cora"), "PyG", _times("pyg"), 100),
    ],
}


def judge(target: Target, cases: list[Record]) -> Verdict:
    figures = [(target.figure(case), case) for case in cases if target.counts(case)]
    known = [(figure, case) for figure, case in figures if figure is not None]
    left_out = [case for figure, case in figures if figure is None]
    if not known:
        return Verdict(target, None, [], left_out, None)
    figure, worst = (max if target.at_most else min)(known, key=lambda pair: pair[0])
    if target.mean_of:
        figure = statistics.geometric_mean(figure for figure, _ in known)
    return Verdict(target, figure, [case for _, case in known], left_out, worst)
