"""`Key`: from a caller's seed to the few numbers that a kernel draws from."""

from __future__ import annotations

import hashlib
import numbers
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask, Number

SEEDS = 2**63 - 1  # a seed that is drawn is below this
_STREAM_FACTOR = 6364136223846793005


class Key(NamedTuple):
    """Names a source of randomness. Equal keys draw alike, however the work is divided."""

    seed: Tensor  # int64 scalar, on the data's device
    stream: int = 0
    first_sample: int = 0
    samples: int | None = None  # where set, dropout gives its result a sample axis of this length
    clock: Tensor | None = None  # with `clock_step`, the part of the stream that only the device knows
    clock_step: int = 0
    first_node: int = 0  # where the rows at hand are a range of a graph's nodes

    def child(self, index: int | Tensor) -> Key:
        """An independent key for a step, a layer or a purpose.

        One index along the way may be an int64 scalar on the device. Kernels read it when they run, and draw
        what its value would have: a stream is linear in each index.
        """
        clock, clock_step = self.clock, self.clock_step * _STREAM_FACTOR % 2**63
        if isinstance(index, Tensor):
            assert clock is None
            clock, clock_step, index = index, 1, 0
        stream = (self.stream * _STREAM_FACTOR + index + 1) % 2**63
        return Key(self.seed, stream, self.first_sample, self.samples, clock, clock_step, self.first_node)

    def torch_seed(self) -> int:
        """For the draws that torch makes, such as initial weights. Its CPU generator reads 32 bits."""
        assert self.clock is None
        words = f"{int(self.seed)} {self.stream}".encode()
        return int.from_bytes(hashlib.sha256(words).digest()[:4])

    def mask(self, drop: Number, temperature: float = 0.0, **options: Any) -> Mask:
        if torch.compiler.is_compiling() and not isinstance(drop, Tensor):  # or each rate would compile anew
            drop = torch.full((), drop, dtype=torch.float64, device=self.seed.device)
        seed, stream, first_sample, _, clock, clock_step, _ = self
        return Mask(seed, drop, clock, temperature, stream, clock_step, first_sample, **options)


Seed = int | Tensor | Key | None


def as_key(seed: Seed, device: torch.device) -> Key:
    """None draws a seed from torch's generator for the device."""
    if isinstance(seed, Key):
        return seed
    if seed is None:
        return Key(torch.randint(SEEDS, (), device=device))
    if isinstance(seed, Tensor) and seed.numel() == 1 and not seed.is_floating_point():
        return Key(seed.to(device, torch.int64, copy=True).reshape(()))  # backward needs it unchanged
    if not isinstance(seed, (int, numbers.Integral)):
        raise TypeError(f"seed must be an integer, a tensor of one integer or None, not {seed!r}")
    if not -(2**63) <= int(seed) < 2**64:
        raise ValueError(f"seed must fit in 64 bits, not {seed}")
    signed = int(seed) - 2**64 if int(seed) >= 2**63 else int(seed)
    return Key(torch.full((), signed, dtype=torch.int64, device=device))
