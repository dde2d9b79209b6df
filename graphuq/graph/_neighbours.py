"""Drawing neighbours, and gathering their features, from CSRs that may be memory-mapped.

A node's draws are a function of the seed and of its id, so they do not depend on the batch that it is in.
An empty `weights` means ones.
"""

import numpy as np

from graphuq_kernels.spec import GOLDEN64, MIX64

from ._numba import compiled

_GOLDEN, _FIRST, _SECOND = (np.uint64(word) for word in (GOLDEN64, *MIX64))


@compiled
def _split_mix(state: np.uint64, counter: int) -> np.uint64:
    word = state + np.uint64(counter + 1) * _GOLDEN
    word = (word ^ (word >> np.uint64(30))) * _FIRST
    word = (word ^ (word >> np.uint64(27))) * _SECOND
    return word ^ (word >> np.uint64(31))


@compiled
def _choose(state: np.uint64, length: int, chosen: np.ndarray, taken: np.ndarray) -> None:
    """Floyd's algorithm: fills `chosen` with a uniform subset of range(length). `taken` is left all False."""
    for draw in range(len(chosen)):
        last = length - len(chosen) + draw
        pick = np.int64(_split_mix(state, draw) % np.uint64(last + 1))
        chosen[draw] = last if taken[pick] else pick
        taken[chosen[draw]] = True
    for pick in chosen:
        taken[pick] = False


@compiled
def looped_degrees(
    offsets: np.ndarray, columns: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Each node's weighted in-degree with its one loop, and that loop's weight: the last given, or else 1."""
    degrees, loops = np.zeros(len(offsets) - 1), np.ones(len(offsets) - 1, np.float32)
    for node in range(len(degrees)):
        total = 0.0
        for edge in range(offsets[node], offsets[node + 1]):
            weight = weights[edge] if len(weights) else 1.0
            if columns[edge] == node:
                loops[node] = weight
            else:
                total += weight
        degrees[node] = total + loops[node]
    return degrees, loops


@compiled
def draw_neighbours(
    offsets: np.ndarray,
    columns: np.ndarray,
    weights: np.ndarray,
    loops: np.ndarray,
    targets: np.ndarray,
    fanout: int,
    looped: bool,
    loop_is_drawn: bool,
    seed: np.uint64,
    places: np.ndarray,
) -> tuple[np.ndarray, int, np.ndarray, np.ndarray, np.ndarray]:
    """`fanout` of each target's edges, each weighted by 1 over its chance of being drawn, and its one loop.

    Returns the nodes reached, the distinct `targets` first; the number of loops; and a CSR whose columns
    are places among those nodes. If `loop_is_drawn`, the loop is one more candidate for one more draw. A
    loop among the graph's own edges is passed over. Unless `looped`, none is added or passed over.
    `places` is scratch: a zero per node, and left so.
    """
    extra = int(loop_is_drawn)
    most_edges = longest = 0
    for node in targets:
        length = offsets[node + 1] - offsets[node]
        most_edges, longest = most_edges + min(length, fanout) + 1, max(longest, length)
    nodes = np.empty(min(len(targets) + most_edges, len(places)), np.int32)
    ends = np.zeros(len(targets) + 1, np.int64)
    sources, values = np.empty(most_edges, np.int32), np.empty(most_edges, np.float32)
    chosen, taken = np.empty(min(longest, fanout) + 1, np.int64), np.zeros(longest + 1, np.bool_)

    reached, count, num_loops = len(targets), 0, 0
    for row, node in enumerate(targets):
        nodes[row], places[node] = node, row + 1
    for row, node in enumerate(targets):
        length = offsets[node + 1] - offsets[node]
        draws, has_loop = min(length, fanout) + extra, looped and not loop_is_drawn
        if length > fanout:
            _choose(_split_mix(seed, node), length + extra, chosen[:draws], taken)
        for draw in range(draws):
            pick = chosen[draw] if length > fanout else draw
            if pick == length:
                has_loop = True
                continue
            edge = offsets[node] + pick
            source = columns[edge]
            if source == node:
                if looped:
                    continue
                num_loops += 1
            if not places[source]:
                nodes[reached] = source
                reached += 1
                places[source] = reached
            sources[count] = places[source] - 1
            values[count] = (weights[edge] if len(weights) else 1.0) * (length + extra) / draws
            count += 1
        if has_loop:
            sources[count] = row
            values[count] = loops[node] * ((length + 1) / draws if loop_is_drawn else 1.0)
            count, num_loops = count + 1, num_loops + 1
        ends[row + 1] = count
    for node in nodes[:reached]:
        places[node] = 0
    return nodes[:reached], num_loops, ends, sources[:count], values[:count]


@compiled
def sparse_rows(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Those rows of a CSR matrix, as another."""
    ends = np.zeros(len(rows) + 1, offsets.dtype)
    ends[1:] = np.cumsum(offsets[rows + 1] - offsets[rows])
    out_columns, out_values = np.empty(ends[-1], columns.dtype), np.empty(ends[-1], values.dtype)
    for place, row in enumerate(rows):
        shift = offsets[row] - ends[place]
        for entry in range(ends[place], ends[place + 1]):
            out_columns[entry], out_values[entry] = columns[entry + shift], values[entry + shift]
    return ends, out_columns, out_values


@compiled
def dense_rows(
    offsets: np.ndarray, columns: np.ndarray, values: np.ndarray, rows: np.ndarray, width: int
) -> np.ndarray:
    """Those rows of a CSR matrix, with their zeros."""
    out = np.zeros((len(rows), width), values.dtype)
    for place, row in enumerate(rows):
        for entry in range(offsets[row], offsets[row + 1]):
            out[place, columns[entry]] += values[entry]
    return out
