"""The time and peak resident memory of whole processes, imports and loading included."""

import csv
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
import torch

from . import graphs
from .measure import summary
from .records import OURS, Record
from .resident import EPOCHS, SAMPLES

Process = Callable[[str, graphs.Real, Callable[[], int]], None]


def _peak_of(module: str, *arguments: str | Path) -> int:
    command = [
        sys.executable,
        "-m",
        f"benchmarks.{module}",
        str(torch.get_num_threads()),
        *map(str, arguments),
    ]
    return int(subprocess.check_output(command, cwd=Path(__file__).parents[1]).split()[-1])


@pytest.fixture
def process(benchmark: Any, keep: Callable[[str, Record], None]) -> Process:
    """Times a function that starts processes and returns their peak."""

    def run(work: str, source: graphs.Real, peak: Callable[[], int]) -> None:
        if not source.present:
            pytest.skip(f"needs {source.name} under GRAPHUQ_DATA")
        entry = {"peak_bytes": benchmark.pedantic(peak)} | summary(benchmark.stats.stats.data)
        record: Record = {
            "kind": "process",
            "work": work,
            "graph": source.name,
            "options": {},
            "target": None,
        }
        record |= {"drops": False, "note": None, "contenders": {OURS: entry}}
        keep(f"process/{work}/{source.name}", record)

    return run


@pytest.mark.parametrize(
    ("model", "source"),
    [("gcn-bbgdc", graphs.PHYSICS), ("s-bgat-t-k", graphs.PHYSICS), ("s-bgat-t-k", graphs.COMPUTERS)],
    ids=lambda value: getattr(value, "name", value),
)
def test_short_run(process: Process, model: str, source: graphs.Real) -> None:
    work = f"`{model}`, {EPOCHS} epochs, {SAMPLES} samples"
    process(work, source, lambda: _peak_of("resident", model, source.name))


def test_files_to_predictions(process: Process, tmp_path: Path) -> None:
    model, output = tmp_path / "model", tmp_path / "predictions.csv"

    def both() -> int:
        nodes, edges, features = (
            graphs.FACEBOOK.path / f"facebook{name}" for name in ("_target.csv", "_edges.csv", ".json")
        )
        files = "--nodes", nodes, "--edges", edges, "--features", features
        fitting = _peak_of("command", "fit", *files, "--id", "id", "--label", "page_type", "-o", model)
        peak = max(fitting, _peak_of("command", "predict", model, *files, "-o", output))
        _check_predictions(nodes, output)
        return peak

    process("`graphuq fit`, then `graphuq predict`", graphs.FACEBOOK, both)


def _check_predictions(nodes: Path, output: Path) -> None:
    with nodes.open(encoding="utf-8") as given, output.open(encoding="utf-8") as written:
        rows = list(zip(csv.DictReader(given), csv.DictReader(written), strict=True))
    assert all(node["id"] == row["id"] for node, row in rows)
    assert sum(node["page_type"] == row["prediction"] for node, row in rows) > 0.9 * len(rows)
