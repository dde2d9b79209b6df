"""What `fit` makes of awkward data, and what the default recipe promises."""

import warnings

import networkx as nx
import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

import graphuq as gq

from .tables import QUICK, SMALL_JOB, answers, generate, predictions

NODES, EDGES = generate(60)
FEW = NODES.index < 3
EXPECTED = "no edge joins two nodes|seems to hold no classes"
AWKWARD_DATA = {
    "a class of one node": (NODES.assign(label=NODES.label.where(NODES.index != 5, "yak")), EDGES),
    "a rare class": (NODES.assign(label=NODES.label.where(~FEW, "ant")), EDGES),
    "a label per class": (NODES.assign(label=NODES.label.where(FEW)), EDGES),
    "a class per node": (NODES.assign(label=NODES.id), EDGES),
    "two nodes": (NODES[:2], EDGES[:1].assign(source="n0", target="n1")),
    "no edges": (NODES, EDGES[:0]),
    "only loops": (NODES, EDGES.assign(target=EDGES.source)),
    "a star": (NODES, EDGES.assign(target="n0")),
    "no features": (NODES[["id", "label"]], EDGES),
    "neither features nor edges": (NODES[["id", "label"]], EDGES[:0]),
    "one column": (NODES[["id", "label", "f0"]], EDGES),
    "constant columns": (NODES.assign(f0=1, f1=0, f2=-7.5), EDGES),
    "zeros": (NODES.assign(f0=0, f1=0, f2=0), EDGES),
    "huge values": (NODES.assign(f0=np.where(FEW, -3e38, 3e38), f1=NODES.f1 * 1e-40), EDGES),
    "huge and sparse": (NODES.assign(f0=np.where(FEW, 1e-30, 0), f1=np.where(FEW, 3e38, 0), f2=0), EDGES),
    "weights of 0": (NODES, EDGES.assign(weight=0.0)),
    "huge weights": (NODES, EDGES.assign(weight=1e30)),
    "tiny weights": (NODES, EDGES.assign(weight=1e-40)),
}


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("recipe", ["auto", "s-bgcn"])
@pytest.mark.parametrize("case", AWKWARD_DATA)
@pytest.mark.slow
def test_awkward_data_gives_finite_answers(case, recipe, directed):
    nodes, edges = AWKWARD_DATA[case]
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", f".* calibration nodes are too few|{SMALL_JOB}|.*({EXPECTED})")
        weight = "weight" if "weight" in edges else None
        result = predictions(nodes, edges, recipe, directed=directed, weight=weight)
    has_held_out = nodes.label.value_counts().max() >= 3
    frame = answers(result).drop(columns=[] if has_held_out else "ood_p_value")
    assert list(frame.id) == list(nodes.id) and np.isfinite(frame.select_dtypes("number")).all(axis=None)
    assert ((result.label_error_score >= 0) & (result.label_error_score <= 1)).all()
    assert result.probs.shape == result.prediction_set.shape == (len(nodes), nodes.label.nunique())


@pytest.mark.parametrize(
    ("recipe", "nodes", "weight"),
    [("auto", NODES, 1e38), ("s-bgcn", NODES.assign(f0=np.where(FEW, -3e38, 0), f1=0, f2=0), 1.0)],
    ids=["weights", "sparse features"],
)
def test_sums_beyond_float32_never_give_a_silent_nan(recipe, nodes, weight):
    try:
        result = predictions(nodes, EDGES.assign(w=weight), recipe, weight="w")
    except FloatingPointError as error:
        assert "diverged" in str(error)
    else:
        assert np.isfinite(answers(result).select_dtypes("number")).all(axis=None)
        assert result.label_error_score.isfinite().all()


def test_the_units_of_a_column_do_not_matter():
    nodes, edges = generate()
    rescaled = nodes.assign(f0=nodes.f0 * 2.0**80, f1=nodes.f1 * 2.0**-40)
    assert torch.equal(predictions(rescaled, edges).probs, predictions(nodes, edges).probs)


def test_directions_and_weights_are_heeded():
    nodes, edges = generate()
    edges["w"] = np.where((edges.source == "n0") | (edges.target == "n0"), 5.0, 1.0)
    plain, *others = (
        predictions(nodes, edges, **way).probs for way in ({}, {"directed": True}, {"weight": "w"})
    )
    assert not any(torch.allclose(plain, other, atol=1e-3) for other in others)


@pytest.mark.parametrize("weight", [None, "weight"])
def test_a_networkx_graph_is_predicted_as_it_was_read(weight):
    graph = nx.karate_club_graph()
    nx.set_node_attributes(graph, dict(graph.degree), "friends")
    data = gq.read_graph(graph, label="club", weight=weight)
    model = gq.fit(data, **QUICK)
    direct, read = (model.predict(form, coverage=0.8, seed=0) for form in (graph, data))
    assert direct.calibration_applies and direct.to_frame().equals(read.to_frame())


@pytest.mark.parametrize("recipe", ["auto", "s-bgcn"])
def test_a_given_split_is_kept_and_its_test_labels_change_nothing(recipe):
    nodes, edges = generate(labelled=1)
    nodes["split"] = np.repeat(["train", "val", "calibration", "test"], 30)
    data = gq.read_graph(nodes, edges)
    model = gq.fit(data, recipe, **QUICK)
    assert set(model.fitted_on) == set(nodes.id[:60])
    assert {data.ids[node] for node in model.calibration.nodes} == set(nodes.id[60:90])

    expected = answers(model.predict(data, seed=0))
    for label in ("cat", "ant", "elk", "yak", None):  # known, new before, among and after the known, absent
        changed = nodes.assign(label=nodes.label.where(nodes.split != "test", label))
        assert answers(predictions(changed, edges, recipe)).equals(expected), label


def test_calibration_labels_change_only_the_sets():
    nodes, edges = generate(labelled=1)
    nodes["split"] = np.repeat(["train", "val", "calibration"], 40)
    changed = nodes.assign(label=nodes.label.where(nodes.split != "calibration", "cat"))
    one, other = (answers(predictions(table, edges)) for table in (nodes, changed))
    assert [column for column in one if not one[column].equals(other[column])] == ["prediction_set"]


def fitted_by_default(nodes, edges):
    data = gq.read_graph(nodes, edges)
    model = gq.fit(data, seed=0)
    return model, model.predict(data, seed=0).to_frame()


def test_the_default_recipe_ignores_neighbours_that_say_nothing():
    nodes, edges = generate(600, alike=0.25, signal=3, labelled=0.5)
    model, frame = fitted_by_default(nodes, edges)
    truth, unlabelled = np.arange(600) % 3, nodes.label.isna()
    best = (nodes[["f0", "f1", "f2"]].to_numpy().argmax(1) == truth)[unlabelled].mean()  # from features alone
    accuracy = (frame.prediction == np.array(["cat", "dog", "fox"])[truth])[unlabelled].mean()
    assert model.backbone.trust < 0.25 and accuracy >= best - 0.05


def test_the_default_recipe_follows_neighbours_that_agree_and_finds_a_hidden_class():
    nodes, edges = generate(600, classes=("cat", "dog", "fox", None), signal=1.5, labelled=0.5)
    model, frame = fitted_by_default(nodes, edges)
    later, hidden = nodes.index >= 300, nodes.index % 4 == 3
    assert model.backbone.trust > 0.75
    assert (frame.prediction == ["cat", "dog", "fox", None] * 150)[later & ~hidden].mean() >= 0.9
    assert roc_auc_score(hidden[later], frame.ood_score[later]) >= 0.9


def test_sets_cover_and_confidence_is_calibrated_on_unlabelled_nodes():
    nodes, edges = generate(6000, alike=0.5, signal=1, labelled=0.5)
    data = gq.read_graph(nodes, edges)
    result = gq.fit(data, seed=0, epochs=30).predict(data, samples=8, seed=1)
    truth, unlabelled = torch.arange(3000, 6000) % 3, data.row_order[3000:]
    # With 600 nodes to calibrate and 3,000 to judge, coverage has a standard deviation of 0.013.
    assert result.prediction_set[unlabelled, truth].float().mean() == pytest.approx(0.9, abs=0.04)
    assert gq.calibration.ece(result.calibrated_probs[unlabelled], truth) <= 0.05
    assert roc_auc_score(result.label[unlabelled] != truth, result.error_score[unlabelled]) >= 0.65
