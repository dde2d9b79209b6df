"""Predicting on a graph that has grown or changed since the fit. All the graphs are generated."""

import dataclasses
import warnings

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import graphuq as gq

from .tables import answers

pytestmark = pytest.mark.filterwarnings("error::UserWarning", "ignore:training reached its cap")

NODES = 2400
WHOLE = gq.synthetic_graph(NODES, 10 * NODES, 12, 4)
TURN = torch.randperm(NODES, generator=torch.Generator().manual_seed(0)) % 10
UNLABELLED, EVERY = TURN >= 5, torch.arange(NODES)


def part(nodes, ids=True, calibrates=True, **changes):
    """The subgraph of these nodes, in this order."""
    place = torch.full((NODES,), -1).index_put((nodes,), torch.arange(len(nodes)))
    edges, turn = place[WHOLE.graph.edge_index.long()], TURN[nodes]
    data = gq.Dataset(
        gq.Graph(edges[:, (edges >= 0).all(0)], len(nodes)),
        WHOLE.x[nodes],
        WHOLE.y[nodes],
        turn < 1,
        (turn >= 1) & (turn < 3),
        turn >= 5,
        ids=[f"n{node}" for node in nodes.tolist()] if ids else None,
        calibration_mask=(turn >= 3) & (turn < 5) if calibrates else None,
    )
    return dataclasses.replace(data, **changes)


def fit(data, recipe="auto", **settings):
    return gq.fit(data, recipe, seed=0, epochs=30, **settings)


def predict(model, data):
    """Also what it warns of."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        return model.predict(data, seed=0), " ".join(str(warning.message) for warning in caught)


@pytest.fixture(scope="module")
def model():
    with warnings.catch_warnings(action="ignore"):
        return fit(part(EVERY))


@pytest.mark.parametrize(
    ("recipe", "ids"), [("auto", True), ("auto", False), ("gcn", True), ("blend", False)]
)
def test_a_grown_graph_keeps_its_calibration_in_silence(recipe, ids, tmp_path):
    fit(part(EVERY[:1800], ids), recipe).save(tmp_path)
    order = EVERY.flip(0) if ids else EVERY
    result, judged = gq.load_model(tmp_path).predict(part(order, ids), coverage=0.98), UNLABELLED[order]
    assert result.calibration_applies
    # With 360 calibration nodes, these are three standard deviations.
    assert result.prediction_set[EVERY, WHOLE.y[order]][judged].float().mean() >= 0.955
    assert (result.ood_p_value[judged] <= 0.1).float().mean() == pytest.approx(0.1, abs=0.055)


def test_one_more_node_changes_next_to_nothing():
    wide = torch.cat([WHOLE.x, torch.randn(NODES, 60)], 1)
    model = fit(part(EVERY[1:], x=wide[1:]))
    before, after = (model.predict(part(EVERY[first:], x=wide[first:])) for first in (1, 0))
    alarms = before.ood_p_value <= 0.05, after.ood_p_value[1:] <= 0.05
    assert (alarms[0] & alarms[1]).sum() >= 0.85 * (alarms[0] | alarms[1]).sum()
    assert (before.prediction_set != after.prediction_set[1:]).any(1).float().mean() < 0.01


@pytest.mark.parametrize("ids", [True, False])
def test_features_that_never_vary_do_not_identify_nodes(ids):
    def plain(nodes):
        return dataclasses.replace(
            part(nodes, ids, x=torch.ones(len(nodes), 1)), ids=range(len(nodes)) if ids else None
        )

    model = gq.fit(plain(EVERY[:2000]), "gcn", epochs=1)
    assert predict(model, plain(EVERY))[0].calibration_applies
    assert not predict(model, plain(EVERY.flip(0)))[0].calibration_applies


def test_nodes_that_replace_unlabelled_ones_count_as_new(model):
    ids = [f"{'m' if is_new else 'n'}{node}" for node, is_new in enumerate((TURN >= 7).tolist())]
    sighting = model.survey.other_graph(dataclasses.replace(part(EVERY), ids=ids))
    assert sighting.new_share == pytest.approx(0.3, abs=0.05) and sighting.calibration.is_most


def test_the_stored_labels_count_and_not_the_new_datas(model):
    grown = part(EVERY[5:])
    one, other = (model.predict(data, seed=0) for data in (grown, dataclasses.replace(grown, y=grown.y * 0)))
    assert answers(one).equals(answers(other))


def test_another_order_of_the_same_nodes_gives_the_same_classes(model):
    order = torch.randperm(NODES)
    here, there = model.predict(part(EVERY)), model.predict(part(order))
    assert (here.label[order] == there.label).float().mean() > 0.995
    assert_close(here.anomaly_score[order], there.anomaly_score, atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(
    "data",
    [
        part(EVERY[:1000]),
        part(EVERY[1:], ids=False),
        dataclasses.replace(part(EVERY[1:]), ids=[f"m{node}" for node in range(1, NODES)]),
        dataclasses.replace(part(TURN.argsort(stable=True)), ids=part(EVERY).ids),
    ],
    ids=["most are gone", "no ids", "other ids", "the same ids for other nodes"],
)
def test_the_warning_stands_where_the_nodes_are_not_found(model, data):
    result, said = predict(model, data)
    assert not result.calibration_applies and "calibration no longer applies" in said
    assert (result.label == data.y).float().mean() > 0.8 and result.ood_p_value.isfinite().all()


@pytest.mark.parametrize("calibrates", [True, False])
def test_a_class_that_arrives_later_is_found_at_the_chosen_rate_of_false_alarms(calibrates):
    is_new = WHOLE.y == 3
    model = fit(part(EVERY[~is_new], calibrates=calibrates))
    before = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    result, _ = predict(model, part(EVERY))
    assert roc_auc_score(is_new[UNLABELLED], result.ood_score[UNLABELLED]) >= 0.97
    assert (result.ood_p_value[UNLABELLED & ~is_new] <= 0.05).float().mean() == pytest.approx(0.05, abs=0.04)
    assert_close(model.state_dict(), before, rtol=0, atol=0)


def test_a_labels_effect_on_its_own_node_is_what_leaving_it_out_shows(model):
    network, data = model.backbone, part(EVERY)
    context, labels = network.context(*model.inputs(data)), data.y.where(TURN < 1, -1)
    node, scorer = (TURN < 1).nonzero()[0], type(network.novelty)(12, 4)
    scorer.fit(context, labels, seed=0)
    within, effect = scorer(context)[node], scorer.own_labels_effect(context, labels, node)
    scorer.fit(context, labels.index_fill(0, node, -1), seed=0)
    assert effect[0, 0] > 0.005
    assert_close(effect, scorer(context)[node] - within, atol=1e-5, rtol=1e-3)


@pytest.mark.parametrize("recipe", ["auto", "gat"])
def test_anomalies_of_features_and_of_edges(recipe):
    """The features are mostly noise, so few changes show. The real graphs' tests ask for more."""
    model, odd = fit(part(EVERY), recipe), EVERY % 20 == 0
    edges = WHOLE.graph.edge_index.long()
    edges = edges[:, edges[0] < edges[1]]
    rewired = torch.where(odd[edges.flip(0)] & ~odd[edges], torch.randint(NODES, edges.shape), edges)
    for change in (
        {"x": torch.where(odd.unsqueeze(1), WHOLE.x.flip(1), WHOLE.x)},
        {"graph": gq.Graph(rewired, NODES, undirected=True)},
    ):
        assert roc_auc_score(odd, predict(model, part(EVERY, **change))[0].anomaly_score) >= 0.65


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("when", ["fitting", "predicting"])
def test_a_value_that_scaling_clips_is_the_top_anomaly(is_sparse, when):
    x = WHOLE.x.clone()
    x[77, :4] = 1e9
    plain, extreme = (part(EVERY, x=own.to_sparse_csr() if is_sparse else own) for own in (WHOLE.x, x))
    model = gq.fit(extreme if when == "fitting" else plain, "gcn", seed=0, epochs=2)
    assert model.predict(extreme).anomaly_score.argmax() == 77


def test_drift_is_named(model):
    shifted = WHOLE.x + WHOLE.x[:, 5].std() * (torch.arange(12) == 5)
    scrambled = gq.Graph(torch.randint(NODES, (2, 5 * NODES)), NODES, undirected=True)
    linked = part(EVERY[:2100]).graph.edge_index.long()
    wild = WHOLE.x * torch.where(EVERY % 10 == 0, 10, 1).unsqueeze(1)
    for change, trait in [
        ({"x": shifted}, "the feature 5"),
        ({"graph": scrambled}, "how like their neighbours"),
        ({"graph": gq.Graph(linked, NODES)}, "how many have no neighbour"),
        ({"graph": gq.Graph(torch.cat([linked, EVERY[2100:].expand(2, -1)], 1), NODES)}, "how many have no"),
        ({"x": wild}, "how many are anomalous"),
    ]:
        assert (
            f"has drifted: its nodes differ from the fitted graph's in {trait}"
            in predict(model, part(EVERY, **change))[1]
        )


def test_labels_that_are_no_fair_sample_are_named():
    degree, nobody = WHOLE.graph.adjacency.degree(), torch.zeros(NODES, dtype=torch.bool)
    for picked, trait in [(WHOLE.x[:, 2], "the feature 'c'"), (degree, "their number of neighbours")]:
        top = picked > picked.quantile(0.8)
        data = gq.Dataset(WHOLE.graph, WHOLE.x, WHOLE.y, top, nobody, nobody, feature_names="abcdefghijkl")
        with pytest.warns(UserWarning, match=f"no fair sample: they differ from the others in {trait}"):
            gq.fit(data, "gcn", epochs=1)


def test_without_held_out_nodes_there_are_no_p_values():
    data = part(EVERY, calibrates=False, val_mask=torch.zeros(NODES, dtype=torch.bool))
    result = gq.fit(data, "gcn", epochs=1).predict(data)
    assert result.ood_p_value is None and result.to_frame().ood_p_value.isna().all()
