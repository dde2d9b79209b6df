"""The folder of a node-property dataset from the Open Graph Benchmark, in its CSV or its binary layout.

Only raw/ and the CSV files of split/ are read. The pickles that OGB's own loader leaves are never opened.
"""

from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from .dataset import as_labels
from .limits import check_size, check_unpacked
from .npz import open_archive
from .source import Contents, Masks, adjacency_of, reading

_SETS = ("train", "valid", "test")
_HETEROGENEOUS = ("triplet-type-list", "num-node-dict", "edge_index_dict")
_RAW = ("edge", "num-edge-list", "num-node-list", "node-feat", "node-label", "data", *_HETEROGENEOUS)
_SUFFIXES = (".csv.gz", ".csv", ".npz")
_BLOCK = 2**22  # bytes of text parsed at once


def ogb_files(folder: Path) -> list[Path]:
    """The files that say what the dataset is, or none if `folder` is not OGB's."""
    raw, split = _parts(folder)
    files = [file for name in _RAW for suffix in _SUFFIXES if (file := raw / f"{name}{suffix}").is_file()]
    if raw.name != "raw" and all(file.name.startswith(("edge.", "data.")) for file in files):
        return []  # anybody's files may have those names
    return files and [*files, *split.glob("*/*.csv*")]


def read_ogb(folder: Path) -> Contents:
    """`folder` is the dataset's, or its raw/. The labels come first, as they may rule the rest out."""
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


def _parts(folder: Path) -> tuple[Path, Path]:
    if (folder / "raw").is_dir():
        return folder / "raw", folder / "split"
    return folder, (folder.resolve().parent if folder.resolve().name == "raw" else folder) / "split"


def _read_text(raw: Path) -> Contents:
    with reading(path := _csv(raw, "num-node-list")):
        num_nodes = _only_count(_table(path, np.int64, width=1))
        check_size(num_nodes, "nodes")
    with reading(path := _csv(raw, "node-label")):
        labels = _labels(_table(path, np.float64), num_nodes)
    features = num_edges = None
    if (path := _csv(raw, "node-feat")).exists():
        with reading(path):
            features = _features(_table(path, np.float32), num_nodes)
    if (path := _csv(raw, "num-edge-list")).exists():
        with reading(path):
            num_edges = _only_count(_table(path, np.int64, width=1))
    with reading(path := _csv(raw, "edge")):
        edges = _table(path, np.int32, width=2)
        if num_edges not in (None, len(edges)):
            raise ValueError(f"it has {len(edges):,} edges, but num-edge-list says {num_edges:,}")
        return Contents(adjacency_of(edges[:, 0], edges[:, 1], num_nodes), features, labels)


def _read_binary(raw: Path) -> Contents:
    graph_path, labels_path = raw / "data.npz", raw / "node-label.npz"
    with reading(graph_path), open_archive(graph_path) as archive:
        num_nodes = _only_count(archive["num_nodes_list"])
        check_size(num_nodes, "nodes")
    with reading(labels_path), open_archive(labels_path) as archive:
        labels = _labels(archive["node_label"], num_nodes)
    with reading(graph_path), open_archive(graph_path, any_size=True) as archive:
        edges = archive["edge_index"]
        if edges.ndim != 2 or len(edges) != 2 or edges.dtype.kind not in "iu":
            found = f"{edges.dtype} {list(edges.shape)}"
            raise ValueError(f"edge_index must be integers of shape [2, edges], not {found}")
        adjacency = adjacency_of(edges[0], edges[1], num_nodes)
        del edges
        features = _features(archive["node_feat"], num_nodes) if "node_feat" in archive.keys else None
    return Contents(adjacency, features, labels)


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


def _features(features: np.ndarray, num_nodes: int) -> np.ndarray:
    if features.ndim != 2 or len(features) != num_nodes:
        raise ValueError(f"there are {num_nodes:,} nodes, but features of shape {list(features.shape)}")
    return features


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
    """Numbers without a header, parsed block by block. Among floats, a missing one is NaN."""
    import pyarrow as pa
    from pyarrow import csv

    # One thread, with which Arrow's errors give the row.
    layout = csv.ReadOptions(use_threads=False, block_size=_BLOCK, autogenerate_column_names=True)
    with pa.input_stream(path) as stream:
        if not stream.read(_BLOCK).strip():
            return np.empty((0, width or 1), dtype)
    with csv.open_csv(path, layout) as reader:
        names = reader.schema.names
    if width not in (None, len(names)):
        raise ValueError(f"its rows must hold {width} comma-separated numbers each, not {len(names)}")
    types = csv.ConvertOptions(column_types=dict.fromkeys(names, pa.from_numpy_dtype(dtype)))
    if np.issubdtype(dtype, np.integer):
        types.null_values = []
    blocks, size, packed = [], 0, path.stat().st_size
    with csv.open_csv(path, layout, convert_options=types) as reader:
        for batch in reader:
            blocks.append(
                np.column_stack([column.to_numpy(zero_copy_only=False) for column in batch.columns])
            )
            check_unpacked(size := size + blocks[-1].nbytes, packed)
    return np.concatenate(blocks)
