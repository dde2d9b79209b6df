"""Samples from a recorded pass are the model's own, and what a recording would get wrong is looped."""

import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch_geometric.nn as pyg
from torch.nn import functional as F
from torch.testing import assert_close
from torch_geometric.utils import dropout_edge

import graphuq as gq
from graphuq import nn
from graphuq.core.keys import Key
from graphuq.nn import Dropout, replay
from graphuq.nn.modes import predicting
from graphuq.nn.recording import record

from ..ops.plain import NODES, messy_edges

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Model(torch.nn.Module):
    """`body(self, x, edges)`, with these submodules. The passes are counted where the model cannot see."""

    def __init__(self, body, **modules):
        super().__init__()
        self.body, self.passes = body, [0]
        for name, module in modules.items():
            self.add_module(name, module)

    def forward(self, x, edges):
        self.passes[0] += 1
        return self.body(self, x, edges)


def chain(first, *others):
    def body(model, x, edges):
        for layer in model.children():
            x = layer(x, edges) if type(layer).__name__.endswith(("Conv", "APPNP")) else layer(x)
        return x

    return Model(body, **{f"layer{index}": layer for index, layer in enumerate((first, *others))})


def moved_norm():
    norm = torch.nn.BatchNorm1d(4)
    norm(3 * torch.randn(9, 4) + 1)
    return norm


def accumulating(model, x, edges):
    total = torch.ones(len(x), 4, device=x.device)
    for _ in range(2):
        total += model.conv(x, edges)
    total[:, :2] *= 2
    return total


def reusing(model, x, edges):
    hidden = model.conv(x, edges).relu()
    dropped = F.dropout(hidden, 0.3)
    return model.lin(dropped) + dropped + hidden


def changing_after_relu(model, x, edges):
    hidden = model.conv(x, edges)
    view, active = hidden[:, :2], hidden.relu()
    view.add_(1).add_(2)
    return model.lin(active) + hidden


def gcn():
    return nn.GCNConv(5, 4, drop=0.3)


def partly_accelerated():
    layers = [(pyg.SAGEConv(5, 4), "x, e -> x"), (pyg.GraphConv(4, 3), "x, e -> x")]
    with pytest.warns(match="no GraphConv"):
        return gq.accelerate(pyg.Sequential("x, e", layers), drop=0.3)


RECORDED = {
    "gcn": lambda: chain(Dropout(0.2), gcn(), torch.nn.ReLU(), Dropout(0.3), nn.GCNConv(4, 3)),
    "gat": lambda: chain(nn.GATConv(5, 2, 2, dropout=0.3), torch.nn.ELU(), nn.GATConv(4, 3, 2, False)),
    "gdc": lambda: chain(nn.GDCConv(5, 4, in_blocks=2, learn="beta-bernoulli", renormalize=True)),
    "batch norm": lambda: chain(gcn(), moved_norm(), torch.nn.ReLU(inplace=True), torch.nn.Linear(4, 3)),
    "torch": lambda: chain(torch.nn.Dropout(0.3), torch.nn.Linear(5, 4), torch.nn.LayerNorm(4)),
    "pyg": lambda: chain(pyg.GCNConv(5, 4), torch.nn.Dropout(0.3, inplace=True), pyg.SAGEConv(4, 3)),
    "pyg's attention": lambda: chain(pyg.GATConv(5, 2, 2, dropout=0.3), pyg.GATConv(4, 3)),
    "noise": lambda: Model(lambda model, x, edges: x + torch.randn_like(x) * torch.rand(5, device=x.device)),
    "a sum in place": lambda: Model(accumulating, conv=gcn()),
    "a result used twice": lambda: Model(reusing, conv=gcn(), lin=torch.nn.Linear(4, 4)),
    "a changed view": lambda: Model(changing_after_relu, conv=gcn(), lin=torch.nn.Linear(4, 4)),
    "sage": lambda: chain(nn.SAGEConv(5, 4, drop=0.3), torch.nn.ReLU(), nn.SAGEConv(4, 3, drop=0.2)),
    "max": lambda: chain(nn.SAGEConv(5, 4, "max", drop=0.3), nn.SAGEConv(4, 3, "max")),
    "gatv2": lambda: chain(nn.GATv2Conv(5, 2, 2, dropout=0.3, drop=0.2), nn.GATv2Conv(4, 3)),
    "accelerated": lambda: Model(
        lambda model, x, edges: model.fast(x, edges), fast=gq.accelerate(pyg.GIN(5, 4, 2), drop=0.3)
    ),
    "pyg's sequential": lambda: Model(
        lambda model, x, edges: model.stack(x, edges),
        stack=pyg.Sequential("x, e", [(Dropout(0.3), "x -> x"), (pyg.GCNConv(5, 4), "x, e -> x")]),
    ),
    "a transpose": lambda: Model(lambda model, x, edges: F.dropout(x.t()).t().reshape(-1)),
    "a layer that was left": lambda: Model(
        lambda model, x, edges: model.fast(x, edges), fast=partly_accelerated()
    ),
    "flattening": lambda: Model(lambda model, x, edges: model.conv(x, edges).view(-1), conv=gcn()),
    "a fixed seed": lambda: Model(
        lambda model, x, edges: model.conv(F.dropout(x), edges, seed=1), conv=gcn()
    ),
    "one of two seeds": lambda: Model(
        lambda model, x, edges: model.conv(x, edges, seed=torch.randint(2, ())), conv=gcn()
    ),
}


@pytest.fixture
def inputs(device):
    return torch.randn(NODES, 5, device=device), messy_edges(device)


def looped(model, inputs, samples):
    with predicting(model, sample=True):
        return torch.stack([model(*inputs).clone() for _ in range(samples)])


@pytest.mark.parametrize("name", RECORDED)
def test_replayed_samples_have_the_models_mean_and_variance(name, inputs):
    model = RECORDED[name]().to(inputs[0].device)
    result = nn.monte_carlo(model, *inputs, samples=1000, output="values", seed=0)
    assert model.passes == [2]
    samples = looped(model, inputs, 200)
    error = (result.epistemic * (1 / 200 + 1 / 1000)).sqrt()
    assert ((result.mean - samples.mean(0)).abs() <= 4.5 * error + 1e-5).all()
    assert result.epistemic.sum().item() == pytest.approx(samples.var(0).sum().item(), rel=0.2)


@pytest.mark.parametrize(
    "name",
    [
        "gcn",
        "gat",
        "gdc",
        "sage",
        "max",
        "gatv2",
        "accelerated",
        "batch norm",
        "a sum in place",
        "a changed view",
    ],
)
def test_a_fused_chunk_is_exactly_the_samples_of_its_seeds(name, inputs, monkeypatch):
    model, device = RECORDED[name]().to(inputs[0].device), inputs[0].device
    with predicting(model, sample=True):
        model(*inputs)
        recording = record(lambda: model(*inputs))[1]
        torch.manual_seed(1)
        (chunk,) = replay.chunks(recording, 17, device)
        draw = Key.mask
        for sample in (0, 1, 16):
            monkeypatch.setattr(
                Key,
                "mask",
                lambda key, *rest, m=sample, **kw: draw(key._replace(first_sample=m), *rest, **kw),
            )
            torch.manual_seed(1)
            assert_close(chunk[sample], model(*inputs))


@pytest.mark.parametrize("name", ["gat", "gdc", "batch norm", "torch", "pyg", "a result used twice"])
def test_without_a_seed_a_model_of_version_0_1_draws_as_a_loop_does(name, inputs):
    model = RECORDED[name]().to(inputs[0].device)
    torch.manual_seed(1)
    result, next_draw = nn.monte_carlo(model, *inputs, output="values"), torch.rand(3)
    assert model.passes == [2]
    torch.manual_seed(1)
    samples = looped(model, inputs, 20)
    assert_close(vars(result), {"mean": samples.mean(0), "epistemic": samples.var(0, correction=0)})
    assert torch.equal(torch.rand(3), next_draw)


def test_a_gcn_on_sparse_features_is_four_kernels_and_two_biases(inputs):
    model, x = RECORDED["gcn"]().to(inputs[0].device), inputs[0].to_sparse_csr()
    with predicting(model, sample=True):
        steps = replay.fused(record(lambda: model(x, inputs[1]))[1], x.device).steps
    names = [step.function.__name__.partition(".")[0] for step in steps if not replay._is_seed(step)]
    if x.is_cpu:
        assert names == ["aggregate", "aggregate", "add_", "dropout_linear", "aggregate", "add_"]
    results = [nn.monte_carlo(model, own, inputs[1], seed=0).probs for own in (x, inputs[0])]
    assert_close(*results)


def test_chunks_are_bounded(inputs, monkeypatch):
    model, device = RECORDED["gcn"]().to(inputs[0].device), inputs[0].device
    with predicting(model, sample=True):
        recording = record(lambda: model(*inputs))[1]
        for samples, sizes in [(5, [5, 5, 1]), (3, [1] * 11)]:
            monkeypatch.setitem(replay._CHUNK_BYTES, device.type, samples * NODES * 4 * 4)
            assert [len(chunk) for chunk in replay.chunks(recording, 11, device)] == sizes


def test_a_seeds_result_does_not_depend_on_caches_or_threads(data_folder):
    data, threads = gq.load("cora"), torch.get_num_threads()
    model = chain(Dropout(), nn.GCNConv(1433, 16), torch.nn.ReLU(), Dropout(), nn.GCNConv(16, 7))
    results = []
    try:
        for count in (1, 2, 1):
            torch.set_num_threads(count)
            results.append(vars(nn.monte_carlo(model, data.x, data.graph, seed=0)))
    finally:
        torch.set_num_threads(threads)
    assert model.passes == [6]
    assert_close(results[1:], results[:1] * 2, rtol=0, atol=0)


def counting(model, x, edges):
    model.count = getattr(model, "count", 0) + 1
    return x * (model.count > 5)


def keeping(model, x, edges):
    model.kept = model.conv(x, edges)
    return model.kept


def into_a_slice(model, x, edges):
    out = x.clone()
    out[:, :4] = model.conv(x, edges)
    return out


def changing_a_constant(model, x, edges):
    scale = x + 1
    out = F.dropout(x) * scale
    return out + scale.mul_(2)


def rarely(read):
    return lambda model, x, edges: x * (read(torch.rand(1)) < 0.05)


def changing_all_at_once(model, x, edges):
    hidden = model.conv(x, edges)
    active = hidden.relu()
    torch._foreach_mul_([hidden], 3.0)
    return F.dropout(active)


GENERATORS = {}


def global_draw():
    return GENERATORS["numpy"].random()


def bound(draw):
    return lambda model, x, edges: x * (draw() < 0.05)


LOOPED = {
    "strides": lambda model, x, edges: model.conv(x, edges)[:4].fill_diagonal_(0),
    "a change with no result": changing_all_at_once,
    "a new tensor": lambda model, x, edges: x * torch.tensor([torch.rand(()) < 0.05], device=x.device),
    "an old constructor": rarely(lambda draw: torch.Tensor([draw[0]]).item()),
    "a helper's generator": lambda model, x, edges: x * (model.helper.generators[0].random() < 0.05),
    "a global generator": lambda model, x, edges: x * (global_draw() < 0.05),
    "a closure": bound(global_draw),
    "a hidden count, of small effect": lambda model, x, edges: 1e-9 * (F.dropout(x) + model.passes[0]),
    "a branch": lambda model, x, edges: x if torch.rand(()) < 0.95 else -x,
    "item": rarely(torch.Tensor.item),
    "tolist": rarely(lambda draw: draw.tolist()[0]),
    "numpy": rarely(lambda draw: float(np.asarray(draw)[0])),
    "python's generator": lambda model, x, edges: x * (random.random() < 0.05),
    "numpy's generator": lambda model, x, edges: x * (np.random.rand() < 0.05),
    "the model's generator": lambda model, x, edges: x * (model.generator.random() < 0.05),
    "a drawn shape": lambda model, x, edges: model.conv(x, dropout_edge(edges)[0]),
    "a counter": counting,
    "an attribute": keeping,
    "a changed input": lambda model, x, edges: x.mul_(0.9) + torch.rand_like(x),
    "a hidden count": lambda model, x, edges: F.dropout(x) + model.passes[0],
    "a slice": into_a_slice,
    "a changed constant": changing_a_constant,
}


@pytest.mark.parametrize("name", LOOPED)
def test_what_a_recording_cannot_follow_is_looped(name, inputs):
    def start():
        for seed in (torch.manual_seed, random.seed, np.random.seed):
            seed(0)
        model = Model(LOOPED[name], conv=gcn()).to(inputs[0].device)
        model.generator, GENERATORS["numpy"] = np.random.default_rng(0), np.random.default_rng(0)
        model.helper = SimpleNamespace(generators=[random.Random(0)])
        return model, (inputs[0].clone(), inputs[1])

    model, own = start()
    result = nn.monte_carlo(model, *own, samples=50, output="values")
    samples = looped(*start(), 50)
    assert model.passes == [50]
    assert_close(vars(result), {"mean": samples.mean(0), "epistemic": samples.var(0, correction=0)})


def test_a_new_generator_or_one_that_is_passed_in_is_looped(inputs):
    fresh = Model(lambda model, x, edges: F.dropout(x) * (np.random.default_rng().random() < 2))
    given = Model(lambda model, x, generator: F.dropout(x) * (generator.random() < 2))
    nn.monte_carlo(fresh, *inputs)
    nn.monte_carlo(given, inputs[0], edges=random.Random(0))
    assert fresh.passes == given.passes == [20]


def test_a_drawn_shape_is_seen_in_inference_mode(inputs):
    model = Model(lambda model, x, edges: F.dropout(x) + len(torch.where(torch.rand(1) < 1e-9)[0]))
    with torch.inference_mode():
        nn.monte_carlo(model, *inputs)
    assert model.passes == [20]


def test_empty_and_lazy_buffers(inputs):
    def caching(model, x, edges):
        model.centre = x.mean(0) if model.centre is None else model.centre
        return model.norm(F.dropout(x) - model.centre)

    model = Model(caching, norm=torch.nn.LazyBatchNorm1d(device=inputs[0].device))
    model.register_buffer("centre", None)
    assert nn.monte_carlo(model, *inputs).epistemic.min() > 0
    assert model.centre is None and not model.norm.running_mean.any()


def test_a_hook_sees_every_sample(inputs):
    model, seen = chain(gcn()).to(inputs[0].device), []
    model.layer0.register_forward_hook(lambda module, arguments, out: seen.append(out))
    result = nn.monte_carlo(model, *inputs, samples=20)
    assert len(seen) == 20
    assert_close(result.probs, torch.stack(seen).softmax(2).mean(0))


def test_so_does_a_hook_on_pygs_messages(inputs):
    model, seen = chain(Dropout(), pyg.GCNConv(5, 3)).to(inputs[0].device), []
    model.layer1.register_message_forward_hook(lambda *_: seen.append(None))
    nn.monte_carlo(model, *inputs, samples=20)
    assert len(seen) == 20


@pytest.mark.parametrize("setting", [torch.inference_mode, lambda: torch.autocast("cpu")])
def test_torchs_settings_do_not_stop_a_recording(setting):
    inputs = torch.randn(NODES, 5), messy_edges()
    model = chain(torch.nn.Dropout(0.2), gcn(), torch.nn.ReLU(), Dropout(0.3), torch.nn.Linear(4, 3))
    expected = nn.monte_carlo(model, *inputs, samples=500, seed=0).probs
    with setting():
        assert_close(nn.monte_carlo(model, *inputs, samples=500, seed=0).probs, expected, atol=0.05, rtol=0)
    assert model.passes == [4]
