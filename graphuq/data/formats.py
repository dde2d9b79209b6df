"""What a file's name says that it holds, and what to do where graphuq does not read that."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

from .text import inner_suffix

PARQUET = (".parquet", ".pq", ".parq")
ATTRIBUTED = (".graphml", ".gml")  # graphs whose attributes serve as columns
MATRIX_MARKET = ".mtx"
_WHOLE_GRAPHS = (".npz", ".mat", MATRIX_MARKET, *ATTRIBUTED)
_TABLES = (".csv", ".tsv", ".txt", ".edges", ".edgelist", *PARQUET)

# By their suffixes: what such a file is, and the remedy.
_UNREAD = {
    ".xlsx .xlsm .xls .ods .numbers": ("a spreadsheet", "Save each sheet as CSV UTF-8"),
    ".gexf .net .paj .dot .gv .gdf .xgmml .xml .gephi .cys": (
        "a graph in a format that graphuq does not read",
        "Export it as GraphML, or as a node table and an edge list in CSV",
    ),
    ".pt .pth .pkl .pickle .gpickle .joblib": (
        "a pickle, which could run code and is never opened",
        "If you trust it, load it in Python and pass the result to read_graph",
    ),
    ".json .jsonl .ndjson": (
        "JSON, which is read only as lists of feature ids, with --features",
        "Load it with pandas or NetworkX, and pass the result to read_graph",
    ),
    ".npy": ("a bare array, which is read only with --features", "Save a table as CSV or Parquet"),
    ".feather .arrow .orc .avro .h5 .hdf5 .sqlite .db .duckdb .rds .rdata .dta .sav": (
        "in a format that graphuq does not read",
        "Export it as CSV or Parquet",
    ),
    ".tar .tgz .7z .rar .zst": ("an archive", "Unpack it"),
}


def suffix_of(source: Any) -> str:
    """Of a path, before any that says it is compressed. Other sources have none."""
    return inner_suffix(Path(source)) if isinstance(source, str | os.PathLike) else ""


def is_whole_graph(source: Any) -> bool:
    return suffix_of(source) in _WHOLE_GRAPHS


def parts_of(folder: Path) -> list[Path]:
    """The files of a table in parts. Writers begin their own notes' names with _ or a point."""
    files = (file for file in sorted(folder.rglob("*")) if file.is_file())
    return [file for file in files if not any(part[0] in "_." for part in file.relative_to(folder).parts)]


def check_may_hold_labels(source: Any) -> None:
    if suffix_of(source) == MATRIX_MARKET:
        raise ValueError(f"{source} holds edges but no labels: give it with --edges, beside a node table")


def refuse_as_table(path: Path, what: str) -> None:
    _refuse_unread(path)
    if is_whole_graph(path):
        raise ValueError(f"it holds a whole graph, and no {what} table: give it alone")


def holds_parquet(folder: Path) -> bool:
    return any(file.suffix.lower() in PARQUET for file in (*folder.glob("part*"), *folder.glob("*=*/*")))


def check_is_archive(path: Path) -> None:
    """For a whole graph that no other reader takes. NumPy's archives may have any name."""
    if path.suffix.lower() == ".npz":
        return
    with suppress(BadZipFile, IsADirectoryError), ZipFile(path) as archive:
        if any(name.endswith(".npy") for name in archive.namelist()):
            return
    _refuse_unread(path)
    tables = "use --nodes and --edges (in Python, read_graph(nodes, edges))"
    if suffix_of(path) in _TABLES or path.is_dir():
        raise ValueError(f"it is a table, and no whole graph: {tables}")
    raise ValueError(
        f"a whole graph's file must end in one of {', '.join(_WHOLE_GRAPHS)}. For tables, {tables}"
    )


def _refuse_unread(path: Path) -> None:
    for suffixes, (cause, remedy) in _UNREAD.items():
        if suffix_of(path) in suffixes.split():
            raise ValueError(f"it is {cause}. {remedy}")
