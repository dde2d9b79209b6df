"""The GCN of "Semi-Supervised Classification with Graph Convolutional Networks"."""

from collections.abc import Callable

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..core.keys import Key
from ..graph import Graph
from ..nn import GCNConv
from ..ops import unrolled
from ..ops.features import Features
from ..ops.unrolled import Convolution
from ..recipe import Recipe
from .base import Edges, Traits
from .costs import Costs, Shape
from .stack import Stack, one_hop_a_layer


class GCN(Stack):
    settings = Stack.settings | {"drop", "init"}

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> GCNConv:
        return GCNConv(inputs, outputs, drop=self.recipe.drop, bias=bias)

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        is_plain = not recipe.residual and recipe.norm == "none"
        return one_hop_a_layer(recipe, "kept")._replace(unrolled=is_plain)

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        costs = super().costs(recipe, shape)._replace(is_unrolled=cls.traits_for(recipe).unrolled)
        return costs._replace(sample=2 * costs.widest) if costs.is_unrolled and recipe.mc_dropout else costs

    def bare_samples(self, x: Features, graph: Graph) -> Callable[[Key], Tensor]:
        """`forward` in training mode, as a function of the key."""
        convolutions = self._convolutions(graph)

        def samples(key: Key) -> Tensor:
            out = unrolled.forward(x, self._masked(convolutions, key), key.samples or 1)
            return out if key.samples else out[:, 0]

        return samples

    @torch.no_grad()
    def bare_gradients(
        self,
        x: Features,
        edges: Edges,
        key: Key,
        loss_and_gradient: Callable[[Tensor], tuple[Tensor, Tensor]],
    ) -> Tensor:
        """Gives each weight its gradient, and returns the loss."""
        layers, tape = self._masked(self._convolutions(edges), key), list[Tensor]()
        loss, grad = loss_and_gradient(unrolled.forward(x, layers, 1, tape)[:, 0])
        gradients = unrolled.backward(x, layers, tape, grad.unsqueeze(1))
        for conv, (to_rows, to_bias) in zip(self.layers, gradients, strict=True):
            conv.lin.weight.grad = to_rows.t().contiguous()
            if to_bias is not None:
                conv.bias.grad = to_bias
        return loss

    def _convolutions(self, edges: Edges) -> list[Convolution]:
        adjacencies = [edges.adjacency] * len(self.layers) if isinstance(edges, Graph) else edges
        return [
            Convolution(adjacency.normalized("sym"), layer.lin.weight.t().contiguous(), layer.bias)
            for adjacency, layer in zip(adjacencies, self.layers, strict=True)
        ]

    def _masked(self, convolutions: list[Convolution], key: Key) -> list[Convolution]:
        """With the very masks that `forward` draws in training."""

        def mask(drop: float, stream: int) -> Mask | None:
            return key.child(stream).mask(drop, rescale=True) if drop > 0 else None

        dropout, drop = self.recipe.dropout, self.recipe.drop
        return [
            Convolution(*layer[:3], mask(dropout, 2 * depth), mask(drop, 2 * depth + 1))
            for depth, layer in enumerate(convolutions)
        ]
