"""An order in which to visit a large graph's rows, so that those which follow each other share neighbours.

Out of cache, a kernel waits for the rows that it gathers. Visiting a community at a time keeps them in
cache. Nodes keep their numbers and each row its sum, so no bit of a result depends on the order.
"""

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr

from ..core.dispatch import kernels_for
from .csr import entries_of

_LEAST_NODES, _LEAST_DEGREE = 1 << 16, 64  # with fewer, the cache holds them, or rows are too short to matter
_BITS, _SMOOTHINGS = 16, 5
_WINDOWS, _WINDOW_EDGES = 8, 1 << 17
_MOST_FETCHES = 0.5  # of those that the nodes' own order takes
_MOST_HUB_SHARE = 1 / 256  # of the edges: in such an order, one thread has a whole row


def visiting_order(offsets: Tensor, columns: Tensor) -> Tensor | None:
    """int32 [N] for a square CSR, or None where the nodes' own order is about as good."""
    nodes, edges, degrees = len(offsets) - 1, len(columns), offsets.diff()
    if nodes < _LEAST_NODES or edges < _LEAST_DEGREE * nodes or degrees.max() > _MOST_HUB_SHARE * edges:
        return None
    # Averaging over neighbours leaves of random noise what a community has in common. Its signs name it.
    noise = torch.randn((nodes, 1, _BITS), generator=torch.Generator().manual_seed(0), dtype=torch.float32)
    for _ in range(_SMOOTHINGS):
        noise = kernels_for(noise).aggregate(Csr(offsets, columns, None), noise, None)
        noise /= degrees.clamp(min=1).view(-1, 1, 1)
    signs = (noise > noise.mean(0))[:, 0].unbind(1)
    order = sum((sign.int() << bit for bit, sign in enumerate(signs)), torch.tensor(0)).argsort(stable=True)
    own, ordered = (_fetches(offsets, columns, rows) for rows in (torch.arange(nodes), order))
    return order.int() if ordered < _MOST_FETCHES * own else None


def _fetches(offsets: Tensor, columns: Tensor, order: Tensor) -> float:
    """The share of edges whose source is new to their stretch of the order, in a few stretches."""
    rows = max(1, _WINDOW_EDGES * len(order) // len(columns))
    stretches = [columns[entries_of(offsets, part[:rows])[1]] for part in order.chunk(_WINDOWS)]
    return sum(len(sources.unique()) for sources in stretches) / max(1, sum(map(len, stretches)))
