"""Tiles: a dense graph's edges grouped by a range of sources first, and by their row within that.

Such a graph reads each source's row hundreds of times, and at random, so nearly every read goes to memory.
A tile's rows fit the cache together, which leaves one such read. Only the graph's sizes decide on tiles, and
from its first use, since they are part of the order of a sum.
"""

from torch import Tensor

from graphuq_kernels.spec import Csr

from ..core.dispatch import kernels_for, operator

_SOURCES = 24_000  # of a tile: 6 MB at width 64
_MOST_SOURCES = 2 * _SOURCES  # a tile must be larger where rows are short
_LEAST_RUN = 24  # edges of a row in a tile, on average: each run reads and writes the row's sums
_LEAST_TILES = 4  # the cache holds most of a graph with fewer


def count_tiles(nodes: int, edges: int) -> int:
    """1 where they do not pay."""
    tiles = min(nodes // _SOURCES, edges // max(nodes, 1) // _LEAST_RUN)
    return tiles if tiles >= _LEAST_TILES and nodes <= tiles * _MOST_SOURCES else 1


@operator(
    "tile_edges(Tensor offsets, Tensor columns, Tensor values, SymInt tiles) -> (Tensor, Tensor)",
    fake=lambda offsets, _, values, tiles: (
        offsets.new_empty((tiles, offsets.shape[0])),
        values.new_empty(values.shape),
    ),
)
def tile_edges(offsets: Tensor, columns: Tensor, values: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    """Of a square CSR: the offsets [tiles, N + 1], and its entries' integer `values` in their new order."""
    return kernels_for(columns).tile_edges(Csr(offsets, columns, None), values, len(offsets) - 1, tiles)
