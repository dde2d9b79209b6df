"""Inputs that have broken other graph libraries."""

import copy
import dataclasses
import functools

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq import Graph, nn, ops

from .kernels.backends import LARGE_TESTS
from .ops.generated import communities
from .ops.plain import NODES, assert_same_function, messy_edges, messy_graph, randn

LAYERS = {
    "gcn": lambda: nn.GCNConv(5, 4, drop=0.5, cached=True),
    "gat": lambda: nn.GATConv(5, 2, heads=2, dropout=0.5),
    "gdc": lambda: nn.GDCConv(5, 4, learn="beta-bernoulli", in_blocks=2, out_blocks=2),
}


@pytest.fixture(params=LAYERS)
def conv(request, device):
    return LAYERS[request.param]().to(device).double()


@pytest.fixture
def x(device):
    return randn(NODES, 5, device=device)


@pytest.fixture
def compile_whole():
    torch.compiler.reset()
    return lambda function, backend="aot_eager": torch.compile(function, fullgraph=True, backend=backend)


def test_no_cache_goes_stale(conv, x, device):
    edges, others = messy_edges(device), messy_edges(device)
    expected = copy.deepcopy(conv)(x, others, seed=1)
    assert not torch.allclose(conv(x, Graph(edges, NODES), seed=1), expected)
    assert torch.equal(conv(x, Graph(others, NODES), seed=1), expected)
    conv(x, edges)
    assert torch.equal(conv(x, edges.copy_(others), seed=1), expected)


def test_each_training_call_draws_a_new_mask(conv, x, device):
    graph = messy_graph(device)
    assert not torch.allclose(conv(x, graph), conv(x, graph))


def test_undirected_draws_keep_one_way_edges_and_the_loop_once(device):
    conv = nn.GDCConv(3, 3, drop=1e-9, share="pair", normalize=None, add_self_loops=False).to(device)
    torch.nn.init.eye_(conv.lin.weight)
    out = conv(torch.eye(3, device=device), torch.tensor([[1, 2, 0], [0, 1, 0]], device=device))
    assert out.tolist() == [[1, 1, 0], [0, 0, 1], [0, 0, 0]]


def test_a_gat_in_eval_mode_is_sampled_and_left_as_it_was(device):
    data = communities().to(device)
    model = gq.fit(data, "gat-drop", seed=0, epochs=2, dropout=0)  # only attention is dropped
    state = copy.deepcopy(model.state_dict())
    assert model.predict(data, samples=8, seed=0).epistemic.mean() > 1e-5
    assert not any(module.training or getattr(module, "sampling", False) for module in model.modules())
    assert_close(model.state_dict(), state, atol=0, rtol=0)


def test_two_scores_of_1000_weigh_a_half_each(device):
    graph, scores = Graph([[0, 1], [2, 2]]).to(device), torch.full((3, 1), 500.0, device=device)
    assert ops.attend(graph, torch.eye(3, device=device)[:, None], scores, scores)[2].tolist() == [
        [0.5, 0.5, 0]
    ]


@pytest.mark.parametrize("edges", [[[], []], [[0, 1], [1, 0]]], ids=["no edges", "an isolated node"])
def test_a_node_without_edges_has_only_its_self_term(conv, x, edges, device):
    graph = Graph(edges, NODES, torch.ones(len(edges[0]))).to(device)
    trained = conv(x, graph)
    share = 1 - conv.drop_rate() if isinstance(conv, nn.GDCConv) else 1
    assert_close(conv.eval()(x, graph)[2:], share * conv.lin(x[2:]))
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(trained.sum(), [x, *conv.parameters()]))


@pytest.mark.parametrize(("edges", "drop"), [([[], []], 0.5), ([[0, 1, 1], [1, 0, 1]], 1.0)])
def test_with_no_edge_left_results_and_gradients_are_zeros(x, edges, drop, device):
    weights = torch.ones(len(edges[0]), device=device, requires_grad=True)
    graph = Graph(edges, NODES, weights).to(device)
    summed = ops.aggregate(graph.normalized(self_loops=False), x, drop=drop)
    attended = ops.attend(graph, x.unsqueeze(2), x, x, drop=drop)
    gradients = torch.autograd.grad(summed.sum() + attended.sum(), (x, weights))
    assert not any(tensor.any() for tensor in (summed, attended, *gradients))


def test_the_thread_count_changes_no_bit(device, request):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    edges = (torch.rand(2, 100_000) ** 3 * 5000).long().to(device)  # with hubs
    x, weights = (randn(*shape, device=device, dtype=torch.float32) for shape in ((5000, 16), (100_000,)))

    def run(threads):
        torch.set_num_threads(threads)
        graph = Graph(edges, 5000, weights)
        outs = [
            ops.aggregate(graph, x, drop=0.5, blocks=2, seed=1),
            ops.attend(graph, x.view(-1, 2, 8), x[:, :2], x[:, 2:4], drop=0.5, seed=1),
            ops.dirichlet_kl(x, x.detach().abs() + 1),
        ]
        gradients = torch.autograd.grad(outs, (x, weights), [out.detach() for out in outs])
        return outs, gradients, vars(ops.dirichlet_uncertainty(x.view(4, -1, 4)))

    assert_close(run(1), run(2), atol=0, rtol=0)


def test_a_layer_compiles_whole_on_graphs_never_used(conv, x, compile_whole, device):
    compiled, graph = compile_whole(conv), messy_graph(device)
    torch.manual_seed(1)
    first, second = compiled(x, graph), compiled(x, graph)
    assert not torch.allclose(first, second)
    torch.manual_seed(1)
    eager = [conv(x, Graph(graph.edge_index, NODES, graph.edge_weight)) for _ in range(2)]
    assert_same_function(torch.stack([first, second]), torch.stack(eager), (x, *conv.parameters()))

    other, x = Graph(messy_edges(device, nodes=20), 20), randn(20, 5, device=device)
    with torch.inference_mode():
        out = compiled(x, other, seed=2)
    expected = conv(x, other, seed=2)  # what compiled code cached must not stop this from going back
    assert_close(out, expected)
    assert torch.autograd.grad(expected.sum(), x)[0].any()


@pytest.mark.slow
def test_inductor_compiles_a_layer_and_its_edge_weights(compile_whole, x, device):
    conv, graph = LAYERS["gcn"]().to(device).double(), Graph(messy_edges(device), NODES)
    weights = (torch.rand(graph.num_edges, dtype=torch.float64, device=device) + 0.5).requires_grad_()
    conv(x, graph)
    both = compile_whole(lambda x, w: (conv(x, graph, w, seed=1), conv(x, graph)), "inductor")
    (seeded, first), (_, second) = both(x, weights), both(x, weights)
    assert not torch.allclose(first, second)
    expected = conv(x, graph, weights, seed=1)
    assert_close(seeded, expected)
    assert_close(*(torch.autograd.grad(out.square().sum(), (x, weights)) for out in (seeded, expected)))


def test_a_negative_weight_is_named():
    graph = Graph([[0, 1], [1, 0]], 2, [1.0, -2.0])
    for layer in (nn.GCNConv(1, 1), nn.GDCConv(1, 1, renormalize=True), lambda _, graph: graph.normalized()):
        with pytest.raises(ValueError, match="edge 1 → 0 has weight -2"):
            layer(torch.ones(2, 1), graph)


@pytest.mark.skipif(not LARGE_TESTS, reason="needs 9 GB: set GRAPHUQ_LARGE_TESTS=1")
def test_the_last_rows_of_more_than_2_to_the_31_entries(device):
    nodes = 2**31 // 256 + 2
    x = torch.empty(nodes, 256, device=device)
    x[-1] = torch.arange(256)
    out = ops.aggregate(Graph([[nodes - 1], [nodes - 2]], nodes).to(device), x)
    assert torch.equal(out[-2], x[-1]) and not out[-1].any()


def test_certainty_has_entropy_0(device):
    accumulator = ops.UncertaintyAccumulator(softmax=True)
    accumulator.update(torch.tensor([[1.0, 0.0]], device=device).log())
    result = accumulator.result()
    assert (result.probs.tolist(), result.entropy, result.aleatoric, result.epistemic) == ([[1, 0]], 0, 0, 0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_the_kl_of_strong_evidence(dtype, device):
    z = torch.tensor([[20, 0, 0], [89, 0, 0]], dtype=dtype, device=device)
    assert ops.dirichlet_kl(z, torch.ones_like(z)).tolist() == pytest.approx(
        [36.152422, 174.152422], rel=1e-6
    )


@pytest.mark.parametrize(
    ("edges", "error", "message"),
    [
        (torch.tensor([[0], [NODES]]), ValueError, "node id 12, out of range for 12 nodes"),
        (torch.tensor([[0], [-1]]), ValueError, "negative node id -1"),
        (torch.tensor([[0.0], [1.0]]), TypeError, "integer node ids, not torch.float32"),
        (Graph([[0], [1]], 20), ValueError, "x has 12 rows, but the graph has 20 nodes"),
    ],
)
def test_bad_node_ids_are_named(edges, error, message):
    x = torch.ones(NODES, 5)
    for call in (
        *(lambda layer=layer: layer()(x, edges) for layer in LAYERS.values()),
        lambda: ops.aggregate(edges, x),
        lambda: ops.attend(edges, x.unsqueeze(2), x, x),
    ):
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("name", ["s-bgcn-t-k", "s-bgat-t-k", "s-bgdc-t-k", "gcn-bbgdc-arm"])
def test_test_labels_change_nothing(name):
    data = communities()
    relabelled = dataclasses.replace(
        data, y=torch.where(data.test_mask, torch.randint_like(data.y, 5), data.y)
    )
    first, second = (gq.fit(one, name, seed=0, epochs=6, teacher_epochs=6) for one in (data, relabelled))
    assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    assert first.history == second.history


@pytest.mark.parametrize("build", [torch.sparse_csr_tensor, torch.sparse_csc_tensor])
def test_malformed_sparse_offsets_are_an_error_and_no_crash(build):
    matrix = build(torch.tensor([0, 50_000_000, 2]), torch.tensor([0, 1]), torch.ones(2), (2, 2))
    for use in (gq.Graph, lambda x: gq.nn.GCNConv(2, 2)(x, [[0], [1]])):
        with pytest.raises(ValueError, match="malformed"):
            use(matrix)


@pytest.mark.parametrize("score", [torch.inf, -torch.inf, torch.nan])
def test_attention_scores_that_are_not_finite_are_named(score):
    with pytest.raises(ValueError, match="source_score must be finite, but that of node 1"):
        gq.ops.attend([[1], [0]], torch.ones(2, 1, 1), torch.tensor([[0], [score]]), torch.zeros(2, 1))


def test_the_layers_take_pygs_defaults_and_name_what_they_lack():
    x, edges = torch.ones(2, 2), torch.tensor([[0], [1]])
    conv = gq.nn.GATConv(2, 2, edge_dim=None, fill_value="mean", residual=False)
    assert conv(x, edges, None).shape == gq.nn.GCNConv(2, 2, improved=False)(x, edges).shape
    with pytest.raises(ValueError, match="edge_attr"):
        conv(x, edges, torch.ones(1))
    with pytest.raises(ValueError, match="improved"):
        gq.nn.GCNConv(2, 2, improved=True)
