"""A checksum that runs at the speed of memory, since its terms may be added in any order."""

import torch
from torch import Tensor

from ..spec import GOLDEN64
from .draws import mix64, signed


def checksum(words: Tensor, first: int = 0) -> Tensor:
    """Σ mix64(word[i] + (first + i + 1) · golden) mod 2⁶⁴, an int64 scalar.

    The contiguous int32 words are unsigned. The sums of an array's parts add up to that of the whole.
    A change to one word always changes it, and any other change does so but for a chance of 2⁻⁶⁴. It guards
    against accidents, not against forgery.
    """
    place = torch.arange(first + 1, first + len(words) + 1, device=words.device) * signed(GOLDEN64)
    return mix64((words.long() & 0xFFFFFFFF) + place).sum()
