"""Feature matrices: float32, and sparse CSR wherever that is the smaller or the given form."""

from pathlib import Path
from typing import Any

import scipy
import torch
from torch import Tensor

from ..core import sparse_notices  # noqa: F401
from ..core.checks import check_compressed
from ..core.scratch import scratch_tensor

SPARSE_BELOW = 0.1  # the share of nonzero entries under which a dense matrix is stored sparse
_CHECKED_AT_ONCE = 2**22


def as_features(x: Tensor) -> Tensor:
    """`x` as float32: sparse CSR if it has any sparse layout or is mostly zeros, and otherwise dense."""
    if x.dim() != 2 or x.is_complex():
        raise ValueError(f"x must be a real matrix [nodes, features], not {x.dtype} {list(x.shape)}")
    check_compressed("x", x)
    x = x.detach().to(torch.float32)
    if x.layout != torch.strided or torch.count_nonzero(x) < SPARSE_BELOW * x.numel():
        return x.to_sparse_csr()
    return x.contiguous()


def as_mapped_features(x: Tensor, scratch: Path) -> Tensor:
    """The same for a dense float32 matrix of any size. A sparse form lies in nameless files there."""
    if (entries := int(torch.count_nonzero(x))) >= SPARSE_BELOW * x.numel():
        return x
    offsets, columns = (scratch_tensor((count,), torch.int64, scratch) for count in (len(x) + 1, entries))
    values, rows = scratch_tensor((entries,), torch.float32, scratch), max(_CHECKED_AT_ONCE // x.shape[1], 1)
    for start in range(0, len(x), rows):
        block, done = x[start : start + rows].to_sparse_csr(), int(offsets[start])
        offsets[start : start + rows + 1] = done + block.crow_indices()
        own = slice(done, done + len(block.values()))
        columns[own], values[own] = block.col_indices(), block.values()
    return sparse_features(offsets, columns, values, (x.shape[0], x.shape[1]))


def features_from_scipy(matrix: Any) -> Tensor:
    """A SciPy CSR matrix whose indices are known to be valid, as a float32 CSR tensor."""
    matrix = matrix.astype("float32")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    offsets, columns = torch.from_numpy(matrix.indptr).long(), torch.from_numpy(matrix.indices).long()
    return sparse_features(offsets, columns, torch.from_numpy(matrix.data), matrix.shape)


def features_to_scipy(x: Tensor) -> Any:
    """A NumPy array or a SciPy CSR array, which shares the memory of features on the CPU."""
    x = x.detach().cpu()
    if not x.is_sparse_csr:
        return x.numpy()
    parts = x.values(), x.col_indices(), x.crow_indices()
    return scipy.sparse.csr_array(tuple(part.numpy() for part in parts), x.shape)


def identity(num_nodes: int) -> Tensor:
    """The features of a graph that has none: each node has one of its own."""
    offsets = torch.arange(num_nodes + 1)
    return sparse_features(
        offsets, offsets[:-1].clone(), torch.ones(num_nodes, dtype=torch.float32), (num_nodes, num_nodes)
    )


def sparse_features(offsets: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]) -> Tensor:
    """A CSR tensor over these very parts, which `check_features` has yet to see."""
    return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)


def check_features(x: Tensor, num_nodes: int, first_node: int = 0) -> None:
    """Raise unless `x` is a finite float32 matrix, dense or well-formed CSR, with a row per node."""
    if x.layout not in (torch.strided, torch.sparse_csr):
        raise TypeError(f"x must be dense or sparse CSR, not {x.layout}; use x.to_sparse_csr()")
    if x.dtype != torch.float32:
        raise TypeError(f"x must be float32, not {x.dtype}; use x.float()")
    if x.dim() != 2 or x.shape[0] != num_nodes:
        raise ValueError(f"x must have shape [{num_nodes}, features], a row per node, not {list(x.shape)}")
    if x.shape[1] == 0:
        raise ValueError("x has no feature columns")
    if x.is_sparse_csr:
        _check_csr(x)
    values = x.detach().values() if x.is_sparse_csr else x.detach()
    if (first := first_not_finite(values)) is None:
        return
    if x.is_sparse_csr:
        node = int(torch.searchsorted(x.crow_indices(), first[0], right=True)) - 1
        feature = int(x.col_indices()[first])
    else:
        node, feature = first
    raise ValueError(
        f"x must be finite, but feature {feature} of node {first_node + node} is {values[first].item()}"
    )


def first_not_finite(values: Tensor) -> tuple[int, ...] | None:
    """The index of the first NaN or infinity. No temporary is larger than a block of rows."""
    if values.numel() == 0:
        return None
    rows = max(_CHECKED_AT_ONCE // values[0].numel(), 1)
    for start in range(0, len(values), rows):
        block = values[start : start + rows]
        if not torch.stack(torch.aminmax(block)).isfinite().all():
            row, *rest = (~block.isfinite()).nonzero()[0].tolist()
            return start + row, *rest
    return None


def _check_csr(x: Tensor) -> None:
    check_compressed("x", x)
    columns = x.col_indices()
    if len(columns) and (columns.min() < 0 or columns.max() >= x.shape[1]):
        raise ValueError(f"x is a malformed CSR tensor: a column index is outside 0 to {x.shape[1] - 1}")
