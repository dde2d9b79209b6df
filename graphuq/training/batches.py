"""Training on mini-batches of sampled neighbourhoods, which ranks share."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..backbones import Backbone
from ..core.keys import Key
from ..graph.sampling import Block, FeatureRows, Sampler
from ..heads.base import Picks
from ..ops.features import Features
from .loop import Record
from .task import Task
from .trainer import BaseTrainer

_MOST_VALIDATION_NODES = 10_000  # which tell accuracy to half a point

# Streams under a step's key. Each rank has its own for masks, which draw by a node's place in its batch.
_NEIGHBOURS, _ANY_NODES, _MASKS = range(3)


class _Batch(NamedTuple):
    x: Features
    blocks: list[Block]
    rows: Tensor  # of the last layer's output, for each node that was asked for


class BatchTrainer(BaseTrainer):
    """An epoch deals the training nodes into batches of one size, to within a node, and steps on each.

    A batch is the same for any number of ranks, which each take a share of it. The data stays where it is,
    and only a batch goes to the network's device.
    """

    peer: BatchTrainer | None
    _parallel: torch.nn.Module | None = None  # a joint teacher takes no step of its own, and must have none

    def __init__(self, backbone: Backbone, task: Task, sampler: Sampler, teacher: BatchTrainer | None = None):
        super().__init__(backbone, task, teacher)
        assert self.recipe.batch_size is not None
        self.data, self.ranks, self.sampler, self.teacher = task.data, task.ranks, sampler, teacher
        self.device = task.key.seed.device
        self.batch_size = min(self.recipe.batch_size, self.data.graph.num_nodes)
        self.features = FeatureRows(self.data.x, keep_sparse=self.recipe.features == "tf-idf")

    def step(self, epoch: int) -> Tensor:
        """One epoch. Returns the mean of the losses before its steps."""
        nodes, key = self.targets.nodes.cpu(), self.key.child(epoch)
        shuffled = nodes[_generator(key).permutation(len(nodes))]
        losses, self._parallel = [], self._parallel or self._in_parallel()
        for index, labelled in enumerate(shuffled.tensor_split(math.ceil(len(nodes) / self.batch_size))):
            loss = self._parallel(functools.partial(self._batch_loss, labelled, epoch, key.child(index)))
            self.optimiser.descend(loss)
            losses.append(loss.detach())
        return self.ranks.sum(torch.stack(losses).mean()) / self.ranks.size

    def validate(self) -> Record:
        """On sampled neighbourhoods, the same each time, so that epochs differ by their weights alone."""
        key, sums = self.key.child(0), torch.zeros(2, dtype=torch.float64, device=self.device)
        chosen = _choice(len(self.val_nodes), _MOST_VALIDATION_NODES, key)
        for part in self.ranks.share(chosen).split(self.batch_size):
            log_probs = self._log_probabilities(self._gather(self.val_nodes[part], key))
            labels = self.val_labels[part].to(log_probs.device)
            sums[0] += torch.nn.functional.nll_loss(log_probs, labels, reduction="sum")
            sums[1] += (log_probs.argmax(1) == labels).sum()
        loss, accuracy = self.ranks.sum(sums) / len(chosen)
        return {"val_loss": loss, "val_accuracy": accuracy}

    def _in_parallel(self) -> torch.nn.Module:
        """Calls a function for the loss, whose backward pass then averages the gradients over the ranks."""
        caller = _Caller(self.learners)
        if self.ranks.size == 1:
            return caller
        parallel = torch.nn.parallel.DistributedDataParallel(caller)
        # DDP lays its buckets out anew after its first backward pass, which changes the order of its sums.
        # Spent here, that pass cannot set a resumed run's first step apart from an unbroken run's.
        parallel(lambda: sum(weight.sum() for weight in caller.parameters())).backward()
        return parallel

    def _batch_loss(self, labelled: Tensor, epoch: int, key: Key) -> Tensor:
        """The teacher's and the prior's terms are means over all nodes, so they get a sample of their own."""
        count = self.batch_size if self.teacher or self.targets.prior is not None else 0
        anywhere = _choice(self.data.graph.num_nodes, count, key.child(_ANY_NODES))
        picks = [
            Picks(self.ranks.share(nodes), self.ranks.size / max(len(nodes), 1))
            for nodes in (labelled, anywhere)
        ]
        batch = self._gather(torch.cat([part.nodes for part in picks]), key.child(_NEIGHBOURS))
        masks = key.child(_MASKS).child(self.ranks.rank)
        soft_targets = self.teacher._log_probabilities(batch) if self.teacher and not self.peer else None

        def data_loss() -> Tensor:
            out = self._forward(batch, masks.child(0))
            if not self.peer:
                return self.head.batch_loss(out, self.targets, picks, epoch, soft_targets)
            logits = self.peer._forward(batch, masks.child(1))
            own = self.head.batch_loss(out, self.targets, picks, epoch, logits.log_softmax(1))
            return own + self.peer.head.batch_loss(logits, self.peer.targets, picks, epoch)

        return self.loss(data_loss, epoch)

    def _gather(self, nodes: Tensor, key: Key) -> _Batch:
        distinct, rows = nodes.unique(return_inverse=True)
        reached, blocks = self.sampler.around(distinct, key)
        x = self.features(reached).to(self.device)
        return _Batch(self.task.scaler(x), blocks, rows.to(self.device))

    def _forward(self, batch: _Batch, key: Key) -> Tensor:
        return self.backbone(batch.x, batch.blocks, key).index_select(0, batch.rows)

    def _log_probabilities(self, batch: _Batch) -> Tensor:
        """With every mask at its mean."""
        with self.backbone.predicting() as network:
            out = network(batch.x, batch.blocks, self.key)
        return self.head.predictive(out.index_select(0, batch.rows))


class _Caller(torch.nn.Module):
    """To DDP a step is one forward pass, though it may run two models, or one twice, and add a penalty."""

    def __init__(self, learners: torch.nn.Module):
        super().__init__()
        self.learners = learners

    def forward(self, loss: Callable[[], Tensor]) -> Tensor:
        return loss()


def _generator(key: Key) -> np.random.Generator:
    return np.random.default_rng(key.torch_seed())


def _choice(population: int, most: int, key: Key) -> Tensor:
    """Distinct numbers below `population`, in a time that a large one does not add to."""
    return torch.from_numpy(_generator(key).choice(population, min(most, population), replace=False))
