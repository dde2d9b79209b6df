"""Sets that cover each class, and the figures that show a rare one."""

import dataclasses
import json
import math

import pytest
import torch
from sklearn.metrics import average_precision_score, recall_score, roc_auc_score

import graphuq as gq
from graphuq.calibration import conformal_threshold
from graphuq.evaluation.classes import class_figures, set_figures
from graphuq.models.sets import class_sets, class_thresholds, label_scores, p_values

from .tables import FILES, answers, generate, write


def calibrated(nodes, bias):
    probs = (torch.randn(nodes, len(bias)) + torch.tensor(bias)).softmax(1)
    return probs, torch.multinomial(probs, 1)[:, 0]


@pytest.mark.parametrize("coverage", [0.07, 0.5, 0.9])
def test_each_threshold_is_its_classs_own(coverage):
    scores, labels = torch.rand(300, dtype=torch.float64), torch.randint(4, (300,))
    thresholds, is_thin = class_thresholds(scores, labels, 4, coverage)
    assert thresholds.tolist() == [conformal_threshold(scores[labels == k], coverage) for k in range(4)]
    assert not is_thin.any()


def test_classes_with_too_few_nodes_share_a_threshold():
    labels = torch.tensor([0] * 50 + [1] * 8 + [2] * 4)
    scores = torch.rand(62, dtype=torch.float64) + labels
    thresholds, is_thin = class_thresholds(scores, labels, 4, 0.9)
    assert is_thin.tolist() == [False, True, True, True]
    assert thresholds[1:].tolist() == [conformal_threshold(scores[50:], 0.9)] * 3
    assert class_thresholds(scores[:58], labels[:58], 2, 0.9)[0][1] == scores[:58].max()
    assert class_thresholds(scores[:8], labels[:8], 2, 0.9)[0].tolist() == [math.inf] * 2


def test_a_rare_class_is_covered_and_no_set_is_empty():
    probs, labels = calibrated(20_000, [0, -4.5])
    figures = set_figures(probs, labels, ["fair", "fraud"])
    assert (
        figures["class_coverage/fraud"] == pytest.approx(0.9, abs=0.01)
        and figures["class_coverage/fair"] >= 0.9
    )
    thresholds, _ = class_thresholds(label_scores(probs, labels), labels, 2, 0.1)
    assert class_sets(probs, thresholds).gather(1, probs.argmax(1, keepdim=True)).all()


def test_p_values_count_ties_and_the_node_itself():
    found = p_values(torch.tensor([0.0, 2, 2.5, 9]), torch.tensor([3.0, 1, 2]))
    assert found.tolist() == [1, 0.75, 0.5, 0.25]


def test_the_figures_by_class_are_scikit_learns():
    probs, labels = calibrated(500, [0, -1, -2])
    figures = class_figures(probs, labels, "abc")
    assert figures["majority_accuracy"] == figures["class_share/a"] == (labels == 0).double().mean()
    recalls = recall_score(labels, probs.argmax(1), average=None)
    for label, name in enumerate("abc"):
        areas = (area(labels == label, probs[:, label]) for area in (roc_auc_score, average_precision_score))
        found = [figures[f"class_{figure}/{name}"] for figure in ("recall", "auroc", "average_precision")]
        assert found == pytest.approx([recalls[label], *areas])


@pytest.mark.parametrize("recipe", ["auto", "gcn"])
def test_sets_need_no_draw_and_a_warning_names_the_thin_class(recipe):
    nodes, edges = generate(400, classes=("cat", "dog"), signal=1, alike=0.6)
    data = gq.read_graph(nodes.assign(label=nodes.label.where(nodes.index >= 15, "yak")), edges)
    model = gq.fit(data, recipe, seed=0, epochs=60)
    with pytest.warns(UserWarning, match="coverage of 0.9 in the class 'yak', which"):
        one, other = (model.predict(data, seed=seed).prediction_set for seed in range(2))
    assert torch.equal(one, other) and one.any(1).all() and not one.all()


def test_fit_and_evaluate_show_a_class_that_is_never_found(graphuq):
    nodes, edges = generate(1500, signal=0, alike=0.34, labelled=1)
    write(nodes.assign(label=["fraud" if node % 33 == 0 else "fair" for node in nodes.index]), edges)
    said = graphuq(f"fit {FILES} --set epochs=10 -o model").out
    assert "commonest class would be right for 96.9 %" in said and "No node of 'fraud' was recognised" in said
    assert all(word in said for word in ("recall", "AUROC", "precision"))
    command = f"evaluate {FILES} --model gcn --set epochs=5 --seeds 1"
    assert "commonest class" in graphuq(command).out
    figures = json.loads(graphuq(f"{command} --json").out)
    by_class = {f"class_{figure}/fraud" for figure in ("recall", "auroc", "average_precision", "coverage")}
    assert {"majority_accuracy", *by_class} <= figures.keys()


def test_the_columns_of_probabilities_keep_classes_of_one_spelling_apart():
    data = dataclasses.replace(gq.synthetic_graph(90, 300, 4, 3), class_names=(1, "1", "=x"))
    result = gq.fit(data, "gcn", seed=0, epochs=3).predict(data)
    frame = answers(result)
    assert list(frame)[-3:] == ["p_1", "p_1_", "p_=x"]
    assert torch.equal(torch.tensor(frame.iloc[:, -3:].to_numpy()), result.calibrated_probs)


def test_fit_shows_the_figures_of_validation_nodes_that_it_set_aside_itself(graphuq):
    nodes, edges = generate(600, labelled=1)
    write(nodes.assign(split=["train"] * 400 + ["test"] * 200), edges)
    assert "Accuracy on the validation nodes" in graphuq(f"fit {FILES} --set epochs=5 -o model").out
