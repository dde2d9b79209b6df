"""Hashes that tell whether data is the same as before, or as another rank's."""

import hashlib

import torch
from torch import Tensor

from ..core.hashing import hash_tensors
from ..data import Dataset
from ..data.checksums import EDGE_CHECKSUMS, checksum, feature_checksums, rows_checksum
from ..data.stored_graph import SortedBySource
from ..graph.adjacency import Adjacency
from ..graph.shards import share_of

_PREFIX = "sum64:"  # a fingerprint without it is version 1's SHA-256 of the same tensors
_SHA256: dict[str, str] = {}  # of the data that was compared with one, by its fingerprint


def graph_fingerprint(data: Dataset) -> str:
    """Of the edges and the raw features. Saved models hold one, so it is part of their format.

    A graph cannot change, so its part is kept. The features can, through NumPy without torch knowing, so
    they are read every time: where they lie, and at the speed of memory.
    """
    adjacency, share = data.graph.adjacency, share_of(data.graph)
    edges = adjacency.weighted_form(EDGE_CHECKSUMS, lambda: _edge_checksums(adjacency))
    facts = [share.total, data.x.shape[1], data.graph.num_edges, *edges, *feature_checksums(data.x, share)]
    return _PREFIX + hashlib.sha256(str(facts).encode()).hexdigest()[:32]


def is_same_graph(saved: str, fingerprint: str, data: Dataset) -> bool:
    """Whether a saved fingerprint is of this data, whose own is given."""
    if saved.startswith(_PREFIX) or not share_of(data.graph).is_whole:
        return saved == fingerprint
    if fingerprint not in _SHA256:
        tensors = *_edges(data.graph.adjacency), *_features(data.x)
        _SHA256[fingerprint] = hash_tensors(tensors, preface=str(list(data.x.shape)))
    return saved == _SHA256[fingerprint]


def _edges(adjacency: Adjacency) -> list[Tensor]:
    weight = adjacency.weight(torch.float32)
    return [adjacency.pattern.source, adjacency.pattern.target, *(() if weight is None else (weight,))]


def _features(x: Tensor) -> list[Tensor]:
    return [x.crow_indices(), x.col_indices(), x.values()] if x.is_sparse_csr else [x]


def _edge_checksums(adjacency: Adjacency) -> list[int]:
    pattern, weight = adjacency.pattern, adjacency.weight(torch.float32)
    is_implied = isinstance(pattern, SortedBySource)  # its sources would take memory that nothing else does
    sources = rows_checksum(pattern.grouped(True)[0], 0) if is_implied else checksum(pattern.source)
    return torch.stack(
        [sources, *(checksum(own) for own in (pattern.target, weight) if own is not None)]
    ).tolist()


def labels_fingerprint(data: Dataset) -> str:
    """Of the training, validation and calibration nodes, with their labels."""
    masks, share = (data.train_mask, data.val_mask, data.calibration_mask), share_of(data.graph)
    return hash_tensors(
        share.joined(part) for mask in masks if mask is not None for part in (mask, data.y[mask])
    )
