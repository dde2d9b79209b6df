"""An MLP, then personalised PageRank.

From "Predict then Propagate: Graph Neural Networks meet Personalized PageRank".
"""

from torch import Tensor

from .. import nn
from ..core.keys import Key
from ..ops.features import Features
from ..recipe import Recipe, names
from .base import Edges, Traits
from .stack import Dense, Stack, Step, one_hop_a_layer


class APPNP(Stack):
    """`layers` counts the MLP's."""

    settings = Stack.settings | names("drop hops teleport")

    def __init__(self, recipe: Recipe, inputs: int, outputs: int):
        super().__init__(recipe, inputs, outputs)
        self.pagerank = nn.APPNP(recipe.hops, recipe.teleport, drop=recipe.drop)

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> Dense:
        return Dense(inputs, outputs, bias)

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return one_hop_a_layer(recipe, "kept")._replace(hops=recipe.hops)

    def steps(self, edges: Edges) -> list[Step]:
        *hidden, last = self.layers

        def propagated(x: Features, key: Key) -> Tensor:
            return self.pagerank(last(x), edges, seed=key)

        return [*(layer.step for layer in hidden), propagated]
