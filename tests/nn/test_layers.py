"""`GCNConv` and `GATConv` against PyG's, and what all three layers share."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

from graphuq import Graph, nn, ops

from ..ops import plain
from ..ops.plain import NODES, assert_same_function, messy_edges, messy_graph, randn, sparse_features

LAYERS = {
    "gcn": lambda **options: nn.GCNConv(5, 4, drop=0.3, **options),
    "gat": lambda **options: nn.GATConv(5, 2, heads=2, dropout=0.3, **options),
    "gdc": lambda **options: nn.GDCConv(5, 4, in_blocks=2, out_blocks=2, learn="bernoulli", **options),
    "gdc, aggregating first": lambda **options: nn.GDCConv(5, 4, in_blocks=5, **options),
    "gdc, renormalising": lambda **options: nn.GDCConv(5, 4, out_blocks=3, renormalize=True, **options),
}


@pytest.fixture(params=LAYERS)
def new_layer(request):
    return LAYERS[request.param]


def twins(name, device, **options):
    theirs = getattr(pyg, name)(5, 3, **options).to(device).double()
    for parameter in theirs.parameters():
        torch.nn.init.normal_(parameter)
    ours = getattr(nn, name)(5, 3, **options).to(device).double()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def parameters(conv):
    return [parameter for _, parameter in sorted(conv.named_parameters())]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"bias": False}, {"add_self_loops": False}, {"normalize": False}], ids=str
)
def test_gcn_equals_pygs(options, weighted, device):
    ours, theirs = twins("GCNConv", device, **options)
    # PyG keeps any one of a node's doubled loops, and gives them all its gradient.
    edges, x = messy_edges(device), randn(NODES, 5, device=device)
    edges = torch.cat([edges[:, edges[0] != edges[1]], edges[:, -1:]], dim=1) if weighted else edges
    edges = torch.cat([edges, edges.flip(0)[:, :-1]], dim=1)  # and has NaN gradients at a degree of 0
    weights = [randn(edges.shape[1], device=device).exp()] * weighted
    expected = theirs(x, edges, *weights)
    for out in (
        ours(x, edges, *weights),
        ours(x, Graph(edges, NODES, *weights)),
        ours(x, Graph(edges, NODES), *weights),
    ):
        inputs = [[x, *weights, *parameters(conv)] for conv in (ours, theirs)]
        assert_same_function(out, expected, *inputs)


def test_gcn_can_add_loops_without_normalising(device):
    conv = nn.GCNConv(5, 3, normalize=False, add_self_loops=True).to(device)
    x = torch.randn(2, 5, device=device)
    assert_close(conv(x, Graph([[0], [1]]).to(device)), conv.lin(x.cumsum(0)))


def test_gcn_drops_normalised_edges_in_training_only(device):
    conv, x = nn.GCNConv(5, 3, drop=0.4).to(device).double(), randn(NODES, 5, device=device)
    graph = messy_graph(device)
    normalized = graph.normalized()
    gates = ops.edge_mask(normalized, drop=0.4, seed=1).double() / 0.6
    assert_close(conv(x, graph, seed=1), plain.aggregate(normalized, conv.lin(x), gates))
    assert_close(conv.eval()(x, graph), plain.dense(normalized) @ conv.lin(x))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"heads": 4},
        {"heads": 4, "concat": False},
        {"heads": 2, "add_self_loops": False, "bias": False},
        {"heads": 2, "negative_slope": 0.7},
    ],
    ids=str,
)
def test_gat_equals_pygs(options, device):
    ours, theirs = twins("GATConv", device, **options)
    edges, x = messy_edges(device), randn(NODES, 5, device=device)
    out, (looped, weights) = ours(x, edges, return_attention_weights=True)
    expected, (expected_edges, expected_weights) = theirs(x, edges, return_attention_weights=True)
    assert_same_function(out, expected, [x, *parameters(ours)], [x, *parameters(theirs)])
    assert torch.equal(ours(x, Graph(edges, NODES)), out)
    assert_close(looped, expected_edges)
    assert_same_function(weights, expected_weights, [x, ours.att_dst], [x, theirs.att_dst])


@pytest.mark.parametrize("targets", [4, NODES, NODES + 3])
@pytest.mark.parametrize("with_features", [True, False])
def test_bipartite_gat_equals_pygs(targets, with_features, device):
    ours, theirs = twins("GATConv", device, heads=2)
    edges = torch.stack([torch.randint(NODES, (30,)), torch.randint(targets, (30,))]).to(device)
    x = randn(NODES, 5, device=device), randn(targets, 5, device=device) if with_features else None
    inputs = [[*x[: 1 + with_features], conv.lin.weight, conv.att_src] for conv in (ours, theirs)]
    assert_same_function(*(conv(x, edges, size=(NODES, targets)) for conv in (ours, theirs)), *inputs)
    with pytest.raises(ValueError, match="out of range for 3 nodes"):
        ours((x[0], x[0][:3]), edges)
    with pytest.raises(ValueError, match=r"size is \(2, 2\)"):
        ours(x, edges, size=(2, 2))


@pytest.mark.parametrize("dropout", [0.5, 1.0])
def test_attention_weights_are_those_that_the_call_applied(dropout, device):
    conv, x = nn.GATConv(5, 3, heads=2, dropout=dropout).to(device).double(), randn(NODES, 5, device=device)
    out, (edges, weights) = conv(x, messy_edges(device), return_attention_weights=True)
    assert (weights == 0).any()
    assert_close(out, plain.aggregate(Graph(edges, NODES), conv.lin(x), weights))


@pytest.mark.parametrize(("name", "options"), [("GCNConv", {}), ("GATConv", {"heads": 16})])
def test_initial_weights_span_pygs_range(name, options):
    ours, theirs = (getattr(package, name)(40, 64, **options) for package in (nn, pyg))
    peaks = [[weight.abs().max() for weight in parameters(conv)] for conv in (ours, theirs)]
    assert_close(*peaks, rtol=0.02, atol=0)


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
def test_sparse_features_equal_dense_ones(new_layer, layout, device):
    conv, graph, x = new_layer().to(device).double(), messy_graph(device), sparse_features(NODES, 5, device)
    outs = [conv(one, graph, seed=1) for one in (x.to_sparse(layout=layout), x)]
    assert_same_function(*outs, parameters(conv))


def test_an_in_place_activation_may_follow(new_layer, device):
    conv, graph = new_layer(bias=False).to(device).double(), messy_graph(device)
    x = randn(NODES, 5, device=device)
    assert_same_function(conv(x, graph, seed=1).relu_(), conv(x, graph, seed=1).relu(), x)


@pytest.mark.parametrize("training", [True, False])
def test_half_precision_stays_near_float32(new_layer, training, device):
    conv, graph = new_layer().to(device).train(training), messy_graph(device)
    x, rounding = torch.randn(NODES, 5, device=device), 8 * torch.finfo(torch.bfloat16).eps
    expected = conv(x, graph, seed=1)
    with torch.autocast(device.type, torch.bfloat16):
        mixed = conv(x, graph, seed=1)
    assert_same_function(mixed.float(), expected, conv.lin.weight, atol=rounding, rtol=rounding)
    half = conv.bfloat16()(x.bfloat16(), graph, seed=1)
    assert_close(half, expected.bfloat16(), atol=rounding, rtol=rounding)


def test_nothing_per_edge_is_saved_but_the_graph_itself(new_layer, device):
    edges = torch.cartesian_prod(torch.arange(30), torch.arange(30)).t().to(device)
    conv, graph, x = new_layer().to(device).double(), Graph(edges), randn(30, 5, device=device)

    def large_saved_tensors():
        saved = []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.detach()), lambda _: None):
            conv(x, graph)
        return [tensor for tensor in saved if tensor.numel() >= graph.num_edges]

    first, second = large_saved_tensors(), large_saved_tensors()
    assert first and [tensor.data_ptr() for tensor in first] == [tensor.data_ptr() for tensor in second]


def test_layers_can_be_copied_and_reset(new_layer):
    conv, graph, x = new_layer(), messy_graph(), torch.randn(NODES, 5)
    out = conv(x, graph, seed=1)
    for twin in (copy.deepcopy(conv), pickle.loads(pickle.dumps(conv))):
        assert torch.equal(twin(x, graph, seed=1), out)
    for parameter in conv.parameters():
        torch.nn.init.constant_(parameter, torch.nan)
    conv.reset_parameters()
    assert conv(x, graph).isfinite().all()


def test_bad_calls_are_named(new_layer):
    with pytest.raises(ValueError, match="x has 4 features, but the layer takes 5"):
        new_layer()(torch.ones(NODES, 4), messy_graph())
    with pytest.raises(ValueError, match=r"x must have shape \[nodes, features\]"):
        new_layer()(torch.ones(NODES, 2, 5), messy_graph())


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (nn.GCNConv, {"in_channels": 0}, "in_channels must be at least 1"),
        (nn.GCNConv, {"drop": 2}, "drop must be a probability"),
        (nn.GATConv, {"heads": 0}, "heads must be at least 1"),
        (nn.GATConv, {"negative_slope": torch.inf}, "negative_slope must be finite"),
        (nn.GATConv, {"sampling_dropout": -1}, "sampling_dropout must be a probability"),
        (nn.GDCConv, {"in_blocks": 6}, "in_blocks must be at most 5"),
        (nn.GDCConv, {"out_blocks": 4}, "out_blocks must be at most 3"),
        (nn.GDCConv, {"share": "node"}, "share must be one of"),
        (nn.GDCConv, {"learn": True}, "learn must be one of"),
        (nn.GDCConv, {"learn": "bernoulli", "drop": 0}, "strictly between 0 and 1"),
        (nn.GDCConv, {"learn": "bernoulli", "prior": 1}, "Bernoulli prior"),
        (nn.GDCConv, {"learn": "beta-bernoulli", "prior": 0}, "Beta prior"),
        (nn.GDCConv, {"learn": "bernoulli", "rescale": True}, "rescale goes with a fixed rate"),
        (nn.GDCConv, {"renormalize": True, "normalize": None}, "renormalize needs"),
        (nn.GDCConv, {"temperature": 0}, "temperature"),
    ],
)
def test_bad_options_are_named(layer, options, message):
    with pytest.raises(ValueError, match=message):
        layer(**{"in_channels": 5, "out_channels": 3} | options)


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.GATConv, nn.GDCConv])
def test_a_tall_input_is_held_no_longer_than_torchs_product_holds_it(layer):
    graph, conv = Graph(torch.randint(1100, (2, 3000)), 1100), layer(4, 4).eval()
    x = torch.randn(1100, 4, requires_grad=True)
    assert torch.autograd.grad(conv(x, graph).sum(), conv.lin.weight)[0].is_contiguous()

    loss = conv(x.detach(), graph).sum()
    with torch.no_grad():
        conv.lin.weight *= 2
    loss.backward()

    hidden = x.clone()
    hidden += conv.requires_grad_(False)(hidden, graph)
    assert_close(*(torch.autograd.grad(out.sum(), x) for out in (hidden, x + conv(x, graph))))


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.GATConv])
def test_vmap_over_inputs_or_biases(layer):
    graph, conv, x = messy_graph(), layer(5, 3).double(), randn(2, NODES, 5)
    batched = torch.vmap(lambda one: conv(one, graph))(x)
    assert_same_function(batched, torch.stack([conv(one, graph) for one in x]), [x, conv.lin.weight])
    biases = randn(2, 3)
    biased = torch.vmap(lambda bias: torch.func.functional_call(conv, {"bias": bias}, (x[0], graph)))(biases)
    assert_close(biased, conv(x[0], graph) + biases[:, None])
