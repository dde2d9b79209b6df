"""A table from a file or a DataFrame, which can say where each of its cells came from."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from .delimited import IsHeader, has_decimal_commas, parse
from .formats import refuse_as_table
from .names import Name, as_name, fold, listing, number_names
from .parquet import is_parquet, read_parquet
from .source import reading
from .text import read_text


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame
    origin: str
    place: Callable[[Any], str]  # from a value of the index to the user's word for that row
    is_text: bool = False
    decimal_commas: bool = False

    def error(self, problem: str, row: int | None = None) -> ValueError:
        return ValueError(f"{self.origin}{'' if row is None else ', ' + self.where(row)}: {problem}")

    def where(self, row: int) -> str:
        return self.place(self.frame.index[row])

    def cell(self, column: str, row: int) -> str:
        """As a message quotes it."""
        value = self.frame[column].iloc[row]
        return repr(as_name(value))[:80] if not isinstance(value, str) or value.strip() else "empty"

    def find(self, role: str, *candidates: Sequence[str]) -> str | None:
        """The column with one of the earliest group of names that has any, however it is spelt."""
        for names in candidates:
            if len(names) == 1 and names[0] in self.frame:
                return names[0]
            wanted = set(map(fold, names))
            found = [column for column in self.frame if fold(column) in wanted]
            if len(found) > 1:
                raise self.error(
                    f"the {role} column could be any of {listing(found)}: name one {how_to_name(role)}"
                )
            if found:
                return found[0]
        return None

    def require(self, role: str, name: str) -> str:
        if (column := self.find(role, [str(name)])) is None:
            raise self.error(
                f"it has no {role} column {name!r}. Name one of {listing(self.frame, 20)} {how_to_name(role)}"
                if role in ("id", "label")
                else f"it has no {role} column {name!r}. Its columns are {listing(self.frame, 20)}"
            )
        return column

    def distinct(self, column: str) -> tuple[np.ndarray, list[Name]]:
        """Each row's position in a list of the column's values, where a missing value is ""."""
        try:
            codes, values = pd.factorize(self.frame[column])
        except TypeError as error:
            raise self.error(f"column {column!r} must hold one name per row ({error})") from None
        names = [value.strip() if self.is_text else as_name(value) for value in values.tolist()]
        return (codes % (len(names) + 1), [*names, ""]) if (codes < 0).any() else (codes, names)

    def numbered(self, column: str) -> tuple[np.ndarray, tuple[Name, ...]]:
        """Each row's position in the column's sorted names, or −1 if it is blank, and those names."""
        codes, values = self.distinct(column)
        positions, names = number_names(values)
        return positions[codes], names

    def with_column(self, column: str, values: Any) -> Table:
        return replace(self, frame=self.frame.assign(**{column: np.asarray(values)}))

    def first_row(self) -> list[str]:
        return [cell.strip() for cell in self.frame.iloc[0]]

    def named(self, header: bool = True) -> Table:
        """Text with its columns named by its first row, or else numbered from 1."""
        if not self.is_text:
            return self
        names = self.first_row()
        if not header:
            return replace(self, frame=self.frame.iloc[:, :-1].rename(columns=lambda i: str(i + 1)))
        body = replace(self, frame=self.frame.iloc[1:])
        width = max(position for position, name in enumerate(names) if name) + 1
        for column in body.frame.columns[width:]:
            if len(rows := np.flatnonzero(body.frame[column].str.strip() != "")):
                raise body.error(
                    f"{body.cell(column, rows[0])} lies beyond the {width} columns named on {self.where(0)}. "
                    "A value that holds the separator needs quotes",
                    rows[0],
                )
        return replace(body, frame=_with_names(body.frame.iloc[:, :width], names[:width], self.origin))


def how_to_name(role: str) -> str:
    flag, argument = ("column", "columns") if role == "feature" else (role, role)
    return f"with --{flag} (in Python, {argument}=)"


def read_table(source: Any, what: str, is_header: IsHeader, ids: Container[str] | None = None) -> Table:
    """A DataFrame, a Parquet file or delimited text, whose header stays its first row until it is `named`."""
    if isinstance(source, Table):
        return source
    if isinstance(source, pd.DataFrame):
        return _from_frame(source, f"the {what} DataFrame", lambda row: f"row {row} (from 0)")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"{what}s must be a path or a pandas DataFrame, not {type(source).__name__}")
    path = Path(source).expanduser()
    with reading(path):
        if not is_parquet(path):
            refuse_as_table(path, what)
            return _from_text(read_text(path), str(path), is_header, what == "edge", ids)
        frame = read_parquet(path)
    return _from_frame(frame, str(path), lambda row: f"row {row + 1}")


def several(sources: Any) -> list[Any]:
    """One table or a list of them, as a list."""
    if isinstance(sources, list | tuple) and not sources:
        raise ValueError("the list of tables is empty")
    return list(sources) if isinstance(sources, list | tuple) else [sources]


def stacked(tables: Sequence[Table]) -> Table:
    """One below the other. Where one lacks a column, its cells are blank."""
    if len(tables) == 1:
        return tables[0]
    spelling = {fold(column): column for table in reversed(tables) for column in table.frame}
    frames = [
        table.frame.rename(
            columns=lambda own, table=table: (
                own if spelling[fold(own)] in table.frame else spelling[fold(own)]
            )
        )
        for table in tables
    ]
    starts = np.cumsum([0, *map(len, frames)])
    shared = set.intersection(*(set(frame) for frame in frames))
    # As objects, or a blank would turn whole numbers into fractions.
    frames = [
        frame.astype({own: object for own in frame if own not in shared and frame[own].dtype.kind in "biu"})
        for frame in frames
    ]

    def place(row: int) -> str:
        part = int(starts.searchsorted(row, "right")) - 1
        return f"{tables[part].where(row - starts[part])} of {tables[part].origin}"

    origin, commas = (
        " and ".join(dict.fromkeys(table.origin for table in tables)),
        (own.decimal_commas for own in tables),
    )
    return Table(
        pd.concat(frames, ignore_index=True), origin, place, all(own.is_text for own in tables), any(commas)
    )


def _from_text(
    text: str, origin: str, is_header: IsHeader, is_edge_list: bool, ids: Container[str] | None
) -> Table:
    frame, separator = parse(text, is_header, is_edge_list, ids)

    def place(number: int) -> str:
        above = frame.loc[: number - 1]
        breaks = sum(above[column].str.count("\n").sum() for column in above)
        return f"line {number + breaks}"

    return Table(frame, origin, place, True, has_decimal_commas(text, separator))


def _from_frame(frame: pd.DataFrame, origin: str, place: Callable[[Any], str]) -> Table:
    """An index of the user's own becomes a column, without a name if it has none."""
    own_index = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    if own_index and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index(names=[name or "" for name in frame.index.names], allow_duplicates=True)
    frame = _with_names(frame.reset_index(drop=True), [str(name).strip() for name in frame.columns], origin)
    return Table(frame, origin, place)


def _with_names(frame: pd.DataFrame, names: list[str], origin: str) -> pd.DataFrame:
    names = [name or f"Unnamed: {position}" for position, name in enumerate(names)]  # as pandas has it
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"{origin}: more than one column is named {repeated[0]!r}")
    return frame.set_axis(names, axis=1)
