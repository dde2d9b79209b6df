"""Layers on a receptive field give the whole graph's rows, masks and gradients included."""

import pytest
import torch

from graphuq import Graph
from graphuq.core.keys import as_key
from graphuq.graph.receptive import receptive_field
from graphuq.methods import method_of
from graphuq.models.catalogue import find_recipe

from ..ops.plain import assert_same_function, randn


@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize("weighted", [True, False])
@pytest.mark.parametrize(
    ("name", "settings"),
    [("gcn", {"drop": 0.3}), ("gat", {}), ("gcn-bbgdc", {"layers": 3, "keep_self_loops": True})],
)
def test_the_rows_asked_for_are_the_whole_graphs(name, settings, weighted, training, device):
    edges = torch.cat([torch.randint(200, (2, 500)), torch.tensor([[3, 7], [3, 7]])], dim=1)
    graph = Graph(edges, 200, torch.rand(502) if weighted else None).to(device)
    backbone = method_of(find_recipe(name, None, settings)).build(5, 3).to(device).train(training)
    x, nodes = randn(200, 5, device=device, dtype=torch.float32), torch.tensor([7, 3, 150], device=device)
    field = receptive_field(graph, nodes, len(backbone.layers))
    assert field[-1].pattern.num_edges < field[0].pattern.num_edges < graph.num_edges
    outs = (backbone(x, edges, as_key(1, device))[nodes] for edges in (field, graph))
    assert_same_function(*outs, [x, *backbone.parameters()])


def test_a_layer_that_needs_most_edges_is_left_whole():
    graph = Graph(torch.ones(10, 10).to_sparse())
    first, last = receptive_field(graph, torch.tensor([0]), 2)
    assert first is graph.adjacency and last.pattern.num_edges == 10
