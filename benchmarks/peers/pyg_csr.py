"""PyG at its best: its fused sparse products, each where it is the fastest, with masks on the values."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import torch
from torch import Tensor
from torch_geometric import EdgeIndex  # type: ignore[import-untyped]
from torch_geometric.utils import spmm  # type: ignore[import-untyped]

from .matrix import Matrix, csr_tensor, offsets_of
from .tuned import kept

# From this width and size of x, the kernel behind `EdgeIndex.matmul` beats MKL's, which `spmm` calls.
_WIDE, _LARGE_BYTES = 64, 8 << 20


class _WithValues(torch.autograd.Function):
    """The backward pass of torch's own constructor would make the gradient dense."""

    @staticmethod
    def forward(ctx: Any, offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
        return csr_tensor(offsets, columns, values.detach(), width)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, None]:
        return None, None, grad.values(), None


class PygMatrix(Matrix):
    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], backward: bool):
        self.rows, self.values, self.shape = rows, values, tuple(shape)
        self.offsets, self.columns = offsets_of(rows, shape[0]).int(), columns.int()

    @cached_property
    def _both_ways(self) -> EdgeIndex:
        """It caches the transpose, which the backward pass of `spmm` would work out each time."""
        entries = torch.stack([self.rows.int(), self.columns])
        return EdgeIndex(entries, sparse_size=self.shape, sort_order="row").fill_cache_()

    def dropped(self, x: Tensor, drop: float = 0.0) -> Tensor:
        values = kept(self.values.shape, drop, x.device).mul_(self.values) if drop else self.values
        if x.requires_grad and torch.is_grad_enabled():
            return self._both_ways.matmul(x, values)
        adj_t = csr_tensor(self.offsets, self.columns, values, len(x))
        if x.is_cpu and x.shape[1] >= _WIDE and x.nbytes >= _LARGE_BYTES:
            return torch.sparse.mm(adj_t, x, "sum")
        return spmm(adj_t, x)

    def learnt(self, values: Tensor, x: Tensor) -> Tensor:
        """As PyG multiplies by a `SparseTensor`. An `EdgeIndex` would store a message per edge."""
        adj_t = _WithValues.apply(self.offsets, self.columns, values, len(x))
        return spmm(adj_t, x) if x.is_cuda else torch.sparse.mm(adj_t, x, "sum")
