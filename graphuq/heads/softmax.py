"""The plain classifier: logits, under cross-entropy."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, nll_loss

from ..core.ramps import Epoch
from ..ops import Uncertainty, UncertaintyAccumulator
from ..recipe import Recipe
from .base import Head, Picks, Targets


class Softmax(Head):
    def __init__(self, recipe: Recipe):
        super().__init__(recipe)
        if recipe.teacher != "none" or recipe.prior_weight > 0:
            raise ValueError("a teacher and a prior need head='dirichlet'")

    def loss(self, out: Tensor, targets: Targets, epoch: Epoch, teacher: Tensor | None = None) -> Tensor:
        logits = out.index_select(0, targets.nodes)
        if targets.totals is None:
            return cross_entropy(logits, targets.labels)
        return cross_entropy(logits, targets.labels, reduction="sum") / targets.totals[0]

    def loss_and_gradient(
        self, out: Tensor, targets: Targets, epoch: Epoch, teacher: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        nodes, labels = targets[:2]
        log_probs = out.index_select(0, nodes).log_softmax(1)
        loss = nll_loss(log_probs, labels)
        errors = log_probs.exp_().scatter_(1, labels.unsqueeze(1), -1, reduce="add").div_(len(nodes))
        return loss, torch.zeros_like(out).index_copy_(0, nodes, errors)

    def batch_loss(
        self, out: Tensor, targets: Targets, picks: list[Picks], epoch: Epoch, teacher: Tensor | None = None
    ) -> Tensor:
        labels = targets.all_labels[picks[0].nodes].to(out.device)
        return picks[0].weight * cross_entropy(out[: len(labels)], labels, reduction="sum")

    @staticmethod
    def predictive(out: Tensor) -> Tensor:
        return out.log_softmax(-1)

    def accumulator(self) -> UncertaintyAccumulator:
        return UncertaintyAccumulator(softmax=True)

    def scores(self, measures: Uncertainty) -> tuple[Tensor, Tensor]:
        return measures.entropy, measures.entropy
