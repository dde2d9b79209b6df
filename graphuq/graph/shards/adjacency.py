"""A range's edges as layers ask for them: looped, unweighted or normalised.

No form copies an edge. Loops are a tile of their own, and normalising scales the rows before and after a sum.
"""

from __future__ import annotations

from collections.abc import Iterator

import torch
from torch import Tensor

from graphuq_kernels import spec
from graphuq_kernels.spec import Csr

from ..adjacency import Adjacency, inverse_power
from ..csr import rows_of
from ..pattern import Cached, Pattern
from .exchange import RankHalo
from .halo import Halo, Visit
from .tiles import Tile


class ShardPattern(Pattern):
    """It has no edge list. Its counts of edges and loops are the whole graph's."""

    def __init__(self, halo: Halo, is_looped: bool):
        Cached.__init__(self)
        self.halo, self.is_looped, self.device = halo, is_looped, halo.device
        self.num_sources = self.num_targets = halo.count
        self.num_loops = halo.share.total if is_looped else halo.totals.loops
        self.num_edges = halo.totals.edges - halo.totals.loops + self.num_loops

    def looped(self) -> ShardPattern:
        return ShardPattern(self.halo, is_looped=True)

    def tiles(self) -> list[Tile]:
        return [*self.halo.tiles(), *self.halo.loop_tiles(self.is_looped)]

    def drawing(self, share: int) -> Pattern:
        """Edges under the graph's own numbers. Each of a mask's distinct draws is among one rank's alone."""
        halo = self.halo
        assert isinstance(halo, RankHalo)
        incoming = [_ends(tile.csr, tile.first_source, halo.first) for tile in self.tiles()]
        if share == spec.SHARE_EDGE:
            source, target = torch.cat(incoming, 1)
        else:
            outgoing = _ends(halo.outgoing, 0, halo.first).flip(0).to(self.device)
            source, target = torch.cat([outgoing, *incoming], 1)
            owner = source if share == spec.SHARE_SOURCE else source.maximum(target)
            is_own = (owner >= halo.first) & (owner < halo.first + halo.count)
            source, target = source[is_own], target[is_own]
        return Pattern(source, target, halo.share.total, halo.share.total, int((source == target).sum()))


class ShardAdjacency(Adjacency):
    pattern: ShardPattern

    def __init__(
        self,
        pattern: ShardPattern,
        has_weights: bool,
        scales: tuple[Tensor | None, Tensor | None] = (None, None),
    ):
        super().__init__(pattern)
        self.has_weights, self.scales = has_weights, scales  # of the sources and of the targets

    @property
    def is_weighted(self) -> bool:
        return self.has_weights or self.scales[1] is not None

    def visits(self, *rows: Tensor) -> Iterator[Visit]:
        for visit in self.pattern.halo.visits(self.pattern.is_looped, *rows):
            yield visit._replace(tile=self._as_it_weighs(visit.tile))

    def weight(self, dtype: torch.dtype) -> Tensor | None:
        """Only the extremes of the whole graph's, which are what checks ask for."""
        return self.cached("extremes", self._extremes).to(dtype) if self.has_weights else None

    def degree(self) -> Tensor:
        assert self.scales[1] is None
        return sum((self._as_it_weighs(tile).row_sums() for tile in self.pattern.tiles()), torch.tensor(0.0))

    def loop_weight(self, dtype: torch.dtype) -> Tensor:
        weight = torch.zeros(self.pattern.num_targets, dtype=dtype, device=self.device)
        for tile in self.pattern.halo.loop_tiles(self.pattern.is_looped):
            weight += self._as_it_weighs(tile).row_sums()
        for scale in self.scales:
            weight *= 1 if scale is None else scale
        return weight

    def check_no_negative_weight(self) -> None:
        if (extremes := self.weight(torch.float32)) is not None and extremes[0] < 0:
            raise ValueError(
                f"normalising needs edge weights of at least 0, but one is {float(extremes[0]):g}"
            )

    def unweighted(self) -> Adjacency:
        return (
            self.cached("unweighted", lambda: ShardAdjacency(self.pattern, False))
            if self.is_weighted
            else self
        )

    def looped(self) -> Adjacency:
        return self.cached("looped", lambda: ShardAdjacency(self.pattern.looped(), self.has_weights))

    def normalized(self, kind: str, self_loops: bool = True) -> Adjacency:
        def build() -> Adjacency:
            self.check_no_negative_weight()
            base = self.looped() if self_loops else self
            assert isinstance(base, ShardAdjacency)
            scale = inverse_power(base.degree(), 0.5 if kind == "sym" else 1.0).float()
            return ShardAdjacency(base.pattern, base.has_weights, (scale if kind == "sym" else None, scale))

        return self.cached(("normalized", kind, self_loops), build)

    def _as_it_weighs(self, tile: Tile) -> Tile:
        return tile if self.has_weights or tile.csr.weights is None else tile.unweighted

    def _extremes(self) -> Tensor:
        weights = [own for tile in self.pattern.tiles() if (own := tile.csr.weights) is not None and len(own)]
        ends = [torch.stack([-own.min(), own.max()]).cpu() for own in weights] or [
            torch.full((2,), -torch.inf)
        ]
        return self.pattern.halo.share.most(torch.stack(ends).amax(0)) * torch.tensor([-1, 1])


class PrunedShard(ShardAdjacency):
    """The edges of a halo that has fewer, looped and normalised as in the whole graph."""

    def __init__(self, whole: Adjacency, halo: Halo):
        assert isinstance(whole, ShardAdjacency)
        super().__init__(ShardPattern(halo, whole.pattern.is_looped), whole.has_weights, whole.scales)
        self._whole, self._halo = whole, halo

    def looped(self) -> Adjacency:
        return self.cached("looped", lambda: PrunedShard(self._whole.looped(), self._halo))

    def normalized(self, kind: str, self_loops: bool = True) -> Adjacency:
        return self.cached(
            (kind, self_loops), lambda: PrunedShard(self._whole.normalized(kind, self_loops), self._halo)
        )


def _ends(csr: Csr, first_column: int, first_row: int) -> Tensor:
    """int32 [2, E]: the columns and the rows."""
    return torch.stack([csr.columns + first_column, rows_of(csr.offsets, len(csr.columns)) + first_row])
