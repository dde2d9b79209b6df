"""`gpn` against its definition. tests/models/test_real_graphs.py has its figures."""

import dataclasses
import math

import pytest
import torch
from torch.nn.functional import one_hot
from torch.testing import assert_close
from torch_geometric.nn import APPNP

import graphuq as gq
from graphuq.methods.gpn import GPN, RadialFlows

from ..ops.generated import communities


def test_each_flow_is_a_density():
    flows = RadialFlows(steps=4, classes=3, width=2).double()
    for weight in flows.parameters():
        weight.data.normal_()
    axis = torch.linspace(-16, 16, 641, dtype=torch.float64)
    masses = flows(torch.cartesian_prod(axis, axis)).exp().sum(0) * 0.05**2
    assert_close(masses, torch.ones_like(masses), rtol=0, atol=1e-3)


def test_the_evidence_is_a_budget_times_a_density_under_pagerank():
    data = communities(sparse=False)
    data = dataclasses.replace(data, train_mask=data.train_mask & (torch.arange(90) != 0))
    model = gq.fit(data, "gpn", seed=0, epochs=5, features="raw", hops=4, teleport=0.2, latent=6)
    network, shares = model.backbone, torch.tensor([9, 10, 10]) / 29
    density = network.flows(network.last(network.first(data.x).relu())).exp()
    alpha = 1 + APPNP(4, 0.2)((4 * math.pi) ** 3 * shares * density, data.graph.edge_index)
    result = model.predict(data)
    assert_close((result.probs, result.vacuity), (alpha / alpha.sum(1, keepdim=True), 3 / alpha.sum(1)))


def test_each_nodes_own_evidence_follows_the_teacher(monkeypatch):
    data = communities(sparse=False)
    taught = (data.y + 1) % 3  # so that the labels cannot be what it follows
    monkeypatch.setattr(GPN, "_soft_targets", lambda *_: one_hot(taught).float())
    settings = {"epochs": 100, "select": "last", "features": "raw", "dropout": 0.0, "teacher_weight": 20}
    network = gq.fit(data, "gpn", seed=0, **settings).backbone
    assert (network.own_log_evidence(data.x).argmax(1) == taught).sum() > 80


def test_a_joint_teacher_is_refused():
    with pytest.raises(ValueError, match="'pretrained' or 'none'"):
        gq.fit(communities(), "gpn", teacher="joint")


def test_evidence_vanishes_far_from_the_training_nodes():
    data = communities(sparse=False)
    model = gq.fit(data, "gpn", seed=0, epochs=30, features="raw")
    alone = dataclasses.replace(data, graph=gq.Graph([[], []], 90), x=1e4 * data.x)
    model.calibration.fingerprint = None
    assert (
        model.predict(alone).vacuity[data.x.sum(1) > 0].min()
        > 0.99
        > 0.5
        > model.predict(data).vacuity.mean()
    )
