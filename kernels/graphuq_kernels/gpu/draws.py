"""The generator of reference/draws.py, and the gates made from it.

A program calls `start_draws` once, for its rows. Each edge then costs one hash of
its column and one more per (sample, block). A mask's switches are run-time values that fold into the
keys, so that one compiled kernel serves them all.
"""

import functools
from typing import NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from .. import spec
from ..spec import Mask

MIX32 = tl.constexpr(spec.MIX32)
MIX64 = tl.constexpr(spec.MIX64)
GOLDEN64 = tl.constexpr(spec.GOLDEN64)
SAMPLE_STEP = tl.constexpr(spec.SAMPLE_STEP)
BLOCK_STEP = tl.constexpr(spec.BLOCK_STEP)
LEVEL_BITS = tl.constexpr(spec.LEVEL_BITS)
LEVELS = tl.constexpr(1 << spec.LEVEL_BITS)
RATE_MARGIN = tl.constexpr(spec.RATE_MARGIN)

# The bits of `Rule.switches`. The lowest two are always set, because Triton would compile other
# kernels for 1 and for multiples of 16.
SHARE_PAIR, SHARE_SOURCE, KEEP_LOOPS, ANTITHETIC, RESCALE, TRANSPOSED = (
    tl.constexpr(4 << i) for i in range(6)
)


class Rule(NamedTuple):
    """The part of a `Mask` that stays the same from call to call."""

    seed: Tensor | None  # None for no mask
    clock: Tensor | None
    clock_step: int
    drop: Tensor | None  # where the device has it
    sample_drops: Tensor | None
    block_step: int
    switches: int
    first_row: int | None  # None where both are 0, which then cost no instruction
    first_column: int | None


_UNMASKED = Rule._make([None] * len(Rule._fields))  # Triton 3.6 cannot ask whether a whole Rule is None


def mask_arguments(mask: Mask | None) -> tuple[Rule, int, int, float]:
    """A kernel's `rule`, `stream`, `salt` and `drop`."""
    if mask is None:
        return _UNMASKED, 0, 0, 0.0
    switches = _switches(mask.share, mask.keep_loops, mask.antithetic, mask.rescale, mask.transposed)
    tensor, drop = spec.split(mask.drop)
    one, each = (None, tensor) if tensor is not None and tensor.dim() else (tensor, None)
    firsts = (mask.first_target, mask.first_source)[:: -1 if mask.transposed else 1]
    row, column = firsts if any(firsts) else (None, None)
    rule = Rule(mask.seed, mask.clock, mask.clock_step, one, each, mask.block_step, switches, row, column)
    salt = mask.first_sample * spec.SAMPLE_STEP + mask.first_block * spec.BLOCK_STEP
    return rule, mask.stream, salt % 2**32, drop


@functools.cache
def _switches(share: int, keep_loops: bool, antithetic: bool, rescale: bool, transposed: bool) -> int:
    return (
        3
        | SHARE_PAIR.value * (share == spec.SHARE_PAIR)
        | SHARE_SOURCE.value * (share == spec.SHARE_SOURCE)
        | KEEP_LOOPS.value * keep_loops
        | ANTITHETIC.value * antithetic
        | RESCALE.value * rescale
        | TRANSPOSED.value * transposed
    )


class Draws(NamedTuple):
    """All of a mask that depends on no more than the row."""

    code: tl.tensor  # the terms of the call and of the row
    block_step: tl.tensor
    first_column: tl.tensor
    column_key: tl.tensor
    column_counts: tl.tensor  # 1, or 0 where the column plays no part
    flip: tl.tensor  # xored into a level
    loop: tl.tensor  # the column that passes undrawn, if it is not negative
    drop: tl.tensor  # float64
    threshold: tl.tensor  # the lowest level that is kept
    divisor: tl.tensor  # of a kept edge, float64


@triton.jit
def _mix32(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 16)) * MIX32[0]
    word = (word ^ (word >> 15)) * MIX32[1]
    return word ^ (word >> 16)


@triton.jit
def mix64(word: tl.tensor) -> tl.tensor:
    word = (word ^ (word >> 30)) * MIX64[0]
    word = (word ^ (word >> 27)) * MIX64[1]
    return word ^ (word >> 31)


@triton.jit
def _threshold(drop: tl.tensor) -> tl.tensor:
    return (drop * LEVELS + 0.5).to(tl.int32)


@triton.jit
def _divisor(rule: Rule, drop: tl.tensor) -> tl.tensor:
    return tl.where(rule.switches & RESCALE != 0, 1 - drop, 1.0)


@triton.jit
def start_draws(rule: Rule, stream: tl.tensor, salt: tl.tensor, drop: tl.tensor, row: tl.tensor) -> Draws:
    stream = stream.to(tl.uint64)
    if rule.clock is not None:
        stream = (stream + (tl.load(rule.clock) * rule.clock_step).to(tl.uint64)) << 1 >> 1
    state = mix64(mix64(tl.load(rule.seed).to(tl.uint64) + GOLDEN64) + stream)
    transposed = rule.switches & TRANSPOSED != 0
    source_key = state.to(tl.uint32)
    target_key = tl.where(rule.switches & SHARE_PAIR != 0, source_key, (state >> 32).to(tl.uint32))
    target_counts = tl.where(rule.switches & SHARE_SOURCE != 0, 0, 1)

    first_column = tl.full((), 0, tl.int32)
    if rule.first_row is not None:
        row, first_column = row + rule.first_row, first_column + rule.first_column
    code = _mix32(row.to(tl.uint32) ^ tl.where(transposed, source_key, target_key))
    code *= tl.where(transposed, 1, target_counts).to(tl.uint32)
    code += mix64(state + GOLDEN64).to(tl.uint32) + salt.to(tl.uint32)
    drop = tl.load(rule.drop) if rule.drop is not None else tl.full((), drop, tl.float64)
    return Draws(
        code,
        tl.cast(rule.block_step, tl.uint32) * BLOCK_STEP,
        first_column.to(tl.uint32),
        tl.where(transposed, target_key, source_key),
        tl.where(transposed, target_counts, 1).to(tl.uint32),
        tl.where(rule.switches & ANTITHETIC != 0, LEVELS - 1, 0),
        tl.where(rule.switches & KEEP_LOOPS != 0, row.to(tl.int32) - first_column, -1),
        drop,
        _threshold(drop),
        _divisor(rule, drop),
    )


@triton.jit
def with_sample_drops(draws: Draws, rule: Rule, sample: tl.tensor, exists: tl.tensor) -> Draws:
    """With each sample's own rate, if the rule has one."""
    if rule.sample_drops is not None:
        drop = tl.load(rule.sample_drops + sample, exists, 0.0)
        draws = Draws(
            draws.code,
            draws.block_step,
            draws.first_column,
            draws.column_key,
            draws.column_counts,
            draws.flip,
            draws.loop,
            drop,
            _threshold(drop),
            _divisor(rule, drop),
        )
    return draws


@triton.jit
def levels(draws: Draws, column: tl.tensor, sample: tl.tensor, block: tl.tensor) -> tl.tensor:
    """Uniform integers in [0, 2²³)."""
    code = draws.code + sample.to(tl.uint32) * SAMPLE_STEP + block.to(tl.uint32) * draws.block_step
    code += _mix32((column.to(tl.uint32) + draws.first_column) ^ draws.column_key) * draws.column_counts
    return (_mix32(code) >> (32 - LEVEL_BITS)).to(tl.int32) ^ draws.flip


@triton.jit
def hard_gates(
    draws: Draws, column: tl.tensor, sample: tl.tensor, block: tl.tensor, DTYPE: tl.constexpr
) -> tl.tensor:
    gate = tl.where(levels(draws, column, sample, block) >= draws.threshold, 1 / draws.divisor.to(DTYPE), 0.0)
    return tl.where(column == draws.loop, 1.0, gate)


@triton.jit
def relaxed_drop(draws: Draws) -> tl.tensor:
    margin = tl.full((), RATE_MARGIN, tl.float64)  # Triton 3.6 would compare with a literal as float32
    return tl.where(draws.drop < margin, margin, tl.where(draws.drop > 1 - margin, 1 - margin, draws.drop))


@triton.jit
def relaxed_gates(
    draws: Draws,
    column: tl.tensor,
    sample: tl.tensor,
    block: tl.tensor,
    temperature: tl.tensor,
    DTYPE: tl.constexpr,
) -> tuple:
    """The gates, and their derivatives by the logit of the keep rate."""
    drop = relaxed_drop(draws)
    odds = (1 - drop).to(DTYPE) / drop.to(DTYPE)
    sharpness = 1 / tl.full((), temperature, DTYPE)

    level = levels(draws, column, sample, block).to(DTYPE) + 0.5
    logit = tl.log(odds * level / (-level + LEVELS)) * sharpness
    tail = tl.exp(-tl.abs(logit))
    larger = 1 / (1 + tail)  # of gate and 1 − gate; neither is found by subtracting
    smaller = tail * larger
    is_loop = column == draws.loop
    gate = tl.where(is_loop, 1.0, tl.where(logit > 0, larger, smaller))
    return gate, tl.where(is_loop, 0.0, larger * smaller * sharpness)
