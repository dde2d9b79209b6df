"""The processes that share a job, on `torch.distributed`. A process on its own is a group of one."""

from __future__ import annotations

import atexit
import importlib
import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

_Value = TypeVar("_Value")
_gpu: int | None = None  # this rank's, where the group was started here. CUDA's current device is per thread


class Ranks(NamedTuple):
    """This process's place in the default group. Every rank must make the same calls, in the same order."""

    rank: int = 0
    size: int = 1

    def share(self, items: Tensor) -> Tensor:
        """This rank's run of them, which may be empty."""
        return items.tensor_split(self.size)[self.rank]

    def sum(self, values: Tensor) -> Tensor:
        """In place."""
        if self.size > 1:
            dist.all_reduce(values)
        return values

    def from_first(self, compute: Callable[[], _Value]) -> _Value:
        """Rank 0 computes. Its result, or its complaint about the input, reaches every rank."""
        if self.size == 1:
            return compute()
        outcome: list[Any] = [None, None]
        if self.rank == 0:
            try:
                outcome[0] = compute()
            except (OSError, TypeError, ValueError) as error:
                outcome[1] = error
        dist.broadcast_object_list(outcome, src=0)
        if outcome[1] is not None:
            raise outcome[1]
        return outcome[0]

    def from_each(self, compute: Callable[[], _Value]) -> _Value:
        """Each rank's own result. If one has a complaint about the input, all raise it."""
        if self.size == 1:
            return compute()
        result: Any = None
        complaint = None
        try:
            result = compute()
        except (OSError, TypeError, ValueError, MemoryError) as error:
            complaint = error
        if complaints := [own for own in self.gathered(complaint) if own is not None]:
            raise complaint or complaints[0]
        return result

    def gathered(self, value: _Value) -> list[_Value]:
        """Every rank's, in their order."""
        values: list[Any] = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value)
        return values

    def check_agreed(self, job: Mapping[str, Any]) -> None:
        """Ranks with different jobs would merge nonsense, or wait for each other for ever."""
        jobs = self.gathered(job)
        for rank, other in enumerate(jobs):
            if difference := first_difference(other, jobs[0]):
                raise ValueError(f"every rank must have rank 0's job, but rank {rank} has {difference}")


ALONE = Ranks()


def on_the_wire(values: Tensor) -> Tensor:
    """Where the group can send them from. One that a program started as "nccl" has nothing for the CPU."""
    return values.cuda() if values.is_cpu and dist.get_backend() == "nccl" else values


def first_difference(job: Mapping[str, Any], expected: Mapping[str, Any]) -> str | None:
    """In words. Bytes are a hash, whose value would tell the reader nothing."""
    for name, value in expected.items():
        if job.get(name) != value:
            return f"other {name}" if isinstance(value, bytes) else f"{name}={job.get(name)!r}, not {value!r}"
    return None


def join_ranks(distributed: bool, device: torch.device) -> Ranks:
    """The default group, started from torchrun's environment if there is none yet.

    Starting it for a GPU makes this rank's the current one: that named, or else that of LOCAL_RANK.
    """
    global _gpu
    if not distributed or not (dist.is_initialized() or "WORLD_SIZE" in os.environ):
        return ALONE
    if not dist.is_initialized():
        if device.type == "cuda":
            _gpu = _local_gpu() if device.index is None else device.index
            torch.cuda.set_device(_gpu)
        # DDP would import this later, and its default arguments would then keep the group's threads alive
        # past `_leave`. One that still holds a tensor when Python ends aborts the process.
        importlib.import_module("torch.distributed.nn")
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    elif _gpu and device == torch.device("cuda") and not torch.cuda.current_device():
        torch.cuda.set_device(_gpu)
    return Ranks(dist.get_rank(), dist.get_world_size())


def join_ranks_beside(distributed: bool, found: torch.device) -> tuple[Ranks, torch.device]:
    """For a job that was given no device, but found its data or model on one. Also says where to work.

    Every rank's "cuda" is GPU 0 until the group starts, so being there is taken for no choice.
    """
    if found.type != "cuda" or found.index:
        return join_ranks(distributed, found), found
    ranks = join_ranks(distributed, torch.device("cuda"))
    return ranks, torch.device("cuda", torch.cuda.current_device()) if ranks.size > 1 else found


def _local_gpu() -> int:
    """The program may have chosen already, and a scheduler may show each rank a single GPU."""
    return torch.cuda.current_device() or int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()


def _leave() -> None:
    if dist.is_initialized():
        dist.destroy_process_group()
