"""The nodes that a process answers for, taken at once or a range at a time.

Ranges cannot wait for each other as ranks do. So a function runs on each in turn until it needs a sum over
neighbours, leaves its rows in a file, and is stopped. The next pass runs it again from the start, finds
every range's rows there, and gets one sum further. That serves any network whose other steps treat each row
on its own.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr

from ...core.rows import rows_of_matrix
from ...core.scratch import large_empty, scratch_tensor
from ...core.share import Share
from .. import Graph
from . import shard_graph, share_of
from .halo import Halo, Totals, Visit
from .tiles import Tile, rows_between

MOST_FLOATS, MOST_EDGES = 1 << 24, 1 << 24  # of a range: in its widest tensor, and into its nodes

_Value = TypeVar("_Value")


class Part(NamedTuple):
    x: Tensor
    graph: Graph
    first: int


class Parts:
    """One part: the whole graph, or a rank's share. Functions take a `Part`, and then its rows of tensors."""

    def __init__(self, x: Tensor, graph: Graph):
        self.x, self.graph, self.share = x.detach(), graph, share_of(graph)

    def map(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """For one that returns a row for each node: in a tensor, or in a tuple of tensors and Nones."""
        return function(Part(self.x, self.graph, self.share.first), *tensors)

    def sum(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        """Over all parts of all ranks. The function reads no edges."""
        return self.share.sum(self.map(function, *tensors))

    def derived(self, function: Callable[[Part], _Value]) -> Callable[[Part], _Value]:
        """It is worked out once, if there is one part."""
        kept = functools.cache(lambda: self.map(function))
        return lambda _: kept()


class Ranges(Parts):
    """Results are mapped from temporary files. It works on the CPU, and without gradients."""

    def __init__(self, x: Tensor, graph: Graph, width: int, room: float = 0):
        """`width` is the most floats that a function has for a node in one tensor.

        Rows that edges gather take up to `room` bytes of memory, where they are read twice as fast.
        """
        super().__init__(x, graph)
        self._room = room
        adjacency, pattern = graph.adjacency, graph.adjacency.pattern
        self._csr, self._totals = (
            adjacency.csr(),
            Totals(graph.num_edges, pattern.num_loops, adjacency.is_weighted),
        )
        by_edges = torch.searchsorted(self._csr.offsets, torch.arange(0, graph.num_edges, MOST_EDGES))
        by_nodes = range(0, graph.num_nodes, max(1, MOST_FLOATS // width))
        self.bounds = sorted({*by_edges.tolist(), *by_nodes, graph.num_nodes})

    def map(self, function: Callable[..., Any], *tensors: Tensor) -> Any:
        outs, is_single = list[Tensor | None](), False
        for nodes, result in self.each(function, *tensors):
            is_single = isinstance(result, Tensor)
            _store(outs, (result,) if is_single else result, nodes, self.share.total)
        return outs[0] if is_single else tuple(outs)

    def sum(self, function: Callable[..., Tensor], *tensors: Tensor) -> Tensor:
        return functools.reduce(torch.add, (result for _, result in self.each(function, *tensors)))

    def derived(self, function: Callable[[Part], _Value]) -> Callable[[Part], _Value]:
        return function

    def each(self, function: Callable[..., _Value], *tensors: Tensor) -> Iterator[tuple[slice, _Value]]:
        """Each range's nodes and result. Whatever else the function does, it may do several times."""
        tape = _Tape(self._room)
        while not tape.is_last_pass:
            for first, end in pairwise(self.bounds):
                halo = _RangeHalo(self.share, first, rows_between(self._csr, first, end), self._totals, tape)
                part = Part(rows_of_matrix(self.x, first, end), shard_graph(halo), first)
                try:
                    with torch.no_grad():
                        result = function(part, *(tensor[first:end] for tensor in tensors))
                except _Stopped:
                    continue
                tape.is_last_pass = True
                yield slice(first, end), result
            tape.advance()


class _Stopped(Exception):
    """A range has come to a sum whose rows the others have yet to give."""


class _Tape:
    def __init__(self, room: float):
        self.room = room
        self.earlier_sums: list[Any] = []
        self.rows: list[Any] = []  # that this pass gathers
        self.new_sum: list[Any] = []  # of those
        self.next_rows: list[Any] = []
        self.is_last_pass = False

    def keep_rows(self, rows: Sequence[Tensor], nodes: slice, total: int) -> None:
        if not self.next_rows and total * sum(own[0].nbytes for own in (*self.rows, *rows)) <= self.room:
            self.next_rows = [large_empty(own, total) for own in rows]
        _store(self.next_rows, rows, nodes, total)

    def advance(self) -> None:
        self.earlier_sums += self.new_sum
        self.rows, self.new_sum, self.next_rows = self.next_rows, [], []


class _RangeHalo(Halo):
    def __init__(self, share: Share, first: int, csr: Csr, totals: Totals, tape: _Tape):
        super().__init__(share, first, len(csr.offsets) - 1, totals, torch.device("cpu"))
        self._tile, self._tape, self._steps = Tile(self._take_loops(csr), first, 0, share.total), tape, 0

    def tiles(self) -> list[Tile]:
        return [self._tile]

    def visits(self, is_looped: bool, *rows: Tensor) -> Iterator[Visit]:
        yield Visit(self._tile, self._tape.rows)
        yield from (Visit(tile, rows) for tile in self.loop_tiles(is_looped))

    def once(self, compute: Callable[[], Tensor], *rows: Tensor) -> Tensor:
        tape, step, nodes = self._tape, self._steps, slice(self.first, self.first + self.count)
        self._steps += 1
        if step < len(tape.earlier_sums):
            return tape.earlier_sums[step][nodes].clone()  # layers add to it in place
        if step == len(tape.earlier_sums) and tape.rows:
            out = compute()
            if not tape.is_last_pass:
                _store(tape.new_sum, [out], nodes, self.share.total)
            return out
        tape.keep_rows(rows, nodes, self.share.total)
        raise _Stopped


def _store(wholes: list[Any], parts: Sequence[Tensor | None], nodes: slice, total: int) -> None:
    """The first range to come makes the files."""
    if not wholes:
        wholes += (
            None if own is None else scratch_tensor((total, *own.shape[1:]), own.dtype) for own in parts
        )
    for whole, part in zip(wholes, parts, strict=True):
        if part is not None:
            whole[nodes] = part
