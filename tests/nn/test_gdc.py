import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch.autograd import gradcheck
from torch.func import functional_call
from torch.testing import assert_close
from torch_geometric.utils import add_remaining_self_loops

from graphuq import Graph, nn, ops
from graphuq.core.keys import as_key
from graphuq.nn.propagate import SHARES
from graphuq_kernels.reference.draws import gates

from ..ops.plain import NODES, assert_same_function, dense, messy_edges, messy_graph, randn

SEED, DROP = 3, 0.4


def gdc(device, inputs=5, outputs=4, drop=DROP, **options):
    return nn.GDCConv(inputs, outputs, drop=drop, bias=False, **options).to(device).double()


def gcn_like(conv, **options):
    gcn = pyg.GCNConv(conv.in_channels, conv.out_channels, bias=False, **options)
    gcn.lin.weight = conv.lin.weight
    return gcn


def node_draws(device, blocks):
    nodes = torch.arange(NODES, device=device)
    return gates(nodes, nodes, as_key(SEED, device).mask(DROP, blocks=blocks, share=SHARES["source"]))[:, 0]


def test_one_block_is_drop_edge(device):
    conv, graph, x = gdc(device), messy_graph(device), randn(NODES, 5, device=device)
    edges, weights = graph.normalized().edge_index, graph.normalized().edge_weight
    kept = ops.edge_mask(edges, drop=DROP, seed=SEED)[:, 0]
    expected = gcn_like(conv, normalize=False)(x, edges[:, kept], weights[kept])
    assert_same_function(conv(x, graph, seed=SEED), expected, (x, conv.lin.weight))


def test_renormalising_is_a_gcn_on_the_kept_edges(device):
    conv, edges, x = gdc(device, renormalize=True), messy_edges(device), randn(NODES, 5, device=device)
    expected = gcn_like(conv)(x, edges[:, ops.edge_mask(edges, drop=DROP, seed=SEED)[:, 0]])
    assert_same_function(conv(x, edges, seed=SEED), expected, (x, conv.lin.weight))


@pytest.mark.parametrize("blocks", [1, 5], ids=["node sampling", "DropOut"])
def test_draws_shared_by_a_source_mask_its_features(blocks, device):
    conv = gdc(device, share="source", in_blocks=blocks, rescale=True)
    edges, x = messy_edges(device), randn(NODES, 5, device=device)
    expected = gcn_like(conv)(x * node_draws(device, blocks) / (1 - DROP), edges)
    assert_same_function(conv(x, edges, seed=SEED), expected, (x, conv.lin.weight))


def applied_matrix(graph, **options):
    conv = gdc(graph.device, NODES, NODES, **options)
    torch.nn.init.eye_(conv.lin.weight)
    return conv(torch.eye(NODES, dtype=torch.float64, device=graph.device), graph, seed=SEED)


def test_pair_draws_keep_a_graph_undirected(device):
    graph = Graph(messy_edges(device).unique(dim=1), NODES, undirected=True)
    by_pair, by_edge = (applied_matrix(graph, share=share) for share in ("pair", "edge"))
    assert_close(by_pair, by_pair.t())
    assert 0 < by_pair.count_nonzero() < graph.normalized().num_edges
    assert not torch.allclose(by_edge, by_edge.t())


@pytest.mark.parametrize("share", SHARES)
def test_kept_loops_pass_unscaled_and_others_are_drawn(share, device):
    graph = messy_graph(device)
    kept, drawn = (applied_matrix(graph, share=share, rescale=True, keep_self_loops=k) for k in (True, False))
    assert_close(kept.diag(), dense(graph.normalized()).diag())
    assert 0 < drawn.diag().count_nonzero() < NODES
    assert_close(kept.fill_diagonal_(0), drawn.fill_diagonal_(0))


def by_definition(conv, x, graph):
    """Σ over input blocks i of (mask[i, o] ⊙ A) · x[:, i] · W[o, i]ᵀ, for each output block o."""
    edges, weights = add_remaining_self_loops(graph.edge_index.cpu(), graph.edge_weight.cpu(), 1.0, NODES)
    unnormalised = Graph(edges, NODES, weights).to(x.device)
    mask = as_key(SEED, x.device).mask(
        conv.drop_rate(),
        temperature=0.0 if conv.rate is None else conv.temperature,
        blocks=conv.in_blocks * conv.out_blocks,
        share=SHARES[conv.share],
        keep_loops=conv.renormalize,
    )
    gate = gates(*unnormalised.edge_index, mask).view(-1, conv.in_blocks, conv.out_blocks)

    def matrix(i, o):
        masked = dense(unnormalised, gate[:, i, o])
        degree = (masked if conv.renormalize else dense(unnormalised)).sum(1, keepdim=True)
        return masked / (degree if conv.normalize == "row" else (degree * degree.t()).sqrt())

    parts, outs = x.tensor_split(conv.in_blocks, dim=1), []
    for o, rows in enumerate(conv.lin.weight.tensor_split(conv.out_blocks)):
        pieces = rows.tensor_split(conv.in_blocks, dim=1)
        outs.append(sum(matrix(i, o) @ parts[i] @ pieces[i].t() for i in range(conv.in_blocks)))
    return torch.cat(outs, dim=1)


@pytest.mark.parametrize("order", ["_transform_first", "_aggregate_first"])
@pytest.mark.parametrize(
    "options",
    [
        {"in_blocks": 2, "out_blocks": 3},
        {"in_blocks": 5, "out_blocks": 4, "share": "pair", "normalize": "row"},
        {"in_blocks": 3, "out_blocks": 2, "learn": "bernoulli", "share": "source"},
        {"in_blocks": 2, "out_blocks": 3, "renormalize": True},
        {"in_blocks": 3, "out_blocks": 3, "renormalize": True, "learn": "bernoulli"},
        {"in_blocks": 2, "renormalize": True, "normalize": "row", "learn": "bernoulli", "temperature": 0.2},
    ],
    ids=str,
)
def test_either_order_gives_the_papers_sum(options, order, device):
    conv, graph, x = gdc(device, **options), messy_graph(device), randn(NODES, 5, device=device)
    conv._transform_first = conv._aggregate_first = getattr(conv, order)
    assert_same_function(conv(x, graph, seed=SEED), by_definition(conv, x, graph), (x, *conv.parameters()))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"rescale": True, "keep_self_loops": True},
        {"keep_self_loops": True, "add_self_loops": False, "normalize": None, "share": "source"},
        {"keep_self_loops": True, "learn": "beta-bernoulli", "in_blocks": 2},
    ],
    ids=str,
)
def test_eval_mode_is_the_mean_of_the_hard_masks(options, device):
    conv, graph = gdc(device, **options), messy_graph(device)
    x = torch.rand(NODES, 5, dtype=torch.float64, device=device)
    torch.nn.init.uniform_(conv.lin.weight)
    with nn.modes.predicting(conv, sample=True):
        samples = torch.stack([conv(x, graph) for _ in range(300)])
    error = conv.eval()(x, graph) - samples.mean(0)
    assert (error.abs() <= 4 * samples.std(0) / len(samples) ** 0.5 + 1e-12).all()


@pytest.mark.parametrize("options", [{"drop": 0}, {"renormalize": True}, {"rescale": True}], ids=str)
def test_eval_mode_is_a_gcn_where_the_masks_keep_the_scale(options, device):
    conv, edges, x = gdc(device, **options).eval(), messy_edges(device), randn(NODES, 5, device=device)
    assert_close(conv(x, edges), gcn_like(conv)(x, edges))


@pytest.mark.parametrize("renormalize", [False, True])
@pytest.mark.parametrize("learn", ["bernoulli", "beta-bernoulli"])
def test_the_concrete_gradient_passes_gradcheck(learn, renormalize, device):
    conv = gdc(device, 2, 2, learn=learn, in_blocks=2, renormalize=renormalize)
    edges, (name, rate) = messy_edges(device, nodes=4), list(conv.named_parameters())[-1]

    def function(rate, x, log_weights):
        return functional_call(conv, {name: rate}, (x, edges, log_weights.exp()), {"seed": SEED})

    inputs = (
        randn(*rate.shape, device=device),
        randn(4, 2, device=device),
        randn(len(edges.t()), device=device),
    )
    assert name.startswith("rate.") and gradcheck(function, inputs, nondet_tol=1e-12)


def test_second_derivatives_of_a_learnt_rate_are_refused():
    x = randn(NODES, 5)
    with pytest.raises(NotImplementedError, match="learnt drop rate"):
        torch.autograd.grad(gdc("cpu", learn="bernoulli")(x, messy_graph()).sum(), x, create_graph=True)


@pytest.mark.parametrize(
    "options",
    [{}, {"renormalize": True, "normalize": "row", "add_self_loops": False, "temperature": 0.05}],
    ids=["plain", "tiny degrees"],
)
@pytest.mark.parametrize(
    "rate", [-100, -4, 0, 20, 100, (-100, 100), (100, -100), (100, 100), (-100, -100), (-3, 3)], ids=str
)
def test_rates_near_0_and_1_stay_finite(rate, options, device):
    conv = gdc(device, learn="beta-bernoulli" if isinstance(rate, tuple) else "bernoulli", **options).float()
    next(conv.rate.parameters()).data.copy_(torch.tensor(rate))
    graph, x = messy_graph(device), torch.randn(NODES, 5, device=device)

    def loss():
        return conv(x, graph).square().sum()

    total = loss() + nn.arm_loss(conv, loss) + nn.kl_divergence(conv)
    conv.eval()
    total = total + loss()
    assert total.isfinite() and 0 <= conv.drop_rate() <= 1
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(total, [*conv.parameters()]))


@pytest.mark.parametrize("flag", ["rescale", "renormalize", "keep_self_loops"])
def test_a_flag_may_be_numpys(flag):
    x, edges = torch.randn(9, 4), torch.randint(9, (2, 40))
    plain, other = (nn.GDCConv(4, 4, **{flag: yes}) for yes in (True, np.True_))
    other.load_state_dict(plain.state_dict())
    assert torch.equal(other(x, edges, seed=0), plain(x, edges, seed=0))
