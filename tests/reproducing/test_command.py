"""`graphuq reproduce` at work, on generated graphs."""

import json
import subprocess
import sys

import pytest
from sklearn.metrics import roc_auc_score

import graphuq as gq
from graphuq.data import leave_out
from graphuq.reproduction import runner
from graphuq.reproduction.experiments import QUICK_LIMITS
from graphuq.reproduction.plan import Plan
from graphuq.reproduction.records import read_record

from .conftest import write_generated_photo


def cells_of(out):
    return [cell for table in json.loads(out)["tables"].values() for cell in table["cells"]]


def stamps(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.glob("runs/*.json")}


@pytest.mark.slow
def test_quick_mode_fills_every_cell_and_passes_for_no_full_run(
    graphuq, tmp_path, small_graphs, device, monkeypatch
):
    monkeypatch.setitem(QUICK_LIMITS, "epochs", 5)
    monkeypatch.setitem(QUICK_LIMITS, "teacher_epochs", 5)
    status, out, _ = graphuq(f"reproduce --quick --datasets cora --jobs 1 --device {device} --json")
    assert status == 0 and json.loads(out)["quick"]
    assert all(cell["seeds"] == 1 and 0 <= cell["mean"] <= 1 for cell in cells_of(out))
    assert all(json.loads(out)["variation_curves"].values())
    assert "NOT COMPARABLE" in (tmp_path / "reproduction" / "quick.md").read_text()
    assert "holds none of these runs" in graphuq("reproduce --render-only").status

    cell = json.loads(out)["tables"]["4"]["cells"][0]
    whole = small_graphs("cora").split(0).to(device)
    data, judged = leave_out(whole, [4, 5, 6]), ~(whole.train_mask | whole.val_mask).cpu()
    model = gq.fit(data, "s-bgcn-t-k", seed=0, prior_weight=0.1, epochs=5, teacher_epochs=5, samples=10)
    vacuity = model.predict(data, seed=0).vacuity.cpu()
    assert cell["mean"] == pytest.approx(roc_auc_score(whole.y.cpu()[judged] > 3, vacuity[judged]))


def test_a_run_that_diverges_holds_up_no_other_and_is_tried_again(
    graphuq, tmp_path, small_graphs, monkeypatch
):
    def fit(data, model, **settings):
        if model == "s-bgcn-t":
            raise FloatingPointError("training diverged")
        return gq.fit(data, model, **settings)

    line = "reproduce --quick --tables 3 --datasets cora --jobs 1 --json"
    with monkeypatch.context() as patch:
        patch.setattr(runner, "fit", fit)
        status, out, _ = graphuq(line)
    assert status == "graphuq: not measured: s-bgcn-t on cora, seed 0: training diverged"
    assert {cell["model"] for cell in cells_of(out) if cell["mean"] is None} == {"s-bgcn-t"}
    before = stamps(tmp_path / "reproduction")
    status, out, _ = graphuq(line)
    assert status == 0 and all(cell["seeds"] == 1 for cell in cells_of(out))
    assert before.items() < stamps(tmp_path / "reproduction").items()


def test_pubmed_is_downloaded_like_the_others(graphuq, tmp_path):
    (tmp_path / "data" / "pubmed").rmdir()
    status, out, _ = graphuq("reproduce --tables 3 --datasets pubmed")
    assert status.startswith("graphuq: not measured: pubmed: could not download ind.pubmed.")
    assert "Not measured: pubmed." in " ".join(out.split())


@pytest.mark.slow
def test_a_dataset_runs_from_the_cache_while_a_broken_one_is_reported(graphuq, tmp_path):
    (tmp_path / "data" / "amazon-photo").rmdir()
    write_generated_photo(tmp_path / "cache" / "graphuq")
    status, out, _ = graphuq("reproduce --quick --tables 2 --datasets cora,amazon-photo --jobs 1 --json")
    assert status.startswith("graphuq: not measured: cora: ") and "is missing" in status
    assert {(cell["dataset"], cell["seeds"]) for cell in cells_of(out)} == {("cora", 0), ("amazon-photo", 1)}


@pytest.mark.slow
def test_sharing_a_folder_a_kill_and_parallel_jobs_change_no_figure(graphuq, tmp_path):
    write_generated_photo(tmp_path / "data")
    line, folder = "reproduce --quick --tables 2 --datasets amazon-photo", tmp_path / "reproduction"
    command = [sys.executable, "-m", "graphuq", *line.split(), "--seeds", "2", "--jobs", "1"]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True) as other:
        try:
            assert any(message.startswith("1 of ") for message in other.stderr)
            assert graphuq(f"{line} --jobs 1").status == 0
        finally:
            other.kill()
    kept = stamps(folder)
    line += " --seeds 3"
    assert graphuq(f"{line} --jobs 2").status == 0
    assert kept.items() < stamps(folder).items()

    assert graphuq(f"{line} --jobs 1 -o alone").status == 0
    for run in Plan(["2"], ["amazon-photo"], seeds=3, quick=True).runs():
        assert read_record(folder, run).figures == read_record(tmp_path / "alone", run).figures


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--tables 2,5", "there is no table '5' to reproduce; the tables are 2, 3"),
        ("--datasets ''", "there is no dataset ''"),
        ("--tables depth --datasets citeseer", "the tables depth have no cell for citeseer"),
        ("--device tpu", "the device"),
        ("--page file", "--page takes a Markdown file"),
        ("-o file", "file is a file, not a folder"),
        ("--render-only", "reproduction holds none of these runs"),
    ],
)
def test_a_mistake_is_named_before_any_work(graphuq, tmp_path, options, message):
    (tmp_path / "file").touch()
    assert message in graphuq(f"reproduce {options}").status
    assert not (tmp_path / "reproduction").exists()
