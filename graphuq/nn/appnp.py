"""The propagation of "Predict then Propagate: Graph Neural Networks meet Personalized PageRank"."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..core.checks import check_count, check_finite_number, check_probability
from ..core.keys import Key, Seed, as_key
from ..graph.adjacency import Adjacency
from ..ops.aggregation import masked_product
from ..ops.features import Features
from ..ops.samples import for_each_sample
from .gcn import normalized
from .layer import GraphLayer, adjacency_for, alike, check_pyg_keywords, checked_features, dense


class APPNP(GraphLayer):
    """K steps of h ← (1 − α) P h + α x from h = x, equal to PyG's layer. It has no weight.

    P is the normalised adjacency, as in `GCNConv`.

    Args:
        K: the number of steps.
        alpha: α, the probability of a restart.
        dropout: PyG's edge dropout, which compounds: each step drops this share of the edges still left.
        cached: accepted for PyG's sake and ignored. A `Graph` caches for itself and cannot go stale.
        add_self_loops: before normalising, and only then.
        normalize: weigh the edges by their ends' degrees, or else take them as they are.
        drop: in training, the probability of dropping each normalised edge, drawn anew for each step, so
            that the mean is the result without it. Beside `dropout`, each step draws at their joint rate.
        **keywords: those of PyG's `MessagePassing`, for their defaults only.

    >>> gq.nn.APPNP(K=1, alpha=0.5)(torch.tensor([[4.0], [0.0]]), gq.Graph([[0, 1], [1, 0]]))
    tensor([[3.0000], [1.0000]])
    """

    def __init__(
        self,
        K: int,
        alpha: float,
        dropout: float = 0.0,
        cached: bool = False,
        add_self_loops: bool = True,
        normalize: bool = True,
        *,
        drop: float = 0.0,
        **keywords: Any,
    ):
        super().__init__()
        check_pyg_keywords(keywords)
        check_count("K", K, least=0)
        check_finite_number("alpha", alpha)
        check_probability("dropout", dropout)
        check_probability("drop", drop)
        self.K, self.alpha, self.dropout, self.drop = K, alpha, dropout, drop
        self.add_self_loops, self.normalize = add_self_loops, normalize

    def reset_parameters(self) -> None:
        pass

    def extra_repr(self) -> str:
        return f"K={self.K}, alpha={self.alpha}"

    def forward(
        self, x: Features, edge_index: Any, edge_weight: Tensor | None = None, *, seed: Seed = None
    ) -> Tensor:
        """Returns [N, F].

        Args:
            x: [N, F], dense or sparse.
            edge_index: a `Graph`, for speed, or integers [2, E].
            edge_weight: [E], in place of the graph's own weights.
            seed: of the edge dropout; None draws one from torch's generator.

        >>> gq.nn.APPNP(10, 0.1, drop=0.2)(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]]), seed=0).shape
        torch.Size([3, 4])
        """
        return appnp(self, x, edge_index, edge_weight, seed)


def appnp(conv: Any, x: Features, edges: Any, edge_weight: Tensor | None, seed: Seed) -> Tensor:
    """`edges` may be a list with a mini-batch's block for each step."""
    out = x = dense(checked_features(x, seed), conv)
    if isinstance(edges, (list, tuple)) and edges and isinstance(edges[0], Adjacency):
        steps = [normalized(conv, block) for block in edges]
    else:
        steps = [normalized(conv, adjacency_for(x, edges, edge_weight))] * conv.K
    key = as_key(seed, x.device) if conv.training and (conv.drop > 0 or conv.dropout > 0) else None
    for step, adjacency in zip(range(conv.K), steps, strict=True):
        if key is None:
            out = masked_product(adjacency, out, None)
        else:
            out = masked_product(adjacency, for_each_sample(out, key.samples), _mask(conv, key, step))
        out = restarted(out, x, conv.alpha)
    return out


def _mask(conv: Any, key: Key, step: int) -> Mask:
    """Under one key, a higher rate drops what a lower one did and more, which is how `dropout` compounds."""
    drop = conv.drop + (1 - conv.drop) * (1 - (1 - conv.dropout) ** (step + 1))
    return (key.child(step) if conv.drop > 0 else key).mask(drop, rescale=True)


def restarted(out: Tensor, initial: Tensor, alpha: float) -> Tensor:
    """(1 − α) · out + α · initial's first rows."""
    out, initial = alike(out, initial if initial.shape[0] == out.shape[0] else initial[: out.shape[0]])
    dtype = torch.promote_types(out.dtype, initial.dtype)
    return torch.lerp(out.to(dtype), initial.to(dtype), alpha)
