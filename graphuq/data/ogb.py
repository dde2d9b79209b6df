"""The folder of a node-property dataset from the Open Graph Benchmark, in its CSV or its binary layout.

Only raw/ and the CSV files of split/ are read. The pickles that OGB's own loader leaves are never opened.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.scratch import scratch_tensor
from .buckets import keys_of, mapped_graph
from .dataset import as_labels
from .features import as_mapped_features
from .limits import check_limit, check_size, check_unpacked
from .npz import open_archive
from .source import Contents, Masks, Source, adjacency_of, check_ends, checked_source, reading

_SETS = ("train", "valid", "test")
_HETEROGENEOUS = ("triplet-type-list", "num-node-dict", "edge_index_dict")
_RAW = ("edge", "num-edge-list", "num-node-list", "node-feat", "node-label", "data", *_HETEROGENEOUS)
_SUFFIXES = (".csv.gz", ".csv", ".npz")
_BYTES_OF_AN_EDGE = 4  # in a compressed file, about
_BLOCK = 2**22  # bytes of text parsed at once


def ogb_files(folder: Path) -> list[Path]:
    """The files that say what the dataset is, or none if `folder` is not OGB's."""
    raw, split = _parts(folder)
    files = [file for name in _RAW for suffix in _SUFFIXES if (file := raw / f"{name}{suffix}").is_file()]
    if raw.name != "raw" and all(file.name.startswith(("edge.", "data.")) for file in files):
        return []  # anybody's files may have those names
    return files and [*files, *split.glob("*/*.csv*")]


class _Raw(NamedTuple):
    """The large arrays come as blocks of rows, so that neither need be held whole."""

    labels: Tensor
    edges: Iterator[np.ndarray]  # [·, 2]
    expected_edges: int
    features: Iterator[np.ndarray] | None
    masks: Masks = (None, None, None)


def read_ogb(folder: Path) -> Contents:
    """`folder` is the dataset's, or its raw/."""
    labels, blocks, _, rows, masks = _opened(folder)
    features = _filled(rows, len(labels), lambda shape: torch.empty(shape, dtype=torch.float32, device="cpu"))
    edges = np.concatenate(
        [np.empty((0, 2), np.int32), *(block.astype(np.int32, copy=False) for block in blocks)]
    )
    return Contents(
        adjacency_of(edges[:, 0], edges[:, 1], len(labels)),
        None if features is None else features.numpy(),
        labels,
        masks,
    )


def map_ogb(folder: Path, directed: bool, scratch: Path) -> Source:
    """The same with the edges and the features in nameless files under `scratch`."""
    labels, blocks, expected, rows, masks = _opened(folder)
    x = _filled(rows, len(labels), lambda shape: scratch_tensor(shape, torch.float32, scratch))
    graph = mapped_graph((keys_of(*block.T) for block in blocks), len(labels), expected, directed, scratch)
    x = None if x is None else as_mapped_features(x, scratch)
    with reading(folder):
        return checked_source(graph, x, labels, masks, {"name": None}, directed, keys=None)


def _opened(folder: Path) -> _Raw:
    """The labels come first, as they may rule the rest out."""
    raw, split = _parts(folder)
    present = {file.name.partition(".")[0] for file in raw.iterdir()}
    with reading(folder):
        if present.intersection(_HETEROGENEOUS):
            raise ValueError("it is heterogeneous, and graphuq takes one type of node and one of edge")
        if "graph-label" in present:
            raise ValueError("it labels whole graphs, and graphuq classifies the nodes of one graph")
        if "node-label" not in present:
            raise ValueError("it has no node-label file, so it is not a node-property (ogbn-) dataset")
    contents = _read_binary(raw) if (raw / "data.npz").exists() else _read_text(raw)
    return contents._replace(masks=_read_splits(split, len(contents.labels)))


def _filled(
    blocks: Iterator[np.ndarray] | None, nodes: int, new: Callable[[tuple[int, int]], Tensor]
) -> Tensor | None:
    x, done = None, 0
    for block in blocks or ():
        x = new((nodes, block.shape[1])) if x is None else x
        with np.errstate(over="ignore"):  # infinities are refused later, by position
            x.numpy()[done : (done := done + len(block))] = block
    return x


def _parts(folder: Path) -> tuple[Path, Path]:
    if (folder / "raw").is_dir():
        return folder / "raw", folder / "split"
    return folder, (folder.resolve().parent if folder.resolve().name == "raw" else folder) / "split"


def _read_text(raw: Path) -> _Raw:
    with reading(path := _csv(raw, "num-node-list")):
        num_nodes = _only_count(_table(path, np.int64, width=1))
        check_size(num_nodes, "nodes")
    with reading(path := _csv(raw, "node-label")):
        labels = _labels(_table(path, np.float64), num_nodes)
    features = num_edges = None
    if (path := _csv(raw, "node-feat")).exists():
        features = _features(path, _blocks(path, np.float32), num_nodes)
    if (path := _csv(raw, "num-edge-list")).exists():
        with reading(path):
            num_edges = _only_count(_table(path, np.int64, width=1))
    with reading(path := _csv(raw, "edge")):
        expected = path.stat().st_size // _BYTES_OF_AN_EDGE
    return _Raw(
        labels, _edges(path, _blocks(path, np.int32, width=2), num_nodes, num_edges), expected, features
    )


def _read_binary(raw: Path) -> _Raw:
    path, labels_path = raw / "data.npz", raw / "node-label.npz"
    with reading(path), open_archive(path) as archive:
        num_nodes = _only_count(archive["num_nodes_list"])
        check_size(num_nodes, "nodes")
    with reading(labels_path), open_archive(labels_path) as archive:
        labels = _labels(archive["node_label"], num_nodes)
    with reading(path), open_archive(path) as archive:
        shape, dtype = archive.header("edge_index")
        if len(shape) != 2 or shape[0] != 2 or dtype.kind not in "iu":
            raise ValueError(f"edge_index must be integers of shape [2, edges], not {dtype} {list(shape)}")
        has_features = "node_feat" in archive.keys
        if has_features and (len(found := archive.header("node_feat")[0]) != 2 or found[0] != num_nodes):
            raise ValueError(f"there are {num_nodes:,} nodes, but features of shape {list(found)}")

    def rows(key: str, transposed: bool) -> Iterator[np.ndarray]:
        with open_archive(path, any_size=True) as own:
            yield from own.rows(key, transposed)

    features = _features(path, rows("node_feat", False), num_nodes) if has_features else None
    return _Raw(labels, _edges(path, rows("edge_index", True), num_nodes, None), shape[1], features)


def _edges(
    path: Path, blocks: Iterator[np.ndarray], nodes: int, promised: int | None
) -> Iterator[np.ndarray]:
    with reading(path):
        count = 0
        for block in blocks:
            check_ends(block.ravel(), nodes)
            count += len(block)
            yield block
        if promised not in (None, count):
            raise ValueError(f"it has {count:,} edges, but num-edge-list says {promised:,}")


def _features(path: Path, blocks: Iterator[np.ndarray], nodes: int) -> Iterator[np.ndarray]:
    with reading(path):
        rows, width = 0, 0
        for block in blocks:
            rows, width = rows + len(block), block.shape[1]
            check_limit(width, "features")
            if rows <= nodes:
                yield block
        if rows != nodes:
            raise ValueError(f"there are {nodes:,} nodes, but features of shape {[rows, width]}")


def _only_count(counts: np.ndarray) -> int:
    if counts.size != 1:
        raise ValueError(f"it lists {counts.size:,} graphs, and graphuq classifies the nodes of one graph")
    return int(counts.item())


def _labels(labels: np.ndarray, num_nodes: int) -> Tensor:
    if labels.ndim == 2 and labels.shape[1] > 1:
        raise ValueError(
            f"it is multi-label, with {labels.shape[1]:,} tasks, and graphuq takes one class a node"
        )
    return as_labels(torch.from_numpy(labels), num_nodes, "the labels")


def _read_splits(split: Path, num_nodes: int) -> Masks:
    """A row for each folder of split/, in the order of their names."""
    folders = sorted(path for path in split.glob("[!.]*") if path.is_dir())
    if not folders:
        return None, None, None
    masks = np.zeros((len(_SETS), len(folders), num_nodes), bool)
    for row, folder in enumerate(folders):
        if (folder / "split_dict.pt").exists() and not _csv(folder, _SETS[0]).exists():
            raise ValueError(
                f"cannot read {folder}: split_dict.pt is a pickle, which could run code. "
                "List its nodes in train.csv, valid.csv and test.csv"
            )
        for name, mask in zip(_SETS, masks[:, row], strict=True):
            with reading(path := _csv(folder, name)):
                nodes = _table(path, np.int64, width=1)
                if len(outside := nodes[(nodes < 0) | (nodes >= num_nodes)]):
                    raise ValueError(f"it names node {outside[0]}, outside 0 to {num_nodes - 1}")
                mask[nodes] = True
    train, val, test = torch.from_numpy(masks)
    return train, val, test


def _csv(folder: Path, name: str) -> Path:
    """As published, or else unpacked by hand."""
    packed, plain = folder / f"{name}.csv.gz", folder / f"{name}.csv"
    return plain if plain.is_file() and not packed.exists() else packed


def _table(path: Path, dtype: type[np.number], width: int | None = None) -> np.ndarray:
    return np.concatenate(list(_blocks(path, dtype, width)) or [np.empty((0, width or 1), dtype)])


def _blocks(path: Path, dtype: type[np.number], width: int | None = None) -> Iterator[np.ndarray]:
    """Rows of numbers without a header. Among floats, a missing one is NaN."""
    import pyarrow as pa
    from pyarrow import csv

    # One thread, with which Arrow's errors give the row.
    layout = csv.ReadOptions(use_threads=False, block_size=_BLOCK, autogenerate_column_names=True)
    with pa.input_stream(path) as stream:
        if not stream.read(_BLOCK).strip():
            return
    with csv.open_csv(path, layout) as reader:
        names = reader.schema.names
    if width not in (None, len(names)):
        raise ValueError(f"its rows must hold {width} comma-separated numbers each, not {len(names)}")
    types = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.from_numpy_dtype(dtype)))
    if np.issubdtype(dtype, np.integer):
        types.null_values = []
    size, packed = 0, path.stat().st_size
    with csv.open_csv(path, layout, convert_options=types) as reader:
        for batch in reader:
            block = np.column_stack([column.to_numpy(zero_copy_only=False) for column in batch.columns])
            check_unpacked(size := size + block.nbytes, packed)
            yield block
