"""The text of a file, which may be compressed."""

import bz2
import gzip
import lzma
from contextlib import nullcontext
from pathlib import Path
from typing import IO, Any
from zipfile import ZipFile

from .limits import check_limit, check_unpacked


def _only_member(file: IO[bytes]) -> IO[bytes]:
    archive = ZipFile(file)
    names = [name for name in archive.namelist() if not name.endswith("/") and "__MACOSX" not in name]
    if len(names) != 1:
        raise ValueError(f"it holds {len(names)} files, not one")
    return archive.open(names[0])


_UNPACKERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def inner_suffix(path: Path) -> str:
    """`.json` for `features.JSON.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in _UNPACKERS else path).suffix.lower()


def read_bytes(path: Path) -> bytearray:
    check_limit(path.stat().st_size, "bytes of text")
    content = bytearray()
    with path.open("rb") as raw, _UNPACKERS.get(path.suffix.lower(), nullcontext)(raw) as file:
        while chunk := file.read(2**24):
            content += chunk
            check_limit(len(content), "bytes of text")
            check_unpacked(len(content), raw.tell())
    return content


def read_text(path: Path) -> str:
    """UTF-8, without a byte-order mark, with every line ending in a plain newline."""
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not UTF-8 text. In a spreadsheet, save as CSV UTF-8") from None
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if (position := text.find("\0")) >= 0:
        line = text.count("\n", 0, position) + 1
        raise ValueError(f"line {line} holds a NUL character, so it is not plain UTF-8 text")
    return text
