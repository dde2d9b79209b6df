"""What the two attention layers share: their options, their masks and what follows the heads."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..core.checks import check_count, check_finite_number, check_probability
from ..core.keys import Seed, as_key
from ..graph.pattern import Pattern
from ..ops.dynamic_attention import dynamic_attention_weights, masked_dynamic_attention
from ..ops.features import Features
from ..ops.samples import for_each_sample
from .layer import GraphLayer, alike, biased
from .linears import Channels, new_linear, reset_glorot, transformed_rows, widths


class AttentionLayer(GraphLayer):
    """Heads that each take a softmax over a node's edges."""

    drop, softmax_temperature = 0.0, 1.0
    bias: Tensor | None

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        heads: int,
        concat: bool,
        negative_slope: float,
        add_self_loops: bool,
        **rates: Any,
    ):
        super().__init__()
        check_count("heads", heads)
        check_count("out_channels", out_channels)
        check_finite_number("negative_slope", negative_slope)
        for name, rate in rates.items():
            if rate is not None or name != "sampling_dropout":
                check_probability(name, rate)
            setattr(self, name, rate)
        self.in_channels, self.out_channels, self.heads = in_channels, out_channels, heads
        self.concat, self.negative_slope, self.add_self_loops = concat, negative_slope, add_self_loops

    def _add_residual_and_bias(self, residual: bool, bias: bool) -> None:
        width = self.heads * self.out_channels if self.concat else self.out_channels
        self.res = new_linear(widths(self.in_channels)[1], width, False, glorot=True) if residual else None
        self.bias = torch.nn.Parameter(torch.empty(width)) if bias else None

    def _new_vectors(self) -> torch.nn.Parameter:
        return torch.nn.Parameter(torch.empty(1, self.heads, self.out_channels))

    def _reset(self, *vectors: Tensor) -> None:
        reset_glorot(*self.children())
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)
        bound = math.sqrt(6 / (self.heads + self.out_channels))
        for vector in vectors:
            torch.nn.init.uniform_(vector, -bound, bound)

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, heads={self.heads}"


class Draws(NamedTuple):
    coefficients: Mask | None = None
    edges: Mask | None = None
    samples: int | None = None


def draws_for(conv: Any, seed: Seed, device: torch.device) -> Draws:
    dropout = conv.sampling_dropout if conv.sampling and conv.sampling_dropout is not None else conv.dropout
    if not conv.training or dropout == conv.drop == 0:
        return Draws()
    key, coefficients, edges = as_key(seed, device), None, None
    if dropout > 0:
        coefficients, key = key.mask(dropout, blocks=conv.heads, rescale=True), key.child(0)
    if conv.drop > 0:
        edges = key.mask(conv.drop, blocks=conv.heads, keep_loops=conv.add_self_loops)
    return Draws(coefficients, edges, key.samples)


def tempered(conv: Any, vectors: Tensor) -> Tensor:
    """To divide the attention vectors is to divide the scores, in GAT and in GATv2."""
    return vectors if conv.softmax_temperature == 1 else vectors / conv.softmax_temperature


def attended(
    conv: Any, pattern: Pattern, source: Tensor, target: Tensor, vectors: Tensor, draws: Draws
) -> Tensor:
    """GATv2's sum, [N, H, D] or [N, samples, H, D]. To the kernel, further samples are further heads."""
    source, target = alike(for_each_sample(source, draws.samples), target)
    shape = source.shape[1:-1] + vectors.shape
    inputs = _by_head(source, vectors), _by_head(target, vectors), vectors.expand(shape).flatten(0, -2)
    out = masked_dynamic_attention(pattern, *inputs, conv.negative_slope, *draws[:2])
    return out.unflatten(1, shape[:-1])


def coefficients(
    conv: Any, pattern: Pattern, source: Tensor, target: Tensor, vectors: Tensor, draws: Draws
) -> Tensor:
    """Those that `attended` applies, [E, H]."""
    inputs = _by_head(source, vectors), _by_head(target, vectors), vectors
    return dynamic_attention_weights(pattern, *inputs, conv.negative_slope, *draws[:2])


def _by_head(x: Tensor, vectors: Tensor) -> Tensor:
    return x.unflatten(-1, vectors.shape).flatten(1, -2)


def joined(conv: Any, heads: Tensor, targets: Features | None) -> Tensor:
    """The layer's result from its heads'."""
    out, res = heads.flatten(-2) if conv.concat else heads.mean(-2), getattr(conv, "res", None)
    if res is not None and targets is not None:
        out = torch.add(*alike(out, transformed_rows(res, targets, out.shape[0])))
    elif conv.concat and conv.bias is None and out.requires_grad:
        out = out.clone()  # backward reads the kernel's result, which an in-place activation would change
    return biased(out, conv.bias)


def edge_index_of(pattern: Pattern) -> Tensor:
    return torch.stack([pattern.source, pattern.target]).long()
