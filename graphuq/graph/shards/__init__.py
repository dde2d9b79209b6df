"""A range of a graph's nodes with their incoming edges, which passes for a graph of its own.

Layers see a square adjacency. Its sums reach the other ranges' rows through a `Halo`: that of a rank gets
them from the other ranks, and that of one process's range from a file.
"""

from ...core.share import Share
from .. import Graph, _wrap
from .adjacency import ShardAdjacency, ShardPattern
from .halo import Halo


def shard_graph(halo: Halo) -> Graph:
    return _wrap(ShardAdjacency(ShardPattern(halo, is_looped=False), halo.is_weighted))


def share_of(graph: Graph) -> Share:
    pattern = graph.adjacency.pattern
    return pattern.halo.share if isinstance(pattern, ShardPattern) else Share.whole(graph.num_nodes)
