"""The few nodes that best stand for all, given those that are chosen already: k-medoids."""

import heapq
from collections.abc import Callable

import torch
from torch import Tensor

_MOST_PAIRS = 1 << 25  # of a candidate and a point that it may stand for
_CANDIDATES, _CANDIDATES_PER_MEDOID = 4096, 4
_CHOSEN_AT_ONCE = 4096
_SWEEPS, _MOST_TO_SWEEP = 3, 256


def medoids(
    likeness_of: Callable[[Tensor, Tensor], Tensor],
    nodes: int,
    free: Tensor,
    chosen: Tensor,
    count: int,
    generator: torch.Generator,
) -> Tensor:
    """`count` of the nodes `free`, the most useful first. Of many nodes, it looks at a sample.

    `likeness_of(some, others)`, at least 0, says how well each of the first stands for each of the second.
    """
    most = max(_CANDIDATES, _CANDIDATES_PER_MEDOID * count)
    candidates = free[torch.randperm(len(free), generator=generator)[:most]]
    served = torch.randperm(nodes, generator=generator)[: _MOST_PAIRS // len(candidates) + 1]
    likeness = likeness_of(candidates, served)
    nearest = likeness.new_zeros(len(served))
    for part in chosen.split(_CHOSEN_AT_ONCE) if len(chosen) else ():
        nearest = nearest.maximum(likeness_of(part, served).amax(0))

    picks = _greedy(likeness, nearest, count)
    if count <= _MOST_TO_SWEEP:  # the first picks of few lie between clusters
        picks = _swept(likeness, nearest, picks)
        picks = picks[_greedy(likeness[picks], nearest, count)]
    return candidates[picks]


def _gains(likeness: Tensor, nearest: Tensor) -> Tensor:
    return (likeness - nearest).relu_().sum(-1)


def _greedy(likeness: Tensor, nearest: Tensor, count: int) -> Tensor:
    """A gain only falls, so just the best candidate's is brought up to date."""
    heap = sorted((-gain, candidate) for candidate, gain in enumerate(_gains(likeness, nearest).tolist()))
    picks: list[int] = []
    while len(picks) < count:
        _, candidate = heapq.heappop(heap)
        entry = -float(_gains(likeness[candidate], nearest)), candidate
        if heap and entry > heap[0]:
            heapq.heappush(heap, entry)
        else:
            picks.append(candidate)
            nearest = nearest.maximum(likeness[candidate])
    return torch.tensor(picks)


def _swept(likeness: Tensor, nearest: Tensor, picks: Tensor) -> Tensor:
    """Each medoid moves to the candidate that is nearest the points that it serves."""
    for _ in range(_SWEEPS):
        owners = torch.cat([likeness[picks], nearest[None]]).argmax(0)
        totals = likeness.new_zeros(len(likeness), len(picks) + 1).index_add_(1, owners, likeness)
        totals[picks] = -torch.inf
        for place, pick in enumerate(picks.tolist()):
            best = int(totals[:, place].argmax())
            if totals[best, place] > likeness[pick, owners == place].sum():
                picks[place], totals[best] = best, -torch.inf
    return picks
