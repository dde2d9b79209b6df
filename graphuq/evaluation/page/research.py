"""The last part of the page: how well each measure of uncertainty does its job."""

from collections.abc import Callable, Iterator

import torch
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score

from ... import plots
from ...calibration import ece
from . import markup
from .inputs import Judged
from .markup import Html

_FEWEST_TO_MAP = 10


def research(judged: Judged) -> Iterator[Html]:
    yield markup.part("For specialists")
    yield markup.cards(_figures(judged))
    yield from _judgements(judged)
    yield _maps(judged)


def _figures(judged: Judged) -> Iterator[tuple[str, str, str]]:
    def card(name: str, note: str, reason: str, value: Callable[[], float]) -> tuple[str, str, str]:
        return (name, "–", reason) if reason else (name, f"{value():.1%}", note)

    yield card(
        "Calibration error",
        "ECE; lower is better",
        judged.no_accuracy,
        lambda: ece(judged.probs[judged.known], judged.labels[judged.known]),
    )
    yield card(
        "Finding errors",
        "AUROC of error_score",
        judged.no_error_ranking,
        lambda: roc_auc_score(~judged.correct, judged.measures["error_score"][judged.known]),
    )
    yield card(
        "Finding unseen",
        "AUROC of ood_score",
        judged.no_ood_ranking,
        lambda: roc_auc_score(judged.unseen, judged.measures["ood_score"][judged.judged]),
    )


def _judgements(judged: Judged) -> Iterator[Html]:
    measures = judged.measures_of(judged.known)
    yield _plot(
        "Which measure finds errors?",
        judged.no_error_ranking,
        lambda: plots.error_curves(judged.correct, measures),
        "Right answers are the positives, ranked from the surest down. The higher a curve, the better "
        "its measure tells right from wrong; the dashed lines are chance.",
    )
    yield _plot(
        "Which measure finds unseen classes?",
        judged.no_ood_ranking,
        lambda: plots.ood_curves(judged.unseen, judged.measures_of(judged.judged)),
        "Nodes of classes that the model never saw are the positives, ranked from the least sure down. "
        "Higher is better; the dashed lines are chance.",
    )
    yield _plot(
        "Does confidence mean what it says?",
        judged.no_accuracy,
        lambda: plots.reliability(judged.probs[judged.known], judged.labels[judged.known]),
        "On the diagonal, answers given with 80% confidence are right 80% of the time; below it the "
        "model is too sure, and above it too modest. A point whose bar is short rests on few nodes.",
    )
    yield _plot(
        "What does setting doubtful nodes aside gain?",
        judged.no_accuracy,
        lambda: plots.accuracy_kept(judged.correct, measures),
        "The height at 80% is the accuracy that remains, among nodes of known classes, once a person "
        "takes over the least sure fifth.",
    )
    yield _plot(
        "Is the model sure when right and unsure when wrong?",
        judged.no_accuracy,
        lambda: plots.pavpu_curves(judged.correct, measures),
        "PAvPU is the share of nodes that are right and under the threshold, or wrong and over it. "
        "Above the dashed line, flagging nodes at that threshold catches more errors than right answers.",
    )


def _maps(judged: Judged) -> Html:
    classes = torch.where(judged.labels >= 0, judged.labels, judged.predicted)
    return _plot(
        "Where is the model unsure?",
        f"a map needs at least {_FEWEST_TO_MAP} nodes" if len(classes) < _FEWEST_TO_MAP else "",
        lambda: plots.tsne_maps(judged.inputs.embedding, classes, judged.measures, judged.class_names),
        "One t-SNE map of up to 2,000 nodes, where those that the model sees as alike lie together: "
        "first by label (by prediction where there is none), then by each measure, with yellow for "
        "unsure. Distances between clusters mean little.",
    )


def _plot(title: str, reason: str, draw: Callable[[], Figure], caption: str) -> Html:
    return markup.absent(title, reason) if reason else markup.section(title, markup.picture(draw()), caption)
