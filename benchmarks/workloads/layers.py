"""One layer in training: forward, and backward to its parameters. Every contender takes the same dense x."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial
from typing import Any

import torch
import torch_geometric  # type: ignore[import-untyped]
from torch import Tensor
from torch.nn.functional import linear

import graphuq as gq

from ..peers import dgl, pyg, tuned
from ..peers.engines import Engine
from .aggregation import OnEdges
from .base import Run


class _Layer(OnEdges):
    def __init__(self, data: gq.Dataset, features: int | None, drop: float, build: Callable[[int], Any]):
        """`features` replaces the data's own by that many random ones."""
        super().__init__(data, backward=True)
        self.x = data.x.to_dense() if features is None else self.random(self.nodes, features)
        self.conv = build(self.x.shape[1]).to(self.device)
        self.leaves, self.drop, self.drops = list(self.conv.parameters()), drop, drop > 0

    @cached_property
    def edges(self) -> Tensor:
        """Without the loops, and sorted by target."""
        return self.edge_index[:, self.edge_index[0] != self.edge_index[1]]

    @cached_property
    def plain_graph(self) -> gq.Graph:
        return gq.Graph(self.edges, self.nodes)

    def ours(self, seed: int | None) -> Tensor:
        return self.conv(self.x, self.plain_graph, seed=seed)


class GdcLayer(_Layer):
    """`GDCConv` at a fixed rate, with a mask for each block of inputs."""

    def __init__(
        self, data: gq.Dataset, *, width: int, drop: float, blocks: int, features: int | None = None
    ):
        self.blocks = blocks
        super().__init__(data, features, drop, partial(self.layer, out_channels=width, drop=drop))

    def layer(self, in_channels: int, out_channels: int, drop: float) -> torch.nn.Module:
        return gq.nn.GDCConv(in_channels, out_channels, drop=drop, in_blocks=self.blocks, rescale=True)

    def draws(self, peer: str) -> Iterable[Tensor]:
        return self.masks(self.drop, self.blocks)

    def tuned(self, engine: Engine) -> Run:
        product = partial(self.matrix(engine, self.drop).dropped, drop=self.drop)
        return self.passes(engine.finish(self._convolve), product)

    def pyg(self) -> Run:
        weight = self.weight / (1 - self.drop)
        return self.passes(
            self._convolve, partial(pyg.dropped_product, self.edge_index, weight, drop=self.drop)
        )

    def _convolve(self, product: Callable[[Tensor], Tensor]) -> Tensor:
        weight, bias = self.conv.lin.weight, self.conv.bias
        if self.blocks * len(weight) > self.x.shape[1]:  # aggregate the fewer columns
            blocks = [product(block.contiguous()) for block in self.x.tensor_split(self.blocks, 1)]
            return linear(torch.cat(blocks, 1) if self.blocks > 1 else blocks[0], weight, bias)
        parts = zip(self.x.tensor_split(self.blocks, 1), weight.tensor_split(self.blocks, 1), strict=True)
        for block, part in parts:
            bias = bias + product(linear(block, part))
        return bias


class GcnLayer(GdcLayer):
    """`GCNConv`, which is the same sum with one block."""

    def __init__(self, data: gq.Dataset, *, width: int, drop: float, features: int | None = None):
        super().__init__(data, width=width, drop=drop, blocks=1, features=features)

    def layer(self, in_channels: int, out_channels: int, drop: float) -> torch.nn.Module:
        return gq.nn.GCNConv(in_channels, out_channels, drop=drop)


class GatLayer(_Layer):
    tolerance = 1e-3  # a score within rounding of 0 may take either slope of the leaky ReLU

    def __init__(self, data: gq.Dataset, *, heads: int, width: int, drop: float, features: int | None = None):
        """`width` is that of all heads together."""
        self.options: dict[str, Any] = {"out_channels": width // heads, "heads": heads, "dropout": drop}
        super().__init__(data, features, drop, partial(gq.nn.GATConv, **self.options))

    def draws(self, peer: str) -> Iterable[Tensor]:
        return [gq.ops.edge_mask(self.graph, drop=self.drop, blocks=self.conv.heads, seed=0)]

    def tuned(self, engine: Engine) -> Run:
        attend = tuned.Attention(self.edge_index, self.nodes, self.conv.heads, engine)
        return self.passes(engine.finish(self._convolve), attend)

    def dgl(self) -> Run:
        return self.passes(self._convolve, dgl.Attention(self.edge_index, self.nodes))

    def _convolve(self, attend: Callable[..., Tensor]) -> Tensor:
        conv = self.conv
        messages = conv.lin(self.x).unflatten(1, (conv.heads, -1))
        source_score, target_score = ((messages * a).sum(2) for a in (conv.att_src, conv.att_dst))
        return attend(messages, source_score, target_score, self.drop).flatten(1) + conv.bias

    def pyg(self) -> Run:
        """With the loops added beforehand, as ours are."""
        conv = torch_geometric.nn.GATConv(self.x.shape[1], add_self_loops=False, **self.options)
        conv.lin.weight, conv.bias = self.conv.lin.weight, self.conv.bias
        conv.att_src, conv.att_dst = self.conv.att_src, self.conv.att_dst
        return self.passes(conv, self.x, self.edge_index)
