"""The layer of GraphSAGE, from "Inductive Representation Learning on Large Graphs"."""

from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_count, check_probability
from ..core.keys import Seed
from ..ops.features import linear
from .layer import GraphLayer, both_sides, check_pyg_keywords, dense, plus
from .linears import Channels, is_plain, new_linear, transformed, transformed_rows, widths, with_bias
from .neighbours import check_aggr, reduced, transforms_first


class SAGEConv(GraphLayer):
    """W₁ · (the neighbours' mean) + b + W₂ · x, equal to PyG's layer and with the same `state_dict`.

    Args:
        in_channels: the width of x, or a pair for sources and targets; −1 takes it from the first call.
        out_channels: the width of the result.
        aggr: "mean", "sum" (or "add") or "max". A node without neighbours gets zeros from each.
        normalize: scale each row of the result to length 1.
        root_weight: whether to learn W₂.
        project: pass the neighbours through a linear map and a ReLU first.
        bias: whether to learn b.
        drop: in training, the probability of dropping each edge. The mean and the maximum are over the
            edges that are kept, and the sum is rescaled.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.SAGEConv(-1, 2, aggr="max")(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])
    """

    def __init__(
        self,
        in_channels: Channels,
        out_channels: int,
        aggr: str = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
        *,
        drop: float = 0.0,
        **keywords: Any,
    ):
        super().__init__()
        check_aggr(aggr)
        check_pyg_keywords(keywords)
        check_count("out_channels", out_channels)
        check_probability("drop", drop)
        self.in_channels, self.out_channels, self.aggr, self.drop = in_channels, out_channels, aggr, drop
        self.normalize, self.root_weight, self.project = normalize, root_weight, project
        sources, targets = widths(in_channels)
        if project and sources == -1:
            raise ValueError("project=True cannot be lazy, as in PyG: give in_channels")
        if project:
            self.lin = new_linear(sources, sources, bias=True)
        self.lin_l = new_linear(sources, out_channels, bias)
        if root_weight:
            self.lin_r = new_linear(targets, out_channels, bias=False)

    def reset_parameters(self) -> None:
        lin: Any
        for lin in self.children():
            lin.reset_parameters()

    def extra_repr(self) -> str:
        return f"{self.in_channels}, {self.out_channels}, aggr={self.aggr}"

    def forward(
        self, x: Any, edge_index: Any, size: tuple[int, int] | None = None, *, seed: Seed = None
    ) -> Tensor:
        """Returns [targets, out_channels].

        Args:
            x: [N, in_channels], dense or sparse. For a bipartite graph it is the pair (sources, targets),
                where targets without features are None.
            edge_index: a `Graph`, for speed, or integers [2, E]. Weights play no part.
            size: the numbers of sources and of targets, where x does not tell.
            seed: of the edge dropout; None draws one from torch's generator.

        >>> users, items = torch.ones(3, 4), torch.ones(2, 6)
        >>> gq.nn.SAGEConv((4, 6), 8)((users, items), torch.tensor([[0, 1, 2], [0, 0, 1]])).shape
        torch.Size([2, 8])
        """
        return sage(self, x, edge_index, size, seed)


def sage(conv: Any, x: Any, edges: Any, size: Any, seed: Seed) -> Tensor:
    sources, targets, adjacency = both_sides(x, edges, size, seed)
    lin = conv.lin_l
    if conv.project:
        sources = transformed(conv.lin, sources).relu()
    if transforms_first(conv, lin, adjacency, sources):
        out = with_bias(lin, reduced(conv, adjacency, linear(sources, lin.weight), seed))
    else:
        out = transformed(lin, reduced(conv, adjacency, dense(sources, lin), seed))
    if conv.root_weight and targets is not None:
        root = transformed_rows(conv.lin_r, targets, out.shape[0])
        out = plus(out if is_plain(lin) else out.clone(), root)  # a hook may have kept it
    return torch.nn.functional.normalize(out, dim=-1) if conv.normalize else out
