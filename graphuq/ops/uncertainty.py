"""From Monte Carlo samples to uncertainty measures, in one streaming pass."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from graphuq_kernels import spec

from ..core.checks import check_floats, check_values
from ..core.dispatch import kernels_for, operator, undifferentiated
from ..core.rows import by_rows


@dataclass(frozen=True)
class Uncertainty:
    """Means over the samples: `probs` is [N, K] and the rest are [N]. Higher is less sure.

    A measure is None where the model has no such thing.

    Args:
        probs: the mean class probabilities.
        vacuity: the lack of evidence, K / Σα.
        dissonance: the conflict of evidence.
        aleatoric: the samples' mean entropy, in base K.
        epistemic: `entropy` − `aleatoric`, the mutual information.
        entropy: that of `probs`, in base K.
        differential_entropy: that of the Dirichlet, in nats.

    >>> result = gq.ops.dirichlet_uncertainty(torch.zeros(5, 1, 2))
    >>> result.probs, result.vacuity
    (tensor([[0.5000, 0.5000]]), tensor([0.5000]))
    """

    probs: Tensor
    vacuity: Tensor | None
    dissonance: Tensor | None
    aleatoric: Tensor | None
    epistemic: Tensor | None
    entropy: Tensor
    differential_entropy: Tensor | None


MEASURES = ("vacuity", "dissonance", "aleatoric", "epistemic", "entropy", "differential_entropy")


class UncertaintyAccumulator:
    """Takes samples as they come and keeps only float64 sums, [N, K + 4].

    Samples are log-evidence z, for the Dirichlet α = 1 + exp(z). No gradient flows through.

    Args:
        softmax: the samples are a classifier's logits instead, which have no vacuity, dissonance or
            differential entropy.

    >>> accumulator = gq.ops.UncertaintyAccumulator(softmax=True)
    >>> for logits in ([[20.0, 0.0]], [[0.0, 20.0]]):  # each sample is sure, and they disagree
    ...     accumulator.update(torch.tensor(logits))
    >>> accumulator.result().epistemic
    tensor([1.0000])
    """

    def __init__(self, *, softmax: bool = False):
        self._softmax = softmax
        self._sums: Tensor | None = None
        self._dtype = torch.float32
        self._count = 0

    def update(self, samples: Tensor) -> None:
        """Adds samples to the sums.

        Args:
            samples: one [N, K], or several [M, N, K].

        >>> accumulator = gq.ops.UncertaintyAccumulator()
        >>> accumulator.update(torch.zeros(3, 2))
        >>> accumulator.update(torch.zeros(10, 3, 2))
        """
        if isinstance(samples, Tensor) and samples.dim() == 2:
            samples = samples.unsqueeze(0)
        check_floats("logits" if self._softmax else "log_evidence", samples, "samples", "nodes", "classes")
        count, nodes, classes = samples.shape
        if classes < 2:
            raise ValueError(f"uncertainty needs at least 2 classes, not {classes}")
        if self._sums is None:
            self._sums = samples.new_zeros((nodes, classes + spec.NUM_MEASURES), dtype=torch.float64)
            self._dtype = spec.compute_dtype(samples.dtype)
        expected = [self._sums.shape[0], self._sums.shape[1] - spec.NUM_MEASURES]
        if [nodes, classes] != expected or samples.device != self._sums.device:
            raise ValueError(
                f"earlier samples were {expected} on {self._sums.device}, "
                f"but these are {[nodes, classes]} on {samples.device}"
            )
        _accumulate_uncertainty(self._sums, samples.detach().transpose(0, 1), self._softmax)
        self._count += count

    def _summing_in(self, zeros: Tensor, dtype: torch.dtype) -> UncertaintyAccumulator:
        """For samples of that dtype."""
        self._sums, self._dtype = zeros, spec.compute_dtype(dtype)
        return self

    def _absorb(self, other: UncertaintyAccumulator) -> None:
        """Takes over the samples of one that was given the same kind."""
        assert other._sums is not None
        self._sums = other._sums if self._sums is None else self._sums.add_(other._sums)
        self._dtype, self._count = other._dtype, self._count + other._count

    def merge_ranks(self, group: dist.ProcessGroup | None = None) -> None:
        """Adds the samples of every other rank in a process group.

        Every rank calls this once, with or without samples of its own, and then has the same result.

        Args:
            group: by default torch's own.

        >>> accumulator = gq.ops.UncertaintyAccumulator()
        >>> accumulator.update(torch.zeros(3, 2))
        >>> if torch.distributed.is_initialized():  # as under torchrun
        ...     accumulator.merge_ranks()
        """
        sums, forms = self._sums, list[Any]([None] * dist.get_world_size(group))
        own = None if sums is None else (list(sums.shape), self._dtype, sums.device.type, self._softmax)
        dist.all_gather_object(forms, (own, self._count), group)
        held = [form for form, _ in forms if form is not None]
        if not held:
            return
        if any(form != held[0] for form in held):
            raise ValueError("the ranks' samples differ in shape, dtype, kind of device or softmax")
        shape, self._dtype, device, self._softmax = held[0]
        self._sums = torch.zeros(shape, dtype=torch.float64, device=device) if sums is None else sums
        dist.all_reduce(self._sums, group=group)
        self._count = sum(count for _, count in forms)

    def result(self) -> Uncertainty:
        """The measures so far, in float32, or in float64 for float64 samples.

        >>> accumulator = gq.ops.UncertaintyAccumulator()
        >>> accumulator.update(torch.zeros(1, 2))
        >>> accumulator.result().vacuity
        tensor([0.5000])
        """
        if self._sums is None or self._count == 0:
            raise ValueError("uncertainty needs at least one sample")
        check_values(
            self._sums.sum(1).isfinite(),
            "samples must not hold NaN or +inf, nor logits that are all −inf",
            lambda node: f"those of node {node} do",
        )
        prob_sums, measure_sums = self._sums.tensor_split([-spec.NUM_MEASURES], dim=1)
        measures, log_classes = measure_sums / self._count, math.log(prob_sums.shape[1])
        entropy = (by_rows(lambda sums: _entropy(sums / self._count), prob_sums) / log_classes).clamp(max=1)
        aleatoric = torch.minimum(measures[:, spec.ALEATORIC] / log_classes, entropy)  # Jensen, to rounding

        def finished(values: Tensor) -> Tensor:
            return values.to(self._dtype).contiguous()

        def of_dirichlet(values: Tensor) -> Tensor | None:
            return None if self._softmax else finished(values)

        return Uncertainty(
            probs=by_rows(lambda sums: finished(sums / self._count), prob_sums),
            vacuity=of_dirichlet(measures[:, spec.VACUITY].clamp(max=1)),
            dissonance=of_dirichlet(measures[:, spec.DISSONANCE].clamp(max=1)),
            aleatoric=finished(aleatoric),
            epistemic=finished(entropy - aleatoric),
            entropy=finished(entropy),
            differential_entropy=of_dirichlet(measures[:, spec.DIFFERENTIAL_ENTROPY]),
        )


def dirichlet_uncertainty(log_evidence: Tensor) -> Uncertainty:
    """Every measure of the Dirichlets α = 1 + exp(log_evidence), averaged over the samples.

    Args:
        log_evidence: M samples [M, N, K], or one [N, K].

    >>> log_evidence = torch.tensor([[[-9.0, -9.0], [9.0, 9.0]]])  # none, and much for both classes
    >>> result = gq.ops.dirichlet_uncertainty(log_evidence)
    >>> result.vacuity.round(), result.dissonance.round()
    (tensor([1., 0.]), tensor([0., 1.]))
    """
    accumulator = UncertaintyAccumulator()
    accumulator.update(log_evidence)
    return accumulator.result()


def _entropy(probs: Tensor) -> Tensor:
    """In nats. The top class's probability may have rounded to 1, so it is taken from the others'."""
    others = probs.scatter(1, probs.argmax(1, keepdim=True), 0.0)
    rest = others.sum(1)
    return (rest - 1) * torch.log1p(-rest) - (others * others.clamp(min=1e-300).log()).sum(1)


@undifferentiated
@operator("accumulate_uncertainty(Tensor(a!) sums, Tensor scores, bool softmax) -> ()", fake=lambda *_: None)
def _accumulate_uncertainty(sums: Tensor, scores: Tensor, softmax: bool) -> None:
    kernels_for(scores).accumulate_uncertainty(sums, scores, softmax)
