"""Sampled neighbourhoods: a rectangular block of edges per layer, and the feature rows that they read."""

from __future__ import annotations

import hashlib
from collections.abc import Sequence
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from graphuq_kernels.spec import PIECE_EDGES, Number

from ..core.keys import Key
from . import Graph
from .adjacency import Adjacency, inverse_power
from .csr import rows_of
from .pattern import Pattern

_DENSE_ABOVE = 0.08  # as the share of a matrix's entries that are not zero


class _ByTarget(Pattern):
    """Edges that come in order of their targets, and so need no sorting on the way forward."""

    def __init__(self, offsets: Tensor, source: Tensor, num_sources: int, num_loops: int, hubs: list[bool]):
        super().__init__(source, rows_of(offsets, len(source)), num_sources, len(offsets) - 1, num_loops)
        self._offsets, self._hubs = offsets, hubs

    def has_hubs(self, transposed: bool) -> bool:
        return self._hubs[transposed]

    def _by_row(self, values: Tensor, transposed: bool) -> tuple[Tensor, Tensor]:
        return super()._by_row(values, transposed) if transposed else (self._offsets, values)


Loops = Literal["kept", "drawn", "absent"]


class Block(Adjacency):
    """Edges drawn for one layer, with any self-loops that it adds. Its targets are the first of its sources.

    A weight is the graph's own over the edge's chance of being drawn, so a sum over a block is unbiased.
    """

    def __init__(self, pattern: Pattern, weight: Tensor, degrees: Tensor, loops: Tensor):
        super().__init__(pattern, weight)
        self._drawn = weight
        self._degrees, self._loops = degrees, loops  # of each source, in the whole graph

    def looped(self) -> Adjacency:
        return self

    def normalized(self, kind: str, self_loops: bool = True) -> Adjacency:
        """By the whole graph's degrees."""
        assert self_loops

        def build() -> Adjacency:
            scale = inverse_power(self._degrees, 0.5 if kind == "sym" else 1.0).float()
            weight = self._drawn * scale.index_select(0, self.pattern.target)
            if kind == "sym":
                weight *= scale.index_select(0, self.pattern.source)
            return Adjacency(self.pattern, weight)

        return self.cached(("normalized", kind), build)

    def mean_degrees(self, drop: Number) -> Tensor:
        """Each source's degree once edges but loops are dropped. Most have no edges of their own here."""
        return torch.lerp(self._degrees, self._loops.double(), drop)


class Sampler:
    """Draws each node's neighbours uniformly and without replacement, as a function of a key.

    It works on the CPU, from the graph's plain CSR and 16 bytes per node. Threads cannot share one.

    Args:
        fanouts: the most neighbours of a node at each hop from the batch; a negative one is no limit.
        loops: "kept" gives each node one self-loop. "drawn" draws it as a neighbour, for layers that take a
            mean by weights of their own: always among a few, it would count for too much there. "absent"
            takes the edges as they are, without weights.
        device: where the blocks go.
    """

    def __init__(self, graph: Graph, fanouts: Sequence[int], loops: Loops, device: torch.device):
        from ._neighbours import looped_degrees  # imports numba

        if loops == "kept":
            graph.adjacency.check_no_negative_weight()
        offsets, columns, weights = graph.adjacency.csr()[:3]
        csr = (
            offsets,
            columns,
            torch.empty(0, dtype=torch.float32) if weights is None or loops == "absent" else weights,
        )
        self._csr = [part.detach().cpu().numpy() for part in csr]
        self._degrees, self._loops = looped_degrees(*self._csr)
        self._places = np.zeros(graph.num_nodes, np.int32)
        self._fanouts = [graph.num_edges if count < 0 else min(count, graph.num_edges) for count in fanouts]
        self._looped, self._draws_loops, self._device = loops != "absent", loops == "drawn", device

    def around(self, nodes: Tensor, key: Key) -> tuple[Tensor, list[Block]]:
        """The nodes whose features the first layer reads, and the blocks that end at the distinct `nodes`."""
        reached, blocks = nodes.to("cpu", torch.int32).numpy(), []
        for hop in range(len(self._fanouts)):
            reached, block = self._draw(reached, hop, key)
            blocks.append(block)
        return torch.from_numpy(reached).long(), blocks[::-1]

    def everywhere(self, key: Key) -> list[Block]:
        """The blocks around all nodes, which keep their numbers."""
        return self.around(torch.arange(len(self._places), dtype=torch.int32), key)[1]

    def _draw(self, targets: np.ndarray, hop: int, key: Key) -> tuple[np.ndarray, Block]:
        from ._neighbours import draw_neighbours

        words = f"{int(key.seed)} {key.stream} {key.first_sample} {hop}".encode()
        seed = np.uint64(int.from_bytes(hashlib.sha256(words).digest()[:8]))
        nodes, loops, *csr = draw_neighbours(
            *self._csr,
            self._loops,
            targets,
            self._fanouts[hop],
            self._looped,
            self._draws_loops,
            seed,
            self._places,
        )
        offsets, source, weight, *of_sources = (
            torch.from_numpy(array).to(self._device)
            for array in (*csr, self._degrees[nodes], self._loops[nodes])
        )
        hubs = [True, True] if self._device.type == "cpu" else _hubs(*csr[:2])
        return nodes, Block(_ByTarget(offsets, source, len(nodes), loops, hubs), weight, *of_sources)


def _hubs(offsets: np.ndarray, source: np.ndarray) -> list[bool]:
    """`Pattern.has_hubs` both ways, while the edges are still on the host."""
    return [bool(degrees.max(initial=0) > PIECE_EDGES) for degrees in (np.diff(offsets), np.bincount(source))]


class FeatureRows:
    """Gathers rows of a dense or sparse CSR x, and reads no others.

    A sparse x gives sparse rows, unless it is so full that regrouping each batch's entries for the backward
    pass would take longer than a dense product; `keep_sparse` has it give them even then.
    """

    def __init__(self, x: Tensor, keep_sparse: bool):
        self._x = x.detach().cpu() if x.is_sparse_csr else x.detach()
        self._densifies = x.is_sparse_csr and not keep_sparse and len(x.values()) > _DENSE_ABOVE * x.numel()

    def __call__(self, nodes: Tensor) -> Tensor:
        from ._neighbours import dense_rows, sparse_rows

        x = self._x
        if not x.is_sparse_csr:
            return x.index_select(0, nodes.to(x.device))
        arrays = [tensor.numpy() for tensor in (x.crow_indices(), x.col_indices(), x.values(), nodes)]
        if self._densifies:
            return torch.from_numpy(dense_rows(*arrays, x.shape[1]))
        offsets, columns, values = map(torch.from_numpy, sparse_rows(*arrays))
        return torch.sparse_csr_tensor(
            offsets, columns, values, (len(nodes), x.shape[1]), check_invariants=False
        )
