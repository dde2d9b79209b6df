import pytest
import torch
from torch.autograd import gradcheck, gradgradcheck
from torch.testing import assert_close

from graphuq import nn
from graphuq.core.keys import as_key
from graphuq.ops.features import DenseFeatures, as_features, densified, dropout, linear
from graphuq_kernels.spec import ELU, IDENTITY, RELU

from .plain import NODES, assert_same_function, messy_graph, randn, sparse_features

ACTIVATIONS = {IDENTITY: torch.clone, RELU: torch.relu, ELU: torch.nn.functional.elu}
each_activation = pytest.mark.parametrize("activation", ACTIVATIONS)


def dropped_out(x, *options, **more):
    return densified(dropout(x, *options, **more), x.dtype)


@each_activation
def test_dropout_zeroes_a_share_and_rescales_the_rest(activation, device):
    x, key = randn(100, 100, device=device), as_key(1, device)
    kept = dropped_out(torch.ones_like(x), 0.3, key) != 0
    assert kept.float().mean().item() == pytest.approx(0.7, abs=4 * (0.21 / 10000) ** 0.5)
    assert_same_function(dropped_out(x, 0.3, key, activation), ACTIVATIONS[activation](x) * kept / 0.7, x)


def test_dropout_has_two_derivatives(device):
    def function(x):
        return dropped_out(x, 0.3, as_key(1, device)._replace(samples=2), RELU) ** 2

    assert gradcheck(function, randn(3, 3, device=device))
    assert gradgradcheck(function, randn(3, 3, device=device))


@each_activation
@pytest.mark.parametrize("drop", [None, 0.3])
def test_the_fused_product_has_two_derivatives(drop, activation, device):
    def function(x, weight):
        return linear(
            DenseFeatures(x, drop and as_key(1, device).mask(drop, rescale=True), activation), weight
        )

    inputs = randn(4, 3, device=device), randn(2, 3, device=device)
    assert gradcheck(function, inputs)
    assert gradgradcheck(function, inputs)


def test_a_tall_matrix_times_a_narrow_weight_equals_torchs():
    x, weight = (randn(*shape, dtype=torch.float32) for shape in ((1500, 40), (9, 40)))
    out, exact = linear(x, weight), x.double() @ weight.double().t()
    grad = torch.randn_like(out)
    results = [(one, *torch.autograd.grad(one, (x, weight), grad.to(one))) for one in (out, exact)]
    assert_close(*results, check_dtype=False, rtol=1e-5, atol=1e-4)
    with torch.autocast("cpu"):
        assert linear(x, weight).dtype == torch.bfloat16


@pytest.mark.parametrize("layout", [torch.sparse_csr, torch.sparse_coo, torch.sparse_csc])
def test_sparse_features_lose_the_same_entries_as_dense_ones(layout, device):
    x, weight, key = sparse_features(NODES, 9, device), randn(4, 9, device=device), as_key(1, device)
    dropped = dropout(as_features(x.to_sparse(layout=layout)), 0.5, key)
    assert_close(densified(dropped, x.dtype), dropped_out(x, 0.5, key))
    assert_same_function(linear(dropped, weight), dropped_out(x, 0.5, key) @ weight.t(), weight)


@pytest.mark.parametrize("sparse", [True, False])
def test_many_samples_in_a_call_equal_one_at_a_time(sparse, device):
    x, graph = sparse_features(NODES, 9, device), messy_graph(device)
    x, conv = as_features(x.to_sparse_csr() if sparse else x), nn.GCNConv(9, 4, drop=0.3).to(device).double()

    def run(**place):
        key = as_key(1, device)._replace(**place)
        return conv(dropout(x, 0.5, key.child(0)), graph, seed=key.child(1))

    apart = torch.stack([run(first_sample=sample) for sample in range(3, 8)], dim=1)
    assert not torch.allclose(apart[:, 0], apart[:, 1])
    assert_same_function(run(first_sample=3, samples=5), apart, conv.lin.weight)


def test_children_of_a_key_have_streams_of_their_own():
    generation, streams = [as_key(0, torch.device("cpu"))], [0]
    for children in (3, 500, 8):
        generation = [key.child(index) for key in generation for index in range(children)]
        streams += [key.stream for key in generation]
    assert len(set(streams)) == len(streams)


def test_an_index_on_the_device_draws_as_its_value(device):
    key, x = as_key(3, device).child(1), randn(30, 20, device=device)
    for epoch in (0, 7, 10**6):
        one, other = (key.child(index).child(5).child(0) for index in (epoch, key.seed.new_tensor(epoch)))
        assert torch.equal(dropped_out(x, 0.5, one), dropped_out(x, 0.5, other))


def test_entries_outside_a_sparse_matrix_are_named():
    x = torch.sparse_csr_tensor([0, 1, 2], [0, 7], [1.0, 1.0], (2, 3), check_invariants=False)
    with pytest.raises(ValueError, match=r"one is at \[1, 7\]"):
        as_features(x)
    with pytest.raises(ValueError, match=r"must be \[nodes, features\]"):
        as_features(torch.ones(2, 2, 2).to_sparse())
