"""A rank's halo. The ranks form a ring, and in each round every one gets a window of rows from one other.

Only the rows that an edge reads travel, and the next round's do so while the present tile is worked on.
Gradients go back the same way.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from graphuq_kernels.spec import Csr

from ...core.scratch import large_empty
from ...core.share import Share
from .halo import Halo, Totals, Visit
from .tiles import Tile, moved

# Each window costs a pass over the rank's own rows, so they are as few as memory allows.
MOST_ROWS = 1 << 22  # of a window: 1 GB at a width of 64
_FEWEST_WINDOWS = 2  # of a rank's nodes


class Round(NamedTuple):
    tile: Tile
    owner: int  # of the tile's sources
    needed: Tensor  # which of them an edge reads
    reader: int  # the rank that this one serves meanwhile
    wanted: Tensor  # the rows that it needs


class RankHalo(Halo):
    sent = 0  # bytes, so far

    def __init__(self, share: Share, csr: Csr, totals: Totals, device: torch.device, outgoing: Csr):
        """`csr` and `outgoing` have this rank's edges, on the CPU and with the graph's own numbers."""
        super().__init__(share, share.first, share.end - share.first, totals, device)
        self.outgoing = outgoing
        (rank, size), per_rank = share.ranks, max(_FEWEST_WINDOWS, math.ceil(share.largest / MOST_ROWS))
        self.window = math.ceil(share.largest / per_rank)
        # Its own nodes are one window. With that taken out, `cut` has `per_rank` for each of the others.
        starts = [
            min(first + turn * self.window, end) if owner != rank else first
            for owner, (first, end) in enumerate(pairwise(share.bounds))
            for turn in range(per_rank if owner != rank else 1)
        ]
        cut = self._cut(self._take_loops(csr), [*starts, share.total])
        self._own = cut.pop(rank * per_rank)[0]
        self._rounds: list[Round] = []
        for distance in range(1, size):
            owner, reader = (rank + distance) % size, (rank - distance) % size
            for turn in range(per_rank):
                tile, needed = cut[(owner - (owner > rank)) * per_rank + turn]
                self._add_round(tile, owner, needed.to(device), reader)

    def count_edges_into(self, targets: Tensor) -> int:
        """In all ranks."""
        counts = (tile.csr.offsets[targets + 1] - tile.csr.offsets[targets] for tile in self.tiles())
        return self.share.count(sum(int(own.sum()) for own in counts))

    def into(self, targets: Tensor) -> tuple[RankHalo, Tensor]:
        """The halo of just the edges into these nodes, and which of this rank's nodes any rank then reads."""
        pruned = copy.copy(self)
        pruned._own, pruned._rounds = self._own.into(targets), []
        for tile, owner, _, reader, _ in self._rounds:
            pruned._add_round(fewer := tile.into(targets), owner, fewer.sources(), reader)
        is_read = torch.zeros(self.count, dtype=torch.bool, device=targets.device)
        for rows in (targets, pruned._own.sources(), *(own.wanted for own in pruned._rounds)):
            is_read[rows] = True
        return pruned, is_read.nonzero()[:, 0]

    def tiles(self) -> list[Tile]:
        return [self._own, *(own.tile for own in self._rounds)]

    def visits(self, is_looped: bool, *rows: Tensor) -> Iterator[Visit]:
        """Without rows, nothing travels."""

        def request(index: int) -> list[Callable[[], Tensor]]:
            if index == len(self._rounds):
                return []
            own = self._rounds[index]
            return [self._swap(_picked(x, own.wanted), own.reader, len(own.needed), own.owner) for x in rows]

        coming = request(0)
        for tile in (self._own, *self.loop_tiles(is_looped)):
            yield Visit(tile, rows)
        windows = [large_empty(x, self.window).zero_() for x in rows if self._rounds]
        for index, own in enumerate(self._rounds):
            for window in windows:
                window.index_copy_(0, own.needed, coming.pop(0)())
            coming = request(index + 1)
            yield Visit(own.tile, [window[: own.tile.num_sources] for window in windows], index)

    def returned(self, gradients: Iterable[Visit]) -> Sequence[Tensor]:
        sums: Sequence[Tensor] = ()
        coming, places = list[Callable[[], Tensor]](), torch.empty(0)

        def receive() -> None:
            for total, arrival in zip(sums, coming, strict=False):
                total.index_add_(0, places, arrival())
            coming.clear()

        for _, rows, index in gradients:
            if index is None:
                sums = [total.add_(more) for total, more in zip(sums, rows, strict=True)] if sums else rows
                continue
            receive()
            own = self._rounds[index]
            coming += [
                self._swap(_picked(x, own.needed), own.owner, len(own.wanted), own.reader) for x in rows
            ]
            places = own.wanted
        receive()
        return sums

    @cached_property
    def out_degrees(self) -> Tensor:
        return self.outgoing.offsets.diff()

    def _add_round(self, tile: Tile, owner: int, needed: Tensor, reader: int) -> None:
        """Tells the owner which rows to send, unless no rank needs any."""
        if any(counts := self.share.ranks.gathered(len(needed))):
            rows = needed + (tile.first_source - self.share.bounds[owner])
            self._rounds.append(
                Round(tile, owner, needed, reader, self._swap(rows, owner, counts[reader], reader)())
            )

    def _swap(self, rows: Tensor, receiver: int, count: int, sender: int) -> Callable[[], Tensor]:
        """Starts to send rows to one rank and to receive `count` from another. The result waits for them."""
        ranks, arriving = range(self.share.ranks.size), large_empty(rows, count)
        splits = (
            [count * (rank == sender) for rank in ranks],
            [len(rows) * (rank == receiver) for rank in ranks],
        )
        work = dist.all_to_all_single(arriving, rows, *splits, async_op=True)
        self.sent += rows.nbytes

        def arrival() -> Tensor:
            work.wait()
            return arriving

        return arrival

    def _cut(self, csr: Csr, starts: list[int]) -> list[tuple[Tile, Tensor]]:
        """Each window's tile, and the sources that it reads."""
        from ._cutting import cut  # imports numba

        weights = np.empty(0, np.float32) if csr.weights is None else csr.weights.numpy()
        offsets, columns, own_weights, is_source = map(
            torch.from_numpy, cut(csr.offsets.numpy(), csr.columns.numpy(), weights, np.array(starts))
        )
        counts = offsets[:, -1].tolist()
        each_weights = [None] * len(counts) if csr.weights is None else own_weights.split(counts)
        parts = zip(offsets, columns.split(counts), each_weights, strict=True)
        return [
            (
                Tile(moved(Csr(*part), self.device), self.first, first, end - first),
                is_source[first:end].nonzero()[:, 0],
            )
            for part, (first, end) in zip(parts, pairwise(starts), strict=True)
        ]


def _picked(x: Tensor, rows: Tensor) -> Tensor:
    return torch.index_select(x, 0, rows, out=large_empty(x, len(rows)))
