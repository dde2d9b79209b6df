"""The three ways through a dense graph, side by side: in the nodes' order, by community, and in tiles."""

import statistics
import timeit
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.graph.locality import visiting_order
from graphuq.graph.tiling import tile_edges
from graphuq_kernels import cpu
from graphuq_kernels.spec import Csr

_WIDTH, _ROUNDS = 64, 3
_seconds = partial(timeit.timeit, number=1)  # `timing` imports PyG, which would count in every job's peak


def compare(nodes: int, edges: int, communities: int) -> dict[str, Any]:
    """The median seconds of each kernel in each way, and what the last two cost to set up."""
    adjacency = gq.synthetic_graph(nodes, edges, 1, communities).graph.adjacency.normalized("sym")
    plain, tiled = adjacency.csr(), adjacency.walked(False, torch.float32)
    offsets, columns = plain[:2]
    walks = {
        "plain": plain,
        "communities": plain._replace(visits=visiting_order(offsets, columns)),
        "tiles": tiled,
    }
    figures: dict[str, Any] = {
        "tiles": len(tiled.offsets),
        "tiling_seconds": _seconds(partial(tile_edges, offsets, columns, columns, len(tiled.offsets))),
        "tiling_bytes": tiled.offsets.nbytes + tiled.columns.nbytes,
        "ordering_seconds": _seconds(partial(visiting_order, offsets, columns)),
    }
    for name, kernel in _kernels(nodes).items():
        expected = kernel(plain)
        torch.testing.assert_close(kernel(tiled), expected, rtol=0, atol=1e-4 * float(expected.abs().max()))
        rounds = [[_seconds(partial(kernel, csr)) for csr in walks.values()] for _ in range(_ROUNDS)]
        figures[name] = dict(zip(walks, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    return figures


def _kernels(nodes: int) -> dict[str, Callable[[Csr], Tensor]]:
    x, key = torch.randn(nodes, 1, _WIDTH), as_key(0, torch.device("cpu"))

    def attend(heads: int, csr: Csr) -> Tensor:
        """Forward and backward. The graph is its own transpose."""
        rows = x.view(nodes, heads, -1)
        inputs = (
            rows,
            rows[:, :, 0].contiguous(),
            rows[:, :, 1].contiguous(),
            0.2,
            key.mask(0.6, blocks=heads),
        )
        return cpu.attend_backward(csr, csr, *inputs, *cpu.attend(csr, *inputs), rows)[0]

    return {
        "aggregate": lambda csr: cpu.aggregate(csr, x, None),
        "aggregate, drop 0.5": lambda csr: cpu.aggregate(csr, x, key.mask(0.5)),
        "gradient to the weights": lambda csr: cpu.weight_gradient(csr, x, x, None).amax(),
        "attention, 1 head": partial(attend, 1),
        "attention, 8 heads": partial(attend, 8),
    }
