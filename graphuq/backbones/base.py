"""What a backbone is."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import torch
from torch import Tensor

from ..core.keys import Key
from ..core.ramps import Epoch, ramp
from ..graph import Graph
from ..graph.adjacency import Adjacency
from ..graph.sampling import Loops
from ..nn.modes import predicting
from ..ops.features import Features
from ..recipe import Recipe
from .costs import Costs, Shape
from .replicas import is_as_built, replica

Edges = Graph | Sequence[Adjacency]  # the whole graph, or a part of it for each hop


class Traits(NamedTuple):
    """Each allows a fast path, and each default turns one off. The tables' tests check the claims."""

    hops: int | None = None  # how often it aggregates. It then takes an adjacency for each hop
    rowwise: bool = False  # only those hops mix nodes, so the edges that a loss cannot see may be pruned
    block_loops: Loops | None = None  # how a mini-batch is to sample self-loops
    sample_axis: bool = False  # a key with samples gives them all in one pass
    keyed: bool = False  # every draw comes from the key, so threads may share it and a GPU capture it
    unrolled: bool = False  # it has `bare_samples` and `bare_gradients`, which never call `forward`
    sharded: bool = False  # nodes mix only in graphuq's sums over neighbours, so it runs on a range of them


class Backbone(torch.nn.Module, ABC):
    """From scaled features to [N, outputs]. It is built as `row(recipe, inputs, outputs)`."""

    settings: ClassVar[frozenset[str]]  # the fields of the recipe that it reads
    tolerated: ClassVar[frozenset[str]] = frozenset()  # others that a named recipe may bring, with no warning
    defaults: ClassVar[Mapping[str, Any]] = {}  # in place of a paper's settings for a dataset
    bag_of_words: ClassVar[str] = "row"  # how `features="auto"` scales sparse counts for it
    ignores_weights: ClassVar[str] = ""  # why, if it does not read the edges' weights

    def __init__(self, recipe: Recipe, inputs: int, outputs: int):
        super().__init__()
        self.recipe = recipe

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        """Refuses settings that do not go together."""

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return Traits()

    @classmethod
    def depth(cls, recipe: Recipe) -> int:
        """Its layers, all but the last of which are hidden."""
        return recipe.layers

    @classmethod
    def is_random(cls, recipe: Recipe) -> bool:
        """Whether its Monte Carlo samples may differ."""
        return True

    @classmethod
    @abstractmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs: ...

    @property
    def traits(self) -> Traits:
        return self.traits_for(self.recipe)

    @abstractmethod
    def forward(self, x: Features, edges: Edges, key: Key) -> Tensor:
        """[N, outputs], or [N, samples, outputs] for a key with samples."""

    @abstractmethod
    def matrices(self) -> list[list[Tensor]]:
        """The weights that decay, by layer."""

    def widest(self) -> int:
        """The floats of a node's widest activation, by which samples are chunked."""
        return self.recipe.hidden

    def hidden_states(self, x: Features, graph: Graph) -> Iterator[Tensor]:
        """Each hidden layer's activations, in eval mode."""
        yield from ()

    def rates(self) -> list[Any]:
        """Its learnt drop rates."""
        return []

    def drop_rates(self) -> Tensor | None:
        rates = [1 - rate.mean_keep() for rate in self.rates()]
        return torch.stack(rates).detach().float() if rates else None

    def estimate(self, learners: torch.nn.Module, data_loss: Callable[[], Tensor]) -> Tensor:
        """The loss to descend. `data_loss` runs the learners: this backbone, and a joint teacher."""
        return data_loss()

    def penalised(self, loss: Tensor, epoch: Epoch) -> Tensor:
        """Adds the terms that read no data. Plain weight decay is the optimiser's."""
        if not (rates := self.rates()):
            return loss
        divergence = torch.stack([rate.kl() for rate in rates]).sum()
        return loss + self.recipe.kl_weight * ramp(epoch, self.recipe.kl_ramp) * divergence

    def review(self, inputs: Any, key: Key) -> None:
        """Once it is trained, warns of whatever would make its uncertainty mislead."""

    @contextlib.contextmanager
    def predicting(self, sample: bool = False) -> Iterator[Self]:
        """Yields the network to call, which draws its masks if `sample` and else takes their means."""
        is_replica = self.traits.keyed and is_as_built(self)
        with torch.no_grad() if is_replica else predicting(self, sample):
            network = replica(self, sample) if is_replica else self
            network.training &= self.recipe.sample_dropout  # the layers keep their own mode
            yield network
