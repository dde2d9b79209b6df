"""A node table, its id, label and split columns, and its ids and split in the order of its rows."""

import re
from typing import Any

import numpy as np

from .columns.cells import Cells
from .columns.lists import is_vector
from .columns.numbers import holds_fractions
from .names import Name, fold, key_of, listing
from .options import Options
from .table import Table, how_to_name, read_table, several, stacked

# The usual names of each column, the likelier group first.
_IDS = ("id", "node", "node_id"), ("name", "index"), ("Unnamed: 0",)
_LABELS = ("label", "labels", "class", "target"), ("category", "y")
_ROWS_COMPARED = 1000
_ROLES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("calibration", "calib", "cal"), 2),
    **dict.fromkeys(("test", "testing"), 3),
    "": -1,
}


def read_node_table(sources: Any, options: Options) -> Table:
    names = options.get("id") or "id", options.get("label") or "label", *_IDS[0]
    expected = {fold(str(name)) for name in names}

    def is_header(cells: list[str]) -> bool:
        return not expected.isdisjoint(map(fold, cells))

    tables = [read_table(source, "node", is_header) for source in several(sources)]
    for table in tables:
        if table.is_text and not is_header(table.first_row()):
            _check_is_a_header(table)
    table = stacked([table.named() for table in tables])
    if table.frame.empty:
        raise table.error("it has no nodes")
    return table


def _check_is_a_header(table: Table) -> None:
    """For a first row with no name that is usual or asked for."""
    first = [cell for cell in table.first_row() if cell]
    usual = {fold(name) for group in (*_IDS, *_LABELS) for name in group}
    if (
        not usual.isdisjoint(map(fold, first))
        or not table.first_row()[0]
        or re.search(r"(?i)[ _-]id$", first[0])
    ):
        return
    if len(first) == 1 and " " in first[0]:
        raise table.error(
            "it has one column, and no name such as id: put commas or tabs between the columns, and their "
            "names on top",
            0,
        )
    below = table.frame.iloc[1:_ROWS_COMPARED]
    recurs = any(
        cell and (below[column].str.strip() == cell).any() for column, cell in enumerate(table.first_row())
    )
    if recurs or len(set(first)) < len(first) or any(re.fullmatch(r"[-+]?[\d.,]+", cell) for cell in first):
        raise table.error(
            f"{listing(first)} is no header: add a first line that names the columns, such as id,age,label", 0
        )


def special_columns(table: Table, options: Options) -> dict[str, str | None]:
    """The id, label and split columns."""

    def column(role: str, *usual: tuple[str, ...]) -> str | None:
        if role in options.given:
            return table.require(role, options.given[role])
        if role not in options.earlier:
            return table.find(role, *usual)
        # An earlier label column that is absent now means no labels: another must not stand in for it.
        earlier = options.earlier[role]
        return table.find(role, [earlier] if earlier else [], *(usual if role == "id" else ()))

    found = {
        "id": column("id", _IDS[0], _leading_id(table), *_IDS[1:]),
        "label": column("label", *_LABELS),
        "split": column("split", ("split",)),
    }
    doubts = {}
    if options.get("label") is None and (guess := found["label"]) and _is_coordinate(table, guess):
        found["label"], doubts["label"] = None, f". {guess!r} seems to be a coordinate"
    for role in ("id", "label") if options.needs_labels else ("id",):
        if found[role] is None:
            raise table.error(
                f"name its {role} column, one of {listing(table.frame, 20)}, "
                f"{how_to_name(role)}{doubts.get(role, '')}"
            )
    if found["id"] == found["label"]:
        raise table.error(f"column {found['id']!r} cannot be both the id and the label")
    return found


def read_ids(table: Table, column: str) -> tuple[np.ndarray, tuple[Name, ...]]:
    """The node that each row becomes, and the nodes' ids."""
    nodes, ids = table.numbered(column)
    if nodes.min() < 0:
        raise table.error(f"the id ({column!r}) is empty", int(nodes.argmin()))
    if len(ids) < len(nodes):
        first_rows = np.unique(nodes, return_index=True)[1][nodes]
        row = int((first_rows != np.arange(len(nodes))).argmax())
        raise table.error(f"the id {table.cell(column, row)} is also on {table.where(first_rows[row])}", row)
    return nodes, ids


def read_roles(table: Table, column: str | None) -> np.ndarray:
    """0 to 3 for training, validation, calibration and test rows, and −1 for the others."""
    if column is None:
        return np.full(len(table.frame), -1)
    codes, words = table.distinct(column)
    roles = np.array([_ROLES.get(key_of(word).casefold(), -2) for word in words])[codes]
    if roles.min() == -2:
        row = int(roles.argmin())
        raise table.error(
            f"{column!r} is {table.cell(column, row)}, but must be train, val, calibration, test or empty",
            row,
        )
    return roles


def _leading_id(table: Table) -> tuple[str, ...]:
    """The first named column, if it is called like `user_id` and repeats no value."""
    first = next((column for column in table.frame if not column.startswith("Unnamed: ")), "")
    is_id = re.search(r"(?i)[ _-]id$", first) and not table.frame[first].astype(str).duplicated().any()
    return (first,) if is_id else ()


def _is_coordinate(table: Table, column: str) -> bool:
    """Whether this is a `y` that means a position. Beside vectors called `x`, as in PyG, it is a class."""
    if fold(column) != "y":
        return False
    rows = np.arange(len(table.frame))
    has_x = any(
        fold(other) == "x" and not is_vector(Cells(table, other, rows).first) for other in table.frame
    )
    return has_x or holds_fractions(Cells(table, column, rows))
