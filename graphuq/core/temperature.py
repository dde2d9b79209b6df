"""The temperature that calibrates a classifier, found without the host ever waiting for the device."""

import torch
from torch import Tensor

from .class_checks import Indices, check_logits, checked_labels
from .ranks import ALONE, Ranks
from .rows import row_runs

_HOTTEST = 100.0  # and its inverse is the coldest
_BITS = 30  # of log T
_BITS_AT_ONCE, _MOST_ENTRIES = 5, 1 << 24  # a GPU tries 31 temperatures in the time of one, if they are small


def fit_temperature(logits: Tensor, labels: Indices) -> float:
    """The T in [0.01, 100] for which `(logits / T).softmax(1)` fits the labels best.

    The loss is the summed negative log-likelihood plus 1/T + log T, a prior worth about one node that is
    least at T = 1. Without it, a few nodes that are all right would send T to 0.

    Args:
        logits: [N, K], the rows of validation nodes. For a model without logits, pass `probs.log()`.
        labels: [N], the true class of each row.

    Example:
        >>> logits = torch.randn(2000, 5)
        >>> labels = torch.multinomial(logits.softmax(1), 1)[:, 0]
        >>> round(gq.calibration.fit_temperature(3 * logits, labels))  # three times too sharp
        3
    """
    check_logits(logits)
    return float(best_temperature(logits.detach(), checked_labels(labels, logits)))


def best_temperature(logits: Tensor, labels: Tensor, ranks: Ranks = ALONE) -> Tensor:
    """`fit_temperature` unchecked, as a float64 scalar on the device. Each rank may have some of the rows."""
    own = logits.gather(1, labels.unsqueeze(1)).double()
    hopeless = own.isneginf()  # no temperature helps a label of probability 0
    runs = list(row_runs(logits.masked_fill(hopeless, 0), own.masked_fill(hopeless, 0)))
    kept = [_margins(*runs[0])] if len(runs) == 1 else None  # more would take four times the logits' memory

    def slopes(temperatures: Tensor) -> Tensor:
        """Of the loss by 1/T."""
        slope = 1 - temperatures if ranks.rank == 0 else torch.zeros_like(temperatures)
        for margins, finite in kept or (_margins(*run) for run in runs):
            probs = (margins / temperatures.view(-1, 1, 1)).softmax(1)
            slope.addmv_(probs.flatten(1), finite.flatten())
        return ranks.sum(slope)

    # The loss is convex in 1/T, so its slope changes sign once. Each round finds more bits of where.
    is_small = ranks.size == 1 and logits.numel() << _BITS_AT_ONCE <= _MOST_ENTRIES
    bits = _BITS_AT_ONCE if logits.is_cuda and is_small else 1
    probes = torch.arange(1, 1 << bits, dtype=torch.float64, device=logits.device)
    exponent = probes.new_full((), -1.0)
    for found in range(bits, _BITS + 1, bits):
        spacing = 2.0 ** (1 - found)
        too_cold = slopes(torch.pow(_HOTTEST, exponent.add(probes, alpha=spacing))) >= 0
        exponent.add_(too_cold.sum(), alpha=spacing)
    return torch.pow(_HOTTEST, exponent)


def _margins(logits: Tensor, own: Tensor) -> tuple[Tensor, Tensor]:
    """Each class's lead over the label's, [K, N], and the same with 0 for −∞, whose probability is 0."""
    margins = logits.t().contiguous() - own.t()  # a softmax over few classes is faster across the nodes
    return margins, margins.nan_to_num(neginf=0.0)
