"""Σ mix64(word[i] + (first + i + 1) · golden) mod 2⁶⁴. A program writes one sum."""

import torch
import triton.language as tl
from torch import Tensor

from .draws import GOLDEN64, mix64
from .launch import ceil_div, kernel, launch

WARPS = 4
TILE_WORDS = tl.constexpr(2048)


@kernel
def _checksum(words: tl.tensor, count: tl.tensor, first_word: tl.int64, partial_sums: tl.tensor) -> None:
    place = tl.program_id(0).to(tl.int64) * TILE_WORDS + tl.arange(0, TILE_WORDS)
    word = tl.load(words + place, place < count, 0).to(tl.uint32).to(tl.uint64)
    terms = mix64(word + (first_word + place + 1).to(tl.uint64) * GOLDEN64).to(tl.int64)
    tl.store(partial_sums + tl.program_id(0), tl.sum(tl.where(place < count, terms, 0)))


def checksum(words: Tensor, first: int = 0) -> Tensor:
    programs = ceil_div(len(words), TILE_WORDS.value)
    partial_sums = words.new_empty(programs, dtype=torch.int64)
    launch(_checksum, programs, words, words, len(words), first, partial_sums, warps=WARPS)
    return partial_sums.sum()
