"""How accurate a model is, and how well each of its measures finds errors and unseen classes."""

import statistics
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor

from ..calibration import brier, ece, nll
from ..data import Dataset
from ..diagnostics import pavpu
from ..models.model import Model
from ..models.prediction import SCORES, Prediction
from ..ops.uncertainty import MEASURES
from .classes import class_figures, ranking_areas, set_figures

PAVPU_THRESHOLDS = (0.5, 0.6, 0.7, 0.8, 0.9)


def score(prediction: Prediction, data: Dataset) -> dict[str, float]:
    """Figures over the test nodes, as fractions. One that does not apply is left out.

    A node is out of distribution if no training node has its class.
    """
    if not data.test_mask.any():
        raise ValueError("there are no test nodes to evaluate on")
    test, labels = data.test_mask.cpu(), data.y.cpu()
    known, correct = _known_and_correct(prediction, data, test)
    figures = {"accuracy": correct.double().mean().item()} if len(correct) else {}
    figures |= areas(prediction, data, test)
    if len(correct):
        nodes = test.nonzero()[known, 0]
        probs, truth = prediction.calibrated_probs.cpu()[nodes], labels[nodes]
        figures |= {"ece": ece(probs, truth), "brier": brier(probs, truth), "nll": nll(probs, truth)}
        names = prediction._class_names or range(probs.shape[1])
        figures |= class_figures(probs, truth, names) | set_figures(probs, truth, names)
        shares = pavpu(correct, prediction.entropy.cpu()[nodes], PAVPU_THRESHOLDS).tolist()
        figures |= {f"pavpu/{cut}": share for cut, share in zip(PAVPU_THRESHOLDS, shares, strict=True)}
    if prediction.drop_rates is not None:
        figures |= {
            f"drop_rate/{depth}": rate for depth, rate in enumerate(prediction.drop_rates.tolist(), 1)
        }
    return figures


def areas(prediction: Prediction, data: Dataset, judged: Tensor) -> dict[str, float]:
    """Each measure's AUROC and AUPR for errors and for unseen classes, over a mask of labelled nodes."""
    judged, figures = judged.cpu(), dict[str, float]()
    known, correct = _known_and_correct(prediction, data, judged)
    for name in (*SCORES, *MEASURES):
        if (measure := getattr(prediction, name)) is not None:
            values = measure.cpu()[judged]
            # Correct answers are the positives, and should be the surest.
            figures |= _ranking("misclassification", name, correct, -values[known])
            figures |= _ranking("ood", name, ~known, values)
    return figures


def _known_and_correct(prediction: Prediction, data: Dataset, judged: Tensor) -> tuple[Tensor, Tensor]:
    """Which of the judged nodes are of a class that was trained on, and which of those are right."""
    labels = data.y.cpu()
    known = torch.isin(labels[judged], labels[data.train_mask.cpu()])
    return known, (prediction.label.cpu() == labels)[judged][known]


def _ranking(task: str, name: str, positive: Tensor, values: Tensor) -> dict[str, float]:
    if (found := ranking_areas(positive, values)) is None:
        return {}
    auroc, aupr = found
    return {f"{task}_auroc/{name}": auroc, f"{task}_aupr/{name}": aupr}


def variation_figures(model: Model) -> dict[str, float]:
    """Each hidden layer's total variation at the chosen epoch, where it was tracked."""
    chosen = next(record for record in model.history if record["epoch"] == model.epoch)
    return {
        f"total_variation/{depth}": value for depth, value in enumerate(chosen.get("total_variation", ()), 1)
    }


def summarise(runs: Iterable[Mapping[str, float]]) -> dict[str, dict[str, float]]:
    """Each figure's mean and population standard deviation, over the runs that have it."""
    columns: dict[str, list[float]] = {}
    for run in runs:
        for name, value in run.items():
            columns.setdefault(name, []).append(value)
    return {name: {"mean": statistics.fmean(c), "std": statistics.pstdev(c)} for name, c in columns.items()}
