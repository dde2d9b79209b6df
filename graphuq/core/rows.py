"""Work on [nodes, classes] matrices a run of rows at a time, so that its temporaries stay small."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

_ENTRIES_AT_ONCE = 1 << 18


def row_runs(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    """The same rows of each, as views, in runs whose length suits the first. No rows make one empty run."""
    rows = max(1, (_ENTRIES_AT_ONCE << (6 if tensors[0].is_cuda else 0)) // max(tensors[0].shape[1], 1))
    return zip(*(tensor.split(rows) for tensor in tensors), strict=True)


def rows_of_matrix(x: Tensor, start: int, stop: int) -> Tensor:
    """`x[start:stop]`, which torch does not have for CSR."""
    if not x.is_sparse_csr:
        return x[start:stop]
    offsets = x.crow_indices()[start : stop + 1]
    entries = slice(int(offsets[0]), int(offsets[-1]))
    parts = offsets - offsets[0], x.col_indices()[entries], x.values()[entries]
    return torch.sparse_csr_tensor(*parts, (len(offsets) - 1, x.shape[1]), check_invariants=False)


def by_rows(function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
    """`function(*tensors)`, for one that treats each row on its own."""
    out, done = None, 0
    for run in row_runs(*tensors):
        part = function(*run)
        if out is None:
            out = part.new_empty((len(tensors[0]), *part.shape[1:]))
        out[done : done + len(part)] = part
        done += len(part)
    assert out is not None
    return out
