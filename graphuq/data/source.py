"""The steps from what a file holds to a graph that any seed can split."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import scipy  # loads its subpackages on first use
import torch
from torch import Tensor

from ..graph import Graph
from .dataset import Dataset
from .features import as_features, features_from_scipy, identity
from .limits import check_limit, check_size
from .names import Name
from .splits import make_split, split_for_fitting

Masks = tuple[Tensor | None, Tensor | None, Tensor | None]  # training, validation, test: bool [splits, N]


@dataclass(frozen=True, eq=False)
class Source:
    """A dataset before its split is chosen. All its splits share one `Graph` and that graph's caches."""

    graph: Graph
    x: Tensor
    y: Tensor
    masks: Masks
    details: dict[str, Any]  # the optional fields of a Dataset

    @classmethod
    def of(cls, data: Dataset) -> Source:
        """Its one split is that of `data`."""
        details = dict(vars(data))
        graph, x, y = (details.pop(field) for field in ("graph", "x", "y"))
        train, val, test = (details.pop(f"{role}_mask")[None] for role in ("train", "val", "test"))
        return cls(graph, x, y, (train, val, test), details)

    @classmethod
    def unsplit(cls, data: Dataset) -> Source:
        """Without a split drawn for fitting. One that names no test nodes tests on those that calibrate."""
        masks: Masks = None, None, None
        if data.test_mask.any() or (data.reading or {}).get("split"):
            test = data.test_mask if data.test_mask.any() else data.calibration_mask
            masks = data.train_mask[None], data.val_mask[None], None if test is None else test[None]
        whole = cls.of(data)
        return replace(
            whole, masks=masks, details=whole.details | {"calibration_mask": None, "drawn_validation": None}
        )

    @property
    def name(self) -> str | None:
        return self.details["name"]

    def split(self, seed: int | None = 0) -> Dataset:
        """The file's own split (the seed picks among several), or else one drawn as in the papers."""
        return Dataset(
            self.graph, self.x, self.y, *make_split(self.y, *self.masks, seed=seed), **self.details
        )

    def split_for_fitting(self, seed: int | None = 0) -> Dataset:
        """The file's own split, with every other labelled node put to use."""
        train, val, test = self.masks
        calibration = self.details.get("calibration_mask")
        calibration = None if calibration is None else calibration[None]
        masks = split_for_fitting(self.y, train, val, calibration, test, seed=seed)
        return Dataset(self.graph, self.x, self.y, **(self.details | masks))


class Contents(NamedTuple):
    """What a reader finds, in forms that are easy to cut down."""

    adjacency: scipy.sparse.csr_array  # from `adjacency_of`
    features: scipy.sparse.csr_array | np.ndarray | None
    labels: Tensor
    masks: Masks = (None, None, None)
    ids: Sequence[Name] | None = None
    class_names: Sequence[Name] | None = None

    def largest_component(self) -> Contents:
        """The nodes of the largest connected component, in their order, without the file's splits."""
        _, component = scipy.sparse.csgraph.connected_components(self.adjacency, directed=False)
        kept = np.flatnonzero(component == np.bincount(component).argmax())
        return Contents(
            self.adjacency[kept][:, kept],
            None if self.features is None else self.features[kept],
            self.labels[kept],
            ids=None if self.ids is None else tuple(self.ids[node] for node in kept.tolist()),
            class_names=self.class_names,
        )

    def to_source(self, name: str | None = None, directed: bool = False, **reading: Any) -> Source:
        graph = _graph_of(self.adjacency if directed else self.adjacency + self.adjacency.T)
        x = None
        if self.features is not None:
            check_limit(self.features.shape[1], "features")
            is_dense = isinstance(self.features, np.ndarray)
            x = (
                as_features(torch.from_numpy(self.features))
                if is_dense
                else features_from_scipy(self.features)
            )
        details = {"name": name, "ids": self.ids, "class_names": self.class_names}
        return checked_source(graph, x, self.labels, self.masks, details, directed, **reading)


def checked_source(
    graph: Graph,
    x: Tensor | None,
    y: Tensor,
    masks: Masks,
    details: dict[str, Any],
    directed: bool,
    **reading: Any,
) -> Source:
    """It checks every split, so that no seed meets a fault in the file later."""
    reading |= {"features": "identity" if x is None else "graph", "directed": directed}
    details = details | {"reading": reading}
    if x is None:
        x, details["feature_names"] = (
            identity(graph.num_nodes),
            details.get("ids") or tuple(range(graph.num_nodes)),
        )
    check_limit(int(y.max()) + 1, "classes")
    source = Source(graph, x, y, masks, details)
    for seed in range(max((len(rows) for rows in masks if rows is not None), default=1)):
        source.split(seed)
    return source


def _graph_of(adjacency: scipy.sparse.csr_array) -> Graph:
    """Sorted by source and then target."""
    adjacency.sort_indices()
    count = adjacency.shape[0]
    sources = np.arange(count, dtype=np.int32).repeat(np.diff(adjacency.indptr))
    return Graph((sources, adjacency.indices), count)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name `path` in any failure. Parsers meet damaged bytes with errors of every kind."""
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing")
    try:
        if path.is_file() and path.stat().st_size == 0:
            raise ValueError("the file is empty")
        yield
    except Exception as error:
        raise ValueError(f"cannot read {path}: {str(error).strip() or type(error).__name__}") from error


def checked_csr(
    values: np.ndarray, columns: np.ndarray, offsets: np.ndarray, shape: tuple[int, ...], what: str
) -> scipy.sparse.csr_array:
    """A float32 matrix from untrusted parts. SciPy's native loops follow indices without checking them."""
    if len(shape) != 2:
        raise ValueError(f"{what} has shape {list(shape)}, which is not that of a matrix")
    check_size(shape[0], f"rows in {what}")
    check_size(shape[1], f"columns in {what}")
    if columns.dtype.kind not in "iu" or offsets.dtype.kind not in "iu":
        raise ValueError(f"the indices of {what} are not integers")
    if (
        columns.ndim != 1
        or values.shape != columns.shape
        or offsets.shape != (shape[0] + 1,)
        or offsets[0] != 0
        or offsets[-1] != len(columns)
        or (offsets[1:] < offsets[:-1]).any()
    ):
        raise ValueError(f"the row offsets of {what} do not match its shape and entries")
    if len(columns) and (columns.min() < 0 or columns.max() >= shape[1]):
        raise ValueError(f"{what} has a column index outside 0 to {shape[1] - 1}")
    with np.errstate(over="ignore"):  # infinities are refused later, by position
        return scipy.sparse.csr_array((values.astype(np.float32, copy=False), columns, offsets), shape)


def checked_sparse(matrix: Any, what: str) -> scipy.sparse.csr_array:
    """The same from a matrix that SciPy has put together from a file."""
    if matrix.format == "coo":  # checked when it is made
        return scipy.sparse.csr_array(matrix, dtype=np.float32)
    if matrix.format == "csc":
        return checked_csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape[::-1], what).T.tocsr()
    if matrix.format != "csr":
        raise ValueError(f"{what} must be in CSR, CSC or COO format, not {matrix.format.upper()}")
    return checked_csr(matrix.data, matrix.indices, matrix.indptr, matrix.shape, what)


def check_ends(ends: np.ndarray, num_nodes: int) -> None:
    if len(ends) and (ends.min() < 0 or ends.max() >= num_nodes):
        first = ((ends < 0) | (ends >= num_nodes)).argmax()
        raise ValueError(f"an edge names node {ends[first]}, outside 0 to {num_nodes - 1}")


def adjacency_of(sources: np.ndarray, targets: np.ndarray, num_nodes: int) -> scipy.sparse.csr_array:
    """The adjacency matrix of these edges, without duplicates or self-loops."""
    check_ends(sources, num_nodes)
    check_ends(targets, num_nodes)
    pairs = sources.astype(np.int32, copy=False), targets.astype(np.int32, copy=False)
    adjacency = scipy.sparse.csr_array((sources != targets, pairs), (num_nodes, num_nodes))
    adjacency.eliminate_zeros()  # the loops
    return adjacency
