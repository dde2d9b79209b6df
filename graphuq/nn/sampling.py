"""Monte Carlo prediction with any torch module."""

import contextlib
import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_choice, check_count
from ..core.forks import fork_safe
from ..core.keys import as_key
from .modes import predicting, seeded
from .outputs import OUTPUTS, accumulator_for, check_output, doubt_about

_CPU = torch.device("cpu")
_NOTHING_RANDOM = (
    "every sample was the same, so the epistemic uncertainty is 0: give the model dropout that follows "
    "self.training, or edge dropout with gq.accelerate(model, drop=0.2)"
)


@fork_safe
def monte_carlo(
    model: torch.nn.Module,
    *inputs: Any,
    samples: int = 20,
    evidence: bool = False,
    seed: int | None = None,
    output: str | None = None,
    **keywords: Any,
) -> Any:
    """Samples `model(*inputs, **keywords)` with its masks and dropout on, and reduces the results.

    Batch norm stays frozen, and the model's modes and buffers are left as they were.

    Args:
        model: any module that returns one float tensor.
        inputs: its positional arguments.
        samples: how many to draw.
        evidence: short for `output="evidence"`.
        seed: makes the result repeatable, torch's own dropout included, and leaves torch's generator as it
            was. None draws from that generator, so that `torch.manual_seed` governs.
        output: what the model returns. "logits" (the default), "log_probs", "probs" and "evidence" (its
            logarithm, for α = 1 + exp(output)) are [N, K], over classes. "binary" is the logits of links or
            of independent labels, and "values" is a regression's: both may have any shape.
        keywords: the model's keyword arguments.

    Returns:
        For classes, an `Uncertainty`. For "binary", `probs`, `entropy`, `aleatoric` and `epistemic`, and for
        "values", `mean` and the variance `epistemic`, each in the output's shape.

    >>> conv = gq.nn.GCNConv(4, 3, drop=0.5)
    >>> x, graph = torch.eye(4), gq.Graph([[0, 1, 2], [1, 2, 3]])
    >>> result = gq.nn.monte_carlo(conv, x, graph, samples=10, seed=0)
    >>> result.probs.shape, result.epistemic.shape
    (torch.Size([4, 3]), torch.Size([4]))
    >>> gq.nn.monte_carlo(conv, x, graph, samples=10, output="values").mean.shape
    torch.Size([4, 3])
    """
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"model must be a torch.nn.Module, not {type(model).__name__}")
    check_count("samples", samples)
    output = _kind(output, evidence)
    accumulator, first, have_differed = accumulator_for(output), None, samples == 1
    with contextlib.ExitStack() as loans:
        if seed is not None:
            for device in _devices(model, (*inputs, *keywords.values())):
                loans.enter_context(seeded(as_key(seed, _CPU).torch_seed(), device))
        loans.enter_context(predicting(model, sample=True))
        for _ in range(samples):
            out = model(*inputs, **keywords)
            check_output(out)
            chunk = out.detach().unsqueeze(0)
            first = chunk[0].clone() if first is None else first
            _check_shape(chunk, first)
            accumulator.update(chunk)
            have_differed = have_differed or bool((chunk != first).any())
    assert first is not None
    result = accumulator.result()
    for doubt in (doubt_about(first, output), None if have_differed else _NOTHING_RANDOM):
        if doubt:
            warnings.warn(doubt, stacklevel=3)
    return result


def _kind(output: str | None, evidence: bool) -> str:
    if output is None:
        return "evidence" if evidence else "logits"
    check_choice("output", output, OUTPUTS)
    if evidence and output != "evidence":
        raise ValueError(f"evidence=True contradicts output={output!r}: give only one of them")
    return output


def _devices(model: torch.nn.Module, inputs: Iterable[Any]) -> list[torch.device]:
    """Those on which the model may draw."""
    held = (*model.parameters(), *model.buffers(), *(value for value in inputs if isinstance(value, Tensor)))
    return list({tensor.device for tensor in held if tensor.is_cuda}) or [_CPU]


def _check_shape(chunk: Tensor, first: Tensor) -> None:
    if chunk.shape[1:] != first.shape:
        raise ValueError(
            f"every sample must have one shape, but the model returned {list(first.shape)} "
            f"and then {list(chunk.shape[1:])}"
        )
