"""A saved dataset's folder: dataset.json, and the subfolder of .npy files that it names. Nothing is code.

Each save fills a new subfolder, so replacing dataset.json is the one step that changes the dataset, and it is
atomic. No file is ever rewritten, so whoever has the old ones mapped keeps them. dataset.json holds the
checksum of the subfolder's index, and the index those of the arrays.
"""

import contextlib
import fcntl
import json
import os
import re
import secrets
import shutil
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..files import check_parents, replacing
from ..pattern import lasting
from .features import sparse_features
from .mapping import map_array
from .names import as_name
from .stored_graph import graph_from_parts, graph_parts

__all__ = ["read_fields", "saved_files", "write_fields"]

FORMAT, VERSION = "graphuq-dataset", 1
_DESCRIPTION, _INDEX = "dataset.json", "index.json"
_CONTENTS = re.compile(r"contents-[0-9a-f]{16}")
_PER_NODE = ("y", "train_mask", "val_mask", "test_mask", "calibration_mask", "row_order")
_NAMES = ("ids", "class_names", "feature_names")
_SPARSE_X = ("x_offsets", "x_columns", "x_values")


def saved_files(folder: Path) -> list[Path]:
    """The dataset's own files, or none if `folder` holds no saved dataset."""
    description, files = folder / _DESCRIPTION, [file for part in _parts(folder) for file in part.iterdir()]
    return [description, *files] if files or _is_ours(description) else []


def write_fields(folder: Path, fields: Mapping[str, Any]) -> None:
    """Save the fields of a `Dataset`."""
    facts, tensors = graph_parts(fields["graph"])
    x = fields["x"].detach()
    if x.is_sparse_csr:
        tensors |= dict(zip(_SPARSE_X, (x.crow_indices(), x.col_indices(), x.values()), strict=True))
    else:
        tensors["x"] = x
    tensors |= {field: fields[field] for field in _PER_NODE if fields[field] is not None}
    index = {"graph": facts, "features": x.shape[1], "name": fields["name"], "reading": fields["reading"]}
    index |= {field: list(map(as_name, fields[field])) for field in _NAMES if fields[field] is not None}

    check_parents(folder)
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(
            f"cannot save a dataset as {folder}: it is saved as a folder, and that is a file"
        )
    folder = folder.resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with _locked(folder):
        _check_destination(folder)
        contents = folder / f"contents-{secrets.token_hex(8)}"
        try:
            checksum = _write_contents(contents, index, tensors)
            description = {"format": FORMAT, "version": VERSION, "contents": contents.name, "crc32": checksum}
            with replacing(folder / _DESCRIPTION) as draft:
                draft.write_text(json.dumps(description, indent=1) + "\n")
        finally:
            _remove_unnamed_contents(folder)


def read_fields(folder: Path) -> dict[str, Any]:
    """The fields of a `Dataset`, with its tensors mapped. One pass over the files checks them."""
    description = _read_description(folder / _DESCRIPTION)
    contents = folder / description["contents"]
    index = json.loads(_verified(contents / _INDEX, description.get("crc32")).read_bytes())
    try:
        with lasting():
            tensors = {}
            for name, checksum in index["crc32"].items():
                if not name.isidentifier():
                    raise ValueError(f"{_INDEX} names the array {name!r}")
                tensors[name] = torch.from_numpy(map_array(_verified(contents / f"{name}.npy", checksum)))
            graph = graph_from_parts(index["graph"], tensors)
            if (x := tensors.get("x")) is None:
                offsets, columns, values = (tensors[part] for part in _SPARSE_X)
                if not (offsets.dtype == columns.dtype and columns.dtype in (torch.int32, torch.int64)):
                    raise ValueError("x_offsets and x_columns must both be int32 or both int64")
                x = sparse_features(offsets, columns, values, (graph.num_nodes, index["features"]))
        fields = {"graph": graph, "x": x, "name": index["name"], "reading": index["reading"]}
    except KeyError as error:
        raise ValueError(f"{_INDEX} lacks {error}") from None
    fields |= {field: tensors.get(field) for field in _PER_NODE}
    return fields | {field: tuple(index[field]) for field in _NAMES if field in index}


def _parts(folder: Path) -> list[Path]:
    return [path for path in folder.glob("contents-*") if _CONTENTS.fullmatch(path.name) and path.is_dir()]


def _is_ours(description: Path) -> bool:
    return description.is_file() and FORMAT.encode() in description.read_bytes()


def _check_destination(folder: Path) -> None:
    """A dataset may replace a dataset, or what is left of a save that was killed, but nothing else."""
    others = {path for path in folder.iterdir() if not path.name.startswith(".")} - set(_parts(folder))
    if others and not _is_ours(folder / _DESCRIPTION):
        raise FileExistsError(
            f"cannot save a dataset as {folder}: it holds {min(others).name}, and is not a saved dataset"
        )


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Processes that save at once take turns, or each would clear the other's contents away."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _write_contents(contents: Path, index: dict[str, Any], tensors: dict[str, Tensor]) -> int:
    """Returns the index's checksum."""
    checksums = {}
    for name, tensor in tensors.items():
        with replacing(path := contents / f"{name}.npy") as draft, draft.open("wb") as file:
            np.save(file, tensor.detach().cpu().contiguous().numpy())
        checksums[name] = _checksum(path)
    with replacing(contents / _INDEX) as draft:
        draft.write_text(json.dumps(index | {"crc32": checksums}) + "\n")
    return _checksum(contents / _INDEX)


def _remove_unnamed_contents(folder: Path) -> None:
    """The old ones after a success, and the new ones after a failure."""
    description = (folder / _DESCRIPTION).read_bytes() if (folder / _DESCRIPTION).exists() else b""
    for part in _parts(folder):
        if part.name.encode() not in description:
            shutil.rmtree(part, ignore_errors=True)  # NFS keeps a file that is still mapped


def _read_description(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise ValueError(f"its {_DESCRIPTION} is missing, so saving it did not finish")
    try:
        description = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"{_DESCRIPTION} is damaged: {error}") from None
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise ValueError(f"{_DESCRIPTION} does not describe a graphuq dataset")
    if (version := description.get("version")) != VERSION:
        raise ValueError(
            f"its format version is {version!r}, and this graphuq reads only {VERSION}: upgrade it"
        )
    if not _CONTENTS.fullmatch(str(description.get("contents"))):
        raise ValueError(f"{_DESCRIPTION} is damaged: it names no contents")
    return description


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _verified(path: Path, checksum: Any) -> Path:
    if not path.is_file():
        raise ValueError(f"{path.parent.name}/{path.name} is missing")
    if _checksum(path) != checksum:
        raise ValueError(f"{path.parent.name}/{path.name} is truncated or damaged: its checksum differs")
    return path
