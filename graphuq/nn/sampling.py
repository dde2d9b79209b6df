"""Monte Carlo prediction with any torch module."""

import contextlib
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_choice, check_count
from ..core.forks import fork_safe
from ..core.keys import as_key
from ..core.notices import warn
from ..core.torch_private import forward_hooks, is_compiled
from .gat import GATConv
from .gcn import GCNConv
from .gdc import GDCConv
from .modes import generator_states, generators_at, predicting, seeded
from .outputs import OUTPUTS, accumulator_for, check_output, doubt_about
from .python_state import python_state
from .rates import BernoulliRate, KumaraswamyRate
from .recording import Recording, record
from .replay import chunks, replay, singly

_WORTH_RECORDING = 7  # samples after the first
_FIRST_LAYERS = GCNConv, GDCConv, GATConv, BernoulliRate, KumaraswamyRate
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
            was. None draws from that generator, so that `torch.manual_seed` governs, and may be slower.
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
    run = partial(model, *inputs, **keywords)
    devices = _devices(model, (*inputs, *keywords.values()))
    as_a_loop = seed is None and _draws_as_a_loop(model)
    with contextlib.ExitStack() as loans:
        if seed is not None:
            for device in devices:
                loans.enter_context(seeded(as_key(seed, _CPU).torch_seed(), device))
        loans.enter_context(predicting(model, sample=True))
        for chunk in _chunks(model, run, samples, devices, as_a_loop):
            first = chunk[0].clone() if first is None else first
            _check_shape(chunk, first)
            accumulator.update(chunk)
            have_differed = have_differed or bool((chunk != first).any())
    assert first is not None
    result = accumulator.result()
    for doubt in (doubt_about(first, output), None if have_differed else _NOTHING_RANDOM):
        if doubt:
            warn(doubt)
    return result


def _chunks(
    model: torch.nn.Module, run: partial[Any], samples: int, devices: list[torch.device], as_a_loop: bool
) -> Iterator[Tensor]:
    """The samples, a few at a time. Two come from the model, and the rest from a recording if one will do."""
    draws = generator_states(devices)
    first = _checked(run()).clone()  # it also fills the model's caches and sizes its lazy layers
    yield first.unsqueeze(0)
    samples -= 1
    if samples >= _WORTH_RECORDING and len(devices) == 1 and not any(map(_is_watched, model.modules())):
        state, second, recording = python_state(model, run), None, None
        with contextlib.suppress(Exception):  # an error of the model's own will come again in the loop
            second, recording = record(run)
        if second is not None:
            yield _checked(second).unsqueeze(0)
            samples -= 1
        if recording and python_state(model, run) == state and _repeats(recording, draws, first):
            yield from singly(recording, samples) if as_a_loop else chunks(recording, samples, first.device)
            return
    for _ in range(samples):
        yield _checked(run()).unsqueeze(0)


def _draws_as_a_loop(model: torch.nn.Module) -> bool:
    """A model that version 0.1 could run keeps the masks that it drew there, in a loop."""
    return all(isinstance(module, _FIRST_LAYERS) for module in model.modules() if _is_ours(type(module)))


def _checked(out: Any) -> Tensor:
    check_output(out)
    return out.detach()


def _is_watched(module: torch.nn.Module) -> bool:
    """A user's hook expects to see every sample, and compiled or wrapped code hides its calls."""
    forward = vars(module).get("forward")  # PyG's Sequential makes its own, as a method
    is_wrapped = forward is not None and getattr(forward, "__self__", None) is not module
    return is_wrapped or is_compiled(module) or not all(map(_is_ours, forward_hooks(module)))


def _is_ours(value: Any) -> bool:
    return (getattr(value, "__module__", None) or "").startswith("graphuq.")


def _repeats(recording: Recording, draws: dict[torch.device, Tensor], first: Tensor) -> bool:
    """Whether the second pass's recording, given the first pass's draws, gives the first pass's result."""
    with generators_at(draws):
        again = replay(recording)
    is_alike = (again.shape, again.dtype) == (first.shape, first.dtype)
    scale = first.nan_to_num(0, 0, 0).abs().max().item() if first.numel() else 0
    return is_alike and torch.allclose(again, first, atol=1e-6 * scale)  # a GPU's sums may differ in order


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
