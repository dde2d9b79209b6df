"""The eight files of a Planetoid dataset, from "Revisiting Semi-Supervised Learning with Graph Embeddings".

`allx` and `ally` hold features and one-hot labels from node 0 on, and `x` and `y` repeat their training
rows. `tx` and `ty` hold the nodes that `test.index` lists, in its order. `graph` maps nodes to neighbours.
"""

from __future__ import annotations

from itertools import chain
from pathlib import Path

import numpy as np
import scipy
import torch

from .dataset import UNLABELLED
from .features import check_features, features_from_scipy
from .limits import check_size
from .pickles import load_matrix, load_plain
from .source import Contents, adjacency_of, reading
from .splits import VALIDATION_NODES

PARTS = ("allx", "ally", "graph", "test.index", "tx", "ty", "x", "y")

# Which files must agree on what.
_SAME_SIZE = (
    ("x", "y", 0, "nodes"),
    ("allx", "ally", 0, "nodes"),
    ("tx", "ty", 0, "nodes"),
    ("test.index", "tx", 0, "nodes"),
    ("x", "allx", 1, "features"),
    ("tx", "allx", 1, "features"),
    ("y", "ally", 1, "classes"),
    ("ty", "ally", 1, "classes"),
)


def read_planetoid(folder: Path, name: str | None = None) -> Contents:
    """Read `ind.<name>.*` with its standard split. Without a name, the folder must hold one dataset."""
    name = name or _only_name(folder)
    paths = {part: folder / f"ind.{name}.{part}" for part in PARTS}
    tables = {part: _read_table(paths[part]) for part in PARTS if part != "graph"}
    for one, other, axis, what in _SAME_SIZE:
        if tables[one].shape[axis] != tables[other].shape[axis]:
            raise ValueError(
                f"{paths[one]} has {tables[one].shape[axis]:,} {what} but {paths[other]} has "
                f"{tables[other].shape[axis]:,}: one of them is damaged or belongs to another dataset"
            )

    test, num_train, num_listed = tables["test.index"], tables["y"].shape[0], tables["ally"].shape[0]
    with reading(paths["y"]):
        if num_train > num_listed or (tables["y"] != tables["ally"][:num_train]).nnz:
            raise ValueError(f"its labels are not the first rows of {paths['ally'].name}")
    with reading(paths["test.index"]):
        if test.min() < num_listed or len(np.unique(test)) < len(test):
            raise ValueError(f"it repeats a node, or lists one of the {num_listed:,} in {paths['allx'].name}")
        num_nodes = int(test.max()) + 1
        check_size(num_nodes, "nodes")
    with reading(paths["graph"]):
        adjacency = _read_neighbours(paths["graph"], num_nodes)

    # Ids in the test range that the index skips (Citeseer has 15) get empty rows, and so no label.
    nodes = np.concatenate([np.arange(num_listed), test])
    features = _place_rows(scipy.sparse.vstack([tables["allx"], tables["tx"]]), nodes, num_nodes)
    one_hot = _place_rows(scipy.sparse.vstack([tables["ally"], tables["ty"]]), nodes, num_nodes).tocoo()
    labels = np.full(num_nodes, UNLABELLED)
    labels[one_hot.row] = one_hot.col

    masks = np.zeros((3, 1, num_nodes), bool)
    masks[0, :, :num_train] = True
    masks[1, :, num_train : min(num_train + VALIDATION_NODES, num_listed)] = True
    masks[2, :, test] = True
    train_mask, val_mask, test_mask = torch.from_numpy(masks & (labels != UNLABELLED))
    return Contents(adjacency, features, torch.from_numpy(labels), (train_mask, val_mask, test_mask))


def _only_name(folder: Path) -> str:
    names = {
        path.name.removeprefix("ind.").removesuffix(f".{part}")
        for part in PARTS
        for path in folder.glob(f"ind.*.{part}")
    }
    if not names:
        raise FileNotFoundError(
            f"{folder} holds no Planetoid files (ind.NAME.x and so on), no raw/ folder of OGB's and no saved "
            "dataset; for an .npz, give the file's own path"
        )
    if len(names) > 1:
        raise ValueError(f"{folder} holds several datasets ({', '.join(sorted(names))}): give each a folder")
    return names.pop()


def _read_table(path: Path) -> scipy.sparse.csr_array | np.ndarray:
    with reading(path):
        if path.suffix == ".index":
            words = path.read_bytes().split()
            if not words or not all(word.isdigit() for word in words):
                raise ValueError("it is not a list of node numbers")
            return np.array([int(word) for word in words], np.int64)
        matrix = load_matrix(path)
        if path.suffix.endswith("x"):
            check_features(features_from_scipy(matrix), matrix.shape[0])
        elif (matrix.data != 1).any() or (np.diff(matrix.indptr) > 1).any():
            raise ValueError("its rows are not one-hot labels")
        return matrix


def _read_neighbours(path: Path, num_nodes: int) -> scipy.sparse.csr_array:
    neighbours = load_plain(path)
    if not (
        isinstance(neighbours, dict)
        and all(isinstance(nodes, list) for nodes in neighbours.values())
        and all(isinstance(node, int) for node in chain(neighbours, *neighbours.values()))
    ):
        raise ValueError("it does not map node numbers to lists of neighbours")
    if len(neighbours) != num_nodes:
        index = path.with_suffix(".test.index").name
        raise ValueError(f"it has {len(neighbours):,} nodes, but {index} implies {num_nodes:,}")
    sources = np.fromiter(neighbours, np.int64).repeat([len(nodes) for nodes in neighbours.values()])
    return adjacency_of(sources, np.fromiter(chain(*neighbours.values()), np.int64), num_nodes)


def _place_rows(rows: scipy.sparse.csr_array, nodes: np.ndarray, num_nodes: int) -> scipy.sparse.csr_array:
    entries = rows.tocoo()
    return scipy.sparse.csr_array(
        (entries.data, (nodes[entries.row], entries.col)), (num_nodes, rows.shape[1])
    )
