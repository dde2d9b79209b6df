"""Working in a forked child, which inherits its parent's OpenMP pool but none of the threads in it."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

from graphuq_kernels import is_forked

_Arguments = ParamSpec("_Arguments")
_Result = TypeVar("_Result")


def fork_safe(function: Callable[_Arguments, _Result]) -> Callable[_Arguments, _Result]:
    """In a child, torch has one thread during the call, since it would wait for the others for ever."""

    @functools.wraps(function)
    def call(*arguments: _Arguments.args, **keywords: _Arguments.kwargs) -> _Result:
        if not is_forked() or (threads := torch.get_num_threads()) == 1:
            return function(*arguments, **keywords)
        torch.set_num_threads(1)
        try:
            return function(*arguments, **keywords)
        finally:
            torch.set_num_threads(threads)

    return call
