import math
from fractions import Fraction

import pytest
import torch
from scipy.optimize import minimize_scalar

from graphuq.calibration import (
    brier,
    conformal_intervals,
    conformal_scores,
    conformal_sets,
    conformal_threshold,
    ece,
    fit_temperature,
    nll,
)


def calibrated(count, classes=5):
    """Generated logits, with labels drawn from their softmax."""
    logits = 2 * torch.randn(count, classes)
    return logits, torch.multinomial(logits.softmax(1), 1)[:, 0]


@pytest.mark.parametrize("truth", [0.1, 1.0, 8.0])
def test_temperature_is_recovered(truth, device):
    logits, labels = calibrated(5000)
    scaled = logits * truth
    fitted = fit_temperature(scaled.to(device), labels)
    likeliest = minimize_scalar(
        lambda t: torch.nn.functional.cross_entropy(scaled.double() / t, labels).item(), bounds=(0.01, 100)
    )
    assert fitted == pytest.approx(likeliest.x, rel=0.01)
    assert fitted == pytest.approx(truth, rel=0.05)
    assert ece((scaled / fitted).softmax(1), labels) < 0.03


@pytest.mark.parametrize("count", [1, 3, 30, 3000])
def test_nodes_that_are_all_right_earn_confidence_only_in_numbers(count):
    logits = torch.tensor([[1.0, 0.0]]).expand(count, 2)
    temperature = fit_temperature(logits, [0] * count)
    doubt = 1 / (1 + math.exp(1 / temperature))
    assert temperature < 1
    assert 0.2 / count < doubt < 1 / count


def test_temperature_at_the_extremes():
    logits = torch.tensor([[1e30, 0.0], [0.0, 1e30]])
    assert fit_temperature(logits, [1, 0]) == pytest.approx(100)
    assert fit_temperature(logits, [0, 1]) == 1
    assert fit_temperature(torch.zeros(4, 3), [0, 1, 2, 0]) == 1
    assert fit_temperature(torch.zeros(0, 3), []) == 1


def test_probabilities_of_zero_do_not_sway_the_temperature():
    logits, labels = calibrated(50)
    padded = torch.nn.functional.pad(logits, (0, 1), value=-math.inf)
    hopeless = torch.cat([padded, padded[:1]]), [*labels.tolist(), 5]
    assert fit_temperature(*hopeless) == pytest.approx(fit_temperature(logits, labels))


def test_measures_of_a_worked_example(device):
    probs = torch.tensor([[1.0, 0.0], [0.8, 0.2], [0.4, 0.6], [0.25, 0.75]], device=device)
    labels = [0, 1, 1, 1]
    assert ece(probs, labels, bins=4) == pytest.approx((abs(0.5 - 0.9) + abs(1 - 0.675)) / 2)
    assert brier(probs, labels) == pytest.approx(2 * (0.64 + 0.16 + 0.0625) / 4)
    assert nll(probs, labels) == pytest.approx(-math.log(0.2 * 0.6 * 0.75) / 4)
    assert nll(probs[:1], [1]) == pytest.approx(126 * math.log(2))


def test_aps_is_the_likelier_mass_plus_one_uniform_share(device):
    probs = torch.tensor([[0.125, 0.5, 0.125, 0.25]], device=device).expand(2000, 4)
    shares = (conformal_scores(probs, seed=1) - probs.new_tensor([0.75, 0, 0.875, 0.5])) / probs
    torch.testing.assert_close(shares, shares[:, :1].expand(-1, 4))
    assert (shares[:, 0].cpu().sort().values - torch.linspace(0, 1, 2000)).abs().max() < 0.04


def test_daps_moves_halfway_to_the_neighbours():
    probs = torch.randn(3, 4).softmax(1)
    aps = conformal_scores(probs, seed=0)
    daps = conformal_scores(probs, torch.tensor([[0, 1], [2, 2]]), seed=0)
    torch.testing.assert_close(daps, torch.stack([aps[0], aps[1], aps[2] / 2 + (aps[0] + aps[1]) / 4]))


def test_seeds_govern_the_draws():
    probs = torch.randn(9, 3).softmax(1)
    state = torch.get_rng_state()
    assert torch.equal(conformal_scores(probs, seed=1), conformal_scores(probs, seed=1))
    assert not torch.equal(conformal_scores(probs, seed=1), conformal_scores(probs, seed=2))
    assert torch.equal(state, torch.get_rng_state())
    first, second = conformal_scores(probs), conformal_scores(probs)
    torch.set_rng_state(state)
    assert torch.equal(conformal_scores(probs), first)
    assert not torch.equal(first, second)


@pytest.mark.parametrize("exact", ["9/10", "95/100", "7/100", "55/100", "5/6", "3/10"])
def test_the_rank_is_exact(exact):
    exact = Fraction(exact)
    for count in range(220):
        rank = math.ceil((count + 1) * exact)
        scores = torch.randperm(count) + 1.0
        for coverage in float(exact), 1 - float(1 - exact):
            assert conformal_threshold(scores, coverage) == (rank if rank <= count else math.inf)


def mean_coverage(probs, labels, count, graph=None, splits=200):
    covered = []
    for seed in range(splits):
        nodes, rest = torch.randperm(len(probs)).tensor_split([count])
        sets = conformal_sets(probs, nodes, labels[nodes], graph=graph, seed=seed)
        covered.append(sets[rest, labels[rest]].double().mean())
    covered = torch.stack(covered)
    return covered.mean().item(), covered.std().item() / math.sqrt(splits)


@pytest.mark.parametrize("count", [9, 14, 99])
@pytest.mark.parametrize("kind", ["overconfident", "daps", "tied"])
def test_mean_coverage_is_what_theory_says(kind, count):
    logits, labels = calibrated(300)
    probs = (logits * (0 if kind == "tied" else 3)).softmax(1)
    graph = torch.randint(300, (2, 900)) if kind == "daps" else None
    mean, error = mean_coverage(probs, labels, count, graph)
    assert mean == pytest.approx(math.ceil(9 * (count + 1) / 10) / (count + 1), abs=4 * error)


def votes(count, classes):
    """Generated one-hot rows of which 85% are right, and the labels."""
    labels = torch.randint(classes, (count,))
    wrong = (labels + torch.randint(1, classes, (count,))) % classes
    return torch.eye(classes)[labels.where(torch.arange(count) < 0.85 * count, wrong)], labels


WITHOUT_MASS = {
    "one-hot": lambda hot: hot,
    "two votes": lambda hot: (hot + hot.roll(1, 1)) / 2,
    "saturated": lambda hot: (60 * hot).softmax(1),
    "half": lambda hot: (20 * hot).softmax(1).half(),
}


@pytest.mark.parametrize("kind", WITHOUT_MASS)
@pytest.mark.parametrize("daps", [False, True])
def test_classes_without_mass_leave_the_coverage_as_theory_says(kind, daps):
    hot, labels = votes(300, 10)
    graph = torch.randint(300, (2, 30)) if daps else None
    mean, error = mean_coverage(WITHOUT_MASS[kind](hot), labels, 99, graph, splits=100)
    assert mean == pytest.approx(0.9, abs=4 * error)


@pytest.mark.parametrize("classes", [2, 7, 1000])
def test_votes_give_sets_that_hold_the_vote_and_are_not_full(classes, device):
    hot, labels = votes(2000, classes)
    nodes, rest = torch.randperm(2000).chunk(2)
    sets = conformal_sets(hot.to(device), nodes, labels[nodes], seed=0).cpu()
    assert sets[rest, labels[rest]].double().mean() == pytest.approx(0.9, abs=0.04)
    assert sets[hot == 1].all() and sets.sum(1).double().mean() < 1 + 0.6 * (classes - 1)


def test_no_score_exceeds_plain_aps_so_saved_thresholds_stay_valid():
    probs = (torch.logspace(-1, 2, 500)[:, None] * torch.randn(500, 6)).softmax(1).sort(1, descending=True)[0]
    share = 1 - 2 * conformal_scores(torch.full((500, 2), 0.5), seed=0)[:, :1]
    mass = probs.double().cumsum(1)
    plain, scores = (mass - share * probs) / mass[:, -1:], conformal_scores(probs, seed=0)
    torch.testing.assert_close(scores, plain, rtol=0, atol=1e-11)
    assert (scores <= plain + 1e-15).all()


@pytest.mark.parametrize("count", [0, 1, 8])
def test_too_few_calibration_nodes_give_full_sets(count, device):
    logits, labels = calibrated(20)
    for graph in (None, torch.randint(20, (2, 40), device=device)):
        with pytest.warns(UserWarning, match=f"{count} calibration nodes are too few"):
            sets = conformal_sets(
                logits.softmax(1).to(device), torch.arange(20) < count, labels[:count], graph=graph
            )
        assert sets.all()


def inside(bounds, y):
    return (bounds[0] <= y) & (y <= bounds[1])


@pytest.mark.parametrize(
    ("count", "coverage", "rank"), [(9, 0.9, 9), (19, 0.9, 18), (20, 0.9, 19), (99, 0.07, 7)]
)
def test_an_interval_reaches_the_finite_sample_quantile_of_the_errors(count, coverage, rank, device):
    prediction = torch.arange(count + 1.0, device=device)
    errors = (torch.randperm(count) + 1) * (-1) ** torch.arange(count)
    targets = torch.arange(count) + errors  # integers, and on the CPU
    for nodes in (range(count), torch.arange(count + 1) < count):
        bounds = conformal_intervals(prediction, nodes, targets, coverage)
        torch.testing.assert_close(bounds, (prediction - rank, prediction + rank))


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("scaled", [False, True])
def test_leaving_each_node_out_in_turn_covers_exactly_the_promised_share(scaled, dtype):
    prediction, scale = torch.randn(40).to(dtype), 0.1 + torch.rand(40) if scaled else None
    y = torch.randn(40).exp()  # nothing like the prediction
    others = ~torch.eye(40, dtype=torch.bool)
    held = [inside(conformal_intervals(prediction, row, y[row], scale=scale), y)[~row] for row in others]
    assert sum(held) == 36


def test_a_scale_gives_noisy_and_quiet_nodes_the_same_coverage():
    prediction, noise = torch.randn(8000, requires_grad=True), torch.tensor([0.1, 3.0]).repeat(4000)
    y, nodes = prediction.detach() + noise * torch.randn(8000), torch.arange(8000) < 4000
    plain, scaled = (conformal_intervals(prediction, nodes, y[nodes], scale=one) for one in (None, noise))
    quiet, noisy = inside(plain, y)[~nodes].view(-1, 2).float().mean(0).tolist()
    assert quiet == 1 and noisy == pytest.approx(0.8, abs=0.04)
    assert inside(scaled, y)[~nodes].view(-1, 2).float().mean(0).tolist() == pytest.approx(
        [0.9] * 2, abs=0.03
    )
    assert not scaled[0].requires_grad


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("target_dtype", [torch.float32, torch.float64])
def test_rounding_leaves_no_tied_target_outside(dtype, target_dtype):
    for _ in range(100):
        prediction, scale = torch.randn(1, dtype=dtype).expand(9), torch.rand(1, dtype=dtype).expand(9) + 0.1
        y = torch.randn(1, dtype=target_dtype).expand(9)
        assert inside(conformal_intervals(prediction, range(9), y, scale=scale), y).all()


@pytest.mark.parametrize("count", [0, 1, 8])
def test_too_few_calibration_nodes_give_infinite_intervals(count, device):
    prediction = torch.randn(20, device=device)
    with pytest.warns(UserWarning, match=f"{count} calibration nodes are too few.*infinite") as caught:
        lower, upper = conformal_intervals(prediction, list(range(count)), [1.0] * count)
    assert lower.isneginf().all() and upper.isposinf().all() and caught[0].filename == __file__


HALVES, ONES = torch.full((3, 2), 0.5), torch.ones(3)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: conformal_sets(HALVES, [0, 1], [0, 2]), ValueError, "unseen classes void"),
        (lambda: conformal_sets(HALVES, [0], [-1]), ValueError, "need known labels"),
        (lambda: conformal_sets(HALVES, [-1], [0]), ValueError, "nodes must be from 0 to 2"),
        (lambda: conformal_sets(HALVES, [True], [0]), ValueError, "mask of nodes"),
        (lambda: conformal_sets(HALVES, [0], [0], coverage=90), ValueError, "coverage"),
        (lambda: conformal_sets(HALVES, [0], [0], coverage=1), ValueError, "strictly between"),
        (lambda: conformal_intervals(ONES[:, None], [0], [0]), ValueError, r"shape \[nodes\], not \[3, 1\]"),
        (lambda: conformal_intervals(ONES.long(), [0], [0]), TypeError, "prediction must be floating"),
        (lambda: conformal_intervals(ONES / 0, [0], [0]), ValueError, "prediction must be finite"),
        (lambda: conformal_intervals(ONES, [3], [0]), ValueError, "nodes must be from 0 to 2"),
        (lambda: conformal_intervals(ONES, [0], ONES), ValueError, r"pass y\[nodes\]"),
        (lambda: conformal_intervals(ONES, [0, 1], [[0], [1]]), ValueError, r"shape \[2\], not \[2, 1\]"),
        (lambda: conformal_intervals(ONES, [0], [True]), TypeError, "real numbers"),
        (lambda: conformal_intervals(ONES, [0, 2], [0, math.nan]), ValueError, "finite, but node 2 has nan"),
        (lambda: conformal_intervals(ONES, [0], [0], coverage=90), ValueError, "coverage"),
        (lambda: conformal_intervals(ONES, [0], [0], scale=ONES[:1]), ValueError, "scale has 1 nodes"),
        (lambda: conformal_intervals(ONES, [0], [0], scale=0 * ONES), ValueError, "add a small constant"),
        (lambda: conformal_intervals(ONES, [0], [0], scale=ONES / 0), ValueError, "scale must be finite"),
        (lambda: conformal_intervals(ONES, [0], [0], scale=2.0), TypeError, "scale must be a torch.Tensor"),
        (lambda: conformal_scores(HALVES.log()), ValueError, "softmax"),
        (lambda: conformal_threshold(HALVES, 0.9), ValueError, "shape"),
        (lambda: conformal_threshold(torch.tensor([math.nan]), 0.9), ValueError, "finite"),
        (lambda: fit_temperature(HALVES * math.nan, [0, 0, 0]), ValueError, "NaN"),
        (lambda: fit_temperature(HALVES, [0.0, 1.0, 0.5]), TypeError, "integers"),
        (lambda: ece(HALVES * math.nan, [0, 0, 0]), ValueError, "row 0 sums to nan"),
        (lambda: ece(HALVES, [0, 0, 0], bins=0), ValueError, "bins"),
        (lambda: brier(HALVES[:0], []), ValueError, "no nodes"),
        (lambda: nll(HALVES, [[0], [0], [0]]), ValueError, "one-dimensional"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()
