import weakref

import numpy as np
import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from graphuq import Graph, ops

from . import plain
from .plain import NODES, assert_same_function, messy_edges, messy_graph, randn, strided


@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize(("drop", "blocks"), [(0, 1), (0.4, 1), (0.4, 3), (0.4, 7), (0.4, 9)])
def test_it_is_the_dense_product_under_edge_mask(drop, blocks, rescale, device):
    edges = messy_edges(device)
    x, weights = randn(NODES, 7, device=device), randn(edges.shape[1], device=device)
    graph = Graph(edges, NODES, weights)
    gates = ops.edge_mask(graph, drop=drop, blocks=blocks, seed=5).double() / (1 - drop * rescale)
    out = ops.aggregate(graph, x, drop=drop, blocks=blocks, rescale=rescale, seed=5)
    assert_same_function(out, plain.aggregate(graph, x, gates), (x, weights))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32])
def test_results_and_gradients_keep_the_dtype(dtype, device):
    graph, x = messy_graph(device), randn(NODES, 5, device=device, dtype=dtype)
    expected = plain.aggregate(graph, x, 2.0 * ops.edge_mask(graph, drop=0.5, seed=1)).to(dtype)
    assert_same_function(ops.aggregate(graph, x, drop=0.5, seed=1), expected, x)


def test_half_types_accumulate_in_float32(device):
    hub = Graph(torch.stack([torch.arange(1024), torch.zeros(1024, dtype=torch.long)])).to(device)
    assert ops.aggregate(hub, torch.ones(1024, 1, dtype=torch.bfloat16, device=device))[0] == 1024


def test_autocast_changes_nothing_and_taints_no_cache(device):
    graph, x = Graph(messy_edges(device), NODES), randn(NODES, 5, device=device, dtype=torch.float32)
    with torch.autocast(device.type, torch.bfloat16):
        out = ops.aggregate(graph.normalized(), x)
    assert torch.equal(out, ops.aggregate(Graph(graph.edge_index, NODES).normalized(), x))


@pytest.mark.parametrize("view", [strided, lambda x: x.t().contiguous().t(), lambda x: x[:1].expand_as(x)])
def test_strides_make_no_difference(view, device):
    graph, x = messy_graph(device), view(randn(NODES, 5, device=device))
    outs = [ops.aggregate(graph, one, drop=0.5, blocks=2, seed=1) for one in (x, x.contiguous())]
    assert torch.equal(*outs)
    assert torch.equal(
        torch.autograd.grad(outs[0], x, x.detach())[0],
        torch.autograd.grad(outs[1], x, x.detach().contiguous())[0],
    )


def test_the_result_and_the_seed_may_be_changed_before_backward(device):
    graph, x, seed = messy_graph(device), randn(NODES, 5, device=device), torch.tensor(3, device=device)
    out = ops.aggregate(graph, x, drop=0.5, seed=seed).relu_()
    seed += 1
    assert_same_function(out, ops.aggregate(graph, x, drop=0.5, seed=3).relu(), x)


def test_no_columns_give_no_columns(device):
    x = randn(NODES, 0, device=device)
    ops.aggregate(messy_graph(device), x, drop=0.5).sum().backward()
    assert x.grad.shape == (NODES, 0)


@pytest.mark.parametrize("self_loops", [True, False])
@pytest.mark.parametrize("kind", ["sym", "row"])
def test_gradients_pass_through_normalisation(kind, self_loops, device):
    edges = messy_edges(device, nodes=5)

    def function(x, log_weights):
        graph = Graph(edges, 5, log_weights.exp()).normalized(kind, self_loops)
        return ops.aggregate(graph, x, drop=0.3, blocks=2, seed=1)

    inputs = randn(5, 3, device=device), randn(edges.shape[1], device=device)
    assert gradcheck(function, inputs, nondet_tol=1e-12)  # torch's index_add has atomics on a GPU


def test_second_derivatives_in_x(device):
    graph = messy_graph(device, nodes=5)
    assert gradgradcheck(lambda x: ops.aggregate(graph, x, drop=0.3, seed=1) ** 2, randn(5, 2, device=device))


def test_derivatives_that_do_not_exist_are_refused():
    edges, x = messy_edges(), randn(NODES, 2)
    out = ops.aggregate(Graph(edges, NODES, randn(edges.shape[1])), x)
    with pytest.raises(NotImplementedError, match="no second derivative of aggregation with learnt edge"):
        torch.autograd.grad(out.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        torch.func.jvp(lambda x: ops.aggregate(edges, x), (x.detach(),), (x.detach(),))


def draw(seed, device="cpu"):
    complete = torch.cartesian_prod(torch.arange(NODES), torch.arange(NODES)).t().to(device)
    return ops.aggregate(complete, torch.eye(NODES, device=device), drop=0.5, seed=seed).cpu()


def test_a_seed_is_its_64_bits_on_any_device(device):
    for same in (7, np.int32(7), torch.tensor(7), torch.tensor([7], dtype=torch.uint8, device=device)):
        assert torch.equal(draw(same, device), draw(7))
    assert torch.equal(draw(-1, device), draw(2**64 - 1))
    for other in (8, 7 + 2**32, 7 + 2**63):
        assert not torch.equal(draw(other, device), draw(7))


def test_only_a_missing_seed_draws_from_torchs_generator(device):
    first, second = draw(None, device), draw(None, device)
    torch.manual_seed(0)
    draw(3, device)
    ops.aggregate(Graph([[0], [1]]).to(device), torch.eye(2, device=device), drop=0)
    assert torch.equal(draw(None, device), first)
    assert not torch.equal(first, second)


def test_edge_mask_follows_the_edges_in_any_order(device):
    edges = torch.randint(1000, (2, 5000), device=device)
    order = torch.randperm(5000, device=device)
    mask = ops.edge_mask(Graph(edges), drop=0.3, blocks=4, seed=1)
    assert (mask.dtype, mask.shape) == (torch.bool, (5000, 4))
    assert_close(mask.float().mean().item(), 0.7, atol=4 * (0.21 / 20000) ** 0.5, rtol=0)
    assert torch.equal(ops.edge_mask(edges[:, order], drop=0.3, blocks=4, seed=1), mask[order])


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"x": np.ones((NODES, 2))}, TypeError, "x must be a torch.Tensor"),
        ({"x": torch.ones(NODES, 2, dtype=torch.long)}, TypeError, "floating point"),
        ({"x": torch.ones(NODES, 2).to_sparse()}, TypeError, "must be dense"),
        ({"x": torch.ones(NODES)}, ValueError, r"\[nodes, features\]"),
        ({"reduce": "min"}, ValueError, "reduce must be one of 'sum', 'mean', 'max', not 'min'"),
        ({"reduce": "max"}, ValueError, "max aggregation takes no edge weights"),
        ({"drop": 1.5}, ValueError, "probability"),
        ({"drop": torch.nan}, ValueError, "probability"),
        ({"drop": torch.tensor(0.5)}, TypeError, "drop must be a number"),
        ({"blocks": 0}, ValueError, "blocks must be at least 1"),
        ({"blocks": 2.0}, TypeError, "blocks must be an integer"),
        ({"seed": 0.5}, TypeError, "seed must be an integer"),
        ({"seed": torch.arange(2)}, TypeError, "seed must be an integer"),
        ({"seed": 2**64}, ValueError, "64 bits"),
    ],
)
def test_bad_arguments_are_named(arguments, error, message):
    with pytest.raises(error, match=message):
        ops.aggregate(messy_graph(), **{"x": torch.ones(NODES, 2), "drop": 0.5} | arguments)


def test_a_backward_pass_lets_go_of_the_edges_unless_the_graph_is_kept():
    graph, x = Graph([[0, 1], [1, 2]]), torch.ones(3, 2, requires_grad=True)
    loss = ops.aggregate(graph, x).sum()
    columns = weakref.ref(graph.adjacency.csr(True).columns)
    del graph
    loss.backward(retain_graph=True)
    assert columns() is not None
    loss.backward()
    assert columns() is None and x.grad[:, 0].tolist() == [2, 2, 0]
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()


@pytest.mark.parametrize("by", [0, 1], ids=["source", "target"])
def test_learnt_weights_that_need_no_permutation(by):
    edges = torch.randint(9, (2, 40))
    edges = edges[:, edges[by].argsort()]
    x, both = torch.randn(9, 3, requires_grad=True), torch.rand(40, 2, requires_grad=True)
    out = ops.aggregate(Graph(edges, 9, both[:, 0]), x)
    expected = torch.zeros(9, 3).index_add(0, edges[1], x[edges[0]] * both[:, :1].clone())
    both.data.mul_(2)  # backward has the weights that forward had
    results = [(one, torch.autograd.grad(one.square().sum(), (x, both))) for one in (out, expected)]
    assert_close(*results)
