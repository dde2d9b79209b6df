"""Matrices of nodes × classes are worked on a run of rows at a time, to the same result."""

import dataclasses

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import graphuq as gq
from graphuq.calibration import conformal_scores, conformal_sets
from graphuq.core import rows
from graphuq.evaluation import classes, metrics
from graphuq.models.prediction import set_texts

from .ops.generated import communities

NODES, CLASSES = 300, 10


@pytest.fixture
def data():
    data = communities(NODES, CLASSES)
    half = data.val_mask & (torch.arange(NODES) // CLASSES % 2 == 0)
    return dataclasses.replace(data, val_mask=data.val_mask & ~half, calibration_mask=half)


def fit(data):
    return gq.fit(data, "s-bgcn", seed=0, epochs=10, samples=2)


def test_the_length_of_a_run_changes_no_result(data, monkeypatch):
    def results():
        model = fit(data)
        result = model.predict(data, seed=0)
        calibrating = result.probs, data.calibration_mask, data.y[data.calibration_mask]
        tensors = [value for value in vars(result).values() if isinstance(value, torch.Tensor)]
        tensors += [conformal_scores(result.probs, seed=1), conformal_sets(*calibrating, seed=1)]
        return tensors, model.calibration.scores, metrics.score(result, data)

    at_once = results()
    monkeypatch.setattr(rows, "_ENTRIES_AT_ONCE", 7 * CLASSES)
    assert_close(results(), at_once, atol=0, rtol=0)


class WideTensors(TorchDispatchMode):
    """Notes the shape of each new tensor of eight-byte entries that has half as many as a prediction."""

    def __init__(self):
        super().__init__()
        self.shapes = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        results = function(*args, **kwargs or {})
        if not any(returned.alias_info for returned in function._schema.returns):
            tensors = [one for one in tree_leaves(results) if isinstance(one, torch.Tensor) and one.dim() > 1]
            wide = (one for one in tensors if one.element_size() == 8 and 2 * one.numel() > NODES * CLASSES)
            self.shapes += [tuple(one.shape) for one in wide]
        return results


def test_the_accumulators_sums_are_a_predictions_only_wide_matrix(data, monkeypatch):
    model = fit(data)
    monkeypatch.setattr(rows, "_ENTRIES_AT_ONCE", 50 * CLASSES)
    with WideTensors() as seen:
        model.calibrate(data, model.inputs(data), gq.ops.masks.as_key(0, model.device))
        assert model.predict(data).prediction_set is not None
    assert seen.shapes == [(NODES, CLASSES + 4)] * 2


def test_coverage_is_estimated_from_some_of_very_many_test_nodes(data, monkeypatch):
    result = fit(data).predict(data, seed=0)
    exact = metrics.score(result, data)
    monkeypatch.setattr(classes, "_MOST_TO_SPLIT", 80)
    estimate = metrics.score(result, data)
    changed = {name.partition("/")[0] for name in exact if exact[name] != estimate[name]}
    assert changed == {"coverage", "class_coverage", "set_size"}
    assert estimate["coverage"] == pytest.approx(exact["coverage"], abs=0.03)


def test_sets_of_more_classes_than_a_byte_has_bits():
    sets = torch.rand(200, 19) < 0.08
    expected = ["|".join(map(str, members.nonzero()[:, 0].tolist())) for members in sets]
    assert set_texts(sets.numpy(), range(19)) == expected and "" in expected
