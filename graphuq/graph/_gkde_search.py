"""Breadth-first search from 64 sources at once, a bit of a machine word for each.

`seen[v]` has a bit set for every source that has reached node v, and `fresh[v]` for those that arrive at
the current depth. One hop ORs `seen` along the edges: pushed out of the frontier while that is small, and
otherwise pulled into the nodes that still miss a source. Memory is 28 bytes per node, besides the result.

Indices are unsigned, which spares numba its test for negative ones in the inner loops.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.extending import intrinsic

from ._numba import compiled

WORD = 64

# Pushing along an edge is a scattered write behind a branch. Pulling is a read, and often stops early.
_PULLS_PER_PUSH = 8


class Edges(NamedTuple):
    """Node v's neighbours are `neighbours[offsets[v] : offsets[v + 1]]`."""

    offsets: np.ndarray  # uint64 [N + 1]
    neighbours: np.ndarray  # uint32 [E]


@intrinsic
def _popcount(typing_context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda context, builder, signature, words: builder.ctpop(words[0])


@compiled
def _push(outgoing: Edges, frontier: np.ndarray, seen: np.ndarray, fresh: np.ndarray, out: np.ndarray) -> int:
    """Set `fresh` for the next depth, list its nodes in `out` and return their number."""
    offsets, neighbours = outgoing
    count = 0
    for node in frontier:
        bits = seen[node]
        for target in neighbours[offsets[node] : offsets[node + 1]]:
            arriving = bits & ~seen[target]
            if arriving:
                if not fresh[target]:
                    out[count] = target
                    count += 1
                fresh[target] |= arriving
    return count


@compiled
def _pull(incoming: Edges, moving: np.uint64, seen: np.ndarray, fresh: np.ndarray, out: np.ndarray) -> int:
    """As `_push`. Only the `moving` sources, which reached a node at the last depth, can reach another."""
    offsets, neighbours = incoming
    count = 0
    for node in range(len(seen)):
        wanted = missing = moving & ~seen[node]
        edge, end = offsets[node], offsets[node + 1]
        while missing and edge < end:
            missing &= ~seen[neighbours[edge]]
            edge += np.uint64(1)
        if missing != wanted:
            fresh[node] = wanted ^ missing
            out[count] = node
            count += 1
    return count


@compiled
def spread_evidence(
    outgoing: Edges,
    incoming: Edges,
    sources: np.ndarray,
    classes: np.ndarray,
    kernel: np.ndarray,
    evidence: np.ndarray,
) -> int:
    """Add `kernel[d]` to `evidence[v, classes[i]]` wherever node v is d hops from `sources[i]`.

    `classes` is sorted, so a word holds few of them and one popcount credits all of a class's sources.
    Returns the work done: the nodes that each word reached, and the edges that leave them.
    """
    num_nodes = len(evidence)
    seen, fresh = np.zeros(num_nodes, np.uint64), np.zeros(num_nodes, np.uint64)
    frontier, following = np.empty(num_nodes, np.uint32), np.empty(num_nodes, np.uint32)
    visited = np.empty(num_nodes, np.uint32)  # lets a search that stays local cost nothing elsewhere
    word_classes, class_bits = np.empty(WORD, np.uint32), np.empty(WORD, np.uint64)
    work = np.int64(0)

    for start in range(0, len(sources), WORD):
        count = num_classes = num_visited = 0
        for i in range(start, min(start + WORD, len(sources))):
            bit = np.uint64(1) << np.uint64(i - start)
            if i == start or classes[i] != classes[i - 1]:
                word_classes[num_classes], class_bits[num_classes] = classes[i], 0
                num_classes += 1
            class_bits[num_classes - 1] |= bit
            if not fresh[sources[i]]:
                frontier[count] = sources[i]
                count += 1
            fresh[sources[i]] |= bit

        for depth in range(len(kernel)):
            moving, frontier_edges = np.uint64(0), np.uint64(0)
            for node in frontier[:count]:
                if not seen[node]:
                    visited[num_visited] = node
                    num_visited += 1
                arrived, fresh[node] = fresh[node], 0
                seen[node] |= arrived
                moving |= arrived
                frontier_edges += outgoing.offsets[node + 1] - outgoing.offsets[node]
                for k in range(num_classes):
                    evidence[node, word_classes[k]] += kernel[depth] * _popcount(arrived & class_bits[k])
            if depth == len(kernel) - 1 or not frontier_edges:
                break
            if frontier_edges < (len(incoming.neighbours) + num_nodes) // _PULLS_PER_PUSH:
                count = _push(outgoing, frontier[:count], seen, fresh, following)
            else:
                count = _pull(incoming, moving, seen, fresh, following)
            frontier, following = following, frontier

        for node in visited[:num_visited]:
            seen[node] = 0
            work += 1 + np.int64(outgoing.offsets[node + 1] - outgoing.offsets[node])
    return int(work)


@compiled
def add_scaled(alpha: np.ndarray, first: int, evidence: np.ndarray, scales: np.ndarray) -> None:
    """`alpha[:, first + k] += scales[k] * evidence[:, k]`, in float64 but without a temporary."""
    for node in range(len(alpha)):
        for k in range(len(scales)):
            alpha[node, first + k] += scales[k] * evidence[node, k]


@compiled
def add_near_evidence(alpha: np.ndarray, outgoing: Edges, sources: np.ndarray, one_hop: float) -> None:
    """Add to `alpha`, a class's column, what its sources give to themselves and to their neighbours."""
    offsets, neighbours = outgoing
    evidence = np.zeros(len(alpha))
    last_from = np.full(len(alpha), -1)  # so that loops and parallel edges count for nothing
    for i, source in enumerate(sources):
        evidence[source] += 1
        last_from[source] = i
        for target in neighbours[offsets[source] : offsets[source + 1]]:
            if last_from[target] != i:
                last_from[target] = i
                evidence[target] += one_hop
    for node in range(len(alpha)):
        if evidence[node]:
            alpha[node] += evidence[node]


@compiled
def pull_words(offsets: np.ndarray, columns: np.ndarray, fresh: np.ndarray, missing: np.ndarray) -> None:
    """As `_pull`, for several words a node: clear from `missing` the bits that a row's sources have."""
    has_any = np.array([_union(words) != 0 for words in fresh])  # these stay in the cache
    for node, own in enumerate(missing):
        left = _union(own)
        for source in columns[offsets[node] : offsets[node + 1]]:
            if not left:
                break
            if has_any[source]:
                for word in range(len(own)):
                    own[word] &= ~fresh[source, word]
                left = _union(own)


@compiled
def _union(words: np.ndarray) -> np.uint64:
    bits = np.uint64(0)
    for word in words:
        bits |= word
    return bits


@compiled
def credit(
    alpha: np.ndarray,
    fresh: np.ndarray,
    words: np.ndarray,
    bits: np.ndarray,
    classes: np.ndarray,
    terms: np.ndarray,
) -> None:
    """`alpha[:, classes[i]] += terms[i]` for each of `bits[i]` that is set in `fresh[:, words[i]]`."""
    for node in range(len(alpha)):
        for run in range(len(words)):
            alpha[node, classes[run]] += terms[run] * _popcount(fresh[node, words[run]] & bits[run])
