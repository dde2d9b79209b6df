"""Which of a model's layers `accelerate` swaps, and why it leaves the others."""

import inspect
from collections.abc import Iterator
from typing import Any

import torch
from torch_geometric.nn import MessagePassing  # type: ignore[import-untyped]

from ..core.copying import is_sealed
from ..graph import Graph
from .layers import Accelerated, accelerated_class, lacking, pyg_class

_STEPS = ("forward", "message", "aggregate", "message_and_aggregate", "update", "edge_update")
_DRIVERS = ("propagate", "edge_updater")  # PyG generates these for each class, in a module named after them


def swap_layers(model: torch.nn.Module, drop: float) -> tuple[int, dict[str, list[str]]]:
    """In place. Returns how many it swapped, and the names of those that it left, by the reason."""
    swapped, left = 0, dict[str, list[str]]()
    for name, layer in _layers(model, "", set()):
        if (reason := _reason_to_leave(layer)) is None:
            _swap(layer, drop)
            swapped += 1
            continue
        left.setdefault(reason, []).append(name or "the module itself")
        if not is_sealed(layer):
            layer.register_forward_pre_hook(_unpack_graph, with_kwargs=True, prepend=True)
    return swapped, left


def _layers(module: torch.nn.Module, path: str, seen: set[int]) -> Iterator[tuple[str, Any]]:
    if id(module) in seen:
        return
    seen.add(id(module))
    if is_sealed(module) or isinstance(module, MessagePassing):
        yield path, module
    if not is_sealed(module):  # what is inside one still belongs to the original
        for name, child in module.named_children():
            yield from _layers(child, f"{path}.{name}" if path else name, seen)


def _reason_to_leave(layer: Any) -> str | None:
    name = type(layer).__name__
    if is_sealed(layer):
        return "it is compiled or scripted already"
    if (base := pyg_class(type(layer))) is None:
        return f"graphuq has no {name}"
    if step := _overridden(layer, base):
        return f"{name} overrides {step}"
    option = lacking(layer)
    return option and f"graphuq's {base.__name__} does not have {option}"


def _overridden(layer: Any, base: type) -> str | None:
    known = {*base.__mro__, *accelerated_class(base).__mro__}
    for own in (vars(layer), *(vars(owner) for owner in type(layer).__mro__ if owner not in known)):
        for step in (*_STEPS, *_DRIVERS):
            home = getattr(own.get(step), "__module__", None) or ""
            is_pygs = step in _DRIVERS and (home.startswith("torch_geometric.") or home.endswith(f"_{step}"))
            if step in own and not is_pygs:
                return step
    return None


def _swap(layer: Any, drop: float) -> None:
    if not isinstance(layer, Accelerated):
        layer.__class__ = accelerated_class(layer.__class__)
    layer.drop = drop
    if getattr(layer, "cached", False):  # or a call that runs PyG's code could get an earlier graph's answer
        layer.cached, layer._cached_edge_index, layer._cached_adj_t = False, None, None


def _unpack_graph(layer: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    """Gives a layer that was left the edges of a `Graph`, and its weights if the layer takes any."""
    if not any(isinstance(value, Graph) for value in (*arguments, *keywords.values())):
        return None
    call = inspect.signature(layer.forward).bind(*arguments, **keywords)
    graph = next(value for value in (*arguments, *keywords.values()) if isinstance(value, Graph))
    if "edge_weight" in call.signature.parameters and call.arguments.get("edge_weight") is None:
        call.arguments["edge_weight"] = graph.edge_weight

    def unpacked(value: Any) -> Any:
        return value.edge_index if isinstance(value, Graph) else value

    return tuple(map(unpacked, call.args)), {name: unpacked(value) for name, value in call.kwargs.items()}
