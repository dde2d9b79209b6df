"""What is compared. A new figure is a row here, over a workload that says how each contender does it."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from graphuq.models.catalogue import RECIPES

from . import workloads as w
from .graphs import (
    CITESEER,
    COMPUTERS,
    CORA,
    DENSE,
    HUNDRED_MILLION,
    LIKE_COMPUTERS,
    MILLION_NODES,
    PHOTO,
    PHYSICS,
    PROTEINS,
    TEN_MILLION,
    TINY,
    TOLOKERS,
    WEB,
    Real,
    Source,
)
from .records import CAPTURED, OWN_MODELS

TORCH = ("tuned_torch", "embedding_bag")
LIBRARIES = ("pyg_csr", "dgl")  # each at its best
ATTENDING = (*TORCH, "torch_sparse", "torch_scatter", "pyg", "dgl")  # PyG's attention has no CSR form
EAGER = (*ATTENDING, "pyg_csr")
ALL = (*EAGER, "compiled")
DROPPING = (*ALL, "compacted")
QUICKEST = (*TORCH, "compacted", "compiled")
PLAIN = ("tuned_torch", "compiled")
PYG = ("pyg", "pyg_csr")
KEPT = ("kept_bags", "kept_csr", "kept_graphuq")

_ONLY_ON = {HUNDRED_MILLION: "cuda", DENSE: "cpu", CAPTURED: "cuda", OWN_MODELS: "cpu"}


def _short(option: str, value: Any) -> str:
    return option if value is True else value if isinstance(value, str) else f"{option}{value}"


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
        options = "-".join(_short(*pair) for pair in self.description["options"].items())
        parts = self.kind, self.work, self.source.name, options, self.target and "target"
        return "/".join(filter(None, parts))

    @property
    def description(self) -> dict[str, Any]:
        options = {option: value for option, value in self.options.items() if value is not None}
        return {
            "kind": self.kind,
            "work": self.work,
            "graph": self.source.name,
            "options": options,
            "target": self.target,
        }

    def peers_on(self, device: str) -> list[str]:
        """DGL's wheel on PyPI has no GPU kernels."""
        return [peer for peer in self.peers if device == "cpu" or peer != "dgl"]

    def on_this_machine(self) -> "Case":
        """A generated graph stands in for a real one that is absent."""
        if isinstance(self.source, Real) and self.source.stand_in and not self.source.present:
            return replace(self, source=self.source.stand_in)
        return self


def _rows(kind: str, work: str, workload: type[w.Workload], peers: tuple[str, ...]) -> Any:
    def row(
        source: Source, peers: tuple[str, ...] = peers, target: str | None = None, **options: Any
    ) -> Case:
        only = tuple(_ONLY_ON[key] for key in (source, kind, *peers) if key in _ONLY_ON)
        return Case(kind, work, workload, source, peers, options, target, only or ("cpu", "cuda"))

    return row


aggregate = _rows("kernel", "aggregate", w.Aggregation, DROPPING)
relaxed = _rows("kernel", "relaxed", w.RelaxedAggregation, ALL)
learnt = _rows("kernel", "learnt-weights", w.LearntAggregation, ALL)
attend = _rows("kernel", "attend", w.Attention, ATTENDING)
dropout = _rows("kernel", "dropout", w.Dropout, (*PLAIN, "pyg"))
sparse_input = _rows("kernel", "sparse-input", w.SparseInput, EAGER)
measures = _rows("kernel", "uncertainty", w.Measures, PLAIN)
loss = _rows("kernel", "dirichlet-loss", w.Loss, PLAIN)
edge_mask = _rows("kernel", "edge-mask", w.EdgeMask, PLAIN)
draw_sum = _rows("kernel", "draw-sum", w.DrawSum, ("tuned_torch",))
build = _rows("kernel", "build-graph", w.Grouping, ("tuned_torch", "torch_sparse", "pyg", "scipy"))
prior = _rows("kernel", "gkde-prior", w.Prior, TORCH)
gcn_conv = _rows("layer", "GCNConv", w.GcnLayer, ALL)
gdc_conv = _rows("layer", "GDCConv", w.GdcLayer, ALL)
gat_conv = _rows("layer", "GATConv", w.GatLayer, (*ATTENDING, "compiled"))
predict = _rows("model", "predict", w.Prediction, ALL)
epoch = _rows("model", "sbgcn-epoch", w.Epoch, ALL)
gdc_step = _rows("model", "bbgdc-step", w.GdcStep, EAGER)
fit = _rows("model", "fit-and-predict", w.FitAndPredict, EAGER)
recipe = _rows("recipe", "short-run", w.ShortRun, ())
capture = _rows("recipe", "fit", w.CapturedFit, (CAPTURED,))
accelerated = _rows(OWN_MODELS, "accelerated", w.Accelerated, (*PYG, "own_edge_index"))
batches = _rows(OWN_MODELS, "fresh-batches", w.FreshBatches, ("pyg",))
edge_dropout = _rows(OWN_MODELS, "sampled-GraphSAGE", w.EdgeDropout, PYG)
public_layers = _rows(OWN_MODELS, "sampled-public-GCN", w.PublicLayers, ("own_recipe",))

_IN_FULL = {"epochs": None, "samples": None}  # the recipe's own
_SHORT = {"epochs": 20, "samples": 8}
_BATCHES = {"epochs": 10, "samples": 8, "batch_size": 64, "fanout": 10}

_GPU_TARGETS = [
    aggregate(HUNDRED_MILLION, (*QUICKEST, *KEPT), "100m", width=64, drop=0.5),
    gat_conv(COMPUTERS, target="GATConv", heads=8, width=64, drop=0.6),
    predict(CORA, target="predict", samples=500),
]
# These come last, as a capture that fails may leave the process unable to use the GPU.
_CAPTURES = [capture(CORA, model=model, epochs=200) for model in ("s-bgcn-t-k", "gcn-bbgdc")]

# Models that users build themselves, of PyG's layers or of ours.
OWN = [
    *(
        accelerated(COMPUTERS, target=model, model=model, width=64, layers=8 if model == "GCNII" else 2)
        for model in ("GraphSAGE", "GIN", "GCNII", "APPNP", "GraphSAGE-max")
    ),
    accelerated(COMPUTERS, ("pyg", "own_edge_index"), "GATv2", model="GATv2", width=64, layers=2),
    *(
        batches(PROTEINS, target=f"{model} batches", model=model, width=64, layers=3, batch=128)
        for model in ("GIN", "GCN")
    ),
    edge_dropout(CORA, target="edge dropout", width=64, drop=0.5, samples=100),
    public_layers(CORA, target="public layers", width=16, drop=0.5, samples=100),
]

# What counts for a target comes first, so that a run that is cut short has it. Compiling takes seconds for
# each new shape, `aggregate` aside, and so `compiled` is left out of rows that only vary another.
FULL = [
    *_GPU_TARGETS,
    predict(CITESEER, EAGER, "predict", samples=500),
    *(
        aggregate(source, target="aggregate", width=width, drop=0.5, backward=True)
        for source in (COMPUTERS, PHYSICS, TOLOKERS, TEN_MILLION)
        for width in (16, 64, 256)
        if (source, width) != (TEN_MILLION, 256)
    ),
    aggregate(TEN_MILLION, (*QUICKEST, *LIBRARIES, "pyg"), "aggregate", width=256, drop=0.5, backward=True),
    *(aggregate(TEN_MILLION, KEPT, "gather", width=width, drop=0.5) for width in (64, 256)),
    *(aggregate(MILLION_NODES, KEPT, "gather", width=width, drop=0.5) for width in (16, 64)),
    aggregate(DENSE, (*TORCH, "compiled", *LIBRARIES), "dense", width=64, drop=0),
    aggregate(DENSE, (*QUICKEST, *LIBRARIES), "dense dropped", width=64, drop=0.5),
    aggregate(DENSE, ("embedding_bag", "own_one_block"), "dense blocks", width=64, drop=0.5, blocks=8),
    gdc_step(CORA, (*EAGER, "dense"), "bbgdc", layers=4),
    fit(CORA, target="fit", **_IN_FULL),
    fit(PHOTO, (*TORCH, *LIBRARIES, "pyg"), "fit", **_IN_FULL),
    *OWN,
    # Other widths, rates and passes; then the other kernels, layers and models.
    *(aggregate(COMPUTERS, width=width, drop=0.5) for width in (7, 16, 64, 256)),
    *(aggregate(COMPUTERS, width=64, drop=drop) for drop in (0.1, 0.9)),
    *(aggregate(COMPUTERS, ALL, width=width, drop=0) for width in (7, 64, 256)),
    aggregate(COMPUTERS, ALL, width=64, drop=0, backward=True),
    aggregate(COMPUTERS, (*EAGER, "compacted"), width=128, drop=0.5, blocks=8),
    aggregate(CORA, width=7, drop=0.5, backward=True),
    aggregate(WEB, ALL, width=64, drop=0),
    aggregate(WEB, width=64, drop=0.5),
    aggregate(WEB, width=64, drop=0.5, backward=True),
    aggregate(TEN_MILLION, (*TORCH, *LIBRARIES), width=64, drop=0),
    *(aggregate(TEN_MILLION, (*QUICKEST, *LIBRARIES), width=64, drop=drop) for drop in (0.1, 0.9)),
    relaxed(COMPUTERS, width=128, blocks=2),
    learnt(COMPUTERS, EAGER, width=64),
    attend(COMPUTERS, heads=8, width=64, drop=0.6),
    attend(COMPUTERS, heads=8, width=64, drop=0.6, backward=True),
    attend(COMPUTERS, heads=1, width=7, drop=0, backward=True),
    dropout(COMPUTERS, width=256, drop=0.5, backward=True),
    dropout(COMPUTERS, width=64, drop=0.5, outputs=10, backward=True),
    dropout(CORA, width=16, drop=0.5, outputs=7, samples=16),
    sparse_input(CORA, width=16, drop=0.5),
    sparse_input(PHOTO, width=64, drop=0.2, backward=True),
    measures(CORA, classes=7, samples=20),
    measures(CORA, ("tuned_torch",), classes=47, samples=20),
    loss(COMPUTERS, classes=10),
    edge_mask(COMPUTERS, drop=0.5, blocks=2),
    draw_sum(COMPUTERS, blocks=2),
    build(TOLOKERS),
    prior(COMPUTERS),
    gcn_conv(COMPUTERS, width=64, drop=0.5),
    gcn_conv(CORA, EAGER, features=16, width=7, drop=0),
    gdc_conv(COMPUTERS, features=128, width=128, drop=0.5, blocks=2),
    gat_conv(COMPUTERS, ATTENDING, features=64, heads=8, width=64, drop=0.6),
    predict(CORA, ("embedding_bag",), samples=5000),
    epoch(CORA),
    gdc_step(COMPUTERS, (*TORCH, *LIBRARIES, "pyg"), layers=4),
    *(recipe(CORA, model=model, **_SHORT) for model in RECIPES),
    *(recipe(CORA, model=model, **_BATCHES) for model in ("s-bgcn-t-k", "s-bgat-t-k", "gcn-bbgdc")),
    *_CAPTURES,
]

# For a first visit to a GPU: only the peers that its targets name, so nothing waits for `torch.compile`.
_NAMED = ("tuned_torch", "kept_csr", "pyg", CAPTURED)
HEADLINE = [
    replace(case, peers=tuple(peer for peer in case.peers if peer in _NAMED))
    for case in (*_GPU_TARGETS, *_CAPTURES)
]


def _smaller(cases: list[Case], sources: Callable[[Source], Source], **most: int) -> list[Case]:
    """The first row of each work on the CPU, on other graphs, with nothing compiled and options capped."""
    first = {case.work: case for case in reversed(cases) if "cpu" in case.devices}
    return [
        replace(
            case,
            source=sources(case.source),
            peers=tuple(peer for peer in case.peers if peer != "compiled"),
            options=case.options
            | {key: min(case.options[key] or most[key], most[key]) for key in most.keys() & case.options},
            target=None,
        )
        for case in cases
        if case is first.get(case.work)
    ]


QUICK = [
    *(
        aggregate(LIKE_COMPUTERS, (*EAGER, "compacted"), width=width, drop=drop)
        for width, drop in ((7, 0.5), (64, 0.5), (64, 0.9), (256, 0.5))
    ),
    aggregate(LIKE_COMPUTERS, EAGER, width=64, drop=0),
    *_smaller(
        [case for case in FULL if case not in OWN],
        lambda source: getattr(source, "stand_in", source),
        samples=40,
        epochs=40,
    ),
]

SUITES = {
    "full": FULL,
    "headline": HEADLINE,
    "own-models": OWN,
    "quick": QUICK,
    "smoke": _smaller(FULL, lambda _: TINY, samples=20, epochs=10, batch=2),
}
