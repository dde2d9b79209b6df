"""Copies of a user's model, each with its own classes, modes and hooks."""

import copy
import gc
from collections import OrderedDict
from functools import partial, update_wrapper
from types import CellType, FunctionType, MethodType
from typing import Any

import torch
from torch import Tensor
from torch.utils.hooks import RemovableHandle

from .torch_private import leaves


def is_sealed(module: torch.nn.Module) -> bool:
    """Compiled or scripted: its code is bound to the modules that it was made from."""
    return isinstance(module, torch.jit.ScriptModule) or type(module).__name__ == "OptimizedModule"


def snapshot(root: Any) -> Any:
    """With tensors of its own. deepcopy refuses the results of a pass that a module keeps, until detached."""
    kept = leaves([vars(module) for module in root.modules()])
    results = (own for own in kept if isinstance(own, Tensor) and not own.is_leaf)
    made: dict[int, Any] = {id(own): own.detach().clone() for own in results}
    new = copy.deepcopy(root, made)
    _rebind({id(module): made[id(module)] for module in root.modules() if id(module) in made})
    return new


def with_shared_tensors(root: Any) -> Any:
    """deepcopy would also copy whatever else a model holds, and drop what a traced model never calls."""
    own, made = {id(module) for module in root.modules()}, dict[int, Any]()

    def copied(value: Any) -> Any:
        if id(value) in made:
            return made[id(value)]
        if id(value) in own and not is_sealed(value):
            made[id(value)] = new = object.__new__(type(value))
            state = torch.nn.Module.__getstate__(value)  # less what `module.compile()` bound to it
            vars(new).update({name: copied(item) for name, item in state.items()})
            return new
        if type(value) in (dict, OrderedDict):
            made[id(value)] = new = type(value)()
            new.update({key: copied(item) for key, item in value.items()})
            return new
        if type(value) in (list, tuple, set):
            return type(value)(map(copied, value))
        if isinstance(value, MethodType) and id(value.__self__) in own:
            return MethodType(value.__func__, copied(value.__self__))
        if isinstance(value, RemovableHandle):  # a lazy module's, which must remove the copy's own hook
            return copy.deepcopy(value, {id(hooks): copied(hooks) for hooks in _hooks_of(value)})
        return value

    new = copied(root)
    _rebind({original: made[original] for original in own if original in made})
    return new


def _rebind(copies: dict[int, torch.nn.Module]) -> None:
    """A copy's lambdas and partials still hold the original modules, and would follow their modes."""

    def holds_an_original(value: Any, seen: set[int]) -> bool:
        if id(value) in seen:
            return False
        seen.add(id(value))
        return id(value) in copies or any(holds_an_original(part, seen) for part in _holdings(value))

    made: dict[int, Any] = dict(copies)

    def rebound(value: Any) -> Any:
        if id(value) not in made and holds_an_original(value, set()):
            if isinstance(value, CellType):  # filled afterwards, since a function may hold itself
                made[id(value)] = cell = CellType()
                cell.cell_contents = rebound(value.cell_contents)
            else:
                return _holding(value, [rebound(part) for part in _holdings(value)])
        return made.get(id(value), value)

    for module in copies.values():
        tables = [vars(module), *(value for value in vars(module).values() if isinstance(value, dict))]
        for table in tables:  # in place, since a hook's handle refers to its table
            for name, value in table.items():
                if not isinstance(value, dict) and (new := rebound(value)) is not value:
                    table[name] = new


def _holdings(value: Any) -> list[Any]:
    if type(value) in (list, tuple):
        return list(value)
    if isinstance(value, CellType):
        return gc.get_referents(value)  # its contents, if it has any
    if isinstance(value, FunctionType):
        return [value.__defaults__, value.__closure__]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    return [value.func, value.args, *value.keywords.values()] if type(value) is partial else []


def _holding(value: Any, parts: list[Any]) -> Any:
    """Like the value, with these in place of its holdings."""
    if type(value) is partial:
        return partial(parts[0], *parts[1], **dict(zip(value.keywords, parts[2:], strict=True)))
    if isinstance(value, FunctionType):
        function = FunctionType(value.__code__, value.__globals__, value.__name__, *parts)
        function.__kwdefaults__ = value.__kwdefaults__
        return update_wrapper(function, value)
    return type(value)(parts) if type(value) in (list, tuple) else type(value)(*parts)


def _hooks_of(handle: RemovableHandle) -> list[Any]:
    references = [handle.hooks_dict_ref, *handle.extra_dict_ref]
    return [hooks for reference in references if (hooks := reference()) is not None]
