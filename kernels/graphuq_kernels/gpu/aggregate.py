"""Masked sparse aggregation and its gradients.

    out[r, m, f]   = Σ weight · gate · x[column, m, f]                      over the edges of row r
    a mean         = that / Σ gate
    to the logit   = Σ x[r, m, f] · Σ weight · gate′ · grad[column, m, f]   over the transpose
    to the rate    = that / (drop · (drop − 1))
    to a weight    = Σ gate · grad[row, m, f] · x[column, m, f]             over m and f

Each kernel reads 4 bytes of index and a weight per edge and tile, and one row [samples, F] per edge
that is kept. It writes its result once.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..spec import Csr, Mask, compute_dtype, count_blocks
from .draws import (
    Draws,
    Rule,
    hard_gates,
    mask_arguments,
    relaxed_drop,
    relaxed_gates,
    start_draws,
    with_sample_drops,
)
from .launch import kernel
from .tiles import HEAVY, Lanes, Runs, Strided, find_lanes, lay_out, load_rows
from .walk import (
    Sums,
    count_groups,
    find_hub,
    find_tasks,
    mean_degree,
    merge_sums,
    new_sums,
    next_edges,
    store_hub,
    store_sums,
    sum_pieces,
    walk,
    walk_hubs,
)


@triton.jit
def _gates(
    draws: Draws,
    column: tl.tensor,
    lanes: Lanes,
    temperature: tl.tensor,
    RELAXED: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tl.tensor:
    if RELAXED:
        gate, _ = relaxed_gates(draws, column, lanes.sample, lanes.block, temperature, DTYPE)
    else:
        gate = hard_gates(draws, column, lanes.sample, lanes.block, DTYPE)
    return gate


@triton.jit
def _weighted(csr: Csr, edge: tl.tensor, live: tl.tensor, gate: tl.tensor) -> tl.tensor:
    if csr.weights is not None:
        gate = tl.where(gate != 0, gate * tl.load(csr.weights + edge, live, 0.0), 0.0)
    return gate


def _relaxation(mask: Mask | None) -> tuple[float, bool]:
    temperature = 0.0 if mask is None else float(mask.temperature)
    return temperature, temperature > 0


@kernel
def _aggregate(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    x: Strided,
    out: Sums,
    counts: Sums,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
    temperature: tl.float64,
    RELAXED: tl.constexpr,
) -> None:
    """The sum, or the mean if `counts` is given."""
    DTYPE: tl.constexpr = out.pieces.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)
        draws = with_sample_drops(draws, rule, lanes.sample, lanes.run_exists)

    total = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    count = tl.full((TILE.runs, TILE.rows, 1, 1), 0, DTYPE)
    done = 0
    while done < tasks.longest:
        edge, live, column = next_edges(csr, tasks, done, TILE)
        gate = live.to(DTYPE)
        if rule.seed is not None:
            gate = tl.where(live, _gates(draws, column, lanes, temperature, RELAXED, DTYPE), 0.0)
        if counts is not None:
            count += tl.sum(gate, 2, keep_dims=True)
        factor = _weighted(csr, edge, live, gate)
        total += tl.sum(factor * load_rows(x, column, gate != 0, lanes, TILE), 2, keep_dims=True)
        done += TILE.edges
    if counts is not None:
        first_chunk = tl.where(lanes.chunk == 0, lanes.run_exists, False)
        store_sums(counts, tasks, runs.samples * runs.blocks, lanes.run, first_chunk, count)
        total /= tl.where(tasks.whole & (count > 0), count, 1.0)  # pieces are divided once merged
    store_sums(out, tasks, lanes.width, lanes.place, lanes.exists, total)


def aggregate(csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    tile, runs, views = lay_out(1 if mask is None else mask.blocks, mean_degree(csr), x)
    out = new_sums(csr, x, *x.shape[1:])
    walk(_aggregate, csr, tile, runs, *views, out, None, *mask_arguments(mask), *_relaxation(mask))
    return merge_sums(csr, out)


@kernel
def _merge_means(
    offsets: tl.tensor,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    out: Sums,
    counts: Sums,
    samples: tl.tensor,
    features: tl.tensor,
    blocks: tl.tensor,
) -> None:
    hub = find_hub(offsets, num_rows, num_cuts)
    if hub.pieces == 0:
        return
    # The first `longer` blocks have one column more.
    feature, length, longer = hub.place % features, features // blocks, features % blocks
    block = tl.maximum(feature // (length + 1), (feature - longer) // length)
    run = hub.place // features * blocks + block
    count = sum_pieces(counts, hub, samples * blocks, run)
    total = sum_pieces(out, hub, samples * features, hub.place)
    store_hub(out, hub, samples * features, hub.place, True, total / tl.where(count > 0, count, 1.0))
    store_hub(
        counts, hub, samples * blocks, run, feature == block * length + tl.minimum(block, longer), count
    )


def aggregate_mean(csr: Csr, x: Tensor, mask: Mask | None) -> tuple[Tensor, Tensor]:
    (_, samples, features), blocks = x.shape, count_blocks(mask, x.shape[2])
    tile, runs, views = lay_out(blocks, mean_degree(csr), x)
    out = new_sums(csr, x, samples, features)
    counts = new_sums(csr, out.pieces, samples, blocks)
    if features:
        walk(_aggregate, csr, tile, runs, *views, out, counts, *mask_arguments(mask), 0.0, False)
        walk_hubs(_merge_means, csr, samples * features, out, counts, samples, features, blocks)
    return out.rows, counts.rows


@kernel
def _relaxed_backward(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    grad: Strided,
    x: Strided,
    to_x: Sums,
    to_drop: tl.tensor,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
    temperature: tl.float64,
) -> None:
    DTYPE: tl.constexpr = to_x.pieces.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    lanes = find_lanes(runs, tasks.part, TILE)
    draws = start_draws(rule, stream, salt, drop, tasks.row)

    by_gate = tl.full((TILE.runs, TILE.rows, 1, TILE.columns), 0, DTYPE)
    by_slope = by_gate
    done = 0
    while done < tasks.longest:
        edge, live, column = next_edges(csr, tasks, done, TILE)
        gate, slope = relaxed_gates(draws, column, lanes.sample, lanes.block, temperature, DTYPE)
        factor, slope = _weighted(csr, edge, live, gate), _weighted(csr, edge, live, slope)
        message = load_rows(grad, column, live & (gate != 0), lanes, TILE)
        by_gate += tl.sum(factor * message, 2, keep_dims=True)
        by_slope += tl.sum(slope * message, 2, keep_dims=True)
        done += TILE.edges
    store_sums(to_x, tasks, lanes.width, lanes.place, lanes.exists, by_gate)
    own = load_rows(x, tasks.row, tasks.length > 0, lanes, TILE)
    to_logit, rate = tl.sum((by_slope * own).to(tl.float64)), relaxed_drop(draws)
    tl.store(to_drop + tl.program_id(0), to_logit / (rate * (rate - 1)))


def relaxed_backward(csr: Csr, grad: Tensor, x: Tensor, mask: Mask) -> tuple[Tensor, Tensor]:
    tile, runs, views = lay_out(mask.blocks, mean_degree(csr), grad, x, most=HEAVY)
    to_x = new_sums(csr, grad, *grad.shape[1:])
    to_drop = grad.new_empty(count_groups(csr, tile) * runs.parts, dtype=torch.float64)  # one per program
    walk(_relaxed_backward, csr, tile, runs, *views, to_x, to_drop, *mask_arguments(mask), mask.temperature)
    return merge_sums(csr, to_x), to_drop.sum()


@kernel
def _weight_gradient(
    csr: Csr,
    num_rows: tl.int64,
    num_cuts: tl.int64,
    runs: Runs,
    TILE: tl.constexpr,
    x: Strided,
    grad: Strided,
    out: tl.tensor,
    rule: Rule,
    stream: tl.int64,
    salt: tl.int64,
    drop: tl.float64,
    temperature: tl.float64,
    RELAXED: tl.constexpr,
) -> None:
    DTYPE: tl.constexpr = out.dtype.element_ty
    tasks = find_tasks(csr, num_rows, num_cuts, TILE)
    if rule.seed is not None:
        draws = start_draws(rule, stream, salt, drop, tasks.row)

    done = 0
    while done < tasks.longest:
        edge, live, column = next_edges(csr, tasks, done, TILE)
        total = tl.full((TILE.runs, TILE.rows, TILE.edges, 1), 0, DTYPE)
        part = 0
        while part < runs.parts:
            lanes = find_lanes(runs, part, TILE)
            gate = live.to(DTYPE)
            if rule.seed is not None:
                drawing = with_sample_drops(draws, rule, lanes.sample, lanes.run_exists)
                gate = tl.where(live, _gates(drawing, column, lanes, temperature, RELAXED, DTYPE), 0.0)
            own = load_rows(grad, tasks.row, tasks.length > 0, lanes, TILE)
            products = own * load_rows(x, column, gate != 0, lanes, TILE)
            total += tl.where(gate != 0, gate * tl.sum(products, 3, keep_dims=True), 0.0)
            part += 1
        tl.store(out + edge, tl.sum(total, 0, keep_dims=True), live)
        done += TILE.edges


def weight_gradient(csr: Csr, grad: Tensor, x: Tensor, mask: Mask | None) -> Tensor:
    tile, runs, views = lay_out(1 if mask is None else mask.blocks, mean_degree(csr), x, grad)
    out = x.new_empty(csr.columns.shape, dtype=compute_dtype(x.dtype))
    walk(_weight_gradient, csr, tile, runs, *views, out, *mask_arguments(mask), *_relaxation(mask), parts=1)
    return out
