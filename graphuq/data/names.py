"""The names of nodes, classes and features: when two are the same, and their one order."""

import re
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np

Name = str | int | float | bool

_INTEGER = re.compile(r"-?[0-9]{1,20}")


def as_name(value: Any) -> Name:
    """A value as JSON can hold it."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return value if isinstance(value, Name) else str(value)


def key_of(name: Name) -> str:
    """What a name is matched by, so that the 7 of a Parquet file finds the 7 of a CSV file, but not 007."""
    if isinstance(name, str):
        return unicodedata.normalize("NFC", name.strip())
    return str(int(name) if isinstance(name, float) and name.is_integer() else name)


def fold(column: str) -> str:
    """A column's name without what people vary: `Node ID`, `node_id` and `#nodeid` are alike."""
    return re.sub(r"^#|[\s_-]", "", key_of(column)).casefold()


def number_names(names: list[Name]) -> tuple[np.ndarray, tuple[Name, ...]]:
    """Each name's number, or −1 if it is blank, and the distinct names: integers by value, then text.

    The result does not depend on the order of `names`.
    """
    keys = [key_of(name) for name in names]
    spelling: dict[str, Name] = {}
    for key, name in zip(keys, names, strict=True):
        if key not in spelling or _preference(name) < _preference(spelling[key]):
            spelling[key] = name
    spelling.pop("", None)
    ordered = sorted(spelling, key=lambda key: (0, int(key), key) if _INTEGER.fullmatch(key) else (1, 0, key))
    number = {key: position for position, key in enumerate(ordered)}
    return np.array([number.get(key, -1) for key in keys], np.int64), tuple(
        map(spelling.__getitem__, ordered)
    )


def _preference(name: Name) -> tuple[int, str]:
    return len(repr(name)), repr(name)


def listing(names: Iterable[Any], most: int = 8) -> str:
    """The first few names, for a message."""
    shown = [repr(name) for name in names]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most:,} more" if len(shown) > most else "")
