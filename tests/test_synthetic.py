import numpy as np
import pytest
import torch

import graphuq as gq
from graphuq.data import synthetic, synthetic_graph


def fields_of(data):
    return data.graph.edge_index, data.x, data.y, data.train_mask, data.val_mask, data.test_mask


@pytest.mark.parametrize(
    "shape",
    [
        (20, 0, 1, 1),
        (20, 1, 1, 1),
        (40, 3, 2, 2),
        (61, 61 * 60, 3, 3),
        (61, 61 * 60 - 2, 3, 3),
        (200, 9_950, 5, 7),  # the most that are drawn one by one
        (200, 9_952, 5, 7),
        (3_000, 200_001, 30, 47),
    ],
    ids=str,
)
def test_has_the_shape_asked_for(shape, monkeypatch):
    monkeypatch.setattr(synthetic, "_BLOCK", 1_000)
    monkeypatch.setattr(synthetic, "_ROUND", 30_000)
    nodes, edges, features, classes = shape
    data = synthetic_graph(*shape)
    assert (data.graph.num_nodes, data.graph.num_edges) == (nodes, edges // 2 * 2)
    assert (data.x.shape, data.x.layout, data.num_classes) == ((nodes, features), torch.strided, classes)
    source, target = data.graph.edge_index
    assert (source != target).all() and ((source * nodes + target).diff() > 0).all()
    assert torch.equal((target * nodes + source).sort().values, source * nodes + target)
    assert data.y[data.train_mask].bincount().tolist() == [20] * classes
    assert data.val_mask.sum() == min(500, (nodes - 20 * classes) // 2)
    assert (data.train_mask | data.val_mask | data.test_mask).all()


def test_has_hubs_and_planted_classes_that_ids_do_not_betray():
    data = synthetic_graph(20_000, 400_000, 32, 8)
    source, target = data.graph.edge_index
    degree = source.bincount(minlength=20_000)
    assert degree.max() > 30 * degree.median()
    assert 0.85 < (data.y[source] == data.y[target]).float().mean() < 0.95
    means = torch.stack([data.x[data.train_mask & (data.y == label)].mean(0) for label in range(8)])
    assert 0.65 < (torch.cdist(data.x, means).argmin(1) == data.y).float().mean() < 0.8
    assert abs(np.corrcoef(np.arange(20_000), degree.log1p())[0, 1]) < 0.03
    assert all((data.y[step:] == data.y[:-step]).float().mean() < 0.14 for step in (1, 8))
    assert degree[data.train_mask].median() < 1.3 * degree.median()


def test_crowded_graphs_come_from_the_same_distribution(monkeypatch):
    def statistics():
        data = synthetic_graph(600, 40_000, 1, 6)
        source, target = data.graph.edge_index
        return np.mean((data.y[source] == data.y[target]).numpy()), np.bincount(source).std()

    drawn = statistics()
    monkeypatch.setattr(synthetic, "_CROWDED", 0)
    assert statistics() == pytest.approx(drawn, rel=0.04)


def test_the_seed_decides_everything():
    first, again, other = (fields_of(synthetic_graph(300, 2_000, 4, 3, seed)) for seed in (-1, -1, 2))
    assert all(map(torch.equal, first, again)) and not any(map(torch.equal, first, other))


def test_the_edges_lift_a_model_past_the_features():
    data = synthetic_graph(2_000, 40_000, 100, 47)
    label = gq.fit(data, "s-bgcn", seed=0, epochs=30).predict(data, samples=4, seed=0).label
    assert (label == data.y)[data.test_mask].float().mean() > 0.85


@pytest.mark.parametrize(
    ("shape", "error", "message"),
    [
        ((59, 10, 4, 3), ValueError, "need at least 60 nodes, not 59"),
        ((20, 382, 4, 1), ValueError, "at most 380 edges, not 382"),
        ((20, -2, 4, 1), ValueError, "edges must be at least 0"),
        ((20, 2, 0, 1), ValueError, "features must be at least 1"),
        ((20, 2, 1, 0), ValueError, "classes must be at least 1"),
        ((2**31, 2, 1, 1), ValueError, "nodes must be at most"),
        ((100, 1e3, 1, 1), TypeError, "edges must be an integer"),
    ],
)
def test_impossible_shapes_are_named(shape, error, message):
    with pytest.raises(error, match=message):
        synthetic_graph(*shape)
