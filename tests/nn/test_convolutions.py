"""Every layer that PyG also has, against PyG's; and `Propagate`."""

import copy
import pickle

import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import Linear, ReLU, Sequential
from torch.nn.utils import parametrizations
from torch.testing import assert_close

from graphuq import Graph, nn, ops
from graphuq.core.keys import as_key
from graphuq.graph import checked_pattern
from graphuq.graph.adjacency import Adjacency
from graphuq.ops import features

from ..ops import plain
from ..ops.plain import NODES, assert_same_function, messy_edges, randn, sparse_features


def mlp(width=3):
    return Sequential(Linear(5, width), ReLU(), Linear(width, 2))


# Each takes a package, ours or PyG's, and makes a layer for 5 features.
LAYERS = {
    "gcn": lambda lib, **more: lib.GCNConv(5, 3, **more),
    "gcn, lazy": lambda lib, **more: lib.GCNConv(-1, 3, **more),
    "sage": lambda lib, **more: lib.SAGEConv(5, 3, **more),
    "sage, widening": lambda lib, **more: lib.SAGEConv(5, 8, "sum", True, **more),
    "sage, max": lambda lib, **more: lib.SAGEConv(5, 3, "max", False, True, True, False, **more),
    "sage, lazy and rootless": lambda lib, **more: lib.SAGEConv(-1, 3, root_weight=False, **more),
    "gin": lambda lib, **more: lib.GINConv(mlp(), 0.3, True, **more),
    "gin, widening": lambda lib, **more: lib.GINConv(mlp(8), aggr="mean", **more),
    "gin, PyG's MLP": lambda lib, **more: lib.GINConv(pyg.MLP([5, 4, 2], norm="layer_norm"), **more),
    "gin, no linear start": lambda lib, **more: lib.GINConv(Sequential(ReLU(), Linear(5, 2)), **more),
    "gat": lambda lib, **more: lib.GATConv(5, 3, 2, residual=True, **more),
    "gat, lazy pair": lambda lib, **more: lib.GATConv((-1, -1), 3, 2, False, **more),
    "gatv2": lambda lib, **more: lib.GATv2Conv(5, 3, 2, **more),
    "gatv2, shared": lambda lib, **more: lib.GATv2Conv(
        -1, 3, 2, False, 0.5, 0.0, False, None, "mean", False, True, True, **more
    ),
    "gcn2": lambda lib, **more: lib.GCN2Conv(5, 0.2, 0.5, 2, **more),
    "gcn2, two weights": lambda lib, **more: lib.GCN2Conv(
        5, 0.2, None, None, False, True, True, False, **more
    ),
    "appnp": lambda lib, **more: lib.APPNP(3, 0.2, **more),
    "appnp, no loops": lambda lib, **more: lib.APPNP(2, 0.2, 0.0, False, False, **more),
}
BIPARTITE = {
    "sage": lambda lib: lib.SAGEConv((5, 7), 3),
    "sage, lazy max": lambda lib: lib.SAGEConv((-1, -1), 3, "max"),
    "gat": lambda lib: lib.GATConv((5, 7), 3, 2, residual=True),
    "gatv2": lambda lib: lib.GATv2Conv((5, 7), 3, 2, residual=True),
    "gin": lambda lib: lib.GINConv(mlp(), 0.3),
}
KINDS = ["sage", "sage, widening", "sage, max", "gin", "gin, widening", "gat", "gatv2", "gcn2", "appnp"]


def call(conv, x, edges, *more, **keywords):
    return conv(*[x] * (1 + ("GCN2" in type(conv).__name__)), edges, *more, **keywords)


def randomised(conv, *inputs):
    call(conv.double(), *inputs)  # a lazy one gets its size
    for parameter in conv.parameters():
        torch.nn.init.normal_(parameter)
    return conv


def twins(make, x, edges):
    theirs, ours = randomised(make(pyg).to(edges.device), x, edges), make(nn).to(edges.device).double()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def parameters(conv):
    return [parameter for _, parameter in sorted(conv.named_parameters())]


@pytest.fixture
def x(device):
    return randn(NODES, 5, device=device)


@pytest.fixture
def edges(device):
    return messy_edges(device)


@pytest.fixture(params=KINDS)
def dropping(request, x, edges):
    return randomised(LAYERS[request.param](nn, drop=0.4).to(x.device), x, edges)


@pytest.mark.parametrize("name", LAYERS)
def test_it_equals_pygs(name, x, edges):
    ours, theirs = twins(LAYERS[name], x, edges)
    assert list(ours.state_dict()) == list(theirs.state_dict()) or name.startswith("gat")
    expected = call(theirs, x, edges)
    for given in (edges, Graph(edges, NODES)):
        assert_same_function(call(ours, x, given), expected, [x, *parameters(ours)], [x, *parameters(theirs)])


@pytest.mark.parametrize("name", ["gcn2", "appnp"])
def test_edge_weights_and_their_gradients_equal_pygs(name, x, edges):
    edges = edges[:, edges[0] != edges[1]]
    (ours, theirs), weights = twins(LAYERS[name], x, edges), randn(edges.shape[1], device=x.device).exp()
    assert_same_function(*(call(conv, x, edges, weights) for conv in (ours, theirs)), [x, weights])


@pytest.mark.parametrize("name", ["sage", "sage, max", "gin", "gatv2"])
def test_a_graphs_weights_play_no_part_where_pyg_takes_none(name, x, edges):
    conv, weighted = LAYERS[name](nn).to(x.device).double(), Graph(edges, NODES, torch.rand(edges.shape[1]))
    assert torch.equal(conv(x, weighted), conv(x, edges))


@pytest.mark.parametrize("count", [4, NODES, NODES + 3])
@pytest.mark.parametrize("name", BIPARTITE)
def test_bipartite_inputs_equal_pygs(name, count, x, device):
    edges = torch.stack([torch.randint(NODES, (30,)), torch.randint(count, (30,))]).to(device)
    pair = x, randn(count, 5 if name == "gin" else 7, device=device)
    ours, theirs = twins(BIPARTITE[name], pair, edges)
    inputs = [[*pair, *parameters(conv)] for conv in (ours, theirs)]
    for given in (edges, Graph(edges, max(NODES, count))):
        assert_same_function(ours(pair, given), theirs(pair, edges), *inputs)
    if name != "gatv2":
        assert_same_function(*(conv((x, None), edges, size=(NODES, count)) for conv in (ours, theirs)), x)


def test_gatv2s_coefficients_equal_pygs(x, edges):
    ours, theirs = twins(LAYERS["gatv2"], x, edges)
    found, expected = (conv(x, edges, return_attention_weights=True)[1] for conv in (ours, theirs))
    assert torch.equal(found[0], expected[0])
    assert_same_function(found[1], expected[1], [x, ours.att], [x, theirs.att])


@pytest.mark.parametrize(
    "make",
    [
        lambda lib: lib.SAGEConv(40, 640),
        lambda lib: lib.SAGEConv(-1, 640),
        lambda lib: lib.GCNConv(-1, 640),
        lambda lib: lib.GATv2Conv(40, 64, 16, residual=True),
        lambda lib: lib.GATv2Conv(-1, 64, 16),
        lambda lib: lib.GCN2Conv(40, 0.1, shared_weights=False),
    ],
)
def test_initial_weights_span_pygs_range(make):
    convs = make(nn), make(pyg)
    for conv in convs:
        call(conv, torch.ones(2, 40), torch.tensor([[0], [1]]))
    assert_close(*([weight.abs().max() for weight in parameters(conv)] for conv in convs), rtol=0.02, atol=0)


@pytest.mark.parametrize("name", ["sage", "sage, max", "gin, widening", "gat", "gatv2"])
def test_dropping_edges_is_pygs_layer_on_those_kept(name, x, edges):
    ours, theirs = twins(LAYERS[name], x, edges)
    ours.drop, kept = 0.4, edges[:, ops.edge_mask(edges, drop=0.4, seed=1)[:, 0]]
    inputs = [[x, *parameters(conv)] for conv in (ours, theirs)]
    assert_same_function(ours(x, edges, seed=1), theirs(x, kept), *inputs)
    assert_close(ours.eval()(x, edges), theirs(x, edges))


@pytest.mark.parametrize("layer", [nn.GATConv, nn.GATv2Conv])
def test_the_coefficients_under_both_dropouts_are_those_applied(layer, x, edges):
    conv = layer(5, 3, 2, dropout=0.3, drop=0.3, bias=False).to(x.device).double()
    out, (looped, weights) = conv(x, edges, return_attention_weights=True)
    assert_close(out, plain.aggregate(Graph(looped, NODES), next(conv.children())(x), weights))


def test_two_gatv2_scores_of_1000_weigh_a_half_each():
    conv, x = nn.GATv2Conv(2, 2, add_self_loops=False, bias=False), torch.tensor([[1e3, 0], [0, 1e3], [0, 0]])
    conv.load_state_dict(
        {"att": torch.ones(1, 1, 2), "lin_l.weight": torch.eye(2), "lin_r.weight": torch.eye(2)}
    )
    out, (_, weights) = conv(x, Graph([[0, 1], [2, 2]]), return_attention_weights=True)
    assert (out[2].tolist(), weights.tolist()) == ([500, 500], [[0.5], [0.5]])


def test_a_dropped_sum_is_rescaled(x, edges):
    graph, gates = Graph(edges, NODES), ops.edge_mask(edges, drop=0.4, seed=1).double() / 0.6
    conv = nn.GINConv(lambda x: x, drop=0.4).to(x.device).double()
    assert_close(conv(x, graph, seed=1), x + plain.aggregate(graph, x, gates))


@pytest.mark.parametrize("option", ["drop", "dropout"])
def test_appnps_two_dropouts(option):
    """On a loop at each node, two steps leave x · m₁ · m₂ / (keep₁ · keep₂)."""
    loops = torch.arange(20_000).repeat(2, 1)
    out = nn.APPNP(2, 0.0, **{option: 0.5})(torch.ones(20_000, 1), loops)
    expected = (
        pyg.APPNP(2, 0.0, dropout=0.5)(torch.ones(20_000, 1), loops).max() if option == "dropout" else 4
    )
    assert out.unique().tolist() == [0, expected]
    assert (out > 0).float().mean() == pytest.approx(0.25, abs=0.01)


@pytest.mark.parametrize("name", LAYERS)
def test_sparse_features_equal_dense_ones(name, edges, device):
    conv, x = LAYERS[name](nn, drop=0.4).to(device).double(), sparse_features(NODES, 5, device)
    outs = [call(conv, one, edges, seed=1) for one in (x.to_sparse_csr(), x)]
    assert_same_function(*outs, parameters(conv)) if parameters(conv) else assert_close(*outs)


@pytest.mark.parametrize("name", ["sage", "gin", "gin, PyG's MLP", "sage, widening", "gin, widening"])
def test_the_narrower_side_is_aggregated(name, x, edges, monkeypatch):
    widths, reduce = [], nn.neighbours.masked_reduce
    monkeypatch.setattr(
        nn.neighbours, "masked_reduce", lambda *given: widths.append(given[1].shape[-1]) or reduce(*given)
    )
    conv = LAYERS[name](nn).to(x.device).double()
    conv(x, edges)
    assert widths == [min(next(weight for weight in conv.parameters() if weight.dim() == 2).shape)]


@pytest.mark.parametrize("is_sparse", [False, True])
def test_a_pending_dropout_and_samples_on_a_block(dropping, is_sparse, edges, device):
    """As `fit` calls a layer. Each sample equals a call of its own, on features that were written out."""
    x = sparse_features(NODES, 5, device)
    x, key = features.as_features(x.to_sparse_csr() if is_sparse else x), as_key(1, device)
    block = Adjacency(checked_pattern(edges[:, edges[1] < 7], NODES, 7))
    if isinstance(dropping, nn.APPNP):
        block = [Graph(edges, NODES).adjacency] * 2 + [block]
    if isinstance(dropping, (nn.APPNP, nn.GCN2Conv)):
        dropping.normalize = False  # which takes the whole graph's degrees
    state, together = torch.get_rng_state(), key._replace(samples=3)
    out = call(dropping, features.dropout(x, 0.3, together.child(5)), block, seed=together)
    assert out.shape[:2] == (7, 3) and torch.equal(state, torch.get_rng_state())
    for sample in range(3):
        own = key._replace(first_sample=sample)
        written = features.densified(features.dropout(x, 0.3, own.child(5)), torch.float64)
        assert_close(out[:, sample], call(dropping, written, block, seed=own))


def test_samples_may_first_differ_in_their_edges(dropping, x, edges):
    key = as_key(1, x.device)
    out = call(dropping, x, edges, seed=key._replace(samples=2))
    apart = [call(dropping, x, edges, seed=key._replace(first_sample=sample)) for sample in range(2)]
    assert_same_function(out, torch.stack(apart, dim=1), [x, *dropping.parameters()])


def test_no_cache_goes_stale_and_no_mask_freezes(dropping, x, edges):
    others, graph = messy_edges(x.device), Graph(edges, NODES)
    expected = call(copy.deepcopy(dropping), x, others, seed=1)
    assert not torch.allclose(call(dropping, x, graph), call(dropping, x, graph))
    assert not torch.allclose(call(dropping, x, edges, seed=1), expected)
    assert torch.equal(call(dropping, x, edges.copy_(others), seed=1), expected)
    assert torch.equal(call(pickle.loads(pickle.dumps(dropping)), x, others, seed=1), expected)


@pytest.mark.parametrize("name", KINDS)
def test_with_no_edges_or_none_kept_only_the_self_term_is_left(name, x, edges):
    ours, theirs = twins(LAYERS[name], x, edges)
    expected = call(theirs, x, edges[:, :0])
    assert_same_function(call(ours, x, edges[:, :0]), expected, x)
    ours.drop = 1.0
    out = call(ours, x, edges)
    if name not in ("gcn2", "appnp"):  # which drop their loops too
        assert_close(out, expected)
    assert all(grad.isfinite().all() for grad in torch.autograd.grad(out.sum(), [x, *ours.parameters()]))


def test_an_in_place_activation_may_follow(dropping, x, edges):
    assert_same_function(call(dropping, x, edges, seed=1).relu_(), call(dropping, x, edges, seed=1).relu(), x)


def test_half_precision_stays_near_float32(dropping, edges, device):
    conv, x = dropping.float(), torch.randn(NODES, 5, device=device)
    expected = call(conv, x, edges, seed=1)
    with torch.autocast(device.type, torch.bfloat16):
        mixed = call(conv, x, edges, seed=1)
    half = call(conv.bfloat16(), x.bfloat16(), edges, seed=1)
    assert half.dtype == torch.bfloat16
    for out in (mixed, half):
        assert (out - expected).norm() < 4 * torch.finfo(torch.bfloat16).eps * expected.norm()


def test_monte_carlo_samples_a_layer_in_eval_mode(dropping, x, edges):
    inputs = [x] * (1 + isinstance(dropping, nn.GCN2Conv))
    assert nn.monte_carlo(dropping.eval(), *inputs, edges, samples=4).epistemic.max() > 1e-5
    assert not (dropping.training or dropping.sampling)


@pytest.mark.slow
@pytest.mark.parametrize("dropping", ["sage, max", "gin", "gatv2", "gcn2", "appnp"], indirect=True)
def test_a_layer_compiles_whole(dropping, x, edges):
    torch.compiler.reset()
    compiled = torch.compile(lambda x, graph: call(dropping, x, graph), fullgraph=True, backend="aot_eager")
    torch.manual_seed(1)
    outs = [compiled(x, Graph(edges, NODES)) for _ in range(2)]
    torch.manual_seed(1)
    eager = [call(dropping, x, edges) for _ in range(2)]
    assert not torch.allclose(*outs)
    assert_same_function(torch.stack(outs), torch.stack(eager), [x, *dropping.parameters()])


def test_bad_inputs_are_named(dropping, x, edges):
    for given, error, message in [
        (edges + 2, ValueError, "out of range for 12 nodes"),
        (edges - 1, ValueError, "negative node id -1"),
        (edges.float(), TypeError, "integer node ids"),
        (Graph(edges, 20), ValueError, "x has 12 rows, but the graph has 20 nodes"),
    ]:
        with pytest.raises(error, match=message):
            call(dropping, x, given)
    if isinstance(dropping, (nn.APPNP, nn.GCN2Conv)):
        with pytest.raises(ValueError, match="has weight -2"):
            call(dropping, x, edges, x.new_full(edges.shape[1:], -2))
        with pytest.raises(TypeError, match="no bipartite pair"):
            call(dropping, (x, x), edges)
    if not isinstance(dropping, nn.APPNP):
        with pytest.raises(ValueError, match="x has 4 features, but the layer takes 5"):
            call(dropping, x[:, :4], edges)


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("sage", {"aggr": "lstm"}),
        ("sage", {"aggr": ["mean", "max"]}),
        ("gin", {"aggr": "min"}),
        ("gin", {"node_dim": 1}),
        ("gcn", {"aggr": "mean"}),
        ("gatv2", {"edge_dim": 2}),
        ("gat", {"decomposed_layers": 2}),
        ("gcn2", {"flow": "target_to_source"}),
        ("appnp", {"aggr_kwargs": {"t": 1}}),
    ],
    ids=str,
)
def test_what_we_lack_is_refused_by_name(name, option):
    with pytest.raises(ValueError, match=f"do not have PyG's {next(iter(option))}"):
        LAYERS[name](nn, **option)
    with pytest.raises(TypeError, match="unexpected keyword argument 'dorp'"):
        LAYERS[name](nn, dorp=0.5)


WATCHED = {
    **{name: LAYERS[name] for name in ("gcn", "sage", "sage, max", "gin", "gin, PyG's MLP", "gat", "gatv2")},
    "gin, one map": lambda lib: lib.GINConv(Linear(5, 3)),
}


def linears(conv):
    return [module for module in conv.modules() if type(module).__name__.endswith("Linear")]


@pytest.mark.parametrize("name", WATCHED)
def test_hooks_on_submodules_see_and_change_what_they_do_in_pyg(name, x, edges):
    convs, seen = twins(WATCHED[name], x, edges), ([], [])
    for conv, log in zip(convs, seen, strict=True):
        for lin in linears(conv):
            lin.register_forward_hook(lambda _, given, out, log=log: log.append((*given, out)) or out.tanh())
    assert_same_function(*(conv(x, edges) for conv in convs), x)
    assert_close(*(sorted(log, key=lambda pair: pair[1].sum().item()) for log in seen))
    assert len(seen[0]) == len(linears(convs[0]))


@pytest.mark.parametrize("name", WATCHED)
def test_backward_hooks_on_submodules_fire(name, x, edges):
    conv, seen = WATCHED[name](nn).to(x.device).double(), []
    for lin in linears(conv):
        lin.register_full_backward_hook(lambda module, *_: seen.append(module))
    conv(x, edges).sum().backward()
    assert set(seen) == set(linears(conv))


def test_a_hook_on_gins_network_gets_the_sum(x, edges):
    conv, seen = nn.GINConv(mlp()).to(x.device).double(), []
    conv.nn.register_forward_pre_hook(lambda _, given: seen.extend(given))
    conv(x, edges)
    assert_close(seen, [x + ops.aggregate(edges, x)])


@pytest.mark.parametrize("norm", [torch.nn.utils.spectral_norm, parametrizations.spectral_norm])
@pytest.mark.parametrize(
    "make",
    [
        *(lambda make=WATCHED[name]: make(nn) for name in ("gcn", "sage", "gin", "gat", "gatv2")),
        lambda: nn.GDCConv(5, 8),
        lambda: nn.GDCConv(5, 3, in_blocks=2),
        lambda: nn.GDCConv(5, 4, in_blocks=2, out_blocks=2),
        lambda: nn.GDCConv(5, 8, in_blocks=5),
    ],
)
def test_spectral_norm_trains(make, norm, x, edges):
    conv = make().to(x.device).double()
    reference = copy.deepcopy(conv)
    lin, before = norm(linears(conv)[0]), linears(reference)[0].weight.detach().clone()
    out = conv(x, edges, seed=1)
    raw = next(weight for name, weight in lin.named_parameters() if "orig" in name)
    assert torch.autograd.grad(out.square().sum(), raw)[0].any()
    linears(reference)[0].weight.data = lin.eval().weight.detach()
    assert not torch.allclose(lin.weight, before)
    assert_close(out, reference(x, edges, seed=1))


class Stack(torch.nn.Module):
    def __init__(self, *convs):
        super().__init__()
        self.convs = torch.nn.ModuleList(convs)

    def forward(self, x, edge_index):
        for conv in self.convs:
            x = conv(x, edge_index).tanh()
        return x


@pytest.mark.parametrize("depth", [1, 2])
@pytest.mark.parametrize("name", ["gcn", "sage", "gat"])
def test_to_hetero_points_to_accelerate(name, depth):
    model = Stack(*(LAYERS[name](nn) for _ in range(depth)))
    with pytest.raises(TypeError, match=r"graphuq\.accelerate after to_hetero"):
        pyg.to_hetero(model, (["a", "b"], [("a", "to", "b"), ("b", "to", "a")]))


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(
    "options",
    [
        {"rescale": True, "share": "source"},
        {"learn": "bernoulli", "keep_self_loops": True},
        {"learn": "beta-bernoulli", "renormalize": True, "share": "pair"},
        {"normalize": None, "add_self_loops": False},
    ],
    ids=str,
)
def test_propagate_is_gdc_without_its_weight(options, training, x, edges):
    convs = nn.Propagate(blocks=2, **options), nn.GDCConv(5, 5, out_blocks=2, bias=False, **options)
    torch.nn.init.eye_(convs[1].lin.weight).requires_grad_(False)
    outs = [conv.to(x.device).double().train(training)(x, edges, seed=1) for conv in convs]
    inputs = [[x, *(conv.rate.parameters() if conv.rate and training else ())] for conv in convs]
    assert_same_function(*outs, *inputs)


def test_propagates_rate_is_seen_by_the_kl_term_and_arm(x, edges):
    model = nn.Propagate(learn="bernoulli", blocks=2).to(x.device)
    assert nn.kl_divergence(model) > 0
    nn.arm_loss(model, lambda: model(x, edges).square().sum()).backward()
    assert model.rate.keep_logit.grad != 0
    with pytest.raises(ValueError, match="1 features, too few for 2 blocks"):
        model(x[:, :1], edges)
