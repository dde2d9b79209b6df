"""GraphML and GML through NetworkX, and Matrix Market through SciPy."""

from __future__ import annotations

import io
import math
import re
from collections import Counter
from pathlib import Path
from typing import Any

import scipy
import torch

from .dataset import UNLABELLED
from .formats import suffix_of
from .ignored import warn_of_stored_weights
from .limits import check_size
from .source import Contents, adjacency_of, reading
from .text import read_bytes, read_text

# Some collections begin it with one % only.
_MATRIX_MARKET = re.compile(
    r"(?i)%+MatrixMarket +matrix +(\w+) +(\w+) +(\S+)\s+(?:%.*\s+)*+(\d+(?:[ \t]+\d+){1,2})\s"
)
_NO_NUMBER = re.compile(r"(?<!\S)(?![-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?(?!\S))\S+", re.ASCII)
_MOST_ROWS_PER_BYTE, _FEW_ROWS = 100, 2**20


def read_attributed(path: Path) -> Any:
    """A NetworkX graph."""
    with reading(path):
        return _from_gml(read_text(path)) if suffix_of(path) == ".gml" else _from_graphml(read_bytes(path))


def _from_graphml(content: bytearray) -> Any:
    import networkx

    reader = networkx.GraphMLReader(force_multigraph=True)
    graphs = list(reader(path=io.BytesIO(content))) or [
        networkx.parse_graphml(bytes(content), force_multigraph=True)
    ]
    if len(graphs) > 1:
        raise ValueError(
            f"it holds {len(graphs)} graphs, and graphuq reads one: save each in a file of its own"
        )
    (graph,), declared = graphs, Counter(node.get("id") for node in reader.xml.iterfind(".//{*}node"))
    if faults := [node for node in graph if declared[node] != 1]:
        raise ValueError(f"node {faults[0]!r} is declared {declared[faults[0]]} times, and not once")
    for kind, items in (("node", graph.nodes.values()), ("edge", graph.edges.values())):
        for attributes in items:
            attributes.update(graph.graph.get(f"{kind}_default", {}) | attributes)
    return graph


def _from_gml(text: str) -> Any:
    """A node's `label` is its name, if each has its own."""
    import networkx

    # NetworkX refuses a repeated edge unless the file says that it has some.
    text = re.sub(r"(?<!\S)graph\s*\[", r"\g<0> multigraph 1 ", text, count=1)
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
    """A SciPy COO array. SciPy's native parser trusts the header, and cuts short what it cannot read."""
    if not (found := _MATRIX_MARKET.match(text := read_text(path))):
        raise ValueError(
            "it does not begin with a %%MatrixMarket header and sizes. Name a plain edge list .txt"
        )
    layout, field, symmetry = (word.lower() for word in found.group(1, 2, 3))
    rows, columns, *given = map(int, found[4].split())
    check_size(rows, "rows")
    check_size(columns, "columns")
    if field == "complex":
        raise ValueError("its entries are complex numbers")
    if symmetry != "general" and rows != columns:
        raise ValueError(f"it says that it is {symmetry}, but has {rows:,} rows and {columns:,} columns")
    body = text[found.end() :]
    if stray := _NO_NUMBER.search(body):
        line = text.count("\n", 0, found.end() + stray.start()) + 1
        raise ValueError(f"line {line} has {stray[0][:40]!r}, which is no number such as 1234.5")
    if layout == "coordinate":
        entries, each = sum(given), 2 + (field != "pattern")
    else:
        diagonal = rows * (symmetry != "skew-symmetric")
        entries, each = rows * columns if symmetry == "general" else math.comb(rows, 2) + diagonal, 1
    numbers = sum(1 for _ in re.finditer(r"\S+", body))
    if numbers != each * entries or rows > max(_FEW_ROWS, _MOST_ROWS_PER_BYTE * len(text)):
        promised = f"{rows:,} rows and {entries:,} entries"
        raise ValueError(f"its {numbers:,} numbers do not suit the {promised} that its header gives")
    header = f"%%MatrixMarket matrix {layout} {field.replace('integer', 'real')} {symmetry}\n{found[4]}\n"
    return scipy.sparse.coo_array(scipy.io.mmread(io.BytesIO(f"{header}{body}\n".encode())))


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
