"""The speeds that graphuq aims at, each judged from the cases that count for it."""

import statistics
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .records import OURS, OWN_MODELS, Record, ratios, timed

Figure = Callable[[Record], float | None]  # None where the case lacks a contender that it needs

_PLAIN_TORCH = ("tuned_torch", "embedding_bag", "compacted", "compiled")
_LEVEL = 1.03  # a peer wins a case if we take more than this many times as long


def times(peer: str) -> Figure:
    return lambda case: ratios(case).get(peer)


def _lost(case: Record) -> float | None:
    known = ratios(case)
    return float(min(known.values()) * _LEVEL < 1) if known else None


def best_of_torch(case: Record) -> float | None:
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
    tally: bool = False  # the figure is 1 for each case that fails, and their sum is judged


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


def tagged(tag: str, graph: str = "") -> Callable[[Record], bool]:
    """A graph's generated stand-in has its name as an ending."""
    return lambda case: case["target"] == tag and case["graph"].endswith(graph)


def _against_torch(
    work: str, counts: Callable[[Record], bool], bound: float, mean_of: int | None = None
) -> Target:
    return Target(work, counts, "tuned torch's fastest variant", best_of_torch, bound, mean_of=mean_of)


def _against_pyg(work: str, tag: str, edge_index: float, csr: float) -> Iterator[Target]:
    yield Target(work, tagged(tag), "PyG with `edge_index`", times("pyg"), edge_index)
    yield Target(work, tagged(tag), "PyG with CSR", times("pyg_csr"), csr)


_GAT, _PREDICT, _FIT = (
    "`GATConv` forward and backward",
    "500-sample prediction",
    "fit and predict `s-bgcn-t-k`",
)
_LARGEST = "`aggregate`, drop 0.5, 100M edges"

# By device, and for the models of users' own, which run on the CPU.
TARGETS = {
    "cpu": [
        _against_torch("`aggregate`, drop 0", tagged("dense"), 2),
        _against_torch("`aggregate`, drop 0.5", tagged("dense dropped"), 7),
        Target(
            "`aggregate`, 8 blocks", tagged("dense blocks"), "one block", _behind("own_one_block"), 2, True
        ),
        _against_torch("`aggregate` forward and backward, drop 0.5", tagged("aggregate"), 4, mean_of=12),
        _against_torch(_PREDICT, tagged("predict", "cora"), 12),
        _against_torch(_PREDICT, tagged("predict", "citeseer"), 15),
        _against_torch("a step of `gcn-bbgdc`", tagged("bbgdc"), 2),
        _against_torch(_FIT, tagged("fit", "cora"), 3),
        _against_torch(_FIT, tagged("fit", "photo"), 4),
        Target(_GAT, tagged("GATConv"), "PyG", times("pyg"), 20),
        Target(
            "`aggregate` out of cache",
            tagged("gather"),
            "gathering the kept rows",
            _behind("kept_"),
            1.5,
            True,
        ),
        Target("cases lost by more than 3%", lambda _: True, "any peer", _lost, 0, at_most=True, tally=True),
    ],
    OWN_MODELS: [
        *(
            target
            for model in ("GraphSAGE", "GIN", "GCNII", "APPNP")
            for target in _against_pyg(f"accelerated {model}", model, 8, 2)
        ),
        *_against_pyg("accelerated GraphSAGE with max", "GraphSAGE-max", 8, 8),
        Target("accelerated GATv2", tagged("GATv2"), "PyG with `edge_index`", times("pyg"), 12),
        Target("accelerated GATv2", tagged("GATv2"), "PyG's memory", _memory_of_pyg, 10),
        *(
            Target(f"{model} on fresh batches", tagged(f"{model} batches"), "PyG", times("pyg"), 1.3)
            for model in ("GIN", "GCN")
        ),
        *_against_pyg("100 samples of GraphSAGE", "edge dropout", 30, 30),
        Target(
            "100 samples of a GCN of public layers",
            tagged("public layers"),
            "the same as a recipe",
            _behind("own_recipe"),
            3,
            True,
        ),
    ],
    "cuda": [
        Target(_LARGEST, tagged("100m"), "a mask and cached cuSPARSE", times("tuned_torch"), 3),
        Target(_LARGEST, tagged("100m"), "cuSPARSE on the kept edges", _behind("kept_csr"), 1.5, True),
        Target(_GAT, tagged("GATConv"), "PyG", times("pyg"), 10),
        Target(_GAT, tagged("GATConv"), "PyG's memory", _memory_of_pyg, 10),
        Target(_PREDICT, tagged("predict", "cora"), "PyG", times("pyg"), 100),
    ],
}


def judge(target: Target, cases: list[Record]) -> Verdict:
    figures = [(target.figure(case), case) for case in cases if target.counts(case)]
    known = [(figure, case) for figure, case in figures if figure is not None]
    left_out = [case for figure, case in figures if figure is None]
    if not known:
        return Verdict(target, None, [], left_out, None)
    figure, worst = (max if target.at_most else min)(known, key=lambda pair: pair[0])
    if target.tally:
        figure = sum(figure for figure, _ in known)
    if target.mean_of:
        figure = statistics.geometric_mean(figure for figure, _ in known)
    return Verdict(target, figure, [case for _, case in known], left_out, worst)
