"""A table for the user, in which their own text stays text."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..core.files import check_writable, writing
from .names import Name

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r" *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)? *")


def check_table_path(path: Path, what: str = "predictions") -> None:
    check_writable(path)
    if path.suffix.lower() not in ("", ".csv", ".tsv", ".txt", ".parquet"):
        raise ValueError(f"cannot write {path}: {what} go in a .csv, .tsv or .parquet file")


def write_table(path: Path, frame: Any, texts: Sequence[str]) -> None:
    """A DataFrame whose columns `texts` hold the user's names. In Parquet, mixed types become text."""
    suffix = path.suffix.lower()
    with writing(path) as file:
        if suffix == ".parquet":
            mixed = [
                name for name in texts if frame[name].dtype == object and _is_mixed(frame[name].dropna())
            ]
            frame.assign(**{name: frame[name].map(str, na_action="ignore") for name in mixed}).to_parquet(
                file, index=False
            )
            return
        cells = {name: frame[name].astype(object).map(_cell, na_action="ignore") for name in texts}
        frame.assign(**cells).to_csv(
            file, index=False, sep="\t" if suffix == ".tsv" else ",", lineterminator="\r\n"
        )


def _is_mixed(names: Any) -> bool:
    """Or has an integer that Parquet has no type for."""
    return len(set(map(type, names))) > 1 or any(type(name) is int and abs(name) >= 2**63 for name in names)


def _cell(name: Name) -> str:
    text = str(name)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
