"""From a CSR's offsets to its entries."""

import torch
from torch import Tensor


def rows_of(offsets: Tensor, num_edges: int) -> Tensor:
    """The row of each entry, int32. Each tile's rows are numbered on from the last one's."""
    return torch.repeat_interleave(offsets.diff().flatten().int(), output_size=num_edges)


def entries_of(offsets: Tensor, rows: Tensor) -> tuple[Tensor, Tensor]:
    """The row and the place of each entry in those rows."""
    counts = offsets[rows + 1] - offsets[rows]
    own = torch.cat([counts.new_zeros(1), counts.cumsum(0)])
    row = rows_of(own, int(own[-1]))
    return rows.int()[row], (offsets[rows] - own[:-1])[row] + torch.arange(len(row), device=row.device)
