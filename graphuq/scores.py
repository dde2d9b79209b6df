"""Scores for nodes of unseen classes, from any model's output. Higher is more suspect."""

import torch
from torch import Tensor

from .core.checks import check_count, check_floats, check_probability
from .core.class_checks import Indices, check_finite, check_logits, checked_labels, checked_nodes
from .graph import Graph, graph_for
from .ops import aggregate

__all__ = ["energy", "gebm", "smooth"]

_TAIL = 0.025  # GEBM matches the central 95% of the distances to that of the logits


def smooth(graph: Graph | Tensor, score: Tensor, steps: int = 10, weight: float = 0.5) -> Tensor:
    """Repeats s ← (1 − weight) · s + weight · D⁻¹As, which moves a score towards its neighbours' mean.

    This is the propagation of "Energy-based Out-of-Distribution Detection for Graph Neural Networks".
    It helps where neighbours tend to share a class, and can hurt where they do not.

    Args:
        graph: a `Graph` or an edge index. A node with no incoming edge keeps its score.
        score: [N] or [N, K]. The result has its shape and dtype, and is differentiable in it.
        steps: how many times to repeat.
        weight: the neighbours' share in each step; 0 changes nothing.

    Example:
        >>> path = torch.tensor([[0, 1], [1, 2]])  # 0 → 1 → 2
        >>> gq.scores.smooth(path, torch.tensor([8.0, 0.0, 0.0]), steps=2)
        tensor([8., 6., 2.])
    """
    per_class = isinstance(score, Tensor) and score.dim() > 1
    check_floats("score", score, *(("nodes", "classes") if per_class else ("nodes",)))
    check_finite("score", score)
    check_count("steps", steps, least=0)
    check_probability("weight", weight)
    graph = graph_for(graph, len(score), score.device)
    mean = graph.normalized("row", self_loops=False)
    values = _at_least_float32(score if per_class else score.unsqueeze(1))
    pull = float(weight) * (graph.adjacency.degree() > 0).to(values.dtype).unsqueeze(1)
    for _ in range(steps):
        values = torch.lerp(values, aggregate(mean, values), pull)
    return values.to(score.dtype).reshape(score.shape)


def energy(logits: Tensor) -> Tensor:
    """−log Σ exp(logits) for each node, [N].

    Args:
        logits: [N, K], and raw: the energy of log-probabilities is always 0.

    Example:
        >>> gq.scores.energy(torch.tensor([[9.0, 0.0], [0.0, 0.0]]))
        tensor([-9.0001, -0.6931])
    """
    check_logits(logits)
    return -_at_least_float32(logits).logsumexp(1)


def gebm(
    graph: Graph | Tensor,
    logits: Tensor,
    hidden: Tensor,
    nodes: Indices,
    labels: Indices,
    *,
    steps: int = 10,
    weight: float = 0.5,
) -> Tensor:
    """The score of "Energy-based Epistemic Uncertainty for Graph Neural Networks", [N].

    A node's logit for each class is lowered by its distance from that class's training nodes in the
    hidden layer. The score adds three energies of the result: the node's own, that of the smoothed
    logits, and the smoothed energy. No gradient flows through.

    Args:
        graph: the real edges, for smoothing.
        logits: [N, K], from a forward pass without edges.
        hidden: [N, H], the last hidden layer in that same pass.
        nodes: the training nodes, as indices or a bool mask [N].
        labels: the class of each, that is, `y[nodes]`. A class with no node takes no part.
        steps, weight: as for `smooth`.

    Example:
        >>> data = gq.synthetic_graph(200, 800, 8, 3)
        >>> hidden, train = data.x.clone(), data.train_mask
        >>> hidden[~train] *= 10  # unlike anything in training
        >>> score = gq.scores.gebm(data.graph, torch.randn(200, 3), hidden, train, data.y[train])
        >>> score[~train].mean() > score[train].mean()
        tensor(True)
    """
    check_logits(logits)
    check_finite("logits", logits)
    check_floats("hidden", hidden, "nodes", "features")
    if len(hidden) != len(logits) or hidden.device != logits.device:
        raise ValueError(
            f"logits has {len(logits)} rows on {logits.device}, but hidden {len(hidden)} on {hidden.device}"
        )
    check_finite("hidden", hidden)
    nodes = checked_nodes(nodes, len(logits), logits.device)
    if len(nodes) == 0:
        raise ValueError("gebm needs at least one training node")
    classes, places = checked_labels(labels, logits[nodes]).unique(return_inverse=True)

    logits = _at_least_float32(logits.detach()[:, classes])
    distances = _class_distances(hidden.detach(), nodes, places).to(logits.dtype)
    evidence = logits - _rescaled(distances, like=logits)
    own = -evidence.logsumexp(1, keepdim=True)
    smoothed = smooth(graph, torch.cat([own, evidence], dim=1), steps, weight)
    return own[:, 0] + smoothed[:, 0] - smoothed[:, 1:].logsumexp(1)


def _class_distances(hidden: Tensor, nodes: Tensor, labels: Tensor) -> Tensor:
    """Squared Mahalanobis distances [N, K] to a Gaussian per class with a diagonal covariance.

    A class's variance counts one more observation, of the whole graph's variance. So neither a class
    of one node nor a unit that is dead within a class makes it singular.
    """
    spread, centre = torch.std_mean(hidden.double(), dim=0, correction=0)
    standard = (hidden - centre).div_(torch.where(spread > 0, spread, torch.inf))
    members = torch.nn.functional.one_hot(labels).T.double()
    counts, seen = members.sum(1, keepdim=True), standard[nodes]
    means = members @ seen / counts
    precisions = counts / (members @ (seen - means[labels]).square() + 1)
    cross = standard @ (means * precisions).T
    return standard.square_() @ precisions.T - 2 * cross + (means.square() * precisions).sum(1)


def _rescaled(values: Tensor, like: Tensor) -> Tensor:
    """Each column shifted and scaled so that its central range is that of the same column of `like`."""
    (low, width), (new_low, new_width) = _central_range(values), _central_range(like)
    return new_low + (values - low) * torch.where(width > 0, new_width / width, 0.0)


def _central_range(values: Tensor) -> tuple[Tensor, Tensor]:
    tail = int(_TAIL * len(values))
    low, high = (values.kthvalue(rank, dim=0).values for rank in (1 + tail, len(values) - tail))
    return low, high - low


def _at_least_float32(values: Tensor) -> Tensor:
    return values.to(torch.promote_types(values.dtype, torch.float32))
