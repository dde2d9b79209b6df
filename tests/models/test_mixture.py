"""The default recipe's parts, and what it promises of the labels that it is given."""

import dataclasses
from types import SimpleNamespace

import lightgbm
import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import graphuq as gq
from graphuq.data import as_dataset
from graphuq.methods.mixture.folds import split_for_mixing
from graphuq.methods.mixture.trees import _GROWTH, Trees
from graphuq.methods.mixture.weights import fit_weights, opinion

from ..test_default_recipe import planted

pytestmark = pytest.mark.filterwarnings("ignore:training reached its cap", "ignore:too few calibration")


def labelled(count, nodes=600, **masks):
    """As a user has it: a generated graph whose first nodes have labels, and no split."""
    whole = gq.synthetic_graph(nodes, 6 * nodes, 8, 3)
    y = whole.y.masked_fill(torch.arange(nodes) >= count, -1)
    return as_dataset(SimpleNamespace(graph=whole.graph, x=whole.x, y=y, **masks), seed=0)


def trained(model):
    return {record["expert"] for record in model.history}


@pytest.mark.parametrize("classes", [2, 4])
def test_the_tensors_give_lightgbms_own_scores(classes):
    rows = torch.cat([torch.randn(500, 3), torch.randint(3, (500, 2)) / 3], 1)
    rows[:, 0] = 1 + rows[:, 0].round() * 2**-23  # neighbouring floats, between which no threshold fits
    y = ((rows[:, 0] > 1) + (rows[:, 1] * rows[:, 3] > 0) * 1 + (rows[:, 2] > 1)) % classes
    goal = {"objective": "binary"} if classes == 2 else {"objective": "multiclass", "num_class": classes}
    settings = _GROWTH | goal | {"min_data_in_leaf": 3, "num_threads": 1}
    booster = lightgbm.train(settings, lightgbm.Dataset(rows.numpy(), y.numpy()), 20)
    (trees := Trees(classes)).take(booster)
    expected = torch.from_numpy(booster.predict(rows.numpy(), raw_score=True)).float().view(500, -1)
    assert_close(trees.logits(rows)[:, -expected.shape[1] :], expected)


def test_the_weights_find_the_expert_that_knows_and_the_true_proportions():
    truth = 2 * torch.randn(4000, 3)
    y = torch.multinomial((truth + torch.tensor([1.0, 0, -1])).softmax(1), 1)[:, 0]
    opinions = opinion(torch.stack([torch.randn(4000, 3), truth / 4]))
    weights, offset, shares = fit_weights(opinions, y, torch.tensor([3.0, 1.0]))
    assert shares.tolist() == [0, 1] and weights[1] == pytest.approx(4, rel=0.1)
    assert_close(offset.float(), torch.tensor([1.0, 0, -1]), atol=0.15, rtol=0)


def test_few_drawn_labels_all_train_but_those_that_calibrate():
    data = labelled(30)
    used = split_for_mixing(data, 0)
    assert torch.equal(used.train_mask, data.train_mask | data.val_mask) and not used.val_mask.any()
    model = gq.fit(data, seed=0, epochs=10)
    assert torch.equal(model.backbone.labels >= 0, used.train_mask) and data.calibration_mask.any()
    probs, truth = model.method.out_of_fold(model.backbone)
    assert len(probs) == len(
        truth
    ) == used.train_mask.sum() and model.calibration.temperature == pytest.approx(1)


def test_given_validation_nodes_never_train(tmp_path):
    drawn, nodes = labelled(30), torch.arange(600)
    drawn.save(tmp_path)
    assert not split_for_mixing(gq.load(tmp_path), 0).val_mask.any()
    moved = drawn.val_mask & (drawn.val_mask.cumsum(0) > 1)
    for given in (
        labelled(30, train_mask=nodes < 15),
        labelled(30, val_mask=nodes < 15),
        dataclasses.replace(drawn, val_mask=moved),
    ):
        assert split_for_mixing(given, 0) is given


def test_calibration_labels_change_no_weight_and_no_expert_reads_held_out_ones():
    data = labelled(400)
    held_out = data.val_mask | data.calibration_mask
    other = dataclasses.replace(data, y=data.y.where(~data.calibration_mask, 0))
    one, two = (gq.fit(given, seed=0, epochs=5) for given in (data, other))
    assert_close(one.state_dict(), two.state_dict(), rtol=0, atol=0)
    assert (one.backbone.labels[held_out] == -1).all()


def test_many_labels_without_validation_nodes_spare_a_fifth():
    used = split_for_mixing(labelled(400, train_mask=torch.arange(600) < 400), 0)
    assert (used.train_mask.sum(), used.val_mask.sum()) == (320, 80)


@pytest.mark.parametrize(
    ("count", "nodes", "experts"),
    [
        (15, 600, {"appnp"}),
        (150, 600, {"appnp", "trees"}),
        (400, 600, {"appnp", "gcn", "deep", "trees"}),
        (3600, 4000, {"deep", "trees"}),
    ],
)
def test_each_expert_trains_only_where_it_can_help(count, nodes, experts):
    assert trained(gq.fit(labelled(count, nodes), seed=0, epochs=2)) == experts


def test_it_warns_at_the_cap_and_not_where_validation_stops_it(recwarn):
    data = planted(nodes=600, labelled=100, apart=1.5)
    gq.fit(data, seed=0, patience=10)
    gq.fit(dataclasses.replace(data, y=torch.randint(4, (600,))), seed=0, epochs=40)
    assert not recwarn
    with pytest.warns(UserWarning, match="its cap of 3 epochs while the .* still improved"):
        gq.fit(data, seed=0, epochs=3)


@pytest.mark.slow
def test_it_learns_a_rule_of_thresholds_on_skewed_columns_and_neighbours():
    data = planted(nodes=4000, labelled=700)
    x = torch.randn(4000, 6).mul(2).exp()
    around = gq.ops.aggregate(data.graph, (x[:, :1] > 1).float(), reduce="mean")[:, 0]
    data = dataclasses.replace(data, x=x, y=((x[:, 1] > 0.5) ^ (around > 0.55)).long())
    new, old = (gq.fit(data, name, seed=0).predict(data).label == data.y for name in ("auto", "blend"))
    assert new[data.test_mask].float().mean() >= old[data.test_mask].float().mean() + 0.25


@pytest.mark.parametrize("count", [300, 500])
def test_a_rare_class_does_not_make_random_edges_seem_homophilous(count):
    torch.manual_seed(1)
    y, x = (torch.rand(4000) < 0.03).long(), torch.randn(4000, 6)
    x[:, 0] += 2.5 * y
    graph = gq.Graph(torch.randint(4000, (2, 12_000)), 4000, undirected=True)
    data = as_dataset(SimpleNamespace(graph=graph, x=x, y=y.where(torch.arange(4000) < count, -1)), seed=0)
    model = gq.fit(data, seed=0, epochs=60)
    assert model.backbone.trust == 0 and roc_auc_score(y, model.predict(data).probs[:, 1]) >= 0.88


def test_a_cross_validation_picks_the_telling_columns_of_wide_features():
    data = labelled(200)
    x = torch.randn(600, 200)
    x[:200, 150:153] += 2 * torch.eye(3)[data.y[:200]]
    model = gq.fit(dataclasses.replace(data, x=x), seed=0, epochs=2)
    assert {150, 151, 152} <= set(model.backbone.table.columns.tolist())


def test_double_precision_moves_no_value_past_its_quantile():
    data = labelled(400)
    data = dataclasses.replace(data, x=data.x.round())
    model = gq.fit(data, seed=0, epochs=5)
    model.backbone.weights[:-1] = 0.3  # all experts but the regression, which only few labels fit
    single = model.predict(data, seed=0).probs
    assert ((model.double().predict(data, seed=0).probs - single).abs().amax(1) < 1e-4).float().mean() > 0.98


def test_a_bare_state_dict_predicts_on_any_graph():
    model = gq.fit(labelled(400), seed=0, epochs=5)
    bare, other = gq.Model(model.recipe, 8, 3), labelled(0, nodes=500)
    bare.load_state_dict(model.state_dict())
    assert bare.predict(other).probs.shape == (500, 3)


@pytest.fixture(scope="module")
def with_a_hidden_class():
    data = gq.data.leave_out(gq.synthetic_graph(1200, 12_000, 16, 4), [3])
    model = gq.fit(data, seed=0, epochs=40)
    return data, model, model.predict(data, seed=0)


def test_the_measures_are_those_of_the_dirichlet_that_predicts(with_a_hidden_class):
    *_, result = with_a_hidden_class
    alpha = result.probs.double() * (3 / result.vacuity.double()).unsqueeze(1)
    again = gq.ops.dirichlet_uncertainty((alpha - 1).clamp(min=1e-30).log())
    for name in ("probs", "vacuity", "dissonance", "entropy", "differential_entropy"):
        assert_close(getattr(again, name).float(), getattr(result, name), atol=1e-4, rtol=1e-4)
    assert_close(result.aleatoric + result.epistemic, result.entropy)
    assert result.epistemic.min() >= 0 and result.epistemic.max() > 0


def test_evidence_falls_for_an_unseen_class(with_a_hidden_class):
    data, _, result = with_a_hidden_class
    unseen = data.y == 3
    by_vacuity, by_score = (roc_auc_score(unseen, own) for own in (result.vacuity, result.ood_score))
    assert by_vacuity >= max(0.95, by_score - 0.01)
    assert result.vacuity[unseen].median() > 10 * result.vacuity[~unseen].median()


def test_the_seed_decides_only_how_the_entropy_splits(with_a_hidden_class):
    data, model, result = with_a_hidden_class
    other = model.predict(data, seed=1, samples=7)
    tensors = {name: value for name, value in vars(result).items() if torch.is_tensor(value)}
    changed = {name for name, value in tensors.items() if not torch.equal(value, getattr(other, name))}
    assert changed == {"aleatoric", "epistemic"}


def test_the_trees_are_the_same_at_any_thread_count():
    data, threads, states = labelled(400), torch.get_num_threads(), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            states.append(gq.fit(data, seed=0, epochs=3).backbone.experts["trees"].state_dict())
    finally:
        torch.set_num_threads(threads)
    assert len(states[0]["leaves"])
    assert_close(*states)
