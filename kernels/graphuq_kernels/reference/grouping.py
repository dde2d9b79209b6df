"""From an edge list to CSR, and from that to tiles."""

import torch
from torch import Tensor

from ..spec import Csr
from .draws import edge_ends


def group_edges(rows: Tensor, values: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    """Offsets int64 [num_rows + 1], and int32 or int64 `values` [E] sorted stably by int32 `rows` [E]."""
    ordered, order = torch.sort(rows, stable=True)
    bounds = torch.arange(num_rows + 1, dtype=rows.dtype, device=rows.device)
    return torch.searchsorted(ordered, bounds), values[order]


def tile_edges(csr: Csr, values: Tensor, sources: int, tiles: int) -> tuple[Tensor, Tensor]:
    """Offsets int64 [tiles, rows + 1], and int32 or int64 `values` [E] sorted stably by tile and then by row.

    The tiles are about equal ranges of the `sources` that the columns number. `csr` is not in tiles itself.
    """
    row, column = edge_ends(csr)
    tile = column * ((tiles << 32) // max(sources, 1)) >> 32
    offsets, tiled = group_edges(tile * (csr.rows + 1) + row, values, tiles * (csr.rows + 1))
    return offsets[:-1].view(tiles, -1), tiled
