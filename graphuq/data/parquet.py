"""Parquet: one file, or a folder of parts as Spark, Hive, Dask and DuckDB write it."""

from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from .formats import PARQUET, parts_of
from .limits import check_limit, check_unpacked


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in PARQUET or path.is_dir()


def read_parquet(path: Path) -> pd.DataFrame:
    """A subfolder called like label=cat gives its rows that column, as text."""
    files = parts_of(path) if path.is_dir() else [path]
    if not files:
        raise ValueError("the folder holds no Parquet file")
    if path.is_dir() and (path / "_delta_log").exists():
        raise ValueError("it is a Delta table, whose files may hold deleted rows: export it as plain Parquet")
    if others := [file for file in files if file.suffix.lower() not in ("", *PARQUET)]:
        raise ValueError(
            f"a folder must hold Parquet files alone, but it has {others[0].name}: name each table instead"
        )
    cells = unpacked = 0
    for layout in map(pyarrow.parquet.read_metadata, files):
        check_limit(layout.num_columns, "columns")
        for group in map(layout.row_group, range(layout.num_row_groups)):
            cells += sum(group.column(column).num_values for column in range(layout.num_columns))
            unpacked += group.total_byte_size
    check_limit(cells, "cells")
    check_unpacked(unpacked, sum(file.stat().st_size for file in files))
    parts = [_read_part(file, file.parent.relative_to(path).parts if path.is_dir() else ()) for file in files]
    return pa.concat_tables(parts, promote_options="permissive").to_pandas(integer_object_nulls=True)


def _read_part(path: Path, subfolders: tuple[str, ...]) -> pa.Table:
    with path.open("rb") as file:
        schema = pyarrow.parquet.read_metadata(file).schema
        # As dictionaries, a long text that many rows repeat is held once. Spark's times overflow nanoseconds.
        columns = [column.path for column in schema]
        table = pyarrow.parquet.ParquetFile(
            file, read_dictionary=columns, coerce_int96_timestamp_unit="us"
        ).read()
    for name, equals, value in (unquote(folder).partition("=") for folder in subfolders):
        if equals and name not in table.column_names:
            cell = pa.scalar(None if value == "__HIVE_DEFAULT_PARTITION__" else value, pa.string())
            table = table.append_column(name, pa.repeat(cell, len(table)))
    return table
