"""Locks on files and folders, between threads as between processes. They end with their holder."""

import contextlib
import errno
import fcntl
import os
import threading
from collections.abc import Iterator
from pathlib import Path

_descriptors: set[int] = set()
_no_fork = threading.RLock()  # so that a child has no descriptor that the set lacks


@contextlib.contextmanager
def locked(path: Path, flags: int = os.O_RDONLY, kind: int = fcntl.LOCK_EX) -> Iterator[int]:
    """Yields the descriptor that holds the lock.

    Where the file system has no locks, a caller who would wait goes ahead, and one who only tries fails.
    """
    with _no_fork:
        descriptor = os.open(path, flags)
        _descriptors.add(descriptor)
    try:
        _lock(descriptor, kind)
        yield descriptor
    finally:
        with _no_fork:
            _descriptors.remove(descriptor)
            os.close(descriptor)


def _lock(descriptor: int, kind: int) -> None:
    try:
        fcntl.flock(descriptor, kind)
    except OSError as error:
        if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.ENOTSUP) or kind & fcntl.LOCK_NB:
            raise


def _close_inherited() -> None:
    """A child's copy of a descriptor would keep the lock for as long as the child lives."""
    while _descriptors:
        os.close(_descriptors.pop())
    _no_fork.release()


os.register_at_fork(
    before=_no_fork.acquire, after_in_parent=_no_fork.release, after_in_child=_close_inherited
)
