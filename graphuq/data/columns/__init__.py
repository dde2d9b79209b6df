"""A node table's feature columns. Complete columns of numbers go in `x`, and the others travel beside it."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..options import Options
from ..table import Table
from . import lists, numbers
from .cells import Cells
from .kinds import BINARY, PARSERS, guess, is_named_as_a_list
from .request import IGNORED, Request, requests

_REMEDY = ". Correct it, or name the column with --categorical, --text or --ignore (in Python, ignore=)"
_NO_BLANKS = ". This model has no value for a blank, as one that is fitted anew would"


@dataclass
class Columns:
    """Values are in the order of the nodes."""

    plain: dict[str, np.ndarray] = field(default_factory=dict)  # for `x`
    others: dict[str, pa.Array] = field(default_factory=dict)
    kinds: dict[str, str] = field(default_factory=dict)  # of those that a fit is to take
    formats: dict[str, str] = field(default_factory=dict)
    left_out: dict[str, str] = field(default_factory=dict)
    decimal_commas: bool = False  # though the separator does not say so

    def reading(self) -> dict[str, Any]:
        facts = ("kinds", "formats", "left_out", "decimal_commas")
        return {"columns": list(self.plain)} | {fact: getattr(self, fact) for fact in facts}

    def add(self, cells: Cells, request: Request, is_named: bool) -> None:
        name, is_numeric = request.name, numbers.looks_numeric(cells)
        kind = request.kind or guess(cells, is_numeric, is_named)
        (self.kinds if kind in PARSERS else self.left_out)[name] = kind
        if kind == BINARY or (kind == IGNORED and not request.may_be_plain):
            return
        values = None
        if kind == "vector" and lists.is_typed(cells):
            values, is_numeric = lists.read_vectors(cells), True
        elif kind == "number":
            values = numbers.read_numbers(cells, _REMEDY)
            self.formats |= {name: unit} if (unit := numbers.unit_of(cells)) else {}
        elif is_numeric and not numbers.strays(cells, found := numbers.values_of(cells)).any():
            values = found.astype(np.float32)

        if request.may_be_plain and is_numeric and values is not None and not np.isnan(values).any():
            self.plain[name] = values[cells.rows]
            if kind in ("number", "yes/no", "vector") or kind not in PARSERS:
                return
        if kind == "number":
            self.others[name] = pa.array(values, from_pandas=True).take(cells.rows)
            return
        # What is left out stays as text, since a model of a larger table may have a use for it.
        parsed = PARSERS[kind if kind in PARSERS else "text"](cells)
        self.others[name] = parsed.values.take(cells.rows)
        self.formats |= {name: parsed.format} if parsed.format else {}


def read_columns(
    table: Table, rows: np.ndarray, special: dict[str, str | None], options: Options, has_features: bool
) -> Columns:
    """`rows` has each node's row."""
    columns, earlier = Columns(), options.earlier
    table, derived = _unpacked(table, special.values(), columns.left_out)
    asked = requests(table, special, options, has_features)
    presumed = table.decimal_commas or earlier.get("decimal_commas", False)
    candidates = (Cells(table, column, rows) for column in asked if asked[column].may_be_plain)
    decimal_commas = numbers.has_decimal_commas(filterfalse(is_named_as_a_list, candidates), presumed)
    columns.decimal_commas = decimal_commas and not table.decimal_commas
    table = replace(table, decimal_commas=decimal_commas)

    for column, request in asked.items():
        cells = Cells(table, column, rows, earlier.get("formats", {}).get(request.name))
        if "columns" in earlier and "kinds" not in earlier and not lists.is_typed(cells) and not request.kind:
            numbers.read_numbers(cells, _NO_BLANKS, blanks=False)
        request = replace(request, may_be_plain=False) if column in derived else request
        columns.add(cells, request, "columns" in options.given)
    for column in table.frame:
        if column not in asked and column not in special.values():
            reason = "no name" if column.startswith("Unnamed: ") else "not asked for"
            columns.left_out.setdefault(column, reason)
    return columns


def parse_as(kind: str, name: str, values: pa.Array) -> pa.Array:
    """For a column that was read as one kind, where a model was fitted to another."""
    table = Table(pd.DataFrame({name: values.to_pandas()}), "the data", lambda node: f"node {node}")
    return PARSERS[kind](Cells(table, name, np.arange(len(values)))).values


def _unpacked(
    table: Table, special: Collection[str | None], left_out: dict[str, str]
) -> tuple[Table, set[str]]:
    """Records become a column for each field, and durations their seconds. Also those columns' names."""
    frame, derived = table.frame, set[str]()
    for name in () if table.is_text else [name for name in frame if name not in special]:
        values = table.frame[name]
        if values.dtype.kind == "m":
            part = values.dt.total_seconds().to_frame()
        elif values.dtype == object and isinstance(next(iter(values.dropna()), None), dict):
            try:
                part = lists.fields_of(name, values)
            except (ValueError, TypeError, IndexError) as error:
                left_out[name], part = str(error), pd.DataFrame()
        else:
            continue
        frame = frame.drop(columns=name)
        part = part.rename(columns={own: f"{own} (field)" for own in part if own in frame})
        frame = pd.concat([frame, part], axis=1)
        derived.update(part)
    return replace(table, frame=frame), derived
