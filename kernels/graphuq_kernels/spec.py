"""What every back end agrees on: the arguments of the kernels and the constants of the generator."""

from typing import NamedTuple

import torch
from torch import Tensor

# The generator, which reference/draws.py spells out. csrc/draws.h repeats these numbers.
MIX32 = (0x7FEB352D, 0x846CA68B)  # Wellons' lowbias32
MIX64 = (0xBF58476D1CE4E5B9, 0x94D049BB133111EB)  # SplitMix64's finaliser
GOLDEN64 = 0x9E3779B97F4A7C15
SAMPLE_STEP = 0xC13FA9A9  # 2³² over the plastic number and over its square: multiples of the
BLOCK_STEP = 0x91E10DA5  # two stay apart, so no two (sample, block) pairs below 47,000 meet
LEVEL_BITS = 23  # a draw's u = (level + ½) / 2²³ is exact in float32 and is never 0 or 1

# Which edges share a draw.
SHARE_EDGE = 0  # only parallel ones
SHARE_PAIR = 1  # also the two directions between a pair of nodes
SHARE_SOURCE = 2  # all that leave one node

# A relaxed mask clamps its rate this far from 0 and 1, where the logit is infinite.
RATE_MARGIN = 1e-12

# A row longer than this is cut at each multiple of it in the edge array. The pieces are summed apart
# and merged in order, so a hub is shared among threads, keeps its accuracy and needs no atomics.
PIECE_EDGES = 1024

# Every back end has these, under the reference's signatures.
KERNELS = (
    "accumulate_uncertainty",
    "aggregate",
    "aggregate_max",
    "aggregate_mean",
    "attend",
    "attend_backward",
    "attend_dynamic",
    "attend_dynamic_backward",
    "checksum",
    "dirichlet_loss",
    "draw_sum",
    "dropout",
    "dropout_linear",
    "dropout_linear_gradient",
    "edge_mask",
    "group_edges",
    "kumaraswamy",
    "max_backward",
    "relaxed_backward",
    "tile_edges",
    "weight_gradient",
)

# What a product's input passes first.
IDENTITY, RELU, ELU = range(3)

# Standardised features are clipped this many standard deviations from their centre.
STANDARD_CLIP = 5.0

# Columns of the sums that `accumulate_uncertainty` keeps, after the K class probabilities.
ALEATORIC, VACUITY, DISSONANCE, DIFFERENTIAL_ENTROPY = range(4)
NUM_MEASURES = 4

# A value that the host knows, or a float64 scalar on the data's device, which is read when the kernel runs.
Number = float | Tensor


class Csr(NamedTuple):
    """Edges grouped by the row that they are summed into. All tensors are contiguous.

    On the CPU they may be grouped by a tile of columns first, by `tile_edges`, and then have no `visits`.
    """

    offsets: Tensor  # int64 [rows + 1], or [tiles, rows + 1]
    columns: Tensor  # int32 [E]
    weights: Tensor | None  # [E] in the compute dtype; None means ones
    visits: Tensor | None = None  # int32 [rows]: a hint, to take the rows in this order. It changes no bit
    hubs: bool = True  # a hint too: False promises that no row is longer than PIECE_EDGES

    @property
    def rows(self) -> int:
        return self.offsets.shape[-1] - 1


class Mask(NamedTuple):
    """A mask as a function of (sample, block, source, target). Its tensors live with the data."""

    seed: Tensor  # int64 scalar
    drop: Number  # in [0, 1]. A hard mask over a Csr, in aggregation, may have one per sample
    clock: Tensor | None = None  # int64 scalar: clock · clock_step is added to the stream, modulo 2⁶³
    temperature: float = 0.0  # above 0, a relaxed (concrete) mask; never with `rescale`
    stream: int = 0  # in [0, 2⁶³): tells layers, steps and purposes apart
    clock_step: int = 0  # in [0, 2⁶³)
    first_sample: int = 0  # slice m of a sample axis is sample first_sample + m
    blocks: int = 1  # equal runs of columns, as `torch.tensor_split` makes them
    first_block: int = 0  # run b draws as block first_block + b · block_step
    block_step: int = 1
    first_source: int = 0  # a part of a graph draws as the whole does: its source s is node first_source + s
    first_target: int = 0
    share: int = SHARE_EDGE
    keep_loops: bool = False  # a self-loop is not drawn, and passes unscaled
    antithetic: bool = False  # 1 − u in place of u
    rescale: bool = False  # kept edges are divided by 1 − drop
    transposed: bool = False  # a Csr's rows are sources, not targets

    def transpose(self) -> "Mask":
        return Mask._make((*self[:-1], not self.transposed))


class LossWeights(NamedTuple):
    risk: float
    prior: float
    teacher: Number


def split(number: Number) -> tuple[Tensor | None, float]:
    """As two arguments: the tensor, or else the value."""
    return (number, 0.0) if isinstance(number, Tensor) else (None, float(number))


def count_blocks(mask: Mask | None, width: int) -> int:
    """Of those that hold a column."""
    return torch.sym_min(1 if mask is None else mask.blocks, width)


def compute_dtype(dtype: torch.dtype) -> torch.dtype:
    """The dtype in which kernels do arithmetic on data stored as `dtype`."""
    return torch.float64 if dtype == torch.float64 else torch.float32


def activated(x: Tensor, activation: int) -> Tensor:
    return x if activation == IDENTITY else x.relu() if activation == RELU else torch.nn.functional.elu(x)


def standardised(x: Tensor, standard: Tensor | None) -> Tensor:
    """(x − centre) · scale, clipped, where `standard` [2, F] holds the two."""
    if standard is None:
        return x
    largest = torch.finfo(x.dtype).max  # an overflow times a constant column's scale of 0 would be NaN
    return (x - standard[0]).clamp_(-largest, largest).mul_(standard[1]).clamp_(-STANDARD_CLIP, STANDARD_CLIP)
