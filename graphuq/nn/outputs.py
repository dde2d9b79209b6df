"""What a model's output may mean, and how samples of each kind become its uncertainty."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import compute_dtype

from ..core.checks import FLOAT_DTYPES, check_values
from ..ops.uncertainty import Uncertainty, UncertaintyAccumulator

OUTPUTS = ("logits", "log_probs", "probs", "evidence", "binary", "values")
_TELLING = 20  # fewer logits than this may all lie between 0 and 1 by chance


@dataclass(frozen=True)
class BinaryUncertainty:
    """Of independent yes-or-no outputs. Each has the output's shape, and entropies are in bits."""

    probs: Tensor  # of yes, averaged over the samples
    entropy: Tensor  # of `probs`
    aleatoric: Tensor  # the samples' mean entropy
    epistemic: Tensor  # entropy − aleatoric


@dataclass(frozen=True)
class ValueUncertainty:
    """Of real-valued outputs. Each has the output's shape."""

    mean: Tensor
    epistemic: Tensor  # the samples' variance


class Classes:
    """Like the other two, it takes samples stacked on a first axis."""

    def __init__(self, output: str):
        self._are_probs = output == "probs"
        self._accumulator = UncertaintyAccumulator(softmax=output != "evidence")

    def update(self, samples: Tensor) -> None:
        if samples.dim() not in (3, 4) or samples.shape[-1] < 2:
            raise ValueError(
                "the model must return [rows, classes], with at least 2 classes, not "
                f'{list(samples.shape[1:])}: pass output="binary" for links or independent labels, '
                'or output="values" for regression'
            )
        if self._are_probs:
            if not are_probabilities(samples):
                raise ValueError(
                    'with output="probs", each row must be at least 0 and sum to 1: pass output="logits", '
                    'or output="binary" with the logits of independent labels'
                )
            samples = samples.to(compute_dtype(samples.dtype)).log()
        self._accumulator.update(samples.flatten(0, -3))

    def result(self) -> Uncertainty:
        return self._accumulator.result()


class Binary:
    """Each entry is a classifier of its own, with the logits (z, 0)."""

    def __init__(self) -> None:
        self._accumulator = UncertaintyAccumulator(softmax=True)

    def update(self, samples: Tensor) -> None:
        self._shape = samples.shape[1:]
        logits = samples.reshape(len(samples), math.prod(self._shape))
        self._accumulator.update(torch.stack([logits.clamp(max=0), (-logits).clamp(max=0)], dim=-1))

    def result(self) -> BinaryUncertainty:
        both: Any = self._accumulator.result()
        measures = both.probs[:, 0].contiguous(), both.entropy, both.aleatoric, both.epistemic
        return BinaryUncertainty(*(measure.view(self._shape) for measure in measures))


class Values:
    """Sums in float64 and about the first sample, so that a large mean does not swamp a small variance."""

    _count = 0

    def update(self, samples: Tensor) -> None:
        if not self._count:
            self._origin, self._dtype = samples[0].to(torch.float64, copy=True), compute_dtype(samples.dtype)
            self._sum, self._squares = torch.zeros_like(self._origin), torch.zeros_like(self._origin)
        shifted = samples.double() - self._origin
        self._sum += shifted.sum(0)
        self._squares += shifted.square_().sum(0)
        self._count += len(samples)

    def result(self) -> ValueUncertainty:
        check_values(
            self._squares.isfinite(), "the model's values must be finite", lambda *at: f"{list(at)} is not"
        )
        shift = self._sum / self._count
        variance = (self._squares / self._count - shift.square()).clamp(min=0)
        return ValueUncertainty((self._origin + shift).to(self._dtype), variance.to(self._dtype))


def accumulator_for(output: str) -> Classes | Binary | Values:
    return Binary() if output == "binary" else Values() if output == "values" else Classes(output)


def check_output(out: Any) -> None:
    if not isinstance(out, Tensor):
        raise TypeError(
            f"the model must return one tensor, not a {type(out).__name__}: pick one in a wrapper"
        )
    if out.dtype not in FLOAT_DTYPES or out.layout != torch.strided:
        raise TypeError(f"the model must return dense floats, not {out.dtype} in the layout {out.layout}")


def are_probabilities(out: Tensor) -> bool:
    """Whether every row is a distribution, to the rounding of its dtype."""
    error = (out.sum(-1, dtype=compute_dtype(out.dtype)) - 1).abs()
    return bool((error <= max(1e-3, 2 * torch.finfo(out.dtype).eps)).all() and (out >= 0).all())


def doubt_about(out: Tensor, output: str) -> str | None:
    """What to tell a caller whose output does not look like its kind."""
    if output in ("logits", "log_probs", "evidence") and out.numel() and are_probabilities(out):
        return f'the model\'s rows look like probabilities, but are read as {output}: pass output="probs"'
    if output == "binary" and out.numel() >= _TELLING and ((out >= 0) & (out <= 1)).all() and out.any():
        return 'the outputs look like probabilities, but output="binary" reads logits: omit the sigmoid'
    return None
