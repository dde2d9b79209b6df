"""Checksums of a graph's edges and features, which those of their parts add up to."""

from itertools import pairwise

import torch
from torch import Tensor

from ..core.dispatch import kernels_for
from ..core.share import Share
from ..graph.csr import rows_of

EDGE_CHECKSUMS = "checksums"  # the form of an adjacency that holds those of its sources, targets and weights
_EDGES_AT_ONCE = 1 << 24


def checksum(part: Tensor, first: int = 0) -> Tensor:
    """Of an array's entries from the `first` on, an int64 scalar."""
    words = part.detach().resolve_neg().contiguous().view(-1).view(torch.int32)
    return kernels_for(words).checksum(words, first * part.element_size() // 4)


def rows_checksum(offsets: Tensor, first_row: int) -> Tensor:
    """Of the row of each entry, for some of a CSR's offsets. It never holds all those rows."""
    cuts = torch.searchsorted(offsets, torch.arange(int(offsets[0]), int(offsets[-1]), _EDGES_AT_ONCE))
    total = torch.tensor(0)
    for start, stop in pairwise([*cuts.tolist(), len(offsets) - 1]):
        first, end = int(offsets[start]), int(offsets[stop])
        total += checksum(rows_of(offsets[start : stop + 1], end - first).add_(first_row + start), first)
    return total


def feature_checksums(x: Tensor, share: Share) -> list[int]:
    """Of all nodes' values, or else of their CSR's three arrays."""
    if not x.is_sparse_csr:
        return share.sum(torch.stack([checksum(x, share.first * x.shape[1])])).tolist()
    offsets, rank = x.crow_indices(), share.ranks.rank
    before = sum(share.ranks.gathered(len(x.values()))[:rank])
    own = checksum(offsets[1:] + before, share.first + 1) if rank else checksum(offsets)
    return share.sum(
        torch.stack([own, checksum(x.col_indices(), before), checksum(x.values(), before)])
    ).tolist()
