"""Which columns of a table hold numbers, and those numbers."""

from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from .delimited import TEXT
from .table import Table

_NUMBER = r"(?i)^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
# Also what is meant as a number but cannot be read safely: 1,234.5 or (3) or 12%. Dates do not match.
_NUMBER_LIKE = (
    r"(?i)^(true|false|[-+−(]?[$€£]?(\d{1,3}([.,'\pZ]\d{3})+([.,]\d+)?|\pN*[.,]?\pN+\.?)"
    r"(e[-+]?\d+)?\pZ?[-)%€]?)$"
)
_MISSING = r"(?i)^(|-|\?|#?n/?a|nan|null|none|[-+]?inf(inity)?)$"


def why_not_numeric(table: Table, column: str) -> str | None:
    """None if at least half of the values are numbers, so that a stray cell is refused, not overlooked."""
    cells = table.frame[column]
    if column.startswith("Unnamed: "):
        return "no name"
    if cells.isna().all():
        return "empty"
    if cells.dtype.kind in "biuf" or holds_vectors(cells):
        return None
    text = _as_text(cells)
    with suppress(pa.ArrowInvalid):  # the usual case, and quicker than the patterns
        text.cast(pa.float64())
        return None
    present = len(text) - pc.sum(pc.match_substring_regex(text, _MISSING)).as_py()
    if present == 0:
        return "empty"
    return None if 2 * pc.sum(pc.match_substring_regex(text, _NUMBER_LIKE)).as_py() >= present else "text"


def numbers(table: Table, column: str, remedy: str = "") -> np.ndarray:
    """Finite float32: [rows], or [rows, length] where each cell is a vector."""
    cells = table.frame[column]
    if cells.dtype.kind in "biuf":
        values = cells.to_numpy(np.float64, na_value=np.nan)
    elif holds_vectors(cells):
        values = _stack(table, column)
    else:
        values = _parse(_as_text(cells), table.decimal_commas)
    fits = np.abs(values) <= np.finfo(np.float32).max
    if not fits.all():
        row = int(np.argwhere(~fits)[0, 0])
        form = "1234,5, as this file has decimal commas" if table.decimal_commas else "1234.5"
        raise table.error(
            f"{column!r} is {table.cell(column, row)}, but must be a finite float32 number such as {form}"
            + remedy,
            row,
        )
    return values.astype(np.float32)


def holds_fractions(table: Table, column: str) -> bool:
    values = _parse(_as_text(table.frame[column]), table.decimal_commas)
    return bool((np.modf(values[np.isfinite(values)])[0] != 0).any())


def _as_text(cells: pd.Series) -> pa.Array:
    return pc.utf8_trim_whitespace(pc.fill_null(pa.array(cells.astype(TEXT)), ""))


def _parse(text: pa.Array, decimal_commas: bool) -> np.ndarray:
    """NaN for whatever is not a number."""
    if decimal_commas:  # a point might then mark thousands, so it is made unreadable
        text = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".")
    try:
        return np.asarray(text.cast(pa.float64()))
    except pa.ArrowInvalid:
        for word, digit in (("true", "1"), ("false", "0")):
            text = pc.replace_substring_regex(text, f"(?i)^{word}$", digit)
        return np.asarray(pc.if_else(pc.match_substring_regex(text, _NUMBER), text, "nan").cast(pa.float64()))


def holds_vectors(cells: pd.Series) -> bool:
    """Whether the first value is a list, array or tensor of numbers, as an embedding is."""
    if cells.dtype != object:
        return False
    return _vector(next(iter(cells.dropna()), None)) is not None


def _vector(cell: object) -> np.ndarray | None:
    try:
        array = np.asarray(cell)
    except ValueError:  # ragged
        return None
    return array if array.ndim == 1 and array.size and array.dtype.kind in "biuf" else None


def _stack(table: Table, column: str) -> np.ndarray:
    vectors: list[np.ndarray] = []
    for row, cell in enumerate(table.frame[column]):
        vector = _vector(cell)
        if vector is None or (vectors and len(vector) != len(vectors[0])):
            raise table.error(
                f"{column!r} is {table.cell(column, row)}, but must be equally many numbers in every row", row
            )
        vectors.append(vector)
    return np.stack(vectors)
