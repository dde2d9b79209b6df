"""A graph with features, labels and one split of its nodes."""

import operator
import os
from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from itertools import combinations
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..core.forks import fork_safe
from ..core.notices import warn
from ..graph import Graph
from ..graph.shards import share_of
from .features import check_features
from .names import Name
from .saved import write_fields

UNLABELLED = -1
_MASKS = ("train_mask", "val_mask", "test_mask")


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """What a model is fitted to and judged on. Change a field with `dataclasses.replace`.

    Attributes:
        graph: The edges between N nodes.
        x: Features, float32 [N, F], dense or sparse CSR, not normalised.
        y: Classes, int64 [N], with −1 for an unlabelled node.
        train_mask, val_mask, test_mask: bool [N]; disjoint sets of labelled nodes.
        name: The name of a built-in dataset, by which a recipe finds its paper's settings, or None.
        ids: Each node's name in the user's data, or None where nodes have only numbers.
        class_names: Each class's name, likewise.
        feature_names: The name of each column of `x`, or None for an anonymous matrix.
        calibration_mask: bool [N]; labelled nodes in none of the other masks, or None.
        row_order: int64 [N]; the node that each row of the user's table became, or None if row i is node i.
        reading: How `read_graph` read the data, as plain JSON values; pass it as `like=` to read more.
        drawn_validation: A checksum of `val_mask` where graphuq split the labels itself. While it matches,
            the default model may cross-validate, and so train on those nodes too.
        columns: A `pyarrow.Table`, with a row per node, of the columns that `x` cannot hold: categories,
            dates, text, lists, and numbers with blanks. `fit` encodes them, as `reading` says. Or None.

    Example:
        >>> graph = gq.Graph(torch.tensor([[0, 1], [1, 2]]), 3, undirected=True)
        >>> train, val, test = torch.eye(3, dtype=torch.bool)
        >>> gq.Dataset(graph, torch.randn(3, 8), torch.tensor([0, 1, 0]), train, val, test)
        Dataset(name=None, nodes=3, edges=4, features=8, classes=2, train=1, val=1, test=1)
    """

    graph: Graph
    x: Tensor
    y: Tensor
    train_mask: Tensor
    val_mask: Tensor
    test_mask: Tensor
    name: str | None = None
    _: KW_ONLY
    ids: Sequence[Name] | None = None
    class_names: Sequence[Name] | None = None
    feature_names: Sequence[Name] | None = None
    calibration_mask: Tensor | None = None
    row_order: Tensor | None = None
    reading: dict[str, Any] | None = None
    drawn_validation: str | None = None
    columns: Any = None

    def __post_init__(self) -> None:
        if not isinstance(self.graph, Graph):
            raise TypeError(f"graph must be a graphuq.Graph, not {type(self.graph).__name__}")
        for field in self._tensor_fields():
            tensor = getattr(self, field)
            if not isinstance(tensor, Tensor):
                raise TypeError(f"{field} must be a tensor, not {type(tensor).__name__}")
            if tensor.device != self.graph.device:
                raise ValueError(f"{field} is on {tensor.device}, but the graph is on {self.graph.device}")
        start = share_of(self.graph).first  # a shard's faults go by the whole graph's numbers
        check_features(self.x, self.graph.num_nodes, start)

        self._check_per_node("y", torch.int64)
        if (node := _first(self.y < UNLABELLED)) is not None:
            raise ValueError(
                f"y of node {start + node} is {int(self.y[node])}: classes start at 0, and -1 is none"
            )
        for field in self._mask_fields():
            self._check_per_node(field, torch.bool)
            if (node := _first(getattr(self, field) & (self.y == UNLABELLED))) is not None:
                raise ValueError(f"{field} holds node {start + node}, which is unlabelled")
        for one, other in combinations(self._mask_fields(), 2):
            if (node := _first(getattr(self, one) & getattr(self, other))) is not None:
                raise ValueError(f"{one} and {other} overlap: both hold node {start + node}")
        self._check_names()
        if self.columns is not None and len(self.columns) != len(self.y):
            warn(
                f"dropping columns, whose {len(self.columns):,} rows do not suit {len(self.y):,} nodes: see "
                "its take()"
            )
            object.__setattr__(
                self, "columns", None
            )  # programs that know nothing of it may cut a dataset down

    def _mask_fields(self) -> tuple[str, ...]:
        return _MASKS if self.calibration_mask is None else (*_MASKS, "calibration_mask")

    def _tensor_fields(self) -> tuple[str, ...]:
        return ("x", "y", *self._mask_fields(), *(() if self.row_order is None else ("row_order",)))

    def _check_names(self) -> None:
        for field, count in (("ids", self.graph.num_nodes), ("feature_names", self.x.shape[1])):
            if (names := getattr(self, field)) is not None and len(names) != count:
                raise ValueError(f"{field} must hold {count:,} names, not {len(names):,}")
        if self.class_names is not None and len(self.class_names) < self.num_classes:
            raise ValueError(f"class_names has {len(self.class_names)} names for {self.num_classes} classes")
        if self.row_order is not None:
            self._check_per_node("row_order", torch.int64)
            if not torch.equal(self.row_order.sort().values, torch.arange(len(self.y), device=self.y.device)):
                raise ValueError("row_order must list every node once")

    def _check_per_node(self, field: str, dtype: torch.dtype) -> None:
        tensor = getattr(self, field)
        if tensor.dtype != dtype:
            raise TypeError(f"{field} must be {dtype}, not {tensor.dtype}")
        if tensor.shape != (self.graph.num_nodes,):
            raise ValueError(
                f"{field} must have shape [{self.graph.num_nodes}], a value per node, "
                f"not {list(tensor.shape)}"
            )

    @property
    def num_classes(self) -> int:
        """The highest label of any node plus one, for display. Models count from training labels alone."""
        return int(self.y.max()) + 1 if len(self.y) else 0

    def to(self, device: torch.device | str) -> "Dataset":
        """The same data on another device.

        Args:
            device: Such as "cuda". Data that is already there is not copied.

        Example:
            >>> gq.synthetic_graph(100, 400, 8, 2).to("cpu").x.device
            device(type='cpu')
        """
        graph = self.graph.to(device)
        if graph.device == self.graph.device:
            return self
        fields = self._tensor_fields()
        return replace(self, graph=graph, **{field: getattr(self, field).to(device) for field in fields})

    @fork_safe
    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write everything to a folder that `graphuq.load` maps into memory, with nothing left to build.


        Args:
            folder: New, empty, or that of a saved dataset, which stays whole until this one is.

        Example:
            >>> from tempfile import TemporaryDirectory
            >>> with TemporaryDirectory() as folder:
            ...     gq.synthetic_graph(100, 400, 8, 2).save(folder)
            ...     gq.load(folder).graph.num_edges
            400
        """
        write_fields(Path(folder).expanduser(), vars(self))

    def __repr__(self) -> str:
        train, val, test = (int(getattr(self, field).sum()) for field in _MASKS)
        return (
            f"Dataset(name={self.name!r}, nodes={self.graph.num_nodes}, edges={self.graph.num_edges}, "
            f"features={self.x.shape[1]}, classes={self.num_classes}, train={train}, val={val}, test={test})"
        )


def _first(mask: Tensor) -> int | None:
    return int(mask.nonzero()[0]) if mask.any() else None


def as_labels(labels: Tensor, num_nodes: int, name: str) -> Tensor:
    """Whole numbers of shape [N] or [N, 1] as int64 [N]. A NaN marks an unlabelled node, as in OGB."""
    if labels.shape not in ((num_nodes,), (num_nodes, 1)):
        raise ValueError(f"{name} must have shape [{num_nodes}], a class per node, not {list(labels.shape)}")
    labels = labels.reshape(-1)
    if labels.is_floating_point():
        labels = labels.masked_fill(labels.isnan(), UNLABELLED)
        if (node := _first(labels != labels.long())) is not None:
            raise ValueError(f"{name} must hold class numbers, but node {node} has {labels[node].item()}")
    return labels.long()


def as_masks(masks: Tensor, num_nodes: int, name: str) -> Tensor:
    """Zeros and ones of shape [N] or [splits, N] as bool [splits, N]."""
    rows = torch.atleast_2d(masks)
    if rows.dim() != 2 or len(rows) == 0 or rows.shape[1] != num_nodes or (rows.bool() != rows).any():
        raise ValueError(f"{name} must hold True or False for each of the {num_nodes} nodes")
    return rows.bool()


def leave_out(data: Dataset, classes: Iterable[int]) -> Dataset:
    """Hide `classes` from training, validation and calibration, to test out-of-distribution detection.

    Their nodes stay in the graph and in the test mask. The K known classes are renumbered 0 to K − 1 in
    order and the hidden ones follow, so a node is out of distribution where `y >= K`.

    Args:
        data: A dataset with all its classes.
        classes: The numbers of those to hide. At least two others must remain.

    Example:
        >>> data = gq.data.leave_out(gq.synthetic_graph(200, 800, 8, 3), [0])
        >>> data.y[data.train_mask].unique(), data.y[data.test_mask].unique()
        (tensor([0, 1]), tensor([0, 1, 2]))
    """
    hidden = sorted({operator.index(label) for label in classes})
    labelled = data.y != UNLABELLED
    present, position = data.y[labelled].unique(return_inverse=True)
    labels = present.tolist()
    if unknown := [label for label in hidden if label not in labels]:
        raise ValueError(f"cannot leave out class {unknown[0]}: the classes are {labels}")
    num_known = len(labels) - len(hidden)
    if num_known < 2:
        raise ValueError(f"leaving out {hidden} of the classes {labels} leaves fewer than two to tell apart")

    is_hidden = torch.isin(present, present.new_tensor(hidden))
    order = is_hidden.argsort(stable=True)
    y = data.y.masked_scatter(labelled, order.argsort()[position])
    known = y < num_known
    names = data.class_names
    return replace(
        data,
        y=y,
        train_mask=data.train_mask & known,
        val_mask=data.val_mask & known,
        calibration_mask=None if data.calibration_mask is None else data.calibration_mask & known,
        class_names=None if names is None else tuple(names[label] for label in present[order].tolist()),
    )
