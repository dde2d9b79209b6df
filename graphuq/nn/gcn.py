"""The graph convolution of "Semi-Supervised Classification with Graph Convolutional Networks"."""

from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_count, check_probability
from ..core.keys import Seed
from ..graph.adjacency import Adjacency
from ..ops.aggregation import masked_product
from ..ops.features import Features
from ..ops.samples import for_each_sample
from .layer import (
    GraphLayer,
    adjacency_for,
    biased,
    check_pyg_keywords,
    checked_features,
    edge_dropout,
    refuse_pyg_options,
)
from .linears import new_linear, reset_glorot, transformed


class GCNConv(GraphLayer):
    """D^-½ (A + I) D^-½ · x · Wᵀ + b, equal to PyG's layer and with the same `state_dict`.

    Args:
        in_channels: the width of x, or −1 to take it from the first call.
        out_channels: the width of the result.
        improved: PyG's, for its default only.
        cached: accepted for PyG's sake and ignored. A `Graph` caches for itself and cannot go stale.
        add_self_loops: by default, whenever the layer normalises.
        normalize: weigh the edges by their ends' degrees, or else take them as they are.
        bias: whether to learn b.
        drop: in training, the probability of dropping each normalised edge; the rest are rescaled.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.GCNConv(4, 2, drop=0.2)(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        improved: bool = False,
        cached: bool = False,
        add_self_loops: bool | None = None,
        normalize: bool = True,
        bias: bool = True,
        *,
        drop: float = 0.0,
        **keywords: Any,
    ):
        super().__init__()
        refuse_pyg_options(improved=improved)
        check_pyg_keywords(keywords)
        check_count("out_channels", out_channels)
        check_probability("drop", drop)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.drop, self.normalize = drop, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.lin = new_linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_glorot(self.lin)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"

    def forward(
        self, x: Features, edge_index: Any, edge_weight: Tensor | None = None, *, seed: Seed = None
    ) -> Tensor:
        """Returns [N, out_channels].

        Args:
            x: [N, in_channels], dense or sparse.
            edge_index: a `Graph`, for speed, or integers [2, E].
            edge_weight: [E], in place of the graph's own weights.
            seed: of the edge dropout; None draws one from torch's generator.

        >>> conv, x, edges = gq.nn.GCNConv(4, 2, drop=0.5), torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> torch.equal(conv(x, edges, seed=0), conv(x, edges, seed=0))
        True
        """
        return gcn(self, x, edge_index, edge_weight, seed)


def gcn(conv: Any, x: Features, edges: Any, edge_weight: Tensor | None, seed: Seed) -> Tensor:
    x = checked_features(x, seed)
    adjacency = adjacency_for(x, edges, edge_weight)
    if conv.add_self_loops and not conv.normalize:
        adjacency = adjacency.looped()
    out = propagated(conv, normalized(conv, adjacency), transformed(conv.lin, x), seed)
    return biased(out, conv.bias, is_saved=False)


def normalized(conv: Any, adjacency: Adjacency) -> Adjacency:
    return adjacency.normalized("sym", conv.add_self_loops) if conv.normalize else adjacency


def propagated(conv: Any, adjacency: Adjacency, x: Tensor, seed: Seed) -> Tensor:
    mask, samples = edge_dropout(conv, seed, x.device)
    return masked_product(adjacency, for_each_sample(x, samples), mask)
