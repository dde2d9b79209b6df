"""GraphSAGE with the mean, from "Inductive Representation Learning on Large Graphs"."""

from ..nn import SAGEConv
from ..recipe import Recipe
from .base import Traits
from .costs import Costs, Shape
from .stack import Stack, one_hop_a_layer


class SAGE(Stack):
    settings = Stack.settings | {"drop"}
    ignores_weights = "GraphSAGE takes the plain mean of a node's neighbours"

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> SAGEConv:
        return SAGEConv(inputs, outputs, bias=bias, drop=self.recipe.drop)

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return one_hop_a_layer(recipe, "absent")

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        costs = super().costs(recipe, shape)
        return costs._replace(matrices=2 * costs.matrices)
