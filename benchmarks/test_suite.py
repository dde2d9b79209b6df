"""Checks, times and weighs every contender. A case fails on a wrong result, never on a slow one."""

from collections.abc import Callable
from typing import Any

import pytest
import torch

from . import graphs
from .cases import Case
from .kernel_time import with_kernel_times
from .measure import bandwidth, installed, measure
from .records import Record


def test_case(
    benchmark: Any,
    pytestconfig: pytest.Config,
    device: torch.device,
    keep: Callable[[str, Record], None],
    case: Case,
) -> None:
    if isinstance(case.source, graphs.Real) and not case.source.present:
        pytest.skip(f"needs {case.source.name} under GRAPHUQ_DATA")
    chosen, seconds, gigabytes = map(pytestconfig.getoption, ("peers", "seconds", "memory"))
    peers = [peer for peer in case.peers_on(device.type) if chosen is None or peer in chosen]
    if case.peers and not any(map(installed, peers)):
        pytest.skip("has no chosen peer to be checked against")
    workload = case.workload(graphs.load(case.source, device), **case.options)
    if contenders := measure(benchmark, workload, peers, seconds, gigabytes * 1e9):
        record = case.description | {"drops": workload.drops, "note": workload.note, "contenders": contenders}
        if workload.moved_bytes:
            record |= {"moved_bytes": workload.moved_bytes, "bandwidth": round(bandwidth(device), -6)}
        benchmark.group, benchmark.extra_info = case.work, record
        keep(case.name, record)


def test_kernel_time(
    device: torch.device, wall_times: dict[str, Record], keep: Callable[[str, Record], None], case: Case
) -> None:
    if case.name not in wall_times:
        pytest.skip("has no wall times to add to")
    workload = case.workload(graphs.load(case.source, device), **case.options)
    keep(case.name, with_kernel_times(wall_times[case.name], workload))
