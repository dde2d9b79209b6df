"""The two diagnostics of "Bayesian Graph Neural Networks with Adaptive Connection Sampling"."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .core.checks import check_floats, check_values
from .graph import Graph, graph_for
from .ops import aggregate

__all__ = ["pavpu", "total_variation"]


def pavpu(correct: Tensor, uncertainty: Tensor, thresholds: Sequence[float] | Tensor) -> Tensor:
    """The share of nodes that are accurate and certain or inaccurate and uncertain, per threshold.

    A threshold is a fraction of the way from the lowest uncertainty to the highest, and a node is
    certain at or below it; so at 1 the result is the accuracy.

    Args:
        correct: bool [N], whether each node's prediction is right.
        uncertainty: [N], higher where the model is less sure.
        thresholds: fractions from 0 to 1. The result has their shape.

    Example:
        >>> correct = torch.tensor([True, True, True, False])
        >>> gq.diagnostics.pavpu(correct, torch.tensor([0.0, 0.1, 0.2, 1.0]), [0.0, 0.5, 1.0])
        tensor([0.5000, 1.0000, 0.7500])
    """
    check_floats("uncertainty", uncertainty, "nodes")
    correct = torch.as_tensor(correct, device=uncertainty.device)
    if correct.dtype != torch.bool or correct.shape != uncertainty.shape or len(correct) == 0:
        raise ValueError("correct must hold True or False for each node of uncertainty, and at least one")
    check_values(uncertainty.isfinite(), "uncertainty must be finite", lambda node: f"node {node}'s is not")
    fractions = torch.as_tensor(thresholds, dtype=torch.float64, device=uncertainty.device)
    check_values(
        (fractions >= 0) & (fractions <= 1),
        "thresholds must lie in [0, 1]",
        lambda *i: f"one is {fractions[i]}",
    )
    cuts = torch.lerp(uncertainty.min().double(), uncertainty.max().double(), fractions)
    return ((uncertainty.double() <= cuts.unsqueeze(-1)) == correct).float().mean(-1)


def total_variation(graph: Graph, x: Tensor) -> Tensor:
    """‖x − A x / |λ_max|‖² / ‖x‖² over all columns. It falls towards 0 as x is smoothed over the graph.

    A is the row-normalised adjacency with self-loops, whose λ_max is 1. Dividing by ‖x‖² keeps a
    layer that merely shrinks from looking smooth.

    Args:
        graph: the edges between N nodes.
        x: [N, F], such as a layer's output.

    Example:
        >>> pair = gq.Graph(torch.tensor([[0], [1]]), 2, undirected=True)
        >>> gq.diagnostics.total_variation(pair, torch.tensor([[1.0], [-1.0]]))
        tensor(1.)
        >>> gq.diagnostics.total_variation(pair, torch.tensor([[1.0], [1.0]]))
        tensor(0.)
    """
    check_floats("x", x, "nodes", "features")
    x = x.to(torch.promote_types(x.dtype, torch.float32))
    roughness = (x - aggregate(graph_for(graph, len(x), x.device).normalized("row"), x)).square().sum()
    return roughness / x.square().sum().clamp(min=torch.finfo(x.dtype).tiny)
