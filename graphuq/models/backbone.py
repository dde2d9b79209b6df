"""The stack of graph layers that the papers' recipes share."""

import contextlib
import dataclasses
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import ELU, RELU, Mask, activated

from ..core.keys import Key
from ..graph import Graph
from ..graph.adjacency import Adjacency
from ..nn import GATConv, GCNConv, GDCConv
from ..nn.layer import GraphLayer
from ..nn.modes import predicting
from ..ops import Uncertainty, unrolled
from ..ops.features import Features, dropout
from ..ops.unrolled import Convolution
from ..recipe import Recipe
from .network import Network, sample_in_chunks
from .twins import is_as_built, twin


class Backbone(Network):
    """Dropout, a layer, an activation, and so on. Every draw comes from the key."""

    def __init__(self, recipe: Recipe, num_features: int, num_classes: int):
        super().__init__()
        widths = [num_features, *[recipe.hidden] * (recipe.layers - 1), num_classes]
        self.layers = torch.nn.ModuleList(
            _layer(recipe, depth, *channels) for depth, channels in enumerate(pairwise(widths))
        )
        self.recipe, self.widths = recipe, widths
        self.dropout, self.elu = recipe.dropout, recipe.backbone == "gat"

    def forward(self, x: Features, graph: Graph | Sequence[Adjacency], key: Key) -> Tensor:
        """[N, K], or [N, samples, K] for a key with samples. In place of a graph, a block for each layer."""
        out = None
        for depth, layer in enumerate(self.layers):
            edges = graph if isinstance(graph, Graph) else graph[depth]
            out = layer(self._input(x, out, key.child(2 * depth)), edges, seed=key.child(2 * depth + 1))
        assert out is not None
        return out

    def convolutions(self, graph: Graph | Sequence[Adjacency]) -> list[Convolution]:
        """A GCN's layers as they are now, for `ops.unrolled`. `masked` adds their draws."""
        layers: Any = self.layers
        adjacencies = [graph.adjacency] * len(layers) if isinstance(graph, Graph) else graph
        return [
            Convolution(adjacency.normalized("sym"), layer.lin.weight.t().contiguous(), layer.bias)
            for adjacency, layer in zip(adjacencies, layers, strict=True)
        ]

    def masked(self, convolutions: list[Convolution], key: Key) -> list[Convolution]:
        """With the very masks that `forward` draws in training."""

        def mask(drop: float, stream: int) -> Mask | None:
            return key.child(stream).mask(drop, rescale=True) if drop > 0 else None

        return [
            Convolution(*layer[:3], mask(self.dropout, 2 * depth), mask(self.recipe.drop, 2 * depth + 1))
            for depth, layer in enumerate(convolutions)
        ]

    @torch.no_grad()
    def measure(self, x: Features, graph: Graph, key: Key, samples: int) -> Uncertainty:
        recipe, softmax = self.recipe, self.recipe.head == "softmax"
        floats_each = graph.num_nodes * self._widest(x)
        if recipe.monte_carlo and recipe.sample_dropout and recipe.dropout > 0 and recipe.backbone == "gcn":
            convolutions = self.convolutions(graph)

            def scores(chunk: Key) -> Tensor:
                out = unrolled.forward(x, self.masked(convolutions, chunk), chunk.samples or 1)
                return out if chunk.samples else out[:, 0]

            return sample_in_chunks(scores, key, samples, floats_each, softmax)
        samples = samples if recipe.monte_carlo else 1
        floats = floats_each if samples > 1 and is_as_built(self) else None  # a hook expects no sample axis
        with self.predicting(sample=recipe.monte_carlo) as network:
            measures = sample_in_chunks(lambda chunk: network(x, graph, chunk), key, samples, floats, softmax)
        # One pass cannot split its entropy in two.
        return (
            measures if recipe.monte_carlo else dataclasses.replace(measures, aleatoric=None, epistemic=None)
        )

    def suspect(
        self, x: Features, graph: Graph, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        """As the S-BGNN paper advises."""
        if measures.dissonance is None or measures.vacuity is None:
            return measures.entropy, measures.entropy
        return measures.dissonance, measures.vacuity

    @contextlib.contextmanager
    def predicting(self, sample: bool = False) -> Iterator["Backbone"]:
        """Yields the network to call, which draws its masks if `sample` and else takes their means."""
        is_twin = is_as_built(self)
        with torch.no_grad() if is_twin else predicting(self, sample):
            network = twin(self, sample) if is_twin else self
            network.training &= self.recipe.sample_dropout  # the layers keep their own mode
            yield network

    def embed(self, x: Features, graph: Graph) -> Tensor:
        """The first layer's output."""
        with self.predicting() as network:
            return activated(network.layers[0](x, graph), self._activation)

    def drop_rates(self) -> Tensor | None:
        if self.recipe.learn == "none":
            return None
        rates = [layer.drop_rate() for layer in self.layers if isinstance(layer, GDCConv)]
        return torch.stack(rates).detach().float()

    def hidden_states(self, x: Features, graph: Graph) -> Iterator[Tensor]:
        """Each hidden layer's activations, in eval mode."""
        for layer in self.layers[:-1]:
            x = activated(layer(x, graph), self._activation)
            yield x

    def _widest(self, x: Features) -> int:
        """Of a sample's activations. Only a GPU writes dense features out after dropout."""
        return max(self.widths if isinstance(x, Tensor) and x.is_cuda else self.widths[1:])

    @property
    def _activation(self) -> int:
        return ELU if self.elu else RELU

    def _input(self, x: Features, previous: Tensor | None, key: Key) -> Features:
        if not (self.training and self.dropout > 0):
            return x if previous is None else activated(previous, self._activation)
        if previous is None:
            return dropout(x, self.dropout, key)
        return dropout(previous, self.dropout, key, self._activation)


def _layer(recipe: Recipe, depth: int, inputs: int, outputs: int) -> GraphLayer:
    is_last = depth == recipe.layers - 1
    bias = recipe.bias or (is_last and recipe.output_bias)
    if recipe.backbone == "gcn":
        return GCNConv(inputs, outputs, drop=recipe.drop, bias=bias)
    if recipe.backbone == "gat":
        heads = 1 if is_last else recipe.heads
        return GATConv(
            inputs,
            outputs // heads,
            heads,
            dropout=recipe.attention_dropout,
            sampling_dropout=recipe.sampling_attention_dropout,
            bias=bias,
        )
    return GDCConv(
        inputs,
        outputs,
        drop=recipe.drop,
        learn=None if recipe.learn == "none" else recipe.learn,
        in_blocks=1 if depth == 0 else min(recipe.blocks, inputs),
        out_blocks=min(recipe.out_blocks, outputs),
        share=recipe.share,
        normalize=recipe.normalize,
        renormalize=recipe.renormalize,
        keep_self_loops=recipe.keep_self_loops,
        rescale=recipe.rescale,
        temperature=recipe.temperature,
        prior=recipe.rate_prior,
        bias=bias,
    )
