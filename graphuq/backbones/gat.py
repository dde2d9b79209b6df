"""The GAT of "Graph Attention Networks"."""

from typing import Any

import torch

from graphuq_kernels.spec import ELU

from ..nn import GATConv
from ..recipe import Recipe, names
from .base import Traits
from .costs import Costs, Shape
from .stack import Stack, one_hop_a_layer


class GAT(Stack):
    """A hidden layer's heads share its width, and the last layer takes the mean of its own."""

    settings = Stack.settings | names(
        "heads output_heads attention_dropout sampling_attention_dropout attention_temperature"
    )
    activation = ELU
    ignores_weights = "a GAT weighs edges by attention alone"

    def convolution(self) -> Any:
        return GATConv

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> torch.nn.Module:
        recipe, is_last = self.recipe, depth == self.recipe.layers - 1
        heads = recipe.output_heads if is_last else recipe.heads
        concat = not is_last or heads == 1
        drops = {"dropout": recipe.attention_dropout, "sampling_dropout": recipe.sampling_attention_dropout}
        width = outputs // heads if concat else outputs
        conv = self.convolution()(inputs, width, heads, concat, bias=bias, **drops)
        conv.softmax_temperature = recipe.attention_temperature
        return conv

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        super().check(recipe)
        if recipe.hidden % recipe.heads:
            raise ValueError(f"hidden ({recipe.hidden}) must be a multiple of heads ({recipe.heads})")

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return one_hop_a_layer(recipe, "drawn")

    @classmethod
    def is_random(cls, recipe: Recipe) -> bool:
        return super().is_random(recipe) or recipe.sampling_attention_dropout > 0

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        costs = super().costs(recipe, shape)
        hidden, heads = (recipe.hidden, recipe.heads) if recipe.layers > 1 else (0, 0)
        outputs = recipe.output_heads * shape.classes
        return costs._replace(
            matrices=[*costs.matrices[:-1], recipe.output_heads * costs.matrices[-1]],
            sample=max((2 if recipe.layers <= 2 else 3) * hidden + 6 * heads, 2 * outputs),
            kept=(recipe.layers - 1) * (3 * hidden + 4 * heads),
            passing=max(hidden + 9 * heads + outputs, 5 * outputs),
            derived=2 * heads * hidden,  # the attention vectors, as a block matrix
            weightings=0,
        )
