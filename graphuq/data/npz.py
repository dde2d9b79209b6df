"""Graphs in NumPy archives, in the layouts of `shchur/gnn-benchmark`, PPNP and `heterophilous-graphs`.

Only the arrays named here are opened. Others, such as the pickled metadata in the publishers' files, are
never touched.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO
from zipfile import ZipFile, is_zipfile

import numpy as np
import scipy
import torch
from numpy.lib import format as npy
from torch import Tensor

from .dataset import as_labels, as_masks
from .ignored import warn_of_stored_weights
from .limits import check_limit, check_size, check_unpacked
from .names import Name
from .source import Contents, Masks, adjacency_of, checked_csr, reading

# How a CSR matrix's arrays are named: adj_data, adj_matrix.data and so on.
_CSR_SPELLINGS = ("_", "_matrix.", "_matrix_")
_CSR_PARTS = ("data", "indices", "indptr")
_ENTRIES_AT_ONCE = 1 << 22
_MOST_STRETCHES = 2  # since to seek one is to unpack all before it


def _header(member: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    is_old = npy.read_magic(member) == (1, 0)
    return (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(member)


class _Archive:
    """The plain arrays of an open .npz file."""

    def __init__(self, members: ZipFile, any_size: bool) -> None:
        self.members, self.any_size = members, any_size
        self.keys = [name.removesuffix(".npy") for name in members.namelist() if name.endswith(".npy")]

    def header(self, key: str) -> tuple[tuple[int, ...], np.dtype]:
        """The shape and type, which are quick to read whatever the array's size."""
        if key not in self.keys:
            raise ValueError(f"it has no array named {key}")
        with self.members.open(f"{key}.npy") as member:
            shape, _, dtype = _header(member)
        return shape, dtype

    def check_fits(self, key: str) -> None:
        shape, dtype = self.header(key)
        if not self.any_size:
            check_limit(math.prod(shape), "matrix entries")
        check_unpacked(math.prod(shape) * dtype.itemsize, self.members.getinfo(f"{key}.npy").compress_size)

    def _array(self, key: str) -> np.ndarray:
        self.check_fits(key)
        with self.members.open(f"{key}.npy") as member:
            array = npy.read_array(member, allow_pickle=False)
        return array.astype(array.dtype.newbyteorder("="), copy=False)

    def __getitem__(self, key: str) -> np.ndarray:
        if (dtype := self.header(key)[1]).kind not in "biuf":
            raise ValueError(f"{key} must hold real numbers, not {dtype}")
        return self._array(key)

    def rows(self, key: str, transposed: bool) -> Iterator[np.ndarray]:
        """Blocks of a matrix's rows, or of its columns as rows."""
        self.check_fits(key)
        with ExitStack() as stack:
            member = stack.enter_context(self.members.open(f"{key}.npy"))
            shape, by_column, dtype = _header(member)
            if dtype.kind not in "biuf":
                raise ValueError(f"{key} must hold real numbers, not {dtype}")
            count, width = shape[::-1] if transposed else shape
            start, streams = member.tell(), [member]
            if by_column != transposed:  # each column is a stretch of the file, read beside the others
                if width > _MOST_STRETCHES:
                    yield self[key].T if transposed else self[key]
                    return
                for column in range(1, width):
                    streams.append(stack.enter_context(self.members.open(f"{key}.npy")))
                    streams[-1].seek(start + column * count * dtype.itemsize)
            step = max(1, _ENTRIES_AT_ONCE // max(width, 1))
            for rows in (min(step, count - done) for done in range(0, count, step)):
                size = rows * width // len(streams) * dtype.itemsize
                parts = [stream.read(size) for stream in streams]
                if any(len(part) < size for part in parts):
                    raise ValueError(f"{key} is cut short")
                yield np.column_stack([np.frombuffer(part, dtype).reshape(rows, -1) for part in parts])

    def names(self, key: str) -> tuple[Name, ...] | None:
        """None unless they are a plain list of text or numbers."""
        if key not in self.keys:
            return None
        shape, dtype = self.header(key)
        if len(shape) != 1 or dtype.kind not in "USbiuf":
            return None
        names = (name.decode() if dtype.kind == "S" else name for name in self._array(key).tolist())
        if "adj_matrix.data" not in self.keys:
            return tuple(names)
        # Cora-ML's keep the ends of the lines that they were read from.
        return tuple(name.rstrip("\r\n") if isinstance(name, str) else name for name in names)

    def csr(self, prefix: str) -> scipy.sparse.csr_array:
        stem = max(
            (prefix + spelling for spelling in _CSR_SPELLINGS),
            key=lambda stem: sum(stem + part in self.keys for part in _CSR_PARTS),
        )
        shape = tuple(self[f"{stem}shape"].ravel().tolist())
        for size in shape:
            check_size(size, f"rows or columns in {stem}shape")
        values, columns, offsets = (self[stem + part] for part in _CSR_PARTS)
        return checked_csr(values, columns, offsets, shape, f"the {prefix} matrix")


@contextmanager
def open_archive(path: Path, any_size: bool = False) -> Iterator[_Archive]:
    """With `any_size`, an array is limited only by the bytes that stand behind it."""
    if not is_zipfile(path):
        raise ValueError("it is truncated or is not an .npz archive")
    with ZipFile(path) as members:
        yield _Archive(members, any_size)


def read_npz(path: Path) -> Contents:
    """Read either layout, with the file's splits if it has any."""
    with reading(path), open_archive(path) as archive:
        if "edges" in archive.keys:
            labels_key, dense_key, read_edges = "node_labels", "node_features", _edge_list
        elif any(key.startswith("adj_") for key in archive.keys):
            labels_key, dense_key, read_edges = "labels", "attr_matrix", _edge_matrix
        else:
            raise ValueError(
                "expected the arrays edges, node_features and node_labels, or adj_*, attr_* and labels, "
                f"but it has {', '.join(archive.keys) or 'none'}"
            )
        num_nodes, *_ = archive.header(labels_key)[0] or (0,)
        check_size(num_nodes, f"nodes in {labels_key}")

        labels = as_labels(torch.from_numpy(archive[labels_key]), num_nodes, labels_key)
        adjacency = adjacency_of(*read_edges(archive, num_nodes), num_nodes)
        is_sparse = dense_key == "attr_matrix" and dense_key not in archive.keys
        features = archive.csr("attr") if is_sparse else archive[dense_key]
        if features.ndim != 2 or features.shape[0] != num_nodes:
            raise ValueError(f"it has {num_nodes:,} labels but features of shape {list(features.shape)}")
        labels, class_names = _without_gaps(labels, archive.names("class_names"))
        masks = _masks(archive, num_nodes)
        return Contents(adjacency, features, labels, masks, archive.names("node_names"), class_names)


def _without_gaps(labels: Tensor, names: tuple[Name, ...] | None) -> tuple[Tensor, tuple[Name, ...] | None]:
    """Labels such as 1 to K are numbered from 0, and keep their values as names if the file has none."""
    labelled = labels >= 0
    present, numbers = labels[labelled].unique(return_inverse=True)
    classes = present.tolist()
    if classes == list(range(len(classes))):
        return labels, names
    if names is not None and len(names) <= classes[-1]:
        raise ValueError(f"class_names has {len(names)} names, but the labels reach {classes[-1]}, from 0")
    kept = classes if names is None else [names[label] for label in classes]
    return labels.masked_scatter(labelled, numbers), tuple(kept)


def _edge_list(archive: _Archive, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    edges = archive["edges"]
    if edges.ndim != 2 or edges.shape[1] != 2 or edges.dtype.kind not in "iu":
        raise ValueError(f"edges must be integers of shape [edges, 2], not {edges.dtype} {list(edges.shape)}")
    return edges[:, 0], edges[:, 1]


def _edge_matrix(archive: _Archive, num_nodes: int) -> tuple[np.ndarray, np.ndarray]:
    matrix = archive.csr("adj")
    if matrix.shape != (num_nodes, num_nodes):
        raise ValueError(f"it has {num_nodes:,} labels but an adjacency matrix of shape {list(matrix.shape)}")
    warn_of_stored_weights("adj", matrix.data[matrix.data != 0])
    return matrix.nonzero()


def _masks(archive: _Archive, num_nodes: int) -> Masks:
    train, val, test = (
        as_masks(torch.from_numpy(archive[key]), num_nodes, key) if key in archive.keys else None
        for key in ("train_masks", "val_masks", "test_masks")
    )
    return train, val, test
