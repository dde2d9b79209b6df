"""What every row of the three tables must do. A new row needs no test of its own to be held to this."""

import ast
import dataclasses
import pickle
import typing
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from benchmarks.trainers import start_training
from graphuq.backbones import BACKBONES, custom
from graphuq.backbones.base import Traits
from graphuq.core.keys import as_key
from graphuq.graph.receptive import receptive_field
from graphuq.graph.shards.parts import MOST_FLOATS, Ranges
from graphuq.heads import HEADS
from graphuq.heads.base import Picks
from graphuq.methods import METHODS, method_of
from graphuq.models.catalogue import RECIPES, find_recipe
from graphuq.ops.samples import for_each_sample
from graphuq.recipe import SETTING_TYPES, Recipe

from ..ops.generated import communities
from ..training.outcomes import after_writes, assert_same_model
from .modules import Plain

pytestmark = pytest.mark.filterwarnings("ignore:ignoring")

NODES, FEATURES, CLASSES = 120, 5, 3
BASE = {"hidden": 8, "heads": 2, "layers": 3, "hops": 3, "drop": 0.3, "monte_carlo": True}
FACTORIES = {custom.NAME: Plain}


def variants(name):
    """A plain recipe of the row, and one for each other value of each of its switches."""
    row = BACKBONES[name]
    yield name, BASE | {"backbone": name}
    for setting in sorted(row.settings):
        kind = SETTING_TYPES[setting]
        for value in (False, True) if kind is bool else typing.get_args(kind):
            if value != getattr(Recipe, setting):
                learnt = {"learn": "bernoulli"} if setting == "estimator" else {}
                yield f"{name}-{setting}={value}", BASE | learnt | {"backbone": name, setting: value}


RECIPE_OF = {label: Recipe(**settings) for name in BACKBONES for label, settings in variants(name)}


def having(*traits):
    found = {label: method_of(recipe).traits for label, recipe in RECIPE_OF.items()}
    labels = [label for label, own in found.items() if all(getattr(own, trait) for trait in traits)]
    return pytest.mark.parametrize("label", labels)


def case(label, device):
    """A backbone, features and a directed graph that has loops, parallel edges and isolated nodes."""
    recipe = RECIPE_OF[label]
    backbone = method_of(recipe, FACTORIES.get(recipe.backbone)).build(FEATURES, CLASSES).to(device)
    for weight in backbone.parameters():  # or a bias of 0 would hide where it is left out
        weight.data.add_(0.1 * torch.randn_like(weight))
    ends = torch.cat([torch.randint(NODES - 2, (2, 200)), torch.tensor([[3, 3, 7, 7], [3, 3, 9, 9]])], dim=1)
    graph = gq.Graph(ends, NODES, 0.5 + torch.rand(204)).to(device)
    return backbone, torch.randn(NODES, FEATURES, device=device), graph, as_key(1, device)


def assert_same_with_gradients(backbone, fast, plain):
    assert_close(fast, plain, rtol=1e-4, atol=1e-5)
    weights, slope = list(backbone.parameters()), torch.randn_like(plain)
    gradients = (torch.autograd.grad(out, weights, slope, materialize_grads=True) for out in (fast, plain))
    assert_close(*gradients, rtol=1e-3, atol=1e-4)


@having("hops", "rowwise")
def test_a_pruned_graph_gives_the_rows_asked_for(label, device):
    backbone, x, graph, key = case(label, device)
    nodes = torch.tensor([9, 3, 50], device=device)
    field = receptive_field(graph, nodes, backbone.traits.hops)
    assert field[-1].pattern.num_edges < graph.num_edges
    assert_same_with_gradients(backbone, backbone(x, field, key)[nodes], backbone(x, graph, key)[nodes])


@having("hops", "block_loops")
def test_a_batch_of_every_neighbour_gives_the_whole_graphs_rows(label, device):
    backbone, x, graph, key = case(label, device)
    method, nodes = method_of(backbone.eval().recipe), torch.tensor([NODES - 1, 9, 3, 50])
    reached, blocks = method.sampler(graph, method.per_hop(-1), device).around(nodes, key)
    assert_same_with_gradients(backbone, backbone(x[reached], blocks, key), backbone(x, graph, key)[nodes])


@having("sharded")
def test_ranges_of_nodes_give_the_whole_graphs_rows(label):
    backbone, x, graph, key = case(label, torch.device("cpu"))
    ranges = Ranges(x, graph, width=MOST_FLOATS // 50)
    assert ranges.bounds == [0, 50, 100, NODES]
    with backbone.predicting(sample=True) as network:
        rows = ranges.map(lambda part: network(part.x, part.graph, key._replace(first_node=part.first)))
        assert_close(rows, network(x, graph, key), rtol=1e-4, atol=1e-5)


@having("sample_axis")
def test_a_chunk_of_samples_is_those_samples_one_by_one(label, device):
    backbone, x, graph, key = case(label, device)
    with backbone.predicting(sample=True) as network:
        chunk = for_each_sample(network(x, graph, key._replace(first_sample=2, samples=3)), 3)
        alone = [network(x, graph, key._replace(first_sample=sample)) for sample in (2, 3, 4)]
    assert_close(chunk, torch.stack(alone, 1), rtol=1e-4, atol=1e-5)
    assert torch.equal(*alone[:2]) != backbone.is_random(backbone.recipe)


@pytest.mark.parametrize("label", RECIPE_OF)
def test_the_key_decides_every_draw(label, device, monkeypatch):
    backbone, x, graph, key = case(label, device)
    state = torch.get_rng_state()
    if backbone.traits.keyed:  # it may not even borrow torch's generator
        monkeypatch.setattr(torch, "set_rng_state", None)
    first, other = backbone(x, graph, key), backbone(x, graph, key.child(1))
    assert torch.equal(torch.get_rng_state(), state) and not torch.equal(first, other)
    torch.manual_seed(5)
    assert torch.equal(backbone(x, graph, key), first)


@having("unrolled")
def test_bare_kernel_calls_are_the_layers(label, device):
    backbone, x, graph, key = case(label, device)
    out = backbone(x, graph, key)
    gradients = torch.autograd.grad(out.square().sum(), list(backbone.parameters()))
    loss = backbone.bare_gradients(x, graph, key, lambda out: (out.square().sum(), 2 * out))
    assert_close((loss, backbone.bare_samples(x, graph)(key)), (out.square().sum(), out))
    assert_close([weight.grad for weight in backbone.parameters()], gradients, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("label", RECIPE_OF)
def test_a_backbone_tells_the_truth_of_itself(label, device):
    backbone, x, graph, key = case(label, device)
    assert backbone.settings <= SETTING_TYPES.keys()
    decayed = [id(weight) for layer in backbone.matrices() for weight in layer]
    assert sorted(decayed) == sorted(id(weight) for weight in backbone.parameters() if weight.dim() > 1)
    with backbone.predicting() as network:
        weighted, plain = (network(x, edges, key) for edges in (graph, gq.Graph(graph.edge_index, NODES)))
        assert all(len(state) == NODES for state in network.hidden_states(x, graph))
    assert weighted.shape == (NODES, CLASSES) and torch.equal(weighted, plain) == bool(
        backbone.ignores_weights
    )


@pytest.mark.parametrize("name", HEADS)
def test_a_heads_forms_agree(name, device):
    data, head = communities().to(device), HEADS[name](Recipe(head=name))
    targets, out = head.targets(data, 3), torch.randn(90, 3, device=device, requires_grad=True)
    loss = head.loss(out, targets, 1)
    assert_close(head.loss_and_gradient(out.detach(), targets, 1), (loss, *torch.autograd.grad(loss, out)))
    picks = [Picks(nodes, 1 / len(nodes)) for nodes in (targets.nodes, torch.arange(90, device=device))]
    assert_close(head.batch_loss(out[torch.cat([part.nodes for part in picks])], targets, picks, 1), loss)
    accumulator = head.accumulator()
    accumulator.update(out)
    assert_close(accumulator.result().probs, head.predictive(out).exp())
    assert [score.shape for score in head.scores(accumulator.result())] == [(90,)] * 2
    assert torch.allclose(head.predictive(out + 1), head.predictive(out), atol=1e-5) != head.reads_magnitude


def jobs():
    """Every backbone under every head; and a recipe of every other method, alone and as an ensemble."""
    for name in BACKBONES:
        for head in HEADS:
            yield (
                f"{name}-{head}",
                ("gcn-drop", {"backbone": FACTORIES.get(name, name), "head": head, "lr": 0.03}),
            )
    firsts = {type(method_of(find_recipe(name, None, {}))): name for name in reversed(RECIPES)}
    for name in firsts.values():
        brief = {"teacher_epochs": 20} if find_recipe(name, None, {}).teacher == "pretrained" else {}
        yield name, (name, brief)
        yield f"{name}-ensemble", (name, brief | {"ensemble": 2})


JOBS = dict(jobs())
each_job = pytest.mark.parametrize("job", JOBS)


def fit(job, data, **options):
    name, settings = JOBS[job]
    return gq.fit(data, name, **{"seed": 0, "epochs": 4} | settings | options)


def tensors(model, data):
    result = model.predict(data, samples=3, seed=0)
    return {name: value for name, value in vars(result).items() if torch.is_tensor(value)}


def test_every_method_has_a_job():
    recipes = (find_recipe(name, None, {"ensemble": own.get("ensemble", 1)}) for name, own in JOBS.values())
    unfitted = METHODS["wrapped"]
    assert {type(method_of(recipe)) for recipe in recipes} == set(METHODS.values()) - {unfitted}


@each_job
def test_it_learns_and_gives_every_output(job, device):
    data = communities().to(device)
    calibrating = data.test_mask & (torch.arange(90, device=device) % 2 == 0)
    data = dataclasses.replace(data, test_mask=data.test_mask & ~calibrating, calibration_mask=calibrating)
    model = fit(job, data, epochs=40)
    found = tensors(model, data)
    assert (found["label"] == data.y)[data.test_mask].float().mean() >= 0.8  # chance is a third
    assert all(len(value) == 90 and value.isfinite().all() for value in found.values())
    assert {"prediction_set", "error_score", "ood_score"} <= found.keys()
    with torch.no_grad():
        assert len(model.method.embed(model.backbone, model.inputs(data))) == 90


@each_job
def test_saved_pickled_or_resumed_it_is_the_same_model(job, tmp_path, device):
    data = communities().to(device)
    model, factory = fit(job, data), JOBS[job][1].get("backbone")
    model.save(tmp_path / "model")
    loaded = gq.load_model(tmp_path / "model", device=device, backbone=factory if callable(factory) else None)
    for copy in (loaded, pickle.loads(pickle.dumps(model))):
        assert_close(tensors(copy, data), tensors(model, data), rtol=0, atol=0)
    for writes in (2, 5, 99):
        with after_writes(writes):
            resumed = fit(job, data, checkpoint=tmp_path / "checkpoint", checkpoint_seconds=0)
    assert_same_model(resumed, model)


@each_job
def test_only_the_seed_and_the_labels_outside_the_test_nodes_count(job):
    data, state = communities(), torch.get_rng_state()
    relabelled = dataclasses.replace(data, y=torch.where(data.test_mask, 7, data.y))
    assert_same_model(fit(job, data), fit(job, relabelled))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("name", [name for name in BACKBONES if name not in FACTORIES])
def test_a_teacher_has_its_students_backbone(name):
    recipe = find_recipe("s-bgcn-t", None, {"backbone": name, "teacher": "joint"})
    trainer = start_training(communities(), recipe, as_key(0, torch.device("cpu")))
    assert type(trainer.peer.backbone) is type(trainer.backbone) is BACKBONES[name]


def test_no_name_of_a_row_is_tested_for_outside_its_file():
    def is_a_choice(node):
        return isinstance(node, ast.Attribute) and node.attr in ("backbone", "head")

    def branches(path):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Compare) and is_a_choice(node.left):
                yield from (part.value for part in ast.walk(node) if isinstance(part, ast.Constant))

    found = {(name, path) for path in Path(gq.__file__).parent.rglob("*.py") for name in branches(path)}
    assert found and all(name in (path.stem, path.parent.name) for name, path in found)


def test_the_manuals_backbone_needs_one_row(monkeypatch, device):
    page = (Path(__file__).parents[2] / "docs" / "adding-a-model.md").read_text(encoding="utf-8")
    names = {"__name__": "graphuq.backbones.sum_sage", "__package__": "graphuq.backbones"}
    exec(page.partition("```python")[2].partition("```")[0], names)
    assert names["SumSAGE"].traits_for(Recipe()) == Traits()
    monkeypatch.setitem(BACKBONES, "sum-sage", names["SumSAGE"])
    monkeypatch.setitem(RECIPE_OF, "sum-sage", Recipe(backbone="sum-sage", **BASE))
    monkeypatch.setitem(JOBS, "sum-sage", ("s-bgcn-t-k", {"backbone": "sum-sage", "teacher_epochs": 20}))
    test_a_backbone_tells_the_truth_of_itself("sum-sage", device)
    test_it_learns_and_gives_every_output("sum-sage", device)
