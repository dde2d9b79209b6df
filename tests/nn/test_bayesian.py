"""Learnt rates, their KL terms, ARM and Monte Carlo prediction."""

import copy
import itertools

import pytest
import scipy
import torch
import torch_geometric.nn as pyg
from torch.distributions import Bernoulli, Beta, Kumaraswamy, kl_divergence
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils.checkpoint import checkpoint

from graphuq import Graph, nn, ops
from graphuq.core.keys import as_key
from graphuq.nn.gdc import SHARES
from graphuq.ops.masks import draw_sum
from graphuq_kernels import reference

from ..ops.plain import NODES, messy_edges

# A two-way pair with a parallel edge, a one-way edge, a loop, and a node whose only edge out is a loop.
TINY = [(0, 1), (0, 1), (1, 0), (1, 2), (0, 0), (2, 2)]
DRAW_OF = {
    "edge": lambda s, t: (s, t),
    "pair": lambda s, t: (min(s, t), max(s, t)),
    "source": lambda s, t: (s, s),
}


def distinct_draws(share, keep_loops):
    return sorted({DRAW_OF[share](s, t) for s, t in TINY if not (keep_loops and s == t)})


def kumaraswamy_layer(a, b, **options):
    conv = nn.GDCConv(1, 1, learn="beta-bernoulli", bias=False, **options).double()
    conv.rate.log_shapes.data.copy_(torch.tensor([a, b], dtype=torch.float64).log())
    return conv


@pytest.mark.parametrize(("a", "b", "prior"), [(1, 1, 0.8), (3, 2, 0.8), (0.7, 5, 2.5), (0.8, 1, 0.8)])
def test_the_kumaraswamy_kl_and_mean_equal_quadrature(a, b, prior):
    posterior = Kumaraswamy(*torch.tensor([a, b], dtype=torch.float64))
    beta = Beta(*torch.tensor([prior, 1], dtype=torch.float64))

    def mean_of(function):
        def integrand(keep):
            keep = torch.tensor(keep, dtype=torch.float64)
            return (posterior.log_prob(keep).exp() * function(keep)).item()

        return pytest.approx(scipy.integrate.quad(integrand, 0, 1, epsabs=1e-7)[0], abs=1e-6)

    conv = kumaraswamy_layer(a, b, prior=prior)
    assert nn.kl_divergence(conv).item() == mean_of(
        lambda keep: posterior.log_prob(keep) - beta.log_prob(keep)
    )
    assert conv.drop_rate().item() == mean_of(lambda keep: 1 - keep)


def test_kl_divergence_sums_over_the_learnt_layers(device):
    layers = [nn.GDCConv(2, 2, drop=drop, learn="bernoulli", prior=0.6) for drop in (0.1, 0.7)]
    model = torch.nn.Sequential(layers[0], nn.GDCConv(2, 2), torch.nn.Sequential(layers[1])).to(device)
    expected = kl_divergence(Bernoulli(torch.tensor([0.9, 0.3])), Bernoulli(torch.tensor(0.6))).sum()
    assert_close(nn.kl_divergence(model).cpu(), expected)
    assert nn.kl_divergence(model[1]) == 0


@pytest.mark.parametrize("learn", [None, "bernoulli", "beta-bernoulli"])
def test_a_rate_starts_at_drop(learn):
    assert nn.GDCConv(2, 2, drop=0.2, learn=learn).drop_rate().item() == pytest.approx(0.2)


def test_a_rates_terms_have_every_kind_of_derivative(device):
    layer, fired = kumaraswamy_layer(3, 0.6).to(device), []
    shapes = layer.rate.log_shapes

    def terms(log_shapes, drawn=True):
        layer.rate._parameters["log_shapes"] = log_shapes
        return layer.rate.kl() + layer.drop_rate() + (drawn and layer.rate.sample_logit(as_key(1, device)))

    assert torch.autograd.gradcheck(terms, shapes)
    assert torch.autograd.gradcheck(terms, (shapes, False), check_forward_ad=True)
    assert torch.autograd.gradgradcheck(terms, shapes)
    shapes.register_hook(fired.append)
    (gradient,) = torch.autograd.grad(terms(shapes), shapes, create_graph=True)
    assert len(fired) == 1
    assert_close(torch.func.grad(terms)(shapes.detach()), gradient)


def test_sampled_rates_follow_kumaraswamy(device):
    rate = kumaraswamy_layer(3, 0.6).to(device).rate
    keeps = [rate.sample_logit(as_key(seed, device)).sigmoid().item() for seed in range(1000)]
    assert scipy.stats.kstest(keeps, lambda keep: 1 - (1 - keep**3) ** 0.6).pvalue > 0.01


@pytest.mark.parametrize("keep_loops", [False, True])
@pytest.mark.parametrize("share", SHARES)
def test_arm_counts_each_distinct_draw_once(share, keep_loops, device):
    mask = as_key(1, device).mask(0.5, blocks=3, share=SHARES[share], keep_loops=keep_loops)
    expected = reference.draw_sum(*torch.tensor(distinct_draws(share, keep_loops), device=device).t(), mask)
    assert draw_sum(Graph(torch.tensor(TINY, device=device).t()).adjacency.pattern, mask) == expected


def tiny_loss(out):
    return (out.sum() + 0.3 * out[1] * out[2]).sum()


def enumerated_loss(keep, share, keep_loops):
    """The mean of `tiny_loss` over every mask, at each keep rate given."""
    draws, total = distinct_draws(share, keep_loops), 0
    for bits in itertools.product((0, 1), repeat=len(draws)):
        kept, out = dict(zip(draws, bits, strict=True)), torch.zeros(3, dtype=torch.float64)
        for s, t in TINY:
            out[t] += 1 if keep_loops and s == t else kept[DRAW_OF[share](s, t)]
        total += tiny_loss(out) * keep ** sum(bits) * (1 - keep) ** (len(draws) - sum(bits))
    return total.mean()


def assert_arm_is_unbiased(conv, exact_loss, steps):
    torch.nn.init.ones_(conv.lin.weight)
    graph, x = Graph(torch.tensor(TINY).t()), torch.ones(3, 1, dtype=torch.float64)
    (rate,) = conv.rate.parameters()
    losses = (nn.arm_loss(conv, lambda: tiny_loss(conv(x, graph))) for _ in range(steps))
    estimates = torch.stack([torch.autograd.grad(loss, rate)[0] for loss in losses])
    (exact,), error = torch.autograd.grad(exact_loss, rate), estimates.std(0) / steps**0.5
    assert (error < 0.08 * exact.abs()).all(), "too noisy to show a bias"
    assert ((estimates.mean(0) - exact).abs() < 3.5 * error).all()


@pytest.mark.parametrize("keep_loops", [False, True])
@pytest.mark.parametrize("share", SHARES)
def test_arms_mean_is_the_enumerated_gradient(share, keep_loops):
    options = {"share": share, "keep_self_loops": keep_loops, "normalize": None, "add_self_loops": False}
    conv = nn.GDCConv(1, 1, drop=0.35, learn="bernoulli", bias=False, **options).double()
    assert_arm_is_unbiased(conv, enumerated_loss(conv.rate.keep_logit.sigmoid(), share, keep_loops), 500)


def test_arms_gradient_reaches_both_kumaraswamy_shapes():
    conv = kumaraswamy_layer(3, 2, share="pair", keep_self_loops=True, normalize=None, add_self_loops=False)
    (a, b), u = conv.rate.log_shapes.exp(), (torch.arange(2000) + 0.5) / 2000
    assert_arm_is_unbiased(conv, enumerated_loss((1 - u ** (1 / b)) ** (1 / a), "pair", True), 800)


class UsersModel(torch.nn.Module):
    """Our layer among PyG's and torch's."""

    def __init__(self):
        super().__init__()
        self.first, self.last = nn.GDCConv(5, 8, learn="beta-bernoulli", in_blocks=2), pyg.SAGEConv(8, 3)
        self.norm = pyg.BatchNorm(8)
        self.dropped = []

    def forward(self, x, edge_index):
        hidden = torch.nn.functional.dropout(self.norm(self.first(x, edge_index)), 0.5, self.training)
        self.dropped.append(hidden == 0)
        return self.last(hidden, edge_index)


@pytest.fixture
def user(device):
    return UsersModel().to(device), torch.randn(NODES, 5, device=device), messy_edges(device)


def test_arms_passes_share_other_draws_and_update_batch_norm_once(user):
    model, x, edges = user
    twin = copy.deepcopy(model)
    torch.manual_seed(1)
    loss = nn.arm_loss(model, lambda: model(x, edges).square().mean())
    assert torch.equal(*model.dropped)

    twin.first.sampling = True  # one plain pass under hard masks
    torch.manual_seed(1)
    expected = twin(x, edges).square().mean()
    assert_close(loss, expected)
    assert_close(model.state_dict(), twin.state_dict())
    loss.backward()
    assert_close(model.first.lin.weight.grad, torch.autograd.grad(expected, twin.first.lin.weight)[0])
    assert model.first.rate.log_shapes.grad.all()


def test_two_arm_losses_can_share_a_backward_pass(user):
    model, x, edges = user
    sum(nn.arm_loss(model, lambda: model(x, edges).square().mean()) for _ in range(2)).backward()
    assert model.norm.module.num_batches_tracked == 2
    assert not torch.equal(model.dropped[0], model.dropped[2])


def test_misuse_of_arm_is_named(user):
    model, x, edges = user
    with pytest.raises(ValueError, match="whose rate is learnt"):
        nn.arm_loss(model.last, lambda: model(x, edges).sum())
    with pytest.raises(ValueError, match="must return a scalar"):
        nn.arm_loss(model, lambda: model(x, edges))
    with pytest.raises(TypeError, match="must return a tensor"):
        nn.arm_loss(model, lambda: model(x, edges).sum().item())
    with pytest.raises(ValueError, match="training mode"):
        nn.arm_loss(model.eval(), lambda: model(x, edges).sum())


@pytest.mark.parametrize("evidence", [False, True])
def test_monte_carlo_draws_masks_and_dropout_under_frozen_batch_norm(user, evidence):
    model, x, edges = user
    twin, accumulator = copy.deepcopy(model), ops.UncertaintyAccumulator(softmax=not evidence)
    torch.manual_seed(1)
    result = nn.monte_carlo(model.eval(), x, edges, samples=4, evidence=evidence)

    twin.norm.eval()
    twin.first.sampling = True
    torch.manual_seed(1)
    accumulator.update(torch.stack([twin(x, edges) for _ in range(4)]))
    assert_close(vars(result), vars(accumulator.result()))
    assert not torch.equal(*model.dropped[:2])


def test_monte_carlo_leaves_modes_and_buffers_even_after_an_error(user):
    model, x, edges = user
    torch.nn.utils.parametrizations.spectral_norm(model.first.lin)  # its buffers move in training mode
    torch.nn.init.normal_(model.first.lin.parametrizations.weight.original)
    model.last.eval()
    modes, state = [module.training for module in model.modules()], copy.deepcopy(model.state_dict())
    nn.monte_carlo(model, x, edges, samples=2)
    with pytest.raises(ValueError, match="features"):
        nn.monte_carlo(model, x[:, :2], edges)
    assert [module.training for module in model.modules()] == modes and not model.first.sampling
    assert_close(model.state_dict(), state, atol=0, rtol=0)


def test_attention_has_its_own_dropout_under_monte_carlo(device):
    conv = nn.GATConv(5, 3, dropout=0.6, sampling_dropout=0).to(device)
    x, edges = torch.randn(NODES, 5, device=device), messy_edges(device)
    with pytest.warns(UserWarning, match="every sample was the same"):
        result = nn.monte_carlo(conv, x, edges, samples=2)
    assert_close(result.probs, conv.eval()(x, edges).softmax(1))


class NoHostReads(TorchDispatchMode):
    def __torch_dispatch__(self, operator, types, arguments=(), keywords=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operator.tags)
        assert not waits, f"{operator} makes the host wait"
        return operator(*arguments, **keywords or {})


@pytest.mark.parametrize("learn", ["bernoulli", "beta-bernoulli"])
def test_a_learnt_rate_never_reaches_the_host(learn, device):
    conv, graph = nn.GDCConv(5, 4, learn=learn, in_blocks=2).to(device), Graph(messy_edges(device), NODES)
    x = torch.randn(NODES, 5, device=device)

    def step():
        loss = conv(x, graph).sum() + nn.arm_loss(conv, lambda: conv(x, graph).sum())
        (loss + nn.kl_divergence(conv)).backward()

    step()  # fills the graph's caches
    with NoHostReads():
        step()
        with pytest.raises(AssertionError, match="makes the host wait"):
            conv.drop_rate().item()


def test_arm_refuses_checkpointing():
    conv, x = nn.GDCConv(2, 2, learn="bernoulli"), torch.ones(3, 2, requires_grad=True)
    graph = Graph(torch.tensor(TINY).t())
    with pytest.raises(ValueError, match="checkpointing"):
        nn.arm_loss(conv, lambda: checkpoint(conv, x, graph, use_reentrant=True).sum())
