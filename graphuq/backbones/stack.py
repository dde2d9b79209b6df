"""A stack of graph layers, which differ from one backbone to the next."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from functools import partial, reduce
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

from graphuq_kernels.spec import RELU, activated

from ..core.keys import Key, as_key
from ..core.ramps import Epoch
from ..graph import Graph
from ..graph.sampling import Loops
from ..nn.layer import alike, first_rows
from ..ops.features import Features, dropout, linear
from ..recipe import Recipe, names
from .base import Backbone, Edges, Traits
from .costs import Costs, Shape
from .norms import NORMS

Step = Callable[[Features, Key], Tensor]  # a layer that has been given its edges


class Dense(torch.nn.Linear):
    """A layer that reads no edges."""

    def forward(self, x: Features) -> Tensor:
        out = linear(x, self.weight)
        return out if self.bias is None else out + self.bias

    def step(self, x: Features, key: Key) -> Tensor:
        return self(x)


def one_hop_a_layer(recipe: Recipe, loops: Loops) -> Traits:
    """The traits of a stack of graphuq's own layers, each of which aggregates once."""
    # Renormalising reads the degrees of further nodes, and ARM sums over every draw.
    rowwise = not (recipe.norm == "batch" or recipe.renormalize or recipe.estimator == "arm")
    return Traits(recipe.layers, rowwise, loops, sample_axis=True, keyed=True, sharded=recipe.norm != "batch")


class Stack(Backbone):
    """Dropout, a layer, a residual, a norm, an activation, and so on.

    Layer d draws from streams 2d and 2d + 1 of the key.
    """

    settings = names(
        "layers hidden bias output_bias dropout sample_dropout residual norm decay_layers l2 track_variation"
    )
    activation: ClassVar[int] = RELU

    def __init__(self, recipe: Recipe, inputs: int, outputs: int):
        super().__init__(recipe, inputs, outputs)
        self.widths = self.widths_for(recipe, inputs, outputs)
        hidden = self.widths[1:-1]
        self.layers: Any = torch.nn.ModuleList(
            self.layer(depth, *channels, recipe.bias or (recipe.output_bias and depth == len(hidden)))
            for depth, channels in enumerate(pairwise(self.widths))
        )
        if recipe.residual and hidden:  # the later layers' inputs are as wide as their outputs
            self.projection = Dense(inputs, recipe.hidden, bias=False)
        if recipe.norm in NORMS:
            self.norms = torch.nn.ModuleList(map(NORMS[recipe.norm], hidden))
        if recipe.init == "identity" and "init" in self.settings:
            # Under random weights nodes grow alike, and decay erases a deep stack before it learns.
            for (weight,) in self.matrices()[1:-1]:
                torch.nn.init.eye_(weight)

    @abstractmethod
    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> torch.nn.Module:
        """One that is called as `layer(x, graph_or_adjacency, seed=key)`."""

    @classmethod
    def widths_for(cls, recipe: Recipe, inputs: int, outputs: int) -> list[int]:
        return [inputs, *[recipe.hidden] * (cls.depth(recipe) - 1), outputs]

    @classmethod
    def check(cls, recipe: Recipe) -> None:
        if recipe.learn != "none" and "learn" not in cls.settings:
            raise ValueError(
                "a learnt drop rate needs backbone='gdc' or 'gcnii-gdc': with another, pass learn='none'"
            )

    @classmethod
    def is_random(cls, recipe: Recipe) -> bool:
        return (recipe.dropout > 0 and recipe.sample_dropout) or (recipe.drop > 0 and "drop" in cls.settings)

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        widths = cls.widths_for(recipe, shape.features, shape.classes)
        hidden, classes = max(widths[1:-1], default=0), shape.classes
        return Costs(
            widths,
            matrices=[inputs * outputs for inputs, outputs in pairwise(widths)],
            widest=max(hidden, classes),
            sample=max((2 if len(widths) <= 3 else 3) * hidden, 2 * classes),
            kept=(len(widths) - 2) * hidden * (1 + (recipe.norm in NORMS)),
            passing=max(2 * hidden + classes, 3 * classes),
        )

    def steps(self, edges: Edges) -> list[Step]:
        def step(depth: int, x: Features, key: Key) -> Tensor:
            return self.layers[depth](x, edges if isinstance(edges, Graph) else edges[depth], seed=key)

        return [partial(step, depth) for depth in range(len(self.layers))]

    def forward(self, x: Features, edges: Edges, key: Key) -> Tensor:
        out = None
        for depth, step in enumerate(self.steps(edges)):
            out = self._layer(depth, step, x, out, key)
        assert out is not None
        return out

    def matrices(self) -> list[list[Tensor]]:
        layers = [[weight for weight in layer.parameters() if weight.dim() > 1] for layer in self.layers]
        layers[0] += [self.projection.weight] if self.recipe.residual and len(layers) > 1 else []
        return layers

    def widest(self) -> int:
        return max(self.widths[1:])

    def hidden_states(self, x: Features, graph: Graph) -> Iterator[Tensor]:
        out, key = None, as_key(0, graph.device)
        for depth, step in enumerate(self.steps(graph)[:-1]):
            out = self._layer(depth, step, x, out, key)
            yield activated(out, self.activation)

    def penalised(self, loss: Tensor, epoch: Epoch) -> Tensor:
        loss = super().penalised(loss, epoch)
        return loss + self.recipe.l2 * self.square_norms().sum() if self.recipe.l2 > 0 else loss

    def square_norms(self) -> Tensor:
        """Of each layer's linear maps, for the L2 term."""
        squares = ([own.square().sum() for own in layer if own.dim() == 2] for layer in self.matrices())
        return torch.stack([reduce(torch.add, layer) for layer in squares])

    def _layer(self, depth: int, step: Step, x: Features, previous: Tensor | None, key: Key) -> Tensor:
        """Its output before the activation. A mini-batch's targets are the first rows of its sources."""
        x = self._input(x, previous, key.child(2 * depth))
        out = step(x, key.child(2 * depth + 1))
        if depth == len(self.widths) - 2:
            return out
        if self.recipe.residual:
            skipped = self.projection(first_rows(x, len(out))) if previous is None else previous
            out = torch.add(*alike(out, skipped[: len(out)]))
        return self.norms[depth](out) if self.recipe.norm in NORMS else out

    def _input(self, x: Features, previous: Tensor | None, key: Key) -> Features:
        if not (self.training and self.recipe.dropout > 0):
            return x if previous is None else activated(previous, self.activation)
        if previous is None:
            return dropout(x, self.recipe.dropout, key)
        return dropout(previous, self.recipe.dropout, key, self.activation)
