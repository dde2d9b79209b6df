"""The default recipe on generated graphs of the kinds that mislead a plain GCN or a plain scaler."""

import dataclasses

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch.testing import assert_close

import graphuq as gq
from graphuq.data.splits import make_split
from graphuq.ops.features import densified
from graphuq.preprocessing.scaling import Scaler


def planted(nodes=400, degree=4, labelled=30, apart=4.0, unlike=False):
    """Four classes along four axes. Edges are random, or only between classes if `unlike`."""
    y = torch.arange(nodes) % 4
    edges = torch.randint(nodes, (2, degree * nodes // 2))
    edges = edges[:, y[edges[0]] != y[edges[1]]] if unlike else edges
    x = torch.randn(nodes, 4) + apart * torch.eye(4)[y]
    train, known = torch.arange(nodes) < 3 * labelled, torch.arange(nodes) < 4 * labelled
    return gq.Dataset(gq.Graph(edges, nodes, undirected=True), x, y, train, known & ~train, ~known)


def accuracy(data, x):
    data = dataclasses.replace(data, x=x)
    return (gq.fit(data, seed=0).predict(data, seed=0).label == data.y)[data.test_mask].double().mean()


def test_one_extreme_row_does_not_flatten_the_columns():
    data = planted()
    assert accuracy(data, data.x.index_fill(0, torch.tensor(0), 9999)) > 0.9


def test_measurements_count_among_many_one_hot_columns():
    data = planted()
    x = torch.cat([100 + 10 * data.x, torch.eye(60)[torch.randint(60, (400,))]], dim=1)
    assert accuracy(data, x.to_sparse_csr()) > 0.9


def test_tf_idf_is_its_plain_definition_in_either_layout():
    words, age = (torch.rand(50, 9) < 0.2).float(), torch.randint(4, (50, 1)).float()
    x, scaler = torch.cat([words, age], dim=1), Scaler("tf-idf", 10)
    scaler.fit(x.to_sparse_csr())
    rarity = 1 + (51 / (1 + words.sum(0))).log()
    expected = [torch.nn.functional.normalize(words * rarity), (age - age.mean()) / age.std(correction=0)]
    for given in (x, x.to_sparse_csr()):
        assert_close(densified(scaler(given), x.dtype), torch.cat(expected, dim=1))


def test_validation_overrules_a_homophily_that_few_edges_suggest():
    data = planted(nodes=1500, degree=6, labelled=10, apart=3.0, unlike=True)
    assert gq.fit(data, seed=0).backbone.trust == 0


def test_nodes_far_beyond_a_known_class_are_suspect():
    data = planted()
    model, far = gq.fit(data, seed=0), torch.arange(400) >= 370
    with pytest.warns(UserWarning, match="calibration no longer applies"):
        result = model.predict(dataclasses.replace(data, x=data.x + 50 * far[:, None] * torch.eye(4)[0]))
    assert roc_auc_score(far, result.ood_score) > 0.9


def test_drawn_validation_nodes_hold_rare_classes_in_proportion():
    y = (torch.arange(10_000) < 300).long()
    shares = [y[make_split(y, seed=seed)[1]].double().mean() for seed in range(20)]
    assert sum(shares) / 20 == pytest.approx(280 / 9960, abs=0.007)  # four standard errors
