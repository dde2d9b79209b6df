"""How the edges of a CSR are shared among programs, and how the pieces of a hub are put together.

Cut k lies before edge (k + 1) · PIECE_EDGES. A hub, which is a row longer than PIECE_EDGES, is split
at the cuts inside it. There is one task per cut and one per row, so no plan is needed:

    cut k    finds its row by binary search; in a hub, sums up to the next cut, into piece 2k + 1
    a hub    sums up to its first cut k, into piece 2k
    a row    sums all its edges, into the result

Cuts come first in the grid, so that the longest tasks start first. A second kernel then adds each
hub's pieces in float64, in a fixed order. Pieces take 2 / PIECE_EDGES of a row of memory per edge.
Where the CSR promises that it has no hub, there are no cuts, no pieces and no second kernel.
"""

import math
from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .. import spec
from ..spec import Csr, compute_dtype
from .launch import ceil_div, kernel, launch
from .tiles import Runs, Tile

PIECE_EDGES = tl.constexpr(spec.PIECE_EDGES)
MERGE_PIECES = tl.constexpr(4)  # with 8, the float64 exponentials of a softmax fill the registers
MERGE_COLUMNS = tl.constexpr(32)


def count_rows(csr: Csr) -> int:
    return csr.offsets.numel() - 1


def count_cuts(csr: Csr) -> int:
    return max(csr.columns.numel() - 1, 0) // spec.PIECE_EDGES if csr.hubs else 0


def mean_degree(csr: Csr) -> float:
    return csr.columns.numel() / max(count_rows(csr), 1)


def count_groups(csr: Csr, tile: Tile) -> int:
    """The programs that cover all tasks once."""
    return ceil_div(count_cuts(csr), tile.rows) + ceil_div(count_rows(csr), tile.rows)


class Sums(NamedTuple):
    """A result with one row per row of a CSR, and room for the pieces of its hubs."""

    rows: Tensor
    pieces: tl.tensor  # in the compute dtype; like any Tensor, it reaches a kernel as a pointer


def new_sums(csr: Csr, like: Tensor, *shape: int) -> Sums:
    rows, dtype = like.new_empty((count_rows(csr), *shape)), compute_dtype(like.dtype)
    if not csr.hubs and dtype == like.dtype:
        return Sums(rows, rows)  # no piece is stored, and the host is spared an allocation
    return Sums(rows, like.new_empty((2 * count_cuts(csr), *shape), dtype=dtype))


class Tasks(NamedTuple):
    """A program's tasks, along the axis of rows. An idle one has no edges, and stores nothing."""

    row: tl.tensor  # valid even if idle
    start: tl.tensor
    length: tl.tensor
    leads: tl.tensor  # true for one task of each row
    whole: tl.tensor  # the task is all of its row
    piece: tl.tensor  # or −1
    longest: tl.tensor  # a scalar
    part: tl.tensor  # a scalar: which tile of the rows


@triton.jit
def _find_row(offsets: tl.tensor, num_rows: tl.tensor, edge: tl.tensor) -> tl.tensor:
    """The last row that starts at or before `edge`."""
    row = edge * 0
    span = num_rows
    while span > 1:
        middle = row + span // 2
        row = tl.where(tl.load(offsets + middle) <= edge, middle, row)
        span -= span // 2
    return row


@triton.jit
def find_tasks(csr: Csr, num_rows: tl.tensor, num_cuts: tl.tensor, TILE: tl.constexpr) -> Tasks:
    cut_groups = ((num_cuts + TILE.rows - 1) // TILE.rows).to(tl.int32)
    groups = cut_groups + ((num_rows + TILE.rows - 1) // TILE.rows).to(tl.int32)
    # One part of all rows, then the next: the slice of x in use has a chance to stay in cache.
    part, group = tl.program_id(0) // groups, tl.program_id(0) % groups
    at_cut = group < cut_groups
    index = tl.where(at_cut, group, group - cut_groups).to(tl.int64) * TILE.rows
    index += tl.arange(0, TILE.rows)[None, :, None, None]

    cut = (index + 1) * PIECE_EDGES
    row = tl.minimum(index, num_rows - 1)
    if at_cut:
        row = _find_row(csr.offsets, num_rows, cut)
    first, end = tl.load(csr.offsets + row), tl.load(csr.offsets + row + 1)
    is_hub = end - first > PIECE_EDGES
    leads = index < tl.where(at_cut, 0, num_rows)
    busy = tl.where(at_cut, is_hub & (first < cut) & (cut < end), leads)

    start = tl.where(at_cut, cut, first)
    next_cut = start // PIECE_EDGES
    stop = tl.where(is_hub, tl.minimum(end, (next_cut + 1) * PIECE_EDGES), end)
    length = tl.where(busy, stop - start, 0).to(tl.int32)
    piece = tl.where(busy & is_hub, tl.where(at_cut, 2 * index + 1, 2 * next_cut), -1)
    return Tasks(row, start, length, leads, leads & (piece < 0), piece, tl.max(length), part)


@triton.jit
def next_edges(csr: Csr, tasks: Tasks, done: tl.tensor, TILE: tl.constexpr) -> tuple:
    """The edges of one step, whether they exist, and their columns."""
    rank = done + tl.arange(0, TILE.edges)[None, None, :, None]
    edge, live = tasks.start + rank, rank < tasks.length
    return edge, live, tl.load(csr.columns + edge, live, 0)


@triton.jit
def store_sums(
    sums: Sums, tasks: Tasks, width: tl.tensor, place: tl.tensor, exists: tl.tensor, value: tl.tensor
) -> None:
    tl.store(sums.rows + tasks.row * width + place, value, exists & tasks.whole)
    tl.store(sums.pieces + tasks.piece * width + place, value, exists & (tasks.piece >= 0))


def walk(function: Any, csr: Csr, tile: Tile, runs: Runs, *arguments: Any, parts: int | None = None) -> None:
    """Runs a kernel over all tasks, once for each part of a row."""
    programs = count_groups(csr, tile) * (runs.parts if parts is None else parts)
    # Without the hints, which are for the host. Triton 3.6 cannot interpret a bool in a tuple.
    edges = Csr._make((*csr[:3], None, None))
    launch(function, programs, csr.offsets, edges, count_rows(csr), count_cuts(csr), runs, tile, *arguments)


class Hub(NamedTuple):
    """What one program of a merge puts together."""

    row: tl.tensor
    cut: tl.tensor  # the first inside the row
    pieces: tl.tensor  # 0 if this program has nothing to do
    place: tl.tensor  # [MERGE_COLUMNS, 1]


@triton.jit
def find_hub(offsets: tl.tensor, num_rows: tl.tensor, num_cuts: tl.tensor) -> Hub:
    program = tl.program_id(0).to(tl.int64)
    cut = program % num_cuts
    row = _find_row(offsets, num_rows, (cut + 1) * PIECE_EDGES)
    first, end = tl.load(offsets + row), tl.load(offsets + row + 1)
    merges = (end - first > PIECE_EDGES) & (first // PIECE_EDGES == cut)
    place = program // num_cuts * MERGE_COLUMNS + tl.arange(0, MERGE_COLUMNS)[:, None]
    return Hub(row, cut, tl.where(merges, (end - 1) // PIECE_EDGES - cut + 1, 0).to(tl.int32), place)


@triton.jit
def load_pieces(
    sums: Sums, hub: Hub, done: tl.tensor, width: tl.tensor, place: tl.tensor, OTHER: tl.constexpr
) -> tl.tensor:
    """The next of a hub's pieces, float64 [MERGE_COLUMNS, MERGE_PIECES]."""
    rank = done + tl.arange(0, MERGE_PIECES)[None, :]
    piece = 2 * hub.cut + tl.maximum(2 * rank - 1, 0)
    exists = (rank < hub.pieces) & (place < width)
    return tl.load(sums.pieces + piece * width + place, exists, OTHER).to(tl.float64)


@triton.jit
def sum_pieces(sums: Sums, hub: Hub, width: tl.tensor, place: tl.tensor) -> tl.tensor:
    total = tl.full((MERGE_COLUMNS, 1), 0, tl.float64)
    done = 0
    while done < hub.pieces:
        total += tl.sum(load_pieces(sums, hub, done, width, place, 0.0), 1, keep_dims=True)
        done += MERGE_PIECES
    return total


@triton.jit
def store_hub(
    sums: Sums, hub: Hub, width: tl.tensor, place: tl.tensor, wanted: tl.tensor, value: tl.tensor
) -> None:
    value = value.to(sums.pieces.dtype.element_ty)
    tl.store(sums.rows + hub.row * width + place, value, wanted & (place < width))


def walk_hubs(function: Any, csr: Csr, width: int, *arguments: Any) -> None:
    """Runs a kernel that merges pieces of `width` entries."""
    programs = count_cuts(csr) * ceil_div(width, MERGE_COLUMNS.value)
    launch(function, programs, csr.offsets, csr.offsets, count_rows(csr), count_cuts(csr), *arguments)


@kernel
def _merge_sums(
    offsets: tl.tensor, num_rows: tl.int64, num_cuts: tl.int64, sums: Sums, width: tl.tensor
) -> None:
    hub = find_hub(offsets, num_rows, num_cuts)
    if hub.pieces == 0:
        return
    store_hub(sums, hub, width, hub.place, True, sum_pieces(sums, hub, width, hub.place))


def merge_sums(csr: Csr, sums: Sums) -> Tensor:
    """The finished result."""
    if csr.hubs:
        width = math.prod(sums.rows.shape[1:])
        walk_hubs(_merge_sums, csr, width, sums, width)
    return sums.rows
