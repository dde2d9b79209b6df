"""The figures of docs/results.md, on one seed each. A bound leaves room for a seed's scatter and no more."""

from functools import reduce
from itertools import pairwise

import pytest
import torch
from sklearn.metrics import roc_auc_score
from torch_geometric.nn import GraphSAGE

import graphuq as gq
from graphuq.evaluation.metrics import score
from scripts import default_figures

from .modules import trained

pytestmark = pytest.mark.slow


@pytest.fixture
def load(data_folder):
    def load(name, left_out=()):
        if not (data_folder / name).is_dir():
            pytest.skip(f"needs {name} under GRAPHUQ_DATA")
        return gq.data.leave_out(gq.load(name), left_out) if left_out else gq.load(name)

    return load


def figures(data, name, **settings):
    return score(gq.fit(data, name, seed=0, **settings).predict(data, seed=0), data)


@pytest.mark.parametrize(("graph", "accuracy", "ece"), [("cora", 0.84, 0.05), ("citeseer", 0.72, 0.07)])
def test_the_default_is_accurate_and_calibrated(load, graph, accuracy, ece):
    found = figures(load(graph), "auto")
    assert found["accuracy"] >= accuracy and found["ece"] <= ece
    # A class of n calibration nodes is covered up to 1 / (n + 1) more often than asked.
    assert all(0.89 <= value <= 0.95 for name, value in found.items() if name.startswith("class_coverage"))
    by_score, by_dissonance = (
        found[f"misclassification_auroc/{name}"] for name in ("error_score", "dissonance")
    )
    assert by_score >= 0.72 and by_dissonance >= by_score - 0.01


@pytest.mark.parametrize(
    ("graph", "left_out", "auroc"),
    [("cora", [4, 5, 6], 0.94), ("citeseer", [3, 4, 5], 0.91), ("amazon-photo", [4, 5, 6, 7], 0.97)],
)
def test_the_default_finds_unseen_classes(load, graph, left_out, auroc):
    found = figures(load(graph, left_out), "auto")
    assert min(found["ood_auroc/ood_score"], found["ood_auroc/vacuity"]) >= auroc


def test_the_default_beats_label_propagation_with_three_labels_a_class(load):
    load("cora")
    runs = [default_figures.few_labels("cora", 3, seed) for seed in range(4)]  # draws differ by 7 points
    assert sum(run["auto"] - run["label propagation"] for run in runs) / len(runs) >= 0.03


def test_the_default_finds_classes_that_arrive_after_the_fit(load):
    load("cora")
    found = default_figures.arrival([4, 5, 6], True, seed=0)
    assert found["AUROC"] >= 0.92 and 0.01 <= found["false alarms"] <= 0.1


def test_anomalies_are_found(load):
    load("cora")
    found = default_figures.anomalies("cora", seed=0)
    assert min(found.pop("structure"), found.pop("features")) >= 0.95 and min(found.values()) >= 0.85


@pytest.mark.parametrize(("graph", "auroc"), [("tolokers", 0.84), ("minesweeper", 0.93)])
def test_the_default_ranks_a_minority_from_many_labels(data_folder, graph, auroc):
    if not (file := next(data_folder.rglob(f"{graph}.npz"), None)):
        pytest.skip(f"needs {graph} under GRAPHUQ_DATA")
    found = figures(gq.load(file), "auto")
    assert found["class_auroc/1"] >= auroc and found["class_coverage/1"] >= 0.88


def test_the_default_does_without_homophily(data_folder):
    if not (file := next(data_folder.rglob("squirrel*.npz"), None)):
        pytest.skip("needs squirrel under GRAPHUQ_DATA")
    data = gq.load(file)
    model = gq.fit(data, seed=0)
    assert model.backbone.trust < 0.2 and score(model.predict(data, seed=0), data)["accuracy"] >= 0.38


def test_sbgnn_costs_a_graphsage_with_batch_norm_no_accuracy(load):
    def make(inputs, outputs):
        return gq.accelerate(GraphSAGE(inputs, 64, 2, outputs, dropout=0.5, norm="batch_norm"))

    plain, evidential = (
        figures(load("cora"), name, backbone=make, samples=20)["accuracy"]
        for name in ("gcn-drop", "s-bgcn-t-k")
    )
    assert evidential >= max(plain - 0.01, 0.76)


def test_graph_dropconnect_trains_at_16_layers(load):
    assert figures(load("cora"), "gcn-bbgdc", layers=16, epochs=60, samples=20)["accuracy"] >= 0.738


def test_a_deep_stack_of_ones_own_trains_with_the_docstrings_settings(load):
    data, settings = (
        load("cora"),
        {"in_blocks": 2, "drop": 0.2, "learn": "beta-bernoulli", "renormalize": True},
    )
    torch.manual_seed(0)
    convs = torch.nn.ModuleList(gq.nn.GDCConv(*pair, **settings) for pair in pairwise([1433, *[64] * 15, 7]))
    for conv in convs[1:-1]:
        torch.nn.init.eye_(conv.lin.weight)

    def logits():
        return reduce(lambda x, conv: conv(x.relu(), data.graph), convs[1:], convs[0](data.x, data.graph))

    optimiser = torch.optim.Adam(convs.parameters(), lr=0.005)
    for _ in range(50):
        optimiser.zero_grad()
        loss = torch.nn.functional.cross_entropy(logits()[data.train_mask], data.y[data.train_mask])
        (loss + 0.01 * gq.nn.kl_divergence(convs)).backward()
        optimiser.step()
    convs.eval()
    assert (logits().argmax(1) == data.y)[data.test_mask].float().mean() >= 0.7


def test_no_class_loses_its_evidence_on_a_dense_graph(load):
    load("amazon-computers")
    data = gq.load("amazon-computers", seed=2)  # with raw features, two classes of this split die
    result = gq.fit(data, "s-gcn", seed=2, epochs=60).predict(data)
    assert (result.label == data.y)[data.test_mask].float().mean() >= 0.78


def test_gpn_is_accurate(load):
    assert figures(load("cora"), "gpn")["accuracy"] >= 0.8


def test_gpn_finds_a_label_shift(load):
    labels, data = load("cora").y, load("cora", [0, 1, 2, 3])
    judged, vacuity = (
        (labels < 3) | (data.test_mask & (labels > 3)),
        gq.fit(data, "gpn", seed=0).predict(data).vacuity,
    )
    assert roc_auc_score(labels[judged] < 3, vacuity[judged]) >= 0.89


@pytest.mark.filterwarnings("ignore:the data has no calibration nodes")
def test_a_wrapped_graphsage_finds_unseen_classes(load):
    data = load("cora", [4, 5, 6])
    torch.manual_seed(0)
    module = trained(gq.accelerate(GraphSAGE(1433, 64, 2, 4, dropout=0.5)), data, epochs=100)
    assert score(gq.wrap(module, data, seed=0).predict(data, seed=0), data)["ood_auroc/ood_score"] >= 0.93
