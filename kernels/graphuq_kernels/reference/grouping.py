"""From an edge list to CSR."""

import torch
from torch import Tensor


def group_edges(rows: Tensor, values: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    """Offsets int64 [num_rows + 1], and int32 or int64 `values` [E] sorted stably by int32 `rows` [E]."""
    ordered, order = torch.sort(rows, stable=True)
    bounds = torch.arange(num_rows + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(ordered, bounds), values[order]
