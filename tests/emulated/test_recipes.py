"""Recipes fit and predict on the pretend device, and agree with the CPU."""

import pytest
import torch

import graphuq as gq
from benchmarks.graphs import Generated
from graphuq.models.catalogue import DEFAULT, RECIPES, find_recipe

from . import pretend

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # a few epochs fit badly, and graphuq says so

TOLERANCE = 1e-5


@pytest.fixture(scope="module")
def small():
    return Generated("small", nodes=200, edges=1400, features=24, density=0.2, classes=3).load(
        torch.device("cpu")
    )


def fit_and_predict(data, name, where, **settings):
    settings = {"epochs": 3} | settings
    recipe = find_recipe(name, None, {})
    if recipe.teacher == "pretrained":
        settings["teacher_epochs"] = 2
    if recipe.monte_carlo:
        settings["samples"] = 4
    result = gq.fit(data, name, seed=0, device=where, **settings).predict(data, seed=0)
    assert result.probs.device.type == where
    return {name: value.cpu() for name, value in vars(result).items() if isinstance(value, torch.Tensor)}


def compare_with_the_cpu(data, name, emulate, **settings):
    """Holds every tensor of the prediction to the CPU's, and returns the largest differences in a few."""
    expected = fit_and_predict(data, name, "cpu", **settings)
    with pretend.device(emulate), pretend.counting() as counts:
        actual = fit_and_predict(data, name, "cuda", **settings)
    assert counts.launches
    # A p-value is a rank, which a near tie moves by one. The least of them is at least that step.
    ranks = actual.pop("ood_p_value"), expected.pop("ood_p_value")
    torch.testing.assert_close(*ranks, rtol=0, atol=float(ranks[1].min()) + TOLERANCE)
    torch.testing.assert_close(actual, expected, rtol=0, atol=TOLERANCE, equal_nan=True)
    shown = [key for key in ("probs", "calibrated_probs", "entropy", "vacuity") if key in expected]
    return {key: f"{(actual[key] - expected[key]).abs().max():.1e}" for key in shown}


@pytest.mark.quick
@pytest.mark.parametrize("name", RECIPES)
def test_every_recipe(small, name):
    compare_with_the_cpu(small, name, emulate=False)


@pytest.mark.parametrize("name", ["s-bgcn-t-k", "gat-drop", "gcn-bbgdc", "gcn-bbde-arm"])
def test_mini_batches(small, name):
    compare_with_the_cpu(small, name, emulate=False, batch_size=16, fanout=3)


@pytest.mark.parametrize("name", [DEFAULT, "s-bgat-t-k", "gcn-bbgdc-arm"])
def test_through_the_compiled_kernels(small, name):
    compare_with_the_cpu(small, name, emulate=True)


@pytest.mark.parametrize("name", ["s-bgcn-t-k", "gcn-bbgdc"])
def test_cora_through_the_compiled_kernels(data_folder, table, name):
    if not (data_folder / "cora").exists():
        pytest.skip("needs cora under GRAPHUQ_DATA")
    differences = compare_with_the_cpu(gq.load("cora"), name, emulate=True)
    table("Cora through the compiled kernels: largest difference from the CPU", name, **differences)
