"""`read_graph`: a user's own data, in whatever form, as a `Dataset` that is ready for fitting."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..core.forks import fork_safe
from .dataset import Dataset
from .formats import ATTRIBUTED, check_may_hold_labels, is_whole_graph, refuse_as_table, suffix_of
from .graph_files import read_attributed
from .loading import read
from .names import Name, as_name
from .options import Options
from .pyg import from_pyg, is_pyg
from .source import reading
from .splits import with_calibration

_OF_ATTRIBUTES = (  # the options that apply to them
    *("features", "label", "columns", "split", "directed", "weight", "sum_repeats"),
    *("categorical", "text", "numeric", "ignore", "unlabelled"),
)


@fork_safe
def read_graph(
    nodes: Any = None,
    edges: Any = None,
    features: Any = None,
    *,
    id: str | None = None,
    label: str | None = None,
    columns: Sequence[str] | None = None,
    directed: bool | None = None,
    source: str | None = None,
    target: str | None = None,
    weight: str | None = None,
    split: str | None = None,
    keys: Mapping[str, str] | None = None,
    seed: int | None = 0,
    like: Any = None,
    categorical: Sequence[str] | None = None,
    text: Sequence[str] | None = None,
    numeric: Sequence[str] | None = None,
    ignore: Sequence[str] | None = None,
    unlabelled: Sequence[Name] | None = None,
    require_labels: bool = True,
    sum_repeats: bool | None = None,
    bipartite: bool | None = None,
) -> Dataset:
    """Read a node table and an edge list, or a whole graph, and split its labelled nodes for fitting.

    Args:
        nodes: A CSV, TSV or Parquet table, a DataFrame, or a list of them. Or, alone, a whole graph: what
            `load` reads by its path, a PyG `Data` or a NetworkX graph, whose attributes serve as columns.
        edges: The same with an edge in each row, or a Matrix Market, GraphML or GML file.
        features: A matrix with the node table's rows (.npy, SciPy .npz, .mtx, or in memory), or a JSON file
            or dict that lists each node's feature ids.
        id, label, split: Columns of the node table, by default those with a usual name.
        columns: The node table's feature columns. By default all but identifiers, or none with `features`.
        directed: Keep each edge's direction. By default only PyG, NetworkX, GraphML and GML graphs do.
        source, target: Columns of the edge list, by default those with a usual name or the first two.
        weight: The column of edge weights; without it there are none.
        keys: The variables of a .mat file that hold the "edges", "features" and "labels".
        seed: Draws the training, validation and calibration nodes that the data does not name.
        like: A model or a `Dataset`, or its `reading`, which supplies the defaults. Labels are then optional.
        categorical, text, numeric: Columns to take as such, whatever they seem to be.
        ignore: Columns to leave out.
        unlabelled: Labels that stand for none, such as "unknown".
        require_labels: False reads a graph that has none yet, or of one class only, for `suggest`.
        sum_repeats: Add up the weights of a repeated edge, or without `weight` count its rows.
        bipartite: Whether one end of the edges names things that the node table lacks, such as the items
            that its users bought. They become nodes without labels.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": range(40), "age": range(20, 60), "label": ["cat", "dog"] * 20})
        >>> edges = pd.DataFrame({"source": range(38), "target": range(2, 40)})
        >>> data = gq.read_graph(nodes, edges)  # or the paths of two files
        >>> data.feature_names, data.class_names, data.graph.num_edges
        (('age',), ('cat', 'dog'), 76)
    """
    earlier = getattr(like, "reading", like)
    if not isinstance(earlier, Mapping | None):
        raise TypeError(f"like must be a model, a Dataset or its reading, not {type(like).__name__}")
    given: dict[str, Any] = {"columns": columns, "categorical": categorical, "text": text, "numeric": numeric}
    given |= {"ignore": ignore, "unlabelled": unlabelled}
    given = {option: _as_list(names) for option, names in given.items() if names is not None}
    given |= {"id": id, "label": label, "split": split, "keys": keys, "source": source, "target": target}
    given |= {"directed": directed, "weight": weight, "sum_repeats": sum_repeats, "bipartite": bipartite}
    given = {option: value for option, value in given.items() if value is not None}
    options = Options(given, earlier or {}, needs_labels=like is None and require_labels, seed=seed)
    return with_calibration(read_as_given(nodes, edges, features, options), seed)


def as_dataset(data: Any, *, seed: int | None = 0) -> Dataset:
    """A `Dataset` unchanged, or a PyG `Data` or NetworkX graph as `read_graph` reads it, labelled or not.

    Its validation nodes stay as given, and if none is left to calibrate it has no calibration mask.

    Args:
        data: A `Dataset`, a PyG `Data` or a NetworkX graph.
        seed: Draws the training, validation and calibration nodes that the data does not name.

    Example:
        >>> import networkx as nx
        >>> gq.data.as_dataset(nx.path_graph(5)).y  # none has a label
        tensor([-1, -1, -1, -1, -1])
    """
    if isinstance(data, Dataset):
        return data
    if not (is_networkx(data) or is_pyg(data)):
        raise TypeError(
            "expected a Dataset (see graphuq.load and graphuq.read_graph), a PyG Data or a NetworkX graph, "
            f"not {type(data).__name__}"
        )
    data = read_as_given(data, None, None, Options({}, {}, needs_labels=False, seed=seed))
    return data if data.calibration_mask.any() else replace(data, calibration_mask=None)


def read_as_given(nodes: Any, edges: Any, features: Any, options: Options) -> Dataset:
    """Every set that the data names stays whole."""

    def refuse(form: str, *allowed: str) -> None:
        passed = [name for name, value in (("edges", edges), ("features", features)) if value is not None]
        if unused := [option for option in (*passed, *options.given) if option not in allowed]:
            raise ValueError(f"{unused[0]} does not apply to {form}")

    if is_networkx(nodes) or suffix_of(nodes) in ATTRIBUTED:
        from .tables import from_networkx  # imports pandas

        if is_networkx(nodes):
            refuse("a NetworkX graph", *_OF_ATTRIBUTES)
            return from_networkx(nodes, features, options)
        refuse(f"{nodes}, which holds a whole graph", *_OF_ATTRIBUTES)
        return from_networkx(read_attributed(Path(nodes).expanduser()), features, options, str(nodes))
    if is_pyg(nodes):
        refuse("a PyG Data", "directed")
        return from_pyg(nodes, options.seed, undirected=options.get("directed") is False)
    if options.needs_labels:
        check_may_hold_labels(nodes)
    if is_whole_graph(nodes) or (edges is None and _is_folder(nodes)):
        refuse(f"{nodes}, which holds a whole graph", "directed", "keys")
        whole = read(Path(nodes), directed=bool(options.get("directed")), keys=options.get("keys"))
        return whole.split_for_fitting(options.seed)
    if edges is None:
        if suffix_of(nodes):
            with reading(path := Path(nodes).expanduser()):
                refuse_as_table(path, "node")
        raise ValueError(
            "edges are needed, unless nodes is a whole graph (a file of one, a folder, PyG or NetworkX)"
        )
    if "keys" in options.given:
        raise ValueError("keys applies to .mat files only")
    from .tables import from_tables

    return from_tables(nodes, edges, features, options)


def is_networkx(data: Any) -> bool:
    return "networkx" in sys.modules and isinstance(data, sys.modules["networkx"].Graph)


def _is_folder(data: Any) -> bool:
    return isinstance(data, str | os.PathLike) and Path(data).expanduser().is_dir()


def _as_list(names: Any) -> list[Name]:
    return [
        as_name(name)
        for name in (names if isinstance(names, Iterable) and not isinstance(names, str) else [names])
    ]
