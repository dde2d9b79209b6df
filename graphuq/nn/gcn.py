"""The graph convolution of "Semi-Supervised Classification with Graph Convolutional Networks"."""

from typing import Any

from torch import Tensor

from ..core.checks import check_probability
from ..core.keys import Seed, as_key
from ..ops.aggregation import masked_product
from ..ops.features import Features, linear
from ..ops.samples import for_each_sample
from .layer import GraphLayer, refuse_pyg_options


class GCNConv(GraphLayer):
    """D^-½ (A + I) D^-½ · x · Wᵀ + b, equal to PyG's layer and with the same `state_dict`.

    Args:
        drop: in training, the probability of dropping each normalised edge; the rest are rescaled.
        add_self_loops: by default, whenever the layer normalises.
        improved: PyG's, for its default only.
        cached: accepted for PyG's sake and ignored. A `Graph` caches for itself and cannot go stale.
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
    ):
        refuse_pyg_options(improved=improved)
        super().__init__(in_channels, out_channels, out_channels, out_channels if bias else None)
        check_probability("drop", drop)
        self.drop, self.normalize = drop, normalize
        self.add_self_loops = normalize if add_self_loops is None else add_self_loops
        self.reset_parameters()

    def forward(
        self, x: Features, edge_index: Any, edge_weight: Tensor | None = None, *, seed: Seed = None
    ) -> Tensor:
        """`x` is [N, in_channels], dense or sparse. `edge_index` is a `Graph`, for speed, or [2, E]."""
        x, adjacency = self._inputs(x, edge_index, edge_weight, seed)
        if self.normalize:
            adjacency = adjacency.normalized("sym", self.add_self_loops)
        elif self.add_self_loops:
            adjacency = adjacency.looped()
        messages, mask = linear(x, self.lin.weight), None
        if self.training and self.drop > 0:
            key = as_key(seed, x.device)
            messages, mask = for_each_sample(messages, key.samples), key.mask(self.drop, rescale=True)
        return self._biased(masked_product(adjacency, messages, mask), is_saved=False)
