"""The README's examples run as they are written, and the manual's links lead somewhere."""

import os
import re
import shlex
from pathlib import Path

import pandas as pd
import pytest

import graphuq as gq

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", PAGES[0].read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE
    )


def test_the_python_example(monkeypatch):
    if not os.environ.get("GRAPHUQ_DATA"):  # nothing is downloaded: a generated graph takes Cora's place
        monkeypatch.setattr(gq, "load", lambda name: gq.synthetic_graph(2708, 10556, 1433, 7))
    shown = {}
    exec("".join(blocks("python")), shown)
    assert shown["accuracy"] > 0.8 and shown["hidden"].shape == (2708, 64)
    assert len(shown["unfamiliar"]) == len(shown["contested"]) == 5


@pytest.mark.slow
def test_the_commands(graphuq, tmp_path):
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    [commands] = blocks("sh")
    for program, *arguments in map(shlex.split, commands.splitlines()):
        assert program == "graphuq" and graphuq(shlex.join(arguments)).status == 0
    assert len(pd.read_csv("predictions.csv")) == 240 and "<html" in Path("report.html").read_text(
        encoding="utf-8"
    )


def anchors(page):
    """As GitHub makes them: a repeated heading is numbered."""
    text = re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.DOTALL | re.MULTILINE)
    titles = re.findall(r"^#+ (.*)", text, re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles]
    return {f"{name}-{seen}" if (seen := names[:at].count(name)) else name for at, name in enumerate(names)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links(page):
    for link in re.findall(r"\]\((?!https?:)([^)]+)\)", page.read_text(encoding="utf-8")):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link
