"""Further samples from a recording: its steps alone, and many samples at a time."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ..core.dispatch import BACK_ENDS
from ..core.keys import SEEDS
from ..core.torch_private import has_batching_rule
from ..ops.batching import over_samples, seeds_of
from .fusion import fused
from .recording import Drawn, Recording, Step, instances, replaced

_aten = torch.ops.aten

# A chunk's largest tensor. Below a few samples to a chunk, batching gains less than it costs.
_CHUNK_BYTES = {"cpu": 6 << 20, "cuda": 256 << 20}
_MOST_SAMPLES = {"cpu": 32, "cuda": 128}
_FEWEST_SAMPLES = 4
_LARGE_BLOCK = 31 << 20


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
        recording = fused(recording, device)
    size = _chunk_size(recording, device)
    if device.type == "cpu":
        # glibc hands freed memory back unless it has seen a larger block freed (mallopt(3)), and faulting
        # every chunk's tensors in again takes as long as computing them.
        torch.empty(_LARGE_BLOCK, dtype=torch.uint8, device=device)
    while samples > 0 and size >= _FEWEST_SAMPLES:
        try:
            chunk = replay(recording, min(size, samples))
        except torch.OutOfMemoryError:
            raise  # to go on would make the draws depend on the memory that is free
        except RuntimeError:  # such as a view that the batch's strides do not allow
            break
        samples -= len(chunk)
        yield chunk
    yield from singly(recording, samples)


def singly(recording: Recording, samples: int) -> Iterator[Tensor]:
    """Unless the recording has been fused, these are the very samples of a loop over the model."""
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
