"""A stack of graph layers, which differ from one backbone to the next."""

from abc import abstractmethod
from collections.abc import Iterator
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

from graphuq_kernels.spec import RELU, activated

from ..core.keys import Key
from ..core.ramps import Epoch
from ..graph import Graph
from ..ops.features import Features, dropout
from ..recipe import Recipe, names
from .base import Backbone, Edges, Traits
from .costs import Costs, Shape


class Stack(Backbone):
    """Dropout, a layer, an activation, and so on. Layer d draws from streams 2d and 2d + 1 of the key."""

    settings = names("layers hidden bias output_bias dropout sample_dropout decay_layers l2 track_variation")
    activation: ClassVar[int] = RELU

    def __init__(self, recipe: Recipe, inputs: int, outputs: int):
        super().__init__(recipe, inputs, outputs)
        self.widths = _widths(recipe, inputs, outputs)
        self.layers: Any = torch.nn.ModuleList(
            self.layer(depth, *channels, recipe.bias or (recipe.output_bias and depth == recipe.layers - 1))
            for depth, channels in enumerate(pairwise(self.widths))
        )

    @abstractmethod
    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> torch.nn.Module:
        """One that is called as `layer(x, graph_or_adjacency, seed=key)`."""

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe.learn != "none" and "learn" not in cls.settings:
            raise ValueError("a learnt drop rate needs backbone='gdc'")

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        # Renormalising reads the degrees of further nodes, and ARM sums over every draw.
        rowwise = not (recipe.renormalize or recipe.estimator == "arm")
        return Traits(hops=recipe.layers, rowwise=rowwise, block_loops="kept", sample_axis=True, keyed=True)

    @classmethod
    def is_random(cls, recipe: Recipe) -> bool:
        return (recipe.dropout > 0 and recipe.sample_dropout) or (recipe.drop > 0 and "drop" in cls.settings)

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        widths = _widths(recipe, shape.features, shape.classes)
        hidden, classes = max(widths[1:-1], default=0), shape.classes
        return Costs(
            widths,
            matrices=[inputs * outputs for inputs, outputs in pairwise(widths)],
            widest=max(hidden, classes),
            sample=max((2 if recipe.layers <= 2 else 3) * hidden, 2 * classes),
            kept=(recipe.layers - 1) * hidden,
            passing=max(2 * hidden + classes, 3 * classes),
        )

    def forward(self, x: Features, edges: Edges, key: Key) -> Tensor:
        out = None
        for depth, layer in enumerate(self.layers):
            own = edges if isinstance(edges, Graph) else edges[depth]
            out = layer(self._input(x, out, key.child(2 * depth)), own, seed=key.child(2 * depth + 1))
        assert out is not None
        return out

    def matrices(self) -> list[list[Tensor]]:
        return [[weight for weight in layer.parameters() if weight.dim() > 1] for layer in self.layers]

    def widest(self) -> int:
        return max(self.widths[1:])

    def hidden_states(self, x: Features, graph: Graph) -> Iterator[Tensor]:
        for layer in self.layers[:-1]:
            x = activated(layer(x, graph), self.activation)
            yield x

    def penalised(self, loss: Tensor, epoch: Epoch) -> Tensor:
        loss = super().penalised(loss, epoch)
        return loss + self.recipe.l2 * self.square_norms().sum() if self.recipe.l2 > 0 else loss

    def square_norms(self) -> Tensor:
        """Of each layer's weight, for the L2 term."""
        return torch.stack([layer.lin.weight.square().sum() for layer in self.layers])

    def _input(self, x: Features, previous: Tensor | None, key: Key) -> Features:
        if not (self.training and self.recipe.dropout > 0):
            return x if previous is None else activated(previous, self.activation)
        if previous is None:
            return dropout(x, self.recipe.dropout, key)
        return dropout(previous, self.recipe.dropout, key, self.activation)


def _widths(recipe: Recipe, inputs: int, outputs: int) -> list[int]:
    return [inputs, *[recipe.hidden] * (recipe.layers - 1), outputs]
