"""The attention kernel, from scores to the weighted sum."""

from collections.abc import Iterable

from torch import Tensor

import graphuq as gq

from ..peers import dgl, pyg, tuned
from ..peers.engines import Engine
from .aggregation import OnEdges
from .base import Run, size


class Attention(OnEdges):
    tolerance = 1e-3  # a score within rounding of 0 may take either slope of the leaky ReLU

    def __init__(self, data: gq.Dataset, *, heads: int, width: int, drop: float, backward: bool = False):
        """`width` is that of all heads together."""
        super().__init__(data, backward)
        self.heads, self.drop, self.drops = heads, drop, drop > 0
        shapes = (heads, width // heads), (heads,), (heads,)
        self.x, self.source_score, self.target_score = (
            self.leaf(self.random(self.nodes, *shape)) for shape in shapes
        )
        forward = 4 * len(self.weight) + 8 * self.nodes + size(self.x, *self.leaves)
        self.moved_bytes = 2 * forward + size(*self.leaves) if backward else forward

    def ours(self, seed: int | None) -> Tensor:
        return gq.ops.attend(self.graph, *self.leaves, drop=self.drop, seed=seed)

    def draws(self, peer: str) -> Iterable[Tensor]:
        return [gq.ops.edge_mask(self.graph, drop=self.drop, blocks=self.heads, seed=0)] if self.drop else []

    def tuned(self, engine: Engine) -> Run:
        attend = tuned.Attention(self.edge_index, self.nodes, self.heads, engine)
        return self.passes(engine.finish(attend), *self.leaves, self.drop)

    def dgl(self) -> Run:
        return self.passes(dgl.Attention(self.edge_index, self.nodes), *self.leaves, self.drop)

    def pyg(self) -> Run:
        return self.passes(pyg.attend, self.edge_index, *self.leaves, self.drop)
