"""Self-training that cannot collapse into one class, by the distribution alignment of "ReMixMatch"."""

from torch import Tensor

from ...recipe import Recipe
from ...training.task import Task
from ..blend.context import Context
from ..blend.learner import ExpertLearner
from ..blend.network import Expert

_ALIGNMENT = 1.5


class AlignedLearner(ExpertLearner):
    """While the expert is unsure, its pseudo-labels are pushed towards the labels' own proportions.

    Otherwise whichever class leads by chance in the first epochs takes the whole graph. So the pull need not
    be weakened where labels are few, which is where it helps most.
    """

    def __init__(self, expert: Expert, context: Context, recipe: Recipe, task: Task, labels: Tensor):
        super().__init__(expert, context, recipe, task, labels)
        self.consistency = context.homophily * expert.is_consistent
        counts = labels[labels >= 0].bincount(minlength=task.classes)
        self.proportions = counts.clamp(min=1).to(context.mean.dtype) / self.count

    def sharpened(self, log_probs: Tensor) -> Tensor:
        plain = super().sharpened(log_probs)
        excess = (plain.mean(0) / self.proportions).clamp_(min=1e-6).log_()
        return super().sharpened(log_probs - _ALIGNMENT / 2 * (1 - plain.amax(1).mean()) * excess)
