"""Small generated graphs, and the plain definitions that the operators and layers are held to."""

import torch

from graphuq import Graph

NODES = 12


def messy_edges(device="cpu", nodes=NODES):
    """Directed, with parallel edges, a doubled loop at node 0 and a last node that has no edge."""
    extras = torch.tensor([[0, 0, 1, 1, 2, 3], [0, 0, 2, 2, 1, 3]])
    return torch.cat([torch.randint(nodes - 1, (2, 3 * nodes)), extras], dim=1).to(device)


def messy_graph(device="cpu", nodes=NODES):
    edges = messy_edges(device, nodes)
    return Graph(edges, nodes, torch.rand(edges.shape[1], dtype=torch.float64) + 0.5)


def randn(*shape, device="cpu", dtype=torch.float64):
    return torch.randn(shape, dtype=dtype).to(device).requires_grad_()


def sparse_features(rows, columns, device="cpu", dtype=torch.float64):
    """Mostly zeros, in a dense tensor."""
    return (torch.randn(rows, columns, dtype=dtype) * (torch.rand(rows, columns) < 0.4)).to(device)


def strided(tensor):
    """The same values, with no axis contiguous."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def dense(graph, factor=1.0):
    """The float64 matrix whose entry [t, s] sums weight · factor over the edges s → t."""
    source, target = graph.edge_index
    weight = torch.ones_like(source) if graph.edge_weight is None else graph.edge_weight
    zeros = torch.zeros(graph.num_nodes, graph.num_nodes, dtype=torch.float64, device=graph.device)
    return zeros.index_put((target, source), weight.double() * factor, accumulate=True)


def aggregate(graph, x, gates):
    """`gates` is [E, blocks]."""
    parts = x.double().tensor_split(gates.shape[1], dim=1)
    return torch.cat([dense(graph, gate) @ part for gate, part in zip(gates.t(), parts, strict=True)], dim=1)


def attend(graph, x, source_score, target_score, gates, slope=0.2):
    """`gates` is [E, heads]."""
    source, target = graph.edge_index
    rows = []
    for node in range(graph.num_nodes):
        incoming = target == node
        scores = source_score.double()[source[incoming]] + target_score.double()[node]
        weights = torch.nn.functional.leaky_relu(scores, slope).softmax(0) * gates[incoming]
        rows.append((weights.unsqueeze(2) * x.double()[source[incoming]]).sum(0))
    return torch.stack(rows)


def attend_dynamic(edges, source, target, att, gates, kept, slope=0.2):
    """GATv2. `gates` and `kept` are [E, heads]."""
    rows = []
    for node, own in enumerate(target.double()):
        incoming = edges[1] == node
        sent, there = source.double()[edges[0][incoming]], kept[incoming]
        scores = (torch.nn.functional.leaky_relu(sent + own, slope) * att).sum(2)
        weights = torch.where(there, scores, -1e300).softmax(0) * there * gates[incoming]
        rows.append((weights.unsqueeze(2) * sent).sum(0))
    return torch.stack(rows)


def assert_same_function(actual, expected, inputs, expected_inputs=None, **tolerances):
    """Equal values, and equal gradients along one random direction."""
    torch.testing.assert_close(actual, expected, **tolerances)
    direction = torch.randn_like(actual)
    torch.testing.assert_close(
        torch.autograd.grad(actual, inputs, direction, retain_graph=True),
        torch.autograd.grad(expected, expected_inputs or inputs, direction, retain_graph=True),
        **tolerances,
    )
