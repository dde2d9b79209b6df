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
from .timing import duration, interleave, synchronised
from .workloads import Run, Workload

_OPTIONAL = ("torch_sparse", "torch_scatter")
_SETTLED_BELOW = 0.1  # seconds. A shorter trial is repeated, since weighing hands its pages back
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
    device, runs, absent = workload.device, {OURS: workload.prepare(OURS)}, {}
    if not peers:
        workload.check(OURS, runs[OURS])
    trials, peaks = {}, {}
    for name in (*peers, OURS):
        if not installed(name):
            absent[name] = "not installed"
            continue
        try:
            with memory.ceiling(device, most_bytes):
                if name != OURS:
                    runs[name] = workload.prepare(name)
                    workload.check(name, runs[name])
                runs[name] = synchronised(runs[name], device)
                trials[name], peaks[name] = _trial(runs[name], device)
        except (RuntimeError, MemoryError) as error:
            if name == OURS or not (reason := _excuse(error)):
                raise
            runs.pop(name, None)
            absent[name] = reason
    assert len(runs) > 1 or not peers, f"no peer could check the result: {absent}"
    if benchmark.disabled:
        return {}
    times = interleave(benchmark, runs, {name: trials[name] for name in runs}, seconds)
    entries = {name: summary(rounds) | {"peak_bytes": peaks[name]} for name, rounds in times.items()}
    return entries | {name: {"absent": reason} for name, reason in absent.items()}


def summary(rounds: list[float]) -> Entry:
    """The median, and the interquartile range as a share of it."""
    median = statistics.median(rounds)
    entry = {"seconds": float(f"{median:.4g}"), "rounds": len(rounds)}
    if len(rounds) > 2:
        low, _, high = statistics.quantiles(rounds, method="inclusive")
        entry["spread"] = round((high - low) / median, 3)
    return entry


def _trial(run: Run, device: torch.device) -> tuple[float, int]:
    """The seconds and the added peak of a call. A quick first call may have built caches, so is repeated."""
    peak = memory.watch_peak(device)
    seconds, added = duration(run), peak()
    if seconds < _SETTLED_BELOW:
        peak = memory.watch_peak(device)
        _, added = duration(run), peak()
        seconds = duration(run)
    return seconds, added


def _excuse(error: Exception) -> str | None:
    if memory.ran_out(error):
        return "does not fit in memory"
    if isinstance(error, TorchDynamoException):
        return f"does not compile: {str(error).strip().splitlines()[0]}"
    return None
