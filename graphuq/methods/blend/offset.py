"""Correcting a fitted network for the classes' true proportions."""

from collections.abc import Callable

import torch
from torch import Tensor

from ...core.minimising import minimise

_OFFSET_PRECISION = 2.0
# The line search may try a step of any length, and cannot come back from a loss that has overflowed.
_LOG_SHARPNESS_LIMIT = 10.0


def fit_offset(log_evidence: Tensor, labels: Tensor, predictive: Callable[[Tensor], Tensor]) -> Tensor:
    """A shift per class, for training nodes that were not drawn in the classes' true proportions."""
    log_evidence = log_evidence.double()  # in float32, rounding would decide where the search stops
    offset = log_evidence.new_zeros(log_evidence.shape[1], requires_grad=True)
    log_sharpness = log_evidence.new_zeros((), requires_grad=True)  # stands in for the temperature

    def posterior() -> Tensor:
        sharpness = log_sharpness.clamp(-_LOG_SHARPNESS_LIMIT, _LOG_SHARPNESS_LIMIT).exp()
        logits = predictive(log_evidence + offset) * sharpness
        loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum")
        return loss + (_OFFSET_PRECISION * offset.square().sum() + log_sharpness.square()) / 2

    minimise(posterior, [offset, log_sharpness], 30)
    return offset.detach().float()
