"""The Graph Isomorphism Network of "How Powerful are Graph Neural Networks?"."""

from torch.nn import Linear, ReLU, Sequential

from ..graph import Graph
from ..graph.sampling import Block
from ..nn import GINConv
from ..recipe import Recipe
from .base import Edges, Traits
from .costs import Costs, Shape
from .stack import Stack, Step, one_hop_a_layer


class GIN(Stack):
    """A hidden layer's sum goes through a two-layer MLP, and the last layer's through one linear map."""

    settings = Stack.settings | {"drop"}
    ignores_weights = "a GIN takes the plain sum of a node's neighbours"

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> GINConv:
        further = [ReLU(), Linear(outputs, outputs, bias)] if depth < self.recipe.layers - 1 else []
        return GINConv(Sequential(Linear(inputs, outputs, bias), *further), drop=self.recipe.drop)

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return one_hop_a_layer(recipe, "absent")

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        costs = super().costs(recipe, shape)
        matrices = costs.matrices + [recipe.hidden**2] * (recipe.layers - 1)
        return costs._replace(matrices=matrices, kept=2 * costs.kept, weightings=0)

    def steps(self, edges: Edges) -> list[Step]:
        if not isinstance(edges, Graph):  # a block's weights are not the graph's: they make its sum unbiased
            edges = [own if isinstance(own, Block) else own.unweighted() for own in edges]
        return super().steps(edges)
