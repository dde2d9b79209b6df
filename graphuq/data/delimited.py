"""Delimited text as people save it: find the separator and the first row, and leave the rest to pandas."""

import csv
import io
import re
from collections import Counter
from collections.abc import Callable, Container, Iterator
from typing import NamedTuple

import pandas as pd

from .limits import check_limit
from .names import key_of

TEXT = "string[pyarrow]"
IsHeader = Callable[[list[str]], bool]

_SAMPLE_ROWS = 50
_SEPARATORS = "\t;,|"  # on a tie the earlier wins, as commas may be decimal
# Plainly a comment is a mark with a space after it, or with no separator. `#hashtag,...` may well be a row.
_MARKED = r"^ *(?:(?P<plain>[#%]+(?:[ \t].*)?|#[^\n{separators}]*|```\w*)$|#)"
_QUOTED = r'(?:^|(?<=[\t;,| ]))"(?:[^"]|"")*+"'


class _Marked(NamedTuple):
    """A line that begins like a comment."""

    line: int
    text: str
    is_plain: bool


def parse(
    text: str, is_header: IsHeader, is_edge_list: bool, ids: Container[str] | None
) -> tuple[pd.DataFrame, str]:
    """The cells from the header on, as text, and the separator.

    The index counts lines from 1, taking a row that spans several as one. Blank rows are left out. Where no
    row near the top `is_header`, the table starts at the first that cannot be a title. The last column is
    spare. Spaces may separate too, and in an edge list the keys of the `ids` tell an edge from a comment.
    """
    text = _without_comments(text, is_header, is_edge_list, ids)
    separator, rows = _sample(text, is_edge_list)
    if not is_edge_list and not any(map(is_header, rows.values())):
        spaced = _sample(text, spaces_separate=True)
        first = next(iter(spaced[1].values()), [])
        if is_header(first) and all(len(cells) <= len(first) for cells in spaced[1].values()):
            separator, rows = spaced
    if not rows:
        raise ValueError("it has no rows")
    start = _start(rows, is_header)
    # One spare column: pandas lets a row that is too long pass if it happens to begin one of its chunks.
    width = max(len(cells) for line, cells in rows.items() if line >= start) + 1
    check_limit(width - 1, "columns")
    check_limit((width - 1) * text.count("\n"), "cells")

    frame = pd.read_csv(
        io.BytesIO(("\n" * (start - 1) + text.split("\n", start - 1)[-1]).encode()),
        sep=r"\s+" if separator == " " else separator,
        names=range(width),
        dtype=TEXT,
        na_filter=False,
        skip_blank_lines=False,
        skipinitialspace=True,
    )
    frame.index += 1
    blank = frame.index
    for column in frame:
        blank = blank[(frame[column].loc[blank].str.strip() == "").to_numpy(bool)]
        if blank.empty:
            break
    return frame.drop(blank), separator


def has_decimal_commas(text: str, separator: str) -> bool:
    """Spreadsheets separate by semicolons where they write 1,5. Elsewhere 1,234 could be either number."""
    number = r'(?:^|;)[ "]*[-+]?[0-9.]+,[0-9]+(?:[eE][-+]?[0-9]+)?[ "]*(?:;|$)'
    return separator == ";" and "," in text and re.search(number, text, re.MULTILINE) is not None


def _start(rows: dict[int, list[str]], is_header: IsHeader) -> int:
    headers = [line for line, cells in rows.items() if is_header(cells)]
    wide = [line for line, cells in rows.items() if sum(map(bool, cells)) > 1 or cells[0].isdigit()]
    return (headers or wide or list(rows))[0]


def _without_comments(text: str, is_header: IsHeader, is_edge_list: bool, ids: Container[str] | None) -> str:
    """Comments become blank lines. The rows that are in no doubt give the layout that decides the others."""
    separators = _SEPARATORS + " " * is_edge_list
    marked = list(_marked_lines(text, separators))
    if ids is not None:
        marked = [m for m in marked if not any(key_of(m.text.partition(s)[0]) in ids for s in separators)]
    if not marked:
        return text
    changes = {m.line: "" for m in marked if m.is_plain or ids is not None}
    if marked[0].line == 1 and marked[0].is_plain:  # perhaps a header, as `numpy.savetxt` writes one
        content = marked[0].text.lstrip("#% ")
        if len(names := re.split(r" *[\t;,|] *", content)) > 1 and is_header(names):
            changes[1] = content
    separator, rows = _sample(_with_lines(text, changes), is_edge_list)
    start = _start(rows, is_header) if rows else marked[-1].line + 1
    widths = Counter(map(len, rows.values()))

    def is_row(m: _Marked) -> bool:
        cells = _rows(m.text.replace("\t", " ") if separator == " " else m.text, separator).get(1, [])
        if not is_edge_list:
            fits = m.line > start and len(cells) == len(rows[start]) and not m.text.startswith("```")
            return fits or not m.is_plain
        if m.is_plain or (rows and len(cells) != widths.most_common(1)[0][0]):
            return False
        return ids is None or (m.line < start and is_header(cells))

    return _with_lines(text, {m.line: changes.get(m.line, "") for m in marked if not is_row(m)})


def _marked_lines(text: str, separators: str) -> Iterator[_Marked]:
    last = max(map(text.rfind, "#%`"))
    if last < 0 or not (re.match(" *[#%`]", text) or re.search("\n *[#%`]", text)):
        return
    end = text.find("\n", max(last, text.rfind('"'))) + 1 or len(text)  # most files have comments on top only
    head, line, counted = text[:end] + "\n", 1, 0
    pattern = f"(?P<quoted>{_QUOTED})|{_MARKED.format(separators=separators)}"
    for match in re.finditer(pattern, head, re.MULTILINE):
        if not match["quoted"]:  # the lines of a quoted cell may begin with anything
            line, counted = line + head.count("\n", counted, match.start()), match.start()
            yield _Marked(line, head[counted : head.index("\n", counted)].lstrip(), bool(match["plain"]))


def _with_lines(text: str, changes: dict[int, str]) -> str:
    lines = text.split("\n", max(changes, default=0))
    for line, content in changes.items():
        lines[line - 1] = content
    return "\n".join(lines)


def _sample(text: str, spaces_separate: bool) -> tuple[str, dict[int, list[str]]]:
    """The separator that cuts most of the first rows into equally many cells, and those rows by line."""
    head = text[: 2**23]
    samples = {separator: _rows(head, separator) for separator in _SEPARATORS}
    agreeing = {
        separator: max(Counter(len(cells) for cells in rows.values() if len(cells) > 1).values(), default=0)
        for separator, rows in samples.items()
    }
    best = max(_SEPARATORS, key=agreeing.__getitem__)
    if spaces_separate and 2 * agreeing[best] < len(spaced := _rows(head.replace("\t", " "), " ")):
        return " ", spaced
    best = best if agreeing[best] else ","
    return best, samples[best]


def _rows(text: str, separator: str) -> dict[int, list[str]]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    rows: dict[int, list[str]] = {}
    line = 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                rows[line] = cells
            line = reader.line_num + 1
            if len(rows) == _SAMPLE_ROWS:
                break
    except csv.Error:  # a cell too long for the csv module, as a wide row is under the wrong separator
        pass
    return rows
