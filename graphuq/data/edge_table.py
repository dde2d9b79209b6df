"""An edge list, with or without a header, and which of its columns are the ends."""

import re
from collections.abc import Collection, Container
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from ..core.notices import warn
from .formats import ATTRIBUTED, MATRIX_MARKET, suffix_of
from .graph_files import read_adjacency, read_attributed
from .names import Name, as_name, fold, key_of, listing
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

    def unread(self) -> list[str]:
        """The other columns, unless they are blank."""
        others = [own for own in self.table.frame if own not in self[1:] and not own.startswith("Unnamed: ")]
        return [own for own in others if not self.table.is_text or (self.table.frame[own] != "").any()]


def read_edge_list(source: Any, options: Options, nodes: Collection[str] | None) -> EdgeList:
    """`nodes`, the keys of the ids in the table's order, tell a header or a comment from an edge."""
    if suffix_of(source) in ATTRIBUTED:
        return edges_of(read_attributed(Path(source).expanduser()), str(source), options.get("weight"))
    if suffix_of(source) == MATRIX_MARKET:
        return _from_matrix(Path(source).expanduser(), options.get("weight"), nodes)
    usual = {"source": _SOURCES, "target": _TARGETS}
    asked = {role: [] if (name := options.get(role)) is None else [str(name)] for role in usual}
    expected = [{fold(name) for name in (*asked[role], *usual[role]) if not name.isdigit()} for role in usual]

    def names_the_ends(cells: list[str]) -> bool:
        return not any(names.isdisjoint(map(fold, cells)) for names in expected)

    def is_header(cells: list[str]) -> bool:
        return names_the_ends([cell for cell in cells if key_of(cell) not in (nodes or ())])

    table = read_table(source, "edge", is_header, nodes)
    has_header = not table.is_text or is_header(table.first_row()) or _starts_with_names(table, nodes)
    if not has_header and names_the_ends(table.first_row()):
        has_header = _is_header_of_ids(table, nodes or (), [*asked["source"], *asked["target"]])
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


def edges_of(graph: Any, origin: str, weight: str | None) -> EdgeList:
    """Those of a NetworkX graph, with their attributes as columns."""
    edges = list(graph.edges(data=True))
    frame = pd.DataFrame([attributes for *_, attributes in edges], range(len(edges)), dtype=object).rename(
        columns=str
    )
    for end, column in enumerate(("from node", "to node")):
        frame[column] = pd.Series([as_name(edge[end]) for edge in edges], dtype=object)
    table = Table(frame, origin, lambda row: f"edge {tuple(map(as_name, edges[row][:2]))}")
    return EdgeList(
        table, "from node", "to node", table.require("weight", weight) if weight and edges else None
    )


def _from_matrix(path: Path, weight: str | None, nodes: Collection[str] | None) -> EdgeList:
    """Its rows are the ids from 1 or from 0, if the node table has those, and else that table's rows."""
    matrix = read_adjacency(path)
    count, known = matrix.shape[0], nodes or ()
    names = pd.RangeIndex(1, count + 1).astype(str)
    if len(known) == count and not all(name in known for name in names):
        from_zero = pd.RangeIndex(count).astype(str)
        names = from_zero if all(name in known for name in from_zero) else pd.Index(list(known))
    if known and len(known) != count:
        warn(
            f"{path} has {count:,} rows for {len(known):,} nodes, so they are taken for the ids 1 to "
            f"{count:,}"
        )
    frame = pd.DataFrame({"1": names[matrix.row], "2": names[matrix.col]})
    if weight is not None or len(set(matrix.data.tolist())) > 1:
        frame[weight or "weight"] = matrix.data
    table = Table(frame, str(path), lambda row: f"entry ({matrix.row[row] + 1}, {matrix.col[row] + 1})")
    return EdgeList(table, "1", "2", weight)


def _is_header_of_ids(table: Table, nodes: Container[str], asked: list[str]) -> bool:
    """For a first row such as from,to where nodes have those names."""
    first = table.first_row()
    if asked:
        return not all(name.isdigit() for name in asked)
    if all(key_of(cell) in nodes for cell in first[:2]):
        raise table.error(
            f"{listing(first[:2])} are nodes, so this could be a header or an edge. Say which, with "
            f"--source {first[0]} --target {first[1]} or with --source 1 --target 2 (in Python, source= and "
            "target=)",
            0,
        )
    return True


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
