"""A folder that holds a manifest, and the files that it lists with their checksums.

A save puts its files beside the old ones, so replacing the manifest is the one step that changes what is
stored, and it is atomic. No file is ever rewritten, so whoever has the old ones open or mapped keeps them.
Writers take turns. Readers take no lock, and start again if a save overtakes them.
"""

import contextlib
import errno
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from .checksums import CheckedFile, Checksums, Summer
from .drafts import (
    check_parents,
    check_replaceable,
    flush_folder,
    naming,
    new_draft,
    real_path,
    remove,
    remove_stale_drafts,
    replacing,
)
from .formats import Format
from .locks import locked

Writers = Mapping[str, Callable[[Summer], object]]  # by the file's path within the folder
Listing = Mapping[str, Checksums | None]


class Stored(NamedTuple):
    """One save's manifest, which is verified, and its files, which verify what is asked of them."""

    manifest: dict[str, Any]
    files: dict[str, CheckedFile]


@dataclass(frozen=True)
class FolderFormat:
    format: Format
    part_name: re.Pattern[str]  # of the files or subfolders that a save makes
    list_version_1: Callable[[Path, dict[str, Any]], Listing]  # whose manifest has no `files`
    joins_other_files: bool  # may the first save go into a folder that is not empty?

    @property
    def manifest_name(self) -> str:
        return f"{self.format.noun}.json"

    def parts(self, folder: Path) -> set[Path]:
        return {path for path in folder.glob("*") if self.part_name.fullmatch(path.name)}

    def has_manifest(self, folder: Path) -> bool:
        """Even a damaged one, which may be saved over."""
        naming_it = rb'"format"\s*:\s*"%s"' % self.format.name.encode()
        return re.search(naming_it, self._manifest_text(folder)) is not None

    def check_destination(self, folder: Path) -> None:
        """For refusing a bad one before the work that would fill it."""
        with naming(folder):
            self._check_replaces_its_own(folder)
            check_replaceable(folder / self.manifest_name)

    def save(self, folder: Path, contents: Mapping[str, Any], writers: Writers) -> None:
        """Each writer fills one file. Their names must be new, or else stand for the very same bytes."""
        with naming(folder):
            self._check_replaces_its_own(folder)
            place = real_path(folder)
            if not place.exists() and self._create(place, contents, writers):
                return
            remove_stale_drafts(place.parent)
            with locked(place):
                self._check_replaces_its_own(folder)  # the wait may have been long
                self._replace(place, contents, writers)

    @contextlib.contextmanager
    def open(self, folder: Path) -> Iterator[Stored]:
        path = folder / self.manifest_name
        if not path.is_file():
            cause = ", so saving it did not finish" if self.parts(folder) else ""
            raise FileNotFoundError(f"{folder} is not a saved {self.format.noun}: {path} is missing{cause}")
        while True:
            with path.open("rb") as file, contextlib.ExitStack() as stack:
                manifest, files = self.format.parse(file.read(), path), {}
                try:
                    for name, checksums in self._listing(folder, manifest).items():
                        opened = stack.enter_context((folder / name).open("rb"))
                        files[name] = CheckedFile(folder / name, opened, checksums)
                except FileNotFoundError as error:
                    if not os.path.samestat(os.fstat(file.fileno()), path.stat()):
                        continue  # a later save has removed them
                    raise FileNotFoundError(
                        f"parts of the {self.format.noun} are missing: there is no {error.filename}"
                    ) from None
                yield Stored(manifest, files)
                return

    def _listing(self, folder: Path, manifest: dict[str, Any]) -> Listing:
        damaged = f"{folder / self.manifest_name} is damaged"
        try:
            listing = (
                self.list_version_1(folder, manifest)
                if manifest["version"] == 1
                else {name: Checksums(**sums) for name, sums in manifest["files"].items()}
            )
        except (KeyError, TypeError, AttributeError):
            raise ValueError(f"{damaged}: it does not list the {self.format.noun}'s files") from None
        for name in listing:
            if ".." in name or not self.part_name.fullmatch(name.partition("/")[0]):
                raise ValueError(f"{damaged}: {name!r} is no file of a {self.format.noun}")
        return listing

    def _check_replaces_its_own(self, folder: Path) -> None:
        """Or what is left of a save that was killed, but nothing else."""
        noun, place = self.format.noun, real_path(folder)
        refusal = f"cannot save a {noun} as {folder}"
        check_parents(folder)
        if (folder.exists() or place.exists()) and not place.is_dir():
            raise FileExistsError(f"{refusal}: a {noun} is a folder, and that is a file")
        names = [path.name for path in place.iterdir()] if place.exists() else []
        if self.has_manifest(place):
            return
        if self.manifest_name in names:
            raise FileExistsError(f"{refusal}: its {self.manifest_name} is not graphuq's")
        others = [name for name in names if not name.startswith(".") and not self.part_name.fullmatch(name)]
        if others and not self.joins_other_files:
            raise FileExistsError(f"{refusal}: it holds {min(others)}, and is not a saved {noun}")

    def _create(self, folder: Path, contents: Mapping[str, Any], writers: Writers) -> bool:
        """A new folder appears whole. False if someone else has made it meanwhile."""
        with new_draft(folder.parent, is_folder=True) as (draft, _):
            self._fill(draft, contents, writers)
            try:
                draft.replace(folder)
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
                return False
        flush_folder(folder.parent)
        return True

    def _replace(self, folder: Path, contents: Mapping[str, Any], writers: Writers) -> None:
        remove_stale_drafts(folder)  # first, since what killed saves left may be filling the disk
        spared = self.parts(folder)
        self._remove_unlisted(folder, spared)
        try:
            self._fill(folder, contents, writers)
        finally:
            self._remove_unlisted(folder, spared)

    def _fill(self, folder: Path, contents: Mapping[str, Any], writers: Writers) -> None:
        """Links in the folder are replaced: writing through them would change another folder's save."""
        files = {}
        for name, write in writers.items():
            with replacing(folder / name, follow_link=False) as file:
                write(summer := Summer(file))
            files[name] = summer.checksums()._asdict()
        text = json.dumps(self.format.seal({**contents, "files": files}), indent=1)
        with replacing(folder / self.manifest_name, follow_link=False) as file:
            file.write(f"{text}\n".encode())

    def _remove_unlisted(self, folder: Path, spared: set[Path]) -> None:
        """The old parts after a success, and the new ones after a failure.

        If the manifest is damaged or missing, the `spared` ones stay: they may be the last copy.
        """
        text, parts = self._manifest_text(folder), self.parts(folder)
        listed = {part for part in parts if part.name.encode() in text}
        if unlisted := parts - (listed or spared):
            flush_folder(folder)  # the manifest, in case its writer stopped short of that
            for part in unlisted:
                remove(part)

    def _manifest_text(self, folder: Path) -> bytes:
        path = folder / self.manifest_name
        return path.read_bytes() if path.is_file() else b""
