"""The layers and ops under torch.func, torch.export and torch.compile."""

import pickle
from functools import partial

import pytest
import torch
from torch import func
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts
from torch.utils.flop_counter import FlopCounterMode

from graphuq import Graph, nn, ops

from ..ops.plain import NODES, messy_edges, randn, sparse_features

pytestmark = pytest.mark.filterwarnings("error:.*batching rule for graphuq")

LAYERS = {
    "gcn": lambda: nn.GCNConv(5, 4, drop=0.3),
    "gat": lambda: nn.GATConv(5, 2, 2, dropout=0.3),
    "gdc": lambda: nn.GDCConv(5, 4, in_blocks=2, learn="beta-bernoulli"),
    "sage": lambda: nn.SAGEConv(5, 4, drop=0.3),
    "max": lambda: nn.SAGEConv(5, 4, "max", drop=0.3),
    "gin": lambda: nn.GINConv(torch.nn.Linear(5, 4), train_eps=True, drop=0.3),
    "gatv2": lambda: nn.GATv2Conv(5, 2, 2, dropout=0.3, drop=0.2),
    "gcn2": lambda: nn.GCN2Conv(5, 0.1, 0.5, 1, drop=0.3),
    "appnp": lambda: nn.APPNP(2, 0.1, drop=0.3),
    "propagate": lambda: nn.Propagate(learn="bernoulli"),
}


class Model(torch.nn.Module):
    """It holds a graph that nothing has used yet."""

    def __init__(self, conv, edges, seed=1):
        super().__init__()
        self.lin, self.dropout, self.conv = torch.nn.Linear(5, 5), nn.Dropout(0.2), conv
        self.graph, self.seed = Graph(edges, NODES), seed

    def forward(self, x):
        x = self.dropout(self.lin(x), seed=self.seed)
        return self.conv(*[x] * (1 + isinstance(self.conv, nn.GCN2Conv)), self.graph, seed=self.seed)


@pytest.fixture(params=LAYERS)
def model(request, device):
    return Model(LAYERS[request.param](), messy_edges(device)).to(device).double()


@pytest.fixture
def x(device):
    return randn(NODES, 5, device=device).detach()


def loss_of(model):
    return lambda weights, x: func.functional_call(model, weights, x).square().sum()


def gradients(model, x):
    weights = dict(model.named_parameters())
    return dict(
        zip(weights, torch.autograd.grad(loss_of(model)(weights, x), [*weights.values()]), strict=True)
    )


def test_grad_and_a_graph_that_outlives_it(model, x):
    result = func.grad(loss_of(model))(dict(model.named_parameters()), x)
    assert_close(result, gradients(pickle.loads(pickle.dumps(model)), x))


def test_jacrev_and_vjp(model, x):
    jacobian, (out, pull_back) = func.jacrev(model)(x), func.vjp(model, x)
    assert_close(jacobian, torch.autograd.functional.jacobian(model, x))
    assert_close(pull_back(out)[0], torch.tensordot(out, jacobian))


@pytest.mark.parametrize("training", [False, True])
def test_vmap_inside_and_outside_grad(model, training, x):
    loss, weights, batch = (
        loss_of(model.train(training)),
        dict(model.named_parameters()),
        torch.stack([x, -x]),
    )
    each = torch.utils.data.default_collate([gradients(model, item) for item in batch])
    assert_close(func.vmap(func.grad(loss), (None, 0))(weights, batch), each)
    total = func.grad(lambda weights: func.vmap(loss, (None, 0))(weights, batch).sum())(weights)
    assert_close(total, {name: items.sum(0) for name, items in each.items()})


def test_vmap_over_an_ensemble(model, x):
    members = [{name: scale * own for name, own in model.named_parameters()} for scale in (1, 0.5)]
    losses = func.vmap(loss_of(model), (0, None))(torch.utils.data.default_collate(members), x)
    assert_close(losses, torch.stack([loss_of(model)(member, x) for member in members]))


def test_vmaps_randomness(model, x):
    model.seed = None
    assert torch.equal(*func.vmap(model, randomness="same")(torch.stack([x, x])))
    assert not torch.allclose(*func.vmap(model, randomness="different")(torch.stack([x, x])))


def test_a_second_derivative_is_right_or_refused(model, x, request):
    def loss(x):
        return model(x).square().sum()

    model.requires_grad_(False)
    if request.node.callspec.params["model"] not in ("gat", "gatv2", "max"):
        assert_close(func.jacrev(func.grad(loss))(x), torch.autograd.functional.hessian(loss, x))
    else:
        with pytest.raises(NotImplementedError, match="no second derivative"):
            func.jacrev(func.grad(loss))(x)


def test_per_sample_gradients_of_the_ops(x):
    graph, labels = Graph(messy_edges(x.device), NODES), torch.arange(NODES, device=x.device) % 5

    def loss(x, weights):
        z = ops.aggregate(Graph(graph.edge_index, NODES, weights).normalized(), x, drop=0.3, seed=1)
        z = ops.attend(graph, z.unsqueeze(1), x[:, :1], x[:, 1:2])[:, 0]
        return (ops.bayes_risk(z, labels) + ops.dirichlet_kl(z, x.exp()) + ops.teacher_kl(z, x)).sum()

    batch = torch.stack([x, -x]), torch.rand(2, graph.num_edges).to(x)
    leaves = [tensor.clone().requires_grad_() for tensor in batch]
    expected = torch.autograd.grad(sum(map(loss, *leaves)), leaves)
    assert_close(func.vmap(func.grad(loss, (0, 1)))(*batch), expected)
    assert_close(func.grad(lambda *batch: func.vmap(loss)(*batch).sum(), (0, 1))(*batch), expected)
    with pytest.raises(ValueError, match="weights of at least 0"):
        func.vmap(loss)(batch[0], -batch[1])
    with pytest.raises(NotImplementedError, match="no second derivative of the Dirichlet"):
        func.jacrev(func.grad(lambda z: ops.bayes_risk(z, labels).sum()))(x)
    with pytest.raises(NotImplementedError, match="forward-mode"):
        func.jvp(lambda x: ops.aggregate(graph, x), (x,), (x,))


def test_grad_with_sparse_features(device):
    conv, edges = nn.GCNConv(5, 4).to(device).double(), messy_edges(device)
    x, weights = sparse_features(NODES, 5, device), dict(conv.named_parameters())

    def gradient(x):
        return func.grad(lambda weights: func.functional_call(conv, weights, (x, edges)).sum())(weights)

    assert_close(gradient(x.to_sparse_csr()), gradient(x))


@pytest.mark.slow
def test_export_before_and_after_the_graphs_first_use(model, x):
    for _ in range(2):
        program, out = torch.export.export(model, (x,)), model(x)
        assert type(out) is torch.Tensor
        assert_close(program.module()(x), out)
    assert_close(pickle.loads(pickle.dumps(model))(x), out)


@pytest.mark.slow
def test_export_refuses_to_check_edges(x):
    with pytest.raises(NotImplementedError, match="a Graph to hold"):
        torch.export.export(nn.GCNConv(5, 4).to(x), (x, messy_edges(x.device)))


@pytest.mark.slow
def test_compile_takes_the_whole_model(model, x):
    torch.compiler.reset()
    out = torch.compile(model, fullgraph=True, backend="aot_eager")(x)
    assert_close(out, model(x))
    assert_close(
        torch.autograd.grad(out.square().sum(), [*model.parameters()]), (*gradients(model, x).values(),)
    )


@pytest.mark.slow
def test_compile_takes_dropout_on_sparse_features(device):
    conv, graph = nn.GCNConv(5, 4).to(device).double(), Graph(messy_edges(device), NODES)
    x, dropout = sparse_features(NODES, 5, device), nn.Dropout()

    def run(x):
        return conv(dropout(x, seed=1), graph)

    torch.compiler.reset()
    assert_close(torch.compile(run, backend="aot_eager")(x.to_sparse_csr()), run(x))


@pytest.mark.parametrize("layer", [nn.GCNConv, nn.GDCConv])
def test_checkpointing_with_a_listener(layer):
    conv, graph = layer(4, 4, drop=0.3), Graph(torch.randint(9, (2, 40)), 9)
    x = torch.randn(9, 4, requires_grad=True)

    def run(x):
        return conv(x.sin(), graph, seed=1).sin().sum()

    with FlopCounterMode(display=False):  # it hears the first run alone
        counted = checkpoint(run, x, use_reentrant=False)
    kept = partial(create_selective_checkpoint_contexts, [torch.ops.graphuq.aggregate.default])
    for loss in counted, checkpoint(run, x, use_reentrant=False, context_fn=kept):
        assert_close(torch.autograd.grad(loss, x), torch.autograd.grad(run(x), x))
