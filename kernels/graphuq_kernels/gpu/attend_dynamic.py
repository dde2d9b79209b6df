"""GATv2's attention, and its gradients.

With raw = source[s, h] + target[t, h], p the softmax of ⟨att[h], leaky_relu(raw)⟩ over the kept edges of t,
and pull = p · (gate · ⟨grad[t], source[s]⟩ − ⟨grad[t], out[t]⟩) times the leaky ReLU's slope in each column:

    out[t]       = Σ_s p · gate · source[s]
    to a target  = att · Σ_s pull
    to a source  = att · Σ_t pull + Σ_t p · gate · grad[t]
    to att       = Σ_t target[t] · Σ_s pull + Σ_s source[s] · Σ_t pull

The forward pass is an online softmax, and reads one row [H, D] per kept edge, which it both scores and sends.
Backward, the targets read that again, and the sources two rows and three numbers per head. Nothing is written
per edge. A score needs all of a head's columns, so a tile holds whole heads: the wider, the fewer edges.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..spec import Csr, Mask
from .draws import Rule, hard_gates, mask_arguments, start_draws
from .launch import ceil_power_of_2, kernel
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
from .tiles import LOWEST, Runs, Strided, Tile, find_lanes, load_rows
from .walk import Sums, find_tasks, merge_sums, new_sums, next_edges, store_sums, walk


class Statistics(NamedTuple):
    """Of each target's softmax, [·, H]."""

    peak: Tensor
    total: Tensor
    expected: Tensor  # ⟨grad, out⟩, which the pass over the targets leaves for that over the sources


def _lay_out_whole_heads(
    csr: Csr, mask: Mask | None, edge_mask: Mask | None, *tensors: Tensor
) -> tuple[Tile, Runs, list[Strided]]:
    tile, runs, views = lay_out_heads(csr, mask or edge_mask, *tensors)
    wider = ceil_power_of_2(runs.chunks)
    rows = max(tile.rows // wider, 1)
    edges = max(tile.rows * tile.edges // (wider * rows), 1)
    tile = tile._replace(rows=rows, edges=edges, columns=tile.columns * wider)
    return tile, runs._replace(chunks=1, parts=runs.parts // runs.chunks), views


@triton.jit
def _score(raw: tl.tensor, att: tl.tensor, slope: tl.tensor, kept: tl.tensor) -> tl.tensor:
    return tl.where(kept, tl.sum(leak(raw, slope, raw) * att, 3, keep_dims=True), LOWEST)


@kernel
def _attend_dynamic(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    source: Strided,
    target: Strided,
    att: tl.tensor,
    slope: tl.float64,
    out: Sums,
    peaks: Sums,
    totals: Sums,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
    edge_rule: Rule,
    edge_stream: tl.int64,
    edge_salt: tl.int64,
    edge_drop: tl.float64,
) -> None:
    DTYPE: tl.constexpr = att.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)
    if edge_rule.seed is not None:
        edge_draws = start_draws(edge_rule, edge_stream, edge_salt, edge_drop, tasks.row)
    weights = tl.load(att + lanes.place, lanes.exists, 0.0)
    own = load_rows(target, tasks.row, tasks.length > 0, lanes, TILE)

    peak = tl.full((TILE.runs, TILE.rows, 1, 1), LOWEST, DTYPE)
    total = tl.full((TILE.runs, TILE.rows, 1, 1), 0, DTYPE)
    mixed = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    done = 0
    while done < tasks.longest:
        _, kept, column = next_edges(csr, tasks, done, TILE)
        if edge_rule.seed is not None:
            kept = kept & (hard_gates(edge_draws, column, lanes.sample, lanes.block, DTYPE) != 0)
        gate = kept.to(DTYPE)
        if rule.seed is not None:
            gate = tl.where(kept, hard_gates(draws, column, lanes.sample, lanes.block, DTYPE), 0.0)
        message = load_rows(source, column, kept, lanes, TILE)
        score = _score(message + own, weights, slope, kept)
        new_peak = tl.maximum(peak, tl.max(score, 2, keep_dims=True))
        decay, weight = exp_below(peak, new_peak), exp_below(score, new_peak)
        peak, total = new_peak, total * decay + tl.sum(weight, 2, keep_dims=True)
        mixed = mixed * decay + tl.sum(weight * gate * message, 2, keep_dims=True)
        done += TILE.edges
    store_softmax(out, peaks, totals, tasks, runs, lanes, mixed, peak, total)


def attend_dynamic(
    csr: Csr,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    slope: float,
    mask: Mask | None,
    edge_mask: Mask | None,
) -> tuple[Tensor, Tensor, Tensor]:
    heads, depth = att.shape
    if heads and not depth:  # no tile would compute the softmax
        source, target, att = (x.new_zeros((*x.shape[:-1], 1)) for x in (source, target, att))
        out, peak, total = attend_dynamic(csr, source, target, att, slope, None, edge_mask)
        return out[:, :, :0].contiguous(), peak, total
    tile, runs, views = _lay_out_whole_heads(csr, mask, edge_mask, source, target)
    results, masks = new_softmax(csr, source, att), (*mask_arguments(mask), *mask_arguments(edge_mask))
    walk(_attend_dynamic, csr, tile, runs, *views, att, slope, *results, *masks)
    return merge_softmax(csr, *results)


@kernel
def _attend_dynamic_backward(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    own_rows: Strided,
    other_rows: Strided,
    grad: Strided,
    out: Strided,
    att: tl.tensor,
    slope: tl.float64,
    statistics: Statistics,
    pulls: Sums,
    to_sent: Sums,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
    edge_rule: Rule,
    edge_stream: tl.int64,
    edge_salt: tl.int64,
    edge_drop: tl.float64,
) -> None:
    """One pass: over the targets if `out` is given, and then over the sources if `to_sent` is."""
    DTYPE: tl.constexpr = att.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)
    if edge_rule.seed is not None:
        edge_draws = start_draws(edge_rule, edge_stream, edge_salt, edge_drop, tasks.row)
    weights = tl.load(att + lanes.place, lanes.exists, 0.0)
    own = load_rows(own_rows, tasks.row, True, lanes, TILE)
    if out is not None:
        peak = load_heads(statistics.peak, tasks.row, True, runs, lanes)
        total = load_heads(statistics.total, tasks.row, True, runs, lanes)
        to_out = load_rows(grad, tasks.row, True, lanes, TILE)
        expected = tl.sum(to_out * load_rows(out, tasks.row, True, lanes, TILE), 3, keep_dims=True)
        slot = tasks.row * count_heads(runs) + lanes.run
        tl.store(statistics.expected + slot, expected, tasks.leads & lanes.run_exists)

    pulled = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    sent = pulled
    done = 0
    while done < tasks.longest:
        _, kept, column = next_edges(csr, tasks, done, TILE)
        if edge_rule.seed is not None:
            kept = kept & (hard_gates(edge_draws, column, lanes.sample, lanes.block, DTYPE) != 0)
        gate = kept.to(DTYPE)
        if rule.seed is not None:
            gate = tl.where(kept, hard_gates(draws, column, lanes.sample, lanes.block, DTYPE), 0.0)
        if out is None:
            peak = load_heads(statistics.peak, column, kept, runs, lanes)
            total = load_heads(statistics.total, column, kept, runs, lanes)
            expected = load_heads(statistics.expected, column, kept, runs, lanes)
            to_out = load_rows(grad, column, gate != 0, lanes, TILE)
        other = load_rows(other_rows, column, kept, lanes, TILE)
        raw = other + own
        # Another kernel found the peak, and may have added a score's terms in another order.
        below = _score(raw, weights, slope, kept) - peak
        share = tl.exp(tl.where(below > 0, 0.0, below)) / tl.where(total == 0, 1.0, total)
        alignment = tl.sum(to_out * (own if out is None else other), 3, keep_dims=True)
        to_score = tl.where(kept, share * (gate * alignment - expected), 0.0)
        pulled += tl.sum(leak(raw, slope, to_score), 2, keep_dims=True)
        if to_sent is not None:
            sent += tl.sum(share * gate * to_out, 2, keep_dims=True)
        done += TILE.edges
    store_sums(pulls, tasks, lanes.width, lanes.place, lanes.exists, pulled)
    if to_sent is not None:
        store_sums(to_sent, tasks, lanes.width, lanes.place, lanes.exists, sent)


def attend_dynamic_backward(
    csr: Csr,
    transpose: Csr,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    slope: float,
    mask: Mask | None,
    edge_mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    if not att.numel():
        return torch.empty_like(source), torch.empty_like(target), torch.empty_like(att)
    tile, runs, (sources, targets, grads, outs) = _lay_out_whole_heads(
        csr, mask, edge_mask, source, target, grad, out
    )
    shared = att, slope, Statistics(peak, total, torch.empty_like(peak))
    on_targets, on_sources, to_sent = (
        new_sums(rows, att, *att.shape) for rows in (csr, transpose, transpose)
    )

    masks = *mask_arguments(mask), *mask_arguments(edge_mask)
    over_targets = targets, sources, grads, outs, *shared, on_targets, None
    walk(_attend_dynamic_backward, csr, tile, runs, *over_targets, *masks)
    masks = *mask_arguments(mask and mask.transpose()), *mask_arguments(edge_mask and edge_mask.transpose())
    over_sources = sources, targets, grads, None, *shared, on_sources, to_sent
    walk(_attend_dynamic_backward, transpose, tile, runs, *over_sources, *masks)

    target_pull, source_pull = merge_sums(csr, on_targets), merge_sums(transpose, on_sources)
    to_att = (target * target_pull).sum(0) + (source * source_pull).sum(0)
    to_source = merge_sums(transpose, to_sent).addcmul_(source_pull, att)
    return to_source.to(source.dtype), target_pull.mul_(att).to(target.dtype), to_att
