"""Contenders take turns, so that a machine whose speed drifts slows them all alike."""

import time
from collections.abc import Iterator
from typing import Any

import torch

from .records import OURS
from .workloads import Run

_TURNS = 7
_MOST_PER_TURN = 25  # keeps a training benchmark within a real run's epochs
_WARMED_BELOW = 0.05  # seconds. Refilling the caches is a trifle of a longer call
_TIMED_AGAIN_BELOW = 12  # shares of time. A slower peer keeps the time of its trial


def synchronised(run: Run, device: torch.device) -> Run:
    if device.type != "cuda":
        return run

    def run_and_wait() -> Any:
        result = run()
        torch.cuda.synchronize(device)
        return result

    return run_and_wait


def duration(run: Run) -> float:
    start = time.perf_counter()
    _result = run()  # freed once the clock has stopped, as under pytest-benchmark
    return time.perf_counter() - start


def interleave(
    benchmark: Any, runs: dict[str, Run], trials: dict[str, float], seconds: float
) -> dict[str, list[float]]:
    """The seconds of each contender's rounds, about `seconds` in all for each.

    `trials` holds the time of one call, which is the only round of a peer too slow for more.
    pytest-benchmark times our rounds, and the peers take theirs in its set-up between them.
    """
    times: dict[str, list[float]] = {name: [] for name in runs}
    plan = list(_plan(trials, seconds))
    steps = iter(plan)

    def until_our_round() -> None:
        for name, counts in steps:
            if counts and name == OURS:
                return
            taken = duration(runs[name])
            if counts:
                times[name].append(taken)

    benchmark.pedantic(runs[OURS], setup=until_our_round, rounds=plan.count((OURS, True)))
    until_our_round()
    times[OURS] = list(benchmark.stats.stats.data)
    return {name: rounds or [trials[name]] for name, rounds in times.items()}


def _plan(trials: dict[str, float], seconds: float) -> Iterator[tuple[str, bool]]:
    """Who is called, and whether it counts. A quick contender's turn opens by warming the caches."""
    rounds = {
        name: max(_rounds(trial, seconds, least=3, patience=4), int(trial < _TIMED_AGAIN_BELOW * seconds))
        for name, trial in trials.items()
    }
    if len(trials) > 1:  # our time is in every ratio
        rounds[OURS] = _rounds(trials[OURS], seconds, least=_TURNS, patience=30)
    rounds[OURS] = max(rounds[OURS], 1)
    for turn in range(_TURNS):
        for name, total in rounds.items():
            due = round(total * (turn + 1) / _TURNS) - round(total * turn / _TURNS)
            if due and trials[name] < _WARMED_BELOW and seconds:
                yield name, False
            yield from [(name, True)] * due


def _rounds(trial: float, seconds: float, least: int, patience: int) -> int:
    """As many as fit in `seconds`. If those are below `least`, up to that in `patience` times as long."""
    fitting = seconds / trial
    return min(max(int(fitting), min(least, int(patience * fitting))), _TURNS * _MOST_PER_TURN)
