"""Borrowing a user's model and torch's generator: they are changed for a while, and then put back."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator

import torch

from ..core.torch_private import own_buffers

_turn = threading.RLock()  # a model's modes are shared, so threads that borrow take turns
_loans: list[contextlib.ExitStack] = []  # of the thread whose turn it is


@contextlib.contextmanager
def predicting(model: torch.nn.Module, sample: bool) -> Iterator[None]:
    """No gradients and frozen statistics; masks and dropout are drawn if `sample`, else averaged."""
    with _borrowing() as loan, torch.no_grad():
        for module in model.modules():  # training mode, so that a user's own F.dropout draws too
            _lend(loan, module, "training", sample and not hasattr(module, "track_running_stats"))
            if isinstance(getattr(module, "sampling", None), bool):
                _lend(loan, module, "sampling", sample)
        _lend_buffers(loan, model)
        yield


@contextlib.contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seeds torch's generators for the CPU and for the device, and afterwards leaves them as they were."""
    with _lent_generators([device]):
        torch.default_generator.manual_seed(seed)
        if device.type == "cuda":
            with torch.cuda.device(device):
                torch.cuda.manual_seed(seed)
        yield


def generator_states(devices: Iterable[torch.device]) -> dict[torch.device, torch.Tensor]:
    """Of torch's generators for the CPU and for these devices."""
    states = {device: torch.cuda.get_rng_state(device) for device in devices if device.type == "cuda"}
    return {torch.device("cpu"): torch.get_rng_state(), **states}


@contextlib.contextmanager
def generators_at(states: dict[torch.device, torch.Tensor]) -> Iterator[None]:
    """Inside, torch draws again what it drew from those states."""
    with _lent_generators(states):
        _set_states(states, os.getpid())
        yield


@contextlib.contextmanager
def _lent_generators(devices: Iterable[torch.device]) -> Iterator[None]:
    with _borrowing() as loan:
        loan.callback(_set_states, generator_states(devices), os.getpid())
        yield


def _set_states(states: dict[torch.device, torch.Tensor], process: int) -> None:
    for device, state in states.items():
        if device.type == "cpu":
            torch.set_rng_state(state)
        elif process == os.getpid():  # a forked child cannot use CUDA
            torch.cuda.set_rng_state(state, device)


@contextlib.contextmanager
def _borrowing() -> Iterator[contextlib.ExitStack]:
    with _turn, contextlib.ExitStack() as loan:
        _loans.append(loan)
        loan.callback(_loans.remove, loan)
        yield loan


@contextlib.contextmanager
def scratch_buffers(model: torch.nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as loan:
        _lend_buffers(loan, model)
        yield


def _lend_buffers(loan: contextlib.ExitStack, model: torch.nn.Module) -> None:
    """Copies. Writing old values back instead would spoil a pending backward pass."""
    for module in model.modules():
        for name, buffer in own_buffers(module).items():
            if buffer is None or not torch.nn.parameter.is_lazy(buffer):
                _lend(loan, module, name, buffer if buffer is None else buffer.clone())


def _lend(loan: contextlib.ExitStack, module: torch.nn.Module, name: str, value: object) -> None:
    loan.callback(setattr, module, name, getattr(module, name))
    setattr(module, name, value)


def _take_back_in_child() -> None:
    """The thread whose turn it was is not in a forked child, and will never put anything back."""
    global _turn
    if _turn.acquire(blocking=False):
        _turn.release()
        return
    _turn = threading.RLock()
    while _loans:
        _loans[-1].close()


os.register_at_fork(after_in_child=_take_back_in_child)
