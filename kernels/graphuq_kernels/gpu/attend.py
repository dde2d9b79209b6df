"""Graph attention with dropout on the coefficients, and its gradients.

With raw = source_score[s, h] + target_score[t, h], p its leaky ReLU's softmax over the edges of t, and
p′ = p times the leaky ReLU's slope at raw:

    out[t]       = Σ_s p · gate · x[s]
    to x[s]      = Σ_t p · gate · grad[t]
    to a target  = ⟨grad[t], Σ_s p′ · gate · x[s]⟩ − Σ_s p′ · ⟨grad[t], out[t]⟩
    to a source  = ⟨x[s], Σ_t p′ · gate · grad[t]⟩ − Σ_t p′ · ⟨grad[t], out[t]⟩

x, out and grad are [·, H, D], and scores [·, H]. The forward pass is an online softmax; the backward
passes recompute p from its peak and total. Written as above, they take one inner product per node and
none per edge, and they are sums over D: a head wider than a tile is worked in independent chunks.

Each pass reads a row [H, D] per kept edge and head. Per edge and head it reads one score, or four
numbers when it walks the transpose. Nothing is written per edge.
"""

from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..spec import Csr, Mask
from .draws import Rule, hard_gates, mask_arguments, start_draws
from .launch import kernel
from .softmax import (
    count_heads,
    exp_below,
    lay_out_heads,
    leak,
    load_heads,
    merge_softmax,
    new_softmax,
    store_softmax,
)
from .tiles import LOWEST, Lanes, Runs, Strided, find_lanes, load_rows
from .walk import Sums, find_tasks, merge_sums, new_sums, next_edges, store_sums, walk


class Softmax(NamedTuple):
    """What the backward passes recompute p from, each [·, H]."""

    source_score: Tensor
    target_score: Tensor
    peak: Tensor
    total: Tensor


@kernel
def _attend(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    x: Strided,
    source_score: tl.tensor,
    target_score: tl.tensor,
    slope: tl.float64,
    out: Sums,
    peaks: Sums,
    totals: Sums,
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
    own_score = load_heads(target_score, tasks.row, tasks.length > 0, runs, lanes)

    peak = tl.full((TILE.runs, TILE.rows, 1, 1), LOWEST, DTYPE)
    total = tl.full((TILE.runs, TILE.rows, 1, 1), 0, DTYPE)
    mixed = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    done = 0
    while done < tasks.longest:
        _, live, source = next_edges(csr, tasks, done, TILE)
        gate = live.to(DTYPE)
        if rule.seed is not None:
            gate = tl.where(live, hard_gates(draws, source, lanes.sample, lanes.block, DTYPE), 0.0)
        raw = load_heads(source_score, source, live, runs, lanes) + own_score
        score = tl.where(live, leak(raw, slope, raw), LOWEST)
        new_peak = tl.maximum(peak, tl.max(score, 2, keep_dims=True))
        decay, weight = exp_below(peak, new_peak), exp_below(score, new_peak)
        peak, total = new_peak, total * decay + tl.sum(weight, 2, keep_dims=True)
        message = load_rows(x, source, gate != 0, lanes, TILE)
        mixed = mixed * decay + tl.sum(weight * gate * message, 2, keep_dims=True)
        done += TILE.edges

    store_softmax(out, peaks, totals, tasks, runs, lanes, mixed, peak, total)


def attend(
    csr: Csr, x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, mask: Mask | None
) -> tuple[Tensor, Tensor, Tensor]:
    nodes, heads, depth = x.shape
    if heads and not depth:  # no tile would compute the softmax
        out, peak, total = attend(
            csr, x.new_zeros((nodes, heads, 1)), source_score, target_score, slope, None
        )
        return out[:, :, :0].contiguous(), peak, total
    tile, runs, views = lay_out_heads(csr, mask, x)
    results = new_softmax(csr, x, target_score)
    walk(_attend, csr, tile, runs, *views, source_score, target_score, slope, *results, *mask_arguments(mask))
    return merge_softmax(csr, *results)


@triton.jit
def _recompute(
    softmax: Softmax,
    slope: tl.tensor,
    source: tl.tensor,
    target: tl.tensor,
    live: tl.tensor,
    runs: Runs,
    lanes: Lanes,
) -> tuple:
    """p and p′. Whichever end is the task's own is loaded unmasked, and so once per row."""
    if source.shape[2] > 1:
        source_wanted, target_wanted = live, True
    else:
        source_wanted, target_wanted = True, live
    raw = load_heads(softmax.source_score, source, source_wanted, runs, lanes)
    raw += load_heads(softmax.target_score, target, target_wanted, runs, lanes)
    peak = load_heads(softmax.peak, target, target_wanted, runs, lanes)
    total = load_heads(softmax.total, target, target_wanted, runs, lanes)
    exists = live & lanes.run_exists
    share = tl.exp(tl.where(exists, leak(raw, slope, raw) - peak, LOWEST)) / tl.where(exists, total, 1.0)
    return share, leak(raw, slope, share)


@kernel
def _attend_backward(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    own: Strided,
    other: Strided,
    out: Strided,
    softmax: Softmax,
    slope: tl.float64,
    expectations: tl.tensor,
    to_score: Sums,
    to_x: Sums,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
) -> None:
    """One pass: over the targets if `out` is given, and then over the sources if `to_x` is.

    `own` is what belongs to the rows, grad or x, and `other` what belongs to the columns. The first
    pass leaves ⟨grad, out⟩ in `expectations` for the second. Like `to_score`, it is [·, H, chunks].
    """
    DTYPE: tl.constexpr = expectations.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)
    slots, slot = count_heads(runs) * runs.chunks, lanes.run * runs.chunks + lanes.chunk
    if out is not None:
        products = load_rows(own, tasks.row, True, lanes, TILE) * load_rows(out, tasks.row, True, lanes, TILE)
        expected = tl.sum(products, 3, keep_dims=True)
        tl.store(expectations + tasks.row * slots + slot, expected, tasks.leads & lanes.run_exists)

    baseline = tl.full((TILE.runs, TILE.rows, 1, 1), 0, DTYPE)
    by_share = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    by_slope = by_share
    done = 0
    while done < tasks.longest:
        _, live, column = next_edges(csr, tasks, done, TILE)
        gate = live.to(DTYPE)
        if rule.seed is not None:
            gate = tl.where(live, hard_gates(draws, column, lanes.sample, lanes.block, DTYPE), 0.0)
        if out is not None:
            share, sloped = _recompute(softmax, slope, column, tasks.row, live, runs, lanes)
            pull = sloped * expected
        else:
            share, sloped = _recompute(softmax, slope, tasks.row, column, live, runs, lanes)
            pull = sloped * tl.load(
                expectations + column.to(tl.int64) * slots + slot, live & lanes.run_exists, 0.0
            )
        baseline += tl.sum(tl.where(live, pull, 0.0), 2, keep_dims=True)
        message = load_rows(other, column, gate != 0, lanes, TILE)
        by_slope += tl.sum(sloped * gate * message, 2, keep_dims=True)
        if to_x is not None:
            by_share += tl.sum(share * gate * message, 2, keep_dims=True)
        done += TILE.edges

    alignment = tl.sum(by_slope * load_rows(own, tasks.row, tasks.length > 0, lanes, TILE), 3, keep_dims=True)
    store_sums(to_score, tasks, slots, slot, lanes.run_exists, alignment - baseline)
    if to_x is not None:
        store_sums(to_x, tasks, lanes.width, lanes.place, lanes.exists, by_share)


def attend_backward(
    csr: Csr,
    transpose: Csr,
    x: Tensor,
    source_score: Tensor,
    target_score: Tensor,
    slope: float,
    mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    _, heads, depth = x.shape
    if not heads * depth:
        return x.new_empty(x.shape), source_score.new_zeros(source_score.shape), peak.new_zeros(peak.shape)
    tile, runs, (x_rows, grad_rows, out_rows) = lay_out_heads(csr, mask, x, grad, out)
    expectations = peak.new_empty((*peak.shape, runs.chunks))
    shared = Softmax(source_score, target_score, peak, total), slope, expectations

    to_target = new_sums(csr, target_score, heads, runs.chunks)
    over_targets = grad_rows, x_rows, out_rows, *shared, to_target, None
    walk(_attend_backward, csr, tile, runs, *over_targets, *mask_arguments(mask))

    to_source, to_x = (
        new_sums(transpose, source_score, heads, runs.chunks),
        new_sums(transpose, x, heads, depth),
    )
    over_sources = x_rows, grad_rows, None, *shared, to_source, to_x
    walk(_attend_backward, transpose, tile, runs, *over_sources, *mask_arguments(mask and mask.transpose()))

    def add_chunks(chunks: Tensor) -> Tensor:
        return chunks.sum(2) if runs.chunks > 1 else chunks.squeeze(2)

    return (
        merge_sums(transpose, to_x),
        add_chunks(merge_sums(transpose, to_source)),
        add_chunks(merge_sums(csr, to_target)),
    )
