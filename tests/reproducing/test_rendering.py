"""From records, made up here, to the terminal, the page and the JSON."""

import json

import pytest

from graphuq.reproduction.curves import draw_curves
from graphuq.reproduction.departures import DEPARTURES
from graphuq.reproduction.page import MARKER
from graphuq.reproduction.plan import Plan
from graphuq.reproduction.records import Record, write_record
from graphuq.reproduction.results import Results

from .test_plan import FIXTURE


def invent(folder, plan, wanted=lambda run: True):
    """Every figure is 0.80 under seed 0, 0.84 under seed 1, and so on. Later seeds train for longer."""
    figures = {cell.figure for table in plan.tables.values() for cell in table.cells}
    for run in filter(wanted, plan.runs()):
        value = 0.8 + 0.04 * run.seed
        variation = [[5 * step, value, value / 2, value / 4] for step in range(1, 3 + run.seed)]
        environment = {"graphuq": "0", "torch": "0", "device": "the CPU"}
        write_record(folder, run, Record(dict.fromkeys(figures, value), 5, variation, 6.0, environment))


def partial(run):
    return run.seed < {"cora": 2, "citeseer": 1, "amazon-photo": 2}.get(run.experiment.dataset, 0)


def test_a_partial_run_gives_whole_tables_with_honest_seed_counts(graphuq, tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    invent(tmp_path / "out", Plan(seeds=2), partial)
    status, out, _ = graphuq("reproduce --render-only -o out")
    page = (tmp_path / "out" / "reproduction.md").read_text()
    assert status == 0
    for line in (
        "| 82.0 ± 2.0 (82.0 ± 0.6) | 80.0 (71.0 ± 0.6) | not measured (79.3 ± 0.3) | 2, 1, 0 |",
        "| 82.0 ± 2.0 (92.0 ± 1.3) | 0, 0, 2 | –, –, 2.0 |",
        "|  | `gcn` |  |  |  |  | 82.0 ± 2.0 (94.1) | 2 |",
        "| citeseer, AUPR | `s-bgcn-t-k` | 80.0 (86.8) | 80.0 (54.1) |",
        "| `gcn-bbde-arm` | 82.0 ± 2.0 | 80.0 (69.43) | 2, 1 |",
        "](reproduction.png)",
    ):
        assert line in page
    assert (tmp_path / "out" / "reproduction.png").read_bytes().startswith(b"\x89PNG")

    assert "…" not in out and max(map(len, out.splitlines())) <= 80
    words = " ".join(out.split())
    assert f"s-bgcn-t-k {'82.0±2.0 ' * 6}2 (87.6) (75.5) (85.5) (70.8) (85.1) (84.8)" in words
    for text in (words, page.replace("\\", "")):
        assert "Not measured: pubmed, coauthor-physics, amazon-computers." in text
        assert "there is no figure" in text and "QUICK" not in text
        assert all(departure in text for departures in DEPARTURES.values() for departure in departures)


def test_json_keeps_the_shape_of_version_1(graphuq, tmp_path):
    def shape(value):
        if isinstance(value, dict):
            return {key: shape(item) for key, item in value.items() if key != "settings"}
        return shape(value[0]) if isinstance(value, list) and value else None

    invent(tmp_path / "reproduction", Plan(["arm"], ["cora"], seeds=2))
    status, out, _ = graphuq("reproduce --render-only --tables arm --datasets Cora --json")
    summary = json.loads(out)
    assert status == 0 and summary == json.loads((tmp_path / "reproduction/reproduction.json").read_text())
    assert shape(summary) == shape(json.loads((FIXTURE / "quick.json").read_text()))
    assert summary["runs"] == {"planned": 30, "finished": 6, "seconds": 36}
    first, second, _ = summary["tables"]["arm"]["cells"]
    assert [first[key] for key in ("seeds", "mean", "std")] == pytest.approx([2, 0.82, 0.02])
    assert first["paper"] == {"mean": 0.7995, "std": None} and second["paper"] is None


def test_curves_hold_the_means_and_leave_gaps(tmp_path):
    plan = Plan(["depth", "variation"], seeds=2)
    invent(tmp_path, plan, lambda run: run.experiment.recipe.layers < 16)
    depth, variation = draw_curves(Results(plan, tmp_path)).axes
    assert list(depth.lines[0].get_ydata()) == pytest.approx([82] * 6 + [float("nan")], nan_ok=True)
    assert list(depth.lines[1].get_ydata())[-2:] == [69.5, 64.9]
    assert depth.get_title() == "Cora, seeds: 0–2"
    assert variation.lines[1].get_xydata().ravel().tolist() == pytest.approx([5, 41, 10, 41])


def test_a_page_of_ones_own_keeps_its_text(graphuq, tmp_path):
    invent(tmp_path / "reproduction", Plan(["gdc"], seeds=1))
    (tmp_path / "notes.md").write_text("# Mine\n")
    for tables in ("arm,gdc", "gdc"):
        assert graphuq(f"reproduce --render-only --tables {tables} --page notes.md").status == 0
    page = (tmp_path / "notes.md").read_text()
    assert page.startswith(f"# Mine\n\n{MARKER}\n") and page.count(MARKER) == 1 and "with ARM" not in page
