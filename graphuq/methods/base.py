"""What a method is."""

import contextlib
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..backbones.costs import Costs, Shape
from ..backbones.custom import Factory
from ..core.initialising import Initialising
from ..core.keys import Key
from ..data import Dataset
from ..graph import Graph
from ..graph.sampling import Sampler
from ..graph.shards.parts import Ranges
from ..nn.modes import seeded
from ..ops import Uncertainty
from ..ops.features import Features
from ..recipe import Recipe, names
from ..training.loop import History
from ..training.task import Task

# Streams under one seed.
TRAINING, TEACHING, PREDICTING, CALIBRATING, CONFORMING, MEMBERS = range(6)
COMMON_SETTINGS = names("backbone features ensemble")

Inputs = tuple[Features, Graph]  # scaled, and on the network's device


class KnownLabels(NamedTuple):
    """What a model remembers of the nodes of another graph than its own. Classes are [N], and −1 for none."""

    training_labels: Tensor
    labels: Tensor  # of the validation nodes too
    is_found: bool  # most of the nodes that it was fitted on are there
    new_share: float  # of the graph's nodes, about


class Method(ABC):
    """It holds a recipe and no weights: those are the network's, which it builds and is handed back."""

    settings: frozenset[str]  # the fields of the recipe that a caller may set
    tolerated: frozenset[str] = frozenset()  # those that a named recipe may bring besides, with no warning
    bag_of_words = "row"  # how `features="auto"` scales sparse counts for it
    ignores_weights = ""  # why, if it does not read the edges' weights
    scales_features = True  # else its network is handed them as they are
    title = ""  # in messages, where users do not know it by its backbone's name
    has_hidden = True  # layers
    samples = True  # a prediction draws Monte Carlo samples
    is_random = True  # and they may differ
    stops_early = True  # validation nodes choose the epoch
    cross_validates = False  # where there are none
    has_ranges = False  # one process can predict a range of nodes at a time
    calibration_samples = 32  # at most

    def __init__(self, recipe: Recipe, factory: Factory | None = None):
        self.recipe, self.factory = recipe, factory

    @staticmethod
    @abstractmethod
    def takes(recipe: Recipe) -> bool: ...

    @abstractmethod
    def build(self, features: int, classes: int) -> torch.nn.Module:
        """An untrained network. It reads no data."""

    @abstractmethod
    def fit(self, network: Any, task: Task) -> History: ...

    @abstractmethod
    def measure(
        self, network: Any, inputs: Inputs, key: Key, samples: int, sampler: Any = None
    ) -> Uncertainty:
        """Class probabilities and uncertainty. With a `Sampler`, each sample draws edges of its own."""

    @abstractmethod
    def scores(
        self, network: Any, inputs: Inputs, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Each node's error score and OOD score."""

    @abstractmethod
    def embed(self, network: Any, inputs: Inputs) -> Tensor:
        """A vector per node, to draw maps of."""

    @abstractmethod
    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        """`is_sparse` is whether the scaled features are."""

    def initialising(self, seed: int) -> contextlib.AbstractContextManager[Any]:
        """Inside, `build` draws from the seed. A user's code knows only torch's own generator."""
        return Initialising(seed) if self.factory is None else seeded(seed, torch.device("cpu"))

    def split(self, data: Dataset, seed: int) -> Dataset:
        """With the training and validation nodes that it will use as such."""
        return data

    def adapted(self, network: Any, inputs: Inputs, known: KnownLabels) -> Any:
        """The network to predict with on another graph than the fitted one. The given one stays as it is."""
        return network

    def optimism(self, network: Any, inputs: Inputs, labels: Tensor, nodes: Tensor) -> Tensor:
        """By how much these validation nodes' OOD scores are lower for their own labels being known."""
        return torch.zeros_like(nodes, dtype=torch.float32)

    def out_of_fold(self, network: Any) -> tuple[Tensor, Tensor] | None:
        """Just after a cross-validation, the probabilities of its held-out nodes, and their classes."""
        return None

    def per_hop(self, fanout: Any) -> tuple[int, ...]:
        """A fanout for each hop, from the last. It refuses where sampled neighbours would be wrong."""
        raise ValueError(
            f"batch_size and fanout do not apply to {self.title or f'a {self.recipe.backbone} backbone'}: "
            "name a model such as s-bgcn-t-k"
        )

    def why_not_sharded(self) -> str | None:
        """None if ranks can each hold a range of the nodes."""
        return f"{self.title or f'a {self.recipe.backbone} backbone'} needs the whole graph"

    def measure_ranges(
        self, network: Any, ranges: Ranges, scaler: Any, key: Key, samples: int
    ) -> Uncertainty:
        """`measure`, a range of nodes at a time, for a method that `has_ranges`."""
        raise NotImplementedError

    def sampler(self, graph: Graph, hops: tuple[int, ...], device: torch.device) -> Sampler:
        """For what `per_hop` gave."""
        raise NotImplementedError

    def encodings(self, network: Any) -> int:
        """The most [nodes, hidden] tensors that `measure` holds before it draws a sample."""
        return 0

    def drop_rates(self, network: Any) -> Tensor | None:
        """Each layer's mean probability of dropping an edge, where it is learnt."""
        return None

    def findings(self, network: Any) -> list[str]:
        """What fitting found that a user should hear of, in sentences."""
        return []
