"""Training on the whole graph, of which each rank holds a range of nodes."""

from __future__ import annotations

import torch
from torch import Tensor

from ..backbones.base import Backbone
from ..core.ramps import Epoch
from .loop import Record
from .task import Task
from .trainer import Trainer


class ShardTrainer(Trainer):
    """Every rank takes the same step, so the weights stay alike without being sent."""

    def __init__(self, backbone: Backbone, task: Task, teacher: Trainer | None = None):
        super().__init__(backbone, task, teacher)
        self.capturable = False

    def step(self, epoch: Epoch) -> Tensor:
        self.learners.zero_grad()
        loss = self.backbone.estimate(self.learners, lambda: self._summed(self._data_loss(epoch)))
        loss.backward()
        gradients = [weight.grad for weight in self.learners.parameters() if weight.grad is not None]
        sums = self.share.sum(torch.cat([gradient.flatten() for gradient in gradients]))
        for gradient, total in zip(gradients, sums.split([own.numel() for own in gradients]), strict=True):
            gradient.copy_(total.view(gradient.shape))
        # After the sum, since each rank has all of these terms.
        if (loss := self.penalised(loss.detach(), epoch)).requires_grad:
            loss.backward()
        with torch.no_grad():
            self.optimiser.step()
        return loss.detach()

    def validate(self) -> Record:
        log_probs, labels = self.log_probabilities(self.val_nodes, self._validation_edges), self.val_labels
        terms = (
            -log_probs.gather(1, labels.unsqueeze(1))[:, 0],
            log_probs.argmax(1) == labels,
            torch.ones_like(labels),
        )
        loss, right, count = self.share.sum(torch.stack([own.double().sum() for own in terms]))
        return {"val_loss": loss / count, "val_accuracy": right / count}

    def _summed(self, loss: Tensor) -> Tensor:
        """The whole graph's loss, with the gradient of this rank's terms."""
        return self.share.sum(loss.detach()) + (loss - loss.detach())
