"""A second tree of modules over the same tensors, so that each tree has its own classes, modes and hooks.

`copy.deepcopy` would also copy whatever else a model holds, and drop what a traced model never calls.
"""

import copy
from collections import OrderedDict
from types import MethodType
from typing import Any

import torch
from torch.utils.hooks import RemovableHandle


def is_sealed(module: torch.nn.Module) -> bool:
    """Compiled or scripted: its code is bound to the modules that it was made from."""
    return isinstance(module, torch.jit.ScriptModule) or type(module).__name__ == "OptimizedModule"


def with_shared_tensors(root: Any) -> Any:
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

    return copied(root)


def _hooks_of(handle: RemovableHandle) -> list[Any]:
    references = [handle.hooks_dict_ref, *handle.extra_dict_ref]
    return [hooks for reference in references if (hooks := reference()) is not None]
