"""`fit` and `predict` in someone else's process: with threads, forks, and torch's global settings."""

import dataclasses
import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.core.initialising import Initialising
from graphuq.models.catalogue import find_recipe
from graphuq.models.model import Model

from ..ops.generated import communities

JOBS = {
    "auto": {},
    "s-bgcn-t-k": {"teacher_epochs": 3},
    "s-bgat": {"batch_size": 20, "features": "tf-idf"},
    "gcn-bbgdc": {"layers": 3},
    "gcn-bde-arm": {},
}
each_job = pytest.mark.parametrize("name", JOBS)


def outcome(data, name, seed=0):
    model = gq.fit(data, name, seed=seed, epochs=6, samples=5, **JOBS[name])
    result = model.predict(data, seed=seed)
    return model.state_dict(), {name: value for name, value in vars(result).items() if torch.is_tensor(value)}


def assert_identical(actual, expected):
    assert_close(actual, expected, rtol=0, atol=0)


@each_job
def test_initial_weights_are_those_of_a_seeded_torch(name):
    """Which is how the first release drew them."""
    recipe = find_recipe(name, None, {"features": "raw"})
    with Initialising(5):
        ours = Model(recipe, 12, 3)
    torch.manual_seed(5)
    assert_identical(ours.state_dict(), Model(recipe, 12, 3).state_dict())


def test_fits_in_threads_end_as_each_would_alone():
    data, jobs = communities(), [(name, seed) for seed in range(2) for name in JOBS]
    start, interval = threading.Barrier(len(jobs)), sys.getswitchinterval()

    def together(job):
        start.wait(timeout=60)
        return outcome(data, *job)

    expected = [outcome(communities(), *job) for job in jobs]
    filters = list(warnings.filters)
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(jobs)) as pool:
            assert_identical(list(pool.map(together, jobs)), expected)
    finally:
        sys.setswitchinterval(interval)
    assert warnings.filters == filters


@each_job
def test_with_a_seed_torchs_generator_is_left_alone_throughout(name, monkeypatch, tmp_path):
    for reseeding in ("manual_seed", "set_rng_state"):  # putting a state back would lose other threads' draws
        monkeypatch.setattr(torch.random, reseeding, None)
        monkeypatch.setattr(torch, reseeding, None)
    data, state = communities(), torch.get_rng_state()
    model = gq.fit(data, name, seed=1, epochs=2, checkpoint=tmp_path / "checkpoint", **JOBS[name])
    model.save(tmp_path / "model")
    gq.load_model(tmp_path / "model").predict(data, seed=1)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float64, torch.bfloat16], ids=str)
@pytest.mark.parametrize("sparse", [False, True], ids=["dense", "sparse"])
@each_job
@pytest.mark.slow
def test_torchs_default_dtype_changes_no_bit(name, sparse, dtype):
    def from_scratch():
        data = gq.synthetic_graph(100, 400, 12, 3)
        return outcome(dataclasses.replace(data, x=data.x.relu().to_sparse_csr()) if sparse else data, name)

    expected = from_scratch()
    torch.set_default_dtype(dtype)
    try:
        actual = from_scratch()
    finally:
        torch.set_default_dtype(torch.float32)
    assert_identical(actual, expected)


@pytest.mark.slow
def test_a_forked_child_fits_and_predicts_whatever_its_parent_was_doing():
    script = Path(__file__).with_name("forking.py")
    process = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600)
    assert process.stdout.split() == ["0"] * 5, process.stderr
