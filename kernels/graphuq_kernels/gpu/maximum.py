"""The largest value along each row's kept edges, and its gradient.

    out[r, m, f]  = max x[column, m, f]                          over the kept edges of row r
    to x[s, m, f] = Σ share[t, m, f] where x[s] reaches out[t]   over the kept edges s → t

The forward pass reads one row [samples, F] per kept edge, and the backward pass two. Ties are always counted,
since the count also says that a row kept no edge, by 0, and that it met a NaN, which a GPU's maximum skips.
"""

import triton
import triton.language as tl
from torch import Tensor

from ..spec import Csr, Mask, compute_dtype
from .draws import Rule, hard_gates, mask_arguments, start_draws, with_sample_drops
from .launch import kernel
from .tiles import HEAVY, LOWEST, Runs, Strided, Tile, find_lanes, lay_out, load_rows
from .walk import (
    MERGE_COLUMNS,
    MERGE_PIECES,
    Sums,
    count_cuts,
    find_hub,
    find_tasks,
    load_pieces,
    mean_degree,
    merge_sums,
    new_sums,
    next_edges,
    store_hub,
    store_sums,
    walk,
    walk_hubs,
)


def _lay_out(csr: Csr, mask: Mask | None, *tensors: Tensor) -> tuple[Tile, Runs, list[Strided]]:
    vectors, runs = HEAVY
    if tensors[0].itemsize == 2:  # widened, a vector takes twice the registers
        vectors //= 2
    return lay_out(1 if mask is None else mask.blocks, mean_degree(csr), *tensors, most=(vectors, runs))


@triton.jit
def _raise(peak: tl.tensor, ties: tl.tensor, value: tl.tensor, times: tl.tensor, AXIS: tl.constexpr) -> tuple:
    """The peak and its ties after more values, each of which counts `times`. A NaN stays in the ties."""
    is_nan = value != value
    new_peak = tl.maximum(peak, tl.max(tl.where(is_nan, LOWEST, value), AXIS, keep_dims=True))
    reached = tl.where(is_nan, value, tl.where(value == new_peak, times, 0.0))
    return new_peak, ties * (peak == new_peak).to(ties.dtype) + tl.sum(reached, AXIS, keep_dims=True)


@triton.jit
def _result(peak: tl.tensor, ties: tl.tensor) -> tl.tensor:
    return tl.where(ties > 0, peak, ties)  # or else 0 or NaN, as the ties are


@kernel
def _aggregate_max(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    x: Strided,
    out: Sums,
    all_ties: Sums,
    COUNT_TIES: tl.constexpr,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
) -> None:
    DTYPE: tl.constexpr = out.pieces.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)
        draws = with_sample_drops(draws, rule, lanes.sample, lanes.run_exists)

    peak = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), LOWEST, DTYPE)
    ties = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    done = 0
    while done < tasks.longest:
        _, kept, column = next_edges(csr, tasks, done, TILE)
        if rule.seed is not None:
            kept = kept & (hard_gates(draws, column, lanes.sample, lanes.block, DTYPE) != 0)
        value = tl.where(kept, load_rows(x, column, kept, lanes, TILE), LOWEST)
        peak, ties = _raise(peak, ties, value, kept.to(DTYPE), 2)
        done += TILE.edges
    store_sums(out, tasks, lanes.width, lanes.place, lanes.exists, _result(peak, ties))
    wanted = lanes.exists if COUNT_TIES else lanes.exists & (tasks.piece >= 0)
    store_sums(all_ties, tasks, lanes.width, lanes.place, wanted, ties)


@kernel
def _merge_max(
    offsets: tl.tensor,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    out: Sums,
    all_ties: Sums,
    COUNT_TIES: tl.constexpr,
    width: tl.tensor,
) -> None:
    hub = find_hub(offsets, num_rows, num_cuts)
    if hub.pieces == 0:
        return
    peak = tl.full((MERGE_COLUMNS, 1), LOWEST, tl.float64)
    ties = tl.full((MERGE_COLUMNS, 1), 0, tl.float64)
    done = 0
    while done < hub.pieces:
        times = load_pieces(all_ties, hub, done, width, hub.place, 0.0)
        value = tl.where(times == 0, LOWEST, load_pieces(out, hub, done, width, hub.place, 0.0))
        peak, ties = _raise(peak, ties, value, times, 1)
        done += MERGE_PIECES
    store_hub(out, hub, width, hub.place, True, _result(peak, ties))
    if COUNT_TIES:
        store_hub(all_ties, hub, width, hub.place, True, ties)


def aggregate_max(csr: Csr, x: Tensor, mask: Mask | None, count_ties: bool) -> tuple[Tensor, Tensor]:
    tile, runs, views = _lay_out(csr, mask, x)
    out, dtype = new_sums(csr, x, *x.shape[1:]), compute_dtype(x.dtype)
    shapes = out.rows.shape if count_ties else (0,), (2 * count_cuts(csr), *x.shape[1:])
    ties = Sums(*(x.new_empty(shape, dtype=dtype) for shape in shapes))
    walk(_aggregate_max, csr, tile, runs, *views, out, ties, count_ties, *mask_arguments(mask))
    width = x.shape[1] * x.shape[2]
    walk_hubs(_merge_max, csr, width, out, ties, count_ties, width)
    return out.rows, ties.rows


@kernel
def _max_backward(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    x: Strided,
    out: Strided,
    share: Strided,
    to_x: Sums,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
) -> None:
    DTYPE: tl.constexpr = to_x.pieces.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)
        draws = with_sample_drops(draws, rule, lanes.sample, lanes.run_exists)
    own = load_rows(x, tasks.row, tasks.length > 0, lanes, TILE)

    total = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    done = 0
    while done < tasks.longest:
        _, kept, column = next_edges(csr, tasks, done, TILE)
        if rule.seed is not None:
            kept = kept & (hard_gates(draws, column, lanes.sample, lanes.block, DTYPE) != 0)
        is_below = own < load_rows(out, column, kept, lanes, TILE)
        total += tl.sum(
            tl.where(is_below, 0.0, load_rows(share, column, kept, lanes, TILE)), 2, keep_dims=True
        )
        done += TILE.edges
    store_sums(to_x, tasks, lanes.width, lanes.place, lanes.exists, total)


def max_backward(csr: Csr, x: Tensor, out: Tensor, share: Tensor, mask: Mask | None) -> Tensor:
    tile, runs, views = _lay_out(csr, mask, x, out, share)
    to_x = new_sums(csr, x, *x.shape[1:])
    walk(_max_backward, csr, tile, runs, *views, to_x, *mask_arguments(mask))
    return merge_sums(csr, to_x)
