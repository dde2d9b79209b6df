"""Prediction sets that cover each class, and p-values: both rank a node among the calibration nodes.

A class scores 1 − p, as in "Least Ambiguous Set-Valued Classifiers with Bounded Error Levels". The likeliest
class scores 0, so no set is empty, and the thresholds allow for the coverage that this brings.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..calibration import conformal_rank, conformal_threshold
from ..core.rows import by_rows
from ..data.names import Name, listing


def label_scores(probs: Tensor, labels: Tensor) -> Tensor:
    scores = 1 - probs.gather(1, labels.unsqueeze(1))[:, 0].double()
    return scores.masked_fill_(probs.argmax(1) == labels, 0)


def class_thresholds(scores: Tensor, labels: Tensor, classes: int, coverage: float) -> tuple[Tensor, Tensor]:
    """Each class's conformal threshold [K], and whether it has too few nodes for one of its own.

    Those that have too few share one, which keeps the coverage over all nodes. Where even together they are
    too few, they take their highest score or the threshold of all nodes, whichever is higher.
    """
    counts, by_score = labels.bincount(minlength=classes), scores.argsort()
    ranked = scores[by_score[labels[by_score].argsort(stable=True)]]
    ranks = conformal_rank(counts, coverage)
    is_thin = ranks > counts
    thresholds = scores.new_empty(classes)
    thresholds[~is_thin] = ranked[(counts.cumsum(0) - counts + ranks - 1)[~is_thin]]
    if is_thin.any():
        pooled = scores[is_thin[labels]]
        if (shared := conformal_threshold(pooled, coverage)) == torch.inf:
            shared = max([conformal_threshold(scores, coverage), *pooled.tolist()])
        thresholds[is_thin] = shared
    return thresholds, is_thin


def class_sets(probs: Tensor, thresholds: Tensor) -> Tensor:
    """Bool [N, K]."""

    def sets(rows: Tensor) -> Tensor:
        return (1 - rows.double() <= thresholds).scatter_(1, rows.argmax(1, keepdim=True), True)

    return by_rows(sets, probs)


def thin_classes_notice(is_thin: Tensor, names: Sequence[Name], coverage: float) -> str:
    thin = [names[label] for label in is_thin.nonzero()[:, 0].tolist()]
    return (
        f"too few calibration nodes for a coverage of {coverage:g} in the class{'es' * (len(thin) > 1)} "
        f"{listing(thin)}, which the sets may cover less often: label more nodes there"
    )


def p_values(scores: Tensor, reference: Tensor) -> Tensor:
    """The share of the reference scores, and of the node's own, that are at least as high as its own."""
    lower = torch.searchsorted(reference.sort().values, scores.contiguous())
    return (1 + len(reference) - lower).to(scores.dtype) / (1 + len(reference))
