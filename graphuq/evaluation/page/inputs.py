"""What the page is made from, and which of its nodes can judge the model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from ...core.class_checks import check_finite, check_probs

SCORES = ("error_score", "ood_score")


class Reason(NamedTuple):
    text: str
    effect: float  # what it adds to a class's probability


class Reasons(NamedTuple):
    neighbours: list[Reason]
    columns: list[Reason]


@dataclass(frozen=True, kw_only=True, eq=False)
class ReportInputs:
    """What the page shows of N nodes and K known classes. Tensors may be on any device.

    Attributes:
        byline: which model, and the date.
        summary: a few lines on the data.
        cautions: sentences that qualify the verdict.
        ids: [N].
        class_names: the K known classes, then any unseen ones that have names.
        probs: [N, K].
        predicted: int64 [N].
        labels: int64 [N]; −1 for none, and K or more for an unseen class.
        held_out: bool [N], the nodes that took no part in training. Those with labels are judged.
        measures: each [N], and higher where less sure; `error_score` and `ood_score` must be among them.
        embedding: [N, H], for the t-SNE maps.
        sets: bool [N, K], which should hold the true class with the probability `coverage`.
        calibrated: bool [N], the held-out nodes that the sets' thresholds came from.
        doubts: each label's error score, and the class that other labels make likeliest.
        explain: from nodes and a class for each, to what moves that class's probability.
    """

    title: str
    byline: str = ""
    summary: Sequence[str]
    cautions: Sequence[str] = ()
    ids: Sequence[str]
    class_names: Sequence[str]
    probs: Tensor
    predicted: Tensor
    labels: Tensor
    held_out: Tensor
    measures: Mapping[str, Tensor]
    embedding: Tensor
    sets: Tensor | None = None
    coverage: float = 0.9
    calibrated: Tensor | None = None
    doubts: tuple[Tensor, Tensor] | None = None
    explain: Callable[[Tensor, Tensor], Sequence[Reasons]] | None = None

    def __post_init__(self) -> None:
        check_probs(self.probs)
        count, classes = self.probs.shape
        if count == 0:
            raise ValueError("a report needs at least one node")
        if len(self.class_names) < classes:
            raise ValueError(f"there are {len(self.class_names)} class names for {classes} classes")
        if missing := [name for name in SCORES if name not in self.measures]:
            raise ValueError(f"the measures lack {missing[0]}")
        per_node = ("ids", "predicted", "labels", "held_out", "embedding", "sets", "calibrated")
        for name, values in (*((name, getattr(self, name)) for name in per_node), *self.measures.items()):
            if values is not None and len(values) != count:
                raise ValueError(f"{name} has {len(values)} entries, but there are {count} nodes")
        for name, values in self.measures.items():
            check_finite(name, values)


class Judged:
    """The inputs on the CPU."""

    def __init__(self, inputs: ReportInputs):
        self.inputs = inputs
        self.probs = inputs.probs.detach().cpu()
        self.predicted = inputs.predicted.cpu()
        scores_first = dict.fromkeys([*SCORES, *inputs.measures])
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
