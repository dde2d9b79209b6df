"""What both kinds of attention need around the online softmax of a row's edges."""

import triton
import triton.language as tl
from torch import Tensor

from ..spec import Csr, Mask
from .launch import kernel
from .tiles import HEAVY, LOWEST, Lanes, Runs, Strided, Tile, lay_out
from .walk import (
    MERGE_COLUMNS,
    MERGE_PIECES,
    Sums,
    Tasks,
    find_hub,
    load_pieces,
    mean_degree,
    new_sums,
    store_hub,
    store_sums,
    walk_hubs,
)


def lay_out_heads(csr: Csr, mask: Mask | None, *tensors: Tensor) -> tuple[Tile, Runs, list[Strided]]:
    """One run per head. Each sample has as many as the mask has blocks."""
    heads = tensors[0].shape[1]
    blocks = max(heads, 1) if mask is None else mask.blocks
    rows = (x.unflatten(1, (heads // blocks, blocks)).flatten(2) for x in tensors)
    return lay_out(blocks, mean_degree(csr), *rows, most=HEAVY)


@triton.jit
def count_heads(runs: Runs) -> tl.tensor:
    return runs.samples * runs.blocks


@triton.jit
def load_heads(values: tl.tensor, node: tl.tensor, wanted: tl.tensor, runs: Runs, lanes: Lanes) -> tl.tensor:
    return tl.load(values + node.to(tl.int64) * count_heads(runs) + lanes.run, wanted & lanes.run_exists, 0.0)


@triton.jit
def leak(raw: tl.tensor, slope: tl.tensor, value: tl.tensor) -> tl.tensor:
    """`value` times the slope of the leaky ReLU at `raw`."""
    return tl.where(raw > 0, value, value * tl.full((), slope, value.dtype))


@triton.jit
def exp_below(score: tl.tensor, peak: tl.tensor) -> tl.tensor:
    """exp(score − peak), and 0 while both are −∞."""
    return tl.exp(score - tl.where(peak == LOWEST, 0.0, peak))


def new_softmax(csr: Csr, x: Tensor, like_scores: Tensor) -> tuple[Sums, Sums, Sums]:
    """Room for the results, the peaks and the totals."""
    _, heads, depth = x.shape
    return (
        new_sums(csr, x, heads, depth),
        new_sums(csr, like_scores, heads),
        new_sums(csr, like_scores, heads),
    )


@triton.jit
def store_softmax(
    out: Sums,
    peaks: Sums,
    totals: Sums,
    tasks: Tasks,
    runs: Runs,
    lanes: Lanes,
    mixed: tl.tensor,
    peak: tl.tensor,
    total: tl.tensor,
) -> None:
    """A whole row that kept no edge gets zeros. Pieces stay as they are, until they are merged."""
    divisor = tl.where((total == 0) | (tasks.piece >= 0), 1.0, total)
    store_sums(out, tasks, lanes.width, lanes.place, lanes.exists, mixed / divisor)
    first_chunk = tl.where(lanes.chunk == 0, lanes.run_exists, False)
    peak = tl.where((total == 0) & tasks.whole, 0.0, peak)
    store_sums(peaks, tasks, count_heads(runs), lanes.run, first_chunk, peak)
    store_sums(totals, tasks, count_heads(runs), lanes.run, first_chunk, total)


@kernel
def _merge_softmax(
    offsets: tl.tensor,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    out: Sums,
    peaks: Sums,
    totals: Sums,
    heads: tl.tensor,
    depth: tl.tensor,
) -> None:
    hub = find_hub(offsets, num_rows, num_cuts)
    if hub.pieces == 0:
        return
    head = hub.place // depth
    peak = tl.full((MERGE_COLUMNS, 1), LOWEST, tl.float64)
    total = tl.full((MERGE_COLUMNS, 1), 0, tl.float64)
    mixed = total
    done = 0
    while done < hub.pieces:
        piece_peak = load_pieces(peaks, hub, done, heads, head, LOWEST)
        piece_total = load_pieces(totals, hub, done, heads, head, 0.0)
        piece_mixed = load_pieces(out, hub, done, heads * depth, hub.place, 0.0)
        new_peak = tl.maximum(peak, tl.max(piece_peak, 1, keep_dims=True))
        decay, weight = exp_below(peak, new_peak), exp_below(piece_peak, new_peak)
        peak, total = new_peak, total * decay + tl.sum(weight * piece_total, 1, keep_dims=True)
        mixed = mixed * decay + tl.sum(weight * piece_mixed, 1, keep_dims=True)
        done += MERGE_PIECES
    store_hub(out, hub, heads * depth, hub.place, True, mixed / tl.where(total == 0, 1.0, total))
    store_hub(peaks, hub, heads, head, hub.place % depth == 0, tl.where(total == 0, 0.0, peak))
    store_hub(totals, hub, heads, head, hub.place % depth == 0, total)


def merge_softmax(csr: Csr, out: Sums, peaks: Sums, totals: Sums) -> tuple[Tensor, Tensor, Tensor]:
    """The finished results."""
    _, heads, depth = out.rows.shape
    walk_hubs(_merge_softmax, csr, heads * depth, out, peaks, totals, heads, depth)
    return out.rows, peaks.rows, totals.rows
