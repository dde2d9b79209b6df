"""`Tile`: the edges into a range of nodes from one window of sources."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr, Mask

from ..csr import entries_of, rows_of
from ..pattern import group_edges


@dataclass(frozen=True, eq=False)
class Tile:
    """Its rows and its columns count from 0, and these say which nodes they are."""

    csr: Csr
    first_target: int
    first_source: int
    num_sources: int

    @cached_property
    def transposed(self) -> Csr:
        offsets, columns, weights = self.csr[:3]
        starts, targets = group_edges(columns, rows_of(offsets, len(columns)), self.num_sources)
        if weights is not None:
            weights = group_edges(columns, weights.view(torch.int32), self.num_sources)[1].view(weights.dtype)
        return Csr(starts, targets, weights)

    @cached_property
    def unweighted(self) -> Tile:
        return replace(self, csr=self.csr._replace(weights=None))

    def into(self, targets: Tensor) -> Tile:
        """With only the edges of those rows, which are sorted."""
        offsets, columns, weights = self.csr[:3]
        rows, entries = entries_of(offsets, targets)
        starts = torch.searchsorted(rows, torch.arange(len(offsets), dtype=rows.dtype, device=rows.device))
        return replace(self, csr=Csr(starts, columns[entries], None if weights is None else weights[entries]))

    def sources(self) -> Tensor:
        """Those that an edge reads."""
        return self.csr.columns.bincount().nonzero()[:, 0]

    def placed(self, mask: Mask | None) -> Mask | None:
        """The mask that draws for its edges what the whole graph's would."""
        return mask and mask._replace(first_source=self.first_source, first_target=self.first_target)

    def row_sums(self) -> Tensor:
        """Of the weights, float64."""
        offsets, _, weights = self.csr[:3]
        if weights is None or not len(weights):
            return offsets.diff().double()
        return torch.segment_reduce(weights.double(), "sum", offsets=offsets, unsafe=True)


def rows_between(csr: Csr, start: int, stop: int) -> Csr:
    """It shares the edges' memory."""
    offsets = csr.offsets[start : stop + 1]
    edges = slice(int(offsets[0]), int(offsets[-1]))
    return Csr(offsets - edges.start, csr.columns[edges], None if csr.weights is None else csr.weights[edges])


def moved(csr: Csr, device: torch.device) -> Csr:
    offsets, columns, weights = csr[:3]
    return Csr(offsets.to(device), columns.to(device), None if weights is None else weights.to(device))


def without_loops(csr: Csr, first: int) -> tuple[Csr, Csr]:
    """For rows from the node `first` on: the other edges, and the self-loops with columns like their rows."""
    rows = rows_of(csr.offsets, len(csr.columns))
    is_loop = csr.columns == rows + first
    offsets = torch.nn.functional.pad(
        rows[is_loop].bincount(minlength=len(csr.offsets) - 1).cumsum(0), (1, 0)
    )
    others, loops = (None if csr.weights is None else csr.weights[own] for own in (~is_loop, is_loop))
    return Csr(csr.offsets - offsets, csr.columns[~is_loop], others), Csr(offsets, rows[is_loop], loops)


def diagonal(count: int, loops: Csr | None, device: torch.device) -> Csr:
    """As PyG has it: each node's one loop has the last weight given for it, or else 1."""
    offsets, weights = torch.arange(count + 1, device=device), None
    if loops is not None and loops.weights is not None:
        last = torch.where(loops.offsets.diff() > 0, loops.offsets[1:] - 1, -1)
        weights = torch.nn.functional.pad(loops.weights, (0, 1), value=1.0)[last]
    return Csr(offsets, offsets[:-1].int(), weights)
