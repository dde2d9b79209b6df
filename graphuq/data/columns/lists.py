"""Several values in a cell: tags such as a|b or ['a', 'b'], and vectors such as embeddings."""

import re
from collections.abc import Sized
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..limits import check_limit
from .cells import Cells, Parsed, as_keys, matches, share

_BRACKETED = r"(?s)^(\[.*\]|\{[^:]*\}|\(.*,.*\))$"
_NUMBER = r"^[-+]?\d*\.?\d+\.?([eE][-+]?\d+)?$"
_SEPARATORS = ("|", ";", ",")
_SOME, _MOSTLY = 0.05, 0.8
_LONGEST_ITEM = 3  # words, on average


def is_typed(cells: Cells) -> bool:
    value = cells.first
    return cells.given.dtype == object and (
        isinstance(value, list | tuple | set | frozenset) or getattr(value, "ndim", 0) > 0
    )


def is_vector(value: object) -> bool:
    """A list, array or tensor of numbers."""
    with suppress(ValueError):  # ragged
        array = np.asarray(value)
        return array.ndim == 1 and array.size > 0 and array.dtype.kind in "biuf"
    return False


def kind_of_list(cells: Cells) -> str | None:
    """The kind "vector" or "list", if the column holds either."""
    if is_typed(cells):
        present = cells.given.dropna()
        if not is_vector(cells.first):
            return "list"
        is_ragged = len({_length(value) for value in present}) > 1
        return "list" if is_ragged and np.asarray(cells.first).dtype.kind in "iu" else "vector"
    sample, separator = cells.sample, _separator(cells.sample)
    if separator is None:
        return None
    lists = _split(sample, separator)
    items, lengths = lists.flatten(), np.asarray(lists.value_lengths())
    is_bracketed = share(sample, _BRACKETED) >= _MOSTLY
    are_numbers = lengths.min() == lengths.max() > 1 and share(items, _NUMBER) == 1
    if are_numbers and (share(items, r"\.") or any(len(set(own)) < len(own) for own in lists.to_pylist())):
        return "vector"
    if is_bracketed:
        return "list"
    words = np.asarray(pc.count_substring(items, " ")).mean() + 1 if len(items) else np.inf
    is_repeated = 2 * len(items.unique()) <= len(items) or separator == "|" or share(items, r"^\d+$") == 1
    return "list" if words <= _LONGEST_ITEM and is_repeated else None


def parse_lists(cells: Cells) -> Parsed:
    separator = None
    if is_typed(cells):
        values = [[] if _is_missing(value) else _items(value) for value in cells.given]
        lists = pa.array(values, pa.large_list(pa.large_string()))
    else:
        separator = _separator(cells.sample, cells.format) or cells.format or _SEPARATORS[0]
        lists = _split(pc.if_else(cells.is_blank, "", cells.text), separator)
    items = lists.flatten().dictionary_encode()
    return Parsed(
        type(lists).from_arrays(lists.offsets, as_keys(items.dictionary).take(items.indices)), separator
    )


def read_vectors(cells: Cells) -> np.ndarray:
    """float32 [rows, length], and NaN for any blanks."""
    given = cells.given
    if not is_typed(cells):
        given = _split(
            pc.if_else(cells.is_blank, "", cells.text), _separator(cells.sample) or ","
        ).to_pandas()
    length = next((_length(value) for value in given if not _is_missing(value) and _length(value)), 1)
    vectors = np.full((len(given), length), np.nan, np.float32)
    for row, value in enumerate(given):
        if _is_missing(value) or not _length(value):
            continue
        with suppress(ValueError, TypeError), np.errstate(over="ignore"):
            vectors[row] = np.asarray(value).astype(np.float64).reshape(length)
            if not np.isinf(vectors[row]).any():
                continue
        raise cells.table.error(
            f"{cells.about(row)}, but must be equally many finite numbers in every row", row
        )
    return vectors


def parse_vectors(cells: Cells) -> Parsed:
    return Parsed(vectors_array(read_vectors(cells)))


def vectors_array(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.reshape(-1), vectors.shape[1])


def fields_of(name: str, records: pd.Series) -> pd.DataFrame:
    """A column of dicts, such as Parquet's structs, as a column for each field. Spark's vectors are one."""
    rows = [value if isinstance(value, dict) else {} for value in records]
    if all(row.keys() == {"type", "size", "indices", "values"} for row in rows if row):
        sizes = [len(row["values"]) if row["type"] else int(row["size"]) for row in rows if row]
        check_limit(max(sizes) * len(rows), "cells")
        vectors = np.zeros((len(rows), max(sizes)), np.float32)
        for vector, row in zip(vectors, rows, strict=True):
            vector[row["indices"] if row and not row["type"] else slice(None)] = row.get("values", np.nan)
        return pd.DataFrame({name: list(vectors)}, index=records.index)
    return pd.json_normalize(rows).add_prefix(f"{name}.").set_axis(records.index)


def _is_missing(value: object) -> bool:
    return pd.api.types.is_scalar(value) and pd.isna(value)


def _length(value: object) -> int:
    return len(value) if isinstance(value, Sized) and getattr(value, "ndim", None) != 0 else 1


def _items(value: object) -> list[str]:
    """A map's entries are pairs."""
    items = value.tolist() if hasattr(value, "tolist") else value
    return [
        "=".join(map(str, item)) if isinstance(item, tuple) else str(item).strip()
        for item in (items if isinstance(items, list | tuple | set | frozenset) else [items])
        if not _is_missing(item)
    ]


def _separator(sample: pa.Array, earlier: str | None = None) -> str | None:
    if share(sample, _BRACKETED) >= _MOSTLY:
        return " " if share(sample, ",") == 0 and share(sample, r"[\d'] +[-\d']") > 0 else ","
    if earlier in _SEPARATORS and share(sample, re.escape(earlier)):
        return earlier
    return next((mark for mark in _SEPARATORS if share(sample, re.escape(mark)) >= _SOME), None)


def _split(text: pa.Array, separator: str) -> pa.Array:
    """Without brackets, quotes or empty items."""
    bare = pc.if_else(matches(text, _BRACKETED), pc.utf8_slice_codeunits(text, 1, -1), text)
    lists = pc.utf8_split_whitespace(bare) if separator == " " else pc.split_pattern(bare, separator)
    items = pc.utf8_trim(lists.flatten(), " \t\n'\"")
    is_kept = np.asarray(pc.not_equal(items, ""))
    offsets = np.concatenate([[0], is_kept.cumsum()])[np.asarray(lists.offsets)]
    return pa.LargeListArray.from_arrays(offsets, items.filter(is_kept))
