"""A layer's linear maps. Our product reads their weights, unless something needs them to be called."""

from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_count
from ..core.torch_private import is_intercepted
from ..ops.features import Features, linear
from .layer import biased, dense, first_rows

Channels = int | tuple[int, int]


class _LazyGlorot(torch.nn.LazyLinear):
    """Becomes a plain `Linear` at its first call."""

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.in_features > 0:
            torch.nn.init.xavier_uniform_(self.weight)


def new_linear(in_channels: int, out_channels: int, bias: bool, glorot: bool = False) -> torch.nn.Linear:
    """Lazy for −1 inputs. With `glorot`, the layer that holds it calls `reset_glorot`."""
    if in_channels == -1:
        return (_LazyGlorot if glorot else torch.nn.LazyLinear)(out_channels, bias)
    check_count("in_channels", in_channels)
    return torch.nn.Linear(in_channels, out_channels, bias)


def reset_glorot(*lins: Any) -> None:
    for lin in lins:
        if lin is not None and not torch.nn.parameter.is_lazy(lin.weight):
            if lin.bias is not None:
                lin.reset_parameters()
            torch.nn.init.xavier_uniform_(lin.weight)


def widths(in_channels: Any) -> tuple[int, int]:
    """Of sources and of targets."""
    if not isinstance(in_channels, (tuple, list)):
        return in_channels, in_channels
    if len(in_channels) != 2:
        raise ValueError(f"in_channels must be one width, or one for each of two sides, not {in_channels}")
    return in_channels[0], in_channels[1]


def is_from_pyg(module: Any, name: str) -> bool:
    """Whether it is that very class of PyG's, which need not be installed."""
    return type(module).__name__ == name and type(module).__module__.startswith("torch_geometric.")


def is_plain(lin: Any) -> bool:
    """A linear map and no more: no hook, parametrisation or subclass, and not lazy."""
    return (type(lin) is torch.nn.Linear or is_from_pyg(lin, "Linear")) and not is_intercepted(lin)


def fit_width(lin: Any, x: Features) -> None:
    """Checks x against the map. A lazy one learns its width here if x would have to be written out for it."""
    if type(lin) in (torch.nn.LazyLinear, _LazyGlorot) and not isinstance(x, Tensor):
        lin(torch.empty(0, x.shape[-1], dtype=lin.weight.dtype, device=x.device))
    if isinstance(lin, torch.nn.Linear):
        width = lin.in_features
    else:
        width = lin.in_channels if is_from_pyg(lin, "Linear") else 0
    if width > 0 and width != x.shape[-1]:
        raise ValueError(f"x has {x.shape[-1]} features, but the layer takes {width}")


def transformed(lin: Any, x: Features) -> Tensor:
    """`lin(x)`."""
    fit_width(lin, x)
    if not is_plain(lin):
        return lin(dense(x, lin))
    return with_bias(lin, linear(x, lin.weight))


def with_bias(lin: Any, product: Tensor) -> Tensor:
    bias = lin.bias
    return product if bias is None else biased(product, bias.to(product.dtype), is_saved=False)


def transformed_rows(lin: Any, x: Features, count: int) -> Tensor:
    """`lin(x[:count])`."""
    out = transformed(lin, first_rows(x, count))
    return out if out.shape[0] == count else out[:count]
