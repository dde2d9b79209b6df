"""All that a network is fitted to and with, besides its recipe."""

from typing import NamedTuple

from torch import Tensor

from ..core.keys import Key
from ..core.ranks import ALONE, Ranks
from ..data import Dataset
from ..graph import Graph
from ..ops.features import Features
from ..preprocessing.scaling import Scaler
from .checkpoint import Checkpoint


class Task(NamedTuple):
    data: Dataset  # for mini-batches, on any device
    classes: int
    scaler: Scaler  # fitted
    key: Key  # on the device to train on
    inputs: tuple[Features, Graph] | None  # of every node, unless mini-batches are to spare them
    ranks: Ranks = ALONE
    checkpoint: Checkpoint | None = None
    title: str | None = None  # of a progress bar

    def child(self, stream: int, title: str | None = None) -> "Task":
        return self._replace(key=self.key.child(stream), title=self.title and (title or self.title))

    def whole_graph(self) -> tuple[Features, Graph]:
        device = self.key.seed.device
        return self.inputs or (self.scaler(self.data.x.to(device)), self.data.graph.to(device))

    def validation_set(self) -> tuple[Tensor, Tensor]:
        """The validation nodes of classes that the network has, and their labels."""
        nodes = (self.data.val_mask & (self.data.y < self.classes)).nonzero()[:, 0]
        return nodes, self.data.y[nodes]
