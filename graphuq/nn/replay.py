"""Further samples from a recording: its steps alone, fused where we have a kernel, and many at a time."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from graphuq_kernels.spec import IDENTITY, RELU

from ..core.dispatch import BACK_ENDS
from ..core.keys import SEEDS, Key
from ..core.torch_private import has_batching_rule
from ..ops.batching import over_samples, seeds_of
from ..ops.masks import flatten
from .recording import Drawn, Recording, Step, instances, replaced

_aten, _ours = torch.ops.aten, torch.ops.graphuq

# A chunk's largest tensor. Below a few samples to a chunk, batching gains less than it costs.
_CHUNK_BYTES = {"cpu": 12 << 20, "cuda": 256 << 20}
_MOST_SAMPLES = {"cpu": 32, "cuda": 128}
_FEWEST_SAMPLES = 4
_NARROW = 256  # outputs, up to which our product keeps up with BLAS


def replay(recording: Recording, size: int | None = None) -> Tensor:
    """One sample; or, given a size, that many on a first axis."""
    values: dict[Drawn, Tensor] = {}
    last_uses = {name: index for index, step in enumerate(recording.steps) for name in step.inputs()}
    for index, step in enumerate(recording.steps):
        result = _call(step, values) if size is None or _is_seed(step) else _call_batched(step, values, size)
        values.update(zip(step.results, instances(Tensor, result), strict=True))
        for name in (*step.inputs(), *step.results):
            if last_uses.get(name, index) == index and name is not recording.output:
                values.pop(name, None)
    if isinstance(recording.output, Drawn):
        return values[recording.output]
    return recording.output if size is None else recording.output.expand(size, *recording.output.shape)


def chunks(recording: Recording, samples: int, device: torch.device) -> Iterator[Tensor]:
    """The samples, in chunks whose size depends on shapes alone, so that a seed's result repeats."""
    if device.type in BACK_ENDS:
        recording = _fused(recording, device)
    size = _chunk_size(recording, device)
    while samples > 0 and size >= _FEWEST_SAMPLES:
        try:
            chunk = replay(recording, min(size, samples))
        except torch.OutOfMemoryError:
            raise  # to go on would make the draws depend on the memory that is free
        except RuntimeError:  # such as a view that the batch's strides do not allow
            break
        samples -= len(chunk)
        yield chunk
    for _ in range(samples):
        yield replay(recording).unsqueeze(0)


def _call(step: Step, values: dict[Drawn, Tensor]) -> Any:
    arguments, keywords = replaced(Drawn, values.__getitem__, (step.arguments, step.keywords))
    return step.function(*arguments, **keywords)


def _call_batched(step: Step, values: dict[Drawn, Tensor], size: int) -> Any:
    if step.function is _aten.clone.default and isinstance(constant := step.arguments[0], Tensor):
        return constant.expand(size, *constant.shape).clone()
    if seeds := _seeds(step):
        dims = [0 if isinstance(own, Drawn) and own not in seeds else None for own in step.arguments]
        return over_samples(step.function, size, dims, replaced(Drawn, values.__getitem__, step.arguments))
    names = step.inputs()

    def item(_: Tensor, *tensors: Tensor) -> Any:
        return _call(step, dict(zip(names, tensors, strict=True)))

    return torch.vmap(item, randomness="different")(torch.empty(size), *(values[name] for name in names))


def _is_seed(step: Step) -> bool:
    """The draw of `as_key`. A chunk needs only one, whose samples the kernels tell apart."""
    return step.function is _aten.randint.default and list(step.arguments) == [SEEDS, []]


def _seeds(step: Step) -> list[Any]:
    """Those of the step's masks, if any of them is drawn."""
    is_ours = getattr(step.function, "namespace", None) == "graphuq"
    seeds = list(seeds_of(step.function, step.arguments).values()) if is_ours else []
    return seeds if any(isinstance(seed, Drawn) for seed in seeds) else []


def _chunk_size(recording: Recording, device: torch.device) -> int:
    """1 unless every step can be batched, and the seeds that `as_key` drew are just those of the masks."""
    seeds = {step.results[0] for step in recording.steps if _is_seed(step)}
    for step in recording.steps:
        is_batchable = step.function is functional.linear or has_batching_rule(step.function)
        if not is_batchable or seeds.intersection(step.inputs()) != set(_seeds(step)):
            return 1
    largest = max((name.nbytes for step in recording.steps for name in step.results), default=0)
    size = min(_CHUNK_BYTES.get(device.type, 0) // max(largest, 1), _MOST_SAMPLES.get(device.type, 0))
    return size - size % 16 if size > 16 else size  # a vector of samples is the CPU kernels' best case


def _fused(recording: Recording, device: torch.device) -> Recording:
    """torch's dropout becomes ours, and a ReLU, a dropout and a product that follow each other become one."""
    steps = [own for step in recording.steps for own in _with_our_kernels(step, device)]
    uses = Counter([recording.output, *(name for step in steps for name in step.inputs())])
    fused: list[Step] = []
    for step in steps:
        while (place := _last_but_seeds(fused)) is not None:
            before = fused[place]
            is_link = len(before.results) == 1 and step.arguments and step.arguments[0] is before.results[0]
            joined = _joined(before, step) if is_link and uses[before.results[0]] == 1 else None
            if joined is None:
                break
            del fused[place]
            step = joined
        fused.append(step)
    return Recording(fused, recording.output)


def _last_but_seeds(steps: list[Step]) -> int | None:
    return next((place for place in reversed(range(len(steps))) if not _is_seed(steps[place])), None)


def _with_our_kernels(step: Step, device: torch.device) -> Iterator[Step]:
    if step.function is functional.dropout:
        x, drop = step.arguments
        seed: Any = Drawn(torch.Size(), 8)
        yield Step(_aten.randint.default, (SEEDS, []), {"device": device}, [seed])
        mask = flatten(Key(seed).mask(drop, rescale=True))
        yield Step(_ours.dropout.default, (x, None, False, *mask), {}, step.results)
    elif (
        step.function is functional.linear and device.type == "cpu" and step.arguments[1].shape[0] <= _NARROW
    ):
        (x, weight, bias), (out,) = (*step.arguments, None)[:3], step.results
        product = out if bias is None else Drawn(out.shape, out.nbytes)
        yield Step(_ours.dropout_linear.default, (x, weight, IDENTITY, None, *flatten(None)), {}, [product])
        if bias is not None:
            yield Step(_aten.add_.Tensor, (product, bias), {}, [out])
    else:
        yield step


def _joined(first: Step, second: Step) -> Step | None:
    """One step that does both, where the second is all that reads the first's result."""
    x, dropout, product = first.arguments[0], _ours.dropout.default, _ours.dropout_linear.default
    if second.function is dropout and second.arguments[1] is None and first.function is _aten.relu.default:
        return second._replace(arguments=(x, None, True, *second.arguments[3:]))
    if second.function is not product:
        return None
    _, weight, activation, standard, *mask = second.arguments
    if activation != IDENTITY or standard is not None:
        return None
    if first.function is _aten.relu.default:
        return second._replace(arguments=(x, weight, RELU, None, *mask))
    if first.function is dropout and first.arguments[1] is None and mask[0] is None:
        activation = RELU if first.arguments[2] else IDENTITY
        return second._replace(arguments=(x, weight, activation, None, *first.arguments[3:]))
    return None
