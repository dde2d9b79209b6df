"""Recorded launches, replayed with no Python in between, train as the plain steps do."""

import pytest
import torch

from graphuq.core.keys import Key
from graphuq.heads import dirichlet as objective
from graphuq.models.catalogue import RECIPES
from graphuq.training import capture

from ..ops.generated import communities
from ..training.test_capture import EPOCHS, assert_capture_changes_nothing
from . import pretend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # a few epochs fit badly, and graphuq says so


def check(name, monkeypatch, emulate=False, **settings):
    data = communities()
    with pretend.device(emulate), pretend.counting() as counts:
        assert_capture_changes_nothing(data.to("cuda"), name, monkeypatch, **settings)
    assert counts.replays.total() >= EPOCHS - capture._WARM_UPS


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.quick] * (name == "s-bgdc-t-k")) for name in RECIPES]
)
def test_every_recipe(name, monkeypatch):
    check(name, monkeypatch)


@pytest.mark.parametrize(
    "settings", [{"teacher": "joint"}, {"layers": 5}, {"averaging": 0.9, "track_variation": True}], ids=str
)
def test_other_ways_to_train(settings, monkeypatch):
    check("s-bgdc-t-k", monkeypatch, **settings)


def test_through_the_compiled_kernels(monkeypatch):
    check("s-bgdc-t-k", monkeypatch, emulate=True, hidden=8)


@pytest.mark.parametrize("frozen", ["masks", "ramp"])
def test_the_check_sees_what_freezes_in_the_graph(frozen, monkeypatch):
    if frozen == "masks":
        child = Key.child
        monkeypatch.setattr(
            Key, "child", lambda key, index: child(key, 4 if torch.is_tensor(index) else index)
        )
    else:
        ramp = objective.ramp
        monkeypatch.setattr(
            objective, "ramp", lambda at, length: ramp(4 if torch.is_tensor(at) else at, length)
        )
    with pytest.raises(AssertionError, match="not close"):
        check("s-bgdc-t-k", monkeypatch)
