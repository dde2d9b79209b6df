"""A recording rewritten to make fewer passes over memory."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphuq_kernels.spec import IDENTITY, RELU

from ..core.keys import SEEDS, Key
from ..ops.masks import flatten
from .recording import Drawn, Recording, Step

_RELU, _ADD = torch.ops.aten.relu.default, torch.ops.aten.add_.Tensor
_DROPOUT, _PRODUCT = torch.ops.graphuq.dropout.default, torch.ops.graphuq.dropout_linear.default
_NARROW = 256  # outputs, up to which our product keeps up with BLAS


def fused(recording: Recording, device: torch.device) -> Recording:
    """torch's dropout and product become ours, and a step goes if all that read it can do its work."""
    steps = [own for step in recording.steps for own in _with_our_kernels(step, device)]
    for place in reversed(range(len(steps))):
        step = steps[place]
        if step.function not in (_RELU, _ADD, _DROPOUT) or step.results[0] is recording.output:
            continue
        readers = [later for later in range(place, len(steps)) if step.results[0] in steps[later].inputs()]
        joined = [_joined(step, steps[reader]) for reader in readers]
        if readers and all(joined) and _may_wait(step, steps[place + 1 : readers[-1]]):
            for reader, new in zip(readers, filter(None, joined), strict=True):
                steps[reader] = new
            del steps[place]
    return Recording(steps, recording.output)


def _with_our_kernels(step: Step, device: torch.device) -> Iterator[Step]:
    if step.function is functional.dropout:
        x, drop = step.arguments
        seed: Any = Drawn(torch.Size(), 8, object())
        yield Step(torch.ops.aten.randint.default, (SEEDS, []), {"device": device}, [seed])
        yield Step(_DROPOUT, (x, None, False, *flatten(Key(seed).mask(drop, rescale=True))), {}, step.results)
    elif (
        step.function is functional.linear and device.type == "cpu" and step.arguments[1].shape[0] <= _NARROW
    ):
        (x, weight, bias), (out,) = (*step.arguments, None)[:3], step.results
        product = out if bias is None else replace(out)
        yield Step(_PRODUCT, (x, weight, IDENTITY, None, *flatten(None)), {}, [product])
        if bias is not None:
            yield Step(_ADD, (product, bias), {}, [out])
    else:
        yield step


def _may_wait(step: Step, between: list[Step]) -> bool:
    """Whether the steps before its last reader neither change what it reads nor read what it changes."""
    memory = getattr(step.arguments[0], "memory", None)
    if step.function is _ADD:
        return all(name.memory is not memory for other in between for name in other.inputs())
    return all(name.memory is not memory for other in between for name in other.results)


def _joined(first: Step, second: Step) -> Step | None:
    """One step that does the work of both, if the second reads the first's result as its x alone."""
    x, (link,) = first.arguments[0], first.results
    if not second.arguments or second.arguments[0] is not link or second.inputs().count(link) > 1:
        return None
    if first.function is second.function is _ADD:
        terms = [step.arguments[1] for step in (first, second) if not step.keywords]
        are_constants = len(terms) == 2 and all(isinstance(term, Tensor) for term in terms)
        if are_constants and terms[0].dtype == terms[1].dtype in (torch.float32, torch.float64):
            return second._replace(arguments=(x, terms[0] + terms[1]))
    elif first.function is _RELU and second.function is _DROPOUT and second.arguments[1] is None:
        return second._replace(arguments=(x, None, True, *second.arguments[3:]))
    elif second.function is _PRODUCT:
        _, weight, activation, standard, *mask = second.arguments
        if activation != IDENTITY or standard is not None:
            return None
        if first.function is _RELU:
            return second._replace(arguments=(x, weight, RELU, None, *mask))
        if first.function is _DROPOUT and first.arguments[1] is None and mask[0] is None:
            activation = RELU if first.arguments[2] else IDENTITY
            return second._replace(arguments=(x, weight, activation, None, *first.arguments[3:]))
    return None
