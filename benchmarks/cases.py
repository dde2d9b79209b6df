"""What is compared. A new figure is a row here, over a workload that says how each contender does it."""

from dataclasses import dataclass, field, replace
from typing import Any

from . import workloads as w
from .graphs import (
    CITESEER,
    COMPUTERS,
    CORA,
    HUNDRED_MILLION,
    MILLION_NODES,
    PHOTO,
    PHYSICS,
    TEN_MILLION,
    TOLOKERS,
    Real,
    Source,
)

TORCH = ("tuned_torch", "embedding_bag")
EAGER = (*TORCH, "torch_sparse", "torch_scatter", "pyg")
ALL = (*EAGER, "compiled")
DROPPING = (*ALL, "compacted")
QUICKEST = (*TORCH, "compacted", "compiled")
KEPT = ("kept_bags", "kept_csr", "kept_graphuq")


@dataclass(frozen=True)
class Case:
    kind: str
    work: str
    workload: type[w.Workload]
    source: Source
    peers: tuple[str, ...]
    options: dict[str, Any] = field(default_factory=dict)
    target: str | None = None  # the entry of `targets.py` that it counts for
    devices: tuple[str, ...] = ("cpu", "cuda")

    @property
    def name(self) -> str:
        """For `pytest -k`."""
        options = "-".join(key if value is True else f"{key}{value}" for key, value in self.options.items())
        parts = self.kind, self.work, self.source.name, options, self.target and "target"
        return "/".join(filter(None, parts))

    @property
    def description(self) -> dict[str, Any]:
        return {key: getattr(self, key) for key in ("kind", "work", "options", "target")} | {
            "graph": self.source.name
        }

    def on_this_machine(self) -> "Case":
        """A generated graph stands in for a real one that is absent."""
        if isinstance(self.source, Real) and self.source.stand_in and not self.source.present:
            return replace(self, source=self.source.stand_in)
        return self


def _rows(kind: str, work: str, workload: type[w.Workload], peers: tuple[str, ...]) -> Any:
    def row(
        source: Source, peers: tuple[str, ...] = peers, target: str | None = None, **options: Any
    ) -> Case:
        devices = ("cuda",) if source is HUNDRED_MILLION else ("cpu", "cuda")
        return Case(kind, work, workload, source, peers, options, target, devices)

    return row


aggregate = _rows("kernel", "aggregate", w.Aggregation, DROPPING)
gat_conv = _rows("layer", "GATConv", w.GatLayer, ALL)
predict = _rows("model", "predict", w.Prediction, ALL)
fit = _rows("model", "fit-and-predict", w.FitAndPredict, EAGER)

TARGETS = [
    *(
        aggregate(source, target="aggregate", width=width, drop=0.5, backward=True)
        for source in (COMPUTERS, PHYSICS, TOLOKERS, TEN_MILLION)
        for width in (16, 64, 256)
    ),
    *(
        aggregate(source, KEPT, "gather", width=width, drop=0.5)
        for source, width in ((TEN_MILLION, 64), (TEN_MILLION, 256), (MILLION_NODES, 16), (MILLION_NODES, 64))
    ),
    aggregate(HUNDRED_MILLION, (*QUICKEST, *KEPT), "100m", width=64, drop=0.5),
    gat_conv(COMPUTERS, target="GATConv", heads=8, width=64, drop=0.6),
    predict(CORA, target="predict", samples=500),
    predict(CITESEER, target="predict", samples=500),
    fit(CORA, target="fit"),
    fit(PHOTO, (*TORCH, "pyg"), "fit"),
]

SUITES = {"full": TARGETS}
