"""The `Dropout` layer, and what other code can do with its result."""

import copy
import gc
import pickle
import weakref

import pytest
import torch
import torch_geometric.nn as pyg
from torch.testing import assert_close

import graphuq as gq
from graphuq.nn import Dropout
from graphuq.ops import features

from ..ops.plain import NODES, messy_edges

LAYOUTS = [torch.sparse_csr, torch.sparse_coo, torch.sparse_csc]


@pytest.fixture
def x(device):
    return torch.randn(NODES, 12, device=device).double() * (torch.rand(NODES, 12, device=device) < 0.3)


@pytest.mark.parametrize("shape", [(20000,), (200, 100), (50, 8, 50)])
def test_it_drops_p_of_the_entries_and_of_the_gradient(shape, device):
    x = torch.ones(shape, device=device, requires_grad=True)
    out = Dropout(0.2)(x)
    assert out.shape == shape and out.unique().tolist() == [0, 1.25]
    assert (out == 0).float().mean().item() == pytest.approx(0.2, abs=0.01)
    assert torch.equal(torch.autograd.grad(out.relu_().sum(), x)[0], out)


def test_the_edge_cases_are_torchs(x):
    assert Dropout(0.5).eval()(x) is x and Dropout(0)(x) is x
    assert not Dropout(1)(x).any()
    for shape in [(), (0,), (0, 3), (3, 0, 2)]:
        assert Dropout()(x.new_ones(shape)).shape == shape


def test_a_seed_or_torchs_generator_governs(x):
    dropout = Dropout()
    assert torch.equal(dropout(x, seed=1), dropout(x, seed=1))
    assert not torch.equal(dropout(x), dropout(x))
    torch.manual_seed(0)
    first = dropout(x)
    torch.manual_seed(0)
    assert torch.equal(dropout(x), first)


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="p must be a probability"):
        Dropout(1.5)
    with pytest.raises(TypeError, match="floating point"):
        Dropout()(torch.ones(2, 2, dtype=torch.int64))
    with pytest.raises(TypeError, match=r"torch\.Tensor"):
        Dropout()([1.0])
    with pytest.raises(ValueError, match=r"\[nodes, features\]"):
        Dropout()(torch.ones(2, 2, 2).to_sparse())
    with pytest.raises(RuntimeError, match="shapes cannot be multiplied"):
        torch.nn.Linear(3, 2)(Dropout()(torch.eye(2).to_sparse()))


USES = {
    "arithmetic": lambda x: 2 * x + x,
    "in a list": lambda x: torch.cat([x, x], dim=1),
    "by keyword": lambda x: torch.mul(input=x, other=x),
    "indexing": lambda x: x[1:3, ::2],
    "in place": lambda x: (x.add_(1), x.unsqueeze_(0), x * len(x))[2],
    "numpy": lambda x: torch.from_numpy(x.cpu().numpy()),
    "copies": lambda x: pickle.loads(pickle.dumps(x)) + copy.deepcopy(x),
    "dropout again": lambda x: Dropout()(x, seed=2),
    "an op of ours": lambda x: gq.ops.aggregate(torch.tensor([[0, 1], [1, 2]], device=x.device), x),
}


@pytest.mark.parametrize("use", USES)
def test_a_sparse_input_gives_what_a_dense_one_does(use, x):
    for layout in LAYOUTS:
        for dropout in (Dropout(), Dropout().eval()):
            result = USES[use](dropout(x.to_sparse(layout=layout), seed=1))
            assert_close(result, USES[use](dropout(x.clone(), seed=1)))


@pytest.mark.parametrize(
    ("layer", "is_written"),
    [
        (gq.nn.GCNConv, False),
        (gq.nn.GATConv, False),
        (torch.nn.Linear, False),
        (pyg.GCNConv, False),
        (pyg.SAGEConv, True),
    ],
)
def test_layers_train_on_it(layer, is_written, x):
    module, edges = layer(12, 3).to(x), () if layer is torch.nn.Linear else (messy_edges(x.device),)

    def step(dropped):
        out = module(dropped, *edges)
        return out, torch.autograd.grad(out.square().sum(), list(module.parameters()))

    dropped = Dropout()(x.to_sparse_csr(), seed=1)
    assert_close(step(dropped), step(Dropout()(x, seed=1)))
    assert isinstance(dropped.features, torch.Tensor) == is_written


def test_gradients_reach_a_sparse_input(x):
    sparse = x.to_sparse().requires_grad_()
    Dropout()(sparse, seed=1).sum().backward()
    assert_close(sparse.grad.to_dense(), Dropout()((x != 0).double(), seed=1))


def test_a_sparse_input_is_regrouped_once_but_never_goes_stale(x):
    dropout, sparse = Dropout(), x.to_sparse_csr()
    with torch.inference_mode():
        before = dropout(sparse, seed=1)
    assert dropout(sparse).features.entries is before.features.entries
    torch.nn.Linear(12, 2).to(x)(dropout(sparse)).sum().backward()
    sparse.values().data.mul_(3)  # which no version counter sees
    assert_close(dropout(sparse, seed=1) + 0, dropout(3 * x, seed=1))
    assert_close(before + 0, dropout(x, seed=1))

    entries = weakref.ref(features._REGROUPED[sparse][-1])
    del sparse
    gc.collect()
    assert entries() is None


def test_it_takes_coras_features(data_folder):
    x = gq.load("cora").x
    kept = Dropout(0.5)(x, seed=0).count_nonzero() / len(x.values())
    assert x.layout == torch.sparse_csr and kept.item() == pytest.approx(0.5, abs=0.01)
