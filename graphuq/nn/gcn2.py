"""The layer of GCNII, from "Simple and Deep Graph Convolutional Networks"."""

import math
from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_count, check_finite_number, check_probability
from ..core.keys import Seed
from ..ops.features import Features, linear
from .appnp import restarted
from .gcn import normalized, propagated
from .layer import GraphLayer, adjacency_for, check_pyg_keywords, checked_features, dense, plus


class GCN2Conv(GraphLayer):
    """((1 − α) P x + α x₀) · ((1 − β) I + β W), equal to PyG's layer and with the same `state_dict`.

    P is the normalised adjacency, as in `GCNConv`.

    Args:
        channels: the width of x, of x₀ and of the result.
        alpha: α, the share of the initial residual x₀.
        theta, layer: together they give β = log(theta / layer + 1), where the first layer is 1. Else β is 1.
        shared_weights: one W for both terms, or else one for each.
        cached: accepted for PyG's sake and ignored. A `Graph` caches for itself and cannot go stale.
        add_self_loops: before normalising, and only then.
        normalize: weigh the edges by their ends' degrees, or else take them as they are.
        drop: in training, the probability of dropping each normalised edge; the rest are rescaled.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.GCN2Conv(4, alpha=0.1, theta=0.5, layer=1)
    GCN2Conv(4, alpha=0.1, beta=0.405)
    """

    def __init__(
        self,
        channels: int,
        alpha: float,
        theta: float | None = None,
        layer: int | None = None,
        shared_weights: bool = True,
        cached: bool = False,
        add_self_loops: bool = True,
        normalize: bool = True,
        *,
        drop: float = 0.0,
        **keywords: Any,
    ):
        super().__init__()
        check_pyg_keywords(keywords)
        check_count("channels", channels)
        check_finite_number("alpha", alpha)
        check_probability("drop", drop)
        self.channels, self.alpha, self.beta = channels, alpha, mixing_share(theta, layer)
        self.add_self_loops, self.normalize, self.drop = add_self_loops, normalize, drop
        self.weight1 = torch.nn.Parameter(torch.empty(channels, channels))
        self.weight2 = None if shared_weights else torch.nn.Parameter(torch.empty(channels, channels))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        for weight in (self.weight1, self.weight2):
            if weight is not None:
                torch.nn.init.xavier_uniform_(weight)

    def extra_repr(self) -> str:
        return f"{self.channels}, alpha={self.alpha}, beta={self.beta:.3g}"

    def forward(
        self,
        x: Features,
        x_0: Features,
        edge_index: Any,
        edge_weight: Tensor | None = None,
        *,
        seed: Seed = None,
    ) -> Tensor:
        """Returns [N, channels].

        Args:
            x: [N, channels], dense or sparse.
            x_0: the same, from before the first layer. As in PyG, rows past the N-th are ignored.
            edge_index: a `Graph`, for speed, or integers [2, E].
            edge_weight: [E], in place of the graph's own weights.
            seed: of the edge dropout; None draws one from torch's generator.

        >>> x = torch.ones(3, 4)
        >>> gq.nn.GCN2Conv(4, alpha=0.1)(x, x, gq.Graph([[0, 1], [1, 2]])).shape
        torch.Size([3, 4])
        """
        return gcn2(self, x, x_0, edge_index, edge_weight, seed)


def gcn2(conv: Any, x: Features, x_0: Features, edges: Any, edge_weight: Tensor | None, seed: Seed) -> Tensor:
    x, x_0 = dense(checked_features(x, seed), conv), dense(checked_features(x_0, seed), conv)
    for name, given in (("x", x), ("x_0", x_0)):
        if given.shape[-1] != conv.channels:
            raise ValueError(f"{name} has {given.shape[-1]} features, but the layer takes {conv.channels}")
    out = propagated(conv, normalized(conv, adjacency_for(x, edges, edge_weight)), x, seed)
    if x_0.shape[0] < out.shape[0]:
        raise ValueError(f"x_0 has {x_0.shape[0]} rows, but the graph has {out.shape[0]} nodes")
    first, second = with_identity(conv.weight1, conv.beta), conv.weight2
    if second is None:
        return linear(restarted(out, x_0, conv.alpha), first)
    initial = linear(x_0[: out.shape[0]], conv.alpha * with_identity(second, conv.beta))
    return plus(linear(out, (1 - conv.alpha) * first), initial)


def with_identity(weight: Tensor, beta: float) -> Tensor:
    """((1 − β) I + β W)ᵀ: mixing the matrices spares a pass over the nodes."""
    identity = torch.eye(weight.shape[0], dtype=weight.dtype, device=weight.device)
    return identity.lerp(weight.t(), beta)


def mixing_share(theta: float | None, layer: int | None) -> float:
    """β."""
    if theta is None and layer is None:
        return 1.0
    if theta is None or layer is None:
        raise ValueError("theta and layer go together: give both or neither")
    check_count("layer", layer)
    if not 0 <= theta < math.inf:
        raise ValueError(f"theta must be finite and at least 0, not {theta}")
    return math.log(theta / layer + 1)
