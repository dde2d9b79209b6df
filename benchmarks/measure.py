"""One case from start to end: prepare, check, weigh and time each contender."""

import functools
import importlib.util
import statistics
from collections.abc import Sequence
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException

from . import memory
from .records import OURS, Entry
from .timing import Race, duration, synchronised
from .workloads import Workload

_OPTIONAL = ("torch_sparse", "torch_scatter", "dgl")
_BANDWIDTH_BYTES = {"cpu": 256 << 20, "cuda": 2 << 30}  # far beyond any cache


@functools.cache
def bandwidth(device: torch.device) -> float:
    """Bytes a second: the best of several copies, counted as read and written, and of several sums."""
    one, other = torch.ones(2, _BANDWIDTH_BYTES[device.type] // 4, device=device)
    moves = (lambda: other.copy_(one), 2 * one.nbytes), (one.sum, one.nbytes)
    return max(size / duration(synchronised(move, device)) for _ in range(7) for move, size in moves)


def installed(peer: str) -> bool:
    return peer not in _OPTIONAL or importlib.util.find_spec(peer) is not None


def measure(
    benchmark: Any, workload: Workload, peers: Sequence[str], seconds: float, most_bytes: float
) -> dict[str, Entry]:
    """Each contender's figures, or why it has none. A wrong result raises."""
    ours, absent = workload.prepare(OURS), {peer: "not installed" for peer in peers if not installed(peer)}
    race = Race(ours, workload.device, seconds)
    for peer in filter(installed, peers):
        try:
            with memory.ceiling(workload.device, most_bytes):
                run = workload.prepare(peer)
                workload.check(peer, run)
                race.enter(peer, run)
        except (RuntimeError, MemoryError) as error:
            if not (reason := _excuse(error)):
                raise
            absent[peer] = reason
    if not peers:
        workload.check(OURS, ours)
    assert race.trials or not peers, f"no peer could check the result: {absent}"
    race.enter(OURS, ours)
    if benchmark.disabled:
        return {}
    times = race.times(benchmark)
    entries = {name: summary(rounds) | {"peak_bytes": race.peaks[name]} for name, rounds in times.items()}
    return entries | {name: {"absent": reason} for name, reason in absent.items()}


def summary(rounds: list[float]) -> Entry:
    """The median, and the interquartile range as a share of it."""
    median = statistics.median(rounds)
    entry = {"seconds": float(f"{median:.4g}"), "rounds": len(rounds)}
    if len(rounds) > 2:
        low, _, high = statistics.quantiles(rounds, method="inclusive")
        entry["spread"] = round((high - low) / median, 3)
    return entry


def _excuse(error: Exception) -> str | None:
    if memory.ran_out(error):
        return "does not fit in memory"
    if isinstance(error, TorchDynamoException):
        return f"does not compile: {str(error).strip().splitlines()[0]}"
    return None
