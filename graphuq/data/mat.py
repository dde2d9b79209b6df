"""Graphs in MATLAB files: an adjacency matrix, labels and perhaps features."""

from __future__ import annotations

import math
import pickle
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import torch

from .dataset import UNLABELLED, as_labels
from .ignored import warn_of_stored_weights
from .limits import check_limit, check_size, check_unpacked
from .names import Name, listing
from .source import Contents, adjacency_of, checked_sparse, reading

_USUAL = {
    "edges": ("network", "net", "adjacency", "adj", "a", "w"),
    "features": ("attributes", "attribute", "attrb", "features", "feature", "fea", "x"),
    "labels": ("label", "labels", "group", "gnd", "y"),
}
_LOAD = """
import pickle, sys, scipy.io
with open(sys.argv[1], "rb") as file:
    pickle.dump(scipy.io.loadmat(file, variable_names=sys.argv[2:]), sys.stdout.buffer)
"""


def read_mat(path: Path, keys: Mapping[str, str] | None) -> Contents:
    with reading(path), path.open("rb") as file:
        if scipy.io.matlab.matfile_version(file)[0] == 2:
            raise ValueError("it is a v7.3 file, which is HDF5. In MATLAB, save it again with the option -v7")
        variables = {name: (shape, kind) for name, shape, kind in scipy.io.whosmat(file)}
        names = _choose(list(variables), keys or {})
        for name in names.values():
            _check_header(name, *variables[name], path.stat().st_size)
        loaded = _load(path, list(names.values()))
        matrices = {role: _checked(loaded[name], name) for role, name in names.items()}

        count, width = matrices["edges"].shape
        if count != width:
            raise ValueError(f"{names['edges']} must be a square adjacency matrix, not {count:,} × {width:,}")
        features = matrices.get("features")
        if features is not None and features.shape[0] != count:
            raise ValueError(f"it has {count:,} nodes but {features.shape[0]:,} rows in {names['features']}")
        labels, class_names = _labels(matrices["labels"], count, names["labels"])
        edges = scipy.sparse.coo_array(matrices["edges"])
        warn_of_stored_weights(names["edges"], edges.data[edges.data != 0])
        sources, targets = edges.nonzero()
        return Contents(adjacency_of(sources, targets, count), features, labels, class_names=class_names)


def _load(path: Path, names: list[str]) -> dict[str, Any]:
    """In a process of its own, because one damaged byte can crash SciPy's reader."""
    child = subprocess.run([sys.executable, "-P", "-c", _LOAD, path, *names], capture_output=True)
    if child.returncode:
        cause = child.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise ValueError(f"it is damaged ({cause or 'SciPy crashed on it'})")
    return pickle.loads(child.stdout)  # written by the lines above, not taken from the file


def _choose(variables: list[str], keys: Mapping[str, str]) -> dict[str, str]:
    if unknown := set(keys) - set(_USUAL):
        raise ValueError(f"keys may name {listing(_USUAL)}, not {listing(unknown)}")
    names = {}
    for role, usual in _USUAL.items():
        found = [
            name for name in variables if (name == keys[role] if role in keys else name.lower() in usual)
        ]
        if len(found) == 1:
            names[role] = found[0]
        elif found or role in keys or role != "features":
            raise ValueError(
                f"say with keys which variable holds the {role}: one of {listing(found or variables)}"
            )
    return names


def _check_header(name: str, shape: tuple[int, ...], kind: str, file_size: int) -> None:
    if len(shape) != 2 or kind in ("cell", "struct", "object", "char", "function", "opaque", "unknown"):
        raise ValueError(f"{name} must be a matrix of numbers, not {kind} of shape {list(shape)}")
    for size in shape:
        check_size(size, f"rows or columns in {name}")
    check_unpacked(4 * max(shape), file_size)
    if kind not in ("sparse", "logical"):  # logical matrices may be sparse too
        check_limit(math.prod(shape), "matrix entries")
        check_unpacked(math.prod(shape), file_size)


def _checked(matrix: Any, name: str) -> Any:
    if matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold real numbers, not {matrix.dtype}")
    if isinstance(matrix, np.ndarray):
        return np.ascontiguousarray(matrix, matrix.dtype.newbyteorder("="))
    return checked_sparse(matrix, name)


def _labels(matrix: Any, count: int, name: str) -> tuple[torch.Tensor, tuple[Name, ...] | None]:
    """From one-hot rows, or from class numbers that start anywhere, which become the classes' names."""
    if matrix.shape in ((count, 1), (1, count)):
        dense = matrix if isinstance(matrix, np.ndarray) else matrix.toarray()
        values = as_labels(torch.from_numpy(dense.ravel()), count, name)
        signs = set(np.unique(dense).tolist()) == {-1, 1}  # two classes, not one and some unlabelled nodes
        labelled = (values != UNLABELLED) | signs
        classes, numbers = values[labelled].unique(return_inverse=True)
        return values.masked_scatter(labelled, numbers), tuple(classes.tolist())
    if matrix.shape[0] != count:
        raise ValueError(f"it has {count:,} nodes but {name} has shape {list(matrix.shape)}")
    entries = scipy.sparse.coo_array(matrix)
    entries.eliminate_zeros()
    wrong = (entries.data != 1) | (np.bincount(entries.row)[entries.row] > 1)
    if wrong.any():
        raise ValueError(
            f"row {entries.row[wrong][0] + 1} of {name} is not one-hot: a node has one class at most"
        )
    labels = np.full(count, UNLABELLED)
    labels[entries.row] = entries.col
    return torch.from_numpy(labels), None
