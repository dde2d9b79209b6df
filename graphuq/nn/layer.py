"""What the three convolutions share."""

from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_count
from ..core.dispatch import is_traced
from ..core.keys import Key, Seed
from ..graph import graph_for
from ..graph.adjacency import Adjacency
from ..ops.features import Features, as_features


def refuse_pyg_options(**asked: bool) -> None:
    for name, is_asked in asked.items():
        if is_asked:
            raise ValueError(f"graphuq's layers do not have PyG's {name}")


class GraphLayer(torch.nn.Module):
    """A weight `lin` and a `bias`, named, shaped and initialised as in PyG."""

    sampling = False  # True while `monte_carlo` runs the layer in training mode to predict

    def __init__(self, in_channels: int, out_channels: int, transformed: int, biased: int | None):
        super().__init__()
        check_count("in_channels", in_channels)
        check_count("out_channels", out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.lin = torch.nn.Linear(in_channels, transformed, bias=False)
        self.bias = None if biased is None else torch.nn.Parameter(torch.empty(biased))

    def reset_parameters(self) -> None:
        torch.nn.init.xavier_uniform_(self.lin.weight)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}"

    def _features(self, x: Features, seed: Seed) -> Features:
        x = as_features(x, sampled=isinstance(seed, Key) and seed.samples is not None)
        if x.shape[-1] != self.in_channels:
            raise ValueError(f"x has {x.shape[-1]} features, but the layer takes {self.in_channels}")
        return x

    def _inputs(
        self, x: Features, edges: Any, edge_weight: Tensor | None, seed: Seed
    ) -> tuple[Features, Adjacency]:
        x = self._features(x, seed)
        if isinstance(edges, Adjacency):  # a block of a mini-batch: its targets are the first rows of x
            if x.shape[0] != edges.pattern.num_sources:
                raise ValueError(
                    f"x has {x.shape[0]} rows, but the edges have {edges.pattern.num_sources} sources"
                )
            return x, edges
        return x, graph_for(edges, x.shape[0], x.device, edge_weight).adjacency

    def _biased(self, out: Tensor, is_saved: bool = True) -> Tensor:
        """`out` is the layer's own. Unless backward will read it, the bias is added in place."""
        if self.bias is None:
            return out
        if (is_saved and torch.is_grad_enabled()) or out.dtype != self.bias.dtype or is_traced():
            return out + self.bias
        return out.add_(self.bias)
