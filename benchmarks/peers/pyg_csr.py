"""PyG at its best: its fused products, each where it is the fastest, and on the kept edges if that pays."""

from collections.abc import Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch_geometric.utils import spmm  # type: ignore[import-untyped]

from .engines import Engine
from .matrix import Matrix, csr_tensor, offsets_of
from .tuned import Cached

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


def _by_spmm(offsets: Tensor, columns: Tensor, values: Any, x: Tensor) -> Tensor:
    return spmm(csr_tensor(offsets, columns, values, len(x)), x.detach())


def _by_reduction(offsets: Tensor, columns: Tensor, values: Any, x: Tensor) -> Tensor:
    return torch.sparse.mm(csr_tensor(offsets, columns, values, len(x)), x.detach(), "sum")


_ENGINES = {False: Engine(_by_spmm), True: Engine(_by_reduction, compacts_from=16)}  # by whether x is large


class PygMatrix(Matrix):
    """With tuned torch's cached transpose, which the backward pass of `spmm` would work out each time."""

    def __init__(self, rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], backward: bool):
        self.values, self.offsets, self.columns = values, offsets_of(rows, shape[0]).int(), columns.int()
        self._form = cache(
            lambda is_large: Cached(rows, columns, values, shape, _ENGINES[is_large], backward)
        )

    def dropped(self, x: Tensor, drop: float = 0.0) -> Tensor:
        return self._form(x.is_cpu and x.shape[1] >= _WIDE and x.nbytes >= _LARGE_BYTES).dropped(x, drop)

    def learnt(self, values: Tensor, x: Tensor) -> Tensor:
        """As PyG multiplies by a `SparseTensor`. An `EdgeIndex` would store a message per edge."""
        adj_t = _WithValues.apply(self.offsets, self.columns, values, len(x))
        return spmm(adj_t, x) if x.is_cuda else torch.sparse.mm(adj_t, x, "sum")
