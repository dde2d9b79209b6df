"""A training step as a CUDA graph, which the host starts with one call however many kernels it has.

A graph repeats its launches with the same arguments. So the step is handed its epoch as a tensor on the
device, and works out from that all that changes between epochs: the streams of its masks, and its ramps.
"""

import os
from collections.abc import Callable

import torch
from torch import Tensor

from ..core.ramps import Epoch

SWITCH = "GRAPHUQ_CUDA_GRAPHS"
_WARM_UPS = 3  # steps that build the caches and load the kernels, neither of which can be captured


def captures_on(device: torch.device) -> bool:
    """Off unless asked for, since it has yet to run on a card."""
    if (asked := os.environ.get(SWITCH) or "0") not in ("0", "1"):
        raise ValueError(f"{SWITCH} must be 0 or 1, not {asked!r}")
    return asked == "1" and device.type == "cuda"


class CapturedStep:
    """Every call is a real step. The loss that it returns is overwritten by the next."""

    def __init__(self, step: Callable[[Epoch], Tensor], device: torch.device):
        self._step, self._calls = step, 0
        self._clock = torch.zeros((), dtype=torch.int64, device=device)
        self._stream, self._graph = torch.cuda.Stream(device), torch.cuda.CUDAGraph()

    def __call__(self, epoch: int) -> Tensor:
        self._calls += 1
        self._clock.fill_(epoch)
        with torch.cuda.device_of(self._clock):
            if self._calls <= _WARM_UPS:
                return self._warm_up()
            if self._calls == _WARM_UPS + 1:
                with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                    self._loss = self._step(self._clock)
            self._graph.replay()
        return self._loss

    def _warm_up(self) -> Tensor:
        """On the stream that will be captured, so that cuBLAS has a workspace there."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step(self._clock)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss
