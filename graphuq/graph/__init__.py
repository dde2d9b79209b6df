"""`Graph`: edges from any of the usual containers, checked once."""

from __future__ import annotations

from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from ..core.checks import check_choice, check_compressed, check_count, check_values
from .adjacency import Adjacency
from .pattern import Pattern, edge_numbers, group_edges, lasting

MAX_NODES = 2**31 - 1  # node ids are int32 in the kernels
_EDGES_AT_ONCE = 1 << 22


class Graph:
    """Edges exactly as given, running source → target, with their derived forms cached.

    Args:
        edge_index: integers [2, E] (a tensor, an array or lists); a PyG `Data`; or a square SciPy,
            torch or torch-sparse matrix whose entry [i, j] is the weight of the edge i → j.
        num_nodes: by default the container's own count, or else the largest id plus one.
        edge_weight: [E], in place of the container's own weights.
        undirected: also add the reverse of each edge that lacks one.

    The edges and weights are copied, so changing the inputs later changes nothing here. The exception
    is a weight that requires gradients: it is read anew on every use.

    >>> gq.Graph([[0, 1], [1, 2]], undirected=True)
    Graph(num_nodes=3, num_edges=4, device='cpu')
    """

    adjacency: Adjacency  # private to graphuq

    def __init__(
        self,
        edge_index: Any,
        num_nodes: int | None = None,
        edge_weight: Any = None,
        *,
        undirected: bool = False,
    ):
        edges, own_count, own_weight = _unpack(edge_index)
        if None not in (num_nodes, own_count) and num_nodes != own_count:
            raise ValueError(f"num_nodes is {num_nodes}, but the graph given has {own_count} nodes")
        with lasting():
            pattern = checked_pattern(edges, own_count if num_nodes is None else num_nodes)
            weight = _checked_weight(own_weight if edge_weight is None else edge_weight, pattern)
            self.adjacency = _with_reverses(pattern, weight) if undirected else Adjacency(pattern, weight)

    @property
    def num_nodes(self) -> int:
        return self.adjacency.pattern.num_targets

    @property
    def num_edges(self) -> int:
        return self.adjacency.pattern.num_edges

    @property
    def device(self) -> torch.device:
        return self.adjacency.device

    @property
    def edge_index(self) -> Tensor:
        """A copy of the edges, int64 [2, E]."""
        return torch.stack([self.adjacency.pattern.source, self.adjacency.pattern.target]).long()

    @property
    def edge_weight(self) -> Tensor | None:
        """A copy of the weights [E], or None for an unweighted graph."""
        weight = self.adjacency.weight(self.adjacency.dtype)
        return None if weight is None else weight.clone()

    def normalized(self, kind: Literal["sym", "row"] = "sym", self_loops: bool = True) -> Graph:
        """The graph with weights w / √(d[source] · d[target]) or w / d[target], as in PyG.

        d is the weighted in-degree. With `self_loops`, each node has exactly one loop, listed after the
        other edges: of weight 1 where it had none.

        Args:
            kind: "sym" for the first, and "row" for the second.
            self_loops: whether to add them first.

        >>> gq.Graph([[0], [1]]).normalized("row").edge_weight
        tensor([0.5000, 1.0000, 0.5000])
        """
        check_choice("the normalisation", kind, ("sym", "row"))
        adjacency = self.adjacency.normalized(kind, self_loops)
        return self.adjacency.cached(("graph", kind, self_loops), lambda: _wrap(adjacency))

    def to(self, device: torch.device | str) -> Graph:
        """The same graph on a device, or this very one if it is there already.

        Args:
            device: such as "cpu" or "cuda".

        >>> gq.Graph([[0], [1]]).to("cpu").device
        device(type='cpu')
        """
        device = torch.empty(0, device=device).device  # "cuda" becomes "cuda:0"
        if device == self.device:
            return self
        with lasting():
            return _wrap(self.adjacency.to(device))

    def __repr__(self) -> str:
        return f"Graph(num_nodes={self.num_nodes}, num_edges={self.num_edges}, device='{self.device}')"


def graph_for(edges: Any, num_nodes: int, device: torch.device, edge_weight: Tensor | None = None) -> Graph:
    """The graph for features of `num_nodes` rows on `device`. Raw edges are checked anew on every call."""
    if isinstance(edges, Graph) and edge_weight is None:
        graph = edges
    elif isinstance(edges, Graph):
        graph = _wrap(with_weights(edges.adjacency.pattern, edge_weight))
    elif is_matrix(edges):
        raise TypeError(
            "a bare sparse matrix could run either way: pass Graph(matrix) if its rows are sources, "
            "or Graph(adj_t.t()) if they are targets, as in PyG's layers"
        )
    else:
        graph = Graph(edges, num_nodes, edge_weight)
    if graph.num_nodes != num_nodes:
        raise ValueError(f"x has {num_nodes} rows, but the graph has {graph.num_nodes} nodes")
    if graph.device != device:
        raise ValueError(f"x is on {device}, but the graph is on {graph.device}: move one with .to()")
    return graph


def with_weights(pattern: Pattern, edge_weight: Any) -> Adjacency:
    return Adjacency(pattern, _checked_weight(edge_weight, pattern))


def _wrap(adjacency: Adjacency) -> Graph:
    graph = Graph.__new__(Graph)
    graph.adjacency = adjacency
    return graph


def is_matrix(edges: Any) -> bool:
    """A torch sparse tensor or a torch-sparse `SparseTensor`."""
    return edges.layout != torch.strided if isinstance(edges, Tensor) else hasattr(edges, "sparse_sizes")


def _unpack(edges: Any) -> tuple[Any, int | None, Any]:
    """The edge index, node count and weights of a container. Duck typing keeps its package optional."""
    if isinstance(edges, Tensor) and is_matrix(edges):
        if edges.dim() != 2 or edges.dense_dim() != 0:
            raise ValueError(f"a sparse adjacency must be a plain matrix, not of shape {list(edges.shape)}")
        check_compressed("the adjacency", edges)
        entries = edges.to_sparse_coo().coalesce()
        return entries.indices(), _side(edges.shape), entries.values()
    if is_matrix(edges):
        source, target, weight = edges.coo()
        return (source, target), _side(edges.sparse_sizes()), weight
    if hasattr(edges, "tocoo"):
        entries = edges.tocoo()
        return (entries.row, entries.col), _side(edges.shape), entries.data
    if getattr(edges, "edge_index", None) is not None:
        return edges.edge_index, getattr(edges, "num_nodes", None), getattr(edges, "edge_weight", None)
    if getattr(edges, "adj_t", None) is not None:
        edge_index, count, weight = _unpack(edges.adj_t)
        return (edge_index[1], edge_index[0]), count, weight
    return edges, None, None


def _side(shape: Any) -> int:
    if len(shape) != 2 or shape[0] != shape[1]:
        raise ValueError(f"an adjacency matrix must be square, not of shape {list(shape)}")
    return int(shape[0])


def _as_tensor(name: str, values: Any) -> Tensor:
    """Without a copy where torch can do without: the caller makes the one that is kept."""
    if isinstance(values, Tensor):
        return values.as_tensor() if hasattr(values, "as_tensor") else values  # PyG's EdgeIndex
    try:
        if isinstance(values, np.ndarray):  # torch takes neither negative strides nor read-only memory
            is_usable = values.flags.writeable and min(values.strides, default=0) >= 0
            return torch.from_numpy(values if is_usable else values.copy())
        if _holds_arrays(values):
            return torch.stack([_as_tensor(name, row) for row in values])
        return torch.tensor(values)
    except (TypeError, ValueError, RuntimeError) as error:
        raise TypeError(f"cannot read {name} from a {type(values).__name__}: {error}") from None


def _holds_arrays(values: Any) -> bool:
    return isinstance(values, (list, tuple)) and bool(values) and isinstance(values[0], (Tensor, np.ndarray))


def _ends(edge_index: Any) -> list[Tensor]:
    """Sources and targets, as signed integers of at least 32 bits."""
    ends = [_as_tensor("edge_index", row) for row in edge_index] if _holds_arrays(edge_index) else []
    if len(ends) != 2 or ends[0].dim() != 1 or ends[0].shape != ends[1].shape:
        edges = _as_tensor("edge_index", edge_index)
        if edges.dim() != 2 or len(edges) != 2:
            raise ValueError(f"edge_index must have shape [2, edges], not {list(edges.shape)}")
        ends = list(edges)
    for end in ends:
        if len(end) and (end.is_floating_point() or end.is_complex() or end.dtype == torch.bool):
            raise TypeError(f"edge_index must hold integer node ids, not {end.dtype}")
    return [end if end.dtype == torch.int32 else end.long() for end in ends]


def checked_pattern(edge_index: Any, num_nodes: int | None, num_targets: int | None = None) -> Pattern:
    """A copy of the edges. With `num_targets` it is rectangular, and `num_nodes` counts the sources."""
    ends = _ends(edge_index)
    ranges = [tuple(map(int, torch.aminmax(end))) if len(end) else (0, -1) for end in ends]
    if (lowest := min(low for low, _ in ranges)) < 0:
        raise ValueError(f"edge_index holds the negative node id {lowest}")
    count = max(high for _, high in ranges) + 1 if num_nodes is None else num_nodes
    check_count("num_nodes", count, least=0)
    counts = int(count), int(count if num_targets is None else num_targets)
    for (_, highest), count in zip(ranges, counts, strict=True):
        if count > MAX_NODES:
            raise ValueError(f"a graph may have at most {MAX_NODES:,} nodes, not {count:,}")
        if highest >= count:
            raise ValueError(f"edge_index holds the node id {highest}, out of range for {count} nodes")
    source, target = (end.to(torch.int32, copy=True, memory_format=torch.contiguous_format) for end in ends)
    return Pattern(source, target, *counts, num_loops=int(torch.count_nonzero(source == target)))


def _checked_weight(edge_weight: Any, pattern: Pattern) -> Tensor | None:
    if edge_weight is None:
        return None
    weight = _as_tensor("edge_weight", edge_weight)
    if weight.shape != (pattern.num_edges,):
        raise ValueError(f"edge_weight must have shape [{pattern.num_edges}], not {list(weight.shape)}")
    if weight.is_complex():
        raise TypeError(f"edge_weight must be real, not {weight.dtype}")
    check_values(
        weight.isfinite(),
        "edge weights must be finite",
        lambda edge: f"edge {pattern.source[edge]} → {pattern.target[edge]} has weight {weight[edge].item()}",
    )
    if weight.requires_grad:
        return weight
    return weight.to(pattern.device, weight.dtype if weight.is_floating_point() else torch.float32, copy=True)


def _with_reverses(pattern: Pattern, weight: Tensor | None) -> Adjacency:
    if weight is not None and weight.requires_grad:
        raise ValueError("undirected=True cannot follow weights that need gradients: give both directions")
    source, target, count = pattern.source, pattern.target, pattern.num_targets
    lone = _lacks_reverse(source, target, count)
    ends = torch.cat([source, target[lone]]), torch.cat([target, source[lone]])
    both = Pattern(*ends, count, count, pattern.num_loops)
    return Adjacency(both, None if weight is None else torch.cat([weight, weight[lone]]))


def _lacks_reverse(source: Tensor, target: Tensor, count: int) -> Tensor:
    """Looks the reversed edges up among the edges. Both are sorted first, so the search streams."""

    def sorted_by(major: Tensor, minor: Tensor) -> tuple[Tensor, ...]:  # two counting sorts
        order = group_edges(minor, edge_numbers(len(minor), minor.device), count)[1]
        return group_edges(major.index_select(0, order), order, count)[1].split(_EDGES_AT_ONCE)

    keys = torch.cat([source[run].long() << 32 | target[run] for run in sorted_by(source, target)])
    lone = torch.empty_like(source, dtype=torch.bool)
    for run in sorted_by(target, source):
        wanted = target[run].long() << 32 | source[run]
        lone[run] = keys[torch.searchsorted(keys, wanted).clamp_(max=len(keys) - 1)] != wanted
    return lone
