"""The GCN recipes' bare kernel calls against the layers under autograd."""

import dataclasses
import threading

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from benchmarks.trainers import start_training
from graphuq.core.keys import as_key
from graphuq.core.parallel import parallel_map
from graphuq.methods import method_of
from graphuq.models.catalogue import find_recipe
from graphuq.ops import dirichlet_uncertainty
from graphuq.preprocessing import scaling


def trainer_for(name, features, device, monkeypatch, **settings):
    data = gq.synthetic_graph(400, 1000, 20, 3)
    if features == "sparse":
        data = dataclasses.replace(data, x=data.x.relu().to_sparse_csr())
    if features == "scaled as read":
        monkeypatch.setattr(scaling, "LARGE_BYTES", 0)
    recipe = find_recipe(name, None, {"teacher_epochs": 1, "hidden": 16} | settings)
    return start_training(data.to(device), recipe, as_key(0, device))


def measure(trainer, samples):
    return method_of(trainer.recipe).measure(trainer.backbone, trainer.task.inputs, trainer.key, samples)


@pytest.mark.parametrize("features", ["dense", "sparse", "scaled as read"])
@pytest.mark.parametrize(
    "settings", [{}, {"layers": 3, "drop": 0.3}, {"dropout": 0.0, "bias": False}, {"layers": 1}], ids=str
)
@pytest.mark.parametrize("name", ["gcn", "s-bgcn", "s-bgcn-t-k"])
def test_a_step_has_autograds_loss_and_gradients(name, settings, features, device, monkeypatch):
    trainer = trainer_for(name, features, device, monkeypatch, **settings)
    weights = list(trainer.backbone.parameters())
    scores = trainer.backbone(trainer.x, trainer.graph, trainer.key.child(7))
    loss = trainer.head.loss(scores, trainer.targets, 7, trainer.soft_targets)
    gradients = torch.autograd.grad(loss, weights)
    assert_close(trainer.step(7), loss.detach())
    assert_close([weight.grad for weight in weights], gradients, rtol=1e-4, atol=1e-7)


@pytest.mark.parametrize("features", ["dense", "sparse", "scaled as read"])
def test_measures_are_those_of_the_layers_one_sample_at_a_time(features, device, monkeypatch):
    trainer = trainer_for("s-bgcn", features, device, monkeypatch, drop=0.2)
    backbone, inputs, key = trainer.backbone, trainer.task.inputs, trainer.key
    samples = [backbone(*inputs, key._replace(first_sample=sample)) for sample in range(70)]
    assert_close(vars(measure(trainer, 70)), vars(dirichlet_uncertainty(torch.stack(samples))))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_a_model_predicts_in_another_dtype(dtype):
    data = gq.synthetic_graph(100, 400, 8, 2)
    model = gq.fit(data, "s-bgcn", seed=0, epochs=5)
    expected = model.predict(data, samples=20, seed=0).probs
    probs = model.to(dtype).predict(data, samples=20, seed=0).probs
    assert_close(probs.float(), expected, rtol=0, atol=max(8 * torch.finfo(dtype).eps, 1e-6))


@pytest.mark.parametrize("name", ["auto", "s-bgat", "gcn-bbgdc"])
def test_features_scaled_as_they_are_read_give_the_same_model(name, monkeypatch):
    data, results = gq.synthetic_graph(200, 1000, 20, 3), []
    for large in (0, scaling.LARGE_BYTES):
        monkeypatch.setattr(scaling, "LARGE_BYTES", large)
        result = gq.fit(data, name, seed=0, epochs=3, samples=3).predict(data, seed=0)
        results.append((result.probs, result.ood_score))
    assert_close(*results, rtol=1e-3, atol=1e-4)


@pytest.fixture
def threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


def test_a_prediction_has_the_same_bits_at_any_thread_count(threads, monkeypatch):
    trainer, results = trainer_for("s-bgcn", "sparse", torch.device("cpu"), monkeypatch), []
    for count in (1, 3, 8):  # the last shares each kernel, having too few chunks to go round
        threads(count)
        results.append(vars(measure(trainer, 150)))
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def test_every_thread_is_in_the_callers_modes(threads):
    def work(task):
        everyone.wait(timeout=60)
        return torch.is_inference_mode_enabled(), torch.is_grad_enabled(), torch.is_autocast_enabled("cpu")

    threads(2)
    everyone, modes = threading.Barrier(2), []
    with torch.inference_mode(), torch.autocast("cpu"):
        parallel_map(2, work, modes.append)
    assert modes == [(True, False, True)] * 2


@pytest.mark.parametrize("failure", [ValueError, KeyboardInterrupt])
def test_parallel_tasks_are_collected_in_order_until_one_fails(failure, threads):
    def work(task):
        if task == 30:
            raise failure("thirty")
        return int(torch.full((50_000,), task).max())

    threads(3)
    collected = []
    parallel_map(30, work, collected.append)
    assert collected == list(range(30))
    with pytest.raises(failure, match="thirty"):
        parallel_map(10**9, work, collected.append)
    assert len(collected) <= 60
