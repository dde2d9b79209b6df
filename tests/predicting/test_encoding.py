"""A table's columns as features: fitted with a model, saved with it, and applied to later tables."""

import dataclasses
import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

import graphuq as gq
from graphuq.models import fitting
from graphuq.models.setup import encoded
from graphuq.preprocessing import encoding
from scripts.mixed_table import generate

from .tables import QUICK, SMALL_JOB, answers

NODES, EDGES = generate(400)
FEW = pd.DataFrame({"source": [0], "target": [1]})


@pytest.fixture(scope="module")
def data():
    return gq.read_graph(NODES, EDGES)


@pytest.fixture(scope="module")
def model(data):
    return gq.fit(data, **QUICK)


def features(data):
    return pd.DataFrame(data.x.to_dense().numpy(), columns=data.feature_names)


def small(**columns):
    return pd.DataFrame({"id": range(6), "label": list("aabbab"), **columns})


def test_the_features_of_each_kind():
    nodes = small(
        n=[1, None, 3, 4, 9, 2],
        town=["Oslo", "oslo ", "Rome", "Rome", "Bern", None],
        day=["1970-01-08 06:00"] * 3 + ["1970-01-01 00:00"] * 3,
        tags=["a|b", "b|b", "", "a", "z", "a"],
        note=["Red car", "red, RED bus", "a bus", "", "a cat", "one dog"],
    )
    x = features(encoded(gq.read_graph(nodes, FEW, text="note", categorical="town"))[0]).to_dict("list")
    assert (x["n"], x["n is blank"]) == ([1, 3, 3, 4, 9, 2], [0, 1, 0, 0, 0, 0])
    assert (x["town: oslo"], x["town is rare"]) == ([1, 1, 0, 0, 0, 0], [0, 0, 0, 0, 1, 1])
    assert (x["day"][0], x["day: time of day (sine)"][0], x["day: weekday (cosine)"][0]) == (7.25, 1, 1)
    assert (x["tags: b"], x["note: red"]) == ([1, 1, 0, 0, 0, 0],) * 2
    assert [name for name in x if name.startswith("note")] == ["note: a", "note: bus", "note: red"]


def test_an_identifier_stays_in_x_and_no_new_model_reads_it(data, model):
    assert "serial" in data.feature_names and "serial" not in model.feature_names
    expected = model.predict(data, seed=0).probs
    for nodes in (NODES.assign(serial=0), NODES.assign(serial=None), NODES.drop(columns=["serial", "email"])):
        assert torch.equal(model.predict(gq.read_graph(nodes, EDGES, like=model), seed=0).probs, expected)


def test_a_table_of_identifiers_alone_is_one_without_features():
    one, other = (gq.read_graph(NODES[["id", "label", *more]], EDGES) for more in (["serial"], []))
    assert torch.equal(*(gq.fit(own, **QUICK).predict(own, seed=0).probs for own in (one, other)))


def test_saved_models_and_datasets_keep_their_columns(data, model, tmp_path):
    model.save(tmp_path / "model"), data.save(tmp_path / "data")
    expected = model.predict(data, seed=0).to_frame()
    for own_model, own_data in [
        (gq.load_model(tmp_path / "model"), gq.load(tmp_path / "data")),
        pickle.loads(pickle.dumps((model, data))),
    ]:
        assert own_data.columns.equals(data.columns)
        assert own_model.predict(own_data, seed=0).to_frame().equals(expected)


def test_the_order_of_rows_and_the_container_change_no_feature(data, tmp_path):
    NODES.sample(frac=1, random_state=0).to_csv(tmp_path / "nodes.csv", index=False)
    NODES.to_parquet(tmp_path / "nodes.parquet")
    expected = features(encoded(data)[0])
    for name in ("nodes.csv", "nodes.parquet"):
        assert features(encoded(gq.read_graph(tmp_path / name, EDGES))[0]).equals(expected)


@pytest.mark.parametrize("is_like", [True, False])
def test_a_few_later_rows_get_the_features_that_they_had(data, model, is_like):
    """On their own they suggest other kinds, and lack the blanks."""
    some = NODES.dropna()[:3].assign(label=["fine", "fraud", "fine"])
    some["opened"] = pd.to_datetime(some.opened, dayfirst=True)
    later = gq.read_graph(some, EDGES[:0], like=model if is_like else None)
    expected = features(model.aligned(data)).iloc[some.index].reset_index(drop=True)
    pd.testing.assert_frame_equal(features(model.aligned(later)), expected)


def test_a_new_category_or_a_blank_is_no_error_but_is_told(model):
    later = NODES.assign(
        channel=NODES.channel.where(NODES.index > 0, "kiosk"), score=NODES.score.where(NODES.index > 1)
    )
    with pytest.warns(UserWarning) as caught:
        x = features(model.aligned(gq.read_graph(later, EDGES, like=model)))
    assert sorted(str(warning.message) for warning in caught) == [
        "column 'channel' has a new value, such as 'kiosk', for 1 of the nodes, which are in no category",
        "column 'score' is blank for 2 of the nodes, which take the fitted median",
    ]
    assert x.filter(like="channel").iloc[0].sum() == 0 and x.score[0] == pytest.approx(
        NODES.score.median(), abs=0.02
    )


def test_every_column_may_be_blank_later_but_none_absent(model):
    blank = NODES.assign(**dict.fromkeys(model.reading["kinds"]))
    with warnings.catch_warnings(action="ignore"):
        assert model.predict(gq.read_graph(blank, EDGES, like=model)).probs.isfinite().all()
    with pytest.raises(ValueError, match="no feature column 'note'"):
        gq.read_graph(NODES.drop(columns="note"), EDGES, like=model)
    with pytest.raises(ValueError, match="lacks the model's feature columns 'note'"):
        model.predict(gq.read_graph(NODES.drop(columns="note"), EDGES))


@pytest.mark.parametrize("form", ["matrix", "lists", "vectors"])
def test_columns_beside_other_features(form):
    nodes, matrix = small(n=[1.0, 2, 3, 4, 5, 7], town=list("xyxyxx")), np.arange(12.0).reshape(6, 2)
    other = {"matrix": matrix, "lists": {node: [node % 2] for node in range(6)}, "vectors": None}[form]
    nodes = nodes.assign(v=list(matrix)) if other is None else nodes
    first = gq.read_graph(nodes, FEW, other, columns=list(nodes)[2:])
    model = gq.fit(first, "gcn", epochs=2)
    gappy = nodes.assign(**{name: nodes[name].where(nodes.id != 2) for name in ("n", "v") if name in nodes})
    with pytest.warns(UserWarning, match="is blank for 1"):
        later = model.aligned(gq.read_graph(gappy, FEW, other, like=model))
        blank = nodes.assign(**{name: None for name in ("n", "v") if name in nodes})
        assert model.predict(gq.read_graph(blank, FEW, other, like=model)).probs.isfinite().all()
    assert model.num_features == 5 and features(later).equals(features(model.aligned(first)))


def test_a_bare_x_still_serves_a_model_of_numbers():
    data = gq.read_graph(NODES[["id", "label", "serial", "score", "logins"]], EDGES)
    model = gq.fit(data, "gcn", epochs=2)
    bare = SimpleNamespace(x=data.x, edge_index=data.graph.edge_index)
    assert torch.equal(model.predict(bare).probs, model.predict(data).probs)


def test_wide_results_are_sparse_and_capped(data, monkeypatch):
    whole = features(encoded(data)[0])
    assert encoded(data)[0].x.is_sparse_csr
    assert not encoded(gq.read_graph(NODES[["id", "label", "age", "plan"]], EDGES))[0].x.is_sparse_csr
    monkeypatch.setattr(encoding, "MOST_INDICATORS", 200)
    monkeypatch.setattr(encoding, "_ROWS_AT_ONCE", 64)
    capped, fitted = encoded(data)
    assert (fitted.groups() > 0).sum() <= 200 and "rarer ones" in fitted.summary()
    words = features(capped).filter(like="note: ")
    assert words.equals(whole[list(words)]) and 100 < words.shape[1] < 120


def test_a_checkpoint_that_saw_x_alone_goes_on_with_it(data, tmp_path, monkeypatch):
    options = {"seed": 0, "epochs": 4, "checkpoint": tmp_path / "state"}
    with monkeypatch.context() as patch:  # as version 0.1 did
        patch.setattr(fitting, "encoded", lambda own: (own, None))
        expected = answers(gq.fit(data, "gcn", **options).predict(data))
    resumed = gq.fit(data, "gcn", **options)
    later = gq.read_graph(NODES.drop(columns="note"), EDGES, like=resumed)
    assert resumed.feature_names == data.feature_names and answers(resumed.predict(later)).equals(expected)
    with pytest.raises(ValueError, match=r"row 0 .*'score'.*no value for a blank"):
        gq.read_graph(NODES.assign(score=NODES.score.where(NODES.index > 0)), EDGES, like=resumed)


def test_a_damaged_encoding_is_refused(model, tmp_path):
    damaged = pickle.loads(pickle.dumps(model))
    damaged.encoding = dataclasses.replace(model.encoding, kept=model.encoding.kept[::-1])
    damaged.save(tmp_path)
    with pytest.raises(ValueError, match="damaged: its encoders do not give its features"):
        gq.load_model(tmp_path)


@pytest.mark.slow
def test_fraud_is_found_from_the_raw_columns():
    data = gq.read_graph(*generate(5000))
    with warnings.catch_warnings(action="error"):
        warnings.filterwarnings("ignore", SMALL_JOB)
        probs = gq.fit(data, seed=0, epochs=40).predict(data, samples=1).probs
    held_out = data.calibration_mask
    assert roc_auc_score(data.y[held_out], probs[held_out, 1]) > 0.75
