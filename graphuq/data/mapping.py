"""An .npy file as an array that the operating system pages in and out."""

import mmap
import sys
from pathlib import Path

import numpy as np

__all__ = ["map_array"]

# Without it, Linux refuses a writable private mapping that is larger than memory. Python 3.13 names it.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def map_array(path: Path) -> np.ndarray:
    """The file is only read. Writing to the array, which torch cannot forbid, changes a private copy."""
    layout = np.lib.format.open_memmap(path, mode="r")  # refuses objects, and a shape that the file lacks
    with path.open("rb") as file:
        pages = mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
    return np.ndarray(layout.shape, layout.dtype, pages, layout.offset, layout.strides)
