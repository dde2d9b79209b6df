"""The ids, labels, split and feature columns of a node table, each in the order of its rows."""

import re
import unicodedata
import warnings
from typing import Any

import numpy as np

from .limits import LIMITS
from .names import Name, fold, key_of, listing, number_names
from .numeric import holds_fractions, holds_vectors, numbers, why_not_numeric
from .options import Options
from .table import Table, how_to_name, read_table

# The usual names of each column, the likelier group first.
_IDS = ("id", "node", "node_id"), ("name", "index"), ("Unnamed: 0",)
_LABELS = ("label", "labels", "class", "target"), ("category", "y")
_ROLES = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("calibration", "calib", "cal"), 2),
    **dict.fromkeys(("test", "testing"), 3),
    "": -1,
}


def read_node_table(source: Any, options: Options) -> Table:
    names = options.get("id") or "id", options.get("label") or "label", *_IDS[0]
    expected = {fold(str(name)) for name in names}
    table = read_table(source, "node", lambda cells: not expected.isdisjoint(map(fold, cells))).named()
    if table.frame.empty:
        raise table.error("it has no nodes")
    return table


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
    nodes, ids = _numbered(table, column)
    if nodes.min() < 0:
        raise table.error(f"the id ({column!r}) is empty", int(nodes.argmin()))
    if len(ids) < len(nodes):
        first_rows = np.unique(nodes, return_index=True)[1][nodes]
        row = int((first_rows != np.arange(len(nodes))).argmax())
        raise table.error(f"the id {table.cell(column, row)} is also on {table.where(first_rows[row])}", row)
    return nodes, ids


def read_labels(table: Table, column: str | None, required: bool) -> tuple[np.ndarray, tuple[Name, ...]]:
    """Each row's class, or −1, and the classes' names."""
    if column is None:
        return np.full(len(table.frame), -1), ()
    labels, names = _numbered(table, column)
    if required and not names:
        raise table.error(f"column {column!r} has no labels, and at least two classes are needed")
    if required and len(names) == 1:
        raise table.error(
            f"{column!r} is {names[0]!r} here and in every labelled row: a single class is too few",
            int(labels.argmax()),
        )
    if len(names) > LIMITS["classes"]:
        raise table.error(
            f"column {column!r} has {len(names):,} classes, and the limit is {LIMITS['classes']:,}"
        )
    alike: dict[str, Name] = {}
    for number, name in enumerate(names):
        loose = unicodedata.normalize("NFKC", key_of(name)).casefold().removesuffix(".0").rstrip(".")
        if (other := alike.setdefault(loose, name)) != name:
            where = table.where(int((labels == number).argmax()))
            warnings.warn(f"{table.origin}, {where}: {name!r} and {other!r} are two classes", stacklevel=2)
    return labels, names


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


def read_columns(
    table: Table, special: dict[str, str | None], asked: list[str] | None
) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """The feature columns, by default all that hold numbers, and why each other column is left out."""
    reasons = {column: "not asked for" for column in table.frame if column not in special.values()}
    if asked is None:
        reasons = {column: why_not_numeric(table, column) or "" for column in reasons}
        chosen = {column: column for column, reason in reasons.items() if not reason}
    else:
        chosen = {table.require("feature", name): str(name) for name in asked}
    for role, column in special.items():
        if column in chosen:
            raise table.error(f"column {column!r} is the {role}, so it cannot be a feature")
    remedy = ". Correct it, or name the feature columns without this one" if asked is None else ""
    values = {name: numbers(table, column, remedy) for column, name in chosen.items()}
    return values, {column: reason for column, reason in reasons.items() if column not in chosen}


def _leading_id(table: Table) -> tuple[str, ...]:
    """The first named column, if it is called like `user_id` and repeats no value."""
    first = next((column for column in table.frame if not column.startswith("Unnamed: ")), "")
    is_id = re.search(r"(?i)[ _-]id$", first) and not table.frame[first].astype(str).duplicated().any()
    return (first,) if is_id else ()


def _is_coordinate(table: Table, column: str) -> bool:
    """Whether this is a `y` that means a position. Beside vectors called `x`, as in PyG, it is a class."""
    if fold(column) != "y":
        return False
    has_x = any(fold(other) == "x" and not holds_vectors(table.frame[other]) for other in table.frame)
    return has_x or holds_fractions(table, column)


def _numbered(table: Table, column: str) -> tuple[np.ndarray, tuple[Name, ...]]:
    codes, values = table.distinct(column)
    positions, names = number_names(values)
    return positions[codes], names
