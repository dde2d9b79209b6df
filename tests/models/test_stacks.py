"""What residuals and norms compute, and the built-in stacks against PyG's layers."""

import dataclasses
import warnings

import pytest
import torch
from torch.nn.functional import layer_norm
from torch.testing import assert_close
from torch_geometric import nn as pyg

import graphuq as gq
from graphuq.backbones import BACKBONES
from graphuq.core.keys import as_key
from graphuq.methods import method_of
from graphuq.models.catalogue import find_recipe
from graphuq.models.former import former_recipe
from graphuq.recipe import Recipe

from ..ops.generated import communities


def run(**settings):
    data = communities(sparse=False)
    network = method_of(Recipe(hidden=8, **settings)).build(12, 3).eval()
    return network, data.x, data.graph.edge_index, network(data.x, data.graph, as_key(0, data.x.device))


def like(theirs, ours):
    theirs.load_state_dict(ours.state_dict())
    return theirs


def test_a_residual_and_then_a_norm_precede_each_activation():
    network, x, edges, out = run(backbone="sage", layers=3, residual=True, norm="layer")
    first, second, last = (
        like(pyg.SAGEConv(own.in_channels, own.out_channels), own) for own in network.layers
    )
    hidden = layer_norm(first(x, edges) + x @ network.projection.weight.t(), [8])
    hidden = layer_norm(second(hidden.relu(), edges) + hidden, [8])
    assert_close(out, last(hidden.relu(), edges))


def test_appnp():
    network, x, edges, out = run(backbone="appnp", hops=4, teleport=0.3)
    assert_close(out, pyg.APPNP(4, 0.3)(network.layers[1](network.layers[0](x).relu()), edges))


def test_gcnii():
    network, x, edges, out = run(backbone="gcnii", layers=3, teleport=0.2)
    hidden = initial = network.layers[0](x).relu()
    for depth in (1, 2, 3):
        hidden = like(pyg.GCN2Conv(8, 0.2, 0.5, depth), network.layers[depth])(hidden, initial, edges).relu()
    assert_close(out, network.layers[4](hidden))


def test_gcnii_under_masks_that_keep_every_edge_is_gcnii():
    plain, x, edges, out = run(backbone="gcnii", layers=3, teleport=0.2)
    masked = method_of(plain.recipe.updated({"backbone": "gcnii-gdc"})).build(12, 3).eval()
    masked.load_state_dict(
        {name.replace("weight1", "weight"): own for name, own in plain.state_dict().items()}
    )
    assert_close(masked(x, gq.Graph(edges, len(x)), as_key(0, x.device)), out)


@pytest.mark.parametrize("settings", [{}, {"estimator": "arm"}, {"head": "dirichlet", "prior_weight": 0.001}])
def test_gcnii_learns_a_rate_for_each_convolution(settings):
    data = communities()
    model = gq.fit(data, "gcnii-gdc", seed=0, layers=3, epochs=40, samples=4, **settings)
    result = model.predict(data, seed=0)
    assert (result.label == data.y)[data.test_mask].float().mean() >= 0.8
    assert result.drop_rates.shape == (3,) and ((result.drop_rates - 0.1).abs() > 1e-5).all()


@pytest.mark.parametrize("backbone", ["gat", "gatv2"])
def test_the_attention_temperature_divides_the_scores(backbone):
    tempered, x, edges, out = run(backbone=backbone, heads=2, attention_temperature=4.0)
    plain = method_of(tempered.recipe.updated({"attention_temperature": 1.0})).build(12, 3).eval()
    plain.load_state_dict(
        {name: own / 4 if ".att" in name else own for name, own in tempered.state_dict().items()}
    )
    assert_close(plain(x, gq.Graph(edges, len(x)), as_key(0, x.device)), out)


@pytest.mark.parametrize(("backbone", "layer"), [("gat", pyg.GATConv), ("gatv2", pyg.GATv2Conv)])
def test_the_last_layer_averages_its_heads(backbone, layer):
    network, x, edges, out = run(backbone=backbone, heads=2, output_heads=5)
    first, last = map(like, (layer(12, 4, 2), layer(8, 3, 5, concat=False)), network.layers)
    assert_close(out, last.eval()(torch.nn.functional.elu(first.eval()(x, edges)), edges))


def test_pubmeds_output_bias_is_remembered():
    call = "s-bgcn-t-k", "pubmed", {"prior_weight": 0.1}
    assert former_recipe(*call).output_bias and not find_recipe(*call).output_bias


def test_attention_is_tempered_however_it_is_asked_for():
    calls = [("s-bgat", {}), ("s-bgcn", {"backbone": "gatv2"}), ("s-bgcn", {})]
    assert [find_recipe(name, None, asked).attention_temperature for name, asked in calls] == [8, 8, 1]


def test_learnt_rates_can_be_turned_off_for_a_backbone_that_has_none():
    assert find_recipe("gcnii-gdc", None, {"backbone": "gcnii", "learn": "none"}).learn == "none"


@pytest.mark.slow
def test_attention_learns_from_wide_faint_features():
    data = gq.synthetic_graph(2000, 200_000, 602, 20)
    noise = torch.randn(data.x.shape, generator=torch.Generator().manual_seed(0))
    data = dataclasses.replace(data, x=data.x + 6 * data.x.std() * noise)
    result = gq.fit(data, "s-bgat", seed=0, epochs=40, samples=4).predict(data, seed=0)
    assert (result.label == data.y)[data.test_mask].float().mean() >= 0.9


@pytest.mark.parametrize("name", ["gcn-do", "gcn-de", "gcn-bbgdc"])
def test_a_plain_stack_of_16_layers_learns(name):
    data = communities()
    result = gq.fit(data, name, seed=0, layers=16, epochs=60, samples=8).predict(data, seed=0)
    assert (result.label == data.y)[data.test_mask].float().mean() >= 0.8


@pytest.mark.parametrize("backbone", sorted(BACKBONES.keys() - {"custom"}))
@pytest.mark.parametrize(("name", "settings"), [("gat", {}), ("gcn-do", {"layers": 5})])
def test_another_backbone_is_not_said_to_lack_a_remedy_that_it_never_needed(name, settings, backbone):
    with warnings.catch_warnings(record=True, action="always") as caught:
        gq.fit(communities(), name, backbone=backbone, epochs=1, **settings)
    assert not any(word in str(one.message) for one in caught for word in ("init", "attention_temperature"))


@pytest.mark.parametrize("backbone", ["sage", "gin", "gatv2", "appnp", "gcnii"])
def test_mini_batches_with_residuals_and_batch_norm_learn(backbone):
    data, settings = communities(), {"residual": True, "norm": "batch", "batch_size": 16, "fanout": 3}
    model = gq.fit(data, "s-bgcn", backbone=backbone, seed=0, epochs=20, samples=4, **settings)
    assert (model.predict(data, seed=0).label == data.y)[data.test_mask].float().mean() >= 0.8


def test_in_mini_batches_averaging_takes_in_batch_norms_statistics():
    def mean(epochs, **options):
        model = gq.fit(
            communities(), "gcn", seed=0, norm="batch", batch_size=16, epochs=epochs, select="last", **options
        )
        return model.backbone.norms[0].running_mean

    assert_close(mean(3, averaging=0.9), sum(mean(epochs) for epochs in (1, 2, 3)) / 3)
