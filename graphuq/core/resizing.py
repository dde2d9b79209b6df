"""Buffers whose length only fitting tells."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor


def register_resizable(module: torch.nn.Module, **buffers: Tensor) -> None:
    """Each takes the length of the tensor that is loaded into it. Its other dimensions stay checked."""
    for name, buffer in buffers.items():
        module.register_buffer(name, buffer)
    module.register_load_state_dict_pre_hook(partial(_resize, tuple(buffers)))


def _resize(names: tuple[str, ...], module: Any, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
    for name in names:
        if (loaded := state.get(prefix + name)) is not None:
            own = getattr(module, name)
            setattr(module, name, own.new_empty((len(loaded), *own.shape[1:])))
