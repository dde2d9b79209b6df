"""Training a backbone under a head: what every way of doing so shares, and the way on the whole graph."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..backbones.base import Backbone, Edges
from ..core.ramps import Epoch
from ..diagnostics import total_variation
from ..graph.receptive import receptive_field
from ..graph.shards import share_of
from ..heads import HEADS
from .adam import Adam
from .loop import History, Record, run_epochs, validation_record
from .statistics import refresh_statistics
from .task import Task


class BaseTrainer(ABC):
    """Adam on one backbone, and on its teacher too where they train jointly."""

    capturable = False

    def __init__(self, backbone: Backbone, task: Task, teacher: BaseTrainer | None):
        self.backbone, self.recipe, self.task, self.key = backbone, backbone.recipe, task, task.key
        self.head = HEADS[self.recipe.head](self.recipe)
        self.targets = self.head.targets(task.data, task.classes)
        self.val_nodes, self.val_labels = task.validation_set()
        self.share = share_of(task.data.graph)
        self.validates = self.recipe.select != "last" and self.share.count(len(self.val_nodes)) > 0
        self.peer = teacher if self.recipe.teacher == "joint" else None

        backbones = [backbone, self.peer.backbone] if self.peer else [backbone]
        self.learners = torch.nn.ModuleList(backbones)
        depth = 1 if self.recipe.decay_layers == "first" else None
        decayed = [weight for one in backbones for layer in one.matrices()[:depth] for weight in layer]
        self.optimiser = Adam(
            list(self.learners.parameters()), self.recipe.lr, decayed, self.recipe.weight_decay
        )

    @abstractmethod
    def step(self, epoch: int) -> Tensor: ...

    @abstractmethod
    def validate(self) -> Record: ...

    def run(self) -> History:
        network = torch.nn.ModuleDict({"backbone": self.backbone})  # as checkpoints name its weights
        return run_epochs(network, self.recipe, self, self.task)

    def observe(self) -> Record:
        record = self.validate() if self.validates else {}
        if (rates := self.backbone.drop_rates()) is not None:
            record["drop_rates"] = rates
        if self.recipe.track_variation:
            x, graph = self.task.whole_graph()
            with self.backbone.predicting() as network:
                variations = [total_variation(graph, state) for state in network.hidden_states(x, graph)]
            record["total_variation"] = torch.stack(variations) if variations else self.key.seed.new_empty(0)
        return record

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state() | (self.peer.backbone.state_dict(prefix="peer.") if self.peer else {})

    def loss(self, data_loss: Callable[[], Tensor], epoch: Epoch) -> Tensor:
        """`data_loss` runs the learners."""
        return self.penalised(self.backbone.estimate(self.learners, data_loss), epoch)

    def penalised(self, loss: Tensor, epoch: Epoch) -> Tensor:
        for learner in (self, self.peer) if self.peer else (self,):
            loss = learner.backbone.penalised(loss, epoch).to(loss.dtype)
        return loss


class Trainer(BaseTrainer):
    """Every step sees the whole graph."""

    peer: Trainer | None

    def __init__(self, backbone: Backbone, task: Task, teacher: Trainer | None = None):
        super().__init__(backbone, task, teacher)
        self.x, self.graph = task.whole_graph()
        self.capturable = backbone.traits.keyed
        self.soft_targets = teacher.log_probabilities() if teacher and not self.peer else None
        self._is_unrolled = backbone.traits.unrolled and not (self.peer or self.recipe.l2)
        reads_every_node = teacher is not None or self.targets.prior is not None
        self._training_edges = self.graph if reads_every_node else self._edges_for(self.targets.nodes)
        self._validation_edges = self._edges_for(self.val_nodes) if self.validates else self.graph

    def step(self, epoch: Epoch) -> Tensor:
        """One epoch, which is one step. Returns the loss before it."""
        if self._is_unrolled:
            return self._unrolled_step(epoch)
        loss = self.loss(lambda: self._data_loss(epoch), epoch)
        self.optimiser.descend(loss)
        return loss.detach()

    def observe(self) -> Record:
        refresh_statistics(self.backbone, lambda: self.backbone(self.x, self.graph, self.key))
        return super().observe()

    def validate(self) -> Record:
        return validation_record(
            self.log_probabilities(self.val_nodes, self._validation_edges), self.val_labels
        )

    def log_probabilities(self, nodes: Tensor | slice = slice(None), edges: Edges | None = None) -> Tensor:
        """With every mask at its mean."""
        with self.backbone.predicting() as network:
            return self.head.predictive(network(self.x, edges or self.graph, self.key)[nodes])

    @torch.no_grad()
    def _unrolled_step(self, epoch: Epoch) -> Tensor:
        backbone: Any = self.backbone
        loss = backbone.bare_gradients(
            self.x,
            self._training_edges,
            self.key.child(epoch),
            lambda out: self.head.loss_and_gradient(out, self.targets, epoch, self.soft_targets),
        )
        self.optimiser.step()
        return loss

    def _edges_for(self, nodes: Tensor) -> Edges:
        hops, rowwise = self.backbone.traits[:2]
        return receptive_field(self.graph, nodes, hops) if hops and rowwise else self.graph

    def _forward(self, epoch: Epoch, edges: Edges) -> Tensor:
        return self.backbone(self.x, edges, self.key.child(epoch))

    def _data_loss(self, epoch: Epoch) -> Tensor:
        edges = self._training_edges
        if not self.peer:
            return self.head.loss(self._forward(epoch, edges), self.targets, epoch, self.soft_targets)
        logits = self.peer._forward(epoch, edges)
        own = self.head.loss(self._forward(epoch, edges), self.targets, epoch, logits.log_softmax(1))
        return own + self.peer.head.loss(logits, self.peer.targets, epoch)
