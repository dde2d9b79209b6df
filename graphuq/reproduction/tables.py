"""The papers' tables, each cell tied to the experiment and the figure that fill it."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..evaluation.metrics import PAVPU_THRESHOLDS
from . import published
from .experiments import CITATION, DENSE, Experiment

_LEFT_OUT = {"cora": (4, 5, 6), "citeseer": (3, 4, 5), "pubmed": (2,)}
_COMPARED = ("s-bgcn-t-k", "s-bgcn-t", "gcn-drop", "gcn")
_ABLATED = ("s-bgcn-t-k", "s-bgcn-t", "s-bgcn", "s-gcn")
_TAUGHT = ("s-bgcn-t-k", "s-bgcn-t")
_LONG = 20_000  # epochs
PLOTTED = ("gcn-do", "gcn-de", "gcn-bbgdc")
_PLOTTED_DEPTH = 4
_UNCERTAINTY = {"ECE": "ece", "PAvPU at 0.5": "pavpu/0.5"}


class Cell(NamedTuple):
    part: str  # of its table
    column: str
    experiment: Experiment
    figure: str  # as `evaluate` names it
    paper: str | None = None
    variant: str = ""  # tells rows of one model apart

    @property
    def row(self) -> tuple[str, str]:
        return self.experiment.model, self.variant


class Table(NamedTuple):
    source: str
    title: str
    cells: tuple[Cell, ...]
    note: str = ""
    axes: tuple[str, str] | None = None  # their labels, where the source draws it as a curve


def _unseen(dataset: str, model: str) -> Experiment:
    # The whole ablation trains equally long, so that its rows differ by their parts alone.
    settings = {"epochs": 1000} if model in _ABLATED else {}
    prior = {"prior_weight": 0.1} if model == "s-bgcn-t-k" else {}
    return Experiment.of(dataset, model, _LEFT_OUT[dataset], **settings, **prior)


def _for_epistemic(dataset: str, model: str, **settings: Any) -> Experiment:
    """The paper's long runs. A teacher that stops earlier keeps its student's samples alike."""
    teacher = {"teacher_epochs": _LONG} if model in _TAUGHT else {}
    return Experiment.of(dataset, model, _LEFT_OUT[dataset], **{"epochs": _LONG} | teacher | settings).long()


def _gdc(dataset: str, model: str, layers: int) -> Experiment:
    return Experiment.of(dataset, model, layers=layers)


def _accuracy() -> Iterator[Cell]:
    for part, datasets, rows in (
        ("citation graphs", CITATION, published.CITATION_ACCURACY),
        ("dense graphs", DENSE, published.DENSE_ACCURACY),
    ):
        for model, figures in rows.items():
            for dataset, paper in zip(datasets, figures, strict=True):
                yield Cell(part, dataset, Experiment.of(dataset, model), "accuracy", paper)


def _errors(models: Sequence[str]) -> Iterator[Cell]:
    for dataset, rows in published.ERROR_AUPR.items():
        for model in models:
            experiment = Experiment.of(dataset, model)
            for measure, paper in zip(published.ERROR_MEASURES, rows[model], strict=True):
                if paper:
                    yield Cell(dataset, measure, experiment, f"misclassification_aupr/{measure}", paper)


def _ood(models: Sequence[str]) -> Iterator[Cell]:
    columns = [(area, measure) for area in ("auroc", "aupr") for measure in published.OOD_MEASURES]
    for dataset, rows in published.OOD.items():
        for model in models:
            for (area, measure), paper in zip(columns, rows[model], strict=True):
                if paper:
                    experiment = (_for_epistemic if measure == "epistemic" else _unseen)(dataset, model)
                    part, column = f"{dataset}, {area.upper()}", measure.replace("differential_", "d. ")
                    yield Cell(part, column, experiment, f"ood_{area}/{measure}", paper)


def _gdc_accuracy(rows: published.Rows, depths: Sequence[int]) -> Iterator[Cell]:
    columns = [(dataset, layers) for dataset in ("cora", "citeseer") for layers in depths]
    for model, figures in rows.items():
        for (dataset, layers), paper in zip(columns, figures, strict=True):
            yield Cell("", f"{dataset}, {layers} layers", _gdc(dataset, model, layers), "accuracy", paper)


def _epistemic_ablation() -> Iterator[Cell]:
    rows = [
        ("1,000 epochs", _unseen("cora", "s-bgcn")),
        ("20,000", _for_epistemic("cora", "s-bgcn")),
        ("1,000; teacher 200", _unseen("cora", "s-bgcn-t")),
        ("20,000; teacher 200", _for_epistemic("cora", "s-bgcn-t", teacher_epochs=200)),
        ("both 20,000", _for_epistemic("cora", "s-bgcn-t")),
        ("both 20,000", _for_epistemic("cora", "s-bgcn-t-k")),
        ("both 20,000; prior 0.1", _for_epistemic("cora", "s-bgcn-t-k", prior_weight=0.1)),
    ]
    for variant, experiment in rows:
        for measure in ("epistemic", "vacuity", "entropy"):
            yield Cell("", measure, experiment, f"ood_auroc/{measure}", variant=variant)


def _pavpu() -> Iterator[Cell]:
    # At a threshold of 1 every node is certain, and PAvPU is the accuracy.
    figures = {str(cut): f"pavpu/{cut}" for cut in PAVPU_THRESHOLDS} | {"1.0": "accuracy"}
    for model in PLOTTED:
        for column, figure in figures.items():
            yield Cell("", column, _gdc("cora", model, _PLOTTED_DEPTH), figure)


def _variation() -> Iterator[Cell]:
    # The normalisation changes total variation more than the masks do, so all models take the same.
    settings: dict[str, Any] = {"select": "last", "validate_every": 20, "normalize": "sym"}
    for model in PLOTTED:
        experiment = Experiment.of("cora", model, layers=_PLOTTED_DEPTH, track_variation=True, **settings)
        for layer in range(1, _PLOTTED_DEPTH):
            yield Cell("", str(layer), experiment, f"total_variation/{layer}")


def _by_depth(part: str, figure: str, rows: published.Rows | None = None) -> Iterator[Cell]:
    for model in PLOTTED:
        papers = (rows or {}).get(model, [None] * len(published.DEPTHS))
        for layers, paper in zip(published.DEPTHS, papers, strict=True):
            yield Cell(part, str(layers), _gdc("cora", model, layers), figure, paper)


def _gcnii() -> Iterator[Cell]:
    fixed = {"learn": "none", "blocks": 1}
    variants: dict[str, dict[str, Any]] = {
        "dropout alone": fixed | {"drop": 0.0, "sample_dropout": True},
        "DropEdge": fixed | {"rescale": True},
        "learnt GDC": {},
        "that, Dirichlet": {"head": "dirichlet"},
    }
    for part, figure in ({"accuracy": "accuracy"} | _UNCERTAINTY).items():
        for variant, settings in variants.items():
            for layers in (8, 32, 64) if "head" not in settings else (32,):
                experiment = Experiment.of("cora", "gcnii-gdc", layers=layers, **settings)
                is_long = layers > 32 or "head" in settings
                yield Cell(
                    part, str(layers), experiment.long() if is_long else experiment, figure, variant=variant
                )


def all_tables() -> dict[str, Table]:
    """By the names that `--tables` takes."""
    paper, slides = published.S_BGNN, published.GDC
    only_a_plot = "The slides give only a plot, so there is no figure to compare with."
    return {
        "2": Table(
            paper,
            "Table 2: accuracy",
            tuple(_accuracy()),
            "On the dense graphs, the paper's figure for gat is its row GAT*, which it credits to "
            '"Pitfalls of Graph Neural Network Evaluation".',
        ),
        "3": Table(paper, "Table 3: finding errors, AUPR", tuple(_errors(_COMPARED))),
        "4": Table(paper, "Table 4: finding unseen classes", tuple(_ood(_COMPARED))),
        "8": Table(paper, "Table 8: ablation of finding errors, AUPR", tuple(_errors(_ABLATED))),
        "9": Table(paper, "Table 9: ablation of finding unseen classes", tuple(_ood(_ABLATED))),
        "epistemic": Table(
            paper,
            "What decides the epistemic measure: finding Cora's unseen classes, AUROC",
            tuple(_epistemic_ablation()),
            "This ablation is ours. The strong prior comes with a bias in the output, as in Table 4.",
        ),
        "gdc": Table(
            slides,
            "Accuracy with fixed and learnt rates",
            tuple(_gdc_accuracy(published.GDC_ACCURACY, (2, 4))),
        ),
        "arm": Table(
            slides,
            "Accuracy with ARM",
            tuple(_gdc_accuracy(published.ARM_ACCURACY, (4,))),
            "Our copy of the slides has lost the middle row's name and its figure for Cora. We take the "
            "69.43 that is left to be gcn-bbde-arm's.",
        ),
        "pavpu": Table(
            slides,
            f"PAvPU by threshold, Cora, {_PLOTTED_DEPTH} layers",
            tuple(_pavpu()),
            only_a_plot,
            ("threshold", "PAvPU"),
        ),
        "depth": Table(
            slides,
            "Accuracy by number of layers, Cora",
            tuple(_by_depth("", "accuracy", published.DEPTH_ACCURACY)),
            "The slides' figures are read from their plot.",
            ("layers", "accuracy"),
        ),
        "variation": Table(
            slides,
            f"Total variation by hidden layer at the last epoch, Cora, {_PLOTTED_DEPTH} layers",
            tuple(_variation()),
            "The slides plot the second hidden layer over 2,000 epochs, on a scale that they do not define. "
            "It falls by a sixth under DropOut, and rises by a sixth under learnt GDC.",
            ("epoch", "total variation"),
        ),
        "calibration": Table(
            slides,
            "Calibration by number of layers, Cora",
            tuple(cell for part in _UNCERTAINTY.items() for cell in _by_depth(*part)),
            "The slides have no such table. ECE is after temperature scaling.",
        ),
        "gcnii": Table(
            slides,
            "GCNII under each kind of mask, by number of layers, Cora",
            tuple(_gcnii()),
            "The slides have no such table. Every row has GCNII's published settings, its feature dropout "
            "included, and edge masks have or start from a rate of 0.1. Each row samples only the masks "
            "that it names. The Dirichlet head takes a fifth of the weight decay.",
        ),
    }
