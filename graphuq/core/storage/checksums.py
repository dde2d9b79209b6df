"""A CRC-32 for each chunk of a file, so that a part of it can be verified without reading the rest."""

from __future__ import annotations

import os
import zlib
from pathlib import Path
from typing import BinaryIO, NamedTuple

CHUNK_BYTES = 2**20
_READ_AT_ONCE = 2**18  # stays in the processor's cache


class Checksums(NamedTuple):
    size: int
    chunk_bytes: int
    crc32: str  # eight hexadecimal digits for each chunk

    @classmethod
    def of(cls, data: bytes | memoryview, chunk_bytes: int | None = None) -> Checksums:
        summer = Summer(None, chunk_bytes)
        summer.write(data)
        return summer.checksums()


class Summer:
    """Sums what it passes on to a file.

    It has no `fileno`, since NumPy would then write past it, and miss a failure of its last flush.
    """

    def __init__(self, file: BinaryIO | None, chunk_bytes: int | None = None):
        self._file, self._chunk_bytes, self._size = file, chunk_bytes or CHUNK_BYTES, 0
        self._sums: list[int] = []

    def write(self, data: bytes | memoryview) -> None:
        if self._file is not None:
            self._file.write(data)
        rest = memoryview(data)
        while rest:
            filled = self._size % self._chunk_bytes
            piece, rest = rest[: self._chunk_bytes - filled], rest[self._chunk_bytes - filled :]
            self._sums.append(zlib.crc32(piece, self._sums.pop() if filled else 0))
            self._size += len(piece)

    def checksums(self) -> Checksums:
        return Checksums(self._size, self._chunk_bytes, "".join(f"{value:08x}" for value in self._sums))


class CheckedFile(NamedTuple):
    """An open file, which stays readable whatever is saved over it."""

    path: Path
    file: BinaryIO
    checksums: Checksums | None  # None where its format checks it in another way

    def read(self) -> bytes:
        self.verify()
        self.file.seek(0)
        return self.file.read()

    def verify(self, start: int = 0, stop: int | None = None) -> None:
        """The file's size, and the chunks that hold these bytes."""
        if self.checksums is None:
            return
        size, chunk_bytes, sums = self.checksums
        if (found := os.fstat(self.file.fileno()).st_size) != size:
            raise self.damaged(f"it has {found:,} bytes, not {size:,}")
        for first in range(start - start % chunk_bytes, size if stop is None else stop, chunk_bytes):
            last, digit = min(first + chunk_bytes, size), first // chunk_bytes * 8
            if f"{self._crc32(first, last):08x}" != sums[digit : digit + 8]:
                raise self.damaged(f"the checksum of bytes {first:,} to {last - 1:,} differs")

    def damaged(self, cause: str) -> ValueError:
        return ValueError(f"{self.path} is truncated or damaged: {cause}")

    def _crc32(self, start: int, stop: int) -> int:
        value = 0
        for offset in range(start, stop, _READ_AT_ONCE):
            value = zlib.crc32(os.pread(self.file.fileno(), min(_READ_AT_ONCE, stop - offset), offset), value)
        return value
