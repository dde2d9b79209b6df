"""Terminals that lack our characters, and locales that are not UTF-8."""

import io
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import graphuq as gq
from graphuq.cli import app
from graphuq.reproduction.plan import Plan

from ..fixtures.make_model_v1 import FOLDER
from ..ops.generated import communities
from ..predicting.tables import FILES, rows_of
from ..reproducing.test_rendering import invent


class Terminal(io.TextIOWrapper):
    def __init__(self, encoding):
        super().__init__(io.BytesIO(), encoding, errors="strict", write_through=True)

    def isatty(self):
        return True

    def shown(self):
        return self.buffer.getvalue().decode(self.encoding)


@pytest.fixture(params=["ascii", "latin-1"])
def terminal(request, monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    return Terminal(request.param)


@pytest.fixture
def run(graphuq, terminal, monkeypatch):
    def run(line):
        with monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", terminal)
            patch.setattr(sys, "stderr", terminal)
            return graphuq(line).status

    return run


def test_every_help_page(run, terminal):
    for command in ("", *(command.callback.__name__ for command in app.registered_commands)):
        assert run(f"{command} --help") == 0
    assert terminal.shown().count("Usage") == 1 + len(app.registered_commands)


@pytest.mark.slow
def test_every_command(run, terminal, monkeypatch):
    shutil.copytree(FOLDER, ".", dirs_exist_ok=True)
    invent(Path("reproduction"), Plan(["gdc"], seeds=2))
    monkeypatch.setattr("graphuq.evaluation.model_report.render", lambda inputs: "猫")
    monkeypatch.setattr(
        sys.modules["graphuq.cli.demo"], "fit", lambda *given, **more: gq.fit(*given, **more | {"epochs": 2})
    )
    for line in (
        f"fit {FILES} -o 猫 --set epochs=2",
        f"predict 猫 {FILES} -o 猫.csv",
        f"report 猫 {FILES} -o 猫.html",
        f"evaluate {FILES} --model gcn --seeds 2 --set epochs=2",
        "reproduce --render-only --tables gdc",
        "demo",
        "info",
    ):
        assert run(line) == 0, line
    sign = "+-" if terminal.encoding == "ascii" else "±"
    for text in (f"clipped at {sign}5", f"82.0{sign}2.0", r"Saved the model as \u732b."):
        assert text in terminal.shown()


def test_the_progress_bar_of_fit_leaves_the_streams_alone(terminal, monkeypatch):
    monkeypatch.setattr(sys, "stderr", terminal)
    streams, before = set(), (sys.stdout, sys.stderr)
    monkeypatch.setattr("rich.progress.Progress.advance", lambda *_: streams.add((sys.stdout, sys.stderr)))
    gq.fit(communities(), "gcn", epochs=3, progress=True)
    assert "0/3" in terminal.shown() and streams == {before}


def test_ones_own_page_keeps_its_encoding(graphuq):
    invent(Path("reproduction"), Plan(["gdc"], seeds=1))
    Path("notes.md").write_bytes(mine := "# Résumé".encode("latin-1"))
    assert graphuq("reproduce --render-only --tables gdc --page notes.md").status == 0
    assert Path("notes.md").read_bytes().startswith(mine + b"\n\n<!--")


IN_THE_C_LOCALE = """
import sys, graphuq as gq
from graphuq.cli import main

assert sys.getfilesystemencoding() == "ascii" or sys.platform == "darwin"
nodes, name = sys.argv[1:]
gq.read_graph(nodes, "edges.csv").save(name + "-data")
files = ["--nodes", nodes, "--edges", "edges.csv"]
for words in (
    ["fit", *files, "-o", name, "--set", "epochs=2", "--checkpoint", name + ".state"],
    ["fit", *files, "-o", name, "--set", "epochs=2", "--checkpoint", name + ".state"],
    ["predict", name, name + "-data", "-o", name + ".csv"],
    ["predict", name, *files, "-o", name + ".parquet"],
    ["report", name, *files, "-o", name + ".html"],
):
    sys.argv[1:] = words
    try:
        main()
    except SystemExit as stop:
        assert not stop.code, stop.code
"""


@pytest.mark.slow
def test_files_and_their_names_in_the_c_locale(tmp_path):
    shutil.copy(FOLDER / "edges.csv", tmp_path)
    shutil.copy(FOLDER / "nodes.csv", tmp_path / "nœuds.csv")
    paths = os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path)
    locale = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii", "PYTHONPATH": paths}
    command = [sys.executable, "-c", IN_THE_C_LOCALE, "nœuds.csv", "modèle"]
    process = subprocess.run(command, cwd=tmp_path, env=os.environ | locale, capture_output=True)
    assert process.returncode == 0, process.stderr
    assert "Saved the model as modèle.".encode() in process.stdout and b"+-5" in process.stdout
    assert "猫" in gq.load_model(tmp_path / "modèle").class_names
    assert any("猫" in row["prediction_set"] for row in rows_of(tmp_path / "modèle.csv"))
    assert "nœuds.csv" in (tmp_path / "modèle.html").read_text(encoding="utf-8")
