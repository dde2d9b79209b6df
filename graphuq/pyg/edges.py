"""From the edges that a PyG layer is given to an `Adjacency` that means the same.

Each `for_...` returns None where only PyG's code would give PyG's answer.
"""

from typing import Any

import torch
from torch import Tensor

from ..core.checks import check_compressed, check_values
from ..core.dispatch import is_traced
from ..core.torch_private import is_faking, outside_transforms, whole_batch
from ..graph import Graph, checked_pattern, graph_for, with_weights
from ..graph.adjacency import Adjacency
from ..graph.csr import rows_of
from ..graph.pattern import Pattern
from ..nn.layer import bipartite, node_counts
from .memory import remembered

Counts = tuple[int, int]  # of sources and of targets


def for_normalising(conv: Any, x: Tensor, edges: Any, weight: Tensor | None) -> Adjacency | None:
    """For GCN, GCNII and APPNP."""
    counts, adds_loops = (x.shape[0], x.shape[0]), conv.normalize and conv.add_self_loops
    if weight is not None and not (_is_plain(weight) and weight.dim() == 1):
        return None
    if isinstance(edges, Graph):
        adjacency = graph_for(edges, x.shape[0], x.device).adjacency
    elif _is_plain(edges) and _is_recorded():
        return _recorded_with_weights(edges, x, weight, adds_loops)
    elif _is_plain(edges):
        adjacency = _listed(edges, counts)
    elif weight is None and _is_matrix(edges, counts):
        adjacency = _matrix(edges)
        adjacency = _with_loops_raised(adjacency) if adds_loops else adjacency
    else:
        return None
    if weight is not None:
        adjacency = _weighted(adjacency, weight)
    return None if conv.normalize and _has_harmless_negatives(adjacency, adds_loops) else adjacency


def for_reducing(conv: Any, x: Any, edges: Any, size: Any) -> Graph | Adjacency | None:
    """For SAGE and GIN. PyG multiplies by the values of an `adj_t`, which our kernels do in a sum only."""
    adjacency = _unweighted_unless_matrix(x, edges, size, adds_loops=False)
    is_lacking = isinstance(adjacency, Adjacency) and adjacency.is_weighted and conv.aggr in ("mean", "max")
    return None if is_lacking else adjacency


def for_attending(conv: Any, x: Any, edges: Any, size: Any, with_weights: Any) -> Graph | Adjacency | None:
    """For the GATs. Given an `adj_t`, PyG returns the coefficients in one, and adds loops its own way."""
    is_matrix = isinstance(edges, Tensor) and edges.layout != torch.strided
    if is_matrix and (with_weights or edges.shape[0] != edges.shape[1]):
        return None
    return _unweighted_unless_matrix(x, edges, size, conv.add_self_loops)


def _unweighted_unless_matrix(x: Any, edges: Any, size: Any, adds_loops: bool) -> Graph | Adjacency | None:
    if isinstance(edges, Graph):
        return edges
    sources, targets = (x, x) if isinstance(x, Tensor) else x
    if targets is None and size is None:  # an `adj_t` or an `EdgeIndex` may know the number of targets
        is_sized = isinstance(edges, Tensor) and edges.layout != torch.strided
        size = (None, edges.shape[0] if is_sized else getattr(edges, "num_cols", None))
    counts = node_counts(sources, targets, size)
    if _is_plain(edges):
        return _recorded(edges, counts, adds_loops) if _is_recorded() else _listed(edges, counts)
    return _matrix(edges) if _is_matrix(edges, counts) else None


def _is_plain(tensor: Any) -> bool:
    """Dense, and not batched by `vmap`."""
    if not isinstance(tensor, Tensor) or tensor.layout != torch.strided:
        return False
    return torch.compiler.is_compiling() or whole_batch(tensor) is None


def _is_matrix(edges: Any, counts: Counts) -> bool:
    """A constant torch `adj_t` of that size."""
    return (
        isinstance(edges, Tensor)
        and edges.layout in (torch.sparse_csr, torch.sparse_coo)
        and tuple(edges.shape) == counts[::-1]
        and edges.dense_dim() == 0
        and (edges.is_sparse_csr or edges.is_coalesced())
        and not (edges.requires_grad or is_traced() or is_faking())
    )


def _listed(edge_index: Any, counts: Counts) -> Adjacency:
    if is_traced():  # what is kept must outlive the transform
        with outside_transforms():
            return _listed(torch.func.debug_unwrap(edge_index), counts)
    plain = edge_index.as_tensor() if hasattr(edge_index, "as_tensor") else edge_index  # PyG's EdgeIndex
    return remembered(edge_index, [plain], counts, lambda: bipartite(plain, counts))


def _weighted(edges: Adjacency, weight: Tensor) -> Adjacency:
    if weight.requires_grad or is_traced() or is_faking():
        return with_weights(edges.pattern, weight)
    return remembered(weight, [weight], edges.pattern, lambda: with_weights(edges.pattern, weight))


def _matrix(adj_t: Tensor) -> Adjacency:
    """Its rows are targets. Values that are all 1 are no weights."""
    indices = [adj_t.crow_indices(), adj_t.col_indices()] if adj_t.is_sparse_csr else list(adj_t.indices())
    (rows, source), values = indices, adj_t.values()

    def build() -> Adjacency:
        check_compressed("adj_t", adj_t)
        target = rows_of(rows, len(source)) if adj_t.is_sparse_csr else rows
        pattern = checked_pattern([source, target], adj_t.shape[1], adj_t.shape[0])
        return with_weights(pattern, None if (values == 1).all() else values)

    return remembered(adj_t, [*indices, values], adj_t.shape, build)


def _with_loops_raised(matrix: Adjacency) -> Adjacency:
    """To an `adj_t`, PyG adds the identity, where it gives an `edge_index` only the loops that it lacks."""

    def build() -> Adjacency:
        pattern, weight = matrix.pattern, matrix.weight(matrix.dtype)
        is_loop = (pattern.source == pattern.target).to(matrix.dtype)
        return Adjacency(pattern, is_loop + (1 if weight is None else weight))

    return matrix.cached("loops raised", build) if matrix.pattern.num_loops else matrix


def _has_harmless_negatives(adjacency: Adjacency, adds_loops: bool) -> bool:
    """PyG normalises negative weights if no degree is negative. Else it gives NaN, and we name the weight."""

    def find() -> bool:
        weight = adjacency.weight(adjacency.dtype)
        if weight is None or not (weight < 0).any():
            return False
        return bool(((adjacency.looped() if adds_loops else adjacency).degree() >= 0).all())

    return not _is_recorded() and adjacency.weighted_form(("harmless negatives", adds_loops), find)


def _is_recorded() -> bool:
    """A program that is being recorded has to build its graph itself, and cannot look at the edges yet."""
    return torch.compiler.is_compiling() or is_faking()


def _recorded(edge_index: Tensor, counts: Counts, adds_loops: bool) -> Adjacency:
    """It claims to have no loops. Only adding loops asks, and then they have been taken out."""
    ends = _recorded_ends(edge_index, counts)
    if adds_loops:
        is_kept = ends[0] != ends[1]
        ends = ends[0][is_kept], ends[1][is_kept]
    return Adjacency(Pattern(*ends, *counts, num_loops=0))


def _recorded_ends(edge_index: Tensor, counts: Counts) -> tuple[Tensor, Tensor]:
    if edge_index.dim() != 2 or edge_index.shape[0] != 2 or edge_index.is_floating_point():
        raise ValueError("edge_index must hold integer node ids, in the shape [2, edges]")
    # Compiled code may run its assertion late, so the kernels get ids that are in range in any case.
    source, target = (edge_index[side].clamp(0, counts[side] - 1) for side in (0, 1))
    check_values(
        (source == edge_index[0]) & (target == edge_index[1]) & (min(counts) > 0),
        "the node ids in edge_index must be in range",
        lambda edge: f"one edge is {edge_index[0, edge]} → {edge_index[1, edge]}",
    )
    return source.int().contiguous(), target.int().contiguous()


class _AlreadyLooped(Adjacency):
    def looped(self) -> Adjacency:
        return Adjacency(self.pattern, self._weight)


def _recorded_with_weights(edge_index: Tensor, x: Tensor, weight: Any, adds_loops: bool) -> Adjacency:
    """With static shapes: a given loop hands its weight to the added one, and stays with a weight of 0."""
    count = x.shape[0]
    source, target = _recorded_ends(edge_index, (count, count))
    given = with_weights(Pattern(source, target, count, count, num_loops=0), weight)
    if not adds_loops:
        return given
    weight = torch.ones_like(source, dtype=x.dtype) if weight is None else weight
    is_loop, nodes = source == target, torch.arange(count, dtype=torch.int32, device=x.device)
    loops = weight.new_ones(count + 1).scatter(0, torch.where(is_loop, target, count).long(), weight)
    pattern = Pattern(torch.cat([source, nodes]), torch.cat([target, nodes]), count, count, num_loops=0)
    return _AlreadyLooped(pattern, torch.cat([weight.masked_fill(is_loop, 0), loops[:count]]))
