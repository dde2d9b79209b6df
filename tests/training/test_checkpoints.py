import dataclasses
import json
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch.testing import assert_close
from torch_geometric.data import Data

import graphuq as gq
from graphuq.models.former import former_recipe
from graphuq.training import loop

from ..fixtures import make_checkpoint_v1, make_recipes_v1
from ..ops.generated import communities
from .outcomes import after_writes, assert_same_model

SMALL = {"hidden": 8, "epochs": 6, "validate_every": 2, "samples": 2}
TAUGHT = {"teacher_epochs": 3}
CASES = {
    "the default": ("auto", {}),
    "a pre-trained teacher": ("s-bgcn-t-k", TAUGHT),
    "a joint teacher": ("s-bgat-t-k", {"teacher": "joint", "heads": 2}),
    "the last epoch's average": ("gcn", {"select": "last", "averaging": 0.8}),
    "early stopping of an average": ("gcn", {"epochs": 99, "lr": 1.0, "patience": 4, "averaging": 0.5}),
    "relaxed rates": ("gcn-bbgdc", {"track_variation": True}),
    "ARM": ("gcn-bbgdc-arm", {}),
    "mini-batches": ("s-bgdc-t-k", TAUGHT | {"batch_size": 16, "fanout": 2}),
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "new" / "fit.safetensors"


def fit_in_pieces(data, name, path, **options):
    """Stopped at every chance. Returns the model and the number of runs."""
    for runs in range(1, 100):
        with after_writes(1):
            return gq.fit(data, name, checkpoint=path, checkpoint_seconds=0, **options), runs
    raise AssertionError("it makes no progress")


@pytest.mark.parametrize("case", CASES)
def test_a_fit_stopped_after_every_epoch_ends_as_an_unbroken_one(case, path, device):
    data, (name, settings) = communities().to(device), CASES[case]
    unbroken = gq.fit(data, name, seed=3, **SMALL | settings)
    resumed, runs = fit_in_pieces(data, name, path, seed=3, **SMALL | settings)
    assert_same_model(resumed, unbroken)
    assert runs > unbroken.history[-1]["epoch"] and list(path.parent.iterdir()) == [path]
    assert "early" not in case or unbroken.epoch < unbroken.history[-1]["epoch"] < 99


@pytest.mark.filterwarnings("ignore:0 calibration nodes")
def test_without_a_seed_the_checkpoints_own_holds_for_the_split_too(path):
    data = communities()
    unsplit = Data(data.x.to_dense(), data.graph.edge_index, y=data.y)
    unbroken = gq.fit(unsplit, "s-bgcn", **SMALL)
    torch.manual_seed(0)
    assert_same_model(fit_in_pieces(unsplit, "s-bgcn", path, **SMALL)[0], unbroken)


def test_writes_wait_for_the_interval_and_a_finished_fit_is_not_trained_again(path):
    def fit():
        with after_writes(99) as writes:
            return gq.fit(communities(), "gcn", checkpoint=path, checkpoint_seconds=1e9, **SMALL), len(writes)

    (first, writes), (second, more_writes) = fit(), fit()
    assert (writes, more_writes) == (2, 0)  # after the first epoch and the last
    assert_same_model(first, second)


def test_another_fits_checkpoint_is_refused_and_kept(path):
    data, settings = communities(), SMALL | {"seed": 0, "checkpoint": path}
    gq.fit(data, "gcn", **settings)
    before, fewer_edges = path.read_bytes(), gq.Graph(data.graph.edge_index[:, 1:], 90)
    for fields, name, changes, cause in [
        ({"x": data.x * 2}, "gcn", {}, "other edges or features"),
        ({"graph": fewer_edges}, "gcn", {}, "other edges or features"),
        ({"y": data.y.roll(1)}, "gcn", {}, "other labels or splits"),
        ({"val_mask": data.test_mask, "test_mask": data.val_mask}, "gcn", {}, "other labels or splits"),
        ({}, "gcn", {"seed": 1}, "seed=0, not 1"),
        ({}, "gcn", {"lr": 0.5}, "lr=0.01, not 0.5"),
        ({}, "gcn", {"fanout": 3}, "batch_size=None, not 512"),
        ({}, "s-gcn", {}, "head='softmax', not 'dirichlet'"),
    ]:
        with pytest.raises(ValueError, match=f"of another fit, with {cause}"):
            gq.fit(dataclasses.replace(data, **fields), name, **settings | changes)
    gq.fit(dataclasses.replace(data, y=data.y.masked_fill(data.test_mask, 0)), "gcn", **settings)
    assert path.read_bytes() == before


def test_a_foreign_or_damaged_file_is_refused_and_kept(path):
    def fit(checkpoint=path):
        gq.fit(communities(), "gcn", seed=0, checkpoint=checkpoint, **SMALL)

    fit()
    ours = path.read_bytes()
    for contents, error, cause in [
        (b"", FileExistsError, "not a graphuq checkpoint"),
        (b"id,label\n1,cat\n", FileExistsError, "not a graphuq checkpoint"),
        (safetensors.torch.save({"weight": torch.ones(2)}), FileExistsError, "not a graphuq checkpoint"),
        (ours[:-1], FileExistsError, "cut short"),
        (ours[:-1] + bytes([ours[-1] ^ 1]), ValueError, "damaged: its contents do not match"),
        (
            ours.replace(b'chosen\\": 6', b'chosen\\": 4'),
            ValueError,
            "or was edited: its contents do not match",
        ),
        (ours.replace(b'"version":"2"', b'"version":"3"'), ValueError, "version 3.*upgrade graphuq"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(error, match=cause):
            fit()
        assert path.read_bytes() == contents
    with pytest.raises(IsADirectoryError):
        fit(path.parent)
    with pytest.raises(NotADirectoryError):
        fit(path / "inside")


def test_a_failed_write_leaves_the_last_checkpoint_whole(path, monkeypatch):
    def fit(**options):
        return gq.fit(communities(), "gcn", seed=0, checkpoint_seconds=0, **SMALL, **options)

    def fail(descriptor):
        raise OSError("the disk is full")

    with (
        monkeypatch.context() as patch,
        pytest.raises(OSError, match="disk is full"),
        after_writes(3, lambda: patch.setattr("os.fsync", fail)),
    ):
        fit(checkpoint=path)
    assert list(path.parent.iterdir()) == [path]
    assert_same_model(fit(checkpoint=path), fit())


@pytest.mark.parametrize(
    ("seconds", "error"), [(-1, ValueError), (float("nan"), ValueError), ("5", TypeError)]
)
def test_a_bad_interval_is_named(seconds, error, path):
    with pytest.raises(error, match="checkpoint_seconds"):
        gq.fit(communities(), "gcn", checkpoint=path, checkpoint_seconds=seconds)


@pytest.mark.parametrize("name", make_checkpoint_v1.FITS)
def test_a_version_1_checkpoint_resumes(name, tmp_path):
    path = shutil.copy(make_checkpoint_v1.FOLDER / f"{name}.safetensors", tmp_path)
    with after_writes(99) as writes:
        resumed = make_checkpoint_v1.fit(name, path)
    with after_writes(99) as all_writes:
        unbroken = make_checkpoint_v1.fit(name, tmp_path / "unbroken", {"auto": "blend"}.get(name))
    assert len(all_writes) - len(writes) == 9
    assert_close(*(list(model.parameters()) for model in (resumed, unbroken)), atol=1e-4, rtol=1e-3)


def test_every_recipe_of_version_1_is_remembered():
    stored = json.loads(make_recipes_v1.FILE.read_text(encoding="utf-8"))
    digests = {
        name: make_recipes_v1.digest(former_recipe, name, stored["fields"]) for name in stored["digests"]
    }
    assert len(digests) == 24 and digests == stored["digests"]


@pytest.mark.parametrize(
    ("name", "asked", "former"),
    [
        ("s-bgat", {"hidden": 8}, {"attention_temperature": 1.0}),
        ("gcn-do", {"layers": 5}, {"init": "glorot", "hidden": 128}),
    ],
)
def test_a_checkpoint_goes_on_with_the_settings_that_its_recipe_had_then(name, asked, former, path):
    def fit(**options):
        return gq.fit(communities(), name, seed=0, epochs=4, samples=2, **asked | options)

    with after_writes(2):
        fit(checkpoint=path, checkpoint_seconds=0, **former)
    with pytest.raises(ValueError, match="of another fit"):
        fit(checkpoint=path, lr=0.5)
    resumed = fit(checkpoint=path)
    assert resumed.recipe != fit().recipe
    assert_same_model(resumed, fit(**former))


def test_weights_are_not_copied_where_the_last_epoch_is_kept(monkeypatch):
    monkeypatch.delattr(loop._Run, "_copy")
    assert gq.fit(communities(), "gcn", select="last", **SMALL).epoch == 6


def test_the_commands_resume(graphuq):
    data = make_checkpoint_v1.INPUTS
    options = f"--nodes {data}/nodes.csv --edges {data}/edges.csv --model gcn --set epochs=6"
    assert graphuq(f"fit {options} -o unbroken").status == 0
    assert graphuq(f"fit {options} -o first --checkpoint first/state --checkpoint-seconds 0").status == 0
    with after_writes(99) as writes:
        assert graphuq(f"fit {options} -o again --checkpoint first/state").status == 0
    assert not writes
    assert_same_model(gq.load_model("again"), gq.load_model("unbroken"))
    assert "seed=0, not 1" in graphuq(f"fit {options} -o other --checkpoint first/state --seed 1").status
    for place in ("m", "m/model.json"):
        assert "in the way of the model" in graphuq(f"fit {options} -o m --checkpoint {place}").status

    figures = [graphuq(f"evaluate {options} --seeds 2 --json {more}").out for more in ("", "--checkpoint c")]
    assert json.loads(figures[0]) == json.loads(figures[1]) and len(list(Path("c").iterdir())) == 2
