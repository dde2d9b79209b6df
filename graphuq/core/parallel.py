"""Small tasks on a thread each, where sharing every kernel among the threads would be slower.

A task's tensors then stay in one core's cache, and its Python runs while the others are in their kernels.
"""

import threading
from collections.abc import Callable
from typing import TypeVar

import torch

_Result = TypeVar("_Result")


def parallel_map(count: int, work: Callable[[int], _Result], collect: Callable[[_Result], None]) -> None:
    """Calls collect(work(i)) for each i below `count`, without gradients. It collects in order."""
    from graphuq_kernels.cpu import library

    tasks, turn = iter(range(count)), threading.Condition()
    collected, failures = 0, list[BaseException]()
    inference = torch.is_inference_mode_enabled()  # each thread has its own of these
    autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")

    def serve() -> None:
        nonlocal collected
        try:
            with torch.inference_mode(inference), torch.no_grad(), torch.autocast("cpu", *autocast):
                for task in tasks:
                    result = work(task)
                    with turn:
                        while collected < task and not failures:
                            turn.wait()
                        if failures:
                            return
                        collect(result)
                        collected += 1
                        turn.notify_all()
        except BaseException as failure:  # it cannot cross the native frames, and Ctrl-C is one too
            with turn:
                failures.append(failure)
                turn.notify_all()

    library.on_each_thread(serve)
    if failures:
        raise failures[0]
