"""Whatever has no effect is named in one warning, and whatever is so named has no effect."""

import dataclasses
import warnings
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import torch

import graphuq as gq
from graphuq.data import as_dataset
from graphuq.methods import method_of
from graphuq.models import ignored
from graphuq.models.catalogue import RECIPES, find_recipe
from graphuq.recipe import SETTING_TYPES

# Two values of each setting, of which one differs from a recipe's own enough to show in six epochs.
VALUES = {
    "layers": (2, 3),
    "hidden": (8, 16),
    "bias": (True, False),
    "output_bias": (True, False),
    "dropout": (0.3, 0.4),
    "features": ("raw", "row"),
    "heads": (2, 4),
    "output_heads": (2, 4),
    "attention_dropout": (0.1, 0.2),
    "sampling_attention_dropout": (0.1, 0.2),
    "drop": (0.3, 0.4),
    "blocks": (2, 3),
    "out_blocks": (2, 3),
    "share": ("edge", "source"),
    "normalize": ("sym", "row"),
    "renormalize": (True, False),
    "keep_self_loops": (True, False),
    "rescale": (True, False),
    "temperature": (0.1, 5.0),
    "rate_prior": (0.01, 0.99),
    "weight_decay": (0.5, 1.0),
    "decay_layers": ("first", "all"),
    "l2": (0.5, 1.0),
    "l2_weighting": ("keep", "drop"),
    "kl_weight": (100.0, 200.0),
    "kl_ramp": (0, 1000),
    "teacher_weight": (50.0, 100.0),
    "teacher_ramp": (0, 1),
    "teacher_epochs": (1, 3),
    "sigma": (1.0, 3.0),
    "lr": (0.05, 0.1),
    "select": ("last", "loss"),
    "patience": (1, 100),
    "averaging": (0.5, 0.9),
    "monte_carlo": (True, False),
    "samples": (2, 5),
    "sample_dropout": (True, False),
}
CASES = [
    ("auto", {}),
    ("auto", {"dropout": 0.0}),
    ("gcn", {"select": "last", "weight_decay": 0.0, "bias": False}),
    ("gcn-drop", {"dropout": 0.0, "weight_decay": 0.1}),
    ("gat", {"layers": 1}),
    ("s-bgat", {"sample_dropout": False, "sampling_attention_dropout": 0.0}),
    ("s-bgcn-t-k", {"prior_weight": 0.1, "teacher_ramp": 2, "weight_decay": 0.1}),
    ("s-bgcn-t", {"teacher": "joint", "teacher_ramp": 2, "weight_decay": 0.1}),
    ("s-bgcn-t", {"teacher_weight": 0.0, "weight_decay": 0.1}),
    ("gpn", {"weight_decay": 0.1}),
    ("gcn-do", {}),
    ("gcn-de", {}),
    ("gcn-bbgdc", {}),
    ("gcn-bbde", {"kl_weight": 0.0, "l2": 0.0, "layers": 1}),
    ("gcn-bde-arm", {"kl_weight": 10.0}),
]


@pytest.fixture(scope="module")
def data():
    return gq.synthetic_graph(150, 600, 6, 3)


def caught(call):
    with warnings.catch_warnings(record=True) as shown:
        warnings.simplefilter("always", UserWarning)
        call()
    return [warning for warning in shown if str(warning.message).startswith("ignoring")]


def short(name, settings):
    limits = {"epochs": 6, "teacher_epochs": 4, "hidden": 8, "samples": 3, "validate_every": 1, "lr": 0.03}
    taken = method_of(find_recipe(name, None, {})).settings
    return {setting: value for setting, value in limits.items() if setting in taken} | settings


def probs(data, name, settings):
    with warnings.catch_warnings(action="ignore"):
        result = gq.fit(data, name, seed=0, **settings).predict(data, seed=0)
    # The default's samples show only in its epistemic uncertainty.
    return torch.cat([result.probs, result.epistemic[:, None]], 1) if name == "auto" else result.probs


def variations(name, settings):
    """Each setting that can be changed alone, and the recipe with the change."""
    recipe = find_recipe(name, None, settings)
    for setting, values in VALUES.items():
        changed = settings | {setting: next(v for v in values if v != getattr(recipe, setting))}
        rescales = changed.get("rescale", recipe.rescale) and (recipe.renormalize or recipe.learn != "none")
        if setting in method_of(recipe).settings and not rescales:
            yield setting, changed


@pytest.mark.parametrize(("name", "settings"), CASES)
@pytest.mark.slow
def test_the_rules_are_true_both_ways(data, name, settings):
    settings = short(name, settings)
    recipe, expected = find_recipe(name, None, settings), probs(data, name, settings)
    for setting, changed in variations(name, settings):
        # A rule may hold for only one of the two values: the one that is overruled.
        recipes = recipe, find_recipe(name, None, changed)
        is_named = any(ignored.ignored_settings(one, [setting]) for one in recipes)
        if is_named or setting not in ("select", "patience"):  # which may well end at the same epoch
            gap = (probs(data, name, changed) - expected).abs().max()
            assert (gap < 1e-6) == is_named, setting


def test_every_rule_names_settings_and_is_put_to_the_test():
    recipes = [find_recipe(name, None, short(name, settings)) for name, settings in CASES]
    for rule in ignored.RULES:
        assert set(rule.names.split()) <= SETTING_TYPES.keys()
        assert any(rule.holds(one, method_of(one)) for one in recipes) or rule.names == "track_variation"


@pytest.mark.parametrize("name", ["blend", "gcn"])
def test_without_validation_nodes_nothing_stops_early(data, name):
    settings = {"epochs": 30, "lr": 0.5, "validate_every": 1}
    blind = dataclasses.replace(data, val_mask=torch.zeros_like(data.val_mask))
    for given, is_heeded in ((data, True), (blind, False)):
        patient, hasty = (probs(given, name, settings | {"patience": epochs}) for epochs in (100, 1))
        assert torch.equal(patient, hasty) != is_heeded
        assert bool(ignored.ignored_in_fitting(name, {"patience": 1}, given)) != is_heeded


@pytest.mark.parametrize(
    ("name", "settings", "named"),
    [
        ("gcn", {"sigma": 3.0}, "'sigma', since there is no prior"),
        ("gcn", {"sigma": 3.0, "teacher_ramp": 1, "teacher_weight": 2}, "'teacher_ramp', 'teacher_weight'"),
        ("gcn", {"layers": 1, "track_variation": True}, "'track_variation'"),
        ("gcn", {"checkpoint_seconds": 1}, "'checkpoint_seconds', since there is no checkpoint"),
        ("gcn-de", {"backbone": "gat"}, "'drop', 'share', 'normalize', 'renormalize', since a gat backbone"),
        ("gcn-gdc", {"backbone": "gcn"}, "'blocks', 'normalize', 'rescale', since a gcn backbone"),
        ("s-bgcn-t-k", {"backbone": "blend"}, "'teacher', 'teacher_epochs', 'prior_weight'"),
    ],
)
def test_one_warning_names_them_and_points_at_the_call(data, name, settings, named):
    (warning,) = caught(lambda: gq.fit(data, name, epochs=1, **settings))
    assert named in str(warning.message) and warning.filename == __file__


@pytest.mark.parametrize("dataset", [None, "cora", "citeseer", "amazon-photo"])
def test_the_named_recipes_give_no_warning(data, dataset):
    named = dataclasses.replace(data, name=dataset)
    assert [name for name in RECIPES if ignored.ignored_in_fitting(name, {"epochs": 5}, named)] == []


def test_settings_for_many_models_can_be_cut_to_those_that_count():
    limits = {"epochs": 2, "teacher_epochs": 2, "samples": 2}
    kept = [list(ignored.heeded_settings(name, None, limits)) for name in ("gcn", "gcn-do", "s-bgcn-t")]
    assert kept == [["epochs"], ["epochs", "samples"], list(limits)]


@pytest.mark.parametrize("name", ["gat", "gcn", "gcn-de", "auto"])
def test_edge_weights_are_named_just_where_they_do_not_count(data, name):
    ends = data.graph.edge_index
    weighted, ones = (
        dataclasses.replace(data, graph=gq.Graph(ends, 150, weights))
        for weights in (1.0 + ends.sum(0) % 5, torch.ones(ends.shape[1]))
    )
    is_ignored = torch.equal(probs(weighted, name, short(name, {})), probs(data, name, short(name, {})))
    assert is_ignored == (name == "gat")
    shown = caught(lambda: gq.fit(weighted, name, epochs=1).predict(weighted))
    assert ["'edge_weight'" in str(warning.message) for warning in shown] == [True, True] * is_ignored
    assert not caught(lambda: gq.fit(ones, name, epochs=1))


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("gcn", {"samples": 7}, "'samples'"),
        ("gcn", {"samples": 7, "fanout": -1}, "'samples'"),
        ("gcn", {"coverage": 0.8}, "'coverage'"),
        ("gcn", {"samples": 7, "fanout": 2}, None),
        ("gcn-drop", {"samples": 7}, None),
        ("gcn", {}, None),
    ],
)
def test_arguments_of_predict(data, name, arguments, named):
    model = gq.fit(data, name, epochs=1)
    shown = caught(lambda: model.predict(data, **arguments))
    assert [(named in str(one.message), one.filename) for one in shown] == [(True, __file__)] * bool(named)


@pytest.mark.parametrize(
    ("extra", "named"),
    [
        ({"edge_attr": torch.ones(2, 3)}, "'edge_attr', since there are no edge features"),
        ({"pos": torch.ones(3, 2), "time": np.ones(3)}, "'pos', 'time', since features are read from x"),
        ({"edge_type": torch.ones(2), "valid_mask": torch.ones(3)}, "one type; and 'valid_mask'"),
        ({"graph": gq.Graph([[0], [2]]), "edge_weight": torch.ones(2)}, "'edge_weight', since .* from graph"),
        ({"edge_weight": torch.ones(2), "n_id": torch.arange(3), "num_nodes": 3, "name": "toy"}, None),
    ],
)
@pytest.mark.parametrize("is_real", [False, True])
def test_fields_of_a_pyg_data(extra, named, is_real):
    kind = pytest.importorskip("torch_geometric.data").Data if is_real else SimpleNamespace
    pyg = kind(x=torch.eye(3), y=torch.tensor([0, 1, 0]), edge_index=torch.tensor([[0, 1], [1, 2]]), **extra)
    assert len(caught(lambda: as_dataset(pyg))) == bool(named)
    if named:
        with pytest.warns(UserWarning, match=named):
            gq.fit(pyg, "gcn", epochs=1)


def test_attributes_of_a_networkx_graph():
    karate = pytest.importorskip("networkx").karate_club_graph()
    for node in karate:
        karate.nodes[node]["email"] = f"member{node}@example.org"
    (warning,) = caught(lambda: as_dataset(karate))
    assert all(name in str(warning.message) for name in ("'email'", "identifier", "'weight'", "weight="))
    (warning,) = caught(lambda: gq.read_graph(karate, label="club"))
    assert "'weight'" in str(warning.message) and "'club'" not in str(warning.message)
    assert not caught(lambda: gq.read_graph(karate, label="club", weight="weight", ignore="email"))
    assert not caught(lambda: gq.read_graph(karate, like={"label": "club"}))


@pytest.mark.parametrize("second", [2.0, 0.5])
def test_weights_in_a_file(tmp_path, second):
    matrix, labels = scipy.sparse.csr_array([[0, 2.0], [second, 0]]), np.arange(2)
    parts = {f"adj_{part}": getattr(matrix, part) for part in ("data", "indices", "indptr", "shape")}
    np.savez(tmp_path / "g.npz", attr_matrix=np.eye(2), labels=labels, **parts)
    scipy.io.savemat(tmp_path / "g.mat", {"W": matrix, "y": labels})
    shown = caught(lambda: [gq.load(tmp_path / file) for file in ("g.npz", "g.mat")])
    assert ["the edge weights in" in str(one.message) for one in shown] == [True, True] * (second != 2)


def test_a_split_given_as_a_list_is_named():
    source = gq.synthetic_graph(60, 200, 4, 2)
    data = SimpleNamespace(graph=source.graph, x=source.x, y=source.y, train_idx=[1, 2], names=["a", "b"])
    with pytest.warns(UserWarning, match="ignoring the data's 'train_idx', since a split is given as"):
        gq.data.as_dataset(data)


def test_keys_for_anything_but_a_mat_file_are_named(tmp_path):
    gq.synthetic_graph(60, 200, 4, 2).save(tmp_path)
    with pytest.warns(UserWarning, match="ignoring 'keys'"):
        gq.load(tmp_path, keys={"edges": "a"})
