"""Which runs there are, and that the records keep them apart."""

import collections
import dataclasses
import json
import shutil
from pathlib import Path

import pytest

from graphuq.models.catalogue import RECIPES
from graphuq.recipe import Recipe
from graphuq.reproduction.experiments import Experiment, Run
from graphuq.reproduction.plan import Plan
from graphuq.reproduction.records import Record, read_record, record_path, write_record
from graphuq.reproduction.results import Results

from ..storing.editing import resealed

FIXTURE = Path(__file__).parents[1] / "fixtures" / "reproduction-v1"
RECORD = Record({"accuracy": 0.5}, 7, [[5.0, 0.25]], 1.5, {"device": "the CPU"})


def test_runs_go_seed_by_seed_and_each_has_its_own_file():
    runs = Plan().runs()
    assert [run.seed for run in runs] == sorted(run.seed for run in runs)
    seeds = collections.Counter(run.experiment for run in runs)
    calls = [
        ("cora", "s-bgcn"),
        ("citeseer", "gcn"),
        ("pubmed", "gcn"),
        ("cora", "gat"),
        ("amazon-photo", "gcn"),
    ]
    assert [seeds[Experiment.of(*call)] for call in calls] == [50, 50, 10, 10, 10]
    assert {count for experiment, count in seeds.items() if experiment.recipe.epochs == 20_000} == {3}
    runs += Plan(quick=True).runs()
    assert len({record_path(Path(), run) for run in runs}) == len(runs)


def test_one_run_feeds_every_table_that_needs_it():
    def runs(*tables):
        return set(Plan(tables, seeds=1).runs())

    assert runs("3", "8") < runs("2")
    assert runs("pavpu") < runs("gdc") & runs("depth") and runs("depth") == runs("calibration")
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


def test_a_record_of_areas_over_the_test_nodes_alone_is_neither_mixed_in_nor_replaced(tmp_path, monkeypatch):
    run = Run(Experiment.of("cora", "gcn"), 0)
    with monkeypatch.context() as patch:
        patch.setattr(Experiment, "ranks_every_node", False)
        figures = {"accuracy": 0.5, "misclassification_aupr/entropy": 0.9}
        write_record(tmp_path, run, dataclasses.replace(RECORD, figures=figures))
    assert read_record(tmp_path, run) is None and not record_path(tmp_path, run).exists()
    write_record(tmp_path, Run(Experiment.of("cora", "gcn-do", layers=4, track_variation=True), 0), RECORD)
    results = Results(plan := Plan(["2", "3", "gdc"], ["cora"]), tmp_path)
    shown = [cell for table in plan.tables.values() for cell in table.cells if results.measured(cell).seeds]
    assert [(cell.experiment.model, cell.figure) for cell in shown] == [
        ("gcn", "accuracy"),
        ("gcn-do", "accuracy"),
    ]


def test_runs_are_told_apart_by_their_names():
    runs = Plan(seeds=1).runs()
    assert len(set(map(str, runs))) == len(runs)


def test_the_epistemic_column_has_long_runs_whose_teachers_train_as_long():
    for cell in Plan(["9"]).tables["9"].cells:
        recipe = cell.experiment.recipe
        assert (recipe.epochs == 20_000) == (cell.column == "epistemic")
        assert (recipe.teacher_epochs == 20_000) == (cell.column == "epistemic" and recipe.teacher != "none")


def test_a_record_outlives_a_new_setting_but_not_a_changed_default(tmp_path):
    run = Run(Experiment.of("cora", "gcn"), 0)
    write_record(tmp_path, run, RECORD)
    path = record_path(tmp_path, run)
    with resealed(path) as contents:
        del contents["run"]["recipe"]["sigma"]
    assert read_record(tmp_path, run) == RECORD
    with resealed(path) as contents:
        contents["run"]["recipe"]["sigma"] = 2.0
    assert read_record(tmp_path, run) is None


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda contents: contents.update(version=3), "has format version 3"),
        (lambda contents: contents.update(format="other"), "does not describe a graphuq record"),
        (lambda contents: contents.pop("figures"), "it lacks 'figures'"),
        (lambda contents: contents["figures"].update(accuracy=float("nan")), "NaN is no figure"),
    ],
)
def test_a_record_that_cannot_be_true_is_named(tmp_path, damage, cause):
    run = Run(Experiment.of("cora", "gcn"), 0)
    write_record(tmp_path, run, RECORD)
    with resealed(path := record_path(tmp_path, run)) as contents:
        damage(contents)
    with pytest.raises(ValueError, match=f"{path.name}:? {cause}.*Delete it to repeat its run"):
        read_record(tmp_path, run)


def test_a_version_1_record_is_still_found_and_read():
    (path,) = (FIXTURE / "runs").iterdir()
    stored = json.loads(path.read_text())
    run = Run(Experiment("cora", "gcn-do", Recipe(**stored["run"]["recipe"]), (), {}), 0)
    record = dataclasses.asdict(read_record(FIXTURE, run))
    assert record == {
        name: stored[name] for name in ("figures", "epoch", "variation", "seconds", "environment")
    }
