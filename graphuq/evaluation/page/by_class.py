"""Class by class: how often the model is right, what it confuses, and how often its sets hold the truth."""

from collections.abc import Iterator

import torch
from torch import Tensor

from ..classes import ranking_areas
from . import markup
from .inputs import Judged
from .markup import Html

_MOST_CLASSES = 50
_FEWEST_APART = 100  # judged nodes that did not calibrate, for the coverage to rest on them alone
_TITLES = (
    "How does it do on each class?",
    "What does it confuse?",
    "Do the prediction sets hold the true class?",
)


def by_class(judged: Judged) -> Iterator[Html]:
    yield markup.part("Class by class")
    if judged.no_accuracy:
        yield from (markup.absent(title, judged.no_accuracy) for title in _TITLES)
        return
    truth, classes = judged.labels[judged.known], judged.probs.shape[1]
    counts = truth.bincount(minlength=classes)
    shown = counts.argsort(descending=True, stable=True)[:_MOST_CLASSES]
    note = f" These are the {len(shown)} commonest of {classes:,} classes." * (classes > len(shown))
    yield _figures(judged, shown, note)
    yield _confusion(judged, shown, note)
    yield _coverage(judged, shown, note)


def _figures(judged: Judged, shown: Tensor, note: str) -> Html:
    truth, predicted, probs = (
        values[judged.known] for values in (judged.labels, judged.predicted, judged.probs)
    )
    members, answers, right = (_counts(labels, shown) for labels in (truth, predicted, truth[judged.correct]))
    areas = [ranking_areas(truth == label, probs[:, label]) for label in shown.tolist()]
    columns = {
        "Nodes judged": [f"{count:,}" for count in members.tolist()],
        "Found (recall)": _bars(right, members),
        "Right when named (precision)": _bars(right, answers),
        "Ranking (AUROC)": [f"{own[0]:.1%}" if own else "–" for own in areas],
    }
    caption = (
        "Found is the share of a class's nodes that the model names correctly. Ranking says how well its "
        "probability sorts that class from the others, where 50% is chance."
    )
    return markup.section(_TITLES[0], markup.table({"Class": _names(judged, shown)}, columns), caption + note)


def _confusion(judged: Judged, shown: Tensor, note: str) -> Html:
    """The rarer classes share a last row and column, and the unseen ones a row after it."""
    classes, count = judged.probs.shape[1], len(shown)
    place = torch.full((len(judged.class_names),), count).index_put_((shown,), torch.arange(count))
    place[classes:] = count + 1
    cells = place[judged.labels[judged.judged]] * (count + 1) + place[judged.predicted[judged.judged]]
    matrix = cells.bincount(minlength=(count + 2) * (count + 1)).view(count + 2, count + 1)
    names = [*_names(judged, shown), "other classes", "unseen classes"]
    width = count + (classes > count)
    rows = [*range(width), *([count + 1] if matrix[-1].any() else [])]
    content = markup.matrix([names[row] for row in rows], names[:width], matrix[rows, :width].tolist())
    caption = (
        "Each row is a true class and each column an answer. Blue counts right answers and red wrong ones, "
        "darker for a larger share of the row."
    )
    return markup.section(_TITLES[1], content, caption + note)


def _coverage(judged: Judged, shown: Tensor, note: str) -> Html:
    inputs = judged.inputs
    if inputs.sets is None:
        return markup.absent(
            _TITLES[2], "the model was fitted without calibration nodes, so it gives no sets"
        )
    nodes = judged.known
    caption = (
        "A node's set lists the classes that cannot be ruled out. It should hold the true one for "
        f"{inputs.coverage:.0%} of each class's nodes, and the smaller it is, the more it tells."
    )
    if inputs.calibrated is not None and (nodes & inputs.calibrated).any():
        if (apart := nodes & ~inputs.calibrated).sum() >= _FEWEST_APART:
            nodes = apart
        else:
            caption += (
                " The sets were tuned on these very nodes, so only fresh labels can check that promise."
            )
    sets, truth = inputs.sets.cpu()[nodes], judged.labels[nodes]
    members, is_held = _counts(truth, shown), sets.gather(1, truth.unsqueeze(1))[:, 0]
    sizes = truth.bincount(sets.sum(1).double(), minlength=sets.shape[1])[shown] / members
    columns = {
        "Nodes judged": [f"{count:,}" for count in members.tolist()],
        "Set holds the class": _bars(_counts(truth[is_held], shown), members),
        "Classes in a set, on average": [f"{size:.2f}" if size > 0 else "–" for size in sizes.tolist()],
    }
    return markup.section(_TITLES[2], markup.table({"Class": _names(judged, shown)}, columns), caption + note)


def _names(judged: Judged, classes: Tensor) -> list[str]:
    return [judged.class_names[label] for label in classes.tolist()]


def _counts(labels: Tensor, shown: Tensor) -> Tensor:
    return labels.bincount(minlength=int(shown.max()) + 1)[shown]


def _bars(parts: Tensor, wholes: Tensor) -> list[str]:
    pairs = zip(parts.tolist(), wholes.tolist(), strict=True)
    return [markup.bar(part / whole) if whole else "–" for part, whole in pairs]
