"""An .npy file as an array that the operating system pages in and out."""

import mmap
import sys
from pathlib import Path
from typing import BinaryIO

import numpy as np

# Without it, Linux refuses a writable private mapping that is larger than memory. Python 3.13 names it.
_NO_RESERVE = 0x4000 if sys.platform == "linux" else 0


def map_array(path: Path) -> np.ndarray:
    """The file is only read. Writing to the array, which torch cannot forbid, changes a private copy."""
    layout = np.lib.format.open_memmap(path, mode="r")  # refuses objects, and a shape that the file lacks
    with path.open("rb") as file:
        return np.ndarray(layout.shape, layout.dtype, _pages(file), layout.offset, layout.strides)


def map_saved_array(file: BinaryIO) -> np.ndarray:
    """The same for an open file that `np.save` wrote, whose name may be gone by now."""
    file.seek(0)
    np.lib.format.read_magic(file)
    shape, by_column, dtype = np.lib.format.read_array_header_1_0(file)
    if dtype.hasobject:
        raise ValueError(f"{file.name} holds Python objects, which are never loaded")
    return np.ndarray(shape, dtype, _pages(file), file.tell(), order="F" if by_column else "C")


def _pages(file: BinaryIO) -> mmap.mmap:
    return mmap.mmap(file.fileno(), 0, flags=mmap.MAP_PRIVATE | _NO_RESERVE)
