"""Features that come apart from the node table: a matrix, or JSON lists of feature ids."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import scipy
import torch

from .features import first_not_finite
from .formats import MATRIX_MARKET, suffix_of
from .graph_files import read_matrix_market
from .limits import LIMITS, MAX_SIZE, check_limit
from .mapping import map_array
from .names import Name, as_name, key_of, number_names
from .npz import open_archive
from .source import checked_sparse, reading
from .text import read_text

Matrix = Any  # a NumPy array or a SciPy CSR array

# Entries. Up to the limit on a copy, a file is copied: its owner is then free to overwrite it.
MAPPED_FROM = LIMITS["matrix entries"] + 1


def feature_kind(features: Any) -> str:
    return "json" if suffix_of(features) == ".json" or isinstance(features, Mapping) else "matrix"


def read_matrix(source: Any, ids: Sequence[Name]) -> Matrix:
    """Finite float32, with a row for each of `ids`. It never shares the memory of a caller's array."""
    if not isinstance(source, str | os.PathLike):
        return _checked(_from_memory(source), ids, copy=True)
    path = Path(source).expanduser()
    with reading(path):
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                np.lib.format.read_magic(file)
            mapped = map_array(path)
            return _checked(mapped, ids, copy=mapped.size < MAPPED_FROM)
        if suffix_of(path) == MATRIX_MARKET:
            return _checked(read_matrix_market(path), ids)
        if path.suffix.lower() != ".npz":
            raise ValueError(
                "features must be .npy, .npz, .mtx or .json. Columns of a table go in the node table"
            )
        with open_archive(path) as archive:
            if len(archive.keys) == 1:
                return _checked(archive[archive.keys[0]], ids)
            if "format" not in archive.keys:
                raise ValueError("it is neither a single array nor from scipy.sparse.save_npz")
            for key in archive.keys:
                archive.check_fits(key)
        return _checked(scipy.sparse.load_npz(path), ids)


def _from_memory(matrix: Any) -> Any:
    if scipy.sparse.issparse(matrix):
        return matrix if matrix.format in ("csr", "csc") else matrix.tocoo()
    if not isinstance(matrix, torch.Tensor):
        return np.asarray(matrix)
    matrix = matrix.detach().cpu().float()
    if matrix.layout == torch.strided:
        return matrix.numpy()
    entries = matrix.to_sparse_coo().coalesce()
    return scipy.sparse.coo_array((entries.values().numpy(), tuple(entries.indices().numpy())), matrix.shape)


def _checked(matrix: Any, ids: Sequence[Name], copy: bool = False) -> Matrix:
    if (
        matrix.ndim != 2
        or matrix.shape[0] != len(ids)
        or not matrix.shape[1]
        or matrix.dtype.kind not in "biuf"
    ):
        raise ValueError(
            f"features must be real numbers with a row for each of the {len(ids):,} nodes, "
            f"not {matrix.dtype} of shape {list(matrix.shape)}"
        )
    check_limit(matrix.shape[1], "features")
    with np.errstate(over="ignore"):
        if isinstance(matrix, np.ndarray):
            if copy or matrix.dtype != np.float32 or not matrix.flags.c_contiguous:
                check_limit(math.prod(matrix.shape), "matrix entries")
                matrix = np.array(matrix, np.float32, order="C")
        else:
            matrix = checked_sparse(matrix, "the matrix")
    is_dense = isinstance(matrix, np.ndarray)
    values = matrix if is_dense else np.array(matrix.data)  # a caller's may be read-only
    if (first := first_not_finite(torch.from_numpy(values))) is not None:
        row, column = first if is_dense else (matrix.tocoo().row[first], matrix.indices[first])
        raise ValueError(
            f"features must be finite float32 numbers, but row {row} (from 0; node {ids[row]!r}) "
            f"has {values[first]} in column {column}"
        )
    return matrix


def read_lists(source: Any) -> tuple[dict[str, list[Name]], str]:
    """The feature ids of each node, by the key of its id, and where they came from."""
    if isinstance(source, Mapping):
        return _checked_lists([(as_name(node), ids) for node, ids in source.items()]), "the features"
    path = Path(source).expanduser()
    with reading(path):
        pairs = _parse_json(read_text(path))
        if not isinstance(pairs, tuple):
            raise ValueError('it must map each node id to a list of feature ids, as in {"a": [3, 17]}')
        return _checked_lists(pairs), str(path)


def _parse_json(text: str) -> Any:
    try:
        return json.loads(text, object_pairs_hook=tuple)  # a dict would hide a repeated node
    except json.JSONDecodeError as error:
        raise ValueError(f"it is not valid JSON ({error})") from None


def _checked_lists(pairs: Sequence[tuple[Name, Any]]) -> dict[str, list[Name]]:
    lists = {key_of(node): ids for node, ids in pairs}
    if len(lists) < len(pairs):
        [(node, _)] = Counter(key_of(node) for node, _ in pairs).most_common(1)
        raise ValueError(f"node {node!r} is listed more than once")
    for node, ids in lists.items():
        if not isinstance(ids, list):
            raise ValueError(f"node {node!r} has {repr(ids)[:80]} where a list of feature ids belongs")
        for name in ids:
            if not (0 <= name <= MAX_SIZE if type(name) is int else isinstance(name, str) and name.strip()):
                raise ValueError(
                    f"node {node!r} has the feature id {repr(name)[:80]}, but an id is text or an integer "
                    f"from 0 to {MAX_SIZE:,}. Feature values go in the node table or in a matrix"
                )
    if len({len(ids) for ids in lists.values()}) == 1 and all(
        len(set(ids)) < len(ids) for ids in lists.values()
    ):
        raise ValueError("the lists are equally long and repeat numbers, so they seem to be values, not ids")
    return lists


def lists_to_matrix(
    lists: dict[str, list[Name]], origin: str, ids: Sequence[Name]
) -> tuple[Matrix, tuple[Name, ...]]:
    """Zeros and ones, with a column for each feature id that these nodes have, and those feature ids."""
    for node in ids:
        if key_of(node) not in lists:
            raise ValueError(f"{origin}: node {node!r} is missing. If it has no features, give it []")
    rows = [lists[key_of(node)] for node in ids]
    distinct = list(set(chain.from_iterable(rows)))
    if not distinct:
        raise ValueError(f"{origin}: no node has any feature")
    numbers, names = number_names(distinct)
    column = dict(zip(distinct, numbers.tolist(), strict=True))
    columns = np.fromiter(map(column.__getitem__, chain.from_iterable(rows)), np.int64)
    nodes = np.arange(len(rows)).repeat([len(row) for row in rows])
    present = scipy.sparse.csr_array((np.ones(len(nodes), bool), (nodes, columns)), (len(rows), len(names)))
    return present.astype(np.float32), names
