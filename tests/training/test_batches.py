import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from benchmarks.trainers import start_training
from graphuq.cli.options import parse_settings
from graphuq.core.keys import as_key
from graphuq.core.ranks import ALONE, Ranks
from graphuq.evaluation.metrics import score
from graphuq.models.catalogue import find_recipe
from graphuq.preprocessing.scaling import Scaler
from graphuq.training import batches

from ..fixtures.make_model_v1 import FOLDER
from ..ops.generated import communities
from .outcomes import assert_same_model

FEW = {"seed": 0, "hidden": 8, "epochs": 3, "teacher_epochs": 3, "samples": 2}
KEY = as_key(0, torch.device("cpu"))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("s-bgcn-t-k", {}),
        ("s-bgat-t-k", {"teacher": "joint"}),
        ("gcn-bbgdc", {"features": "tf-idf"}),
        ("gcn-do-de", {"layers": 3}),
        ("gcn-ns", {}),
        ("gcn-bbgdc-arm", {"renormalize": True, "normalize": "sym"}),
        ("s-bgdc-t-k", {"renormalize": True, "normalize": "sym"}),
    ],
)
def test_every_family_learns_from_mini_batches(name, settings, device):
    data, schedule = communities(), {"epochs": 15, "teacher_epochs": 10, "hidden": 16, "lr": 0.03}
    model = gq.fit(data, name, device=device, batch_size=16, fanout=2, **FEW | schedule | settings)
    result = model.predict(data, samples=10, seed=0)
    assert score(result, data)["accuracy"] >= 0.8  # chance is a third
    assert result.drop_rates is None or ((result.drop_rates - 0.2).abs() > 1e-3).all()  # where they start


@pytest.mark.parametrize("features", ["raw", "row", "standard", "tf-idf"])
@pytest.mark.parametrize("teacher", ["pretrained", "joint"])
def test_one_batch_of_everything_trains_as_the_whole_graph_does(teacher, features):
    settings = FEW | {"dropout": 0.0, "prior_weight": 0.1, "teacher_ramp": 2, "validate_every": 1}
    whole, batched = (
        gq.fit(communities(), "s-bgcn-t-k", teacher=teacher, features=features, **settings, **more)
        for more in ({}, {"batch_size": 90, "fanout": -1})
    )
    assert_close(batched.history, whole.history, atol=1e-5, rtol=1e-4)
    assert_close(batched.state_dict(), whole.state_dict(), atol=1e-4, rtol=0)  # Adam magnifies rounding


def test_the_batches_losses_and_the_ranks_shares_of_them_average_to_the_whole_graphs():
    """The prior, which differs most at the labelled nodes, outweighs the rest."""
    data, settings = communities(), {"dropout": 0.0, "teacher": "none", "prior_weight": 10.0}
    recipe = find_recipe("s-bgcn-t-k", None, settings)
    expected = start_training(data, recipe, KEY).step(1)
    trainer = start_training(data, recipe.updated({"batch_size": 6, "fanout": -1}), KEY)

    @torch.no_grad()
    def loss(step, ranks=ALONE):
        trainer.ranks = ranks
        return trainer._batch_loss(trainer.targets.nodes.split(6)[step % 5], 1, KEY.child(step))

    spread, mean = torch.std_mean(torch.stack([loss(step) for step in range(200)]))
    assert abs(mean - expected) < 4 * spread / 200**0.5 < 0.15 * expected
    for size in (4, 9):  # uneven shares, and some of no nodes
        assert_close(sum(loss(0, Ranks(rank, size)) for rank in range(size)) / size, loss(0))


def test_an_epoch_sees_each_training_node_once_in_an_order_of_its_own(monkeypatch):
    seen, loss = [], batches.BatchTrainer._batch_loss
    monkeypatch.setattr(
        batches.BatchTrainer, "_batch_loss", lambda *given: seen.append(given[1].tolist()) or loss(*given)
    )
    gq.fit(communities(), "gcn", batch_size=8, **FEW | {"epochs": 2})
    assert list(map(len, seen)) == [8, 8, 7, 7] * 2 and seen[:4] != seen[4:]
    assert sorted(node for batch in seen[:4] for node in batch) == list(range(30))


def test_steps_and_validation_read_only_a_few_rows_of_memory_mapped_features(tmp_path, monkeypatch):
    data = communities(nodes=900, sparse=False)
    np.save(tmp_path / "x.npy", data.x.numpy())
    data = dataclasses.replace(data, x=torch.from_numpy(np.load(tmp_path / "x.npy", mmap_mode="c")))
    rows, scale = [], Scaler.forward
    monkeypatch.setattr(Scaler, "forward", lambda scaler, x: rows.append(len(x)) or scale(scaler, x))
    monkeypatch.setattr(batches, "_MOST_VALIDATION_NODES", 40)
    settings = {"batch_size": 30, "fanout": 1, "teacher_epochs": 1}
    trainer = start_training(data, find_recipe("s-bgcn-t-k", None, settings), KEY)
    rows.clear()
    trainer.step(1)
    assert trainer.observe() == trainer.observe()
    assert len(rows) == 10 + 2 * 2 and max(rows) <= 60 * 2 * 2 and "looped" not in data.graph.adjacency._forms


@pytest.mark.parametrize(
    ("texts", "settings", "in_force"),
    [
        ([], {}, (None, None)),
        (["batch-size=64"], {"batch_size": np.int64(64)}, (64, 10)),
        (["fanout=-1"], {"fanout": -1}, (512, -1)),
        (["fanout=25, 10"], {"fanout": [25, 10]}, (512, (25, 10))),
    ],
)
def test_either_setting_brings_the_other(texts, settings, in_force):
    for recipe in (find_recipe("gcn", None, given) for given in (settings, parse_settings(texts))):
        assert (recipe.batch_size, recipe.fanout) == in_force


@pytest.mark.parametrize(
    ("name", "settings", "error", "message"),
    [
        ("gcn", {"batch_size": 0}, ValueError, "batch_size must be at least 1"),
        ("gcn", {"batch_size": 0.5}, TypeError, "batch_size must be an integer"),
        ("gcn", {"fanout": 0}, ValueError, "at least 1, or -1"),
        ("gcn", {"fanout": [5, -2]}, ValueError, "at least 1, or -1"),
        ("gcn", {"fanout": "10"}, TypeError, "fanout must be an integer"),
        ("gcn", {"fanout": True}, TypeError, "fanout must be an integer"),
        ("gcn", {"fanout": []}, TypeError, "fanout must be an integer"),
        ("gcn", {"fanout": (5, 5, 5)}, ValueError, "each of the 2 layers"),
        ("auto", {"batch_size": 8}, ValueError, "name a model such as"),
    ],
)
def test_bad_settings_are_named(name, settings, error, message):
    with pytest.raises(error, match=message):
        gq.fit(communities(), name, **settings)


def test_a_saved_model_keeps_its_batches_apart_from_its_recipe(tmp_path):
    model = gq.fit(communities(), "gcn", fanout=(3, 10**30), batch_size=10**30, **FEW)
    model.save(tmp_path)
    assert gq.load_model(tmp_path).recipe == model.recipe
    assert_same_model(gq.load_model(tmp_path), model)
    now, then = (json.loads(Path(folder, "model.json").read_text()) for folder in (tmp_path, FOLDER / "gcn"))
    assert now["recipe"].keys() >= then["recipe"].keys()
    assert now["batches"].keys() == {"batch_size", "fanout"} and now["recipe"].keys().isdisjoint(
        now["batches"]
    )


@pytest.mark.parametrize("name", ["gcn", "s-gat", "s-bgcn", "gcn-bbgdc"])
def test_prediction_from_sampled_neighbourhoods(name, device):
    data = communities().to(device)
    model = gq.fit(data, name, **FEW | {"epochs": 30, "lr": 0.05, "samples": 30})
    whole, wide, every, few, again, other = (
        model.predict(data, fanout=fanout, seed=seed)
        for fanout, seed in [(None, 0), (90, 0), (-1, 0), ([2, 1], 0), ((2, 1), 0), ((2, 1), 1)]
    )
    assert_close(wide.probs, whole.probs)
    assert torch.equal(every.probs, whole.probs) and (every.epistemic is None) == (whole.epistemic is None)
    assert torch.equal(few.probs, again.probs) and not torch.equal(few.probs, other.probs)
    assert few.epistemic.mean() > wide.epistemic.mean() + 1e-3 and score(few, data)["accuracy"] >= 0.8


def test_sets_from_sampled_neighbourhoods_keep_their_coverage():
    data = communities(nodes=1500)
    data = dataclasses.replace(data, val_mask=data.val_mask & False, calibration_mask=data.val_mask)
    model = gq.fit(data, "gcn", **FEW | {"epochs": 30})
    # More than its accuracy, which sets that are never empty would cover in any case.
    result = model.predict(data, fanout=1, samples=1, coverage=0.95, seed=0)
    covered = result.prediction_set.gather(1, data.y.unsqueeze(1))[data.test_mask].float().mean()
    assert (result.label == data.y).float().mean() < 0.91
    assert covered == pytest.approx(0.95, abs=0.04)  # three standard deviations


@pytest.mark.slow
def test_the_commands(graphuq):
    files = f"--nodes {FOLDER}/nodes.csv --edges {FOLDER}/edges.csv"
    recipe = "--model gcn --set epochs=3 --set samples=3 --set batch_size=4 --set fanout=3,2"
    assert graphuq(f"fit {files} {recipe} -o model").status == 0
    assert graphuq(f"predict model {files} --fanout 1 -o command.csv").status == 0
    model = gq.load_model("model")
    data = gq.read_graph(FOLDER / "nodes.csv", FOLDER / "edges.csv", like=model)
    model.predict(data, fanout=1, seed=0).save("python.csv")
    assert Path("command.csv").read_text() == Path("python.csv").read_text() and model.recipe.fanout == (3, 2)
    assert "accuracy" in json.loads(graphuq(f"evaluate {files} {recipe} --seeds 1 --fanout 2,1 --json").out)
    for line, cause in [
        (f"predict model {files} --fanout many -o p.csv", "fanout must be a whole number"),
        (f"predict model {files} --fanout 1,2,3 -o p.csv", "each of the 2 layers"),
        (f"predict {FOLDER}/blend {files} --fanout 2 -o p.csv", "do not apply to the blend recipe"),
    ]:
        assert cause in graphuq(line).status
