"""Saves that fail, are killed or meet each other, for every kind of thing."""

import contextlib
import errno
import fcntl
import itertools
import os
import resource
import shutil
import signal
import stat
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphuq.core.storage import Format, drafts, locks, replacing
from graphuq.core.storage.checksums import Summer

from ..predicting.tables import contents
from .conftest import unprivileged
from .kinds import FORMATS, files_in

FOLDERS = pytest.mark.parametrize("kind", [FORMATS["model"], FORMATS["dataset"]], ids=["model", "dataset"])


@pytest.fixture
def path(kind, tmp_path):
    return tmp_path / "place" / kind.name


def editions(kind, tmp_path, count):
    spare = tmp_path / "spare" / kind.name
    return [kind.save(spare, edition) or kind.load(spare) for edition in range(count)]


@contextlib.contextmanager
def limited_to(size):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def forked(work):
    if (child := os.fork()) == 0:
        try:
            signal.alarm(60)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def status_of(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def is_locked(path):
    try:
        with locks.locked(path, kind=fcntl.LOCK_EX | fcntl.LOCK_NB):
            return False
    except BlockingIOError:
        return True


@pytest.mark.parametrize("short", [1, 500, 4095])
def test_a_file_that_lacks_room_for_its_last_bytes_fails_and_the_old_one_stays(kind, path, tmp_path, short):
    kind.save(tmp_path / "spare" / kind.name, 9)
    largest = max(file.stat().st_size for file in files_in(tmp_path))
    kind.save(path, 0)
    before = contents(tmp_path)
    with pytest.raises(OSError) as caught, limited_to(max(1, largest - short)):
        kind.save(path, 9)
    assert caught.value.errno == errno.EFBIG and contents(tmp_path) == before
    assert str(caught.value).startswith(f"cannot write {path}: File too large. Raise the limit")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/fd")
@pytest.mark.parametrize("is_first", [True, False])
def test_all_is_flushed_before_it_counts_and_before_the_old_copy_goes(kind, path, monkeypatch, is_first):
    if not is_first:
        kind.save(path, 0)
    flushed, unflushed_folders = {}, set()

    def fsync(descriptor):
        place = Path(f"/proc/self/fd/{descriptor}").readlink()
        flushed[place] = place.stat().st_size
        unflushed_folders.discard(place)

    def replace(draft, target, real=Path.replace):
        assert flushed[draft] == draft.stat().st_size and not unflushed_folders
        real(draft, target)
        unflushed_folders.add(target.parent)

    def mkdir(folder, real=Path.mkdir, **options):
        real(folder, **options)
        if folder.suffix != ".part":
            unflushed_folders.add(folder.parent)

    def unlink(name, real=os.unlink, **options):
        assert str(name).endswith(".part") or not unflushed_folders
        real(name, **options)

    for owner, spy in ((os, fsync), (Path, replace), (Path, mkdir), (os, unlink)):
        monkeypatch.setattr(owner, spy.__name__, spy)
    kind.save(path, 2)
    assert flushed and not unflushed_folders


def test_threads_that_save_and_load_at_once_see_only_whole_editions(kind, path, tmp_path):
    whole = editions(kind, tmp_path, 4)

    def save_and_load(edition):
        return [kind.save(path, edition) or kind.load(path) for _ in range(4)]

    with ThreadPoolExecutor(4) as pool:
        assert all(found in whole for found in itertools.chain(*pool.map(save_and_load, range(4))))
    assert len(contents(tmp_path / "place")) == len(contents(tmp_path / "spare"))


@FOLDERS
def test_two_processes_that_save_leave_one_of_the_two(kind, path, tmp_path):
    whole = editions(kind, tmp_path, 3)
    savers = [forked(lambda one=one: [kind.save(path, one) for _ in range(15)]) for one in (0, 2)]
    assert list(map(status_of, savers)) == [0, 0] and kind.load(path) in whole[::2]


@FOLDERS
def test_a_saver_that_loses_the_race_for_a_new_folder_saves_over_the_winner(
    kind, path, tmp_path, monkeypatch
):
    whole = editions(kind, tmp_path, 3)

    def overtaken(*arguments, seal=Format.seal):
        monkeypatch.undo()
        kind.save(path, 0)
        return seal(*arguments)

    monkeypatch.setattr(Format, "seal", overtaken)
    kind.save(path, 2)
    assert kind.load(path) == whole[2] and len(files_in(path.parent)) == len(files_in(tmp_path / "spare"))


@FOLDERS
def test_a_reader_that_a_save_overtakes_gets_the_new_edition(kind, path, tmp_path, monkeypatch):
    whole = editions(kind, tmp_path, 3)
    kind.save(path, 0)

    def overtaken(*arguments, parse=Format.parse):
        monkeypatch.undo()
        kind.save(path, 2)
        return parse(*arguments)

    monkeypatch.setattr(Format, "parse", overtaken)
    assert kind.load(path) == whole[2]


def test_reading_needs_no_right_to_write(versioned, open_folder):
    versioned.save(path := open_folder / versioned.name, 1)
    whole = versioned.load(path)
    for entry in (open_folder, *open_folder.rglob("*")):
        entry.chmod(0o555)
    with unprivileged():
        assert versioned.load(path) == whole


@pytest.mark.parametrize("is_first", [True, False])
@pytest.mark.slow
def test_a_later_save_removes_what_killed_ones_left(kind, path, tmp_path, is_first):
    whole = editions(kind, tmp_path, 5)
    if not is_first:
        kind.save(path, 0)

    def die_before_the_last_rename():
        def replace(draft, target, real=Path.replace):
            if target.name in (path.name, f"{path.name}.json"):
                os.kill(os.getpid(), signal.SIGKILL)
            real(draft, target)

        Path.replace = replace
        kind.save(path, 2)

    for _ in range(3):
        assert status_of(forked(die_before_the_last_rename)) == -signal.SIGKILL
        assert not path.exists() if is_first else kind.load(path) == whole[0]
        assert len(list(tmp_path.rglob("*.part"))) == 1 + (is_first and "." not in path.name)
    kind.save(path, 4)
    assert kind.load(path) == whole[4]
    assert len(contents(tmp_path / "place")) == len(contents(tmp_path / "spare"))


def test_a_live_draft_and_a_users_files_stay(kind, path):
    kind.save(path, 0)
    folder = path if path.is_dir() else path.parent
    names = [".graphuq-notes.part", "movie.part", "weights-best.safetensors", "contents-old", ".hidden"]
    for name in names:
        (folder / name).write_text("mine")
    (link := folder / f".graphuq-{'0' * 16}.part").symlink_to(folder / "movie.part")
    with replacing(folder / "other") as live:
        live.write(b"new")
        kind.save(path, 2)
        assert status_of(forked(lambda: kind.save(path, 4))) == 0
    assert (folder / "other").read_bytes() == b"new" and link.is_symlink()
    assert {(folder / name).read_text() for name in names} == {"mine"}


@pytest.mark.parametrize("moment", ["open", "flock"])
def test_a_draft_that_is_swept_before_it_is_locked_is_made_again(tmp_path, monkeypatch, moment):
    owner = os if moment == "open" else fcntl
    real = getattr(owner, moment)

    def swept(*arguments):
        if list(tmp_path.iterdir()):
            monkeypatch.undo()
            drafts.remove_stale_drafts(tmp_path)
            assert not list(tmp_path.iterdir())
        return real(*arguments)

    monkeypatch.setattr(owner, moment, swept)
    with replacing(tmp_path / "file") as file:
        file.write(b"whole")
    assert contents(tmp_path) == {tmp_path / "file": b"whole"}


def test_a_killed_writers_child_holds_no_lock(tmp_path):
    (ready, tell_ready), (over, tell_over) = os.pipe(), os.pipe()

    def linger():
        os.close(tell_over)
        os.write(tell_ready, b".")
        os.read(over, 1)

    def lock_in_a_thread_and_fork():
        taken = threading.Event()

        def hold():
            with locks.locked(tmp_path):
                taken.set()
                threading.Event().wait()

        threading.Thread(target=hold).start()
        taken.wait()
        status_of(forked(linger))

    writer = forked(lock_in_a_thread_and_fork)
    try:
        os.close(tell_ready)
        assert os.read(ready, 1) and is_locked(tmp_path)
        os.kill(writer, signal.SIGKILL)
        assert status_of(writer) == -signal.SIGKILL and not is_locked(tmp_path)
    finally:
        for descriptor in (ready, over, tell_over):
            os.close(descriptor)


def test_a_file_keeps_its_permissions_and_a_link_its_place(tmp_path):
    (file := tmp_path / "file").touch(mode=0o600)
    (link := tmp_path / "link").symlink_to("file")
    with replacing(link) as draft:
        assert stat.S_IMODE(os.fstat(draft.fileno()).st_mode) == 0o600
        draft.write(b"new")
    assert link.is_symlink() and file.read_bytes() == b"new" and stat.S_IMODE(file.stat().st_mode) == 0o600


@FOLDERS
@pytest.mark.parametrize("depth", ["files", "parts"])
def test_saving_over_a_folder_of_links_leaves_the_original_whole(kind, path, tmp_path, depth):
    kind.save(path, 1)
    original, links = kind.load(path), tmp_path / "links"
    if depth == "files":
        shutil.copytree(path, links, copy_function=lambda source, link: Path(link).symlink_to(source))
    else:
        links.mkdir()
        for part in path.iterdir():
            (links / part.name).symlink_to(part)
    kind.save(links, 4)
    kind.save(tmp_path / "plain", 4)
    assert kind.load(path) == original and kind.load(links) == kind.load(tmp_path / "plain")
    assert not any(entry.is_symlink() for entry in links.iterdir())


@FOLDERS
def test_a_manifest_that_only_mentions_the_format_is_someone_elses(kind, path):
    kind.save(path, 1)
    manifest = next(path.glob("*.json"))
    manifest.write_text(text := f'{{"path": "runs/graphuq-{manifest.stem}-3"}}')
    with pytest.raises(FileExistsError, match="is not graphuq's"):
        kind.save(path, 2)
    assert manifest.read_text() == text


@FOLDERS
def test_a_failed_save_spares_the_parts_of_a_folder_without_its_manifest(kind, path, tmp_path, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "full")

    kind.save(path, 1)
    original, manifest = kind.load(path), next(path.glob("*.json"))
    manifest.rename(tmp_path / "aside")
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(Summer, "write", full)
        kind.save(path, 4)
    (tmp_path / "aside").rename(manifest)
    assert kind.load(path) == original


@pytest.mark.parametrize("kind", FORMATS.values(), ids=FORMATS)
def test_a_file_system_without_locks_or_flushed_folders_can_be_saved_to(kind, path, monkeypatch):
    def no_lock(*_):
        raise OSError(errno.ENOSYS, "no locks")

    def fsync(descriptor, real=os.fsync):
        if stat.S_ISDIR(os.fstat(descriptor).st_mode):
            raise OSError(errno.EINVAL, "not for folders")
        real(descriptor)

    kind.save(path, 1)
    expected = kind.load(path)
    (maybe_live := path.parent / f".graphuq-{'0' * 16}.part").touch()
    monkeypatch.setattr(fcntl, "flock", no_lock)
    monkeypatch.setattr(os, "fsync", fsync)
    for edition in (4, 1):
        kind.save(path, edition)
    assert kind.load(path) == expected and maybe_live.exists()
