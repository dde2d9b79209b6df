"""What a range of nodes knows of its edges, and how the rows at their other ends come to it."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr

from ...core.share import Share
from .tiles import Tile, diagonal, moved, without_loops


class Totals(NamedTuple):
    """Of the whole graph. Whatever they decide, every range decides alike."""

    edges: int
    loops: int
    is_weighted: bool


class Visit(NamedTuple):
    tile: Tile
    rows: Sequence[Tensor]  # of its window's sources. Those that no edge reads hold any finite value
    round: int | None = None  # in which they came from another rank


class Halo(ABC):
    def __init__(self, share: Share, first: int, count: int, totals: Totals, device: torch.device):
        self.share, self.first, self.count, self.totals, self.device = share, first, count, totals, device
        self.is_weighted = totals.is_weighted
        self._loops: Csr | None = None

    @abstractmethod
    def tiles(self) -> list[Tile]:
        """Of every edge but the self-loops."""

    @abstractmethod
    def visits(self, is_looped: bool, *rows: Tensor) -> Iterator[Visit]:
        """Each tile with its sources' rows, given this range's own."""

    def once(self, compute: Callable[[], Tensor], *rows: Tensor) -> Tensor:
        """`compute`, which visits the tiles with these rows."""
        return compute()

    def returned(self, gradients: Iterable[Visit]) -> Sequence[Tensor]:
        """From gradients to each window's rows, to their sums at this range's own."""
        raise NotImplementedError("ranges of one process only predict")

    def loop_tiles(self, is_looped: bool) -> list[Tile]:
        """One loop for each node, or else those that the graph has."""
        return [self._diagonal] if is_looped else self._given_loops

    def _take_loops(self, csr: Csr) -> Csr:
        """Returns the other edges."""
        if self.totals.loops:
            csr, loops = without_loops(csr, self.first)
            self._loops = moved(loops, self.device)
        return csr

    @cached_property
    def _diagonal(self) -> Tile:
        return Tile(diagonal(self.count, self._loops, self.device), self.first, self.first, self.count)

    @cached_property
    def _given_loops(self) -> list[Tile]:
        return [] if self._loops is None else [Tile(self._loops, self.first, self.first, self.count)]
