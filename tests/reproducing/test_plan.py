"""Which runs there are, and that the records keep them apart."""

import collections
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from graphuq.models.catalogue import RECIPES
from graphuq.models.recipe import Recipe
from graphuq.reproduction.experiments import DENSE, Experiment, Run
from graphuq.reproduction.plan import Plan
from graphuq.reproduction.records import Record, read_record, record_path, write_record

FIXTURE = Path(__file__).parents[1] / "fixtures" / "reproduction-v1"
RECORD = Record({"accuracy": 0.5}, 7, [[5.0, 0.25]], 1.5, {"device": "the CPU"})


def test_runs_go_seed_by_seed_and_each_has_its_own_file():
    runs = Plan().runs()
    assert [run.seed for run in runs] == sorted(run.seed for run in runs)
    for experiment, count in collections.Counter(run.experiment for run in runs).items():
        assert count == (5 if experiment.dataset in DENSE else 10)
    runs += Plan(quick=True).runs()
    assert len({record_path(Path(), run) for run in runs}) == len(runs)


def test_one_run_feeds_every_table_that_needs_it():
    def runs(*tables):
        return set(Plan(tables, seeds=1).runs())

    assert runs("3", "8") < runs("2")
    assert runs("pavpu") == runs("variation") < runs("gdc") & runs("depth")
    assert {run.experiment.model for run in runs("4") & runs("9")} == {"s-bgcn-t", "s-bgcn-t-k"}
    assert all(run.experiment.left_out for run in runs("4", "9"))


def test_a_record_answers_only_for_its_own_run(tmp_path, monkeypatch):
    def run(dataset="cora", model="s-bgcn", left_out=(4, 5, 6), seed=0, **settings):
        return Run(Experiment.of(dataset, model, left_out, **settings), seed)

    write_record(tmp_path, run(), RECORD)
    assert read_record(tmp_path, run()) == read_record(tmp_path, run(epochs=200)) == RECORD
    others = [run("citeseer"), run(model="s-gcn"), run(left_out=(4,)), run(seed=1), run(epochs=201)]
    others.append(Run(run().experiment.shortened(), 0))
    original = record_path(tmp_path, run())
    family, row = RECIPES["s-bgcn"]
    monkeypatch.setitem(RECIPES, "s-bgcn", (family, row | {"lr": 0.5}))
    for other in (*others, run()):
        assert read_record(tmp_path, other) is None
        shutil.copy(original, record_path(tmp_path, other))  # the contents decide, not the name
        assert read_record(tmp_path, other) is None


def test_a_record_outlives_a_new_setting_but_not_a_changed_default(tmp_path):
    run = Run(Experiment.of("cora", "gcn"), 0)
    write_record(tmp_path, run, RECORD)
    path = record_path(tmp_path, run)
    contents = json.loads(path.read_text())
    del contents["run"]["recipe"]["sigma"]
    path.write_text(json.dumps(contents))
    assert read_record(tmp_path, run) == RECORD
    contents["run"]["recipe"]["sigma"] = 2.0
    path.write_text(json.dumps(contents))
    assert read_record(tmp_path, run) is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:100], ""),
        (lambda text: "[]", ""),
        (lambda text: text.replace('"format": 1', '"format": 2'), "it has format 2"),
        (lambda text: text.replace('"figures"', '"other"'), "it lacks 'figures'"),
        (lambda text: text.replace('"accuracy": 0.5', '"accuracy": NaN'), "NaN is no figure"),
    ],
)
def test_a_damaged_record_is_named(tmp_path, damage, cause):
    run = Run(Experiment.of("cora", "gcn"), 0)
    write_record(tmp_path, run, RECORD)
    path = record_path(tmp_path, run)
    path.write_text(damage(path.read_text()))
    with pytest.raises(ValueError, match=f"cannot read the record .*{path.name}: {cause}"):
        read_record(tmp_path, run)


def test_a_version_1_record_is_still_found_and_read():
    (path,) = (FIXTURE / "runs").iterdir()
    stored = json.loads(path.read_text())
    run = Run(Experiment("cora", "gcn-do", Recipe(**stored["run"]["recipe"]), (), {}), 0)
    record = dataclasses.asdict(read_record(FIXTURE, run))
    assert record == {
        name: stored[name] for name in ("figures", "epoch", "variation", "seconds", "environment")
    }
