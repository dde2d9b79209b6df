"""`aggregate`'s mean and maximum, held to PyG's on the edges that the mask keeps."""

import pytest
import torch
from torch.autograd import gradgradcheck
from torch.testing import assert_close

from graphuq import Graph, ops
from graphuq.core.keys import as_key
from graphuq.graph.adjacency import Adjacency
from graphuq.graph.pattern import Pattern
from graphuq.ops.aggregation import masked_reduce

from .plain import NODES, assert_same_function, messy_edges, randn, strided

each_reduction = pytest.mark.parametrize("reduce", ["mean", "max"])


def pygs(edges, x, kept, reduce, weights=None):
    """On the CPU. `kept` is [E, blocks]."""
    scatter = pytest.importorskip("torch_geometric.utils").scatter
    messages = x[edges[0]] if weights is None else x[edges[0]] * weights[:, None]
    parts = zip(messages.cpu().tensor_split(kept.shape[1], 1), kept.cpu().t(), strict=True)
    outs = [scatter(part[own], edges[1].cpu()[own], 0, len(x), reduce) for part, own in parts]
    return torch.cat(outs, 1).to(x.device)


@each_reduction
@pytest.mark.parametrize(("drop", "blocks"), [(0, 1), (0.4, 1), (0.4, 3), (0.4, 9), (1, 1)])
def test_it_is_pygs_on_the_kept_edges_ties_included(reduce, drop, blocks, device):
    edges, x = messy_edges(device), randn(NODES, 7, device=device).detach().round().requires_grad_()
    out = ops.aggregate(edges, strided(x), reduce=reduce, drop=drop, blocks=blocks, seed=5)
    kept = ops.edge_mask(edges, drop=drop, blocks=blocks, seed=5)
    assert_same_function(out, pygs(edges, x, kept, reduce), x)


@pytest.mark.parametrize("drop", [0, 0.4])
def test_a_mean_divides_weighted_messages_by_their_number(drop, device):
    edges, x = messy_edges(device), randn(NODES, 5, device=device)
    weights, kept = randn(edges.shape[1], device=device), ops.edge_mask(edges, drop=drop, blocks=2, seed=5)
    out = ops.aggregate(Graph(edges, NODES, weights), x, reduce="mean", drop=drop, blocks=2, seed=5)
    assert_same_function(out, pygs(edges, x, kept, "mean", weights), (x, weights))


def test_a_maximum_of_what_is_not_finite_is_pygs(device):
    edges, nan, inf = torch.tensor([[0, 1, 2], [0, 0, 0]], device=device), torch.nan, torch.inf
    x = torch.tensor([[1, -inf, inf, -0.0], [nan, -inf, inf, 0], [2, -inf, 1, -1]], device=device)
    out = ops.aggregate(edges, x.requires_grad_(), reduce="max")
    assert_same_function(out, pygs(edges, x, torch.ones(3, 1, dtype=torch.bool), "max"), x, equal_nan=True)


@each_reduction
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_results_and_gradients_keep_the_dtype(reduce, dtype, device):
    edges, x = messy_edges(device), randn(NODES, 5, device=device, dtype=dtype)
    expected = pygs(edges, x.double(), ops.edge_mask(edges, drop=0.5, seed=1), reduce).to(dtype)
    out, rounding = ops.aggregate(edges, x, reduce=reduce, drop=0.5, seed=1), 4 * torch.finfo(dtype).eps
    assert_same_function(out, expected, x, atol=rounding, rtol=rounding)  # each edge's share is rounded


@each_reduction
@pytest.mark.parametrize("drop", [None, 0.5])
def test_samples_over_a_rectangular_adjacency(reduce, drop, device):
    source, target = messy_edges(device).int()
    adjacency = Adjacency(Pattern(source, target % 5, NODES, 6, int((source == target % 5).sum())))
    x, key = randn(NODES, 5, device=device), as_key(1, device)
    masks = [drop and key._replace(first_sample=sample).mask(drop, blocks=2) for sample in range(3)]
    together = masked_reduce(adjacency, x[:, None].expand(-1, 3, -1), masks[0], reduce)
    assert together.shape == (6, 3, 5)
    apart = [masked_reduce(adjacency, x, mask, reduce) for mask in masks]
    assert_same_function(together, torch.stack(apart, 1), x)
    with torch.no_grad():
        assert_close(masked_reduce(adjacency, x, masks[0], reduce), apart[0])


@each_reduction
@pytest.mark.parametrize("width", [0, 2])
def test_no_edges_give_zeros(reduce, width, device):
    x, edges = randn(3, width, device=device), torch.zeros(2, 0, dtype=torch.long, device=device)
    for drop in (0, 0.5):
        assert_same_function(ops.aggregate(edges, x, reduce=reduce, drop=drop), 0 * x, x)


def test_a_mean_has_second_derivatives(device):
    edges, x = messy_edges(device, nodes=5), randn(5, 3, device=device)
    assert gradgradcheck(lambda x: ops.aggregate(edges, x, reduce="mean", drop=0.3, blocks=2, seed=1) ** 2, x)


def test_what_would_be_wrong_is_refused():
    graph, x = Graph(messy_edges(), NODES), randn(NODES, 2)
    with pytest.raises(NotImplementedError, match="no second derivative of max aggregation"):
        torch.autograd.grad(ops.aggregate(graph, x, reduce="max").sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="inplace operation"):
        ops.aggregate(graph, x, reduce="max").mul_(2).sum().backward()
    with pytest.raises(ValueError, match=r"relaxed mask .* needs reduce='sum'"):
        masked_reduce(graph.adjacency, x, as_key(1, x.device).mask(0.5, 0.67), "mean")
    with pytest.raises(ValueError, match="12 columns on cpu by 3 rows"):
        masked_reduce(graph.adjacency, x[:3], None, "max")


@each_reduction
@pytest.mark.slow
def test_it_compiles_whole_and_draws_anew(reduce):
    graph, x = Graph(messy_edges(), NODES), randn(NODES, 5)

    def function(x, seed=None):
        return ops.aggregate(graph, x, reduce=reduce, drop=0.5, blocks=2, seed=seed)

    compiled = torch.compile(function, backend="aot_eager", fullgraph=True, dynamic=True)
    outs = compiled(x, torch.tensor(1)), function(x, 1)
    assert_close(*((out, torch.autograd.grad(out.square().sum(), x)) for out in outs))
    assert not torch.equal(compiled(x), compiled(x))
