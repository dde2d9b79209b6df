"""Large arrays for a while: on huge pages, or in a temporary file whose pages the system may drop."""

import contextlib
import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from .storage import naming

_LARGE = 1 << 22  # bytes: two huge pages


def large_empty(like: Tensor, rows: int) -> Tensor:
    """Such rows on huge pages, which are quicker to fault in and to read.

    They go back to the system when freed. In malloc's heap, buffers of ever other sizes leave holes.
    """
    shape = rows, *like.shape[1:]
    if not like.is_cpu or (size := math.prod(shape) * like.itemsize) < _LARGE:
        return like.new_empty(shape)
    pages = mmap.mmap(-1, size, mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):  # a kernel without them
        pages.madvise(mmap.MADV_HUGEPAGE)
    return torch.frombuffer(pages, dtype=like.dtype).view(shape)


def scratch_tensor(shape: Sequence[int], dtype: torch.dtype, folder: Path | None = None) -> Tensor:
    """Zeros, by default under TMPDIR. The file has no name, and goes with the tensor."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.zeros(*shape, dtype=dtype)
    # Python would pass over a TMPDIR that is missing, perhaps for a /tmp that is in memory.
    place = folder or Path(os.environ.get("TMPDIR") or tempfile.gettempdir())
    with naming(folder or Path(f"{place} (TMPDIR)")), tempfile.TemporaryFile(dir=place) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would show as a bus error
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=dtype).view(*shape)
