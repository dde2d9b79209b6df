"""What residuals and norms compute, and the built-in stacks against PyG's layers."""

import pytest
from torch.nn.functional import layer_norm
from torch.testing import assert_close
from torch_geometric import nn as pyg

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.methods import method_of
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
