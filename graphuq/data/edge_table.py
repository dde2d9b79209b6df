"""From an edge list, with or without a header, to a graph whose edges are in one order."""

import re
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from ..graph import Graph
from .names import Name, fold, key_of, listing
from .numeric import numbers
from .options import Options
from .table import Table, read_table

_SOURCES = ("source", "src", "from", "source_id", "from_id", "from_node_id", "id_1", "node_1")
_TARGETS = ("target", "dst", "to", "target_id", "to_id", "to_node_id", "id_2", "node_2", "tgt", "destination")
_NUMBER = re.compile(r"-?[0-9.]+")


class EdgeList(NamedTuple):
    table: Table
    source: str
    target: str
    weight: str | None

    def endpoints(self) -> list[Name]:
        return [name for column in (self.source, self.target) for name in self.table.distinct(column)[1]]

    def to_graph(self, nodes: Mapping[str, int], directed: bool) -> Graph:
        """Sorted, without self-loops or repeats. `nodes` gives the number for each id's key."""
        sources, targets = self._ends(self.source, nodes), self._ends(self.target, nodes)
        rows = np.flatnonzero(sources != targets)
        pairs = sources[rows] * len(nodes) + targets[rows]
        if not directed:
            pairs, rows = (
                np.concatenate([pairs, targets[rows] * len(nodes) + sources[rows]]),
                np.tile(rows, 2),
            )
        weights = None
        if self.weight is None:
            pairs.sort()
        else:
            order = pairs.argsort()
            pairs = pairs[order]
            weights = self._weights(self.weight, pairs, rows[order])
        first = np.diff(pairs, prepend=-1) != 0
        edges = torch.from_numpy(np.stack(np.divmod(pairs[first], len(nodes))))
        return Graph(edges, len(nodes), None if weights is None else torch.from_numpy(weights[first]))

    def _ends(self, column: str, nodes: Mapping[str, int]) -> np.ndarray:
        codes, names = self.table.distinct(column)
        ends = np.array([nodes.get(key_of(name), -1) for name in names], np.int64)[codes]
        if len(unknown := np.flatnonzero(ends < 0)):
            more = f" ({len(unknown):,} rows are like this)" if len(unknown) > 1 else ""
            cell = self.table.cell(column, unknown[0])
            raise self.table.error(f"column {column!r} is {cell}, which is no node's id{more}", unknown[0])
        return ends

    def _weights(self, column: str, pairs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        table, given = self.table, numbers(self.table, column)
        if given.ndim != 1:
            raise table.error(f"column {column!r} must hold one weight per edge")
        if len(negative := np.flatnonzero(given < 0)):
            raise table.error(f"the weight {table.cell(column, negative[0])} is negative", negative[0])
        weights = given[rows]
        if len(clashes := np.flatnonzero((np.diff(pairs) == 0) & (np.diff(weights) != 0))):
            one, other = sorted(rows[clashes[0] : clashes[0] + 2])
            raise table.error(
                f"the weight is {table.cell(column, other)}, but {table.cell(column, one)} for the same edge "
                f"on {table.where(one)}. Combine them, or read opposite edges as directed",
                other,
            )
        return weights


def read_edge_list(source: Any, options: Options, nodes: Container[str] | None) -> EdgeList:
    """`nodes`, the keys of the ids if there is a node table, tell a header or a comment from an edge."""
    usual = {"source": _SOURCES, "target": _TARGETS}
    asked = {role: [] if (name := options.get(role)) is None else [str(name)] for role in usual}
    expected = [{fold(name) for name in (*asked[role], *usual[role]) if not name.isdigit()} for role in usual]

    def is_header(cells: list[str]) -> bool:
        words = {fold(cell) for cell in cells if key_of(cell) not in (nodes or ())}
        return not any(names.isdisjoint(words) for names in expected)

    table = read_table(source, "edge", is_header, nodes)
    has_header = not table.is_text or is_header(table.first_row()) or _starts_with_names(table, nodes)
    table = table.named(has_header)
    ends: list[str | None] = []
    for role in usual:
        if role in options.given:
            ends.append(table.require(role, options.given[role]))
        else:
            ends.append(table.find(role, asked[role], usual[role]))
    weight = options.get("weight")
    if None in ends or ends[0] == ends[1]:
        ends = _ends_by_position(table, ends, has_header, str(weight or "weight"))
    return EdgeList(table, str(ends[0]), str(ends[1]), weight and table.require("weight", weight))


def _ends_by_position(
    table: Table, found: list[str | None], has_header: bool, weight: str
) -> list[str | None]:
    columns = [c for c in table.frame if not c.startswith("Unnamed: ") and fold(c) != fold(weight)]
    free = [column for column in columns if column not in found]
    if None not in found or len(columns) < 2 or (has_header and len(columns) > 2):
        raise table.error(
            f"name its source and target columns, two of {listing(table.frame, 20)}, "
            "with --source and --target (in Python, source= and target=)"
        )
    return [column or free.pop(0) for column in found]


def _starts_with_names(table: Table, nodes: Container[str] | None) -> bool:
    """Whether a first row without the usual column names is a header all the same."""
    first = [key_of(cell) for cell in table.first_row()[:2]]
    if any(map(_NUMBER.fullmatch, first)):
        return False
    if nodes is not None:
        return not any(cell in nodes for cell in first)
    below = {key_of(cell) for column in (0, 1) for cell in table.frame[column].iloc[1:].unique()}
    if not below.isdisjoint(first):
        return False
    if not all(map(_NUMBER.fullmatch, below)):
        raise table.error(f"{listing(first)} could be a header or an edge: add the header source,target", 0)
    return True
