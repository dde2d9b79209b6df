"""`ensemble=N`, beyond what tests/models/test_tables.py holds every method to."""

import dataclasses

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.evaluation.metrics import variation_figures
from graphuq.methods.ensemble import _key
from graphuq.models.catalogue import RECIPES
from graphuq.ops import UncertaintyAccumulator

from ..ops.generated import communities

pytestmark = pytest.mark.filterwarnings("ignore:ignoring")


def fit(name, **settings):
    teacher = {"teacher_epochs": 2} if "-t" in name else {}
    return gq.fit(communities(), name, **{"seed": 0, "epochs": 3} | teacher | settings)


@pytest.mark.parametrize("name", RECIPES)
def test_the_first_member_is_the_lone_model_and_the_members_disagree(name):
    lone, model = fit(name), fit(name, ensemble=2)
    assert_close(model.backbone[0].state_dict(), lone.backbone.state_dict(), rtol=0, atol=0)
    assert [record for record in model.history if record["member"] == 0] == [
        {"member": 0} | one for one in lone.history
    ]
    result = model.predict(communities(), samples=2, seed=0)
    assert result.epistemic.mean() > 1e-5 and (result.drop_rates is None) == (lone.recipe.learn == "none")


@pytest.mark.parametrize("name", ["gcn", "s-gcn", "gat-drop", "s-bgcn"])
def test_the_measures_are_those_of_all_samples_together(name):
    model, key = fit(name, ensemble=3, epochs=30, lr=0.1), as_key(0, torch.device("cpu"))
    inputs, samples = model.inputs(communities()), 4 if model.recipe.monte_carlo else 1
    together = UncertaintyAccumulator(softmax=model.recipe.head == "softmax")
    for index, member in enumerate(model.backbone):
        with member.predicting(sample=model.recipe.monte_carlo) as network:
            for sample in range(samples):
                together.update(network(*inputs, _key(key, index)._replace(first_sample=sample)))
    assert_close(vars(model.method.measure(model.backbone, inputs, key, samples)), vars(together.result()))


def test_a_probability_of_zero_is_no_nan():
    model = fit("gcn", ensemble=2)
    for member in model.backbone:
        member.layers[1].bias.data[0] = 1e4
    result = model.predict(communities())
    assert result.entropy.max() == result.epistemic.max() == 0


def test_mini_batches_and_tracked_variation():
    model = fit("s-bgcn-t-k", ensemble=2, batch_size=16, fanout=2, track_variation=True)
    assert model.predict(communities(), samples=2, fanout=2).epistemic.min() > 0
    assert list(variation_figures(model)) == ["total_variation/1"]


@pytest.mark.parametrize(
    ("count", "error"), [(0, ValueError), (101, ValueError), (2.0, TypeError), (True, TypeError)]
)
def test_bad_counts(count, error):
    with pytest.raises(error, match="ensemble must be"):
        fit("gcn", ensemble=count)


def test_members_count_towards_memory(monkeypatch):
    wide = dataclasses.replace(communities(), x=torch.ones(90, 20_000))
    monkeypatch.setenv("GRAPHUQ_MEMORY_GB", "0.2")
    with pytest.raises(MemoryError):
        gq.fit(wide, "gcn", epochs=1, ensemble=100)
    assert gq.fit(wide, "gcn", epochs=1, ensemble=2).epoch == 1
