"""Saved models, and writing that leaves earlier files whole."""

import errno
import itertools
import json
import os
import pickle
import shutil
from pathlib import Path

import pandas as pd
import pytest
import safetensors.torch
import torch

import graphuq as gq
from graphuq.core.storage import Checksums
from graphuq.evaluation import model_report
from graphuq.models import fitting, folder

from ..ops.generated import communities
from ..storing.editing import resealed
from .tables import FILES, QUICK, contents, generate

FAMILIES = ["auto", "gcn", "s-bgcn-t-k", "s-bgat", "gcn-do-de", "gcn-bbgdc", "gcn-bde-arm"]


@pytest.mark.parametrize("featureless", [False, True])
@pytest.mark.parametrize("recipe", FAMILIES)
def test_a_loaded_model_predicts_the_same_bits(recipe, featureless, tmp_path, device):
    nodes, edges = generate()
    data = gq.read_graph(nodes[["id", "label"]] if featureless else nodes, edges)
    teaching = {"teacher_epochs": 3} if "-t" in recipe else {}
    model = gq.fit(data, recipe, device=device, **QUICK | teaching | {"epochs": 3})
    model.save(tmp_path / "model")
    loaded = gq.load_model(tmp_path / "model", device=device)
    one, other = (each.predict(data, seed=1) for each in (model, loaded))
    assert one.to_frame().equals(other.to_frame()) and torch.equal(one.probs, other.probs)
    assert other.calibration_applies and (loaded.recipe, loaded.history) == (model.recipe, model.history)
    loaded.save(tmp_path / "again")
    assert set(contents(tmp_path / "again").values()) == set(contents(tmp_path / "model").values())


def test_a_model_is_json_and_safetensors_and_nothing_is_unpickled(graphuq, saved, monkeypatch):
    description = json.loads((saved / "model.json").read_text())
    assert (description["format"], description["version"]) == ("graphuq-model", 2)
    assert {file.name for file in saved.iterdir()} == {"model.json", description["weights"]}
    assert safetensors.torch.load_file(saved / description["weights"])
    for module, name in ((pickle, "load"), (pickle, "loads"), (pickle, "Unpickler"), (torch, "load")):
        monkeypatch.delattr(module, name)
    assert graphuq(f"predict model {FILES} -o out.csv").status == 0


def test_data_without_a_calibration_mask_gives_no_sets_before_or_after_saving(tmp_path):
    data = communities()
    gq.fit(data, **QUICK).save(tmp_path / "model")
    result = gq.load_model(tmp_path / "model").predict(data)
    assert result.calibration_applies and result.prediction_set is None


def test_saving_again_replaces_the_model_and_nothing_else(saved, data):
    (saved / "notes.txt").write_text("mine")
    gq.fit(data, "gcn", epochs=1).save(saved)
    assert gq.load_model(saved).recipe.backbone == "gcn"
    assert len(contents(saved)) == 3 and (saved / "notes.txt").read_text() == "mine"


def test_another_programs_model_is_neither_read_nor_replaced(saved, model):
    (saved / "model.json").write_text('{"format": "layers-model"}')
    before = contents(saved)
    with pytest.raises(ValueError, match="does not describe a graphuq model"):
        gq.load_model(saved)
    with pytest.raises(FileExistsError, match="is not graphuq's"):
        model.save(saved)
    assert contents(saved) == before


@pytest.mark.parametrize(
    ("file", "damage", "message"),
    [
        ("model.json", None, "is not a saved model"),
        ("model.json", lambda old: old[:-40], "model.json is damaged"),
        ("model.json", lambda old: b"", "model.json is damaged"),
        ("model.json", lambda old: pickle.dumps({"version": 1}), "model.json is damaged"),
        ("model.json", lambda old: b"[" * 100_000, "model.json is damaged"),
        ("weights*", None, "are missing"),
        ("weights*", lambda old: old[:-1], "truncated or damaged"),
        ("weights*", lambda old: old[:-1] + bytes([old[-1] ^ 1]), "truncated or damaged"),
    ],
)
def test_a_damaged_file_is_named(graphuq, saved, file, damage, message):
    (path,) = saved.glob(file)
    path.unlink() if damage is None else path.write_bytes(damage(path.read_bytes()))
    assert message in graphuq(f"predict model {FILES} -o out.csv").status


@pytest.mark.parametrize(
    ("place", "value", "message"),
    [
        ("version", 3, "version 3, but this graphuq reads up to version 2: upgrade"),
        ("version", "one", "format version is 'one'"),
        ("weights", "../nodes.csv", "names no weights file"),
        ("files", {"../nodes.csv": Checksums.of(b"")._asdict()}, "'../nodes.csv' is no file of a model"),
        ("files", None, "does not list the model's files"),
        ("num_features", 10**12, "size mismatch"),
        ("num_classes", "three", "damaged"),
        ("recipe", None, "damaged"),
        ("recipe.colour", "red", "colour"),
        ("recipe.backbone", "gcn", "Missing key"),
        ("class_names", ["cat"], "1 names where 3 belong"),
        ("class_names", [[], {}, None], "neither text nor a number"),
        ("fitted_on", None, "damaged"),
        ("reading", "csv", "how its data was read"),
        ("reading.columns", 3, "how its data was read"),
        ("calibration.temperature", 0, "its temperature is 0"),
        ("calibration.nodes", None, "damaged"),
        ("calibration.nodes", [500] * 18, "lists of calibration nodes differ"),
        ("survey", None, "damaged"),
        ("survey.scaling", "row", "has the scaling 'row'"),
        ("survey.ids", ["n0"], "impossible"),
        ("calibration.labels", [3] * 18, "impossible"),
        ("calibration.scores", [float("nan")] * 18, "impossible"),
    ],
)
def test_a_description_that_cannot_be_true_is_refused(graphuq, saved, place, value, message):
    outer, _, name = place.rpartition(".")
    with resealed(saved / "model.json") as description:
        (description[outer] if outer else description)[name] = value
    status = graphuq(f"predict model {FILES} -o out.csv").status
    assert message in status and "\n" not in status


def test_weights_that_match_their_hash_must_still_be_safetensors(saved):
    weights = pickle.dumps({})
    (saved / (name := folder._weights_name(weights))).write_bytes(weights)
    with resealed(saved / "model.json") as description:
        description |= {"weights": name, "files": {name: Checksums.of(weights)._asdict()}}
    with pytest.raises(ValueError, match=r"safetensors is damaged"):
        gq.load_model(saved)


STEPS = [
    *((Path, name) for name in ("mkdir", "touch", "replace")),
    *((pd.DataFrame, name) for name in ("to_csv", "to_parquet")),
    *((os, name) for name in ("fdopen", "fsync")),
    (shutil, "copymode"),
]


def fail_at(patch, moment, error):
    """Moments are counted before and after every step of writing."""
    moments = itertools.count()

    def failing(step):
        def wrapper(*arguments, **options):
            if next(moments) == moment:
                raise error
            result = step(*arguments, **options)
            if next(moments) == moment:
                raise error
            return result

        return wrapper

    for owner, name in STEPS:
        patch.setattr(owner, name, failing(getattr(owner, name)))


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()], ids=type
)
@pytest.mark.parametrize(
    "line",
    [
        "fit -o model",
        "fit -o new",
        "predict model -o old.csv",
        "predict model -o old.parquet",
        "report model",
    ],
)
@pytest.mark.slow
def test_a_failure_at_any_step_leaves_the_earlier_file_and_no_draft(
    graphuq, saved, data, monkeypatch, line, error
):
    other = gq.fit(data, "gcn", epochs=1)
    monkeypatch.setattr(fitting, "fit", lambda *_, **__: other)
    monkeypatch.setattr(model_report, "render", lambda inputs: "a new page")
    for name in ("old.csv", "old.parquet", "report.html"):
        Path(name).write_text("earlier")
    before, states = contents("."), []
    for moment in itertools.count():
        with monkeypatch.context() as patch:
            fail_at(patch, moment, error)
            status = graphuq(f"{line} {FILES}").status
        states.append(contents("."))
        if states[-1] != before:
            break
        full = f"graphuq: cannot write {line.split()[-1] if '-o' in line else 'report.html'}: No space left"
        assert status == 130 if isinstance(error, KeyboardInterrupt) else status.startswith(full)
    # Only a failure after the very last step changes anything, and then the new file is whole.
    assert len(states) >= 6 and status != 0
    assert graphuq(f"{line} {FILES}").status == 0 and contents(".") == states[-1]
