"""What a head is."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..core.ramps import Epoch
from ..data import Dataset
from ..graph.shards import share_of
from ..ops import Uncertainty, UncertaintyAccumulator
from ..recipe import Recipe


class Targets(NamedTuple):
    """What a loss is held against. It has the training labels and no others."""

    nodes: Tensor
    labels: Tensor  # of those nodes
    all_labels: Tensor  # of every node, with −1 for the others
    prior: Tensor | None = None  # [N, K]
    totals: tuple[int, int] | None = None  # where these are a shard's: the graph's training nodes, and all


class Picks(NamedTuple):
    """Some of the nodes that a term of the loss is a mean over."""

    nodes: Tensor
    weight: float  # of each, such that their sum estimates that mean


class Head(ABC):
    """`out` is a backbone's [N, K], and `teacher` holds log-probabilities of the same shape.

    A shard's loss is its terms of the whole graph's.
    """

    settings: ClassVar[frozenset[str]] = frozenset()  # the fields of the recipe that it reads
    reads_magnitude: ClassVar[bool] = False  # adding one number to a whole row changes its meaning

    def __init__(self, recipe: Recipe):
        self.recipe = recipe

    def targets(self, data: Dataset, classes: int) -> Targets:
        nodes = data.train_mask.nonzero()[:, 0]
        share = share_of(data.graph)
        totals = None if share.is_whole else (share.count(len(nodes)), share.total)
        return Targets(nodes, data.y[nodes], torch.where(data.train_mask, data.y, -1), totals=totals)

    @abstractmethod
    def loss(self, out: Tensor, targets: Targets, epoch: Epoch, teacher: Tensor | None = None) -> Tensor: ...

    @abstractmethod
    def loss_and_gradient(
        self, out: Tensor, targets: Targets, epoch: Epoch, teacher: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """`loss` and its gradient to `out`, without autograd."""

    @abstractmethod
    def batch_loss(
        self, out: Tensor, targets: Targets, picks: list[Picks], epoch: Epoch, teacher: Tensor | None = None
    ) -> Tensor:
        """An estimate of `loss`, from the rows of some training nodes and then of some nodes of any kind."""

    @staticmethod
    @abstractmethod
    def predictive(out: Tensor) -> Tensor:
        """Log-probabilities, which validation and a student read."""

    @abstractmethod
    def accumulator(self) -> UncertaintyAccumulator: ...

    @abstractmethod
    def scores(self, measures: Uncertainty) -> tuple[Tensor, Tensor]:
        """The measures that best find errors, and nodes out of distribution."""
