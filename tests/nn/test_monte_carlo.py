"""`monte_carlo`: its kinds of output, its seed and its warnings."""

import threading

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.nn import monte_carlo
from graphuq.nn.modes import seeded

from ..ops.plain import NODES, messy_edges

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Scripted(torch.nn.Module):
    """Returns the given samples in turn."""

    def __init__(self, samples):
        super().__init__()
        self.left = list(samples)

    def forward(self):
        return self.left.pop(0)


def reduced(samples, **options):
    return monte_carlo(Scripted(samples), samples=len(samples), **options)


def bits(probs):
    return -(torch.xlogy(probs, probs) + torch.xlogy(1 - probs, 1 - probs)) / torch.tensor(2.0).log()


def test_logits_log_probs_and_probs_agree(device):
    logits = 3 * torch.randn(12, 5, 4, device=device)
    logits[:, 0, 1:] = -torch.inf  # a probability of exactly 1
    result = reduced(logits)
    assert_close(result.probs, logits.softmax(2).mean(0))
    assert_close(vars(reduced(logits.log_softmax(2), output="log_probs")), vars(result))
    assert_close(vars(reduced(logits.softmax(2), output="probs")), vars(result))


def test_evidence_has_two_spellings():
    samples = torch.randn(3, 5, 4)
    expected = vars(gq.ops.dirichlet_uncertainty(samples))
    assert_close(vars(reduced(samples, output="evidence")), expected)
    assert_close(vars(reduced(samples, evidence=True)), expected)


@pytest.mark.parametrize("shape", [(), (7,), (7, 1), (4, 3, 2)])
def test_binary_outputs_are_independent(shape, device):
    logits = 3 * torch.randn(12, *shape, device=device)
    probs = logits.sigmoid()
    entropy, aleatoric = bits(probs.mean(0)), bits(probs).mean(0)
    expected = {"probs": probs.mean(0), "entropy": entropy, "aleatoric": aleatoric}
    assert_close(vars(reduced(logits, output="binary")), expected | {"epistemic": entropy - aleatoric})


def test_infinite_binary_logits_are_certain():
    result = reduced(torch.tensor([[torch.inf, torch.inf], [torch.inf, -torch.inf]]), output="binary")
    assert result.probs.tolist() == [1, 0.5] and result.epistemic.tolist() == [0, 1]


@pytest.mark.parametrize("shape", [(), (7,), (4, 3)])
def test_values_keep_a_small_variance_about_a_large_mean(shape, device):
    values = 1e9 + torch.randn(12, *shape, device=device, dtype=torch.float64)
    result = reduced(values, output="values")
    assert_close(vars(result), {"mean": values.mean(0), "epistemic": (values - 1e9).var(0, correction=0)})


class Mixed(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.conv = gq.nn.GCNConv(5, 3, drop=0.3)

    def forward(self, x, *, edges, scale=1.0):
        return scale * self.conv(torch.nn.functional.dropout(x, 0.3, self.training), edges)


@pytest.mark.parametrize("samples", [3, 40])
def test_a_seed_repeats_and_leaves_torchs_generator(samples, device):
    model, x, edges = Mixed().to(device), torch.randn(NODES, 5, device=device), messy_edges(device)

    def mean(seed, **keywords):
        return monte_carlo(
            model, x, edges=edges, samples=samples, seed=seed, output="values", **keywords
        ).mean

    state, first = torch.get_rng_state(), mean(1)
    assert torch.equal(torch.get_rng_state(), state)
    assert not torch.equal(mean(None), mean(None))
    assert torch.equal(mean(1), first) and not torch.equal(mean(1 + 2**32), first)
    assert_close(mean(1, scale=2.0), 2 * first)


def test_seeded_threads_take_turns():
    def draw(results):
        with seeded(1, torch.device("cpu")):
            results.append([torch.rand(()).item() for _ in range(2000)])

    state, results = torch.get_rng_state(), []
    threads = [threading.Thread(target=draw, args=(results,)) for _ in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert results[0] == results[1] == results[2] and torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("samples", [2, 40])
def test_a_model_with_nothing_random_is_warned_of(samples):
    model, x = torch.nn.Linear(5, 3), torch.randn(4, 5)
    with pytest.warns(UserWarning, match="every sample was the same") as caught:
        result = monte_carlo(model, x, samples=samples)
    assert caught[0].filename == __file__
    assert_close(result.probs, model(x).softmax(1))
    monte_carlo(model, x, samples=1)


def test_probabilities_taken_for_logits_are_warned_of():
    logits = torch.randn(2, 10, 3)
    with pytest.warns(UserWarning, match='pass output="probs"'):
        reduced(logits.softmax(2))
    with pytest.warns(UserWarning, match="omit the sigmoid"):
        reduced(logits.sigmoid(), output="binary")


@pytest.mark.parametrize(
    ("samples", "options", "error", "words"),
    [
        (torch.ones(2, 3, 2), {"output": "classes"}, ValueError, "output must be one of"),
        (torch.ones(2, 3, 2), {"output": "probs", "evidence": True}, ValueError, "contradicts"),
        (torch.ones(2, 3, 2), {"output": "probs"}, ValueError, "sum to 1"),
        (torch.ones(2, 3, 2), {"seed": 0.5}, TypeError, "seed must be an integer"),
        (torch.ones(2, 3), {}, ValueError, 'output="binary"'),
        (torch.ones(2, 3, 1), {}, ValueError, 'output="values"'),
        (torch.ones(2, 3, 2).long(), {}, TypeError, "dense floats"),
        ([(torch.ones(3, 2),)], {}, TypeError, "one tensor, not a tuple"),
        ([torch.ones(3), torch.ones(1)], {"output": "values"}, ValueError, r"\[3\] and then \[1\]"),
        (torch.tensor([[0, torch.nan]]), {"output": "values"}, ValueError, r"finite, but \[1\]"),
        (torch.tensor([[0, torch.nan]]), {"output": "binary"}, ValueError, "NaN"),
    ],
)
def test_misuse_is_named(samples, options, error, words):
    with pytest.raises(error, match=words):
        reduced(samples, **options)
