"""Training one shallow expert."""

import torch
from torch import Tensor

from graphuq_kernels.spec import LossWeights

from ...core.ramps import Epoch, ramp
from ...core.temperature import best_temperature
from ...heads import HEADS
from ...ops.losses import dirichlet_loss
from ...recipe import Recipe
from ...training.adam import Adam
from ...training.loop import Record, validation_record
from ...training.task import Task
from .context import Context
from .network import Expert

_COMMON_FEATURE_NODES = 30
_CONSISTENCY_RAMP = 50
FEW_LABELS = 60  # with fewer, full decay and consistency would pull every node into one class


class ExpertLearner:
    """The Bayes risk, plus a pull on every node towards the expert's own sharpened, noiseless answer."""

    capturable = True

    def __init__(self, expert: Expert, context: Context, recipe: Recipe, task: Task, labels: Tensor):
        self.expert, self.context, self.recipe, self.labels = expert, context, recipe, labels
        self.key, self.validation = task.key, task.validation_set()
        self.count, self.predictive = int((labels >= 0).sum()), HEADS[recipe.head].predictive
        self.consistency = context.homophily * expert.is_consistent * min(1, self.count / FEW_LABELS) ** 2
        # From the last observation. Without consistency there is no use for them.
        self.pseudo_labels = context.mean.new_zeros(len(labels) if self.consistency else 0, task.classes)

        # A feature that few nodes have gets little gradient, and full decay would erase it.
        x = task.data.x
        nodes_per_feature = len(x.values()) / x.shape[1] if x.is_sparse_csr else len(labels)
        precision = expert.precision * min(1.0, nodes_per_feature / _COMMON_FEATURE_NODES)
        weights: list[Tensor] = list(expert.parameters())
        matrices = [weight for weight in weights if weight.dim() == 2]
        self.optimiser = Adam(weights, recipe.lr, matrices, precision / max(self.count, FEW_LABELS))

    def step(self, epoch: Epoch) -> Tensor:
        evidence = self.expert(self.context, self.key.child(epoch))
        loss = dirichlet_loss(evidence, LossWeights(1 / self.count, 0.0, 0.0), self.labels).sum()
        if self.consistency:
            pull = self.consistency * ramp(epoch, _CONSISTENCY_RAMP) * (epoch > self.recipe.validate_every)
            disagreement = (self.predictive(evidence).exp() - self.pseudo_labels).square().sum(1).mean()
            loss = loss + (pull * disagreement).to(loss.dtype)
        self.optimiser.descend(loss)
        return loss.detach()

    @torch.no_grad()
    def log_probs(self) -> Tensor:
        """Without noise. They are the pseudo-labels from now on."""
        log_probs = self.predictive(self.expert(self.context))
        if self.consistency:
            self.pseudo_labels.copy_(self.sharpened(log_probs))  # in place, for a captured step to see it
        return log_probs

    def sharpened(self, log_probs: Tensor) -> Tensor:
        return (2 * log_probs).softmax(1)

    def observe(self) -> Record:
        log_probs, (nodes, labels) = self.log_probs(), self.validation
        return tempered_record(log_probs[nodes], labels) if len(nodes) else {}

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state() | {"answer": self.pseudo_labels}


def tempered_record(log_probs: Tensor, labels: Tensor) -> Record:
    """At the best temperature, since the model will have one: mere timidity should not count against it."""
    return validation_record((log_probs / best_temperature(log_probs, labels)).log_softmax(1), labels)
