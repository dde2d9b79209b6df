"""Temperature scaling, measures of calibration, and conformal sets and intervals, for any model's output."""

import math
import warnings
from collections.abc import Callable, Sequence
from fractions import Fraction

import torch
from torch import Tensor

from .core.checks import check_count, check_floats, check_probability, check_values
from .core.class_checks import Indices, check_finite, check_probs, checked_labels, checked_nodes
from .core.keys import as_key
from .core.rows import by_rows
from .core.temperature import fit_temperature
from .graph import Graph
from .scores import smooth

__all__ = [
    "brier",
    "conformal_intervals",
    "conformal_scores",
    "conformal_sets",
    "conformal_threshold",
    "ece",
    "fit_temperature",
    "nll",
]

# A class with no mass would score exactly 1 at every node, whatever U is, and such ties fill every set.
_LEAST_MASS = 1e-12
# A target that ties with the threshold must stay inside its interval, however float64 rounds on the way.
_OUTWARDS = 1 + 2.0**-50


def ece(probs: Tensor, labels: Indices, bins: int = 15) -> float:
    """Expected calibration error: |accuracy − confidence|, averaged over equal-width bins by their size.

    Args:
        probs: [N, K], with rows that sum to 1.
        labels: [N], the true class of each row.
        bins: how many bins the confidences from 0 to 1 fall into.

    Example:
        >>> probs = torch.tensor([[0.75, 0.25], [0.75, 0.25]])
        >>> gq.calibration.ece(probs, [0, 1])  # 75% sure, and 50% right
        0.25
    """
    counts, confidence, accuracy = confidence_bins(probs, labels, bins)
    return float((counts * (accuracy - confidence).abs()).sum() / counts.sum())


def confidence_bins(probs: Tensor, labels: Indices, bins: int) -> tuple[Tensor, Tensor, Tensor]:
    """The size, mean confidence and accuracy of each bin (i / bins, (i + 1) / bins] that holds a node."""
    check_count("bins", bins)
    probs, labels = _judged(probs, labels)
    largest, predicted = probs.cpu().max(1)
    confidence = largest.double()
    place = (confidence * bins).ceil().long().clamp(1, bins) - 1
    counts = place.bincount()
    filled = counts > 0
    sure, right = (place.bincount(values) for values in (confidence, (predicted == labels.cpu()).double()))
    return counts[filled], (sure / counts)[filled], (right / counts)[filled]


def brier(probs: Tensor, labels: Indices) -> float:
    """The mean squared distance from the probabilities to the one-hot label, from 0 to 2.

    Args:
        probs: [N, K], with rows that sum to 1.
        labels: [N], the true class of each row.

    Example:
        >>> gq.calibration.brier(torch.tensor([[1.0, 0.0], [0.5, 0.5]]), [0, 1])
        0.25
    """
    probs, labels = _judged(probs, labels)

    def distances(rows: Tensor, truth: Tensor) -> Tensor:
        return (rows.double() - torch.nn.functional.one_hot(truth, rows.shape[1])).square().sum(1)

    return float(by_rows(distances, probs, labels).mean())


def nll(probs: Tensor, labels: Indices) -> float:
    """The mean of −log probs[label], in nats. A probability counts as at least 2⁻¹²⁶, so it is finite.

    Args:
        probs: [N, K], with rows that sum to 1.
        labels: [N], the true class of each row.

    Example:
        >>> round(gq.calibration.nll(torch.tensor([[0.5, 0.5]]), [1]), 3)  # log 2
        0.693
    """
    probs, labels = _judged(probs, labels)
    likelihood = probs.gather(1, labels.unsqueeze(1)).double()
    return float(-likelihood.clamp(min=torch.finfo(torch.float32).tiny).log().mean())


def _judged(probs: Tensor, labels: Indices) -> tuple[Tensor, Tensor]:
    check_probs(probs)
    if len(probs) == 0:
        raise ValueError("calibration cannot be measured on no nodes")
    return probs.detach(), checked_labels(labels, probs)


def conformal_scores(
    probs: Tensor, graph: Graph | Tensor | None = None, *, seed: int | None = None
) -> Tensor:
    """How ill each class suits each node, float64 [N, K], from 0 to 1.

    A class scores the probability of the likelier classes plus U times its own, with one uniform U per
    node: APS, from "Classification with Valid and Adaptive Coverage". Of two equally likely classes the
    first counts as likelier, and a probability counts as at least 10⁻¹², so that U breaks every tie. With a
    graph, the scores move halfway to their neighbours' mean: DAPS, from "Conformal Prediction Sets for Graph
    Neural Networks".

    Args:
        probs: [N, K], for every node.
        graph: a `Graph` or an edge index, for DAPS.
        seed: draws the same U on every device; None takes one from torch's generator.

    Example:
        >>> scores = gq.calibration.conformal_scores(torch.tensor([[0.2, 0.7, 0.1]]), seed=0)
        >>> scores.argsort()  # the order in which classes join the set
        tensor([[1, 0, 2]])
    """
    scores = ApsScores(probs, seed).map(lambda scores: scores)
    return scores if graph is None else smooth(graph, scores, steps=1)


class ApsScores:
    """`conformal_scores` without a graph, worked out as they are needed: together they are twice `probs`."""

    def __init__(self, probs: Tensor, seed: int | None):
        check_probs(probs)
        generator = torch.Generator().manual_seed(as_key(seed, torch.device("cpu")).torch_seed())
        self._probs = probs.detach()
        self._uniform = torch.rand(len(probs), 1, dtype=torch.float64, generator=generator).to(probs.device)

    def map(self, function: Callable[[Tensor], Tensor]) -> Tensor:
        """A function of each node's row of scores."""
        return by_rows(lambda *run: function(self._scores(*run)), self._probs, self._uniform)

    def of(self, nodes: Tensor, labels: Tensor) -> Tensor:
        """Each of the nodes' score for its label."""

        def own(probs: Tensor, uniform: Tensor, labels: Tensor) -> Tensor:
            return self._scores(probs, uniform).gather(1, labels.unsqueeze(1))[:, 0]

        return by_rows(own, self._probs[nodes], self._uniform[nodes], labels)

    @staticmethod
    def _scores(probs: Tensor, uniform: Tensor) -> Tensor:
        ranked, order = probs.double().sort(dim=1, descending=True, stable=True)
        mass = ranked.clamp_(min=_LEAST_MASS).cumsum(1)
        return torch.empty_like(ranked).scatter_(1, order, (mass - uniform * ranked) / mass[:, -1:])


def check_coverage(coverage: float) -> None:
    check_probability("coverage", coverage)
    if coverage in (0, 1):
        raise ValueError(f"coverage must lie strictly between 0 and 1, not {coverage}")


def conformal_rank(counts: Tensor, coverage: float) -> Tensor:
    """⌈(count + 1) · coverage⌉. In floats 100 · 0.07 is above 7, and its ceiling one too many."""
    meant = Fraction(float(coverage)).limit_denominator(10**9)
    return (-(-(counts + 1) * meant.numerator // meant.denominator)).clamp(min=1)


def conformal_threshold(calibration_scores: Tensor, coverage: float) -> float:
    """The ⌈(n + 1) · coverage⌉-th smallest of n scores, or infinity where there are fewer than that.

    A node's set is `scores <= threshold`.

    Args:
        calibration_scores: [n], each calibration node's score for its true class.
        coverage: the share of sets that are to hold the true class, strictly between 0 and 1.

    Example:
        >>> gq.calibration.conformal_threshold(torch.arange(1.0, 20.0), coverage=0.9)
        18.0
    """
    check_floats("calibration_scores", calibration_scores, "nodes")
    check_finite("calibration_scores", calibration_scores)
    check_coverage(coverage)
    rank = int(conformal_rank(torch.tensor(len(calibration_scores), device="cpu"), coverage))
    if rank > len(calibration_scores):
        return math.inf
    return float(calibration_scores.detach().kthvalue(rank).values)


def conformal_sets(
    probs: Tensor,
    nodes: Indices,
    labels: Indices,
    *,
    coverage: float = 0.9,
    graph: Graph | Tensor | None = None,
    seed: int | None = None,
) -> Tensor:
    """A set of classes per node, bool [N, K], that holds the true one with probability `coverage` or more.

    The probability is an average over nodes and over choices of the calibration nodes. These must be drawn
    at random from among the nodes to be predicted, and take no part in training, early stopping or
    temperature. A set may be empty; with too few calibration nodes, every set is full, and it warns.

    Warning:
        Unseen classes void the guarantee: no set can hold a class that the model does not know.

    Args:
        probs: [N, K], for every node.
        nodes: the calibration nodes, as indices or a bool mask [N].
        labels: the class of each, that is, `y[nodes]`.
        coverage: strictly between 0 and 1.
        graph, seed: as for `conformal_scores`.

    Example:
        >>> probs = torch.randn(2000, 5).softmax(1)
        >>> y = torch.multinomial(probs, 1)[:, 0]
        >>> nodes, rest = torch.randperm(2000).chunk(2)
        >>> sets = gq.calibration.conformal_sets(probs, nodes, y[nodes], coverage=0.9)
        >>> round(sets[rest, y[rest]].float().mean().item(), 1)
        0.9
    """
    plain = ApsScores(probs, seed)
    nodes = checked_nodes(nodes, len(probs), probs.device)
    why = "; calibration nodes need known labels, and unseen classes void the coverage guarantee"
    labels = checked_labels(labels, probs[nodes], why)
    if graph is None:
        threshold = threshold_or_warning(plain.of(nodes, labels), coverage)
        return plain.map(lambda scores: scores <= threshold)
    smoothed = smooth(graph, plain.map(lambda scores: scores), steps=1)
    return smoothed <= threshold_or_warning(smoothed[nodes, labels], coverage)


def conformal_intervals(
    prediction: Tensor,
    nodes: Indices,
    targets: Tensor | Sequence[float],
    coverage: float = 0.9,
    scale: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """An interval per node that holds the true value with probability `coverage` or more.

    It is prediction ± q · scale, where q is the `conformal_threshold` of the calibration nodes'
    |target − prediction| / scale. The promise, and the choice of those nodes, are as for `conformal_sets`.
    With too few of them every interval is infinite, and it warns.

    Args:
        prediction: float [N], for every node.
        nodes: the calibration nodes, as indices or a bool mask [N].
        targets: the true value of each, that is, `y[nodes]`.
        coverage: strictly between 0 and 1.
        scale: positive [N], to which each width is proportional, such as a standard deviation. It must not
            depend on the calibration nodes' targets. By default all intervals are equally wide.

    Returns:
        The lower and the upper bounds, [N] each, which belong to the interval. They are float32, or float64
        if the prediction or the targets are. No gradient flows through.

    Example:
        >>> prediction, noise = torch.randn(2000), 0.1 + torch.rand(2000)
        >>> y = prediction + noise * torch.randn(2000)
        >>> nodes, rest = torch.randperm(2000).chunk(2)
        >>> lower, upper = gq.calibration.conformal_intervals(prediction, nodes, y[nodes], scale=noise)
        >>> round(((lower <= y) & (y <= upper))[rest].float().mean().item(), 1)
        0.9
    """
    check_floats("prediction", prediction, "nodes")
    check_finite("prediction", prediction)
    nodes = checked_nodes(nodes, len(prediction), prediction.device)
    targets = _checked_targets(targets, nodes)
    centre = prediction.detach().double()
    scale = torch.ones_like(centre) if scale is None else _checked_scale(scale, centre)
    errors = (targets - centre[nodes]).abs() / scale[nodes]
    radius = _OUTWARDS * threshold_or_warning(errors, coverage, outcome="every interval is infinite") * scale
    dtype = torch.float64 if torch.float64 in (prediction.dtype, targets.dtype) else torch.float32
    return (centre - radius).to(dtype), (centre + radius).to(dtype)


def _checked_targets(targets: Tensor | Sequence[float], nodes: Tensor) -> Tensor:
    given = torch.as_tensor(targets, device=nodes.device).detach()
    if given.is_complex() or given.dtype == torch.bool:
        raise TypeError(f"targets must be real numbers, not {given.dtype}")
    if given.shape != nodes.shape:
        raise ValueError(
            f"targets must have shape [{len(nodes)}], not {list(given.shape)}: pass y[nodes], a value for "
            "each calibration node"
        )
    check_values(given.isfinite(), "targets must be finite", lambda at: f"node {nodes[at]} has {given[at]}")
    return given


def _checked_scale(scale: Tensor, prediction: Tensor) -> Tensor:
    check_floats("scale", scale, "nodes")
    if len(scale) != len(prediction):
        raise ValueError(f"scale has {len(scale)} nodes, but prediction has {len(prediction)}")
    check_finite("scale", scale)
    check_values(
        scale > 0,
        "scale must be positive",
        lambda node: f"node {node} has {scale[node]:g}; add a small constant to a spread that can be 0",
    )
    return scale.detach().to(prediction)


def threshold_or_warning(
    calibration_scores: Tensor,
    coverage: float,
    stacklevel: int = 3,
    outcome: str = "every prediction set holds every class",
) -> float:
    """`conformal_threshold`, for a caller who is about to hand out sets or intervals."""
    if (threshold := conformal_threshold(calibration_scores, coverage)) == math.inf:
        warnings.warn(
            f"{len(calibration_scores)} calibration nodes are too few for a coverage of {coverage:g}, so "
            f"{outcome}",
            stacklevel=stacklevel,
        )
    return threshold
