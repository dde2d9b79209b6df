"""A chunk of samples in one pass gives what the layers give one sample at a time."""

import pytest
import torch
from torch.nn.utils import parametrize
from torch.testing import assert_close

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.models.catalogue import RECIPES, find_recipe
from graphuq.models.setup import new_model
from graphuq.ops import UncertaintyAccumulator

from ..ops.generated import communities

SAMPLES = 19  # a whole chunk on the CPU, and part of one
SAMPLED = [
    name for name in RECIPES if name not in ("auto", "blend") and find_recipe(name, None, {}).monte_carlo
]
FORMS = [
    ("gcn-drop", {"dropout": 0.0, "drop": 0.3}),
    ("gcn-drop", {"sample_dropout": False}),  # nothing is random
    ("s-bgat", {"sample_dropout": False, "layers": 3, "heads": 3, "hidden": 6}),
    ("s-bgat", {"sampling_attention_dropout": 0.0}),
    ("gcn-do", {"keep_self_loops": True}),
    ("gcn-gdc", {"hidden": 40, "layers": 3, "blocks": 3, "keep_self_loops": True}),  # a product per block
    ("gcn-gdc", {"hidden": 50, "layers": 3, "blocks": 50, "share": "source"}),  # aggregates first
    ("gcn-gdc", {"hidden": 200, "dropout": 0.3}),  # and so makes sparse features dense
    ("gcn-bbgdc", {"hidden": 9, "layers": 3, "out_blocks": 2, "renormalize": True, "normalize": "sym"}),
    ("gcn-bbgdc", {"hidden": 9, "layers": 3, "blocks": 9, "out_blocks": 2, "renormalize": True}),
    ("gcn-bbgdc", {"sample_dropout": False, "share": "pair", "renormalize": True}),
]


@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@pytest.mark.parametrize(("name", "settings"), [*((name, {}) for name in SAMPLED), *FORMS], ids=str)
def test_chunks_give_the_measures_of_single_samples(name, settings, sparse, device, monkeypatch):
    data, key = communities(sparse=sparse).to(device), as_key(0, device)
    model = new_model(data, find_recipe(name, None, {}).updated(settings), key)
    inputs, passes = model.inputs(data), []
    one_by_one = UncertaintyAccumulator(softmax=model.recipe.head == "softmax")
    with model.backbone.predicting(sample=True) as network:
        for sample in range(SAMPLES):
            one_by_one.update(network(*inputs, key._replace(first_sample=sample)))

    update = UncertaintyAccumulator.update
    monkeypatch.setattr(UncertaintyAccumulator, "update", lambda *given: passes.append(update(*given)))
    assert_close(vars(model.method.measure(model.backbone, inputs, key, SAMPLES)), vars(one_by_one.result()))
    assert len(passes) <= 2


def test_predicting_changes_no_mode_of_a_network_as_built():
    model = new_model(
        communities(), find_recipe("gcn-bbgdc", None, {}), as_key(0, torch.device("cpu"))
    ).eval()
    with model.backbone.predicting(sample=True) as network:
        assert network.layers[0].training and network.layers[0].sampling
        assert not any(module.training or getattr(module, "sampling", False) for module in model.modules())


def wrap(layer):
    forward = layer.forward
    layer.forward = lambda *arguments, **keywords: forward(*arguments, **keywords)


CHANGES = {
    "compiled": lambda layer: layer.compile(backend="eager"),
    "wrapped": wrap,
    "parametrised": lambda layer: parametrize.register_parametrization(
        layer.lin, "weight", torch.nn.Identity()
    ),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("name", ["s-bgat", "gcn-bbgdc"])
def test_a_network_that_a_user_has_changed_still_samples(name, change):
    data = communities()
    model = gq.fit(data, name, seed=0, epochs=2, samples=3)
    expected = model.predict(data, seed=0)
    CHANGES[change](model.backbone.layers[1])
    actual = model.predict(data, seed=0)
    assert_close((actual.probs, actual.epistemic), (expected.probs, expected.epistemic))


def test_a_hook_gets_its_own_layer_and_one_sample_at_a_time():
    data, seen = communities(), []
    model = gq.fit(data, "s-bgat", seed=0, epochs=1, samples=3)
    layer = model.backbone.layers[0]
    layer.register_forward_hook(lambda module, _, out: seen.append((module, out.shape)))
    model.predict(data)
    assert seen == [(layer, (90, 64))] * 3 and not layer.training
