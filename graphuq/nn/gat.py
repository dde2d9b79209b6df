"""The attention layer of "Graph Attention Networks"."""

from typing import Any

import torch
from torch import Tensor

from ..core.keys import Seed
from ..graph.pattern import Pattern
from ..ops.attention import attention_weights, masked_attention
from ..ops.features import linear
from ..ops.samples import for_each_sample
from .attention import (
    AttentionLayer,
    Draws,
    attended,
    coefficients,
    draws_for,
    edge_index_of,
    joined,
    tempered,
)
from .layer import both_sides, check_pyg_keywords, refuse_pyg_options
from .linears import Channels, new_linear, transformed, transformed_rows, widths


class GATConv(AttentionLayer):
    """Multi-head graph attention, equal to PyG's layer and with the same `state_dict`.

    Args:
        in_channels: the width of x, or a pair for sources and targets; −1 takes it from the first call.
        out_channels: the width of each head.
        heads: how many attend side by side.
        concat: the heads side by side, or else their mean.
        negative_slope: of the leaky ReLU in the scores.
        dropout: in training, the probability of dropping each attention coefficient.
        add_self_loops: give each node exactly one self-loop.
        edge_dim, fill_value: PyG's, for their defaults only. There are no edge features.
        bias: whether to learn one.
        residual: add a linear map of each node's own features.
        drop: in training, the probability of dropping each edge before the softmax, for all heads at once.
            The added self-loops stay.
        sampling_dropout: `dropout` under `monte_carlo`, where it should differ.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.GATConv(4, 2, heads=3, dropout=0.6)(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]])).shape
    torch.Size([3, 6])
    """

    lin: Any  # None where each side has its own

    def __init__(
        self,
        in_channels: Channels,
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
        drop: float = 0.0,
        sampling_dropout: float | None = None,
        **keywords: Any,
    ):
        refuse_pyg_options(edge_dim=edge_dim is not None)
        check_pyg_keywords(keywords)
        rates = {"dropout": dropout, "drop": drop, "sampling_dropout": sampling_dropout}
        super().__init__(in_channels, out_channels, heads, concat, negative_slope, add_self_loops, **rates)
        if isinstance(in_channels, (tuple, list)):
            self.lin = None
            self.lin_src, self.lin_dst = (
                new_linear(width, heads * out_channels, False, glorot=True) for width in widths(in_channels)
            )
        else:
            self.lin = new_linear(in_channels, heads * out_channels, False, glorot=True)
        self._add_residual_and_bias(residual, bias)
        self.att_src, self.att_dst = self._new_vectors(), self._new_vectors()
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset(self.att_src, self.att_dst)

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
        """Returns [targets, heads · out_channels], or without `concat` [targets, out_channels].

        Args:
            x: [N, in_channels], dense or sparse. For a bipartite graph it is the pair (sources, targets),
                where targets without features are None.
            edge_index: a `Graph`, for speed, or integers [2, E]. Weights play no part.
            edge_attr: PyG's, for its default only.
            size: the numbers of sources and of targets, where x does not tell.
            return_attention_weights: return (out, (edge_index, coefficients [E, heads])), the added loops
                and this call's dropout included. Only then is anything stored per edge.
            seed: of both kinds of dropout; None draws one from torch's generator.

        >>> conv, edges = gq.nn.GATConv(4, 2), torch.tensor([[0], [1]])
        >>> out, (looped, weights) = conv(torch.ones(2, 4), edges, return_attention_weights=True)
        >>> looped.tolist(), weights.tolist()
        ([[0, 0, 1], [1, 0, 1]], [[0.5], [1.0], [0.5]])
        """
        refuse_pyg_options(edge_attr=edge_attr is not None)
        return gat(self, x, edge_index, size, return_attention_weights, seed)


def gat(conv: Any, x: Any, edges: Any, size: Any, with_weights: bool | None, seed: Seed) -> Any:
    sources, targets, adjacency = both_sides(x, edges, size, seed)
    pattern = (adjacency.looped() if conv.add_self_loops else adjacency).pattern
    draws = draws_for(conv, seed, sources.device)
    inputs = _messages_and_scores(conv, sources, targets, pattern.num_targets)
    if draws.edges is None:
        out = joined(conv, _attend(conv, pattern, inputs, draws), targets)
    else:
        dynamic = _as_dynamic(conv, *inputs)
        out = joined(conv, attended(conv, pattern, *dynamic, draws)[..., :-1], targets)
    if not with_weights:
        return out
    if draws.edges is None:
        weights = attention_weights(pattern, *inputs[1:], conv.negative_slope, draws.coefficients)
    else:
        weights = coefficients(conv, pattern, *dynamic, draws)
    return out, (edge_index_of(pattern), weights)


def _messages_and_scores(conv: Any, sources: Any, targets: Any, count: int) -> tuple[Tensor, Tensor, Tensor]:
    lin = conv.lin
    messages, vectors = transformed(conv.lin_src if lin is None else lin, sources), _block_diagonal(conv)
    source_score, target_score = linear(messages, vectors).chunk(2, dim=-1)
    if targets is None:
        target_score = target_score.new_zeros(count, conv.heads)
    elif targets is not sources or lin is None:
        own = transformed_rows(conv.lin_dst if lin is None else lin, targets, count)
        target_score = linear(own, vectors[conv.heads :])
    elif count < messages.shape[0]:
        target_score = target_score[:count]
    return messages, source_score, target_score


def _block_diagonal(conv: Any) -> Tensor:
    """Both attention vectors as one [2 H, H · D] matrix: a product beats H short sums per node."""
    vectors = tempered(conv, torch.cat([conv.att_src, conv.att_dst])).transpose(1, 2)  # [2, D, H]
    return torch.diag_embed(vectors).permute(0, 2, 3, 1).reshape(2 * conv.heads, -1)


def _attend(conv: Any, pattern: Pattern, inputs: tuple[Tensor, Tensor, Tensor], draws: Draws) -> Tensor:
    """[N, H, D] or [N, samples, H, D]. To the kernel, further samples are further heads."""
    samples = next((tensor.shape[1] for tensor in inputs if tensor.dim() == 3), draws.samples)
    messages, *scores = (for_each_sample(tensor, samples) for tensor in inputs)
    heads = messages.unflatten(-1, (conv.heads, conv.out_channels))
    source_score, target_score = (score.flatten(1) for score in scores)
    out = masked_attention(
        pattern, heads.flatten(1, -2), source_score, target_score, conv.negative_slope, draws.coefficients
    )
    return out.unflatten(1, heads.shape[1:-1])


def _as_dynamic(
    conv: Any, messages: Tensor, source_score: Tensor, target_score: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Only GATv2's kernel drops edges. It is GAT if the scores are a last column, which alone is weighed."""
    heads = messages.unflatten(-1, (conv.heads, conv.out_channels))
    source = torch.cat([heads, source_score.unsqueeze(-1)], dim=-1)
    target, vectors = (
        torch.nn.functional.pad(column.unsqueeze(-1), (conv.out_channels, 0))
        for column in (target_score, messages.new_ones(conv.heads))
    )
    return source.flatten(-2), target.flatten(-2), vectors
