"""Numbers as people write them: 1234.5, 1,234.5, 1.234,5, $1,200, (3), 12%, 7 kg; and yes or no."""

import numbers
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from ...core.notices import warn
from .cells import Cells, Parsed, as_keys, matches, share

_PLAIN = r"(?i)^[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?$"
_WRITTEN = (
    r"^(?P<before>[-+−(]?)(?P<currency>[A-Z]{0,2}\p{Sc}|)\pZ?(?P<sign>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’\pZ]*\d)?(?:[eE][-+]?\d+)?)\pZ?(?P<unit>\p{Sc}|%|[\pL°][\pL/²³]*|)(?P<after>[-)]?)$"
)
# By whether the decimal mark is a comma. India groups the higher digits in twos.
_GROUPED = {
    False: r"^([1-9]\d{0,2}((,\d\d)*(,\d{3})+|(['’\pZ]\d{3})+)|\d*)(\.\d+)?([eE][-+]?\d+)?$",
    True: r"^([1-9]\d{0,2}([.'’\pZ]\d{3})+|\d*)(,\d+)?([eE][-+]?\d+)?$",
}
# These two say which columns go in `x`, which the fingerprints of saved models cover: they cannot change.
_NUMBER_LIKE = (
    r"(?i)^(true|false|[-+−(]?[$€£]?(\d{1,3}([.,'\pZ]\d{3})+([.,]\d+)?|\pN*[.,]?\pN+\.?)"
    r"(e[-+]?\d+)?\pZ?[-)%€]?)$"
)
_NO_NUMBER = r"(?i)^(|-|\?|#?n/?a|nan|null|none|[-+]?inf(inity)?)$"

_UNIT = r"\d\pZ?(?P<unit>%|[\pL°][\pL/²³]*)$"
_MULTIPLES = {"k": 1e3, "K": 1e3, "M": 1e6, "B": 1e9, "bn": 1e9}

YES, NO = ("yes", "y", "true", "t", "1"), ("no", "n", "false", "f", "0")


def looks_numeric(cells: Cells) -> bool:
    """Whether at least half of the values do, so that a stray cell is refused and not overlooked."""
    if cells.given.dtype.kind in "biuf":
        return cells.first is not None
    if not isinstance(cells.first, str | numbers.Number | np.generic) or isinstance(cells.first, bytes):
        return False
    if _cast(cells.text) is not None:
        return True
    present = len(cells.text) - matches(cells.text, _NO_NUMBER).sum()
    return bool(present and 2 * matches(cells.text, _NUMBER_LIKE).sum() >= present)


def values_of(cells: Cells) -> np.ndarray:
    """float64, or NaN for no number. The table's decimal mark holds unless the other fits more cells."""
    if cells.given.dtype.kind in "biuf":
        return cells.given.to_numpy(np.float64, na_value=np.nan)
    usual = _parse(cells.text, cells.table.decimal_commas)
    if not np.isnan(usual).any() or not (np.isnan(usual) & ~cells.is_blank).any():
        return usual
    other = _parse(cells.text, not cells.table.decimal_commas)
    return other if np.isnan(other).sum() < np.isnan(usual).sum() else usual


def strays(cells: Cells, values: np.ndarray) -> np.ndarray:
    """The cells that are neither blank nor a finite float32."""
    unfit = ~(np.abs(values) <= np.finfo(np.float32).max)
    return unfit & ~cells.is_blank if unfit.any() else unfit


def read_numbers(cells: Cells, remedy: str = "", blanks: bool = True) -> np.ndarray:
    """float32, and NaN for any blanks."""
    values = values_of(cells)
    if len(rows := np.flatnonzero(strays(cells, values) | (np.isnan(values) & (not blanks)))):
        form = "1234,5, as this file has decimal commas" if cells.table.decimal_commas else "1234.5"
        problem = (
            f"{cells.about(rows[0])}, but must be a finite float32 number such as {form}, in the others' "
            f"unit{remedy}"
        )
        raise cells.table.error(problem, rows[0])
    return values.astype(np.float32)


def unit_of(cells: Cells) -> str:
    """As typed, or empty. It warns where an earlier reading had another."""
    is_typed = cells.given.dtype.kind in "biuf"
    found = [] if is_typed else pc.extract_regex(cells.sample, _UNIT).drop_null().field("unit").to_pylist()
    unit = next((own for own in found if own not in _MULTIPLES), "")
    if cells.format is not None and unit != cells.format and not cells.is_blank.all():
        now, then = (repr(own) if own else "no unit" for own in (unit, cells.format))
        warn(f"{cells.table.origin}: column {cells.name!r} has {now}, but had {then}, and is not converted")
    return unit


def parse_numbers(cells: Cells) -> Parsed:
    return Parsed(pa.array(read_numbers(cells), from_pandas=True))


def parse_answers(cells: Cells) -> Parsed:
    """1 for yes and 0 for no."""
    keys = as_keys(cells.text)
    is_yes, is_no = (np.asarray(pc.is_in(keys, pa.array(words, keys.type))) for words in (YES, NO))
    cells.warn_of(~(is_yes | is_no | cells.is_blank), "yes or no")
    return Parsed(pa.array(is_yes.astype(np.float32), mask=~(is_yes | is_no)))


def has_decimal_commas(columns: Iterable[Cells], presumed: bool) -> bool:
    """A column such as 1,200 could be either number. Those that could not decide for the table."""
    written = [cells for cells in columns if cells.given.dtype.kind not in "biuf" and looks_numeric(cells)]
    if not presumed and not any(pc.any(pc.match_substring(cells.text, ",")).as_py() for cells in written):
        return False
    votes, doubtful = set[bool](), list[Cells]()
    for cells in written:
        point, comma = (_parse(cells.sample, mark) for mark in (False, True))
        if lead := np.isnan(point).sum() - np.isnan(comma).sum():
            votes.add(bool(lead > 0))
        elif not np.array_equal(point, comma, equal_nan=True):
            doubtful.append(cells)
    decided = next(iter(votes)) if len(votes) == 1 else presumed
    if decided and (doubtful or not presumed) and not (presumed and votes):
        cells = next(own for own in (*doubtful, *written) if share(own.sample, "[.,]"))
        row = int(matches(cells.text, "[.,]").argmax())
        problem = f"{cells.about(row)}, and a comma is taken for the table's decimal mark"
        warn(f"{cells.table.error(problem, row)}. If commas mark thousands or lists, write them otherwise")
    return decided


def holds_fractions(cells: Cells) -> bool:
    values = values_of(cells)
    return bool((np.modf(values[np.isfinite(values)])[0] != 0).any())


def _cast(text: pa.Array) -> np.ndarray | None:
    """The usual case, and quicker than any pattern."""
    with suppress(pa.ArrowInvalid):
        text[:100].cast(pa.float64())  # since Arrow words a complaint for every cell that fails
        return np.asarray(text.cast(pa.float64()))
    return None


def _parse(text: pa.Array, decimal_commas: bool) -> np.ndarray:
    plain = pc.replace_substring(pc.replace_substring(text, ".", "?"), ",", ".") if decimal_commas else text
    if (values := _cast(plain)) is not None:
        return values
    for word, digit in (("true", "1"), ("false", "0")):
        plain = pc.replace_substring_regex(plain, f"(?i)^{word}$", digit)
    is_plain = matches(plain, _PLAIN)
    values = np.full(len(text), np.nan)
    values[is_plain] = plain.filter(is_plain).cast(pa.float64())
    written = text.filter(~is_plain).dictionary_encode()
    numbers, units = _parse_written(written.dictionary, decimal_commas)
    codes = np.asarray(written.indices)
    values[~is_plain] = numbers[codes]
    if (units != "").any():
        every_unit = np.full(len(text), "", object)
        every_unit[~is_plain] = units[codes]
        values[_in_another_unit(pd.Series(every_unit).where(np.abs(values) > 0))] = np.nan
    return values


def _parse_written(text: pa.Array, decimal_commas: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each number, or NaN, and its unit."""
    match = pc.extract_regex(text, _WRITTEN)
    before, currency, sign, digits, unit, after = (pc.fill_null(part, "") for part in match.flatten())
    is_number = matches(digits, _GROUPED[decimal_commas]) & matches(digits, r"\d")
    is_number &= matches(before, r"\(") == matches(after, r"\)")
    digits = pc.replace_substring_regex(digits, r"[.'’\pZ]" if decimal_commas else r"[,'’\pZ]", "")
    values = np.full(len(text), np.nan)
    values[is_number] = pc.replace_substring(digits, ",", ".").filter(is_number).cast(pa.float64())
    values[matches(before, "[-−(]") | matches(sign, "-") | matches(after, "-")] *= -1
    values[matches(unit, "%")] /= 100
    values[matches(unit, "^[AC-JLN-Z]$")] = np.nan  # 3G and 110C are codes
    factors = unit.to_pandas().map(_MULTIPLES).to_numpy(np.float64, na_value=np.nan)
    unit = pc.if_else(np.isnan(factors), unit, "")
    units = pc.binary_join_element_wise(currency, unit, pa.scalar("", unit.type))
    return values * np.nan_to_num(factors, nan=1), np.where(np.isnan(values), "", np.asarray(units))


def _in_another_unit(units: pd.Series) -> np.ndarray:
    """Than the commonest. A currency may be left off, but 500 beside 5 kg is in doubt. Zeros need none."""
    named = units[units != ""].dropna()
    if matches(pa.array(named.unique(), pa.string()), r"\p{Sc}$").all():
        units = units.where(units != "")
    return (units.notna() & (units != units.mode().iloc[0])).to_numpy() if len(named) else np.zeros(0, int)
