"""`Share`: which of a graph's nodes a process holds, and what it takes to speak of all of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import chain, pairwise
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from .ranks import ALONE, Ranks, on_the_wire


class Share(NamedTuple):
    """Rank r holds the nodes from `bounds[r]` to `bounds[r + 1]`. For a process alone, nothing here costs."""

    ranks: Ranks
    bounds: tuple[int, ...]

    @classmethod
    def whole(cls, nodes: int) -> Share:
        return cls(ALONE, (0, nodes))

    @property
    def is_whole(self) -> bool:
        return self.ranks.size == 1

    @property
    def first(self) -> int:
        return self.bounds[self.ranks.rank]

    @property
    def end(self) -> int:
        return self.bounds[self.ranks.rank + 1]

    @property
    def total(self) -> int:
        return self.bounds[-1]

    @property
    def largest(self) -> int:
        return max(end - first for first, end in pairwise(self.bounds))

    def sum(self, values: Tensor) -> Tensor:
        """Over the ranks."""
        return self._reduced(values, dist.ReduceOp.SUM)

    def most(self, values: Tensor) -> Tensor:
        return self._reduced(values, dist.ReduceOp.MAX)

    def count(self, own: int) -> int:
        return own if self.is_whole else int(self.sum(torch.tensor(own)))

    def mean(self, rows: Tensor) -> Tensor:
        """Over all nodes."""
        return rows.mean(0) if self.is_whole else (self.sum(rows.sum(0).double()) / self.total).to(rows.dtype)

    def joined(self, rows: Tensor) -> Tensor:
        """Every rank's, one after the other. It is for narrow values, or few."""
        if self.is_whole:
            return rows
        counts = self.ranks.gathered(len(rows))
        whole = on_the_wire(rows[:0]).new_empty((sum(counts), *rows.shape[1:]))
        for rank, part in enumerate(whole.split(counts)):
            if len(part):
                dist.broadcast(part.copy_(rows) if rank == self.ranks.rank else part, rank)
        return whole.to(rows.device)

    def listed(self, items: Sequence[Any]) -> list[Any]:
        return list(chain.from_iterable(self.ranks.gathered(items)))

    def every(self, step: int) -> slice:
        """Its own of the nodes 0, step, 2 · step and so on."""
        return slice(-self.first % step, None, step)

    def own(self, nodes: Tensor) -> tuple[Any, Tensor]:
        """An index of those of the graph's nodes that it holds, and their rows."""
        if self.is_whole:
            return slice(None), nodes
        places = ((nodes >= self.first) & (nodes < self.end)).nonzero()[:, 0]
        return places, nodes[places] - self.first

    def at(self, nodes: Tensor, values_of: Callable[[Any, Tensor], Tensor]) -> Tensor:
        """A row for each of the nodes. Each rank gives those that `own` says it holds."""
        places, rows = self.own(nodes)
        values = values_of(places, rows)
        if self.is_whole:
            return values
        return self.sum(
            values.new_zeros((len(nodes), *values.shape[1:])).index_put_((places.to(values.device),), values)
        )

    def picked(self, values: Tensor, nodes: Tensor) -> Tensor:
        """As `values[nodes]` would be if it held all."""
        return self.at(nodes, lambda _, rows: values[rows.to(values.device)])

    def _reduced(self, values: Tensor, operation: Any) -> Tensor:
        if self.is_whole:
            return values
        dist.all_reduce(result := on_the_wire(values).clone(memory_format=torch.contiguous_format), operation)
        return result.to(values.device)
