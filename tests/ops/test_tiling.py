"""A dense graph is walked in tiles from its first use, and gives what it would without them."""

import pickle

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq import nn
from graphuq.graph import tiling
from graphuq.graph.receptive import receptive_field
from graphuq.ops.aggregation import masked_product

NODES = 120


@pytest.fixture
def in_tiles(monkeypatch):
    """Calling it makes small graphs count."""

    def shrink():
        for name, value in (("_SOURCES", 30), ("_MOST_SOURCES", 60), ("_LEAST_RUN", 2)):
            monkeypatch.setattr(tiling, name, value)

    return shrink


def edges(kind):
    if kind == "undirected":
        return gq.synthetic_graph(NODES, 2400, 1, 3).graph.edge_index
    return torch.randint(NODES, (2, 2400), generator=torch.Generator().manual_seed(0))


def test_which_graphs_have_them():
    assert tiling.count_tiles(233_000, 115_000_000) == 9  # Reddit
    assert tiling.count_tiles(400_000, 100_000_000) == 10  # larger ones, for its shorter rows
    assert tiling.count_tiles(2_400_000, 124_000_000) == 1  # ogbn-products
    assert tiling.count_tiles(50_000, 100_000_000) == tiling.count_tiles(0, 0) == 1


@pytest.mark.parametrize("kind", ["undirected", "directed"])
@pytest.mark.parametrize(
    ("layer", "weights"),
    [
        (lambda: nn.GCNConv(6, 20, drop=0.3), None),
        (lambda: nn.GCNConv(6, 5), "fixed"),
        (lambda: nn.GCNConv(6, 5, drop=0.3), "learnt"),
        (lambda: nn.GDCConv(6, 4, learn="bernoulli", out_blocks=2, normalize="row"), None),
        (lambda: nn.GDCConv(6, 4, renormalize=True), "fixed"),
        (lambda: nn.GATConv(6, 4, heads=2, dropout=0.3), None),
        (lambda: nn.GATv2Conv(6, 4), None),
        (lambda: nn.SAGEConv(6, 4, drop=0.3), None),
        (lambda: nn.SAGEConv(6, 4, aggr="max"), None),
    ],
)
def test_layers_and_their_gradients(layer, weights, kind, in_tiles):
    conv, x = layer().double(), torch.randn(NODES, 6, dtype=torch.float64, requires_grad=True)
    weight = weights and torch.rand(2400, dtype=torch.float64, requires_grad=weights == "learnt")
    leaves = [x, *conv.parameters(), *[weight] * (weights == "learnt")]

    def passes(graph):
        out = conv(x, graph, seed=1)
        return out, torch.autograd.grad(out.square().sum(), leaves)

    expected = passes(gq.Graph(edges(kind), NODES, weight))
    in_tiles()
    graph = gq.Graph(edges(kind), NODES, weight)
    first, *_, last = (passes(graph) for _ in range(4))
    assert graph.adjacency.pattern.walked(False)[0].shape == (4, NODES + 1)
    assert_close(first, expected, rtol=1e-10, atol=1e-10)
    assert_close(last, first, rtol=0, atol=0)


def test_an_undirected_graph_keeps_one_copy(in_tiles):
    in_tiles()
    adjacency = gq.Graph(edges("undirected")).adjacency.normalized("sym")
    forth, back = (adjacency.walked(transposed, torch.float32) for transposed in (False, True))
    assert forth.offsets.dim() == 2 and forth.columns is back.columns and forth.weights is back.weights


@pytest.mark.parametrize("model", ["s-bgcn-t-k", "s-bgat", "gcn-bbgdc"])
def test_a_fit(model, in_tiles):
    def probs():
        data = gq.synthetic_graph(NODES, 2400, 8, 2)
        settings = {"teacher_epochs": 3} if model.endswith("-k") else {}
        result = gq.fit(data, model, seed=0, epochs=3, samples=4, **settings).predict(data, seed=0)
        assert ("tiled", False) not in data.graph.adjacency.pattern._forms  # only the looped edges are copied
        return result.probs, result.anomaly_score

    expected = probs()
    in_tiles()
    assert_close(probs(), expected, rtol=0, atol=1e-4)


def test_a_first_use_under_torchs_tools_has_the_same_bits(in_tiles):
    in_tiles()
    x = torch.randn(NODES, 3)

    def total(graph):
        return lambda x: gq.ops.aggregate(graph, x)

    graph = gq.Graph(edges("directed"))
    expected = total(graph)(x)
    assert torch.equal(total(pickle.loads(pickle.dumps(graph)))(x), expected)
    assert torch.equal(torch.vmap(total(gq.Graph(edges("directed"))))(x[None])[0], expected)
    compiled = torch.compile(total(gq.Graph(edges("directed"))), backend="aot_eager", fullgraph=True)
    assert torch.equal(compiled(x), expected)
    assert_close(compiled(x.requires_grad_()).sum(), expected.sum())


def test_a_receptive_field_takes_its_weights_from_the_tiles(in_tiles):
    in_tiles()
    graph, nodes, x = gq.Graph(edges("directed")), torch.tensor([3, 70]), torch.randn(NODES, 5)
    (pruned,) = receptive_field(graph, nodes, 1)
    whole, part = (masked_product(one.normalized("sym"), x, None) for one in (graph.adjacency, pruned))
    assert pruned is not graph.adjacency
    assert_close(part[nodes], whole[nodes])
