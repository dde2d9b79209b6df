"""One sparse aggregation over a normalised graph: under hard masks, relaxed masks or learnt weights."""

from collections.abc import Callable, Iterable
from functools import cached_property, partial

from torch import Tensor

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.ops.aggregation import masked_product
from graphuq_kernels.reference.draws import levels
from graphuq_kernels.spec import LEVEL_BITS, Mask

from ..graphs import normalized_edges
from ..peers import engines, pyg, tuned
from ..peers.formulas import by_block
from ..peers.matrix import Matrix
from .base import Operation, Run, assert_same, size

_MOST_MESSAGES = 1 << 28  # floats. Beyond that a peer that stores them takes many seconds a call
_CHECKED_WIDTH = 8


class OnEdges(Operation):
    def __init__(self, data: gq.Dataset, backward: bool):
        super().__init__(data, backward)
        self.edge_index, self.weight = normalized_edges(data.graph)
        self._rescaled: dict[float, Tensor] = {}  # the peers share them, which a large graph's memory needs

    @cached_property
    def graph(self) -> gq.Graph:
        return gq.Graph(self.edge_index, self.nodes, self.weight)

    def matrix(self, engine: engines.Engine, drop: float = 0.0) -> Matrix:
        if drop not in self._rescaled:
            self._rescaled[drop] = self.weight / (1 - drop)
        return tuned.adjacency(self.edge_index, self._rescaled[drop], self.nodes, engine, self.backward)

    def masks(self, drop: float, blocks: int = 1) -> Iterable[Tensor]:
        return gq.ops.edge_mask(self.graph, drop=drop, blocks=blocks, seed=0).unbind(1) if drop else ()

    def product_bytes(self, x: Tensor) -> int:
        """Of one pass: a column and a weight per edge, an offset per node, x and the result."""
        return 8 * len(self.weight) + 8 * self.nodes + 2 * size(x)


def _dropped_blocks(matrix: Matrix, x: Tensor, drop: float, blocks: int) -> Tensor:
    return by_block(partial(matrix.dropped, drop=drop), x, blocks)


class Aggregation(OnEdges):
    """Edges are dropped and the rest rescaled.

    The `kept_` contenders are yardsticks and not peers: they are handed the kept edges for nothing.
    So is `own_one_block`, which is our own call with one mask for all columns.
    """

    def __init__(self, data: gq.Dataset, *, width: int, drop: float, blocks: int = 1, backward: bool = False):
        super().__init__(data, backward)
        self.x, self.drop, self.blocks = self.leaf(self.random(self.nodes, width)), drop, blocks
        self.drops, self.moved_bytes = drop > 0, (1 + backward) * self.product_bytes(self.x)

    def ours(self, seed: int | None) -> Tensor:
        return gq.ops.aggregate(self.graph, self.x, drop=self.drop, blocks=self.blocks, seed=seed)

    def draws(self, peer: str) -> Iterable[Tensor]:
        return self.masks(self.drop, self.blocks)

    def tuned(self, engine: engines.Engine) -> Run:
        product = engine.finish(_dropped_blocks, dynamic=True)  # one compilation serves every size
        return self.passes(product, self.matrix(engine, self.drop), self.x, self.drop, self.blocks)

    def pyg(self) -> Run:
        product = partial(pyg.dropped_product, self.edge_index, self.weight / (1 - self.drop), drop=self.drop)
        return self.passes(by_block, product, self.x, self.blocks)

    def own_one_block(self) -> Run:
        return self.passes(partial(gq.ops.aggregate, self.graph, self.x, drop=self.drop))

    @cached_property
    def _kept(self) -> Tensor:
        (mask,) = self.masks(self.drop)
        return self.edge_index[:, mask]

    def kept_bags(self) -> Run:
        return partial(tuned.Csr(self._kept[1], self._kept[0], self.nodes, engines.BAGS).times, None, self.x)

    def kept_csr(self) -> Run:
        csr = tuned.Csr(self._kept[1], self._kept[0], self.nodes, engines.CSR)
        return partial(csr.times, self.x.new_ones(len(csr.columns)), self.x)

    def kept_graphuq(self) -> Run:
        return partial(gq.ops.aggregate, gq.Graph(self._kept, self.nodes), self.x)

    def check(self, peer: str, run: Run) -> None:
        width = self.x.shape[1]
        if peer.startswith("kept_"):
            unweighted = gq.Graph(self.edge_index, self.nodes)
            assert_same(
                [run()], [gq.ops.aggregate(unweighted, self.x, drop=self.drop, rescale=False, seed=0)]
            )
        elif peer in ("pyg", "torch_scatter", "torch_sparse") and len(self.weight) * width > _MOST_MESSAGES:
            Operation.check(self._narrow, peer, self._narrow.prepare(peer))
        else:
            super().check(peer, run)

    @cached_property
    def _narrow(self) -> "Aggregation":
        narrow = Aggregation(
            self.data, width=_CHECKED_WIDTH, drop=self.drop, blocks=self.blocks, backward=self.backward
        )
        narrow.graph = self.graph
        return narrow


class RelaxedAggregation(OnEdges):
    """Forward and backward under concrete masks, with gradients to x and to the keep rate's logit."""

    TEMPERATURE = 0.67
    drops = True

    def __init__(self, data: gq.Dataset, *, width: int, blocks: int):
        super().__init__(data, backward=True)
        self.x, self.blocks = self.leaf(self.random(self.nodes, width)), blocks
        self.keep_logit = self.leaf(self.x.new_tensor(0.3))
        self.moved_bytes = 2 * self.product_bytes(self.x) + size(self.x)

    def _mask(self, seed: int | None) -> Mask:
        drop = (-self.keep_logit.double()).sigmoid()
        return as_key(seed, self.device).mask(drop, blocks=self.blocks, temperature=self.TEMPERATURE)

    def ours(self, seed: int | None) -> Tensor:
        return masked_product(self.graph.adjacency, self.x, self._mask(seed))

    def draws(self, peer: str) -> Iterable[Tensor]:
        source, target = self.edge_index
        return ((levels(source, target, self._mask(seed=0))[:, 0] + 0.5) / 2**LEVEL_BITS).unbind(1)

    def tuned(self, engine: engines.Engine) -> Run:
        product = self._with_rate(self.matrix(engine).relaxed)
        return self.passes(engine.finish(lambda: by_block(product, self.x, self.blocks)))

    def pyg(self) -> Run:
        product = self._with_rate(partial(pyg.relaxed_product, self.edge_index, self.weight))
        return self.passes(by_block, product, self.x, self.blocks)

    def _with_rate(self, product: Callable[..., Tensor]) -> partial[Tensor]:
        return partial(product, keep_logit=self.keep_logit, temperature=self.TEMPERATURE)


class LearntAggregation(OnEdges):
    """Forward and backward with no mask, with gradients to x and to each edge's weight."""

    def __init__(self, data: gq.Dataset, *, width: int):
        super().__init__(data, backward=True)
        self.x, self.weight = self.leaf(self.random(self.nodes, width)), self.leaf(self.weight.clone())
        self.moved_bytes = 2 * self.product_bytes(self.x) + size(self.x, self.weight)

    def ours(self, seed: int | None) -> Tensor:
        return gq.ops.aggregate(self.graph, self.x)

    def tuned(self, engine: engines.Engine) -> Run:
        return self.passes(engine.finish(self.matrix(engine).learnt), self.weight, self.x)

    def pyg(self) -> Run:
        return self.passes(pyg.weighted_sum, self.x, self.edge_index, self.weight)
