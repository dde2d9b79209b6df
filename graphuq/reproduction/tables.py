"""The papers' tables, each cell tied to the experiment and the figure that fill it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ..evaluation.metrics import PAVPU_THRESHOLDS
from . import published
from .experiments import CITATION, DENSE, Experiment

_LEFT_OUT = {"cora": (4, 5, 6), "citeseer": (3, 4, 5), "pubmed": (2,)}
_COMPARED = ("s-bgcn-t-k", "s-bgcn-t", "gcn-drop", "gcn")
_ABLATED = ("s-bgcn-t-k", "s-bgcn-t", "s-bgcn", "s-gcn")
PLOTTED = ("gcn-do", "gcn-de", "gcn-bbgdc")
_PLOTTED_DEPTH = 4


class Cell(NamedTuple):
    part: str  # of its table; the row is the experiment's model
    column: str
    experiment: Experiment
    figure: str  # as `evaluate` names it
    paper: str | None = None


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


def _gdc(dataset: str, model: str, layers: int) -> Experiment:
    tracked = dataset == "cora" and model in PLOTTED and layers == _PLOTTED_DEPTH
    return Experiment.of(dataset, model, layers=layers, track_variation=tracked)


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
            experiment = _unseen(dataset, model)
            for (area, measure), paper in zip(columns, rows[model], strict=True):
                if paper:
                    part, column = f"{dataset}, {area.upper()}", measure.replace("differential_", "d. ")
                    yield Cell(part, column, experiment, f"ood_{area}/{measure}", paper)


def _gdc_accuracy(rows: published.Rows, depths: Sequence[int]) -> Iterator[Cell]:
    columns = [(dataset, layers) for dataset in ("cora", "citeseer") for layers in depths]
    for model, figures in rows.items():
        for (dataset, layers), paper in zip(columns, figures, strict=True):
            yield Cell("", f"{dataset}, {layers} layers", _gdc(dataset, model, layers), "accuracy", paper)


def _curves(figures: dict[str, str]) -> Iterator[Cell]:
    for model in PLOTTED:
        for column, figure in figures.items():
            yield Cell("", column, _gdc("cora", model, _PLOTTED_DEPTH), figure)


def _depth() -> Iterator[Cell]:
    for model in PLOTTED:
        for layers in (2, 4, 8, 16):
            yield Cell("", str(layers), _gdc("cora", model, layers), "accuracy")


def all_tables() -> dict[str, Table]:
    """By the names that `--tables` takes."""
    paper, slides = published.S_BGNN, published.GDC
    only_a_plot = "The slides give only a plot, so there is no figure to compare with."
    # At a threshold of 1 every node is certain, and PAvPU is the accuracy.
    pavpu = {str(cut): f"pavpu/{cut}" for cut in PAVPU_THRESHOLDS} | {"1.0": "accuracy"}
    variation = {str(layer): f"total_variation/{layer}" for layer in range(1, _PLOTTED_DEPTH)}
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
            tuple(_curves(pavpu)),
            only_a_plot,
            ("threshold", "PAvPU"),
        ),
        "depth": Table(
            slides, "Accuracy by number of layers, Cora", tuple(_depth()), only_a_plot, ("layers", "accuracy")
        ),
        "variation": Table(
            slides,
            f"Total variation by hidden layer at the kept epoch, Cora, {_PLOTTED_DEPTH} layers",
            tuple(_curves(variation)),
            only_a_plot,
            ("epoch", "total variation"),
        ),
    }
