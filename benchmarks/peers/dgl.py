"""DGL at its best, on the CPU.

Only its unweighted sum is vectorised, and is up to twenty times as fast as the weighted one. So wherever it
can, this peer scales the rows before and after an unweighted sum, and removes the edges that are dropped.
"""

import functools
import importlib
import os
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any
from unittest import mock

import torch
from torch import Tensor

from . import tuned
from .engines import Engine
from .matrix import Matrix, offsets_of


@functools.cache
def _dgl() -> Any:
    # GraphBolt, its data loader, is compiled for older versions of torch. No kernel needs it.
    sys.modules.setdefault("dgl.graphbolt", ModuleType("dgl.graphbolt"))
    with mock.patch.dict(os.environ, DGLBACKEND="pytorch"):  # or it would write that choice into ~/.dgl
        return importlib.import_module("dgl")


def _index(offsets: Tensor, columns: Tensor, width: int, numbered: bool = False) -> Any:
    """DGL's graph from columns to rows, without the checks and the Python objects of `dgl.graph`."""
    edge_ids = torch.arange(len(columns) if numbered else 0, dtype=columns.dtype)
    return _dgl().heterograph_index.create_unitgraph_from_csr(
        2, width, len(offsets) - 1, offsets, columns, edge_ids, ["coo", "csr", "csc"], transpose=True
    )


def _sum(index: Any, x: Tensor) -> Tensor:
    return _dgl().backend.gspmm(index, "copy_lhs", "sum", x, None)


# For the kept edges, whose transpose is cheaper to pick from a cached one than for DGL to build.
_KEPT = Engine(lambda offsets, columns, _, x: _sum(_index(offsets, columns, len(x)), x), compacts_from=0)


class DglMatrix(Matrix):
    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], backward: bool):
        self.rows, self.columns, self.values = rows, columns, values
        self.shape, self.backward = shape, backward

    @functools.cached_property
    def index(self) -> Any:
        """It keeps each format that a product has asked for."""
        return _index(offsets_of(self.rows, self.shape[0]).int(), self.columns.int(), self.shape[1])

    @functools.cached_property
    def _pattern(self) -> Matrix:
        ones = self.values.new_ones(()).expand_as(self.values)
        return tuned.Cached(self.rows, self.columns, ones, self.shape, _KEPT, self.backward)

    @functools.cached_property
    def _scales(self) -> tuple[Tensor, Tensor | None] | None:
        """Of the rows and of the columns, if their products are the values, as after a normalisation."""
        rows, columns, values = self.rows, self.columns, self.values
        scale = values.new_zeros(self.shape[0]).scatter_(0, rows, values)
        if torch.equal(scale[rows], values):
            return scale.unsqueeze(1), None
        if self.shape[0] == self.shape[1]:
            loops = rows == columns
            scale = torch.zeros_like(scale).scatter_(0, rows[loops], values[loops].sqrt())
            if scale[rows].mul_(scale[columns]).div_(values).sub_(1).abs_().max() < 1e-5:
                return scale.unsqueeze(1), scale.unsqueeze(1)
        return None

    def dropped(self, x: Tensor, drop: float = 0.0) -> Tensor:
        if (scales := self._scales) is None:
            mask = tuned.kept(self.values.shape, drop, x.device) if drop else 1
            return self.learnt(self.values * mask, x)
        after, before = scales
        x = x.contiguous() if before is None else x * before
        return (self._pattern.dropped(x, drop) if drop else _sum(self.index, x)).mul_(after)

    def learnt(self, values: Tensor, x: Tensor) -> Tensor:
        return _dgl().backend.gspmm(self.index, "mul", "sum", x.contiguous(), values.unsqueeze(-1))


class Attention:
    """The steps of DGL's `GATConv` that follow its linear maps."""

    def __init__(self, edge_index: Tensor, num_nodes: int):
        """The edges come sorted by target."""
        source, target = edge_index
        offsets = offsets_of(target, num_nodes).int()
        self.index = _index(offsets, source.int(), num_nodes, numbered=True)  # as sums of edge values need

    def __call__(self, x: Tensor, source_score: Tensor, target_score: Tensor, drop: float) -> Tensor:
        kernels = _dgl().backend
        raw = kernels.gsddmm(self.index, "add", source_score, target_score, "u", "v")
        weight = kernels.edge_softmax(self.index, torch.nn.functional.leaky_relu(raw, 0.2))
        weight = tuned.dropout(weight, drop).unsqueeze(2)
        return kernels.gspmm(self.index, "mul", "sum", x, weight)
