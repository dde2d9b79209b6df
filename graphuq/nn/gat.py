"""The attention layer of "Graph Attention Networks"."""

import math
from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..core.checks import check_count, check_finite_number, check_probability
from ..core.keys import Seed, as_key
from ..graph import Graph, checked_pattern
from ..graph.adjacency import Adjacency
from ..graph.pattern import Pattern
from ..ops.attention import attention_weights, masked_attention
from ..ops.features import as_features, linear
from ..ops.samples import for_each_sample
from .layer import GraphLayer, refuse_pyg_options


class GATConv(GraphLayer):
    """Multi-head graph attention, equal to PyG's layer and with the same `state_dict`.

    Args:
        concat: the heads side by side, or else their mean.
        dropout: in training, the probability of dropping each attention coefficient.
        sampling_dropout: the same under `monte_carlo`, where it should differ.
        edge_dim, fill_value, residual: PyG's, for their defaults only. There are no edge features.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        dropout: float = 0.0,
        add_self_loops: bool = True,
        edge_dim: None = None,
        fill_value: Any = "mean",
        bias: bool = True,
        residual: bool = False,
        *,
        sampling_dropout: float | None = None,
    ):
        refuse_pyg_options(edge_dim=edge_dim is not None, residual=residual)
        check_count("heads", heads)
        width = heads * out_channels
        super().__init__(
            in_channels, out_channels, width, (width if concat else out_channels) if bias else None
        )
        check_finite_number("negative_slope", negative_slope)
        check_probability("dropout", dropout)
        if sampling_dropout is not None:
            check_probability("sampling_dropout", sampling_dropout)
        self.heads, self.concat, self.negative_slope = heads, concat, negative_slope
        self.dropout, self.sampling_dropout, self.add_self_loops = dropout, sampling_dropout, add_self_loops
        self.att_src = torch.nn.Parameter(torch.empty(1, heads, out_channels))
        self.att_dst = torch.nn.Parameter(torch.empty(1, heads, out_channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        bound = math.sqrt(6 / (self.heads + self.out_channels))
        for attention in (self.att_src, self.att_dst):
            torch.nn.init.uniform_(attention, -bound, bound)

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, heads={self.heads}"

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: None = None,
        size: tuple[int, int] | None = None,
        return_attention_weights: bool | None = None,
        *,
        seed: Seed = None,
    ) -> Any:
        """`x` is [N, in_channels], dense or sparse. `edge_index` is a `Graph`, for speed, or [2, E].

        For a bipartite graph, `x` is the pair (sources, targets) and `edge_index` is [2, E]. Targets without
        features are None, and `size` then counts both sides.

        With `return_attention_weights` the result is (out, (edge_index, coefficients [E, heads])), the
        added loops and this call's dropout included. Only then is anything stored per edge.
        """
        refuse_pyg_options(edge_attr=edge_attr is not None)
        sources, targets = x if type(x) in (tuple, list) else (x, x)
        shares_rows = targets is sources
        if not shares_rows or size is not None:
            edge_index = _bipartite(sources, targets, edge_index, size)
        sources, adjacency = self._inputs(sources, edge_index, None, seed)
        pattern = (adjacency.looped() if self.add_self_loops else adjacency).pattern
        drop = self.sampling_dropout if self.sampling and self.sampling_dropout is not None else self.dropout
        key = as_key(seed, sources.device) if self.training and drop > 0 else None
        mask = None if key is None else key.mask(drop, blocks=self.heads, rescale=True)

        messages, vectors = linear(sources, self.lin.weight), self._block_diagonal()
        source_score, target_score = linear(messages, vectors).chunk(2, dim=-1)
        if targets is None:
            target_score = target_score.new_zeros(pattern.num_targets, self.heads)
        elif not shares_rows:
            target_score = linear(
                linear(self._features(targets, None), self.lin.weight), vectors[self.heads :]
            )
        elif pattern.num_targets < pattern.num_sources:
            target_score = target_score[: pattern.num_targets]
        out = self._attend(pattern, (messages, source_score, target_score), mask, key and key.samples)
        out = self._biased(out.flatten(-2) if self.concat else out.mean(-2))
        if self.concat and self.bias is None and out.requires_grad:
            out = out.clone()  # backward reads the kernel's result, which an in-place activation would change
        if not return_attention_weights:
            return out
        weights = attention_weights(pattern, source_score, target_score, self.negative_slope, mask)
        return out, (torch.stack([pattern.source, pattern.target]).long(), weights)

    def _attend(
        self, pattern: Pattern, inputs: tuple[Tensor, Tensor, Tensor], mask: Mask | None, samples: Any
    ) -> Tensor:
        """[N, H, D] or [N, samples, H, D]. To the kernel, further samples are further heads."""
        messages, *scores = (for_each_sample(tensor, samples) for tensor in inputs)
        heads = messages.unflatten(-1, (self.heads, self.out_channels))
        source_score, target_score = (score.flatten(1) for score in scores)
        out = masked_attention(
            pattern, heads.flatten(1, -2), source_score, target_score, self.negative_slope, mask
        )
        return out.unflatten(1, heads.shape[1:-1])

    def _block_diagonal(self) -> Tensor:
        """Both attention vectors as one [2 H, H · D] matrix: a product beats H short sums per node."""
        vectors = torch.cat([self.att_src, self.att_dst]).transpose(1, 2)  # [2, D, H]
        return torch.diag_embed(vectors).permute(0, 2, 3, 1).reshape(2 * self.heads, -1)


def _bipartite(sources: Any, targets: Any, edges: Any, size: tuple[int, int] | None) -> Any:
    """The edges, checked against the number of nodes on each side."""
    rows = [None if side is None else as_features(side).shape[0] for side in (sources, targets)]
    counts = tuple(given if own is None else own for own, given in zip(rows, size or rows, strict=True))
    if size is not None and any(
        given not in (None, count) for given, count in zip(size, counts, strict=True)
    ):
        raise ValueError(f"size is {tuple(size)}, but x has rows for {counts}")
    if counts[1] in (None, counts[0]):
        return edges
    pattern = checked_pattern(edges.edge_index if isinstance(edges, Graph) else edges, *counts)
    if pattern.device != sources.device:
        raise ValueError(
            f"x is on {sources.device}, but the edges are on {pattern.device}: move one with .to()"
        )
    return Adjacency(pattern)
