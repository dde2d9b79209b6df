"""GraphML and GML through NetworkX, and Matrix Market through SciPy."""

from __future__ import annotations

import io
import re
from pathlib import Path
from typing import Any

import scipy
import torch

from .dataset import UNLABELLED
from .formats import suffix_of
from .ignored import warn_of_stored_weights
from .limits import check_limit, check_size
from .source import Contents, adjacency_of, reading
from .text import read_text

_MOST_ROWS_PER_BYTE, _FEW_ROWS = 100, 2**20


def read_attributed(path: Path) -> Any:
    """A NetworkX graph."""
    with reading(path):
        return (_from_gml if suffix_of(path) == ".gml" else _from_graphml)(read_text(path))


def _from_graphml(text: str) -> Any:
    import networkx

    graph = networkx.parse_graphml(text, force_multigraph=True)
    for kind, items in (("node", graph.nodes.values()), ("edge", graph.edges.values())):
        for attributes in items:
            attributes.update(graph.graph.get(f"{kind}_default", {}) | attributes)
    return graph


def _from_gml(text: str) -> Any:
    """A node's `label` is its name, if each has its own."""
    import networkx

    # NetworkX refuses a repeated edge unless the file says that it has some.
    text = re.sub(r"(?m)^\s*graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
    graph = networkx.parse_gml(text, label="id")
    names = dict(graph.nodes(data="label"))
    if not all(isinstance(name, str | int) for name in names.values()) or len(set(names.values())) < len(
        names
    ):
        return graph
    for attributes in graph.nodes.values():
        del attributes["label"]
    return networkx.relabel_nodes(graph, names)


def read_matrix_market(path: Path) -> Any:
    """A SciPy COO array. The header's word alone allocates nothing."""
    content = read_text(path).encode()
    if not content.startswith(b"%%MatrixMarket"):
        raise ValueError(
            "it does not begin with %%MatrixMarket. If it is a plain edge list, rename it to .txt"
        )
    rows, columns, entries, _, field, _ = scipy.io.mminfo(io.BytesIO(content))
    check_size(rows, "rows")
    check_size(columns, "columns")
    check_limit(entries, "matrix entries")
    if entries > len(content) or rows > max(_FEW_ROWS, _MOST_ROWS_PER_BYTE * len(content)):
        raise ValueError(
            f"it is too short for the {rows:,} rows and {entries:,} entries that its header gives"
        )
    if field == "complex":
        raise ValueError("its entries are complex numbers")
    return scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(content + b"\n")))


def read_adjacency(path: Path) -> Any:
    with reading(path):
        matrix = read_matrix_market(path)
        if matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"an adjacency matrix must be square, not of shape {list(matrix.shape)}")
    matrix.eliminate_zeros()
    return matrix


def read_bare_graph(path: Path) -> Contents:
    """A Matrix Market file has neither features nor labels."""
    matrix = read_adjacency(path)
    warn_of_stored_weights(path.name, matrix.data)
    count = matrix.shape[0]
    return Contents(adjacency_of(matrix.row, matrix.col, count), None, torch.full((count,), UNLABELLED))
