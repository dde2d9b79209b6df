"""One column of a table, as the text that each kind of column is parsed from."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.notices import warn
from ..delimited import TEXT
from ..table import Table

_BLANK = (
    r"(?i)^(|[-–—.?]|--+|#?n[/.]?a\.?|nan|nat|<na>|null|nil|none|\\n|unknown|missing|\(blank\)|"
    r"#(div/0|value|ref|num)!)$"
)
_SAMPLE = 2000


class Parsed(NamedTuple):
    values: pa.Array  # in the order of the table's rows, and null where a cell is blank
    format: str | None = None  # a choice that a later, smaller table may not be able to make for itself


@dataclass(frozen=True)
class Cells:
    table: Table
    name: str
    rows: np.ndarray  # of each node, so that no guess depends on the order of a file's rows
    format: str | None = None  # of the same column in an earlier reading

    @property
    def given(self) -> pd.Series:
        return self.table.frame[self.name]

    @cached_property
    def first(self) -> object:
        """The first value that is not missing."""
        present = self.given.notna().to_numpy()
        return self.given.iloc[present.argmax()] if present.any() else None

    @cached_property
    def text(self) -> pa.Array:
        text = pa.chunked_array(pa.array(self.given.astype(TEXT)), pa.large_string()).combine_chunks()
        return pc.utf8_trim_whitespace(pc.fill_null(text, ""))

    @cached_property
    def is_blank(self) -> np.ndarray:
        """Empty, or one of the ways in which people and programs say so."""
        return matches(self.text, _BLANK)

    @cached_property
    def sample(self) -> pa.Array:
        """Of the cells that are not blank."""
        rows = self.rows[~self.is_blank[self.rows]]
        return self.text.take(rows[:: 1 + len(rows) // _SAMPLE])

    @cached_property
    def counts(self) -> np.ndarray:
        """Of each value that is not blank."""
        return np.asarray(pc.value_counts(self.text.filter(~self.is_blank)).field("counts"))

    def about(self, row: int) -> str:
        return f"{self.name!r} is {self.table.cell(self.name, row)}"

    def warn_of(self, is_stray: np.ndarray, wanted: str) -> None:
        if len(rows := np.flatnonzero(is_stray)):
            more = f", as do {len(rows) - 1:,} more such cells" if len(rows) > 1 else ""
            problem = f"{self.about(rows[0])}, which is not {wanted} and counts as blank{more}"
            warn(str(self.table.error(problem, rows[0])))


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return np.asarray(pc.match_substring_regex(text, pattern))


def share(text: pa.Array, pattern: str) -> float:
    return float(matches(text, pattern).mean()) if len(text) else 0.0


def is_present(values: pa.Array) -> np.ndarray:
    """For a parsed column of any kind."""
    if pa.types.is_dictionary(values.type):
        return is_present(values.dictionary)[np.asarray(values.indices)]
    if pa.types.is_fixed_size_list(values.type):
        return ~np.isnan(np.asarray(values.flatten()).reshape(len(values), -1)).all(1)
    if pa.types.is_large_list(values.type):
        return np.asarray(values.value_lengths()) > 0
    return np.asarray(
        pc.not_equal(values, "") if pa.types.is_large_string(values.type) else values.is_valid()
    )


def as_keys(text: pa.Array) -> pa.Array:
    """Categories without what a spreadsheet or a typist varies: letter case, leading zeros, a final .0."""
    folded = pc.utf8_lower(pc.utf8_normalize(text, "NFKC"))
    return pc.replace_substring_regex(folded, r"^0*(\d+)(\.0+)?$", r"\1")
