"""A saved dataset's folder: dataset.json, and a subfolder of .npy files with an index. Nothing is code."""

import contextlib
import functools
import hashlib
import json
import re
import secrets
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.storage import CheckedFile, Checksums, FolderFormat, Format, Stored
from ..graph.pattern import lasting
from .features import sparse_features
from .mapping import map_saved_array
from .names import as_name
from .stored_graph import graph_from_parts, graph_parts

_INDEX, _COLUMNS = "index.json", "columns.arrow"
_CONTENTS = re.compile(r"contents-[0-9a-f]{16}")
PER_NODE = ("y", "train_mask", "val_mask", "test_mask", "calibration_mask", "row_order")
_NAMES = ("ids", "class_names", "feature_names")
_FACTS = ("name", "reading", "drawn_validation")
SPARSE_X = ("x_offsets", "x_columns", "x_values")


def _list_version_1(folder: Path, manifest: dict[str, Any]) -> dict[str, Checksums]:
    """Each file is one chunk. The manifest holds the index's checksum, and the index those of the arrays."""
    if not _CONTENTS.fullmatch(contents := manifest["contents"]):
        raise KeyError("contents")

    def entry(name: str, crc32: Any) -> tuple[str, Checksums]:
        size = max(1, (folder / contents / name).stat().st_size)  # an empty file has the wrong size
        return f"{contents}/{name}", Checksums(size, size, f"{int(crc32):08x}")

    name, checksums = entry(_INDEX, manifest["crc32"])
    with (folder / name).open("rb") as file:
        arrays = json.loads(CheckedFile(folder / name, file, checksums).read())["crc32"]
    return {name: checksums} | dict(entry(f"{array}.npy", crc32) for array, crc32 in arrays.items())


_FOLDER = FolderFormat(Format("dataset", 2), _CONTENTS, _list_version_1, joins_other_files=False)


class SavedDataset:
    """One save's files, open. Only what is asked for is read and verified, and tensors outlast the files."""

    def __init__(self, stored: Stored):
        self._files = {file.path.name: file for file in stored.files.values()}
        self.contents = hashlib.sha256(str([own.checksums for own in self._files.values()]).encode()).digest()
        self.arrays = [name.removesuffix(".npy") for name in self._files if name.endswith(".npy")]

    def index(self) -> dict[str, Any]:
        return json.loads(self._files[_INDEX].read())

    def columns(self) -> Any:
        if _COLUMNS not in self._files:
            return None
        import pyarrow

        table = pyarrow.ipc.open_stream(self._files[_COLUMNS].read()).read_all()
        table.validate(full=True)  # or Arrow's kernels would follow any offsets
        return table

    def tensor(self, name: str, start: int | None = None, stop: int | None = None) -> Tensor:
        """Rows `start:stop` of an array, mapped. Their bytes are verified, but not what they mean."""
        file, is_whole = self._files[f"{name}.npy"], start is None and stop is None
        file.verify(0, None if is_whole else 1)  # the first chunk holds the header
        array = map_saved_array(file.file)
        if not is_whole:
            start, stop, _ = slice(start, stop).indices(len(array))
            first = file.file.tell() + start * array.strides[0]
            array = array[start:stop]
            file.verify(first, first + array.nbytes)
        return torch.from_numpy(array)


@contextlib.contextmanager
def open_saved(folder: Path) -> Iterator[SavedDataset]:
    with _FOLDER.open(folder) as stored:
        yield SavedDataset(stored)


def is_saved(folder: Path) -> bool:
    """Whether it holds a saved dataset, or what is left of one."""
    return bool(_FOLDER.parts(folder)) or _FOLDER.has_manifest(folder)


def check_destination(folder: Path) -> None:
    _FOLDER.check_destination(folder)


def saved_files(folder: Path) -> list[Path]:
    """The dataset's own files, or none if `folder` holds no saved dataset."""
    if not is_saved(folder):
        return []
    files = [folder / _FOLDER.manifest_name]
    for part in _FOLDER.parts(folder):
        with contextlib.suppress(FileNotFoundError):  # a save has just removed it
            files += part.iterdir()
    return files


def stored_parts(fields: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    """The index and the arrays, for the fields of a `Dataset`."""
    facts, tensors = graph_parts(fields["graph"])
    x = fields["x"].detach()
    if x.is_sparse_csr:
        tensors |= dict(zip(SPARSE_X, (x.crow_indices(), x.col_indices(), x.values()), strict=True))
    else:
        tensors["x"] = x
    tensors |= {field: fields[field] for field in PER_NODE if fields[field] is not None}
    index = {"graph": facts, "features": x.shape[1], **{field: fields.get(field) for field in _FACTS}}
    return index | {
        field: list(map(as_name, fields[field])) for field in _NAMES if fields[field] is not None
    }, tensors


def write_fields(folder: Path, fields: Mapping[str, Any]) -> None:
    """Save the fields of a `Dataset`."""
    index, tensors = stored_parts(fields)
    contents, text = f"contents-{secrets.token_hex(8)}", f"{json.dumps(index)}\n".encode()
    writers: dict[str, Any] = {f"{contents}/{_INDEX}": lambda file: file.write(text)}
    for name, tensor in tensors.items():
        writers[f"{contents}/{name}.npy"] = functools.partial(_write_array, tensor)
    if fields.get("columns") is not None:
        writers[f"{contents}/{_COLUMNS}"] = functools.partial(_write_columns, fields["columns"])
    _FOLDER.save(folder, {"contents": contents}, writers)


def _write_array(tensor: Tensor, file: Any) -> None:
    np.save(file, tensor.detach().cpu().contiguous().numpy(), allow_pickle=False)


def _write_columns(table: Any, file: Any) -> None:
    import pyarrow

    with pyarrow.ipc.new_stream(buffer := pyarrow.BufferOutputStream(), table.schema) as stream:
        stream.write_table(table)
    file.write(buffer.getvalue())


def read_fields(folder: Path) -> dict[str, Any]:
    """The fields of a `Dataset`, with its tensors mapped. One pass over the files checks them."""
    try:
        with open_saved(folder) as saved, lasting():
            index, tensors = saved.index(), {name: saved.tensor(name) for name in saved.arrays}
            graph, columns = graph_from_parts(index["graph"], tensors), saved.columns()
            if (x := tensors.get("x")) is None:
                offsets, indices, values = (tensors[part] for part in SPARSE_X)
                if not (offsets.dtype == indices.dtype and indices.dtype in (torch.int32, torch.int64)):
                    raise ValueError("x_offsets and x_columns must both be int32 or both int64")
                x = sparse_features(offsets, indices, values, (graph.num_nodes, index["features"]))
        facts = {"drawn_validation": None} | index  # earlier saves lack it
        fields = {"graph": graph, "x": x, "columns": columns, **{field: facts[field] for field in _FACTS}}
    except KeyError as error:
        raise ValueError(f"it is damaged: it lacks {error}") from None
    fields |= {field: tensors.get(field) for field in PER_NODE}
    return fields | {field: tuple(index[field]) for field in _NAMES if field in index}
