"""The attention layer of "How Attentive are Graph Attention Networks?"."""

from typing import Any

from ..core.keys import Seed
from .attention import AttentionLayer, attended, coefficients, draws_for, edge_index_of, joined, tempered
from .layer import both_sides, check_pyg_keywords, refuse_pyg_options
from .linears import Channels, new_linear, transformed, transformed_rows, widths


class GATv2Conv(AttentionLayer):
    """Attention by a · leaky_relu(W₁ x[s] + W₂ x[t]), equal to PyG's layer and with the same `state_dict`.

    Args:
        in_channels: the width of x, or a pair for sources and targets; −1 takes it from the first call.
        out_channels: the width of each head.
        heads: how many attend side by side.
        concat: the heads side by side, or else their mean.
        negative_slope: of the leaky ReLU in the scores.
        dropout: in training, the probability of dropping each attention coefficient.
        add_self_loops: give each node exactly one self-loop.
        edge_dim, fill_value: PyG's, for their defaults only. There are no edge features.
        bias: whether the two maps and the result have one each.
        share_weights: one map for sources and targets.
        residual: add a linear map of each node's own features.
        drop: in training, the probability of dropping each edge before the softmax, for all heads at once.
            The added self-loops stay.
        sampling_dropout: `dropout` under `monte_carlo`, where it should differ.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.GATv2Conv(4, 2, heads=3, drop=0.2)(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]])).shape
    torch.Size([3, 6])
    """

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
        share_weights: bool = False,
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
        (sources, targets), width = widths(in_channels), heads * out_channels
        self.share_weights = share_weights
        self.lin_l = new_linear(sources, width, bias, glorot=True)
        self.lin_r = self.lin_l if share_weights else new_linear(targets, width, bias, glorot=True)
        self.att = self._new_vectors()
        self._add_residual_and_bias(residual, bias)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        self._reset(self.att)

    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: None = None,
        return_attention_weights: bool | None = None,
        *,
        seed: Seed = None,
    ) -> Any:
        """Returns [targets, heads · out_channels], or without `concat` [targets, out_channels].

        Args:
            x: [N, in_channels], dense or sparse. For a bipartite graph it is the pair (sources, targets).
            edge_index: a `Graph`, for speed, or integers [2, E]. Weights play no part.
            edge_attr: PyG's, for its default only.
            return_attention_weights: return (out, (edge_index, coefficients [E, heads])), the added loops
                and this call's dropout included. Only then is anything stored per edge.
            seed: of both kinds of dropout; None draws one from torch's generator.

        >>> users, items = torch.ones(3, 4), torch.ones(2, 6)
        >>> conv = gq.nn.GATv2Conv((4, 6), 8, add_self_loops=False)
        >>> conv((users, items), torch.tensor([[0, 1, 2], [0, 0, 1]])).shape
        torch.Size([2, 8])
        """
        refuse_pyg_options(edge_attr=edge_attr is not None)
        return gatv2(self, x, edge_index, return_attention_weights, seed)


def gatv2(conv: Any, x: Any, edges: Any, with_weights: bool | None, seed: Seed) -> Any:
    if type(x) in (tuple, list) and x[1] is None:
        raise ValueError("GATv2Conv needs the targets' features, as in PyG: give them, or use GATConv")
    sources, targets, adjacency = both_sides(x, edges, None, seed)
    assert targets is not None
    pattern = (adjacency.looped() if conv.add_self_loops else adjacency).pattern
    draws, source = draws_for(conv, seed, sources.device), transformed(conv.lin_l, sources)
    if conv.share_weights and targets is sources:
        target = source[: pattern.num_targets]
    else:
        target = transformed_rows(conv.lin_r, targets, pattern.num_targets)
    inputs = conv, pattern, source, target, tempered(conv, conv.att[0]), draws
    out = joined(conv, attended(*inputs), targets)
    return (out, (edge_index_of(pattern), coefficients(*inputs))) if with_weights else out
