"""The Monte Carlo loop that all methods share."""

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from graphuq_kernels.spec import NUM_MEASURES

from ..core.keys import Key
from ..core.parallel import parallel_map
from ..core.ranks import ALONE, Ranks
from ..core.scratch import scratch_tensor
from ..graph.shards.parts import Part, Ranges
from ..ops import Uncertainty, UncertaintyAccumulator
from ..ops.samples import for_each_sample

# A chunk of samples shares its pass over the edges. Its widest activation should stay in the CPU's
# last cache, and be large enough on a GPU to hide the launches.
_CHUNK_BYTES = {"cpu": 4 << 20, "cuda": 256 << 20}
_MOST_SAMPLES_PER_CHUNK = {"cpu": 16, "cuda": 128}
_LEAST_CHUNKS_PER_THREAD = 2  # with fewer, the threads share each kernel instead

_SHARERS = contextvars.ContextVar("sharers", default=ALONE)


@contextlib.contextmanager
def sharing_samples(ranks: Ranks) -> Iterator[None]:
    """Within this, a method's `measure` draws only this rank's samples, and returns the measures of all."""
    token = _SHARERS.set(ranks)
    try:
        yield
    finally:
        _SHARERS.reset(token)


def chunk_size(floats_each: int, device: str) -> int:
    return max(1, min(_CHUNK_BYTES[device] // max(4 * floats_each, 1), _MOST_SAMPLES_PER_CHUNK[device]))


def sample_in_chunks(
    scores: Callable[[Key], Tensor],
    key: Key,
    samples: int,
    floats_each: int | None,
    new_sums: Callable[[], UncertaintyAccumulator] = UncertaintyAccumulator,
) -> Uncertainty:
    """Reduces `scores(key)` over the samples, in memory that does not grow with their number.

    `floats_each` is the size of a sample's widest activation, or None if `scores` has no sample axis.
    """
    device = key.seed.device.type
    size = 1 if floats_each is None else chunk_size(floats_each, device)
    if device == "cpu":
        # glibc hands freed memory back unless it has seen a larger block freed (mallopt(3)), and
        # faulting every chunk's activations in again takes as long as computing them.
        torch.empty(4 * _CHUNK_BYTES["cpu"], dtype=torch.uint8)
    accumulator, ranks = new_sums(), _SHARERS.get()
    begin, end = (samples * rank // ranks.size for rank in (ranks.rank, ranks.rank + 1))
    firsts = range(begin, end, size)

    def add(first: int, sums: UncertaintyAccumulator) -> UncertaintyAccumulator:
        count = min(size, end - first)
        chunk = scores(key._replace(first_sample=first, samples=count if size > 1 else None))
        sums.update(for_each_sample(chunk, count).transpose(0, 1))
        return sums

    if device == "cpu" and size > 1 and len(firsts) >= _LEAST_CHUNKS_PER_THREAD * torch.get_num_threads():
        add(firsts[0], accumulator)  # builds the graph's cached forms, once and not in every thread
        parallel_map(
            len(firsts) - 1,
            lambda index: add(firsts[index + 1], new_sums()),
            accumulator._absorb,
        )
    else:
        for first in firsts:
            add(first, accumulator)
    if ranks.size > 1:
        accumulator.merge_ranks()
    return accumulator.result()


def sample_in_ranges(
    scores: Callable[[Part, Key], Tensor],
    ranges: Ranges,
    key: Key,
    samples: int,
    new_sums: Callable[[], UncertaintyAccumulator],
) -> Uncertainty:
    """The same a range of nodes at a time, with the sums and the measures in mapped files."""
    accumulators: dict[int, UncertaintyAccumulator] = {}
    sums = None

    def drawn(sample: int, part: Part) -> Tensor:
        return scores(part, key._replace(first_sample=sample, first_node=part.first))

    for sample in range(samples):
        for nodes, out in ranges.each(functools.partial(drawn, sample)):
            if sums is None:
                sums = scratch_tensor((ranges.share.total, out.shape[1] + NUM_MEASURES), torch.float64)
            accumulators.setdefault(nodes.start, new_sums()._summing_in(sums[nodes], out.dtype)).update(out)
    return Uncertainty(*ranges.map(lambda part: tuple(vars(accumulators[part.first].result()).values())))
