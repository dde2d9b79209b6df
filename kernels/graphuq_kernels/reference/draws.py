"""The counter-based generator, and the masks made from it.

    state = mix64(mix64(seed + golden) + stream)             once per call
    code  = mix32(source ^ low(state)) + mix32(target ^ high(state)) + low(mix64(state + golden))
    level = mix32(code + sample · SAMPLE_STEP + block · BLOCK_STEP) >> 9

The code is a sum of one term per end, so a kernel hashes its row once and each column once, whether
it walks the graph or its transpose. Hashing both ends with one key makes the two directions of a pair
share a draw; leaving the target out makes all edges of a source share one.
"""

import torch
from torch import Tensor

from .. import spec
from ..spec import Csr, Mask

_LOW32 = 0xFFFFFFFF
_LEVELS = 1 << spec.LEVEL_BITS


def signed(word: int) -> int:
    return word - (1 << 64) if word >> 63 else word


def _xorshift64(word: Tensor, shift: int) -> Tensor:
    return word ^ ((word >> shift) & ((1 << (64 - shift)) - 1))  # torch's shift drags the sign


def mix64(word: Tensor) -> Tensor:
    word = _xorshift64(word, 30) * signed(spec.MIX64[0])
    word = _xorshift64(word, 27) * signed(spec.MIX64[1])
    return _xorshift64(word, 31)


def _mix32(word: Tensor) -> Tensor:
    word = word & _LOW32
    word = (word ^ (word >> 16)) * spec.MIX32[0] & _LOW32
    word = (word ^ (word >> 15)) * spec.MIX32[1] & _LOW32
    return word ^ (word >> 16)


def levels(source: Tensor, target: Tensor, mask: Mask, samples: int = 1) -> Tensor:
    """Uniform integers in [0, 2²³), int64 [E, samples, blocks]."""
    golden = signed(spec.GOLDEN64)
    stream = mask.stream if mask.clock is None else (mask.clock * mask.clock_step + mask.stream) & 2**63 - 1
    state = mix64(mix64(mask.seed + golden) + stream)
    target_key = state if mask.share == spec.SHARE_PAIR else state >> 32
    code = _mix32((source.long() + mask.first_source) ^ state) + (mix64(state + golden) & _LOW32)
    if mask.share != spec.SHARE_SOURCE:
        code = code + _mix32((target.long() + mask.first_target) ^ target_key)

    sample = mask.first_sample + torch.arange(samples, device=code.device)
    block = mask.first_block + mask.block_step * torch.arange(mask.blocks, device=code.device)
    salt = sample[:, None] * spec.SAMPLE_STEP + block * spec.BLOCK_STEP
    level = _mix32(code[:, None, None] + salt) >> (32 - spec.LEVEL_BITS)
    return _LEVELS - 1 - level if mask.antithetic else level


def _kept(level: Tensor, drop: Tensor) -> Tensor:
    """u > drop, as the integer comparison that every back end makes."""
    return level >= torch.floor(drop * _LEVELS + 0.5)


def _drop(mask: Mask) -> Tensor:
    """float64 [samples or 1, 1]."""
    return torch.as_tensor(mask.drop, dtype=torch.float64, device=mask.seed.device).view(-1, 1)


def keep_logit(mask: Mask) -> Tensor:
    return -torch.logit(_drop(mask).clamp(spec.RATE_MARGIN, 1 - spec.RATE_MARGIN))


def gates(source: Tensor, target: Tensor, mask: Mask, samples: int = 1) -> Tensor:
    """The factor that the mask puts on each edge, float64 [E, samples, blocks]."""
    level = levels(source, target, mask, samples)
    if mask.temperature > 0:
        uniform = (level.double() + 0.5) / _LEVELS
        gate = torch.sigmoid((keep_logit(mask) + torch.logit(uniform)) / mask.temperature)
    else:
        gate = torch.where(_kept(level, _drop(mask)), 1 / (1 - _drop(mask)) if mask.rescale else 1.0, 0.0)
    if mask.keep_loops:
        is_loop = source.long() + mask.first_source == target.long() + mask.first_target
        gate = torch.where(is_loop[:, None, None], 1.0, gate)
    return gate.double()


def edge_ends(csr: Csr) -> tuple[Tensor, Tensor]:
    """The row and the column of each edge, int64 [E]."""
    return torch.repeat_interleave(csr.offsets.diff().flatten()) % max(csr.rows, 1), csr.columns.long()


def csr_gates(csr: Csr, mask: Mask, samples: int = 1) -> Tensor:
    row, column = edge_ends(csr)
    return gates(row, column, mask, samples) if mask.transposed else gates(column, row, mask, samples)


def edge_mask(source: Tensor, target: Tensor, mask: Mask) -> Tensor:
    """The hard mask of sample `first_sample`: int32 [E] twice -> bool [E, blocks], True = kept."""
    return gates(source, target, mask._replace(temperature=0.0))[:, 0] > 0


def draw_sum(source: Tensor, target: Tensor, mask: Mask) -> Tensor:
    """Σ (u − ½) over the given edges and all blocks, for ARM: a float64 scalar.

    Every listed edge counts, loops too. It is summed in integers, so it is the same bits everywhere.
    """
    return (2 * levels(source, target, mask) + 1 - _LEVELS).sum().double() / (2 * _LEVELS)
