"""An output that a user names: a file to replace once the new one is whole, or a stream to write to."""

import contextlib
import fcntl
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .storage import check_parents, check_replaceable, naming, replacing

_DESCRIPTOR = re.compile(r"/(?:dev|proc/(?P<process>\d+)(?:/task/\d+)?)/fd/(?P<number>\d+)")
_MOST_LINKS = 40  # as in Linux


def check_writable(path: Path) -> None:
    """For refusing a bad destination before the work that would fill it."""
    with naming(path):
        check_not_a_folder(path)
        if not is_stream(path):
            check_replaceable(path)
        elif not _stream_is_writable(path):
            raise PermissionError(f"cannot write {path}: it is not open to you for writing")


def check_not_a_folder(path: Path) -> None:
    if path.is_dir():
        raise IsADirectoryError(f"cannot write {path}: it is a folder")
    check_parents(path)


def is_stream(path: Path) -> bool:
    """A pipe, a device, or a descriptor such as /dev/stdout, even one that leads to a file."""
    return _descriptor(path) is not None or path.is_char_device() or path.is_fifo() or path.is_socket()


@contextlib.contextmanager
def writing(path: Path) -> Iterator[BinaryIO]:
    """Yields a file. A failure leaves an earlier one whole, and a stream keeps what it already holds."""
    with naming(path), _open_stream(path) if is_stream(path) else replacing(path) as file:
        yield file


def write_text(path: Path, text: str) -> None:
    with writing(path) as file:
        file.write(text.encode())


def _descriptor(path: Path) -> re.Match[str] | None:
    """Links are followed one at a time, since the last leads past the descriptor to its file."""
    for _ in range(_MOST_LINKS):
        path = Path(os.path.realpath(path.parent), path.name)
        if (match := _DESCRIPTOR.fullmatch(str(path))) or not path.is_symlink():
            return match
        path = path.parent / path.readlink()
    return None


def _own_descriptor(path: Path) -> int | None:
    match = _descriptor(path)
    return int(match["number"]) if match and match["process"] in (None, str(os.getpid())) else None


def _stream_is_writable(path: Path) -> bool:
    """Without opening it, which would end a FIFO's reader."""
    if (descriptor := _own_descriptor(path)) is None:
        return os.access(path, os.W_OK) and not path.is_socket()
    return fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY


def _open_stream(path: Path) -> BinaryIO:
    if (descriptor := _own_descriptor(path)) is None:
        return os.fdopen(os.open(path, os.O_WRONLY | os.O_APPEND), "wb")
    if sys.stdout is not None:
        sys.stdout.flush()  # what was printed before comes first
    return os.fdopen(descriptor, "wb", closefd=False)  # opened anew, it would lose its place in the file
