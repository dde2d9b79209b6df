"""Large arrays for a while: on huge pages, or in a temporary file whose pages the system may drop."""

import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .storage import naming

_CACHE_LINE = 64


def large_empty(like: Tensor, rows: int) -> Tensor:
    """Such rows. Unlike torch, numpy asks for huge pages, which are quicker to fault in and to read."""
    shape = rows, *like.shape[1:]
    if not like.is_cpu or not (size := math.prod(shape) * like.itemsize):
        return like.new_empty(shape)
    room = torch.from_numpy(np.empty(size + _CACHE_LINE, np.uint8))
    return room[-room.data_ptr() % _CACHE_LINE :][:size].view(like.dtype).view(shape)


def scratch_tensor(shape: Sequence[int], dtype: torch.dtype, folder: Path | None = None) -> Tensor:
    """Zeros, by default under TMPDIR. The file has no name, and goes with the tensor."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.zeros(*shape, dtype=dtype)
    # Python would pass over a TMPDIR that is missing, perhaps for a /tmp that is in memory.
    place = folder or Path(os.environ.get("TMPDIR") or tempfile.gettempdir())
    with naming(folder or Path(f"{place} (TMPDIR)")), tempfile.TemporaryFile(dir=place) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would show as a bus error
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=dtype).view(*shape)
