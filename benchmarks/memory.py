"""The memory that one call adds, and a ceiling that keeps a greedy peer from ending the run."""

import contextlib
import ctypes
import resource
from collections.abc import Callable, Iterator
from pathlib import Path

import torch

from .resident import kernel_bytes

_LIBC = ctypes.CDLL(None)


def watch_peak(device: torch.device) -> Callable[[], int]:
    """The result gives the most that has been added since, to inputs, weights and cached forms.

    On the CPU that is resident memory, so native allocations count.
    """
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return lambda: torch.cuda.max_memory_allocated(device) - before
    _LIBC.malloc_trim(0)  # or the call would reuse freed pages unseen
    Path("/proc/self/clear_refs").write_text("5")  # resets the mark
    before = kernel_bytes("VmRSS")
    return lambda: max(kernel_bytes("VmHWM") - before, 0)


@contextlib.contextmanager
def ceiling(device: torch.device, most_bytes: float) -> Iterator[None]:
    """An allocation beyond that, or beyond what the machine has to spare, raises. CUDA does so by itself."""
    limits = resource.getrlimit(resource.RLIMIT_DATA)
    if device.type == "cpu":
        room = min(most_bytes - kernel_bytes("VmRSS"), 0.9 * kernel_bytes("MemAvailable", "/proc/meminfo"))
        resource.setrlimit(resource.RLIMIT_DATA, (kernel_bytes("VmData") + int(room), limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, limits)


def ran_out(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or "can't allocate memory" in str(error)
