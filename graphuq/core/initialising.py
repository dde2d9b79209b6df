"""Initial weights that depend on a seed alone, and on nothing that the process shares."""

from typing import Any

import torch
from torch.overrides import TorchFunctionMode

_FACTORIES = (torch.empty, torch.zeros, torch.ones, torch.tensor)


class Shaping(TorchFunctionMode):
    """For modules that are built on the meta device, where a normal draw imports torch's compiler."""

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        if function is torch.nn.init.normal_:
            return keywords["tensor"]
        return function(*arguments, **keywords or {})


class Initialising(TorchFunctionMode):
    """Inside, and in this thread only, modules are built as if torch had just been seeded.

    They are float32 and on the CPU whatever torch's defaults, so that every device starts alike.
    """

    def __init__(self, seed: int):
        super().__init__()
        self._generator = torch.Generator().manual_seed(seed)

    def __torch_function__(self, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        keywords = dict(keywords or {})
        if "generator" in keywords:  # all of `torch.nn.init` passes one on, if only None
            keywords["generator"] = keywords["generator"] or self._generator
        if function in _FACTORIES:
            keywords |= {"dtype": keywords.get("dtype") or torch.float32, "device": "cpu"}
        return function(*arguments, **keywords)
