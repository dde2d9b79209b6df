"""What a pass of a model may change that no operator shows: attributes, and Python's and NumPy's draws."""

import gc
import os
import pickle
import random
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from types import BuiltinMethodType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

_GENERATORS = random.Random, np.random.RandomState, np.random.Generator
_UNSEEDED = os.urandom, random.SystemRandom, random.Random, np.random.RandomState, np.random.default_rng
_LIBRARIES = {"graphuq", "numpy", "scipy", "torch", "torch_geometric", *sys.stdlib_module_names}
_CONTAINERS = list, tuple, dict, set, deque
_MOST_ITEMS = 1000  # a longer container holds data, and is not searched


def python_state(model: torch.nn.Module, run: Callable[[], Any]) -> list[Any]:
    """Equal before and after `run`, unless that draws outside torch or changes the model's attributes."""
    held = [value for module in model.modules() for value in (*vars(module).values(), *module.buffers(False))]
    draws: list[Any] = [random.getstate(), pickle.dumps(np.random.get_state())]
    for value in _within_reach([run]):
        if isinstance(value, random.SystemRandom) or any(value is source for source in _UNSEEDED):
            draws.append(object())  # there is no state to compare, and this equals nothing
        elif isinstance(value, _GENERATORS):
            draws.append(pickle.dumps(value))
    return [*draws, *map(_summary, held)]


def _summary(value: Any) -> Any:
    if isinstance(value, (bool, int, float, str, type(None))):
        return value
    return id(value), len(value) if isinstance(value, _CONTAINERS) else None


def _within_reach(roots: list[Any]) -> Iterable[Any]:
    found: dict[int, Any] = {}
    while roots:
        if id(value := roots.pop()) not in found:
            found[id(value)] = value
            roots.extend(_parts(value))
    return found.values()


def _parts(value: Any) -> Iterable[Any]:
    """What the user's own code can get from the value in one step."""
    if isinstance(value, _CONTAINERS):
        return () if len(value) > _MOST_ITEMS else value.values() if isinstance(value, dict) else value
    if isinstance(value, MethodType):
        return value.__self__, value.__func__
    if isinstance(value, BuiltinMethodType):
        return [value.__self__]
    if isinstance(value, partial):
        return value.func, value.args, value.keywords
    if isinstance(value, FunctionType):
        return _mentioned(value)
    if isinstance(value, (staticmethod, classmethod, property)):
        return [value.fget if isinstance(value, property) else value.__func__]
    if isinstance(value, type):
        return () if _is_library(value.__module__) else (*vars(value).values(), *value.__bases__)
    if isinstance(value, ModuleType) or type(value).__module__.startswith("graphuq.graph"):
        return ()
    return type(value), *getattr(value, "__dict__", {}).values()


def _mentioned(function: FunctionType) -> Iterator[Any]:
    """Its closure and defaults, and what its names mean among its globals and in the modules among those."""
    yield getattr(function, "__wrapped__", None)
    if _is_library(function.__globals__.get("__name__", "")):
        return
    yield from (function.__defaults__, function.__kwdefaults__)
    yield from gc.get_referents(*function.__closure__ or ())  # the cells' contents, where they have any
    names, scopes = sorted(_names(function.__code__)), [function.__globals__]
    for scope in scopes:
        for value in (scope[name] for name in names if name in scope):
            yield value
            if isinstance(value, ModuleType) and not any(vars(value) is known for known in scopes):
                scopes.append(vars(value))


def _names(code: CodeType) -> set[str]:
    nested = (_names(inner) for inner in code.co_consts if isinstance(inner, CodeType))
    return set(code.co_names).union(*nested)


def _is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES
