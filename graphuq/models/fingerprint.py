"""Hashes that tell whether data is the same as before, or as another rank's."""

import hashlib
from collections.abc import Iterable

import torch
from torch import Tensor

from ..data import Dataset


def hash_tensors(tensors: Iterable[Tensor], preface: str = "") -> str:
    digest = hashlib.sha256(preface.encode())
    for tensor in tensors:
        digest.update(tensor.detach().cpu().contiguous().view(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def graph_fingerprint(data: Dataset) -> str:
    """Of the edges and the raw features. Saved models hold one, so it is part of their format."""
    adjacency, x = data.graph.adjacency, data.x
    weight = adjacency.weight(torch.float32)
    edges = (adjacency.pattern.source, adjacency.pattern.target, *(() if weight is None else (weight,)))
    features = (x.crow_indices(), x.col_indices(), x.values()) if x.is_sparse_csr else (x,)
    return hash_tensors((*edges, *features), preface=str(list(x.shape)))


def labels_fingerprint(data: Dataset) -> str:
    """Of the training, validation and calibration nodes, with their labels."""
    masks = data.train_mask, data.val_mask, data.calibration_mask
    return hash_tensors(part for mask in masks if mask is not None for part in (mask, data.y[mask]))
