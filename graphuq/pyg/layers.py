"""Subclasses of PyG's layers that run `graphuq.nn`'s arithmetic, or else PyG's own."""

import functools
import warnings
from typing import Any

import torch
import torch_geometric.nn as pyg  # type: ignore[import-untyped]
from torch import Tensor

from ..core.checks import FLOAT_DTYPES
from ..core.dispatch import BACK_ENDS
from ..core.torch_private import in_forward_mode, is_intercepted
from ..graph import Graph
from ..nn.appnp import appnp
from ..nn.gat import gat
from ..nn.gatv2 import gatv2
from ..nn.gcn import gcn
from ..nn.gcn2 import gcn2
from ..nn.gin import gin
from ..nn.neighbours import REDUCTIONS
from ..nn.sage import sage
from . import edges as read

_STEPS = ("propagate", "message", "aggregate", "message_and_aggregate", "edge_update")
_HOOKS = tuple(f"_{step}_forward_{kind}" for step in _STEPS for kind in ("pre_hooks", "hooks"))

_Base: Any = object  # to mypy, whatever `super()` finds in PyG's layer


class Accelerated(_Base):
    """It goes before one of PyG's layers among a class's bases."""

    drop, sampling, sampling_dropout, softmax_temperature = 0.0, False, None, 1.0
    original: type

    def _serves(self, x: Any) -> bool:
        """Whether the kernels take these features, and nobody waits for the messages that they never make."""
        sources, targets = x if type(x) in (tuple, list) else (x, None)
        if not _is_features(sources) or not (targets is None or _is_features(targets)):
            return False
        if self.explain or any(getattr(self, hooks) for hooks in _HOOKS):
            return False
        return not (is_intercepted(self.aggr_module) or in_forward_mode() or torch.jit.is_tracing())

    def _for_pyg(self, edges: Any) -> Any:
        if self.training and self.drop > 0:
            warnings.warn(
                f"{type(self).__name__} runs PyG's own code for this call, and so drops no edges",
                stacklevel=2,
            )
        return edges.edge_index if isinstance(edges, Graph) else edges

    def _weighted_for_pyg(self, edges: Any, weight: Tensor | None) -> tuple[Any, Tensor | None]:
        is_own = weight is None and isinstance(edges, Graph)
        return self._for_pyg(edges), edges.edge_weight if is_own else weight

    def _normalising(self, x: Any, edges: Any, weight: Tensor | None) -> Any:
        """The edges for a layer of the GCN family, or None to leave the call to PyG."""
        is_served = isinstance(x, Tensor) and self._serves(x)
        return read.for_normalising(self, x, edges, weight) if is_served else None

    def _set_jittable_templates(self, raise_on_error: bool = False) -> None:
        """Unpickling would generate `propagate` anew, and lose the plain one that the `Explainer` needs."""

    def __reduce_ex__(self, protocol: Any) -> Any:
        return _blank, (self.original,), self.__getstate__()  # the class is made at run time


def lacking(layer: Any) -> str | None:
    """An option that the layer has and the kernels lack."""
    known = REDUCTIONS if isinstance(layer, (pyg.SAGEConv, pyg.GINConv)) else ("add", "sum")
    if not isinstance(layer.aggr, str) or layer.aggr not in known:
        return f"aggr={layer.aggr!r}"
    if layer.flow != "source_to_target":
        return f"flow={layer.flow!r}"
    if layer.node_dim not in (-2, 0):
        return f"node_dim={layer.node_dim}"
    if getattr(layer, "edge_dim", None) is not None:
        return f"edge_dim={layer.edge_dim}"
    return "improved=True" if getattr(layer, "improved", False) else None


def _blank(original: type) -> Any:
    return object.__new__(accelerated_class(original))


def _is_features(x: Any) -> bool:
    return isinstance(x, Tensor) and x.dim() == 2 and x.dtype in FLOAT_DTYPES and x.device.type in BACK_ENDS


class _GCNConv(Accelerated):
    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if (edges := self._normalising(x, edge_index, edge_weight)) is None:
            return super().forward(x, *self._weighted_for_pyg(edge_index, edge_weight))
        return gcn(self, x, edges, None, None)


class _GCN2Conv(Accelerated):
    def forward(self, x: Any, x_0: Any, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        edges = self._normalising(x, edge_index, edge_weight)
        if edges is None or not _is_features(x_0) or x_0.shape[0] < x.shape[0] or x_0.shape[1] != x.shape[1]:
            return super().forward(x, x_0, *self._weighted_for_pyg(edge_index, edge_weight))
        return gcn2(self, x, x_0, edges, None, None)


class _APPNP(Accelerated):
    def forward(self, x: Any, edge_index: Any, edge_weight: Tensor | None = None) -> Tensor:
        if (edges := self._normalising(x, edge_index, edge_weight)) is None:
            return super().forward(x, *self._weighted_for_pyg(edge_index, edge_weight))
        return appnp(self, x, edges, None, None)


class _SAGEConv(Accelerated):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        edges = read.for_reducing(self, x, edge_index, size) if self._serves(x) else None
        if edges is None:
            return super().forward(x, self._for_pyg(edge_index), size)
        return sage(self, x, edges, size, None)


class _GINConv(Accelerated):
    def forward(self, x: Any, edge_index: Any, size: Any = None) -> Tensor:
        is_served = self._serves(x) and (isinstance(x, Tensor) or _has_one_width(*x))
        if (edges := read.for_reducing(self, x, edge_index, size) if is_served else None) is None:
            return super().forward(x, self._for_pyg(edge_index), size)
        return gin(self, x, edges, size, None)


def _has_one_width(sources: Tensor, targets: Tensor | None) -> bool:
    """PyG broadcasts a width of 1."""
    return targets is None or targets.shape[1] == sources.shape[1]


class _GATConv(Accelerated):
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,  # without `edge_dim`, PyG ignores it too
        size: Any = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        is_served = self._serves(x)
        edges = read.for_attending(self, x, edge_index, size, return_attention_weights) if is_served else None
        if edges is None:
            return super().forward(x, self._for_pyg(edge_index), edge_attr, size, return_attention_weights)
        return gat(self, x, edges, size, return_attention_weights, None)


class _GATv2Conv(Accelerated):
    def forward(
        self,
        x: Any,
        edge_index: Any,
        edge_attr: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> Any:
        is_served = edge_attr is None and self._serves(x)
        edges = read.for_attending(self, x, edge_index, None, return_attention_weights) if is_served else None
        if edges is None:
            return super().forward(x, self._for_pyg(edge_index), edge_attr, return_attention_weights)
        return gatv2(self, x, edges, return_attention_weights, None)


_MIXINS: dict[type, type[Accelerated]] = {
    pyg.APPNP: _APPNP,
    pyg.GATConv: _GATConv,
    pyg.GATv2Conv: _GATv2Conv,
    pyg.GCN2Conv: _GCN2Conv,
    pyg.GCNConv: _GCNConv,
    pyg.GINConv: _GINConv,
    pyg.SAGEConv: _SAGEConv,
}


def pyg_class(layer_class: type) -> type | None:
    """The one of PyG's seven that it is, or derives from."""
    return next((base for base in _MIXINS if issubclass(layer_class, base)), None)


@functools.cache
def accelerated_class(original: type) -> Any:
    """For one of PyG's seven, or for a subclass of one."""
    base = pyg_class(original)
    assert base is not None
    members = {"original": original, "__module__": __name__}
    return type(f"Accelerated{original.__name__}", (_MIXINS[base], original), members)
