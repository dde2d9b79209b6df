"""A node table, an edge list and features, put together as a `Dataset`."""

from typing import Any

import numpy as np
import pandas as pd
import scipy
import torch
from torch import Tensor

from ..graph import Graph
from .dataset import Dataset
from .edge_table import EdgeList, read_edge_list
from .features import as_features, features_from_scipy, identity
from .ignored import warn_ignored
from .matrices import Matrix, feature_kind, lists_to_matrix, read_lists, read_matrix
from .names import Name, as_name, fold, key_of, number_names
from .node_table import read_columns, read_ids, read_labels, read_node_table, read_roles, special_columns
from .options import Options
from .splits import split_for_fitting
from .table import Table

_KINDS = {
    "columns": "the node table's columns alone",
    "identity": "no features",
    "json": "JSON lists of feature ids",
    "matrix": "a feature matrix",
}


def from_tables(nodes: Any, edges: Any, features: Any, options: Options) -> Dataset:
    source = None if features is None else feature_kind(features)
    _check_like_earlier(source, options)
    edge_list = None
    if nodes is None:
        edge_list = read_edge_list(edges, options, None)
        nodes = _implied_nodes(edge_list, features, options)
    table = read_node_table(nodes, options)
    special = special_columns(table, options)
    row_order, ids = read_ids(table, str(special["id"]))
    rows = row_order.argsort()  # of each node

    number = {key_of(name): node for node, name in enumerate(ids)}
    edge_list = edge_list or read_edge_list(edges, options, number)
    directed = bool(options.get("directed"))
    graph = edge_list.to_graph(number, directed)

    labels, class_names = read_labels(table, special["label"], options.needs_labels)
    _check_no_total(table, ids, int(row_order[-1]), labels, graph)
    y = torch.from_numpy(labels[rows])
    roles = torch.from_numpy(read_roles(table, special["split"])[rows])
    given = ((roles == role) & (y >= 0) for role in range(4))
    masks = split_for_fitting(y, *(mask[None] if mask.any() else None for mask in given), seed=options.seed)
    y, class_names = _trained_first(y, class_names, masks["train_mask"])

    asked = options.get("columns")
    columns, left_out = read_columns(table, special, [] if asked is None and source else asked)
    if edge_list.weight is None and "weight" in map(fold, edge_list.table.frame):
        left_out.setdefault("weight", "edge weights are used only if asked for")
    x, feature_names = _features(columns, features, ids, row_order)
    reading = {
        **special,
        "features": source or ("columns" if columns else "identity"),
        "columns": list(columns),
        "left_out": left_out,
        "directed": directed,
        "source": edge_list.source,
        "target": edge_list.target,
        "weight": edge_list.weight,
    }
    return Dataset(
        graph,
        x,
        y,
        **masks,
        ids=ids,
        class_names=class_names,
        feature_names=feature_names,
        row_order=torch.from_numpy(row_order),
        reading=reading,
    )


def from_networkx(graph: Any, features: Any, options: Options) -> Dataset:
    """Attributes serve as columns."""
    names = [as_name(node) for node in graph]
    nodes = pd.DataFrame([attributes for _, attributes in graph.nodes(data=True)], dtype=object)
    nodes = nodes.rename(columns=str).assign(**{"node key": pd.Series(names, dtype=object)})
    weight = options.get("weight")
    edges = pd.DataFrame(
        [(as_name(one), as_name(other), data.get(weight)) for one, other, data in graph.edges(data=True)],
        columns=["from node", "to node", weight or "weight"],
        dtype=object,
    )
    directed = graph.is_directed() and options.get("directed") is not False
    own = {"id": "node key", "source": "from node", "target": "to node", "directed": directed}
    data = from_tables(
        Table(nodes, "the NetworkX graph", lambda row: f"node {names[row]!r}"),
        Table(edges, "the NetworkX graph", lambda row: f"edge {tuple(edges.iloc[row, :2])}"),
        features,
        Options({**options.given, **own}, options.earlier, options.needs_labels, options.seed),
    )
    if not options.earlier:  # or else the first reading has said it
        left_out = (
            (data.reading or {})["left_out"] if features is None and "columns" not in options.given else {}
        )
        warn_ignored("the graph's attributes", _unread_attributes(graph, weight, left_out))
    return data


def _unread_attributes(graph: Any, weight: str | None, left_out: dict[str, str]) -> dict[str, str]:
    """Those of the nodes that are left out, and of the edges all but the weight, each with the reason."""
    of_nodes = {str(name) for _, attributes in graph.nodes(data=True) for name in attributes}
    of_edges = {str(name) for *_, attributes in graph.edges(data=True) for name in attributes}
    no_feature = "only numbers are features of nodes (read_graph's label= names the classes)"
    no_weight = "edges have no features, and only the weight that read_graph's weight= names"
    reasons = dict.fromkeys(sorted(of_nodes & left_out.keys()), no_feature)
    return reasons | dict.fromkeys(sorted(of_edges - {weight}), no_weight)


def _check_like_earlier(source: str | None, options: Options) -> None:
    earlier = options.earlier.get("features")
    if earlier in _KINDS and source != (earlier if earlier in ("json", "matrix") else None):
        now = _KINDS[source] if source else "no separate features"
        raise ValueError(f"the earlier data had {_KINDS[earlier]}, but this has {now}")


def _implied_nodes(edge_list: EdgeList, features: Any, options: Options) -> Table:
    """Without a node table, the nodes are those that the edges and the JSON features name."""
    if options.needs_labels:
        raise ValueError("a node table is needed, for the labels")
    names = edge_list.endpoints()
    if features is not None:
        if feature_kind(features) == "matrix":
            raise ValueError("a node table is needed, to say which node each row of the features belongs to")
        names += list(read_lists(features)[0])
    frame = pd.DataFrame({options.get("id") or "id": number_names(names)[1]}, dtype=object)
    return Table(frame, f"the nodes of {edge_list.table.origin}", str)


def _check_no_total(table: Table, ids: tuple[Name, ...], last: int, labels: np.ndarray, graph: Graph) -> None:
    """A spreadsheet's row of sums would pass for a node, and upset the scaling of every feature."""
    named_so = key_of(ids[last]).casefold().rstrip(":") in ("total", "totals", "grand total")
    if named_so and labels[-1] < 0 and not (graph.edge_index == last).any():
        raise table.error(f"{ids[last]!r} seems to be a row of totals, not a node: remove it", len(ids) - 1)


def _trained_first(y: Tensor, names: tuple[Name, ...], train: Tensor) -> tuple[Tensor, tuple[Name, ...]]:
    """Classes without a training node go last, so that how they are spelt cannot renumber a model's own."""
    order = (y[train].bincount(minlength=len(names)) == 0).argsort(stable=True)
    numbers = torch.cat([order.argsort(), torch.tensor([-1])])
    return numbers[y], tuple(names[label] for label in order.tolist())


def _features(
    columns: dict[str, np.ndarray], features: Any, ids: tuple[Name, ...], row_order: np.ndarray
) -> tuple[Tensor, tuple[Name, ...] | None]:
    """The table's columns, and then the separate features."""
    if not columns and features is None:
        return identity(len(ids)), ids
    rows = row_order.argsort()
    blocks: list[Matrix] = [np.column_stack(list(columns.values()))[rows]] if columns else []
    names: list[Name] = []
    for column, values in columns.items():
        names += [column] if values.ndim == 1 else [f"{column}[{i}]" for i in range(values.shape[1])]
    if features is not None and feature_kind(features) == "json":
        matrix, feature_ids = lists_to_matrix(*read_lists(features), ids)
        if shared := set(names) & set(map(key_of, feature_ids)):
            raise ValueError(
                f"{min(map(str, shared))!r} is both a column and a feature id: rename the column"
            )
        blocks.append(matrix)
        names += feature_ids
    elif features is not None:
        matrix = read_matrix(features, [ids[node] for node in row_order])
        blocks.append(matrix if (np.diff(rows) > 0).all() else matrix[rows])  # a mapped file stays mapped
        names += [f"features[{i}]" for i in range(blocks[-1].shape[1])] if columns else []
    if isinstance(blocks[-1], np.ndarray):
        x = as_features(torch.from_numpy(np.hstack(blocks) if len(blocks) > 1 else blocks[0]))
    else:
        x = features_from_scipy(scipy.sparse.hstack(list(map(scipy.sparse.csr_array, blocks)), "csr"))
    return x, tuple(names) or None
