"""S-BGNN's evidential head: log-evidence, under the Bayes risk and KL terms to a teacher and a prior."""

import torch
from torch import Tensor

from graphuq_kernels.spec import LossWeights, Number

from ..core.ramps import Epoch, ramp
from ..data import Dataset
from ..graph.gkde import gkde_prior
from ..graph.shards.prior import sharded_prior
from ..ops import Uncertainty, UncertaintyAccumulator
from ..ops.losses import dirichlet_loss, dirichlet_loss_and_gradient
from ..recipe import names
from .base import Head, Picks, Targets


class Dirichlet(Head):
    settings = names("teacher teacher_weight teacher_ramp teacher_epochs prior_weight sigma")
    reads_magnitude = True

    def targets(self, data: Dataset, classes: int) -> Targets:
        targets = super().targets(data, classes)
        if self.recipe.prior_weight == 0:
            return targets
        prior_of = gkde_prior if targets.totals is None else sharded_prior
        return targets._replace(prior=prior_of(data.graph, *targets[:2], classes, self.recipe.sigma))

    def loss(self, out: Tensor, targets: Targets, epoch: Epoch, teacher: Tensor | None = None) -> Tensor:
        return dirichlet_loss(out, self._weights(out, targets, epoch), *targets[2:4], teacher).sum()

    def loss_and_gradient(
        self, out: Tensor, targets: Targets, epoch: Epoch, teacher: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        weights = self._weights(out, targets, epoch)
        losses, gradient = dirichlet_loss_and_gradient(out, weights, *targets[2:4], teacher)
        return losses.sum(), gradient

    def batch_loss(
        self, out: Tensor, targets: Targets, picks: list[Picks], epoch: Epoch, teacher: Tensor | None = None
    ) -> Tensor:
        labelled, anywhere = picks
        count, labels = len(labelled.nodes), targets.all_labels[labelled.nodes].to(out.device)
        risk = dirichlet_loss(out[:count], LossWeights(labelled.weight, 0.0, 0.0), labels).sum()
        weights = LossWeights(
            risk=0.0,
            prior=anywhere.weight * self.recipe.prior_weight,
            teacher=anywhere.weight * self._teacher_weight(epoch) / out.shape[1],
        )
        prior = None if targets.prior is None else targets.prior[anywhere.nodes].to(out.device)
        soft_targets = None if teacher is None else teacher[count:]
        return risk + dirichlet_loss(out[count:], weights, None, prior, soft_targets).sum()

    @staticmethod
    def predictive(out: Tensor) -> Tensor:
        return torch.nn.functional.softplus(out).log_softmax(-1)

    def accumulator(self) -> UncertaintyAccumulator:
        return UncertaintyAccumulator()

    def scores(self, measures: Uncertainty) -> tuple[Tensor, Tensor]:
        """As the paper advises."""
        assert measures.dissonance is not None and measures.vacuity is not None
        return measures.dissonance, measures.vacuity

    def _weights(self, out: Tensor, targets: Targets, epoch: Epoch) -> LossWeights:
        training, nodes = targets.totals or (len(targets.nodes), len(out))
        return LossWeights(
            risk=1 / training,
            prior=self.recipe.prior_weight / nodes,
            teacher=self._teacher_weight(epoch) / (nodes * out.shape[1]),
        )

    def _teacher_weight(self, epoch: Epoch) -> Number:
        return self.recipe.teacher_weight * ramp(epoch, self.recipe.teacher_ramp)
