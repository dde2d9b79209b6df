"""The GATv2 of "How Attentive are Graph Attention Networks?"."""

from functools import partial
from typing import Any

from ..nn import GATv2Conv
from ..recipe import Recipe
from .costs import Costs, Shape
from .gat import GAT


class GATv2(GAT):
    settings = GAT.settings | {"drop"}

    def convolution(self) -> Any:
        return partial(GATv2Conv, drop=self.recipe.drop)

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        costs = super().costs(recipe, shape)
        return costs._replace(matrices=2 * costs.matrices, derived=0)
