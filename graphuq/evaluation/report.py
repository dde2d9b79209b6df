"""One self-contained HTML page on a model's predictions: how good they are, and which to check."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import torch
from matplotlib import style
from matplotlib.figure import Figure
from sklearn.metrics import roc_auc_score
from torch import Tensor

from .. import plots
from ..calibration import ece
from ..core.class_checks import check_finite, check_probs
from . import report_html as html
from .report_html import Html

_SCORES = ("error_score", "ood_score")
_ROWS = 15
_FEWEST_TO_MAP = 10


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportInputs:
    """What the page shows of N nodes and K known classes. Tensors may be on any device.

    Attributes:
        summary: a few lines to go under the title.
        ids: [N].
        class_names: the K known classes, then any unseen ones that have names.
        probs: [N, K].
        predicted: int64 [N].
        labels: int64 [N]; −1 for none, and K or more for an unseen class.
        held_out: bool [N], the nodes that took no part in fitting. Those with labels are judged.
        measures: each [N], and higher where less sure; `error_score` and `ood_score` must be among them.
        embedding: [N, H], for the t-SNE maps.
        sets: each node's prediction set, as text.
    """

    title: str
    summary: Sequence[str]
    ids: Sequence[str]
    class_names: Sequence[str]
    probs: Tensor
    predicted: Tensor
    labels: Tensor
    held_out: Tensor
    measures: Mapping[str, Tensor]
    embedding: Tensor
    sets: Sequence[str] | None = None

    def __post_init__(self) -> None:
        check_probs(self.probs)
        count, classes = self.probs.shape
        if count == 0:
            raise ValueError("a report needs at least one node")
        if len(self.class_names) < classes:
            raise ValueError(f"there are {len(self.class_names)} class names for {classes} classes")
        if missing := [name for name in _SCORES if name not in self.measures]:
            raise ValueError(f"the measures lack {missing[0]}")
        per_node = ("ids", "predicted", "labels", "held_out", "embedding", "sets")
        for name, values in (*((name, getattr(self, name)) for name in per_node), *self.measures.items()):
            if values is not None and len(values) != count:
                raise ValueError(f"{name} has {len(values)} entries, but there are {count} nodes")
        for name, values in self.measures.items():
            check_finite(name, values)


def render(inputs: ReportInputs) -> str:
    """The page, to be written as UTF-8. It has no scripts and loads nothing."""
    report = _Report(inputs)
    with style.context("default"):  # whatever the user's own matplotlib settings
        parts = [html.headlines(report.headlines()), *report.judgements(), report.maps(), *report.reviews()]
    return html.page(inputs.title, inputs.summary, parts)


class _Report:
    def __init__(self, inputs: ReportInputs):
        self.inputs = inputs
        self.probs = inputs.probs.detach().cpu()
        self.predicted = inputs.predicted.cpu()
        scores_first = dict.fromkeys([*_SCORES, *inputs.measures])
        self.measures = {name: inputs.measures[name].detach().cpu().double() for name in scores_first}

        names, count = inputs.class_names, self.probs.shape[1]
        self.class_names = [*names[:count], *(f"{name} (unseen)" for name in names[count:]), "unseen class"]
        self.labels = inputs.labels.cpu().clamp(max=len(names))  # the nameless classes become one

        self.judged = inputs.held_out.cpu() & (self.labels >= 0)
        self.known = self.judged & (self.labels < count)
        self.correct = (self.predicted == self.labels)[self.known]
        self.unseen = ~self.known[self.judged]

    # Why a figure cannot be had, or "" where it can.

    @property
    def no_accuracy(self) -> str:
        if not self.judged.any():
            return "no held-out node has a label"
        return "" if self.known.any() else "every held-out node is of an unseen class"

    @property
    def no_error_ranking(self) -> str:
        if self.no_accuracy or 0 < self.correct.sum() < len(self.correct):
            return self.no_accuracy
        return f"every held-out answer is {'right' if self.correct.all() else 'wrong'}"

    @property
    def no_ood_ranking(self) -> str:
        return self.no_accuracy or ("" if self.unseen.any() else "no held-out node is of an unseen class")

    def measures_of(self, nodes: Tensor) -> dict[str, Tensor]:
        return {name: values[nodes] for name, values in self.measures.items()}

    def headlines(self) -> Iterator[tuple[str, str, str]]:
        def card(name: str, note: str, reason: str, value: Callable[[], float]) -> tuple[str, str, str]:
            return (name, "–", reason) if reason else (name, f"{value():.1%}", note)

        yield "Nodes", f"{len(self.labels):,}", f"{int(self.judged.sum()):,} judged"
        yield card(
            "Accuracy",
            f"on {len(self.correct):,} of known class",
            self.no_accuracy,
            lambda: float(self.correct.double().mean()),
        )
        yield card(
            "Calibration error",
            "ECE; lower is better",
            self.no_accuracy,
            lambda: ece(self.probs[self.known], self.labels[self.known]),
        )
        yield card(
            "Finding errors",
            "AUROC of error_score",
            self.no_error_ranking,
            lambda: roc_auc_score(~self.correct, self.measures["error_score"][self.known]),
        )
        yield card(
            "Finding unseen",
            "AUROC of ood_score",
            self.no_ood_ranking,
            lambda: roc_auc_score(self.unseen, self.measures["ood_score"][self.judged]),
        )

    def judgements(self) -> Iterator[Html]:
        measures = self.measures_of(self.known)
        yield _plot(
            "Which measure finds errors?",
            self.no_error_ranking,
            lambda: plots.error_curves(self.correct, measures),
            "Right answers are the positives, ranked from the surest down. The higher a curve, the better "
            "its measure tells right from wrong; the dashed lines are chance.",
        )
        yield _plot(
            "Which measure finds unseen classes?",
            self.no_ood_ranking,
            lambda: plots.ood_curves(self.unseen, self.measures_of(self.judged)),
            "Nodes of classes that the model never saw are the positives, ranked from the least sure down. "
            "Higher is better; the dashed lines are chance.",
        )
        yield _plot(
            "Does confidence mean what it says?",
            self.no_accuracy,
            lambda: plots.reliability(self.probs[self.known], self.labels[self.known]),
            "On the diagonal, answers given with 80% confidence are right 80% of the time; below it the "
            "model is too sure, and above it too modest. A point whose bar is short rests on few nodes.",
        )
        yield _plot(
            "What does setting doubtful nodes aside gain?",
            self.no_accuracy,
            lambda: plots.accuracy_kept(self.correct, measures),
            "The height at 80% is the accuracy that remains, among nodes of known classes, once a person "
            "takes over the least sure fifth.",
        )
        yield _plot(
            "Is the model sure when right and unsure when wrong?",
            self.no_accuracy,
            lambda: plots.pavpu_curves(self.correct, measures),
            "PAvPU is the share of nodes that are right and under the threshold, or wrong and over it. "
            "Above the dashed line, flagging nodes at that threshold catches more errors than right answers.",
        )

    def reviews(self) -> Iterator[Html]:
        pools = {
            "nodes without a label": self.labels < 0,
            "held-out nodes, since every node has a label": self.judged,
            "all nodes, since every one has a label": torch.ones_like(self.judged),
        }
        among, pool = next((name, mask.nonzero()[:, 0]) for name, mask in pools.items() if mask.any())
        for title, score in zip(("likely errors", "likely unseen classes"), _SCORES, strict=True):
            nodes = pool[self.measures[score][pool].argsort(descending=True, stable=True)[:_ROWS]]
            caption = f"The highest {score} among {among}. Check from the top."
            yield html.section(f"To review: {title}", self.table(nodes), caption)

    def table(self, nodes: Tensor) -> Html:
        def pick(texts: Sequence[str], places: Tensor) -> Sequence[str]:
            return [texts[place] for place in places.tolist()]

        predicted, labels = self.predicted[nodes], self.labels[nodes]
        texts = {"Node": pick(self.inputs.ids, nodes), "Prediction": pick(self.class_names, predicted)}
        if (labels >= 0).all():
            texts["Label"] = pick(self.class_names, labels)
        if self.inputs.sets is not None:
            texts["Prediction set"] = [text or "(empty)" for text in pick(self.inputs.sets, nodes)]
        confidence = {"Confidence": [f"{value:.1%}" for value in self.probs[nodes, predicted].tolist()]}
        scores = {
            name: [f"{value:#.3g}" for value in self.measures[name][nodes].tolist()] for name in _SCORES
        }
        return html.table(texts, {**confidence, **scores})

    def maps(self) -> Html:
        classes = torch.where(self.labels >= 0, self.labels, self.predicted)
        return _plot(
            "Where is the model unsure?",
            f"a map needs at least {_FEWEST_TO_MAP} nodes" if len(classes) < _FEWEST_TO_MAP else "",
            lambda: plots.tsne_maps(self.inputs.embedding, classes, self.measures, self.class_names),
            "One t-SNE map of up to 2,000 nodes, where those that the model sees as alike lie together: "
            "first by label (by prediction where there is none), then by each measure, with yellow for "
            "unsure. Distances between clusters mean little.",
        )


def _plot(title: str, reason: str, draw: Callable[[], Figure], caption: str) -> Html:
    return html.absent(title, reason) if reason else html.section(title, html.picture(draw()), caption)
