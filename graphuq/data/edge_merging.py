"""From edge lists to one graph, whose edges are in one order, without self-loops or repeats."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from ..core.notices import warn
from ..graph import Graph
from .bipartite import HINT, foreign_end
from .columns.cells import Cells
from .columns.numbers import read_numbers
from .edge_table import EdgeList
from .names import key_of


class Merged(NamedTuple):
    graph: Graph
    facts: dict[str, Any]  # for the reading


def merge(lists: Sequence[EdgeList], nodes: Mapping[str, int], directed: bool, sum_repeats: bool) -> Merged:
    """`nodes` gives the number for each id's key."""
    sources, targets = (np.concatenate([_ends(own, own[end], nodes) for own in lists]) for end in (1, 2))
    rows = np.flatnonzero(sources != targets)
    loops, pairs = len(sources) - len(rows), sources[rows] * len(nodes) + targets[rows]
    if not directed:
        pairs, rows = np.concatenate([pairs, targets[rows] * len(nodes) + sources[rows]]), np.tile(rows, 2)
    weights = None
    if any(own.weight for own in lists) or sum_repeats:
        given = np.concatenate([_weights(own) for own in lists])[rows]
        order = np.lexsort((given, pairs))  # so that sums do not depend on the order of the rows
        pairs, rows, weights = pairs[order], rows[order], given[order]
    else:
        pairs.sort()
    first = np.diff(pairs, prepend=-1) != 0
    if weights is not None and sum_repeats:
        weights = np.bincount(first.cumsum() - 1, weights).astype(np.float32)
    elif weights is not None:
        _check_repeats_agree(lists, rows, ~first[1:] & (np.diff(weights) != 0))
        weights = weights[first]
    edges = torch.from_numpy(np.stack(np.divmod(pairs[first], len(nodes))))
    if not len(pairs):
        origins = " and ".join(dict.fromkeys(own.table.origin for own in lists))
        warn(f"{origins}: no edge joins two nodes, so each will be judged by its own features alone")
    facts = {
        "loops": loops,
        "repeats": int((~first).sum()) // (1 if directed else 2),
        "left_out": list(dict.fromkeys(column for own in lists for column in own.unread())),
    }
    return Merged(Graph(edges, len(nodes), None if weights is None else torch.from_numpy(weights)), facts)


def _ends(edges: EdgeList, column: Any, nodes: Mapping[str, int]) -> np.ndarray:
    codes, names = edges.table.distinct(column)
    ends = np.array([nodes.get(key_of(name), -1) for name in names], np.int64)[codes]
    if len(unknown := np.flatnonzero(ends < 0)):
        more = f" ({len(unknown):,} rows are like this)" if len(unknown) > 1 else ""
        cell, hint = edges.table.cell(column, unknown[0]), f". {HINT}" if foreign_end(edges, "") else ""
        raise edges.table.error(f"column {column!r} is {cell}, which is no node's id{more}{hint}", unknown[0])
    return ends


def _weights(edges: EdgeList) -> np.ndarray:
    table, column = edges.table, edges.weight
    if column is None:
        return np.ones(len(table.frame), np.float32)
    weights = read_numbers(Cells(table, column, np.arange(len(table.frame))), blanks=False)
    if len(negative := np.flatnonzero(weights < 0)):
        raise table.error(f"the weight {table.cell(column, negative[0])} is negative", negative[0])
    return weights


def _check_repeats_agree(lists: Sequence[EdgeList], rows: np.ndarray, clashes: np.ndarray) -> None:
    if not clashes.any():
        return
    starts, first = np.cumsum([0, *(len(own.table.frame) for own in lists)]), int(clashes.argmax())
    parts = ((int(starts.searchsorted(row, "right")) - 1, row) for row in sorted(rows[first : first + 2]))
    (one, early), (other, late) = ((lists[part], row - starts[part]) for part, row in parts)
    place = one.table.where(early) + ("" if one is other else f" of {one.table.origin}")
    raise other.table.error(
        f"the weight is {other.table.cell(str(other.weight), late)}, but "
        f"{one.table.cell(str(one.weight), early)} for the same edge on {place}. Add them up with "
        "--sum-repeats (in Python, sum_repeats=True), or read opposite edges as directed",
        late,
    )
