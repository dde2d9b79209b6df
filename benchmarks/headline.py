"""The rows that the docs lead with: a piece of work in plain words, and the cases behind it."""

import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

from .graphs import DENSE, STANDS_IN_FOR, WEB
from .records import Record, ratios
from .targets import Figure, best_of_torch, tagged, times


class Row(NamedTuple):
    work: str
    counts: Callable[[Record], bool]  # several cases give their geometric mean
    has_csr: bool = True  # whether PyG has a faster form of this work than the usual one


def _of(work: str, graph: str, **options: Any) -> Callable[[Record], bool]:
    def counts(case: Record) -> bool:
        real = STANDS_IN_FOR.get(case["graph"], case["graph"])
        return (case["work"], real) == (work, graph) and (not options or case["options"] == options)

    return counts


_ALL, _HALF = "`aggregate` over all edges", "`aggregate`, half the edges dropped"

MAIN = [
    Row(f"{_HALF}, forward and backward", tagged("aggregate")),
    *(
        Row(work, _of("aggregate", source.name, width=64, drop=drop))
        for source in (DENSE, WEB)
        for work, drop in ((_ALL, 0), (_HALF, 0.5))
    ),
    Row(_HALF, tagged("100m")),
    Row("`GCNConv` forward and backward", _of("GCNConv", "amazon-computers")),
    Row("`GATConv` forward and backward", tagged("GATConv"), has_csr=False),
    *(Row("500-sample prediction", tagged("predict", graph)) for graph in ("cora", "citeseer")),
    *(Row("a step of `gcn-bbgdc`", _of("bbgdc-step", graph)) for graph in ("cora", "amazon-computers")),
    *(Row("fit and predict `s-bgcn-t-k`", tagged("fit", graph)) for graph in ("cora", "photo")),
]

OWN = [
    *(Row(f"a step of {model}", tagged(model)) for model in ("GraphSAGE", "GIN", "GCNII", "APPNP")),
    Row("a step of GraphSAGE with max", tagged("GraphSAGE-max")),
    Row("a step of GATv2", tagged("GATv2"), has_csr=False),
    *(Row(f"{model} on fresh batches", tagged(f"{model} batches"), False) for model in ("GIN", "GCN")),
    Row("100 samples of GraphSAGE", tagged("edge dropout")),
]


def columns(row: Row) -> dict[str, Figure]:
    def best_of_pyg(case: Record) -> float | None:
        """Unknown without the CSR form: the usual one must not pass for the best."""
        known = ratios(case)
        if row.has_csr and "pyg_csr" not in known:
            return None
        return min((known[peer] for peer in ("pyg", "pyg_csr") if peer in known), default=None)

    return {
        "tuned torch's fastest variant": best_of_torch,
        "PyG at its best": best_of_pyg,
        "DGL": times("dgl"),
        "the usual PyG": times("pyg"),
    }


def mean(figure: Figure, cases: list[Record]) -> float | None:
    """None unless every case has the figure, so that a row's cells are of the same cases."""
    known = [value for value in map(figure, cases) if value is not None]
    return statistics.geometric_mean(known) if len(known) == len(cases) else None
