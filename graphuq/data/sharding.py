"""A rank's range of a dataset's nodes, as a `Dataset` whose graph reaches the other ranks'."""

import bisect
import contextlib
import dataclasses
import functools
from collections.abc import Callable, Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr

from ..core.ranks import Ranks
from ..core.share import Share
from ..graph import Graph
from ..graph.pattern import lasting
from ..graph.shards import shard_graph, share_of
from ..graph.shards.exchange import RankHalo
from ..graph.shards.halo import Totals
from .checksums import EDGE_CHECKSUMS, checksum, rows_checksum
from .dataset import Dataset
from .features import sparse_features
from .saved import PER_NODE, SPARSE_X, open_saved, stored_parts
from .source import Source, reading
from .splits import with_calibration

Rows = Callable[..., Tensor]  # from an array's name, a start and a stop

MOST_UNEVEN = 1.5  # a rank's nodes, as a multiple of an even share


def read_shard(folder: Path, ranks: Ranks, device: torch.device) -> Dataset | None:
    """It reads and verifies its own rows of a saved dataset. None for a table, which is encoded whole."""
    with contextlib.ExitStack() as files:

        def opened() -> Any:
            with reading(folder):
                saved = files.enter_context(open_saved(folder))
                return saved.index(), saved.arrays, saved.tensor, saved.contents

        index, arrays, rows, contents = ranks.from_each(opened)
        ranks.check_agreed({"saved datasets": contents})
        if any(map((index["reading"] or {}).get, ("kinds", "columns"))):
            return None
        return _Reader(index, arrays, rows, ranks, lambda: reading(folder)).dataset(device)


def cut_shard(data: Dataset, ranks: Ranks, device: torch.device) -> Dataset:
    """Of a dataset that every rank has whole, on any device."""
    index, tensors = stored_parts(vars(data))
    ranks.check_agreed({"arrays": sorted(tensors)})

    def rows(name: str, start: int | None = None, stop: int | None = None) -> Tensor:
        return tensors[name][start:stop].detach().cpu()

    return _Reader(index, tensors, rows, ranks, contextlib.nullcontext).dataset(device)


def split_shard(data: Dataset, seed: int) -> Dataset:
    """As `graphuq fit` splits a whole graph's labels."""
    share, fields = share_of(data.graph), [field for field in PER_NODE if getattr(data, field) is not None]
    blank = torch.zeros(1, 1, dtype=torch.float32).expand(share.total, 1)
    no_edges = torch.zeros(2, 0, dtype=torch.int32)
    joined: dict[str, Any] = {field: share.joined(getattr(data, field).cpu()) for field in fields}
    labels = Dataset(Graph(no_edges, share.total), blank, **joined)
    labels = with_calibration(Source.of(labels).split_for_fitting(seed), seed)
    masks = {
        own: getattr(labels, own)[share.first : share.end].to(data.y.device)
        for own in PER_NODE
        if "mask" in own
    }
    return dataclasses.replace(data, **masks)


class _OwnRows(NamedTuple):
    incoming: Csr
    outgoing: Csr
    checksums: Tensor  # its terms of the edges'
    x: Tensor
    per_node: dict[str, Tensor]


class _Reader:
    """A fault that one rank finds is raised on all."""

    def __init__(
        self, index: Mapping[str, Any], arrays: Collection[str], rows: Rows, ranks: Ranks, naming: Any
    ):
        self.index, self.arrays, self.rows, self.ranks, self.naming = index, arrays, rows, ranks, naming
        self.nodes, self.edges = index["graph"]["nodes"], index["graph"]["edges"]
        if self.nodes < ranks.size:
            raise ValueError(f"{ranks.size} ranks cannot share {self.nodes} nodes")
        node_weight = 1
        self.share = self._shared(node_weight)
        while self.share.largest > MOST_UNEVEN * self.nodes / ranks.size + 1:
            self.share = self._shared(node_weight := 2 * node_weight)

    def dataset(self, device: torch.device) -> Dataset:
        share, facts = self.share, self.index["graph"]
        device = torch.empty(0, device=device).device  # with its index
        totals = Totals(self.edges, facts["loops"], "weight" in self.arrays)
        with lasting():
            incoming, outgoing, checksums, x, per_node = self._checked(self._read)
            graph = shard_graph(RankHalo(share, incoming, totals, device, outgoing))
        graph.adjacency.cached(EDGE_CHECKSUMS, share.sum(checksums).tolist)
        names = {
            field: tuple(self.index[field])
            for field in ("class_names", "feature_names")
            if field in self.index
        }
        if "ids" in self.index:
            names["ids"] = tuple(self.index["ids"][share.first : share.end])
        details = {"name": self.index["name"], "reading": self.index["reading"], **names}
        moved = {field: values.to(device) for field, values in per_node.items()}
        return self._checked(lambda: Dataset(graph, x.to(device), **moved, **details))

    def _checked(self, step: Callable[[], Any]) -> Any:
        def named() -> Any:
            with self.naming():
                return step()

        return self.ranks.from_each(named)

    def _shared(self, node_weight: int) -> Share:
        """Each rank gets as many edges as the others, where a node counts as so many more."""
        size, first = self.ranks.size, self._checked(functools.partial(self._first_node, node_weight))
        bounds = [*self.ranks.gathered(first), self.nodes]
        for rank in range(1, size):  # a hub may outweigh several ranks, each of which needs a node
            bounds[rank] = min(max(bounds[rank], bounds[rank - 1] + 1), self.nodes - size + rank)
        return Share(self.ranks, tuple(bounds))

    def _first_node(self, node_weight: int) -> int:
        def weight_before(node: int) -> int:
            return node_weight * node + int(self.rows("incoming_offsets", node, node + 1))

        before = (self.edges + node_weight * self.nodes) * self.ranks.rank // self.ranks.size
        return bisect.bisect_left(range(self.nodes), before, key=weight_before)

    def _read(self) -> _OwnRows:
        first, end = self.share.first, self.share.end
        incoming, start = self._grouping("incoming")
        outgoing, sent = (
            self._grouping("outgoing") if "outgoing_offsets" in self.arrays else (incoming, start)
        )
        if "source" in self.arrays:
            checksums = [self._checksum_of_a_share(name) for name in ("source", "target")]
        else:
            checksums = [rows_checksum(outgoing.offsets + sent, first), checksum(outgoing.columns, sent)]
        if "weight" in self.arrays:
            order = self.rows("incoming_order", start, start + len(incoming.columns))
            if len(order) and not 0 <= order.min() <= order.max() < self.edges:
                raise ValueError(f"incoming_order has a value outside 0 to {self.edges - 1}")
            incoming = incoming._replace(weights=self.rows("weight")[order].float())
            checksums.append(self._checksum_of_a_share("weight"))
        per_node = {field: self.rows(field, first, end) for field in PER_NODE if field in self.arrays}
        per_node.pop("row_order", None)
        return _OwnRows(incoming, outgoing, torch.stack(checksums), self._features(), per_node)

    def _grouping(self, side: str) -> tuple[Csr, int]:
        """Its rows of a CSR, and the place of their first edge. Kernels trust these, so they are checked."""
        offsets = self._offsets(f"{side}_offsets", torch.int64)
        start, count = int(offsets[0]), int(offsets[-1] - offsets[0])
        columns = self.rows(f"{side}_columns", start, start + count)
        if columns.dtype != torch.int32 or columns.shape != (count,):
            raise ValueError(f"{side}_columns does not suit {side}_offsets")
        if count and not all(0 <= int(extreme) < self.nodes for extreme in torch.aminmax(columns)):
            raise ValueError(f"{side}_columns has a value outside 0 to {self.nodes - 1}")
        return Csr(offsets - start, columns, None), start

    def _offsets(self, name: str, *dtypes: torch.dtype) -> Tensor:
        first, end = self.share.first, self.share.end
        offsets = self.rows(name, first, end + 1)
        if (
            offsets.dtype not in dtypes
            or offsets.shape != (end + 1 - first,)
            or offsets[0] < 0
            or (offsets.diff() < 0).any()
        ):
            raise ValueError(f"{name} does not rise from 0")
        return offsets

    def _features(self) -> Tensor:
        if "x" in self.arrays:
            return self.rows("x", self.share.first, self.share.end)
        offsets = self._offsets(SPARSE_X[0], torch.int32, torch.int64)
        columns, values = (self.rows(name, int(offsets[0]), int(offsets[-1])) for name in SPARSE_X[1:])
        return sparse_features(
            offsets - offsets[0],
            columns.to(offsets.dtype),
            values,
            (len(offsets) - 1, self.index["features"]),
        )

    def _checksum_of_a_share(self, name: str) -> Tensor:
        start, stop = (
            self.edges * rank // self.ranks.size for rank in (self.ranks.rank, self.ranks.rank + 1)
        )
        values = self.rows(name, start, stop)
        return checksum(values.float() if values.is_floating_point() else values, start)
