"""A table for the user, in which their own text stays text."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from ..core.files import check_writable, writing
from ..core.ranks import Ranks
from .names import Name

_FORMULA = re.compile(r"[\t\r\n]|\s*[=+\-@＝＋－＠]")
_WITH_BLANKS = {"i": "Int64", "u": "UInt64", "b": "boolean"}
_NUMBER = re.compile(r" *[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)? *")


def check_table_path(path: Path, what: str = "predictions") -> None:
    check_writable(path)
    if path.suffix.lower() not in ("", ".csv", ".tsv", ".txt", ".parquet"):
        raise ValueError(f"cannot write {path}: {what} go in a .csv, .tsv or .parquet file")


def checked_part(folder: Path, ranks: Ranks) -> Path:
    """This rank's file, once it is sure that every rank may write its own."""
    part = folder / f"part-{ranks.rank:05}-of-{ranks.size:05}.parquet"

    def check() -> None:
        if folder.suffix.lower() in (".csv", ".tsv", ".txt") or (folder.exists() and not folder.is_dir()):
            raise ValueError(f"cannot write {folder}: each rank writes a Parquet part, so name a folder")
        check_writable(part)

    ranks.from_each(check)
    return part


def write_part(folder: Path, ranks: Ranks, frames: Iterable[Any], texts: Sequence[str]) -> None:
    """No earlier part is replaced until every rank has written its own, and all are there on return."""
    part = checked_part(folder, ranks)
    with contextlib.ExitStack() as draft:
        ranks.from_each(lambda: _write_frames(draft.enter_context(writing(part)), ".parquet", frames, texts))
        ranks.from_each(draft.close)
    ranks.from_each(lambda: _remove_other_parts(part))


def _remove_other_parts(part: Path) -> None:
    """Those of another number of ranks, which a reader of the folder would take too."""
    for other in part.parent.glob("part-?????-of-?????.parquet"):
        if other.name.partition("-of-")[2] != part.name.partition("-of-")[2]:
            other.unlink(missing_ok=True)


def of_one_type(names: Sequence[Name], ranks: Ranks) -> Sequence[Name]:
    """As text if the ranks' types differ, since the parts of a table must agree."""
    is_mixed = len(set(ranks.gathered(str(column_of(names).dtype)))) > 1
    return tuple(map(str, names)) if is_mixed else names


def column_of(names: Sequence[Name], has_blanks: bool = False) -> Any:
    """A pandas array of the names' one type, or else of objects."""
    import pandas as pd

    column, types = pd.Series(names, dtype=object), set(map(type, names)) or {int}
    if len(types) > 1:
        return column.array
    column = column.infer_objects() if len(column) else column.astype("int64")
    return (
        column.astype(_WITH_BLANKS.get(column.dtype.kind, column.dtype)).array if has_blanks else column.array
    )


def write_table(path: Path, frames: Iterable[Any], texts: Sequence[str]) -> None:
    """DataFrames, one below the other, whose columns `texts` hold the user's names."""
    with writing(path) as file:
        _write_frames(file, path.suffix.lower(), frames, texts)


def _write_frames(file: BinaryIO, suffix: str, frames: Iterable[Any], texts: Sequence[str]) -> None:
    import pyarrow
    import pyarrow.parquet

    with contextlib.ExitStack() as stack:
        for index, frame in enumerate(frames):
            if suffix != ".parquet":
                cells = {name: frame[name].astype(object).map(_cell, na_action="ignore") for name in texts}
                layout = {"sep": "\t" if suffix == ".tsv" else ",", "lineterminator": "\r\n"}
                frame.assign(**cells).to_csv(file, index=False, header=not index, **layout)
                continue
            mixed = (name for name in texts if frame[name].dtype == object)  # Parquet holds them as text
            frame = frame.assign(
                **{name: frame[name].map(str, na_action="ignore").astype("string") for name in mixed}
            )
            table = pyarrow.Table.from_pandas(frame, preserve_index=False)
            if not index:
                writer = stack.enter_context(pyarrow.parquet.ParquetWriter(file, table.schema))
            writer.write_table(table)
    file.flush()


def _cell(name: Name) -> str:
    text = str(name)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
