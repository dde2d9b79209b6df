"""A large graph's rows are visited a community at a time, and no bit of a result shows it."""

import pytest
import torch
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

import graphuq as gq
from graphuq import nn
from graphuq.graph import locality


@pytest.fixture(autouse=True)
def small_graphs_count(monkeypatch):
    monkeypatch.setattr(locality, "_LEAST_NODES", 1)
    monkeypatch.setattr(locality, "_LEAST_DEGREE", 1)
    monkeypatch.setattr(locality, "_WINDOW_EDGES", 4000)


@pytest.fixture(scope="module")
def data():
    return gq.synthetic_graph(4000, 200_000, 6, 20)


def order_of(edges):
    return locality.visiting_order(*gq.Graph(edges).adjacency.pattern.grouped(False))


def test_the_order_follows_communities_where_the_numbers_do_not(data):
    order = order_of(data.graph.edge_index)
    assert torch.equal(order.sort().values, torch.arange(4000).int())
    assert (data.y[order].diff() == 0).float().mean() > 0.7  # a twentieth by chance
    assert order_of(data.y.argsort().argsort()[data.graph.edge_index]) is None
    assert order_of(torch.randint(4000, (2, 200_000))) is None


@pytest.mark.parametrize(
    "layer",
    [
        lambda: nn.GCNConv(6, 20, drop=0.3),
        lambda: nn.GATConv(6, 4, heads=2, dropout=0.3),
        lambda: nn.GDCConv(6, 4, learn="bernoulli", out_blocks=2, keep_self_loops=True),
    ],
)
def test_results_keep_their_bits(layer, data, monkeypatch):
    monkeypatch.setattr(locality, "_MOST_HUB_SHARE", 1)
    hub = torch.stack([torch.arange(1, 3000), torch.zeros(2999).long()])  # a row of several pieces
    graph, conv = gq.Graph(torch.cat([data.graph.edge_index, hub], dim=1), 4001), layer()
    x, results = torch.randn(4001, 6), []
    for _ in range(3):
        out = conv(x, graph, seed=1)
        results.append((out, torch.autograd.grad(out.square().sum(), list(conv.parameters()))))
    assert graph.adjacency.pattern.visits() is not None
    assert_close(results[2], results[0], rtol=0, atol=0)


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.GATConv])
def test_an_order_may_appear_between_checkpointings_two_runs(layer, data):
    graph, conv, x = gq.Graph(data.graph.edge_index), layer(6, 6), data.x.clone().requires_grad_()
    out = checkpoint(conv, checkpoint(conv, x, graph, use_reentrant=False), graph, use_reentrant=False)
    assert_close(*(torch.autograd.grad(one.sum(), x) for one in (out, conv(conv(x, graph), graph))))
    assert graph.adjacency.pattern.visits() is not None


def test_no_order_is_drawn_under_vmap(data):
    graph = gq.Graph(data.graph.edge_index)
    outs = [torch.vmap(lambda x: gq.ops.aggregate(graph, x))(data.x[None])[0] for _ in range(3)]
    assert_close(outs[2], gq.ops.aggregate(graph, data.x))
