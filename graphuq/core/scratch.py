"""Arrays that live in a temporary file, whose pages the system may write out and drop."""

import math
import mmap
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from .storage import naming


def scratch_tensor(shape: Sequence[int], dtype: torch.dtype, folder: Path | None = None) -> Tensor:
    """Zeros, by default under TMPDIR. The file has no name, and goes with the tensor."""
    if not (size := math.prod(shape) * dtype.itemsize):
        return torch.zeros(*shape, dtype=dtype)
    with naming(folder or Path(tempfile.gettempdir())), tempfile.TemporaryFile(dir=folder) as file:
        os.posix_fallocate(file.fileno(), 0, size)  # or a full disk would show as a bus error
        return torch.frombuffer(mmap.mmap(file.fileno(), size), dtype=dtype).view(*shape)
