"""Dates and times of day. pandas parses them, and the column as a whole says in which format."""

import datetime
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

from ...core.notices import warn
from .cells import Cells, Parsed, matches, share

_ISO, _PACKED = "ISO8601", "%Y%m%d"
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE = (  # unlike a version such as 11.1.12
    r"(?i)^(\w+,? )?(\d{1,4}[-/]\d\d?[-/]\d|\d\d\.\d\d\.\d\d|\d\d?\.\d\d?\.\d{4}|\d{4}\.\d\d\.\d|\d{4}-\d\d$|"
    rf"\d\d?/\d{{4}}$|\d\d?:\d\d|\d\d?[-/ ]?{_MONTH}[-/ ,.]*\d\d|{_MONTH}[- ,.]+\d)"
)
_CLOCK = r"\d+:\d\d(:\d\d(\.\d+)?)?"
_DURATION = rf"^(-?\d+ days?,?( \+?{_CLOCK})?|{_CLOCK}|(\d+ ?(d|h|hr|m|min|s|sec) ?)+)$"
_NO_TIME_OF_DAY = r"days?,? |^(2[5-9]|[3-9]\d|\d{3,}):|[a-z] ?\d"
_TIMES = ("%H:%M", "%H:%M:%S", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_DAYS = (
    *("%m/%d/%y", "%d/%m/%y", "%m/%d/%Y", "%d/%m/%Y", "%m-%d-%y", "%d-%m-%y", "%d.%m.%y"),
    *("%d-%b-%y", "%d %b %y", "%d%b%Y", "%b-%y", "%m/%Y", "%B %Y", "%b %Y"),
)
_LOGS = ("%a %b %d %H:%M:%S %z %Y", "%d/%b/%Y:%H:%M:%S %z")
# Those that pandas does not guess. Among formats that fit equally well, the earliest is taken.
_UNGUESSED = (*_DAYS, *_TIMES, *_LOGS, *(f"{day} {time}" for day in _DAYS[:9] for time in _TIMES))
_MOSTLY, _TRIED = 0.8, 64


def is_typed(cells: Cells) -> bool:
    return isinstance(cells.first, datetime.date | np.datetime64)


def holds_dates(cells: Cells) -> bool:
    if is_typed(cells):
        return True
    if share(cells.sample, _DATE_LIKE) < _MOSTLY:
        return False
    texts = _tidied(cells.sample).unique().to_pandas()
    return bool(_in_any(texts, _best_formats(texts, None)[0]).notna().mean() >= _MOSTLY)


def holds_durations(cells: Cells) -> bool:
    return share(cells.sample, _DURATION) >= _MOSTLY and share(cells.sample, _NO_TIME_OF_DAY) > 0


def parse_durations(cells: Cells) -> Parsed:
    """In seconds, where 3:25 is hours and minutes."""
    texts = pc.replace_substring_regex(cells.text, r"^\d+:\d\d$", r"\0:00").to_pandas()
    seconds = pd.to_timedelta(texts.where(matches(cells.text, _DURATION)), errors="coerce").dt.total_seconds()
    cells.warn_of(seconds.isna().to_numpy() & ~cells.is_blank, "a duration like the others")
    return Parsed(pa.array(seconds.astype(np.float32)))


def holds_packed_dates(values: np.ndarray) -> bool:
    """Whole numbers such as 20240131."""
    in_range = ((values > 19000000) & (values < 21000000)).all()
    return bool(in_range and _in(pd.Series(np.unique(values).astype(int).astype(str)), _PACKED).notna().all())


def parse_dates(cells: Cells) -> Parsed:
    """In UTC, to the second."""
    if cells.given.dtype.kind == "M":
        return Parsed(_as_seconds(pd.to_datetime(cells.given, utc=True)))
    distinct = _tidied(cells.text).dictionary_encode()
    texts, sample = distinct.dictionary.to_pandas(), _tidied(cells.sample).unique().to_pandas()
    readings = {form: _in_any(texts, form) for form in _best_formats(sample, cells.format)}
    form = max(readings, key=lambda own: readings[own].count())
    dates = _as_seconds(readings[form]).take(distinct.indices)
    cells.warn_of(np.asarray(dates.is_null()) & ~cells.is_blank, "a date like the others")
    for rival in readings.values():
        differs = np.asarray(rival.notna() & (rival != readings[form]))[np.asarray(distinct.indices)]
        if not _order(cells.format) and rival.count() == readings[form].count() and differs.any():
            row = int(differs.argmax())
            problem = f"{cells.about(row)}, and no cell tells days from months, so it is read as"
            remedy = "Dates written in that way leave no doubt"
            warn(f"{cells.table.error(problem, row)} {dates[row].as_py():%Y-%m-%d}. {remedy}")
            break
    return Parsed(dates, form)


def _best_formats(texts: pd.Series, earlier: str | None) -> list[str]:
    """Those that read the most of a few cells that are not ISO 8601. The earlier day-month order leads."""
    if (others := texts[_in(texts, _ISO).isna()]).empty:
        return [_ISO]
    some = others.iloc[:: 1 + len(others) // _TRIED]
    with warnings.catch_warnings(action="ignore"):  # that a cell does not fit `dayfirst`
        guessed = [guess_datetime_format(text, dayfirst=first) for first in (False, True) for text in some]
    # Nobody writes the year, the day and then the month, nor points after the month and then the day.
    forms = [
        form for form in guessed if form and not form.startswith(("%Y-", "%Y/%d", "%Y%", "%Y.%d", "%m.%d"))
    ]
    counts = {form: _in(some, form).count() for form in dict.fromkeys([earlier or _ISO, _ISO, *forms])}
    if max(counts.values()) < len(some) or earlier in _UNGUESSED:
        counts |= {form: _in(some, form).count() for form in _UNGUESSED}
    best = max(counts.values())
    fitting = [form for form, count in counts.items() if count == best] if best else [earlier or _ISO]
    return sorted(fitting, key=lambda form: bool(earlier) and _order(form) != _order(earlier))


def _order(form: str | None) -> str:
    """Whether the day or the month comes first, where both are numbers."""
    return form[:2] if form and form[:2] in ("%d", "%m") and "%d" in form and "%m" in form else ""


def _tidied(text: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(text, r"^(\d{8})\.0$| UTC$", r"\1")


def _in(texts: pd.Series, form: str) -> pd.Series:
    return pd.to_datetime(texts, format=form, errors="coerce", utc=True).dt.as_unit("s")


def _in_any(texts: pd.Series, form: str) -> pd.Series:
    """Or else as ISO 8601, or in the same format with no time, which spreadsheets leave off at midnight."""
    dates = _in(texts, form)
    for other in (_ISO, form.partition(" %H")[0].partition(" %I")[0]):
        if other != form and dates.isna().any():
            dates = dates.fillna(_in(texts[dates.isna()], other))
    return dates


def _as_seconds(dates: pd.Series) -> pa.Array:
    return pa.array(dates.dt.tz_localize(None).dt.as_unit("s"), pa.timestamp("s"))
