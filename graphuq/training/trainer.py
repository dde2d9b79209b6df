"""Training the papers' recipes: what every way of doing so shares, and the way on the whole graph."""

from __future__ import annotations

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ..core.keys import Key
from ..data import Dataset
from ..diagnostics import total_variation
from ..graph import Graph
from ..graph.adjacency import Adjacency
from ..graph.receptive import receptive_field
from ..models.model import Model
from ..models.objective import Epoch, Objective, log_probabilities
from ..nn.bayesian import arm_estimate
from ..ops import unrolled
from ..ops.features import Features
from .adam import Adam
from .checkpoint import Checkpoint
from .loop import Record, run_epochs, validation_record
from .setup import validation_set


class BaseTrainer(ABC):
    """Adam on one model, and on its teacher too where they train jointly."""

    capturable = False

    def __init__(self, model: Model, data: Dataset, key: Key, teacher: BaseTrainer | None):
        self.model, self.recipe, self.key = model, model.recipe, key
        self.objective = Objective(model, data)
        self.backbone = self.objective.backbone
        self.val_nodes, self.val_labels = validation_set(data, model)
        self.validates = self.recipe.select != "last" and len(self.val_nodes) > 0
        self.peer = teacher if self.recipe.teacher == "joint" else None

        learners = [self, self.peer] if self.peer else [self]
        self.learners = torch.nn.ModuleList(learner.backbone for learner in learners)
        decayed = [weight for learner in learners for weight in _decayed(learner.model)]
        self.optimiser = Adam(
            list(self.learners.parameters()), self.recipe.lr, decayed, self.recipe.weight_decay
        )

    @abstractmethod
    def step(self, epoch: int) -> Tensor: ...

    @abstractmethod
    def validate(self) -> Record: ...

    @abstractmethod
    def whole_graph(self) -> tuple[Features, Graph]:
        """The model's inputs for every node."""

    def run(self, title: str, progress: bool, checkpoint: Checkpoint | None = None) -> None:
        self.model.epoch, self.model.history = run_epochs(
            self.model, self.recipe, self, title if progress else None, checkpoint
        )

    def observe(self) -> Record:
        record = self.validate() if self.validates else {}
        if (rates := self.backbone.drop_rates()) is not None:
            record["drop_rates"] = rates
        if self.recipe.track_variation:
            x, graph = self.whole_graph()
            with self.backbone.predicting() as network:
                variations = [total_variation(graph, state) for state in network.hidden_states(x, graph)]
            record["total_variation"] = torch.stack(variations) if variations else self.key.seed.new_empty(0)
        return record

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state() | (self.peer.backbone.state_dict(prefix="peer.") if self.peer else {})

    def loss(self, misfit: Callable[[], Tensor], epoch: Epoch) -> Tensor:
        """`misfit` runs the learners, which ARM does twice."""
        is_arm = self.recipe.estimator == "arm"
        loss = arm_estimate(self.learners, misfit, contextlib.nullcontext()) if is_arm else misfit()
        loss = self.objective.penalised(loss, epoch)
        return self.peer.objective.penalised(loss, epoch) if self.peer else loss


class Trainer(BaseTrainer):
    """Every step sees the whole graph."""

    peer: Trainer | None
    capturable = True

    def __init__(
        self,
        model: Model,
        data: Dataset,
        inputs: tuple[Features, Graph],
        key: Key,
        teacher: Trainer | None = None,
    ):
        super().__init__(model, data, key, teacher)
        self.inputs = inputs
        self.lesson = teacher.log_probabilities() if teacher and not self.peer else None
        reads_every_node = teacher is not None or self.objective.prior is not None
        self._training_edges = inputs[1] if reads_every_node else self._edges_for(self.objective.nodes)
        self._validation_edges = self._edges_for(self.val_nodes) if self.validates else inputs[1]

    def step(self, epoch: Epoch) -> Tensor:
        """One epoch, which is one step. Returns the loss before it."""
        if self.recipe.backbone == "gcn" and not (self.peer or self.recipe.l2):
            return self._unrolled_step(epoch)
        loss = self.loss(lambda: self._misfit(epoch), epoch)
        self.optimiser.descend(loss)
        return loss.detach()

    def validate(self) -> Record:
        with self.backbone.predicting() as network:
            scores = network(self.inputs[0], self._validation_edges, self.key)
        return validation_record(log_probabilities(scores[self.val_nodes], self.recipe), self.val_labels)

    def whole_graph(self) -> tuple[Features, Graph]:
        return self.inputs

    def log_probabilities(self) -> Tensor:
        """With every mask at its mean."""
        with self.backbone.predicting() as network:
            return log_probabilities(network(*self.inputs, self.key), self.recipe)

    @torch.no_grad()
    def _unrolled_step(self, epoch: Epoch) -> Tensor:
        backbone, x, tape = self.backbone, self.inputs[0], list[Tensor]()
        layers = backbone.masked(backbone.convolutions(self._training_edges), self.key.child(epoch))
        scores = unrolled.forward(x, layers, 1, tape)[:, 0]
        loss, grad = self.objective.misfit_and_gradient(scores, epoch, self.lesson)
        del scores
        convs: Any = backbone.layers
        for conv, (to_rows, to_bias) in zip(
            convs, unrolled.backward(x, layers, tape, grad.unsqueeze(1)), strict=True
        ):
            conv.lin.weight.grad = to_rows.t().contiguous()
            if to_bias is not None:
                conv.bias.grad = to_bias
        self.optimiser.step()
        return loss

    def _edges_for(self, nodes: Tensor) -> Graph | list[Adjacency]:
        """Renormalising reads the degrees of further nodes, and ARM sums over every draw."""
        if self.recipe.renormalize or self.recipe.estimator == "arm":
            return self.inputs[1]
        return receptive_field(self.inputs[1], nodes, self.recipe.layers)

    def _scores(self, epoch: Epoch, edges: Graph | list[Adjacency]) -> Tensor:
        return self.backbone(self.inputs[0], edges, self.key.child(epoch))

    def _misfit(self, epoch: Epoch) -> Tensor:
        edges = self._training_edges
        if not self.peer:
            return self.objective.misfit(self._scores(epoch, edges), epoch, self.lesson)
        logits = self.peer._scores(epoch, edges)
        own = self.objective.misfit(self._scores(epoch, edges), epoch, logits.log_softmax(1))
        return own + self.peer.objective.misfit(logits, epoch)


def _decayed(model: Any) -> list[Tensor]:
    layers = model.backbone.layers[: 1 if model.recipe.decay_layers == "first" else None]
    return [weight for layer in layers for weight in layer.parameters() if weight.dim() > 1]
