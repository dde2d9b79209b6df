"""Each example runs, and shows what it says it shows."""

import runpy
import shutil
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns the script's variables."""
    monkeypatch.chdir(tmp_path)
    return lambda name: runpy.run_path(EXAMPLES / name, run_name="__main__")


def test_the_shipped_files_are_the_generated_ones(tmp_path):
    runpy.run_path(shutil.copy(EXAMPLES / "data" / "generate.py", tmp_path))
    for name in ("nodes.csv", "edges.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLES / "data" / name).read_text()


def test_your_csv_files(run):
    run("your_csv_files.py")
    table = pd.read_csv("predictions.csv", dtype={"id": str})
    truth = pd.Series(["books", "kitchen", "toys", "garden"] * 60)
    assert table.id[7] == "0007" and (table.prediction == truth)[truth != "garden"].mean() >= 0.85
    assert roc_auc_score(truth == "garden", table.ood_score) >= 0.8


def test_swap_layers_into_pyg(run):
    shown = run("swap_layers_into_pyg.py")
    right, entropy = shown["right"], shown["entropy"]
    assert shown["difference"] < 1e-5 and right.float().mean() >= 0.85
    assert entropy[right].mean() < entropy[~right].mean()
    assert abs(shown["model"].first.drop_rate().item() - 0.5) > 0.01  # where it starts


def test_your_own_model(run):
    shown = run("your_own_model.py")
    assert shown["ece_after"] < min(shown["ece_before"], 0.05)
    assert shown["coverage"] == pytest.approx(0.9, abs=0.06)  # three standard deviations
    assert shown["auroc"]["smoothed energy"] > shown["auroc"]["energy"] > 0.5 < shown["auroc"]["GEBM"]


def test_mini_batches_on_ranks(run):
    shown = run("mini_batches_on_ranks.py")
    assert shown["accuracy"] >= 0.7 and Path("checkpoint.safetensors").is_file()  # chance is a quarter
    assert shown["sampled"].epistemic.mean() > shown["whole"].epistemic.mean()
