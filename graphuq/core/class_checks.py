"""Checks of a classifier's output and of the labels that it is held against."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .checks import check_floats, check_values

Indices = Tensor | Sequence[int]

_SUM_TOLERANCE = 0.02  # bfloat16 keeps under three digits


def check_finite(name: str, values: Tensor) -> None:
    """`values` has one row, or one entry, per node."""
    check_values(values.isfinite(), f"{name} must be finite", lambda *at: f"node {at[0]} has {values[at]}")


def check_logits(logits: Tensor) -> None:
    """Some of a row may be −inf, as the logarithm of a probability may."""
    _check_classes("logits", logits)
    check_values(
        logits.amax(1).isfinite(),
        "logits must not hold NaN or +inf, nor be all −inf",
        lambda node: f"those of node {node} do",
    )


def check_probs(probs: Tensor) -> None:
    _check_classes("probs", probs)
    sums, least = probs.sum(1), probs.amin(1)
    check_values(
        ((sums - 1).abs() <= _SUM_TOLERANCE) & (least >= 0),
        "probs must be at least 0 and sum to 1 in each row (for logits, pass logits.softmax(1))",
        lambda node: f"row {node} sums to {sums[node]:g} and its least is {least[node]:g}",
    )


def checked_labels(labels: Indices, scores: Tensor, why: str = "") -> Tensor:
    """One of the K classes for each row of `scores` [N, K], as int64 on its device."""
    count, classes = scores.shape
    checked = _integers("labels", labels, scores.device)
    if len(checked) != count:
        raise ValueError(f"got {len(checked)} labels for {count} nodes")
    check_values(
        (checked >= 0) & (checked < classes),
        f"labels must be among the {classes} known classes, 0 to {classes - 1}",
        lambda place: f"one is {checked[place]}{why}",
    )
    return checked


def checked_nodes(nodes: Indices, count: int, device: torch.device) -> Tensor:
    """Indices or a bool mask [count], as int64 indices on the device."""
    given = torch.as_tensor(nodes, device=device)
    if given.dtype == torch.bool:
        if given.shape != (count,):
            raise ValueError(f"a mask of nodes must have shape [{count}], not {list(given.shape)}")
        return given.nonzero()[:, 0]
    checked = _integers("nodes", given, device)
    check_values(
        (checked >= 0) & (checked < count),
        f"nodes must be from 0 to {count - 1}",
        lambda place: f"one is {checked[place]}",
    )
    return checked


def _check_classes(name: str, scores: Tensor) -> None:
    check_floats(name, scores, "nodes", "classes")
    if scores.shape[1] < 2:
        raise ValueError(f"{name} must have a column for each of at least 2 classes, not {scores.shape[1]}")


def _integers(name: str, values: Indices, device: torch.device) -> Tensor:
    given = torch.as_tensor(values, device=device)
    if given.dim() != 1:
        raise ValueError(f"{name} must be one-dimensional, not of shape {list(given.shape)}")
    if len(given) and (given.is_floating_point() or given.is_complex() or given.dtype == torch.bool):
        raise TypeError(f"{name} must be integers, not {given.dtype}")
    return given.long()
