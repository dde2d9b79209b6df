"""Writing under another name and then renaming, so that a failure or a kill leaves the old file whole.

A writer keeps its draft locked. So a draft that can be locked is a dead writer's, and may be removed.
"""

import contextlib
import errno
import fcntl
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from .locks import locked

_DRAFTS = f".graphuq-{'[0-9a-f]' * 16}.part"
_REMEDIES = {
    errno.ENOSPC: "Free some space, or name another place",
    errno.EDQUOT: "Free some space, or name another place",
    errno.EFBIG: "Raise the limit on a file's size (ulimit -f), or name another place",
    errno.EACCES: "Name a place that you may write to",
    errno.EPERM: "Name a place that you may write to",
    errno.EROFS: "Name a place that you may write to",
}


@contextlib.contextmanager
def naming(path: Path) -> Iterator[None]:
    """The system's errors name a draft, or no file at all. These name `path`, and keep their number."""
    try:
        yield
    except OSError as error:
        if not error.errno:
            raise
        remedy = f". {_REMEDIES[error.errno]}" if error.errno in _REMEDIES else ""
        named = type(error)(f"cannot write {path}: {os.strerror(error.errno)}{remedy}")
        named.errno = error.errno
        raise named from None


@contextlib.contextmanager
def replacing(path: Path, follow_link: bool = True) -> Iterator[BinaryIO]:
    """Yields a file that becomes `path` once all of it is on the disk. Missing folders are made."""
    with naming(path):
        target = real_path(path) if follow_link else path
        with new_draft(target.parent) as (draft, descriptor):
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            with os.fdopen(descriptor, "wb", closefd=False) as file:
                yield file
            os.fsync(descriptor)
            draft.replace(target)
        flush_folder(target.parent)


def check_parents(path: Path) -> None:
    """Missing folders are made on writing, unless a file is in their way."""
    for parent in path.parents:
        if parent.exists() and not parent.is_dir():
            raise NotADirectoryError(f"cannot write {path}: {parent} is a file, not a folder")


def check_replaceable(path: Path) -> None:
    """Whether `replacing` would work. It writes a draft to see, and leaves nothing behind."""
    with naming(path):
        target = real_path(path)
        folder = next(parent for parent in target.parents if parent.exists())
        for name in target.relative_to(folder).parts:
            with contextlib.suppress(FileNotFoundError):
                (folder / name).stat()  # fails for a name that is too long, or a loop of links
        with new_draft(folder) as (_, descriptor):
            os.write(descriptor, b"\0")  # an empty file fits on a full disk
        is_sticky = folder.stat().st_mode & stat.S_ISVTX  # as /tmp is, where only owners may replace
        if is_sticky and target.exists() and os.geteuid() not in (0, *map(_owner, (folder, target))):
            raise PermissionError(f"cannot write {path}: it is another user's. Name another place")


def _owner(path: Path) -> int:
    return path.stat().st_uid


def real_path(path: Path) -> Path:
    """Unlike `Path.resolve`, it leaves a loop of links for the system to report."""
    return Path(os.path.realpath(path))


@contextlib.contextmanager
def new_draft(folder: Path, is_folder: bool = False) -> Iterator[tuple[Path, int]]:
    """Yields its path and its descriptor. It is removed in the end, unless it has been renamed."""
    _make_folder(folder)
    remove_stale_drafts(folder)
    while True:  # until it is locked, another writer may take it for stale
        draft = folder / f".graphuq-{secrets.token_hex(8)}.part"
        with contextlib.ExitStack() as stack:
            stack.callback(remove, draft)
            draft.mkdir() if is_folder else draft.touch(exist_ok=False)
            try:
                descriptor = stack.enter_context(locked(draft, os.O_RDONLY if is_folder else os.O_WRONLY))
            except FileNotFoundError:
                continue
            if draft.exists():
                yield draft, descriptor
                return


def remove_stale_drafts(folder: Path) -> None:
    for draft in list(folder.glob(_DRAFTS)):
        with (
            contextlib.suppress(OSError),  # it is live, or gone, or another user's
            locked(draft, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, fcntl.LOCK_SH | fcntl.LOCK_NB),
        ):
            remove(draft)


def remove(path: Path) -> None:
    """What cannot go now, such as a file that is still mapped over NFS, is left to a later save."""
    with contextlib.suppress(OSError):
        shutil.rmtree(path, ignore_errors=True) if path.is_dir() and not path.is_symlink() else path.unlink()


def flush_folder(folder: Path) -> None:
    """A new name outlasts a power cut only once its folder is on the disk."""
    if not os.access(folder, os.R_OK):  # a drop box cannot be opened
        return
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some file systems cannot flush a folder
            raise
    finally:
        os.close(descriptor)


def _make_folder(folder: Path) -> None:
    if not folder.is_dir():
        _make_folder(folder.parent)
        folder.mkdir(exist_ok=True)
        flush_folder(folder.parent)
