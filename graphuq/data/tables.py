"""A node table, an edge list and features, put together as a `Dataset`."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy
import torch
from torch import Tensor

from ..graph import Graph
from .bipartite import check_one_kind, with_second_kind
from .columns import read_columns
from .dataset import Dataset
from .edge_merging import merge
from .edge_table import EdgeList, edges_of, read_edge_list
from .features import as_features, features_from_scipy, identity
from .ignored import warn_ignored
from .labels import read_labels, warn_of_leaks
from .matrices import Matrix, feature_kind, lists_to_matrix, read_lists, read_matrix
from .names import Name, as_name, key_of, number_names
from .node_table import read_ids, read_node_table, read_roles, special_columns
from .options import Options
from .splits import split_for_fitting
from .table import Table, several

_NODE_KEY = "node key"
_REMEMBERED = ("unlabelled", "bipartite", "sum_repeats")
_KINDS = {
    "columns": "the node table's columns alone",
    "identity": "no features",
    "json": "JSON lists of feature ids",
    "matrix": "a feature matrix",
}


def from_tables(nodes: Any, edges: Any, features: Any, options: Options) -> Dataset:
    source = None if features is None else feature_kind(features)
    _check_like_earlier(source, options)
    lists = None
    if nodes is None:
        lists = _edge_lists(edges, options, None)
        nodes = _implied_nodes(lists, features, options)
    table = read_node_table(nodes, options)
    special = special_columns(table, options)
    id_column = str(special["id"])
    row_order, ids, number = _numbered(table, id_column)
    lists = lists or _edge_lists(edges, options, number)
    if options.get("bipartite"):
        if features is not None:
            raise ValueError(
                "bipartite adds nodes that features has no rows for: list them in the node table instead"
            )
        table, lists = with_second_kind(table, id_column, lists)
        row_order, ids, number = _numbered(table, id_column)
    directed, sum_repeats = bool(options.get("directed")), bool(options.get("sum_repeats"))
    graph, edge_facts = merge(lists, number, directed, sum_repeats)
    del number
    for own in lists if options.get("bipartite") is None and not options.earlier else ():
        check_one_kind(own, id_column)

    rows = row_order.argsort()  # of each node
    labels, class_names = read_labels(table, special["label"], options)
    _check_no_total(table, ids, int(row_order[-1]), labels, graph)
    y = torch.from_numpy(labels[rows])
    roles = torch.from_numpy(read_roles(table, special["split"])[rows])
    given = ((roles == role) & (y >= 0) for role in range(4))
    masks = split_for_fitting(y, *(mask[None] if mask.any() else None for mask in given), seed=options.seed)
    y, class_names = _trained_first(y, class_names, masks["train_mask"])

    columns = read_columns(table, rows, special, options, source is not None)
    if not options.earlier:
        warn_of_leaks(table.origin, columns.others, columns.kinds, labels[rows])
    x, feature_names = _features(columns.plain, features, ids, row_order)
    reading = {
        **special,
        "features": source or ("columns" if columns.plain else "identity"),
        **columns.reading(),
        "directed": directed,
        "source": lists[0].source,
        "target": lists[0].target,
        "weight": lists[0].weight,
        "edges": edge_facts,
        **{option: options.get(option) for option in _REMEMBERED if options.get(option) is not None},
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
        columns=pa.table(columns.others) if columns.others else None,
    )


def from_networkx(graph: Any, features: Any, options: Options, origin: str | None = None) -> Dataset:
    """Attributes serve as columns. `origin` is the file that it came from, if any."""
    names = [as_name(node) for node in graph]
    nodes = pd.DataFrame([attributes for _, attributes in graph.nodes(data=True)], dtype=object)
    nodes = nodes.rename(columns=str).assign(**{_NODE_KEY: pd.Series(names, dtype=object)})
    directed = graph.is_directed() and options.get("directed") is not False
    table = Table(nodes, origin or "the NetworkX graph", lambda row: f"node {names[row]!r}")
    edges = edges_of(graph, table.origin, options.get("weight"))
    own = replace(options, given={**options.given, "id": _NODE_KEY, "directed": directed})
    data = from_tables(table, edges, features, own)
    if not options.earlier and origin is None:  # or else the first reading has said it, or `describe` will
        left_out = (
            (data.reading or {})["left_out"] if features is None and "columns" not in options.given else {}
        )
        reasons = {
            name: f"that is {why}"
            for name, why in left_out.items()
            if name not in options.given.get("ignore", ())
        }
        no_weight = "edges have no features, and only the weight that read_graph's weight= names"
        warn_ignored("the graph's attributes", reasons | dict.fromkeys(sorted(edges.unread()), no_weight))
    return data


def _edge_lists(edges: Any, options: Options, nodes: Collection[str] | None) -> list[EdgeList]:
    return (
        [edges]
        if isinstance(edges, EdgeList)
        else [read_edge_list(own, options, nodes) for own in several(edges)]
    )


def _numbered(table: Table, column: str) -> tuple[np.ndarray, tuple[Name, ...], dict[str, int]]:
    """The node that each row becomes, the nodes' ids, and the node for each id's key, in the rows' order."""
    row_order, ids = read_ids(table, column)
    return row_order, ids, {key_of(ids[node]): node for node in row_order.tolist()}


def _check_like_earlier(source: str | None, options: Options) -> None:
    earlier = options.earlier.get("features")
    if earlier in _KINDS and source != (earlier if earlier in ("json", "matrix") else None):
        now = _KINDS[source] if source else "no separate features"
        raise ValueError(f"the earlier data had {_KINDS[earlier]}, but this has {now}")


def _implied_nodes(lists: list[EdgeList], features: Any, options: Options) -> Table:
    """Without a node table, the nodes are those that the edges and the JSON features name."""
    if options.needs_labels:
        raise ValueError("a node table is needed, for the labels")
    names = [name for edges in lists for name in edges.endpoints()]
    if features is not None:
        if feature_kind(features) == "matrix":
            raise ValueError("a node table is needed, to say which node each row of the features belongs to")
        names += list(read_lists(features)[0])
    frame = pd.DataFrame({options.get("id") or "id": number_names(names)[1]}, dtype=object)
    return Table(frame, f"the nodes of {lists[0].table.origin}", str)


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
    blocks: list[Matrix] = [np.column_stack(list(columns.values()))] if columns else []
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
