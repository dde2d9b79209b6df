"""Predicting without changing a network's modes, so that threads can share it and a fork finds it whole."""

from typing import Any

import torch
from torch import Tensor

from ..core.torch_private import is_intercepted, shallow_copy

_TORCHS_OWN = (torch.nn.Linear, torch.nn.LayerNorm, torch.nn.ReLU, torch.nn.ModuleList, torch.nn.Sequential)


def is_as_built(network: torch.nn.Module) -> bool:
    """No hook, wrapper, compiled call or module of a user's, any of which may count on the very objects."""
    return all(
        (type(module) in _TORCHS_OWN or type(module).__module__.startswith("graphuq."))
        and not is_intercepted(module)
        for module in network.modules()
    )


def replica(module: Any, sample: bool) -> Any:
    """The same weights without gradients, under modes of its own. For a network that is as built."""
    return shallow_copy(module, _laid_out, training=sample, sampling=sample)


def _laid_out(weight: Tensor) -> Tensor:
    """A matrix lies transposed in memory, as kernels take it, so that no chunk has to do that again."""
    return weight.detach().t().contiguous().t() if weight.dim() == 2 else weight.detach()
