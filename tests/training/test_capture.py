"""Fitting with each step captured as a CUDA graph. tests/emulated runs the same check without a GPU."""

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from benchmarks.trainers import start_training
from graphuq.core.keys import as_key
from graphuq.models.catalogue import find_recipe
from graphuq.training import capture

from ..ops.generated import communities

RECIPES = ["auto", "s-bgcn-t-k", "s-bgat-t-k", "gcn-bbgdc", "gcn-bbgdc-arm", "gcn-do-de"]
EPOCHS = 9


def fit(data, name, monkeypatch, captured, **settings):
    """Validating often shows every loss, and has other work run between the replays."""
    monkeypatch.setenv(capture.SWITCH, str(int(captured)))
    if find_recipe(name, None, settings).teacher == "pretrained":
        settings["teacher_epochs"] = 5
    model = gq.fit(data, name, seed=0, epochs=EPOCHS, validate_every=2, **settings)
    return model.state_dict(), [record["loss"] for record in model.history]


def assert_capture_changes_nothing(data, name, monkeypatch, **settings):
    """A mask or a ramp that froze in the graph would move the losses by far more than this."""
    captured, plain = (fit(data, name, monkeypatch, captured, **settings) for captured in (True, False))
    assert_close(captured, plain, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", RECIPES)
def test_a_captured_fit_ends_as_a_plain_one(name, device, monkeypatch):
    if device.type != "cuda":
        pytest.skip("only a GPU captures")
    assert_capture_changes_nothing(communities().to(device), name, monkeypatch)


@pytest.mark.parametrize("name", RECIPES[1:])
def test_a_step_takes_its_epoch_as_a_tensor_too(name, device):
    data, recipe = communities().to(device), find_recipe(name, None, {}).updated({"teacher_epochs": 1})
    trainers = [start_training(data, recipe, as_key(0, device)) for _ in range(2)]
    for epoch in (1, 2, 15, 300):
        assert_close(trainers[0].step(epoch), trainers[1].step(torch.tensor(epoch, device=device)))
    assert_close(*(trainer.backbone.state_dict() for trainer in trainers))


def test_capture_is_off_unless_asked_for_in_so_many_words(monkeypatch):
    monkeypatch.delenv(capture.SWITCH, raising=False)
    assert not capture.captures_on(torch.device("cuda"))
    monkeypatch.setenv(capture.SWITCH, "yes")
    with pytest.raises(ValueError, match="GRAPHUQ_CUDA_GRAPHS must be 0 or 1"):
        capture.captures_on(torch.device("cuda"))
