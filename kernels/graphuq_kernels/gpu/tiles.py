"""How a warp is laid over the rows of a tensor [nodes, samples, F].

A row is a sequence of runs, one per (sample, block) or attention head, and an edge has one gate per
run. Every value in a kernel has the four axes

    [runs, rows, edges, columns]

with size 1 on those that it does not depend on, so a gate is never computed along the last.

A program is one warp, and one step of it covers 32 edges. First each thread reads one edge's column
and draws its gates. Then the threads regroup to gather those 32 rows, each taking one vector of up to
128 bits, with up to 16 such loads in flight, or 32 shorter ones. Triton derives both arrangements from
the loads, and where they meet it leans to that of the later one: kernels gather their rows last.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .launch import ceil_div, ceil_power_of_2

VECTOR_BYTES = 16
LOWEST = tl.constexpr(float("-inf"))

# The most (vectors, runs) of one row in a tile, which registers limit. A heavy kernel keeps a second
# accumulator or a softmax.
LIGHT, HEAVY = (16, 8), (8, 4)

# (rows per warp, edges per row and step) from this mean degree up. Short rows share a warp.
STEPS = {24: (1, 32), 12: (2, 16), 0: (4, 8)}


class Tile(NamedTuple):
    """The sizes of the four axes, and the columns in one thread's load. Known at compile time."""

    runs: int
    rows: int
    edges: int
    columns: int
    vector: int


class Runs(NamedTuple):
    """The runs of a row. Lengths and strides count vectors, which shows the compiler their alignment."""

    samples: int
    blocks: int
    length: int
    longer: int  # this many blocks, the first ones, have one column more
    chunks: int  # tiles side by side in one run
    parts: int  # tiles in one row


class Strided(NamedTuple):
    data: Tensor
    row_stride: int
    sample_stride: int


def lay_out(
    blocks: int, degree: float, *tensors: Tensor, most: tuple[int, int] = LIGHT
) -> tuple[Tile, Runs, list[Strided]]:
    """The tiling for tensors [·, samples, F] that one kernel reads, over rows of a mean `degree`."""
    _, samples, width = tensors[0].shape
    tensors = tuple([x if x.stride(2) == 1 or width == 1 else x.contiguous() for x in tensors])
    step = next(step for least, step in STEPS.items() if degree >= least)
    strides = tuple([x.stride()[:2] for x in tensors])
    aligned = not any(x.data_ptr() % VECTOR_BYTES for x in tensors)
    tile, runs, strides = _tiling(samples, width, blocks, tensors[0].itemsize, strides, aligned, step, most)
    return tile, runs, [Strided(x, *own) for x, own in zip(tensors, strides, strict=True)]


@lru_cache(maxsize=1024)
def _tiling(
    samples: int,
    width: int,
    blocks: int,
    itemsize: int,
    strides: tuple[tuple[int, ...], ...],
    aligned: bool,
    step: tuple[int, int],
    most: tuple[int, int],
) -> tuple[Tile, Runs, tuple[tuple[int, ...], ...]]:
    """Also the row and sample strides, in vectors."""
    blocks = max(min(blocks, width), 1)  # the rest are empty
    length, longer = divmod(width, blocks)
    strides = tuple((row, sample if samples > 1 else 0) for row, sample in strides)
    vector = math.gcd(VECTOR_BYTES // itemsize, length, *sum(strides, ())) if aligned and not longer else 1
    most_vectors, most_runs = most
    if vector * itemsize < VECTOR_BYTES:
        most_vectors *= 2  # short vectors leave registers for more

    length //= vector
    longest = length + (longer > 0)
    per_run = min(ceil_power_of_2(longest), most_vectors)
    tile_runs = min(ceil_power_of_2(samples * blocks), most_vectors // per_run, most_runs)
    tile = Tile(tile_runs, *step, per_run * vector, vector)
    chunks = max(ceil_div(longest, per_run), 1)
    runs = Runs(samples, blocks, length, longer, chunks, chunks * ceil_div(samples * blocks, tile.runs))
    return tile, runs, tuple((row // vector, sample // vector) for row, sample in strides)


class Lanes(NamedTuple):
    """The entries of a row that one tile covers."""

    run: tl.tensor
    sample: tl.tensor
    block: tl.tensor
    run_exists: tl.tensor
    chunk: tl.tensor
    feature: tl.tensor
    exists: tl.tensor
    place: tl.tensor  # within a contiguous row
    width: tl.tensor  # of a contiguous row


@triton.jit
def find_lanes(runs: Runs, part: tl.tensor, TILE: tl.constexpr) -> Lanes:
    run = part // runs.chunks * TILE.runs + tl.arange(0, TILE.runs)[:, None, None, None]
    sample, block = (run // runs.blocks).to(tl.int64), run % runs.blocks
    chunk = part % runs.chunks
    within = chunk * TILE.columns + tl.arange(0, TILE.columns)[None, None, None, :]
    feature = (block * runs.length + tl.minimum(block, runs.longer)) * TILE.vector + within
    length = (tl.where(block < runs.longer, 1, 0) + runs.length) * TILE.vector
    features = tl.cast(runs.blocks * runs.length + runs.longer, tl.int64) * TILE.vector
    run_exists = sample < runs.samples
    exists = run_exists & (within < length)
    place = sample * features + feature
    return Lanes(run, sample, block, run_exists, chunk, feature, exists, place, features * runs.samples)


@triton.jit
def widen(value: tl.tensor) -> tl.tensor:
    """To the compute dtype."""
    return value if value.dtype == tl.float64 else value.to(tl.float32)


@triton.jit
def load_rows(x: Strided, row: tl.tensor, wanted: tl.tensor, lanes: Lanes, TILE: tl.constexpr) -> tl.tensor:
    """Rows of `x` in the compute dtype. One that is not wanted is zero, and is not read."""
    first = x.data + (lanes.sample * x.sample_stride * TILE.vector + lanes.feature)
    return widen(tl.load(first + row.to(tl.int64) * x.row_stride * TILE.vector, wanted & lanes.exists, 0.0))
