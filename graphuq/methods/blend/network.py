"""The network of `blend`.

One expert reads a node's own features, and propagates its logits as far as the graph is homophilous. The
other reads the neighbourhood, and learns whatever that says about the class, be it agreement or not.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from graphuq_kernels.spec import RELU

from ...core.keys import Key
from ...graph import Graph
from ...ops import Uncertainty
from ...ops.features import Features, densified, dropout, linear
from ...recipe import Recipe
from ..monte_carlo import sample_in_chunks
from .context import Context
from .detector import Detector

_NODE_DROP = 0.5


def _glorot(inputs: int, outputs: int) -> torch.nn.Linear:
    layer = torch.nn.Linear(inputs, outputs)
    torch.nn.init.xavier_uniform_(layer.weight)
    torch.nn.init.zeros_(layer.bias)
    return layer


class Expert(torch.nn.Module, ABC):
    """Two weights. `encode` runs once per prediction, and `decode` once per sample."""

    precision: float  # of a Gaussian prior on the weights: their decay is this over the number of labels
    is_consistent = False  # it learns from its own answers too, as far as the graph is homophilous

    def __init__(self, recipe: Recipe, num_features: int, outputs: int):
        super().__init__()
        self.first, self.last = _glorot(num_features, recipe.hidden), _glorot(recipe.hidden, outputs)
        self.dropout = recipe.dropout

    def forward(self, context: Context, key: Key | None = None) -> Tensor:
        """Log-evidence: with a key under all of training's noise, and without one under none."""
        if key is None:
            return self.decode(context, self.last(self.encode(context, None).relu()), None)
        return self.decode(context, self.logits(self.encode(context, key.child(0)), key), key.child(2))

    def logits(self, hidden: Tensor, key: Key) -> Tensor:
        return linear(dropout(hidden, self.dropout, key.child(1), RELU), self.last.weight) + self.last.bias

    @abstractmethod
    def encode(self, context: Context, key: Key | None) -> Tensor: ...

    @abstractmethod
    def decode(self, context: Context, logits: Tensor, key: Key | None) -> Tensor: ...


class APPNPExpert(Expert):
    """An MLP and then PageRank, as in "Predict then Propagate". Without homophily it is the MLP alone."""

    precision, is_consistent = 0.3, True

    def encode(self, context: Context, key: Key | None) -> Tensor:
        return context.project(self.first.weight, key).add_(self.first.bias)

    def decode(self, context: Context, logits: Tensor, key: Key | None) -> Tensor:
        if key is not None:  # drops whole nodes, so that each must be predicted from its neighbours too
            kept = dropout(logits.new_ones(len(logits), 1), _NODE_DROP * context.homophily, key)
            logits = logits * densified(kept, logits.dtype)
        return context.propagate(logits)


class GCNExpert(Expert):
    """A two-layer GCN that also sees degrees, and whose last layer weighs a node and its neighbours apart."""

    precision = 0.03

    def __init__(self, recipe: Recipe, num_features: int, num_classes: int):
        super().__init__(recipe, num_features, 2 * num_classes)
        self.structure = _glorot(2, recipe.hidden)

    def encode(self, context: Context, key: Key | None) -> Tensor:
        around = context.convolve(context.project(self.first.weight, key))
        return around.add_(self.first.bias).add_(self.structure(context.degrees))

    def decode(self, context: Context, logits: Tensor, key: Key | None) -> Tensor:
        own, sent = logits.chunk(2, -1)
        return own + context.convolve(sent)


class Experts(Detector):
    """Nothing that it keeps is per node, so it predicts on any graph with the same features.

    Saved models fix the names of its parts: `spreader` is the APPNP expert and `reader` the GCN expert.
    """

    share: Tensor  # the APPNP expert's, of the log-evidence
    offset: Tensor  # added to each class's log-evidence

    def __init__(self, recipe: Recipe, num_features: int, num_classes: int):
        super().__init__(recipe, num_features, num_classes)
        self.widest = max(recipe.hidden, 2 * num_classes)
        self.spreader = APPNPExpert(recipe, num_features, num_classes)
        self.reader = GCNExpert(recipe, num_features, num_classes)
        self.register_buffer("share", torch.zeros(()))
        self.register_buffer("offset", torch.zeros(num_classes))

    def measure(self, x: Features, graph: Graph, key: Key, samples: int) -> Uncertainty:
        context, share = self.context(x, graph), float(self.share)
        experts = [
            (index, expert, weight, expert.encode(context, None))
            for index, (expert, weight) in enumerate([(self.spreader, share), (self.reader, 1 - share)])
            if weight > 0
        ]

        def log_evidence(chunk: Key) -> Tensor:
            terms = (
                weight * expert.decode(context, expert.logits(hidden, chunk.child(index)), None)
                for index, expert, weight, hidden in experts
            )
            return sum(terms, start=self.offset)

        return sample_in_chunks(log_evidence, key, samples, graph.num_nodes * self.widest)

    def embed(self, x: Features, graph: Graph) -> Tensor:
        context = self.context(x, graph)
        if self.share < 0.5:
            return self.reader.encode(context, None).relu()
        return context.propagate(self.spreader.encode(context, None).relu())
