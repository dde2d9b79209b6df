"""The inputs: real graphs found under GRAPHUQ_DATA, and generated ones that need no files."""

import functools
import gc
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from torch import Tensor

import graphuq as gq
from graphuq.data.splits import make_split


@dataclass(frozen=True)
class Generated:
    """An undirected power-law graph with a bag of words per node. `edges` counts both directions."""

    name: str
    nodes: int
    edges: int
    features: int = 1
    density: float = 1.0
    classes: int = 2

    def load(self, device: torch.device) -> gq.Dataset:
        random = np.random.default_rng(0)
        y = torch.from_numpy(random.integers(self.classes, size=self.nodes))
        graph = gq.Graph(self._edge_index(random, device), self.nodes)
        train, val, test = (mask.to(device) for mask in make_split(y, seed=0))
        return gq.Dataset(graph, self._words(y, random).to(device), y.to(device), train, val, test)

    def _edge_index(self, random: np.random.Generator, device: torch.device) -> Tensor:
        """Chung and Lu's model with degree exponent 2.5, free of loops and duplicates, ids shuffled."""
        generator = torch.Generator(device).manual_seed(0)
        shuffled = functools.partial(torch.randperm, generator=generator, device=device)
        popularity = np.arange(1, self.nodes + 1) ** (-2 / 3)
        ends = random.multinomial(2 * int(0.6 * self.edges), popularity / popularity.sum())
        stubs = shuffled(self.nodes).repeat_interleave(torch.from_numpy(ends).to(device))
        one, other = stubs[shuffled(len(stubs))].view(2, -1)
        codes = (one.minimum(other) * self.nodes + one.maximum(other))[one != other].unique()
        assert len(codes) >= self.edges // 2, "too dense for this model"
        codes = codes[shuffled(len(codes))[: self.edges // 2]]
        pairs = torch.stack([codes // self.nodes, codes % self.nodes])
        return torch.cat([pairs, pairs.flip(0)], dim=1)

    def _words(self, y: Tensor, random: np.random.Generator) -> Tensor:
        """Each class favours its own words, so that a model has something to learn."""
        odds = 1.0 + 2.0 * (torch.arange(self.features) % self.classes == y[:, None])
        draws = torch.from_numpy(random.random(odds.shape, dtype=np.float32))
        return (draws < self.density * odds / odds.mean()).float().to_sparse_csr()


class Unclustered(Generated):
    """`gq.synthetic_graph` of one class, and so with no communities."""

    def load(self, device: torch.device) -> gq.Dataset:
        return gq.synthetic_graph(self.nodes, self.edges, self.features, classes=1).to(device)


@dataclass(frozen=True)
class Real:
    """A published graph, with a generated one of its size for machines that lack it."""

    name: str
    stand_in: Generated | None = None
    file: str | None = None  # under GRAPHUQ_DATA, for a graph that `gq.load` does not know by name

    @property
    def path(self) -> Path:
        return Path(os.environ["GRAPHUQ_DATA"]).expanduser().resolve() / (self.file or self.name)

    @property
    def present(self) -> bool:
        return bool(os.environ.get("GRAPHUQ_DATA")) and self.path.exists()

    def load(self, device: torch.device) -> gq.Dataset:
        if not self.present:  # `gq.load` would download it
            raise FileNotFoundError(f"GRAPHUQ_DATA has no {self.file or self.name}")
        return gq.load(self.path if self.file else self.name).to(device)


class SmallGraphs(Real):
    """A collection in the TU text format, as one graph. `y` is each node's graph, and `x` its type."""

    def load(self, device: torch.device) -> gq.Dataset:
        def read(part: str) -> Tensor:
            file = self.path / f"{self.name.upper()}_{part}.txt"
            return torch.from_numpy(np.loadtxt(file, np.int64, delimiter=","))

        y, x = read("graph_indicator") - 1, torch.nn.functional.one_hot(read("node_labels")).float()
        no_split = torch.zeros(3, len(y), dtype=torch.bool)
        return gq.Dataset(gq.Graph(read("A").T - 1, len(y)), x, y, *no_split).to(device)


class Links(Real):
    """A directed graph with no features, as the `indptr` and `indices` of each node's successors."""

    def load(self, device: torch.device) -> gq.Dataset:
        with np.load(self.path) as arrays:
            offsets, target = (torch.from_numpy(arrays[name]).long() for name in ("indptr", "indices"))
        nodes = len(offsets) - 1
        graph = gq.Graph(torch.stack([torch.repeat_interleave(offsets.diff()), target]), nodes)
        y, no_split = torch.zeros(nodes, dtype=torch.int64), torch.zeros(3, nodes, dtype=torch.bool)
        return gq.Dataset(graph, torch.ones(nodes, 1), y, *no_split).to(device)


Source = Real | Generated

LIKE_CORA = Generated("generated-cora", 2708, 10_556, 1433, 0.0127, 7)
LIKE_COMPUTERS = Generated("generated-computers", 13_381, 491_556, 767, 0.35, 10)

CORA = Real("cora", LIKE_CORA)
CITESEER = Real("citeseer", Generated("generated-citeseer", 3327, 9104, 3703, 0.0085, 6))
PHOTO = Real("amazon-photo", Generated("generated-photo", 7487, 238_086, 745, 0.35, 8))
COMPUTERS = Real("amazon-computers", LIKE_COMPUTERS)
PHYSICS = Real("coauthor-physics", Generated("generated-physics", 34_493, 495_924))
TOLOKERS = Real("tolokers", Generated("generated-tolokers", 11_758, 1_038_000), "files/tolokers.npz")
WEB = Links("cnr-2000", Generated("generated-cnr-2000", 325_557, 3_216_152), "files/cnr-2000.npz")
FACEBOOK = Real("facebook-pages")
PROTEINS = SmallGraphs("proteins")

STANDS_IN_FOR = {
    real.stand_in.name: real.name
    for real in (CORA, CITESEER, PHOTO, COMPUTERS, PHYSICS, TOLOKERS, WEB)
    if real.stand_in
}

TINY = Generated("generated-tiny", 600, 2400, 48, 0.2, 4)
TEN_MILLION = Generated("generated-10m", 100_000, 10_000_000)
MILLION_NODES = Generated("generated-1m-nodes", 1_000_000, 10_000_000)
HUNDRED_MILLION = Generated("generated-100m", 1_000_000, 100_000_000)
DENSE = Unclustered("generated-dense", 233_000, 233_000 * 490)  # the size of Reddit
HUGE = HUNDRED_MILLION, DENSE  # gigabytes each, so they are forgotten after their cases


@functools.cache
def load(source: Source, device: torch.device) -> gq.Dataset:
    return source.load(device)


@functools.lru_cache(maxsize=1)  # a graph's cases mostly run in a row
def normalized_edges(graph: gq.Graph, kind: Literal["sym", "row"] = "sym") -> tuple[Tensor, Tensor]:
    """The normalised graph's edges and weights in CSR order, which suits scatter kernels best too."""
    keys, weight = _keyed(gq.Graph(graph.edge_index, graph.num_nodes).normalized(kind))
    gc.collect()  # a graph's cached forms refer to it, and the sort needs their room
    keys, order = keys.sort()
    edge_index = keys.repeat(2, 1)
    edge_index[0].remainder_(graph.num_nodes)
    edge_index[1].floor_divide_(graph.num_nodes)
    return edge_index, weight[order]


def _keyed(graph: gq.Graph) -> tuple[Tensor, Tensor]:
    (source, target), weight = graph.edge_index, graph.edge_weight
    assert weight is not None
    return source.add(target, alpha=graph.num_nodes), weight


def forget() -> None:
    """Frees every graph that was loaded."""
    load.cache_clear()
    normalized_edges.cache_clear()
    gc.collect()
