"""The kinds of column: how each is parsed, and which kind a column seems to be."""

import re
from collections import Counter
from collections.abc import Callable

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ..words import WORD
from . import dates, lists, numbers
from .cells import Cells, Parsed, as_keys, share

IDENTIFIER, BINARY = "an identifier", "binary data"

# The last word of a column's name. A code is a category if it repeats, and a serial a number like any other.
_CODES = re.compile(r"u?u?id|guid|key|code|zip|zipcode|postcode|fips|sku|type|category|ref|reference")
_SERIALS = re.compile(r"no|nr|num|number|serial|row|seq|phone|ssn|isbn|#")
_FEW_VALUES = 20
_NEARLY_ALL = 0.95
_FEWEST_TO_TELL, _FEWEST_IN_A_RUN = 20, 100  # rows
_UNIX_TIMES = (6e8, 2.2e9)  # in seconds, or in thousandths of them, and so on


PARSERS: dict[str, Callable[[Cells], Parsed]] = {
    "number": numbers.parse_numbers,
    "yes/no": numbers.parse_answers,
    "vector": lists.parse_vectors,
    "category": lambda cells: Parsed(cells.text.dictionary_encode()),  # NA and None may well be categories
    "date": dates.parse_dates,
    "duration": dates.parse_durations,
    "text": lambda cells: Parsed(cells.text),
    "list": lists.parse_lists,
}


def guess(cells: Cells, looks_numeric: bool, is_named: bool) -> str:
    """A row of `PARSERS`, or else why the column is no feature. One that the user names is no identifier."""
    if cells.first is None:
        return "empty"
    if lists.is_typed(cells):
        return lists.kind_of_list(cells) or "list"
    if isinstance(cells.first, bytes):
        return BINARY
    if is_named_as_a_list(cells):
        return "list"
    if looks_numeric:
        values = numbers.values_of(cells)
        if not (is_stray := numbers.strays(cells, values)).any():
            return _of_numbers(cells, values[cells.rows], is_named)
        # 1, 2, 3 and 4+ are categories, and strays among many numbers are for the parser to refuse.
        if not _repeats_few_values(cells) and is_stray.sum() <= max(2, (~cells.is_blank).sum() / 10):
            return "number"
    kind = _of_text(cells)
    if kind == IDENTIFIER and looks_numeric and not _CODES.fullmatch(_last_word(cells)):
        return "number"
    return "category" if is_named and kind not in PARSERS else kind


def is_named_as_a_list(cells: Cells) -> bool:
    """Which alone tells the ids 27,33 from a number, unless the file has decimal commas."""
    is_named = _last_word(cells) in ("ids", "tags", "list") and not cells.table.decimal_commas
    return is_named and isinstance(cells.first, str) and share(cells.sample, r"^\d+(,\d+)+$") > 0


def _last_word(cells: Cells) -> str:
    return (re.findall(r"[A-Z]?[a-z]+|[A-Z]+|#", cells.name) or [""])[-1].lower()


def _of_numbers(cells: Cells, values: np.ndarray, is_named: bool) -> str:
    values = values[~np.isnan(values)]
    if not len(values):
        return "empty"
    if str(cells.first).strip().lower() in ("true", "false") and np.isin(values, (0, 1)).all():
        return "yes/no"
    if isinstance(cells.given.dtype, pd.CategoricalDtype) and not isinstance(cells.first, str):
        return "category"
    if is_named or (values != values.round()).any() or np.isin(values, (0, 1)).all():
        return "number"
    if dates.holds_packed_dates(values):
        return "date"
    # From the text, since long ids are not distinct as floats.
    distinct = len(cells.counts) if values.max() > 2**53 else len(np.unique(values))
    is_distinct = distinct >= _NEARLY_ALL * len(values)
    is_text, last_word = isinstance(cells.first, str), _last_word(cells)
    if is_text and share(cells.sample, r"^\d+(\.0+)?$") < 1:  # as with $1,200
        return "number"
    if _CODES.fullmatch(last_word) or (is_text and share(cells.sample, r"^0\d+$")):
        return IDENTIFIER if is_distinct else "category"
    is_even = values.max() <= 3 * np.median(values)  # unlike a number of followers
    is_serial = (_SERIALS.fullmatch(last_word) and is_even) or _seem_serial(values, distinct)
    return IDENTIFIER if is_distinct and is_serial else "number"


def _seem_serial(values: np.ndarray, distinct: int) -> bool:
    """They are too close together never to repeat by chance, or all have nine or more digits alike."""
    count, low, high = len(values), values.min(), values.max()
    earliest, latest = _UNIX_TIMES
    if count < _FEWEST_TO_TELL or any(
        earliest * unit <= low <= high <= latest * unit for unit in (1, 1e3, 1e6, 1e9)
    ):
        return False
    if (
        distinct == count
        and high - low < count + count**2 / 50
        and (count >= _FEWEST_IN_A_RUN or low in (0, 1))
    ):
        return True
    return bool(low >= 1e8 and int(np.log10(low)) == int(np.log10(high)))


def _of_text(cells: Cells) -> str:
    sample = cells.sample
    if not len(sample):
        return "empty"
    if len(cells.counts) == 1 and not cells.is_blank.any():
        return "one value"
    if len(cells.counts) <= _FEW_VALUES:
        keys = set(as_keys(cells.text.filter(~cells.is_blank).unique()).to_pylist())
        if keys <= {*numbers.YES, *numbers.NO} and keys != {"f"}:
            return "yes/no"
    if dates.holds_durations(cells):
        return "duration"
    if dates.holds_dates(cells):
        return "date"
    if (
        share(sample, r"^([A-Z]{1,2}\p{Sc})?\W{0,3}\d") == 1
        and not numbers.strays(cells, numbers.values_of(cells)).any()
    ):
        return "number"
    if kind := lists.kind_of_list(cells):
        return kind
    repeated = cells.counts[cells.counts > 1].sum() / cells.counts.sum()
    spaces = np.asarray(
        pc.count_substring_regex(sample, r"\s+|\p{Han}\p{Han}|\p{Hiragana}|\p{Thai}{4}")
    ).mean()
    if _repeats_few_values(cells) or (repeated >= 0.75 and spaces < 3):
        return "category"
    if spaces >= 0.5 and _shares_words(sample):
        return "text"
    return "category" if repeated >= 0.25 else IDENTIFIER


def _repeats_few_values(cells: Cells) -> bool:
    return len(cells.counts) <= min(_FEW_VALUES, cells.counts.sum() / 2)


def _shares_words(sample: pa.Array) -> bool:
    """Unlike "Customer 17", whose words are in every cell or in one."""
    texts = sample.to_pylist()
    counts = Counter(word for text in texts for word in set(WORD.findall(text.lower())))
    return any(1 < count < len(texts) for count in counts.values())
