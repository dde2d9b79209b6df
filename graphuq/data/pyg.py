"""PyG's `Data`, recognised by its attributes so that PyG stays optional."""

import numbers
import re
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..graph import Graph
from .dataset import UNLABELLED, Dataset, as_labels, as_masks
from .features import as_features, identity
from .ignored import warn_ignored
from .splits import split_for_fitting

_MASKS = ("train_mask", "val_mask", "calibration_mask", "test_mask")
_BOOKKEEPING = ("batch", "ptr", "n_id", "e_id", "input_id")  # which PyG's loaders add
# Why an array is not read, by the first pattern that its name matches.
_UNREAD = {
    "edge_attr": "there are no edge features (one number per edge may be given as edge_weight)",
    "edge_index|edge_weight|adj_t": "the edges and their weights come from {edges}",
    "(train|val|test|calib).*": "a split is given as train_mask, val_mask, calibration_mask and test_mask",
    "(edge|node)_type": "all nodes and edges count as being of one type",
    "edge_.*": "nothing but edge_weight is read about an edge",
    ".*": "features are read from x alone, and labels from y",
}


def is_pyg(data: Any) -> bool:
    """Or anything else with such fields, where a `graph` may stand for the edges."""
    return (
        hasattr(data, "edge_index")
        or hasattr(data, "adj_t")
        or isinstance(getattr(data, "graph", None), Graph)
    )


def from_pyg(data: Any, seed: int | None, undirected: bool = False) -> Dataset:
    """The seed picks among masks of shape [nodes, splits] and draws those that are absent."""
    has_x, has_y = (getattr(data, field, None) is not None for field in ("x", "y"))
    if isinstance(getattr(data, "graph", None), Graph):
        graph = data.graph
    elif (has_x or has_y) and getattr(data, "edge_index", None) is not None:
        # Counting the nodes from the edges would miss isolated ones at the end.
        count = len(data.x if has_x else data.y)
        graph = Graph(data.edge_index, count, getattr(data, "edge_weight", None), undirected=undirected)
    else:
        graph = Graph(data, undirected=undirected)
    count = graph.num_nodes
    x = as_features(torch.as_tensor(data.x)) if has_x else identity(count).to(graph.device)
    if has_y:
        y = as_labels(torch.as_tensor(data.y), count, "y")
    else:
        y = torch.full((count,), UNLABELLED, device=graph.device)

    def given(field: str) -> Tensor | None:
        mask = getattr(data, field, None)
        return None if mask is None else as_masks(torch.as_tensor(mask).movedim(0, -1), count, field)

    masks = map(given, _MASKS)
    warn_ignored("the data's", _unread_fields(data))
    return Dataset(
        graph,
        x,
        y,
        **split_for_fitting(y, *masks, seed=seed),
        feature_names=None if has_x else tuple(range(count)),
        reading={"features": "graph" if has_x else "identity"} | ({"directed": False} if undirected else {}),
    )


def _is_list_of_numbers(value: Any) -> bool:
    """Such as `train_idx`. A list of names is for display."""
    return isinstance(value, list | tuple | range) and bool(value) and isinstance(value[0], numbers.Real)


def _unread_fields(data: Any) -> dict[str, str]:
    """The arrays that `from_pyg` passes over, each with the reason."""
    fields = dict(data.items()) if hasattr(data, "items") else getattr(data, "__dict__", {})
    if isinstance(getattr(data, "graph", None), Graph):
        edges = ["graph"]
    else:
        edges = ["adj_t"] if getattr(data, "edge_index", None) is None else ["edge_index", "edge_weight"]
    return {
        name: next(why for names, why in _UNREAD.items() if re.fullmatch(names, name)).format(edges=edges[0])
        for name, value in fields.items()
        if (isinstance(value, Tensor | np.ndarray) or _is_list_of_numbers(value))
        and not name.startswith("_")
        and name not in ("x", "y", *edges, *_MASKS, *_BOOKKEEPING)
    }
