"""The GCNII of "Simple and Deep Graph Convolutional Networks"."""

from functools import partial

import torch
from torch import Tensor

from ..core.keys import Key
from ..graph import Graph
from ..nn import GCN2Conv
from ..ops.features import Features
from ..recipe import Recipe, names
from .base import Edges, Traits
from .costs import Costs, Shape
from .stack import Dense, Stack, Step, one_hop_a_layer

THETA = 0.5  # layer l mixes log(θ / l + 1) of its weight into the identity


class GCNII(Stack):
    """`layers` convolutions between two linear maps. Each takes `teleport` of the first map's output."""

    settings = Stack.settings | names("drop teleport")

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return one_hop_a_layer(recipe, "kept")

    @classmethod
    def depth(cls, recipe: Recipe) -> int:
        return recipe.layers + 2

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        """Backward keeps each convolution's input and its mixture."""
        costs = super().costs(recipe, shape)
        return costs._replace(kept=costs.kept + recipe.layers * recipe.hidden)

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> torch.nn.Module:
        if depth in (0, self.recipe.layers + 1):
            return Dense(inputs, outputs, bias)
        return self.convolution(depth)

    def convolution(self, depth: int) -> torch.nn.Module:
        return GCN2Conv(self.recipe.hidden, self.recipe.teleport, THETA, depth, drop=self.recipe.drop)

    def steps(self, edges: Edges) -> list[Step]:
        (first, *convs, last), initial = self.layers, list[Tensor]()

        def begin(x: Features, key: Key) -> Tensor:
            initial.append((out := first(x)).relu())
            return out

        def convolve(hop: int, x: Features, key: Key) -> Tensor:
            return convs[hop](x, initial[0], edges if isinstance(edges, Graph) else edges[hop], seed=key)

        return [begin, *(partial(convolve, hop) for hop in range(len(convs))), last.step]
