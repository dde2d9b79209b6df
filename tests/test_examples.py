"""Each example runs, and shows what it says it shows."""

import runpy
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Returns the script's variables."""
    monkeypatch.chdir(tmp_path)

    def run(name, *arguments):
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments)])
        return runpy.run_path(str(EXAMPLES / name), run_name="__main__")

    return run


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


def test_shards(run, graphuq):
    assert graphuq("generate --nodes 2000 --edges 40000 --classes 4 -o generated").status == 0
    run("shards.py", "generated")
    table = pd.read_parquet("predictions.parquet")
    assert len(table) == 2000 and (table.prediction == table.given_label).mean() >= 0.7  # chance is a quarter


@pytest.mark.slow
def test_regression_with_intervals(run, data_folder):
    shown = run("regression_with_intervals.py", data_folder / "us-counties")
    ridge, plain, scaled = shown["figures"].values()
    assert plain["R²"] > ridge["R²"] + 0.1 and plain["width"] < ridge["width"]
    for figures in (ridge, plain, scaled):
        assert figures["coverage"] == pytest.approx(0.9, abs=0.05)  # three standard deviations
    assert shown["correlation"] > 0 and shown["graph"].num_edges == 2 * 9236
    assert shown["x"].shape[1] == 7 + 6  # the numbers and the economic types, but no id and no margin


@pytest.mark.slow
def test_several_labels(run, data_folder):
    shown = run("several_labels.py")
    precision, detection = shown["precision"], shown["detection"]
    assert shown["result"].epistemic.shape == (3106, 14)
    assert precision["GraphSAGE"] > precision["logistic regression"] + 0.05
    assert detection["entropy"] > detection["frequency"] + 0.03


def test_links(run, data_folder):
    shown = run("links.py")
    assert shown["auroc"]["the GCN"] > 0.9 > shown["auroc"]["the words' cosine"]
    assert shown["detection"]["entropy"] > 0.7
    seen, real = (set(map(tuple, one.edge_index.T.tolist())) for one in (shown["graph"], shown["data"].graph))
    for pairs, truth in ((shown["val_pairs"], shown["val_truth"]), (shown["test_pairs"], shown["truth"])):
        assert not seen & set(map(tuple, torch.cat([pairs, pairs.flip(0)], 1).T.tolist()))
        assert [tuple(pair) in real for pair in pairs.T.tolist()] == truth.bool().tolist()


@pytest.mark.slow
def test_whole_graphs(run, data_folder):
    shown = run("whole_graphs.py")
    assert shown["result"].probs.shape == (223, 2)
    assert shown["accuracy"]["GIN"] > 0.65 and shown["detection"]["entropy"] > 0.55  # 60% are of one class


@pytest.mark.parametrize("name", ["regression_with_intervals.py", "several_labels.py", "whole_graphs.py"])
def test_missing_data_is_explained(name, run, monkeypatch, capsys):
    monkeypatch.delenv("GRAPHUQ_DATA", raising=False)
    with pytest.raises(SystemExit):
        run(name)
    assert "where to get the data" in capsys.readouterr().err
