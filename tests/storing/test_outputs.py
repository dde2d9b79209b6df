"""Outputs are checked before the work, and streams are written to."""

import contextlib
import io
import os
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import graphuq as gq
from graphuq.cli.files import Files
from graphuq.core.files import check_writable
from graphuq.evaluation import model_report
from graphuq.reproduction import page, runner
from graphuq.training import loop

from ..fixtures.make_model_v1 import FOLDER
from ..ops.generated import communities
from ..predicting.tables import contents
from .conftest import unprivileged
from .kinds import KINDS, save_table
from .test_writing import limited_to

FILES = f"--nodes {FOLDER}/nodes.csv --edges {FOLDER}/edges.csv"
LINES = {
    f"fit {FILES} -o PLACE": "",
    f"fit {FILES} -o PLACE/new/model": "/new/model",
    f"fit {FILES} -o FREE/model --checkpoint PLACE/fit": "/fit",
    f"evaluate {FILES} --checkpoint PLACE": "/seed-0.safetensors",
    f"predict {FOLDER}/gcn {FILES} -o PLACE/out.csv": "/out.csv",
    f"report {FOLDER}/gcn {FILES} -o PLACE/out.html": "/out.html",
    "reproduce -o PLACE": "/reproduction.json",
    "reproduce -o FREE --page PLACE/page.md": "/page.md",
}


@pytest.fixture
def no_work(monkeypatch):
    for owner, name in ((Files, "read"), (Files, "source"), (runner, "fetch"), (loop, "_Run")):
        monkeypatch.setattr(owner, name, lambda *_, **__: pytest.fail("the work began"))


@pytest.fixture
def closed(open_folder):
    (open_folder / "closed").mkdir(mode=0o555)
    return open_folder / "closed"


@pytest.fixture
def table(tmp_path):
    save_table(tmp_path / "table.csv", 0)
    return (tmp_path / "table.csv").read_bytes()


@pytest.mark.parametrize("line", LINES)
def test_an_unwritable_output_is_refused_first(graphuq, no_work, closed, line):
    with unprivileged():
        status = graphuq(line.replace("PLACE", str(closed)).replace("FREE", f"{closed.parent}/free")).status
    assert status.startswith(f"graphuq: cannot write {closed}{LINES[line]}: Permission denied. Name a place")
    assert list(closed.parent.rglob("*")) == [closed]


@pytest.mark.parametrize("line", [line for line in LINES if "FREE" not in line])
def test_an_output_with_no_room_at_all_is_refused_first(graphuq, no_work, line):
    with limited_to(0):
        status = graphuq(line.replace("PLACE", "out")).status
    assert status.startswith(f"graphuq: cannot write out{LINES[line]}: File too large") and not contents(".")


@pytest.mark.parametrize("line", LINES)
@pytest.mark.parametrize(
    ("place", "cause"),
    [("loop", "Too many levels"), ("new/" + "n" * 300, "name too long")],
    ids=["loop", "long"],
)
def test_an_impossible_name_is_refused_first(graphuq, no_work, line, place, cause):
    Path("loop").symlink_to("loop")
    status = graphuq(line.replace("PLACE", place).replace("FREE", "free")).status
    assert status.startswith(f"graphuq: cannot write {place}{LINES[line]}: ") and cause in status


def test_the_folder_of_runs_and_a_later_seeds_checkpoint_are_checked_first(graphuq, no_work):
    Path("runs").touch()
    Path("seed-2.safetensors").touch()
    assert "runs is a file, not a folder" in graphuq("reproduce -o .").status
    assert "seed-2.safetensors is not a graphuq" in graphuq(f"evaluate {FILES} --checkpoint .").status


def test_an_unwritable_checkpoint_is_refused_unless_its_fit_has_ended(closed, monkeypatch):
    def fit(name):
        return gq.fit(data, "gcn", seed=0, epochs=2, checkpoint=closed / name)

    data = communities()
    closed.chmod(0o755)
    ended = fit("ended")
    closed.chmod(0o555)
    monkeypatch.delattr(loop, "_Run")
    with unprivileged():
        assert fit("ended").history == ended.history
        with pytest.raises(PermissionError, match=f"cannot write {closed}/new: Permission denied"):
            fit("new")


@pytest.mark.skipif(os.geteuid() != 0, reason="needs two users")
def test_another_users_file_in_a_shared_folder_is_refused(open_folder):
    (open_folder / "theirs").touch()
    open_folder.chmod(0o1777)
    with unprivileged(), pytest.raises(PermissionError, match="theirs: it is another user's"):
        check_writable(open_folder / "theirs")


def test_a_folder_that_cannot_be_listed_takes_a_file(closed, table):
    closed.chmod(0o333)
    with unprivileged():
        save_table(closed / "out.csv", 0)
    closed.chmod(0o700)
    assert contents(closed) == {closed / "out.csv": table}


@pytest.mark.slow
def test_predict_appends_to_redirected_standard_output(graphuq):
    line = f"predict {FOLDER}/gcn {FILES} --coverage 0.7 -o"
    assert graphuq(f"{line} alone.csv").status == 0
    Path("all.csv").write_bytes(b"earlier\n")
    subprocess.run(f"{sys.executable} -m graphuq {line} /dev/stdout >> all.csv", shell=True, check=True)
    assert Path("all.csv").read_bytes() == b"earlier\n" + Path("alone.csv").read_bytes()


@pytest.mark.parametrize("mode", ["wb", "ab"])
@pytest.mark.parametrize("name", ["/dev/fd/{}", "/proc/self/fd/{}", "link.csv"])
def test_a_descriptor_is_written_where_it_stands(tmp_path, table, mode, name):
    if name.startswith("/proc") and sys.platform != "linux":
        pytest.skip("needs /proc")
    with (tmp_path / "all").open(mode, buffering=0) as file:
        (tmp_path / "link.csv").symlink_to(f"/dev/fd/{file.fileno()}")
        file.write(b"before")
        save_table(tmp_path / name.format(file.fileno()), 0)
        file.write(b"after")
    assert (tmp_path / "all").read_bytes() == b"before" + table + b"after"


def test_a_pipe_or_a_socket_behind_a_descriptor_is_written_to(table):
    for reader, writer in (os.pipe(), [end.detach() for end in socket.socketpair()]):
        save_table(f"/dev/fd/{writer}", 0)
        os.close(writer)
        with os.fdopen(reader, "rb") as file:
            assert file.read() == table


@pytest.mark.parametrize(("name", "read"), [("csv", pd.read_csv), ("parquet", pd.read_parquet)])
def test_a_fifo_is_written_to_and_stays(tmp_path, name, read):
    os.mkfifo(fifo := tmp_path / KINDS[name].name)
    with os.fdopen(os.open(fifo, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        save_table(fifo, 5)  # it fits in the pipe's buffer
        assert set(read(io.BytesIO(reader.read())).id) == {f"5-{node}" for node in range(24)}
    assert fifo.is_fifo()


def test_a_descriptor_that_is_closed_or_for_reading_is_refused_first(graphuq, no_work):
    Path("input").write_text("mine")
    with Path("input").open() as file:
        for number, cause in ((file.fileno(), "it is not open to you"), (987, "Bad file descriptor")):
            status = graphuq(f"predict {FOLDER}/gcn {FILES} -o /dev/fd/{number}").status
            assert status.startswith(f"graphuq: cannot write /dev/fd/{number}: {cause}")
    assert Path("input").read_text() == "mine"


def test_a_stream_is_no_place_for_a_model_or_a_checkpoint(graphuq, no_work):
    os.mkfifo("fifo")
    assert "a model is a folder" in graphuq(f"fit {FILES} -o fifo").status
    assert "not a graphuq checkpoint" in graphuq(f"fit {FILES} -o model --checkpoint fifo").status


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
def test_a_full_device_is_named():
    with pytest.raises(OSError, match="cannot write /dev/full: No space left"):
        save_table("/dev/full", 0)


def test_a_report_on_standard_output_is_only_the_page(graphuq, monkeypatch):
    monkeypatch.setattr(model_report, "render", lambda inputs: "the page")
    with Path("all").open("w") as file, contextlib.redirect_stdout(file):
        print("before")
        assert graphuq(f"report {FOLDER}/gcn {FILES} -o /dev/fd/{file.fileno()}").status == 0
    assert Path("all").read_text() == "before\nthe page"


def test_appending_to_an_input_is_refused(graphuq):
    shutil.copy(FOLDER / "nodes.csv", ".")
    with Path("nodes.csv").open("a") as file:
        line = f"predict {FOLDER}/gcn --nodes nodes.csv --edges {FOLDER}/edges.csv -o /dev/fd/{file.fileno()}"
        assert "one of the inputs" in graphuq(line).status


def test_a_page_that_is_a_stream_is_not_read(tmp_path):
    os.mkfifo(tmp_path / "page.md")
    assert page.own_text(tmp_path / "page.md") == b"# Reproduction"
