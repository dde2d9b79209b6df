import dataclasses
import math
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import torch
from torch.distributions import Categorical, Dirichlet, kl_divergence
from torch.testing import assert_close
from torch_geometric.data import Data

import graphuq as gq
from benchmarks.trainers import start_training
from graphuq.core.keys import as_key
from graphuq.evaluation.metrics import score, summarise
from graphuq.methods import monte_carlo
from graphuq.models.catalogue import find_recipe
from graphuq.recipe import UNTIL_IT_STOPS
from graphuq.training import loop

from .ops.generated import communities
from .ops.plain import assert_same_function, randn

SHORT = {"seed": 0, "epochs": 6, "teacher_epochs": 6}
DIRICHLET = [
    "s-gcn",
    "s-bgcn",
    "s-bgcn-t",
    "s-bgcn-t-k",
    "s-gat",
    "s-bgat",
    "s-bgat-t",
    "s-bgat-t-k",
    "s-bgdc-t-k",
]
LEARNT = ["gcn-bbde", "gcn-bbgdc", "gcn-bde-arm", "gcn-bbde-arm", "gcn-bbgdc-arm", "s-bgdc-t-k"]
ONE_PASS = ["gcn", "gat", "s-gcn", "s-gat"]
OTHERS = ["gcn-drop", "gat-drop", "gcn-do", "gcn-de", "gcn-do-de", "gcn-ns", "gcn-gdc"]
FAMILIES = ["s-bgcn-t-k", "s-bgat-t-k", "gcn-bbgdc", "gcn-bbgdc-arm"]


@pytest.fixture
def data(device):
    return communities().to(device)


def public(prediction):
    return {name: value for name, value in vars(prediction).items() if name[0] != "_"}


def assert_identical(one, other):
    assert_close(one, other, atol=0, rtol=0)


@pytest.mark.parametrize("name", sorted({*DIRICHLET, *LEARNT, *ONE_PASS, *OTHERS}))
def test_every_recipe_learns_and_predicts(name, data):
    model = gq.fit(data, name, seed=0, epochs=30, teacher_epochs=30, hidden=16, lr=0.03)
    result = model.predict(data, samples=10, seed=0)
    for field, expected in [
        *((field, name in DIRICHLET) for field in ("vacuity", "dissonance", "differential_entropy")),
        *((field, name not in ONE_PASS) for field in ("aleatoric", "epistemic")),
        ("entropy", True),
    ]:
        values = getattr(result, field)
        assert values.shape == (90,) and values.isfinite().all() if expected else values is None, field
    assert result.drop_rates.shape == (model.recipe.layers,) if name in LEARNT else result.drop_rates is None
    assert name in ONE_PASS or result.epistemic.mean() > 1e-4
    assert_close(result.probs.sum(1), torch.ones_like(result.entropy))
    assert torch.equal(result.label, result.probs.argmax(1))
    assert score(result, data)["accuracy"] >= 0.8  # chance is a third


@pytest.mark.parametrize("layers", [1, 4])
@pytest.mark.parametrize("name", FAMILIES)
def test_any_depth_trains_every_parameter(name, layers, data):
    settings = {"seed": 0, "teacher_epochs": 1, "layers": layers, "select": "last", "track_variation": True}
    early, late = (gq.fit(data, name, epochs=epochs, **settings) for epochs in (1, 3))
    assert len(late.backbone.layers) == layers
    assert len(late.history[-1]["total_variation"]) == layers - 1
    assert not any(map(torch.equal, early.parameters(), late.parameters()))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_seed_fixes_the_model_and_its_predictions(name, data):
    state = torch.get_rng_state()
    first, second, other = (gq.fit(data, name, **SHORT | {"seed": seed}) for seed in (0, 0, 1))
    results = [public(first.predict(data, samples=3, seed=seed)) for seed in (5, 5, 6)]
    assert torch.equal(torch.get_rng_state(), state)
    assert_identical(first.state_dict(), second.state_dict())
    assert not torch.equal(*(model.backbone.layers[0].lin.weight for model in (first, other)))
    assert_identical(*results[:2])
    assert not torch.equal(results[0]["probs"], results[2]["probs"])


def test_without_a_seed_torchs_generator_governs(data):
    def probs():
        return gq.fit(data, "s-bgcn", epochs=2).predict(data, samples=2).probs

    first, second = probs(), probs()
    torch.manual_seed(0)
    assert torch.equal(probs(), first) and not torch.equal(first, second)


@pytest.mark.parametrize("sparse", [True, False])
def test_chunking_does_not_change_a_prediction(sparse, device, monkeypatch):
    data = communities(sparse=sparse).to(device)
    model, results = gq.fit(data, "s-bgcn", drop=0.2, dropout=0.5, **SHORT), []
    for most in (1, 3, 16):
        monkeypatch.setitem(monte_carlo._MOST_SAMPLES_PER_CHUNK, device.type, most)
        results.append(public(model.predict(data, samples=7, seed=0)))
    assert_close(results[1:], results[:1] * 2)


@pytest.mark.filterwarnings("ignore:0 calibration nodes")
@pytest.mark.parametrize("name", ["s-bgcn", "s-bgat", "gcn-do-de"])
def test_sparse_features_dense_ones_and_pyg_data_train_alike(name, data):
    masks = {mask: getattr(data, mask) for mask in ("train_mask", "val_mask", "test_mask")}
    as_pyg = Data(data.x.to_dense(), data.graph.edge_index, y=data.y, **masks)
    forms = data, dataclasses.replace(data, x=data.x.to_dense()), as_pyg
    probs = [
        gq.fit(form, name, features="row", **SHORT).predict(form, samples=2, seed=0).probs for form in forms
    ]
    assert_close(probs[1:], probs[:1] * 2, atol=1e-4, rtol=0)  # Adam magnifies rounding in tiny gradients


@pytest.mark.parametrize("select", ["loss", "accuracy"])
def test_early_stopping_keeps_the_best_epochs_weights(select, data):
    noisy = dataclasses.replace(data, y=torch.where(torch.rand_like(data.y.float()) < 0.4, 0, data.y))
    settings = {"seed": 0, "lr": 0.05, "validate_every": 2, "patience": 10}
    model = gq.fit(noisy, "gcn", select=select, epochs=500, **settings)
    best = min(
        model.history, key=lambda row: (-row["val_accuracy"] * (select == "accuracy"), row["val_loss"])
    )
    assert model.epoch == best["epoch"] == model.history[-1]["epoch"] - 10
    stopped_there = gq.fit(noisy, "gcn", select="last", epochs=model.epoch, **settings)
    assert_identical(model.state_dict(), stopped_there.state_dict())


def test_without_validation_nodes_the_last_epoch_is_kept(data):
    blind = dataclasses.replace(data, val_mask=torch.zeros_like(data.val_mask))
    assert gq.fit(blind, "gcn", select="loss", epochs=7).epoch == 7


def start(data, name, **settings):
    return start_training(data, find_recipe(name, None, settings), as_key(0, data.graph.device))


def test_epochs_leaves_a_pretrained_teachers_schedule_alone(data):
    def soft_targets(**settings):
        return start(data, "s-bgcn-t", teacher="pretrained", select="last", **settings).soft_targets

    assert torch.equal(soft_targets(epochs=1, teacher_epochs=8), soft_targets(epochs=500, teacher_epochs=8))
    assert not torch.equal(soft_targets(epochs=1, teacher_epochs=8), soft_targets(epochs=1, teacher_epochs=9))


@pytest.mark.parametrize(("name", "settings"), [("s-bgcn-t-k", {}), ("s-bgdc-t-k", {"estimator": "arm"})])
def test_a_joint_teacher_learns_beside_its_student(name, settings, data):
    trainer = start(data, name, teacher="joint", epochs=30, select="last", lr=0.03, hidden=16, **settings)
    before = [weight.clone() for weight in trainer.peer.backbone.parameters()]
    trainer.run()
    assert not any(map(torch.equal, before, trainer.peer.backbone.parameters()))
    for learner in (trainer, trainer.peer):
        assert (learner.log_probabilities().argmax(1) == data.y).float().mean() >= 0.8


@pytest.mark.parametrize(("epoch", "ramp"), [(50, 0.25), (900, 1.0)])
def test_the_loss_is_the_bayes_risk_a_ramped_teacher_and_the_prior(epoch, ramp, data, device):
    settings = {"prior_weight": 0.1, "teacher_weight": 1.0, "teacher_ramp": 200, "sigma": 1.0}
    model = gq.Model(find_recipe("s-bgcn-t-k", "cora", settings), 12, 3)
    z, teacher = randn(90, 3, device=device), randn(90, 3, device=device).log_softmax(1)
    nodes, opinion = data.train_mask.nonzero()[:, 0], Dirichlet(1 + z.exp())
    prior = Dirichlet(gq.gkde_prior(data.graph, nodes, data.y[nodes], 3).double())
    risk = ((torch.nn.functional.one_hot(data.y) - opinion.mean).square() + opinion.variance)[nodes].sum(1)
    to_teacher = kl_divergence(Categorical(opinion.mean), Categorical(logits=teacher))
    expected = risk.mean() + ramp * to_teacher.mean() / 3 + 0.1 * kl_divergence(opinion, prior).mean()
    head = model.method.head
    assert_same_function(head.loss(z, head.targets(data, 3), epoch, teacher), expected, z)


@pytest.mark.parametrize(("weighting", "share"), [("keep", 0.7), ("drop", 0.3)])
def test_gdc_adds_a_warming_kl_and_a_rate_weighted_l2_term(weighting, share):
    settings = {"drop": 0.3, "kl_weight": 2.0, "kl_ramp": 20, "l2": 0.01, "l2_weighting": weighting}
    model = gq.Model(find_recipe("gcn-bbgdc", "cora", settings), 12, 3)
    squares = sum(layer.lin.weight.square().sum() for layer in model.backbone.layers)
    expected = 1 + 2 * 5 / 20 * gq.nn.kl_divergence(model) + 0.01 * share * squares
    assert_close(model.backbone.penalised(torch.tensor(1.0), 5).float(), expected)


@pytest.mark.parametrize(
    ("name", "settings", "error", "message"),
    [
        ("gnn", {}, ValueError, "no model 'gnn'; the models are"),
        ("gcn", {"epoch": 3}, ValueError, "did you mean 'epochs'"),
        ("gcn", {"epochs": 0}, ValueError, "epochs must be at least 1"),
        ("gcn", {"epochs": 2.5}, TypeError, "epochs must be an integer"),
        ("gcn", {"lr": "high"}, TypeError, "lr must be a number"),
        ("gcn", {"lr": math.nan}, ValueError, "lr must be finite"),
        ("gcn", {"lr": 0}, ValueError, "lr must be above 0"),
        ("gcn", {"dropout": 1.5}, ValueError, "dropout must be a probability"),
        ("gcn", {"select": "best"}, ValueError, "select must be one of"),
        ("gcn", {"prior_weight": 0.1}, ValueError, "need head='dirichlet'"),
        ("gcn", {"learn": "bernoulli"}, ValueError, "needs backbone='gdc'"),
        ("gcn-gdc", {"estimator": "arm"}, ValueError, "needs a learnt drop rate"),
        ("gat", {"hidden": 10, "heads": 8}, ValueError, "multiple of heads"),
        ("gcn", {"heads": 2}, ValueError, "'heads' does not apply to a gcn backbone"),
        ("auto", {"layers": 3}, ValueError, "'layers' does not apply"),
        ("gcn", {"device": "tpu"}, ValueError, "device must be one of"),
        ("gcn", {"lr": 1e30, "epochs": 10}, FloatingPointError, "diverged"),
    ],
)
def test_bad_settings_are_named(name, settings, error, message):
    with pytest.raises(error, match=message):
        gq.fit(communities(), name, **settings)


def test_unfit_data_is_named():
    data = communities()
    with pytest.raises(ValueError, match="at least 2 classes"):
        gq.fit(dataclasses.replace(data, train_mask=data.train_mask & (data.y == 1)), "gcn")
    model = gq.fit(data, "gcn-drop", epochs=1)
    with pytest.raises(ValueError, match="features"):
        model.predict(communities(classes=4))
    with pytest.raises(ValueError, match="samples must be at least 1"):
        model.predict(data, samples=0)


def test_figures_by_hand():
    data = communities(nodes=18)  # its test nodes are the last six, of classes 0 1 2 0 1 2
    data = dataclasses.replace(data, train_mask=data.train_mask & (data.y < 2))
    result = gq.fit(data, "gcn", epochs=1).predict(data)
    label, entropy = torch.tensor([0, 1, 0, 0, 0, 0]), torch.tensor([0.1, 0.2, 0.9, 0.6, 0.5, 0.55])
    figures = score(dataclasses.replace(result, label=label.repeat(3), entropy=entropy.repeat(3)), data)
    expected = {
        "accuracy": 3 / 4,
        "misclassification_auroc/entropy": 2 / 3,
        "misclassification_aupr/entropy": (1 + 1 + 3 / 4) / 3,
        "ood_auroc/entropy": 7 / 8,
        "ood_aupr/entropy": (1 + 2 / 3) / 2,
    }
    assert {name: figures[name] for name in expected} == pytest.approx(expected)
    assert summarise([{"a": 1.0, "b": 5.0}, {"a": 3.0}]) == {
        "a": {"mean": 2, "std": 1},
        "b": {"mean": 5, "std": 0},
    }


def test_s_bgcn_t_k_on_cora(data_folder, device):
    if not (data_folder / "cora").is_dir():
        pytest.skip("needs Cora under GRAPHUQ_DATA")
    data = gq.load("cora").to(device)
    figures = score(gq.fit(data, "s-bgcn-t-k", seed=0).predict(data, seed=0), data)
    # The paper has means of 0.820 and 0.954; a single seed may be two points off.
    assert figures["accuracy"] >= 0.80 and figures["misclassification_aupr/dissonance"] >= 0.934


def test_threads_that_predict_at_once_do_not_disturb_each_other(data):
    model = gq.fit(data, "gcn-bbgdc", seed=0, epochs=3, hidden=16)
    counts = [5, 60, 10, 40]
    alone = [model.predict(data, samples=count, seed=0).epistemic for count in counts]
    with ThreadPoolExecutor(len(counts)) as pool:
        together = list(pool.map(lambda count: model.predict(data, samples=count, seed=0).epistemic, counts))
    assert_identical(together, alone)
    assert not any(module.training for module in model.modules())


@pytest.mark.parametrize("edges", ["graph", "edge_index"])
def test_any_object_with_the_fields_of_a_dataset_will_do(edges, data):
    fields = {name: getattr(data, name) for name in ("x", "y", "train_mask", "val_mask", "test_mask")}
    plain = SimpleNamespace(**fields, **{edges: data.graph if edges == "graph" else data.graph.edge_index})
    assert_identical(*(gq.fit(one, "gcn", seed=0, epochs=3).state_dict() for one in (plain, data)))


def test_an_open_ended_recipe_ends_even_if_nothing_selects(data, monkeypatch):
    monkeypatch.setattr(loop, "_BLIND_EPOCHS", 10)
    assert gq.fit(data, "gcn", seed=0, epochs=UNTIL_IT_STOPS, select="last").epoch == 10


def test_averaged_weights_are_the_mean_of_the_epochs(data):
    settings = {"seed": 0, "select": "last", "validate_every": 1}
    epochs = [gq.fit(data, "gcn", epochs=count, **settings).state_dict() for count in (1, 2, 3)]
    averaged = gq.fit(data, "gcn", epochs=3, averaging=0.9, **settings).state_dict()
    weights = [name for name in averaged if name.startswith("backbone.")]
    assert len(weights) == 4
    assert_close([averaged[name] for name in weights], [sum(e[name] for e in epochs) / 3 for name in weights])


def test_dropout_can_be_left_out_of_the_samples(data):
    settings = {"seed": 0, "epochs": 3, "sample_dropout": False}
    assert gq.fit(data, "gcn-drop", **settings).predict(data, samples=4).epistemic.max() < 1e-6
    assert gq.fit(data, "gcn-do-de", **settings).predict(data, samples=4).epistemic.max() > 1e-4
