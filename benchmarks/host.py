"""The host's time in `ops.aggregate` on Cora's shape, with a GPU driver that does nothing. It needs no GPU.

The tensors are on the CPU, but go to the Triton back end. Every kernel is compiled for sm_90 and specialised
as on a card, and only the call that would start it is left out. Run it as `python -m benchmarks.host`.
"""

import timeit
from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler.compiler import CompiledKernel

import graphuq as gq
from graphuq.core import dispatch
from graphuq.graph.pattern import Pattern
from graphuq_kernels import gpu

_NODES, _DEGREE, _WIDTH = 2708, 4, 64
_ROUNDS, _CALLS = 50, 200


class _IdleDriver:
    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return GPUTarget("cuda", 90, 32)


def _load_nothing(kernel: Any) -> None:
    if kernel.module is None:
        kernel.module, kernel._run = True, lambda *_: None


def _microseconds(call: Callable[[], Any]) -> float:
    call()
    return 1e6 * min(timeit.repeat(call, repeat=_ROUNDS, number=_CALLS)) / _CALLS


def main() -> None:
    triton.runtime.driver.set_active(_IdleDriver())
    graph = gq.Graph(torch.randint(_NODES, (2, _DEGREE * _NODES)), _NODES).normalized()
    x, leaf = (torch.empty(_NODES, _WIDTH, requires_grad=needed) for needed in (False, True))
    calls = {
        "forward": lambda: gq.ops.aggregate(graph, x, drop=0.5),
        "with backward": lambda: torch.autograd.grad(gq.ops.aggregate(graph, leaf, drop=0.5), leaf, x),
    }
    # This graph has no hub, which is only looked for on a GPU.
    with mock.patch.object(Pattern, "has_hubs", return_value=False, create=True):
        calls["with backward"]()
    with (
        mock.patch.object(CompiledKernel, "_init_handles", _load_nothing),
        mock.patch.object(dispatch, "_back_end", lambda _: gpu),
    ):
        for name, call in calls.items():
            print(f"{name}: {_microseconds(call):.0f} µs")


if __name__ == "__main__":
    main()
