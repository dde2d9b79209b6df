"""Figures class by class, which show what accuracy hides where a class is rare."""

import statistics
from collections.abc import Sequence

import torch
from torch import Tensor

from ..data.names import Name
from ..models.sets import class_sets, class_thresholds, label_scores

COVERAGE = 0.9
_MOST_CLASSES = 100  # that get figures of their own: the commonest
_CALIBRATION_SPLITS = 100
_MOST_TO_SPLIT = 50_000  # test nodes, which tell the coverage to a tenth of a point
_FEWEST_TO_CALIBRATE = 9  # with fewer, every set is full


def class_figures(probs: Tensor, labels: Tensor, names: Sequence[Name]) -> dict[str, float]:
    """The majority's accuracy, and each class's share, recall, AUROC and average precision against the rest.

    A class's share is also the average precision of a guess.
    """
    counts, predicted = labels.bincount(), probs.argmax(1)
    figures = {"majority_accuracy": int(counts.max()) / len(labels)}
    for label in _shown(counts):
        name, members = names[label], labels == label
        figures[f"class_share/{name}"] = int(counts[label]) / len(labels)
        figures[f"class_recall/{name}"] = (predicted[members] == label).double().mean().item()
        if areas := ranking_areas(members, probs[:, label]):
            figures[f"class_auroc/{name}"], figures[f"class_average_precision/{name}"] = areas
    return figures


def set_figures(probs: Tensor, labels: Tensor, names: Sequence[Name]) -> dict[str, float]:
    """Means over random splits of the nodes into those that calibrate and those that are judged."""
    if len(labels) < 2 * _FEWEST_TO_CALIBRATE:
        return {}
    generator, classes = torch.Generator().manual_seed(0), probs.shape[1]
    if len(labels) > _MOST_TO_SPLIT:
        chosen = torch.randperm(len(labels), generator=generator)[:_MOST_TO_SPLIT]
        probs, labels = probs[chosen], labels[chosen]
    scores, sizes = label_scores(probs, labels), []
    covered, judged = torch.zeros(2, classes, dtype=torch.int64)
    for _ in range(_CALIBRATION_SPLITS):
        calibrating, rest = torch.randperm(len(labels), generator=generator).chunk(2)
        thresholds, _ = class_thresholds(scores[calibrating], labels[calibrating], classes, COVERAGE)
        sets, truth = class_sets(probs[rest], thresholds), labels[rest]
        covered += truth[sets.gather(1, truth.unsqueeze(1))[:, 0]].bincount(minlength=classes)
        judged += truth.bincount(minlength=classes)
        sizes.append(int(sets.count_nonzero()) / len(rest))
    figures = {"coverage": int(covered.sum()) / int(judged.sum()), "set_size": statistics.fmean(sizes)}
    shown = (label for label in _shown(labels.bincount()) if judged[label])
    return figures | {
        f"class_coverage/{names[label]}": int(covered[label]) / int(judged[label]) for label in shown
    }


def ranking_areas(positive: Tensor, values: Tensor) -> tuple[float, float] | None:
    """AUROC and average precision, where there are both positives and negatives."""
    from sklearn.metrics import average_precision_score, roc_auc_score

    if positive.all() or not positive.any():
        return None
    order = values.numpy().argsort()  # once, since each of scikit-learn's stable sorts takes far longer
    truth, ranked = positive.numpy()[order], values.numpy()[order]
    return float(roc_auc_score(truth, ranked)), float(average_precision_score(truth, ranked))


def _shown(counts: Tensor) -> list[int]:
    commonest = counts.argsort(descending=True, stable=True)[:_MOST_CLASSES]
    return sorted(commonest[counts[commonest] > 0].tolist())
