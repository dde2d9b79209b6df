"""`accelerate`: the copy gives PyG's outputs and gradients, and the original stays as it was."""

import copy
import gc
import pickle
import threading
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.explain import AttentionExplainer, Explainer, GNNExplainer
from torch_geometric.explain.algorithm.utils import clear_masks, set_masks

import graphuq as gq
from graphuq import Graph, nn
from graphuq.graph import pattern
from graphuq.pyg import edges as read

from ..ops.plain import NODES, assert_same_function, messy_edges, randn
from .test_convolutions import BIPARTITE, LAYERS, Stack, call, randomised

MODELS = {
    "gcn": lambda: pyg.GCN(5, 4, 3, 2, norm="batch_norm", cached=True),
    "sage": lambda: pyg.GraphSAGE(5, 4, 3, 2, jk="cat"),
    "sage, max": lambda: pyg.GraphSAGE(5, 4, 2, aggr="max", act="tanh"),
    "gin": lambda: pyg.GIN(5, 4, 3, 2, norm="batch_norm", train_eps=True),
    "gat": lambda: pyg.GAT(5, 4, 2, 2, heads=2),
    "gatv2": lambda: pyg.GAT(5, 4, 2, 2, heads=2, v2=True, residual=True),
    "sequential": lambda: pyg.Sequential(
        "x, edges",
        [(pyg.SAGEConv(5, 4), "x, edges -> x"), torch.nn.Tanh(), (pyg.APPNP(2, 0.1), "x, edges -> x")],
    ),
}
METADATA = ["a", "b"], [("a", "to", "b"), ("b", "to", "a"), ("a", "near", "a")]


@pytest.fixture(autouse=True)
def nothing_is_left_unless_a_test_expects_it():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "accelerate|Accelerated")
        yield


@pytest.fixture
def x(device):
    return randn(NODES, 5, device=device)


@pytest.fixture
def edges(device):
    return messy_edges(device)


@pytest.fixture(params=MODELS)
def model(request, device):
    return MODELS[request.param]().to(device).double()


def passes_messages(out):
    """Whether PyG's code made it, which gathers a message for each edge or calls torch's sparse product."""
    steps, seen = [out.grad_fn], set()
    while steps:
        seen.add(step := steps.pop())
        steps += [before for before, _ in step.next_functions if before is not None and before not in seen]
    return any(name in step.name() for step in seen for name in ("Scatter", "Sparse"))


def assert_served(out, expected, inputs):
    assert passes_messages(expected) and not passes_messages(out)
    assert_same_function(out, expected, inputs)


def adj_t(edges, shape=(NODES, NODES), layout=torch.sparse_csr, weighted=False):
    dense = torch.zeros(shape, dtype=torch.float64, device=edges.device)
    dense[edges[1], edges[0]] = 1
    return (dense * (torch.rand_like(dense) + 0.5) if weighted else dense).to_sparse(layout=layout)


def test_a_model_keeps_its_parameters_outputs_and_gradients(model, x, edges):
    fast, inputs = gq.accelerate(model), [x, *model.parameters()]
    assert type(fast) is type(model) and list(fast.state_dict()) == list(model.state_dict())
    states = (one.state_dict(keep_vars=True).values() for one in (fast, model))
    assert all(own is other for own, other in zip(*states, strict=True))
    expected = model(x, edges)
    for given in (edges, edges.int(), edges.t().contiguous().t(), Graph(edges, NODES), EdgeIndex(edges)):
        assert_served(fast(x, given), expected, inputs)


def test_the_original_is_left_as_it_was(model, x, edges):
    types, expected = [type(module) for module in model.eval().modules()], model(x, edges)
    gq.accelerate(model, drop=0.5).train()
    assert [type(module) for module in model.modules()] == types
    assert not any(module.training for module in model.modules())
    assert torch.equal(model(x, edges), expected) and passes_messages(model(x, edges))


@pytest.mark.parametrize("name", LAYERS)
def test_a_layer_is_a_subclass_of_pygs_and_equals_it(name, x, edges):
    conv = randomised(LAYERS[name](pyg).to(x.device), x, edges)
    fast = gq.accelerate(conv)
    assert isinstance(fast, type(conv)) and type(fast) is not type(conv)
    assert_served(call(fast, x, edges), call(conv, x, edges), [x, *conv.parameters()])


@pytest.mark.parametrize("first", [0, 1])
def test_lazy_layers_get_one_set_of_weights_whichever_runs_first(first, x, edges):
    model = Stack(pyg.SAGEConv((-1, -1), 4), pyg.GINConv(torch.nn.LazyLinear(3)), pyg.GATConv(-1, 2))
    both = model.to(x.device).double(), gq.accelerate(model)
    outs = [both[turn](x, edges) for turn in (first, 1 - first) * 2]
    assert_close(outs, outs[:1] * 4)


@pytest.mark.filterwarnings("ignore:Converting sparse tensor")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo])
@pytest.mark.parametrize("name", ["gcn", "sage", "sage, widening", "gin", "gat", "gatv2", "gcn2", "appnp"])
def test_an_adj_t_means_what_it_does_to_pyg(name, layout, weighted, x, edges):
    conv, matrix = (
        randomised(LAYERS[name](pyg).to(x.device), x, edges),
        adj_t(edges, layout=layout, weighted=weighted),
    )
    out = call(gq.accelerate(conv), x, matrix)
    assert_same_function(out, call(conv, x, matrix), [x, *conv.parameters()])
    assert passes_messages(out) == (weighted and name == "sage")


@pytest.mark.parametrize("name", BIPARTITE)
def test_bipartite_inputs(name, x, device):
    edges = torch.stack([torch.randint(NODES, (30,)), torch.randint(4, (30,))]).to(device)
    pair = x, randn(4, 5 if name == "gin" else 7, device=device)
    conv = randomised(BIPARTITE[name](pyg).to(device), pair, edges)
    fast = gq.accelerate(conv)
    assert_served(fast(pair, edges), conv(pair, edges), pair)
    if name != "gatv2":
        assert_served(*(one((x, None), edges, size=(NODES, 4)) for one in (fast, conv)), x)
    if name in ("sage", "gin"):
        for given in (adj_t(edges, (4, NODES)), EdgeIndex(edges, sparse_size=(NODES, 4))):
            assert_served(fast((x, None), given), conv((x, None), given), x)


@pytest.mark.parametrize("learnt", [False, True])
def test_edge_weights(learnt, x, edges):
    model, edges = pyg.GCN(5, 4, 2).to(x.device).double(), edges[:, edges[0] != edges[1]]
    fast, weights = gq.accelerate(model), randn(edges.shape[1], device=x.device).exp()
    inputs, weights = [x, weights] if learnt else [x], weights if learnt else weights.detach()
    for given in ((edges, weights), (Graph(edges, NODES), weights), (Graph(edges, NODES, weights),)):
        assert_same_function(fast(x, *given), model(x, edges, weights), inputs)


def test_negative_weights_are_named_where_pyg_gives_nan():
    conv, x, edges = pyg.GCNConv(2, 2), torch.randn(2, 2), torch.tensor([[0, 1], [1, 0]])
    fast, mild = gq.accelerate(conv), torch.tensor([1.0, -0.5])
    assert_close(fast(x, edges, mild), conv(x, edges, mild))
    with pytest.raises(ValueError, match="edge 1 → 0 has weight -2"):
        fast(x, edges, torch.tensor([1.0, -2.0]))


def hetero_inputs(device):
    counts = {"a": 6, "b": 4}
    x = {"a": randn(6, 5, device=device), "b": randn(4, 7, device=device)}
    ends = {kind: [torch.randint(counts[side], (15,)) for side in kind[::2]] for kind in METADATA[1]}
    return x, {kind: torch.stack(pair).to(device) for kind, pair in ends.items()}


@pytest.mark.parametrize("way", ["HeteroConv", "to_hetero", "to_hetero afterwards"])
def test_heterogeneous_models(way, device):
    x, edges = hetero_inputs(device)
    convs = pyg.SAGEConv((-1, -1), 4), pyg.GATConv((-1, -1), 3, add_self_loops=False), pyg.GCNConv(-1, 4)
    if way == "HeteroConv":
        model = pyg.HeteroConv(dict(zip(METADATA[1], convs, strict=True)), aggr="cat")
    else:
        model = pyg.to_hetero(Stack(*convs[:2]), METADATA)
    expected = model.to(device).double()(x, edges)
    if way == "to_hetero afterwards":
        fast = pyg.to_hetero(gq.accelerate(Stack(*convs[:2])), METADATA).to(device).double()
        fast.load_state_dict(model.state_dict())
    else:
        fast = gq.accelerate(model)
    for one in (fast, copy.deepcopy(fast)):
        for kind, out in one(x, edges).items():
            assert_served(out, expected[kind], x["a"])


def test_batches_of_small_graphs(model, device):
    graphs = [
        Data(randn(nodes, 5), torch.randint(nodes, (2, count))) for nodes, count in ((6, 14), (1, 0), (9, 20))
    ]
    fast = gq.accelerate(model)
    for some in (graphs, graphs[1:]):
        batch = Batch.from_data_list(some).to(device)
        for conv in model.modules():  # PyG would answer for the first batch
            vars(conv).update({"cached": False} if hasattr(conv, "cached") else {})
        outs = [pyg.global_add_pool(one(batch.x, batch.edge_index), batch.batch) for one in (fast, model)]
        assert_same_function(*outs, batch.x)


@pytest.mark.parametrize("make", [pyg.GraphSAGE, pyg.GCN, pyg.GAT])
def test_trimming_to_each_layer(make, x):
    edges = torch.tensor(
        [[2, 3, 4, 4, 5, 6, 7, 8, 9, 10, 11], [0, 0, 0, 1, 2, 2, 3, 4, 4, 3, 2]], device=x.device
    )
    hops = {"num_sampled_nodes_per_hop": [2, 3, 7], "num_sampled_edges_per_hop": [4, 7]}
    model = make(5, 4, 2).to(x.device).double()
    assert_served(gq.accelerate(model)(x, edges, **hops), model(x, edges, **hops), x)


def test_the_graph_is_built_once_and_goes_with_its_tensor(model, x, edges, monkeypatch):
    built, sorts, build, group = [], [], read.bipartite, pattern.group_edges
    monkeypatch.setattr(read, "bipartite", lambda *given: built.append(build(*given)) or built[-1])
    monkeypatch.setattr(pattern, "group_edges", lambda *given: sorts.append(1) or group(*given))
    fast, edges = gq.accelerate(model), edges[:, edges[0] != edges[1]]
    for _ in range(2):
        fast(x, edges).sum().backward()
    assert (len(built), len(sorts)) == (1, 2)
    graph = weakref.ref(built.pop())
    del edges
    gc.collect()
    assert graph() is None


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_no_change_in_place_is_missed(mode):
    model, x = pyg.GCN(5, 4, 2, cached=True), torch.randn(NODES, 5)
    fast = gq.accelerate(model)
    with mode():
        edges, weights = torch.randint(NODES, (2, 30)), torch.rand(30)
        matrix = adj_t(edges).float()
        for tensor in (edges, edges[0], weights, matrix.values()):
            before = fast(x, edges, weights), fast(x, matrix)
            array = tensor.numpy()  # torch does not see this change
            array[...] = array[::-1] * (1 + tensor.is_floating_point())
            after = fast(x, edges, weights), fast(x, matrix)
            assert not all(map(torch.allclose, before, after))
            assert_close(after, (fast(x, edges.clone(), weights.clone()), fast(x, matrix.clone())))


def test_threads_each_get_their_own_graphs_answer(x, device):
    model, start = pyg.GraphSAGE(5, 4, 3).to(device).double(), threading.Barrier(4)
    fast, graphs = gq.accelerate(model), [messy_edges(device) for _ in range(2)] * 2

    def run(edges):
        start.wait()
        return [fast(x, edges) for _ in range(10)]

    with ThreadPoolExecutor(4) as pool:
        assert_close(list(pool.map(run, graphs)), [[model(x, edges)] * 10 for edges in graphs])


class Doubling(pyg.SAGEConv):
    def message(self, x_j):
        return 2 * x_j


class Propagating(pyg.GCNConv):
    def propagate(self, edge_index, size=None, **keywords):
        return keywords["x"]


class Preset(pyg.SAGEConv):
    def __init__(self):
        super().__init__(5, 5, "max")


def test_it_says_what_it_left_and_why(x, edges):
    left = {
        "Doubling overrides message": Doubling(5, 5),
        "Propagating overrides propagate": Propagating(5, 5),
        "graphuq has no GraphConv": pyg.GraphConv(5, 5),
        "graphuq's GCNConv does not have improved=True": pyg.GCNConv(5, 5, improved=True),
        "graphuq's GATConv does not have edge_dim=2": pyg.GATConv(5, 5, edge_dim=2),
        "graphuq's SAGEConv does not have aggr='min'": pyg.SAGEConv(5, 5, "min"),
        "graphuq's APPNP does not have flow='target_to_source'": pyg.APPNP(1, 0.1, flow="target_to_source"),
    }
    model = Stack(*left.values(), Preset()).to(x.device).double()
    with pytest.warns(UserWarning, match="accelerate left") as caught:
        fast = gq.accelerate(model)
    assert str(caught[0].message).splitlines()[1:] == [f"  convs.{at}: {why}" for at, why in enumerate(left)]
    is_same = [type(own) is type(other) for own, other in zip(fast.convs, model.convs, strict=True)]
    assert is_same == [True] * len(left) + [False] and isinstance(fast.convs[-1], Preset)
    for given in (edges, Graph(edges, NODES)):
        assert_same_function(fast(x, given), model(x, edges), x)
    assert_close(copy.deepcopy(fast)(x, Graph(edges, NODES)), model(x, edges))


def test_a_layer_that_was_left_gets_a_graphs_weights(x, edges):
    conv, weights = pyg.GraphConv(5, 3).to(x.device).double(), torch.rand(edges.shape[1], device=x.device)
    with pytest.warns(UserWarning, match="so they drop no edges:\n  the module itself"):
        fast = gq.accelerate(conv, drop=0.5)
    assert_close(fast(x, edge_index=Graph(edges, NODES, weights)), conv(x, edges, weights))


def test_bad_arguments_are_named():
    with pytest.raises(TypeError, match="not a function"):
        gq.accelerate(lambda x: x)
    with pytest.raises(TypeError, match="compiled or scripted"):
        gq.accelerate(torch.compile(pyg.APPNP(1, 0.1), backend="eager"))
    with pytest.raises(ValueError, match="drop must be a probability"):
        gq.accelerate(pyg.APPNP(1, 0.1), drop=2)
    with pytest.warns(UserWarning, match="no layer of PyG's"):
        gq.accelerate(torch.nn.Linear(2, 2))
    with pytest.raises(ValueError, match="node id 3, out of range for 3 nodes"):
        gq.accelerate(pyg.APPNP(1, 0.1))(torch.ones(3, 1), torch.tensor([[0], [3]]))


@pytest.mark.parametrize("name", ["gcn", "sage", "gin", "appnp"])
def test_calls_that_the_kernels_cannot_serve_get_pygs_answer(name, x, edges):
    conv = randomised(LAYERS[name](pyg).to(x.device), x, edges)
    fast, stacked = gq.accelerate(conv), randn(2, NODES, 5, device=x.device)
    assert_same_function(fast(stacked, Graph(edges, NODES)), conv(stacked, edges), stacked)
    assert_close(*(torch.func.jvp(lambda x, one=one: one(x, edges), (x,), (x,)) for one in (fast, conv)))
    graphs = torch.stack([edges, edges.flip(0)])
    if name in ("sage", "gin"):  # PyG cannot batch adding loops
        assert_close(*(torch.vmap(one, (None, 0))(x, graphs) for one in (fast, conv)))
    for one in (fast, conv):
        one.register_message_forward_hook(lambda _, __, messages: messages.tanh())
    assert_same_function(fast(x, edges), conv(x, edges), x)
    with pytest.warns(UserWarning, match="drops no edges"):
        gq.accelerate(fast, drop=0.5)(x, edges)


def test_an_explainers_edge_mask_gives_pygs_outputs_and_gradients(model, x, edges):
    fast, mask = pickle.loads(pickle.dumps(gq.accelerate(model))), randn(edges.shape[1], device=x.device)
    for one in (fast, model):
        set_masks(one, mask, edges)
    assert_same_function(fast(x, edges), model(x, edges), [mask, x])
    clear_masks(fast)
    assert not passes_messages(fast(x, edges)) and passes_messages(gq.accelerate(model)(x, edges))


@pytest.mark.parametrize("algorithm", [lambda: GNNExplainer(epochs=3), AttentionExplainer])
def test_the_explainer_credits_the_edges_that_it_does_in_pyg(algorithm, edges):
    model, x = Stack(pyg.GATConv(5, 4), pyg.GCNConv(4, 3)).to(edges.device), torch.randn(NODES, 5)
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    masks, edges = [], edges[:, edges[0] != edges[1]]
    for one in (gq.accelerate(model, drop=0.5), model):
        torch.manual_seed(0)
        explainer = Explainer(one, algorithm(), "model", config, edge_mask_type="object")
        masks.append(explainer(x.to(edges.device), edges, index=2).edge_mask)
    assert masks[0].any()
    assert_close(*masks)


@pytest.mark.parametrize("name", ["gcn", "sage", "sage, max", "gin", "gat", "gatv2", "gcn2", "appnp"])
def test_drop_is_that_of_our_own_layer(name, x, edges):
    conv, ours = randomised(LAYERS[name](pyg).to(x.device), x, edges), LAYERS[name](nn, drop=0.4)
    ours.to(x.device).double().load_state_dict(conv.state_dict())
    fast, outs = gq.accelerate(conv, drop=0.4), []
    for one in (fast, ours):
        torch.manual_seed(1)
        outs.append(call(one, x, edges))
    assert torch.equal(*outs) and not torch.allclose(outs[0], call(fast, x, edges))
    assert_close(call(fast.eval(), x, edges), call(conv, x, edges))


def test_monte_carlo_samples_the_edge_dropout(model, x, edges):
    fast = gq.accelerate(model, drop=0.5).eval()
    assert nn.monte_carlo(fast, x, edges, samples=8).epistemic.max() > 1e-6
    assert_close(fast(x, edges), model.eval()(x, edges))


def test_monte_carlo_follows_edges_that_the_model_draws(x, edges):
    class Rewiring(Stack):
        def forward(self, x, edge_index):
            return super().forward(x, torch.randint_like(edge_index, NODES))

    model = Rewiring(pyg.SAGEConv(5, 3)).to(x.device).double()
    means = [nn.monte_carlo(one, x, edges, samples=300, seed=0) for one in (gq.accelerate(model), model)]
    assert_close(means[0].probs, means[1].probs, atol=0.03, rtol=0)


def test_torch_func_sees_through_it(model, x, edges):
    fast = gq.accelerate(model.eval())
    assert_close(
        *(
            torch.func.grad(lambda x, edges, one=one: one(x, edges).square().sum())(x, edges)
            for one in (fast, model)
        )
    )
    both = torch.stack([x, 2 * x])
    assert_close(torch.vmap(fast, (0, None))(both, edges), torch.stack([model(one, edges) for one in both]))
    assert_same_function(fast(x, edges), model(x, edges), x)  # nothing of a transform's was cached


def test_it_can_be_copied_and_pickled(model, x, edges):
    fast = gq.accelerate(model, drop=0.5).eval()
    expected = fast(x, edges)
    for twin in (copy.deepcopy(fast), pickle.loads(pickle.dumps(fast))):
        assert torch.equal(twin(x, edges), expected) and not passes_messages(twin(x, edges))
        assert not torch.allclose(twin.train()(x, edges), twin(x, edges))
        assert not {*map(id, twin.parameters())} & {*map(id, fast.parameters())}


@pytest.mark.slow
@pytest.mark.parametrize("model", ["gcn", "gatv2"], indirect=True)
def test_it_compiles_whole(model, x, edges):
    torch.compiler.reset()
    fast = gq.accelerate(model)
    compiled = torch.compile(fast, fullgraph=True, backend="aot_eager")
    for given in (edges, edges.flip(0)):
        outs, inputs = (compiled(x, given), fast(x, given)), [x, *model.parameters()]
        assert_close(*((out, torch.autograd.grad(out.square().sum(), inputs)) for out in outs))
    with pytest.raises(RuntimeError, match="must be in range"):
        compiled(x, edges + 2)


@pytest.mark.slow
def test_an_exported_program_takes_other_edges_and_weights(x, edges):
    model, edges = pyg.GCN(5, 4, 2).to(x.device).double(), edges.unique(dim=1)
    weights = torch.rand(edges.shape[1], dtype=torch.float64, device=x.device)
    program = torch.export.export(gq.accelerate(model), (x, edges, weights)).module()
    assert_close(program(x, edges.flip(0), 2 * weights), model(x, edges.flip(0), 2 * weights))
