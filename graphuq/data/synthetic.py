"""Generated graphs of any size, with hubs and planted classes: a degree-corrected block model.

Each node has a hidden rank r. Its class is r mod K, and the lower its rank, the more edges it draws.
"""

import math
import operator
import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.checks import check_count
from ..core.forks import fork_safe
from ..core.scratch import scratch_tensor
from ..graph import Graph
from .buckets import KEYS_AT_ONCE, Buckets, keys_of, mapped_graph, reversed_keys
from .converting import saved_as, scratch_for
from .dataset import Dataset
from .limits import LIMITS, MAX_SIZE
from .splits import TRAIN_PER_CLASS, make_split

HOMOPHILY = 0.9  # the share of draws that stay in their class by design, and not by chance
DISGUISED = 0.3  # the share of nodes with the features of a random class, which only their edges give away

_BLOCK = 2**16  # values drawn at once; the temporaries stay in cache
_ROUND = 2**24  # the most pairs drawn before repeats are taken out
_CROWDED = 1 / 4  # with more than this share of all pairs joined, most draws would be repeats


@fork_safe
def synthetic_graph(
    nodes: int,
    edges: int,
    features: int,
    classes: int,
    seed: int | None = 0,
    *,
    folder: str | os.PathLike[str] | None = None,
) -> Dataset:
    """A generated undirected graph whose classes show in both its edges and its dense features.

    Degrees have a power-law tail, the classes are equally large, and a node's number says nothing of either.
    Each class has 20 training nodes, and the others validate and test as in `load`.

    Args:
        nodes: At least 20 for each class.
        edges: Counted in both directions, as `Graph.num_edges` does. An odd number is rounded down.
        features: The columns of `x`.
        classes: The number of classes.
        seed: Decides everything.
        folder: Save it there and return it mapped, so that it may be larger than memory. Past 2²⁴ edges,
            those are then other ones of the same distribution.

    Example:
        >>> data = gq.synthetic_graph(nodes=200, edges=800, features=8, classes=3)
        >>> data.x.shape, data.graph.num_edges, int(data.train_mask.sum())
        (torch.Size([200, 8]), 800, 60)
    """
    check_count("nodes", nodes, most=MAX_SIZE)
    check_count("edges", edges, least=0)
    check_count("features", features, most=LIMITS["features"])
    check_count("classes", classes, most=LIMITS["classes"])
    nodes, edges, features, classes = int(nodes), int(edges), int(features), int(classes)
    if nodes < TRAIN_PER_CLASS * classes:
        raise ValueError(
            f"{classes:,} classes with {TRAIN_PER_CLASS} training nodes each need at least "
            f"{TRAIN_PER_CLASS * classes:,} nodes, not {nodes:,}"
        )
    if edges // 2 > math.comb(nodes, 2):
        raise ValueError(f"{nodes:,} nodes can have at most {nodes * (nodes - 1):,} edges, not {edges:,}")
    seed = int(torch.randint(2**62, ())) if seed is None else operator.index(seed)
    for_nodes, for_edges, for_features = np.random.default_rng(seed % 2**64).spawn(3)

    node_of = for_nodes.permutation(nodes).astype(np.int32)  # by rank
    labels = np.empty(nodes, np.int64)
    labels[node_of] = np.arange(nodes) % classes
    place = None if folder is None else Path(folder).expanduser()
    scratch = place and scratch_for(place)
    if scratch and KEYS_AT_ONCE < edges <= 2 * _CROWDED * math.comb(nodes, 2):
        graph = _mapped_graph(node_of, classes, edges // 2, for_edges, scratch)
    else:
        graph = Graph(_edge_index(node_of, classes, edges // 2, for_edges), nodes)
    shape = nodes, features
    x = (
        scratch_tensor(shape, torch.float32, scratch)
        if scratch
        else torch.empty(shape, dtype=torch.float32, device="cpu")
    )
    _draw_features(x.numpy(), labels, classes, for_features)

    y, train = torch.from_numpy(labels), torch.zeros(1, nodes, dtype=torch.bool)
    for label in range(classes):
        train[0, for_nodes.choice(node_of[label::classes], TRAIN_PER_CLASS, replace=False)] = True
    reading = {"features": "graph", "directed": False}
    data = Dataset(graph, x, y, *make_split(y, train, seed=seed), reading=reading)
    return data if place is None else saved_as(data, place)


def _mapped_graph(
    node_of: np.ndarray, classes: int, count: int, rng: np.random.Generator, scratch: Path
) -> Graph:
    """Draws until it has more distinct pairs than `count`, and then drops some at random."""
    with Buckets(len(node_of), 2 * count, scratch) as pairs:  # twice, as the lower end tends to be low
        found, success = 0, 1.0
        while found < count:
            draws = math.ceil(1.05 * (count - found) / success) + 16
            for done in range(0, draws, KEYS_AT_ONCE):
                pairs.add(_draws(min(KEYS_AT_ONCE, draws - done), node_of, classes, rng))
            before, found = found, pairs.settle()
            success = (1 + found - before) / draws
        spare = np.diff(pairs.sizes().cumsum().astype(object) * (found - count) // found, prepend=0)
        blocks = (
            np.delete(keys, rng.choice(len(keys), extra, replace=False))
            for keys, extra in zip(pairs.contents(), spare, strict=True)
        )
        return mapped_graph(blocks, len(node_of), count, False, scratch)


def _edge_index(node_of: np.ndarray, classes: int, count: int, rng: np.random.Generator) -> Tensor:
    """`count` distinct pairs in both directions: int32 [2, 2 · count], sorted by source and then target."""
    keys = np.empty(2 * count, np.int64)
    forward, backward = keys[:count], keys[count:]
    choose = _race if count > _CROWDED * math.comb(len(node_of), 2) else _draw_until_full
    choose(forward, node_of, classes, rng)
    for start in range(0, count, _BLOCK):
        block = forward[start : start + _BLOCK]
        backward[start : start + _BLOCK] = reversed_keys(block)
    backward.sort()
    keys.sort(kind="stable")  # quick, as `forward` is sorted too unless the graph is crowded
    edges = np.empty((2, len(keys)), np.int32)
    np.right_shift(keys, 32, out=edges[0], casting="unsafe")
    edges[1] = keys  # keeps the low half
    return torch.from_numpy(edges)


def _keys(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """Each unordered pair of nodes as one number."""
    return keys_of(np.minimum(one, other), np.maximum(one, other))


def _class_sizes(nodes: int, classes: int) -> np.ndarray:
    return (nodes - 1 - np.arange(classes)) // classes + 1


def _draw_until_full(keys: np.ndarray, node_of: np.ndarray, classes: int, rng: np.random.Generator) -> None:
    """Fill `keys` with distinct pairs, drawing again for those that repeat."""
    found, success = 0, 1.0
    while missing := len(keys) - found:
        draws = min(math.ceil(1.2 * missing / success) + 16, _ROUND)
        new = _draws(draws, node_of, classes, rng)
        new.sort()
        new = new[np.diff(new, prepend=-1) != 0]
        if found:
            new = new[keys[:found].take(keys[:found].searchsorted(new), mode="clip") != new]
        success = (len(new) + 1) / draws
        if len(new) > missing:
            new = np.delete(new, rng.choice(len(new), len(new) - missing, replace=False))
        keys[found : found + len(new)] = new
        found += len(new)
        keys[:found].sort(kind="stable")  # merges the two sorted runs


def _draws(count: int, node_of: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    return np.concatenate(
        [_draw(min(_BLOCK, count - done), node_of, classes, rng) for done in range(0, count, _BLOCK)]
    )


def _draw(count: int, node_of: np.ndarray, classes: int, rng: np.random.Generator) -> np.ndarray:
    """`count` independent pairs, less the loops among them."""
    labels = rng.integers(classes, size=(2, count))
    labels[1] = np.where(rng.random(count) < HOMOPHILY, *labels)
    uniform = rng.random((2, count))
    places = _class_sizes(len(node_of), classes)[labels] * (uniform * uniform * np.sqrt(uniform))
    one, other = node_of[places.astype(np.int64) * classes + labels]
    return _keys(one, other)[one != other]


def _race(keys: np.ndarray, node_of: np.ndarray, classes: int, rng: np.random.Generator) -> None:
    """The same distribution from a list of all pairs: each waits for its first draw, and the earliest win."""
    places, labels = np.divmod(np.arange(len(node_of)), classes)
    sizes = _class_sizes(len(node_of), classes)[labels]
    share = ((places + 1) / sizes) ** 0.4 - (places / sizes) ** 0.4  # of its class's draws
    one, other = np.triu_indices(len(node_of), 1)
    rate = share[one] * share[other] * (1 - HOMOPHILY + HOMOPHILY * classes * (labels[one] == labels[other]))
    earliest = (rng.standard_exponential(len(rate)) / rate).argpartition(len(keys) - 1)[: len(keys)]
    keys[:] = _keys(node_of[one[earliest]], node_of[other[earliest]])


def _draw_features(x: np.ndarray, labels: np.ndarray, classes: int, rng: np.random.Generator) -> None:
    """The centre of the class that a node appears to have, plus standard normal noise."""
    features, disguises = x.shape[1], rng.integers(classes, size=len(labels))
    apparent = np.where(rng.random(len(labels)) < DISGUISED, disguises, labels)
    spread = max(1, 3 / math.sqrt(features))  # a few columns must each say more
    centres = spread * rng.standard_normal((classes, features), np.float32)
    step = max(_BLOCK // features, 1)
    for start in range(0, len(labels), step):
        block = rng.standard_normal(dtype=np.float32, out=x[start : start + step])
        block += centres[apparent[start : start + step]]
