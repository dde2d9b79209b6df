"""The training loss of a recipe."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import LossWeights, Number

from ..data import Dataset
from ..graph.gkde import gkde_prior
from ..ops.losses import dirichlet_loss, dirichlet_loss_and_gradient
from ..recipe import Recipe
from .backbone import Backbone
from .model import Model

Epoch = int | Tensor  # an int64 scalar on the device, where a step is captured


def log_probabilities(scores: Tensor, recipe: Recipe) -> Tensor:
    return (torch.nn.functional.softplus(scores) if recipe.head == "dirichlet" else scores).log_softmax(-1)


def ramp(epoch: Epoch, length: int) -> Number:
    """From 0 to 1 over `length` epochs."""
    if not length:
        return 1.0
    return (epoch.double() / length).clamp_(max=1) if isinstance(epoch, Tensor) else min(1.0, epoch / length)


class Picks(NamedTuple):
    """Some of the nodes that a term of the loss is a mean over."""

    nodes: Tensor
    weight: float  # of each, such that their sum estimates that mean


class Objective:
    """Sees the training labels and no others."""

    def __init__(self, model: Model, data: Dataset):
        assert isinstance(model.backbone, Backbone)
        self.backbone, self.recipe = model.backbone, model.recipe
        self.nodes = data.train_mask.nonzero()[:, 0]
        self.labels = data.y[self.nodes]
        self.all_labels = torch.where(data.train_mask, data.y, -1)
        self.prior = None
        if self.recipe.prior_weight > 0:
            self.prior = gkde_prior(data.graph, self.nodes, self.labels, model.num_classes, self.recipe.sigma)

    def misfit(self, scores: Tensor, epoch: Epoch, teacher: Tensor | None = None) -> Tensor:
        """The terms that depend on the masks. `teacher` holds log-probabilities."""
        if self.recipe.head == "softmax":
            return torch.nn.functional.cross_entropy(scores.index_select(0, self.nodes), self.labels)
        return dirichlet_loss(
            scores, self._weights(scores, epoch), self.all_labels, self.prior, teacher
        ).sum()

    def misfit_and_gradient(
        self, scores: Tensor, epoch: Epoch, teacher: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """`misfit` and its gradient to the scores, without autograd."""
        if self.recipe.head == "dirichlet":
            weights = self._weights(scores, epoch)
            losses, gradient = dirichlet_loss_and_gradient(
                scores, weights, self.all_labels, self.prior, teacher
            )
            return losses.sum(), gradient
        log_probs = scores.index_select(0, self.nodes).log_softmax(1)
        loss = torch.nn.functional.nll_loss(log_probs, self.labels)
        errors = (
            log_probs.exp_().scatter_(1, self.labels.unsqueeze(1), -1, reduce="add").div_(len(self.nodes))
        )
        return loss, torch.zeros_like(scores).index_copy_(0, self.nodes, errors)

    def batch_misfit(
        self, scores: Tensor, labelled: Picks, anywhere: Picks, *, epoch: Epoch, teacher: Tensor | None = None
    ) -> Tensor:
        """An estimate of `misfit`. The rows are those of `labelled` and then those of `anywhere`."""
        count, labels = len(labelled.nodes), self.all_labels[labelled.nodes].to(scores.device)
        if self.recipe.head == "softmax":
            return labelled.weight * torch.nn.functional.cross_entropy(
                scores[:count], labels, reduction="sum"
            )
        risk = dirichlet_loss(scores[:count], LossWeights(labelled.weight, 0.0, 0.0), labels).sum()
        weights = LossWeights(
            risk=0.0,
            prior=anywhere.weight * self.recipe.prior_weight,
            teacher=anywhere.weight * self._teacher_weight(epoch) / scores.shape[1],
        )
        prior = None if self.prior is None else self.prior[anywhere.nodes].to(scores.device)
        lesson = None if teacher is None else teacher[count:]
        return risk + dirichlet_loss(scores[count:], weights, None, prior, lesson).sum()

    def penalised(self, misfit: Tensor, epoch: Epoch) -> Tensor:
        """Adds the rates' KL and the rate-weighted L2 term. Plain weight decay is the optimiser's."""
        recipe, loss = self.recipe, misfit
        layers: Any = self.backbone.layers
        if recipe.learn != "none":
            divergence = torch.stack([layer.rate.kl() for layer in layers]).sum()
            loss = loss + recipe.kl_weight * ramp(epoch, recipe.kl_ramp) * divergence
        if recipe.l2 > 0:
            norms = torch.stack([layer.lin.weight.square().sum() for layer in layers])
            if recipe.learn != "none":
                keep = torch.stack([layer.rate.mean_keep() for layer in layers])
                norms = norms * (keep if recipe.l2_weighting == "keep" else 1 - keep)
            loss = loss + recipe.l2 * norms.sum()
        return loss.to(misfit.dtype)

    def _weights(self, scores: Tensor, epoch: Epoch) -> LossWeights:
        return LossWeights(
            risk=1 / len(self.nodes),
            prior=self.recipe.prior_weight / len(scores),
            teacher=self._teacher_weight(epoch) / scores.numel(),
        )

    def _teacher_weight(self, epoch: Epoch) -> Number:
        return self.recipe.teacher_weight * ramp(epoch, self.recipe.teacher_ramp)
