"""Edges between two kinds of thing, such as users and items, of which the node table has one."""

import re
from collections.abc import Sequence

import pandas as pd

from ..core.notices import warn
from .edge_table import EdgeList
from .names import key_of, number_names
from .table import Table, stacked

HINT = "If that column names things of another kind than the nodes, --bipartite makes them nodes of their own"
_CHOICE = (
    "Use --bipartite to make them nodes of their own, or --no-bipartite if they are nodes of the table "
    "(in Python, bipartite=True or False)"
)
_FILLERS = "id ids key no nr num number idx index node name a b u v i j x y"
# Either end may be called by its part in a relation between two things of one kind.
_RELATIONS = (
    "source src from target dst dest destination to tgt start end head tail left right first second other "
    "origin orig friend follower followee followed following contact neighbor neighbour parent child manager "
    "citing cited cite related similar linked referrer"
)
_PEOPLE = (
    "user customer client person member account author student patient buyer seller sender receiver "
    "recipient payer payee caller callee reader viewer player employee"
)
_THINGS = (
    "item product sku article movie film book song track artist video game merchant shop store business "
    "restaurant hotel device card ip address phone email paper venue post page tag group company job course "
    "class drug gene protein disease doctor order review event ad"
)


def _words(column: str) -> set[str]:
    """In the singular."""
    words = {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", column)}
    return {re.sub("(?<=...)ids?$|(?<=.[^s])s$", "", word) for word in words} - set(_FILLERS.split())


def _names_any(column: str, *vocabularies: str) -> bool:
    return not _words(column).isdisjoint(" ".join(vocabularies).split())


def foreign_end(edges: EdgeList, id_column: str) -> str | None:
    """Where the two columns are named after different things, the one that the node table's ids are not."""
    source, target = _words(edges.source), _words(edges.target)
    ends = edges.source, edges.target
    if not source or not target or source & target or any(_names_any(end, _RELATIONS) for end in ends):
        return None
    if all(_names_any(end, _PEOPLE) for end in ends):
        return None
    return edges.source if target & _words(id_column) else edges.target


def check_one_kind(edges: EdgeList, id_column: str) -> None:
    """User 7 and item 7 would become one node."""
    if (column := foreign_end(edges, id_column)) is None:
        return
    sources, targets = (
        set(map(key_of, edges.table.distinct(end)[1])) for end in (edges.source, edges.target)
    )
    shared = sorted(key for key in sources & targets if key.isdigit())
    if not shared and not _words(id_column) & (_words(edges.source) | _words(edges.target)):
        return
    doubt = (
        f"{edges.source!r} and {edges.target!r} seem to number different kinds of thing, so {column!r} may "
        "not be nodes"
    )
    ends = edges.source, edges.target
    if shared and all(_names_any(end, _PEOPLE, _THINGS) for end in ends):
        raise edges.table.error(f"{doubt}: both have {shared[0]}. {_CHOICE}")
    if all(re.search(r"(?i)id$", end) for end in ends):
        warn(f"{edges.table.origin}: {doubt}, as which they are read. {_CHOICE}")


def with_second_kind(nodes: Table, id_column: str, lists: Sequence[EdgeList]) -> tuple[Table, list[EdgeList]]:
    """The other end's values become nodes with blank cells, under ids such as item_id:7."""
    keys = set(map(key_of, nodes.distinct(id_column)[1]))
    renamed, names = [], []
    for edges in lists:
        are_nodes = [
            keys.issuperset(map(key_of, edges.table.distinct(end)[1])) for end in (edges.source, edges.target)
        ]
        column = edges.source if are_nodes == [False, True] else edges.target
        column = foreign_end(edges, id_column) or column if all(are_nodes) else column
        codes, values = edges.table.distinct(column)
        own = pd.Index([key_of(value) and f"{column}:{key_of(value)}" for value in values], dtype=object)
        renamed.append(edges._replace(table=edges.table.with_column(column, own[codes])))
        names += own.tolist()
    ids = number_names(names)[1]
    added = Table(
        pd.DataFrame({id_column: pd.Series(ids, dtype=object)}),
        nodes.origin,
        lambda row: f"node {ids[row]!r}",
        True,
    )
    return stacked([nodes, added]), renamed
