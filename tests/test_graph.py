import copy
import gc
import pickle
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse
import torch
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Data
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from graphuq import Graph, nn, ops
from graphuq.graph.adjacency import Pattern

from .ops.plain import NODES, dense, messy_edges, messy_graph, randn, strided

EDGES = torch.tensor([[0, 0, 1, 2], [1, 2, 2, 2]])
WEIGHTS = torch.tensor([1.5, 2.0, 3.0, 4.0])
MATRIX = torch.zeros(4, 4).index_put(tuple(EDGES), WEIGHTS)  # node 3 has no edge


def sparse_tensor_stand_in():
    return SimpleNamespace(coo=lambda: (*EDGES, WEIGHTS), sparse_sizes=lambda: (4, 4))


def torch_sparse_tensor():
    return pytest.importorskip("torch_sparse").SparseTensor.from_dense(MATRIX)


EDGE_LISTS = {
    "tensor": lambda: EDGES,
    "int32": lambda: EDGES.int(),
    "uint8": lambda: EDGES.byte(),
    "strided": lambda: strided(EDGES),
    "lists": lambda: EDGES.tolist(),
    "pair of tensors": lambda: tuple(EDGES),
    "array": lambda: EDGES.numpy().astype(np.uint32),
    "reversed array": lambda: EDGES.flip(0).numpy()[::-1],
    "EdgeIndex": lambda: EdgeIndex(EDGES),
}
CONTAINERS = {
    "Data": lambda: Data(edge_index=EDGES, edge_weight=WEIGHTS, num_nodes=4),
    "Data with adj_t": lambda: Data(adj_t=MATRIX.t().to_sparse_csr(), num_nodes=4),
    "scipy coo": lambda: scipy.sparse.coo_matrix(MATRIX.numpy()),
    "scipy csc": lambda: scipy.sparse.csc_array(MATRIX.numpy()),
    "torch coo": MATRIX.to_sparse_coo,
    "torch csr": MATRIX.to_sparse_csr,
    "torch csc": MATRIX.to_sparse_csc,
    "uncoalesced": lambda: torch.sparse_coo_tensor(
        EDGES.repeat(1, 2), WEIGHTS.repeat(2) / 2, (4, 4), check_invariants=True
    ),
    "stand-in for SparseTensor": sparse_tensor_stand_in,
    "SparseTensor": torch_sparse_tensor,
}


@pytest.mark.parametrize("kind", EDGE_LISTS)
def test_edge_lists_are_kept_as_given(kind):
    graph = Graph(EDGE_LISTS[kind]())
    assert (graph.num_nodes, graph.num_edges, graph.edge_weight) == (3, 4, None)
    assert_close(graph.edge_index, EDGES)


@pytest.mark.parametrize("kind", CONTAINERS)
def test_containers_bring_their_direction_size_and_weights(kind, device):
    graph = Graph(CONTAINERS[kind]()).to(device)
    assert_close(ops.aggregate(graph, torch.eye(4, device=device)).cpu(), MATRIX.t())


@pytest.mark.parametrize("weights", [[1, 2, 3, 4], np.arange(4, 0, -1)[::-1], torch.arange(1, 5)])
def test_given_weights_replace_a_containers_own(weights):
    assert_close(Graph(CONTAINERS["Data"](), edge_weight=weights).edge_weight, torch.arange(1.0, 5))


def test_an_empty_graph_has_no_nodes():
    graph = Graph([[], []])
    assert repr(graph) == "Graph(num_nodes=0, num_edges=0, device='cpu')"
    assert ops.aggregate(graph.normalized(), torch.ones(0, 3)).shape == (0, 3)


def test_a_graph_shares_no_memory_with_its_caller():
    edges, weights = EDGES.int(), WEIGHTS.clone()
    graph = Graph(edges, 4, weights)
    for tensor in (edges, weights, graph.edge_index, graph.edge_weight):
        tensor.zero_()
    assert_close(ops.aggregate(graph, torch.eye(4)), MATRIX.t())


def test_undirected_adds_only_the_missing_reverses(device):
    edges = torch.tensor([[0, 1, 1, 2], [1, 0, 2, 2]], device=device)
    graph = Graph(edges, 3, WEIGHTS, undirected=True)
    assert graph.edge_index.tolist() == [[0, 1, 1, 2, 2], [1, 0, 2, 2, 1]]
    assert graph.edge_weight.tolist() == [1.5, 2, 3, 4, 3]


@pytest.mark.parametrize("self_loops", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
def test_symmetric_normalisation_equals_pygs(weighted, self_loops):
    edges = messy_edges()
    weights = torch.rand(edges.shape[1]) if weighted else None
    graph = Graph(edges, NODES, weights).normalized("sym", self_loops)
    assert_close((graph.edge_index, graph.edge_weight), gcn_norm(edges, weights, NODES, False, self_loops))


@pytest.mark.parametrize("self_loops", [True, False])
def test_normalisation_equals_the_dense_formulas(self_loops, device):
    graph = Graph(MATRIX.double().to_sparse()).to(device)
    matrix = dense(graph)
    if self_loops:
        matrix += (matrix.diag() == 0).diag()
    inverse = (1 / matrix.sum(1, keepdim=True)).nan_to_num(posinf=0)
    assert_close(dense(graph.normalized("row", self_loops)), inverse * matrix)
    assert_close(dense(graph.normalized("sym", self_loops)), inverse.sqrt() * matrix * inverse.sqrt().t())


def test_derived_graphs_are_cached_and_survive_a_move(device):
    graph = messy_graph()
    assert graph.normalized() is graph.normalized("sym", True)
    assert graph.to("cpu") is graph
    twice = graph.normalized("row").normalized("sym", self_loops=False)
    assert_close(twice.adjacency.to(device).weight(torch.float64).cpu(), twice.edge_weight)


def test_a_dropped_graph_is_freed_without_the_garbage_collector():
    gc.disable()
    try:
        graph = messy_graph()
        ops.aggregate(graph.normalized().normalized("row"), randn(NODES, 2)).sum().backward()
        patterns = [weakref.ref(one.adjacency.pattern) for one in (graph, graph.normalized())]
        del graph
        assert [pattern() for pattern in patterns] == [None, None]
    finally:
        gc.enable()


@pytest.mark.parametrize("first_use", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_learnt_weights_follow_the_optimiser(first_use, device):
    edges, x = messy_edges(device), randn(NODES, 3, device=device)
    weights = torch.nn.Parameter(torch.rand(edges.shape[1], dtype=torch.float64, device=device) + 1)
    with first_use():
        graph = Graph(edges, NODES, weights).normalized()
        outs = [ops.aggregate(graph, x).detach().clone()]
    optimiser = torch.optim.SGD([weights], lr=0.05)
    for _ in range(2):
        ops.aggregate(graph, x).square().sum().backward()
        optimiser.step()
        outs.append(ops.aggregate(graph, x).detach())
        assert not torch.allclose(outs[-1], outs[-2])
        assert_close(outs[-1], ops.aggregate(Graph(edges, NODES, weights.detach()).normalized(), x))


def test_a_learnt_weight_frozen_for_a_while_is_still_followed():
    weights = torch.nn.Parameter(WEIGHTS.clone())
    graph = Graph(EDGES, 4, weights)
    weights.requires_grad_(False)
    ops.aggregate(graph.normalized(), torch.eye(4))
    weights[0] = 9
    weights.requires_grad_(True)
    expected = ops.aggregate(Graph(EDGES, 4, weights.detach()).normalized(), torch.eye(4))
    assert_close(ops.aggregate(graph.normalized(), torch.eye(4)), expected)


def test_a_learnt_weight_that_turns_negative_is_named():
    weights = torch.nn.Parameter(WEIGHTS.clone())
    graph = Graph(EDGES, 4, weights).normalized()
    with torch.no_grad():
        weights[1] = -0.5
    with pytest.raises(ValueError, match=r"edge 0 → 2 has weight -0\.5"):
        ops.aggregate(graph, torch.eye(4))


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.GATConv, nn.GDCConv])
def test_a_graph_made_and_used_in_inference_mode_can_be_trained_on(layer, device):
    conv, x = layer(3, 2).to(device).double(), randn(NODES, 3, device=device)
    with torch.inference_mode():
        graph = messy_graph(device)
        conv(x, graph, seed=1)
    fresh = Graph(graph.edge_index, NODES, graph.edge_weight)
    assert_close(*(torch.autograd.grad(conv(x, one, seed=1).sum(), x) for one in (graph, fresh)))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda graph: pickle.loads(pickle.dumps(graph))])
def test_a_used_graph_can_be_copied(duplicate, device):
    graph, x = messy_graph(device), randn(NODES, 3, device=device)
    expected = ops.aggregate(graph.normalized(), x)
    assert torch.equal(ops.aggregate(duplicate(graph).normalized(), x), expected)
    assert torch.equal(ops.aggregate(duplicate(graph.normalized()), x), expected)


def test_a_copied_module_follows_its_own_weights():
    module = torch.nn.Module()
    module.weights = torch.nn.Parameter(WEIGHTS.clone())
    module.graph = Graph(EDGES, 4, module.weights)
    ops.aggregate(module.graph.normalized(), torch.eye(4))
    twin = copy.deepcopy(module)
    ops.aggregate(twin.graph.normalized(), torch.eye(4)).sum().backward()
    assert module.weights.grad is None and twin.weights.grad.any()


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("cora",), TypeError, "cannot read edge_index from a str"),
        ((None,), TypeError, "cannot read edge_index"),
        (([[0, 1], [1]],), TypeError, "cannot read edge_index"),
        ((Data(x=MATRIX),), TypeError, "cannot read edge_index from a Data"),
        ((EDGES.t(),), ValueError, r"shape \[2, edges\], not \[4, 2\]"),
        ((EDGES.bool(),), TypeError, "integer node ids"),
        ((EDGES, 3.0), TypeError, "num_nodes must be an integer"),
        ((EDGES, -1), ValueError, "num_nodes must be at least 0"),
        (([[0], [2**31]],), ValueError, "at most 2,147,483,647 nodes"),
        (([[0], [2**32]], 3), ValueError, "4294967296, out of range"),
        ((MATRIX.to_sparse(), 5), ValueError, "num_nodes is 5, but the graph given has 4"),
        ((MATRIX[:3].to_sparse(),), ValueError, "must be square"),
        ((scipy.sparse.eye(2, 3),), ValueError, "must be square"),
        ((MATRIX[None].to_sparse(),), ValueError, "plain matrix"),
        ((EDGES, 3, WEIGHTS[:3]), ValueError, r"edge_weight must have shape \[4\]"),
        ((EDGES, 3, WEIGHTS * 1j), TypeError, "must be real"),
        ((EDGES, 3, [1, torch.nan, 1, 1]), ValueError, "edge 0 → 2 has weight nan"),
        ((EDGES, 3, [1, 1, torch.inf, 1]), ValueError, "edge 1 → 2 has weight inf"),
    ],
)
def test_bad_input_is_named(arguments, error, message):
    with pytest.raises(error, match=message):
        Graph(*arguments)


def test_bad_requests_are_named():
    with pytest.raises(ValueError, match="give both directions"):
        Graph(EDGES, 3, WEIGHTS.clone().requires_grad_(), undirected=True)
    with pytest.raises(ValueError, match="one of 'sym', 'row', not 'col'"):
        Graph(EDGES).normalized("col")
    with pytest.raises(TypeError, match="could run either way"):
        ops.aggregate(MATRIX.to_sparse(), torch.eye(4))
    with pytest.raises(ValueError, match="x is on meta, but the graph is on cpu"):
        ops.aggregate(Graph(EDGES), torch.eye(3, device="meta"))


@pytest.mark.parametrize("kind", ["sym", "row"])
@pytest.mark.parametrize("shape", ["directed", "undirected and sorted", "with loops"])
def test_an_unweighted_graph_normalises_as_one_with_weights_of_one(shape, kind, device):
    matrix = torch.rand(NODES, NODES) < 0.3
    matrix = matrix | matrix.t() if shape == "undirected and sorted" else matrix
    edges = (matrix if shape == "with loops" else matrix.fill_diagonal_(False)).nonzero().t().to(device)
    bare, weighted = (
        Graph(edges, NODES, weights).normalized(kind).adjacency
        for weights in (None, torch.ones(len(edges[0])))
    )
    for transposed in (False, True):
        assert_close(bare.csr(transposed), weighted.csr(transposed))
    assert_close(bare.loop_weight(torch.float32), dense(Graph(edges, NODES).normalized(kind)).diag().float())
    assert bare.pattern.is_own_transpose() == (shape == "undirected and sorted")


def test_undirected_adds_exactly_the_missing_reverses(monkeypatch):
    monkeypatch.setattr("graphuq.graph._EDGES_AT_ONCE", 7)
    edges = torch.randint(9, (2, 60))
    pairs = [tuple(pair) for pair in edges.t().tolist()]
    missing = [(target, source) for source, target in pairs if (target, source) not in pairs]
    assert Graph(edges, undirected=True).edge_index.t().tolist() == [list(pair) for pair in pairs + missing]
    assert Graph(edges[:, :0], 3, undirected=True).num_edges == 0


def test_a_graph_pickled_by_the_first_release_still_works():
    graph, x = Graph(EDGES, 4), torch.eye(4)
    expected = ops.aggregate(Graph(EDGES, 4).normalized(), x)
    state = {"source": EDGES[0].int(), "target": EDGES[1].int(), "num_sources": 4, "num_targets": 4}
    state |= {"num_loops": graph.adjacency.pattern.num_loops, "_forms": {("grouped", False): (0, 0, 0)}}
    graph.adjacency.pattern = Pattern.__new__(Pattern)
    graph.adjacency.pattern.__setstate__(state)
    assert torch.equal(ops.aggregate(graph.normalized(), x), expected)
