"""Dropout on node features, alone and with the linear map that follows it."""

from collections.abc import Iterable

import torch
from torch import Tensor

import graphuq as gq
from graphuq.core.keys import Key, as_key
from graphuq.ops.features import as_features, densified, dropout, linear
from graphuq_kernels.spec import RELU

from ..peers import tuned
from ..peers.engines import Engine
from .base import Operation, Run, size


def _kept(like: Tensor, drop: float, key: Key) -> Tensor:
    return densified(dropout(torch.ones(like.shape, device=like.device), drop, key), like.dtype) > 0


class Dropout(Operation):
    """A ReLU and dropout, then a linear map if it has `outputs`. With `samples`, x is that many deep."""

    drops = True

    def __init__(
        self,
        data: gq.Dataset,
        *,
        width: int,
        drop: float,
        outputs: int | None = None,
        samples: int | None = None,
        backward: bool = False,
    ):
        super().__init__(data, backward)
        self.drop, self.samples = drop, samples
        self.x = self.leaf(self.random(self.nodes, *([samples] if samples else []), width))
        self.weight = self.leaf(self.random(outputs, width)) if outputs else None
        forward = size(self.x) + size(self.x) // width * (outputs or width)
        self.moved_bytes = 2 * forward + size(self.x) if backward else forward

    def _key(self, seed: int | None) -> Key:
        return as_key(seed, self.device)._replace(samples=self.samples)

    def ours(self, seed: int | None) -> Tensor:
        with torch.set_grad_enabled(self.backward):
            dropped = dropout(self.x, self.drop, self._key(seed), RELU)
            return densified(dropped, self.x.dtype) if self.weight is None else linear(dropped, self.weight)

    def draws(self, peer: str) -> Iterable[Tensor]:
        return [_kept(self.x, self.drop, self._key(0))]

    def tuned(self, engine: Engine) -> Run:
        return self.passes(engine.finish(lambda: self._mapped(tuned.dropout(self.x.relu(), self.drop))))

    def pyg(self) -> Run:
        return self.passes(lambda: self._mapped(torch.nn.functional.dropout(self.x.relu(), self.drop)))

    def _mapped(self, x: Tensor) -> Tensor:
        return x if self.weight is None else torch.nn.functional.linear(x, self.weight)


class SparseInput(Operation):
    """Dropout on the data's bag of words, and the first weight."""

    drops = True

    def __init__(self, data: gq.Dataset, *, width: int, drop: float, backward: bool = False):
        super().__init__(data, backward)
        self.x, self.drop = data.x.to_sparse_csr(), drop
        self.features, self.rows = as_features(self.x), self.leaf(self.random(data.x.shape[1], width))
        forward = 8 * len(self.x.values()) + (8 + 4 * width) * self.nodes + size(self.rows)
        self.moved_bytes = (1 + backward) * forward

    def ours(self, seed: int | None) -> Tensor:
        return linear(dropout(self.features, self.drop, as_key(seed, self.device)), self.rows.t())

    def draws(self, peer: str) -> Iterable[Tensor]:
        kept = _kept(self.x, self.drop, as_key(0, self.device))
        return [kept if peer == "pyg" else kept[tuple(self.x.to_sparse_coo().indices())]]

    def tuned(self, engine: Engine) -> Run:
        matrix = tuned.sparse_features(self.x, engine, self.drop)
        return self.passes(engine.finish(matrix.dropped), self.rows, self.drop)

    def pyg(self) -> Run:
        dense = self.x.to_dense()
        return self.passes(lambda: torch.nn.functional.dropout(dense, self.drop) @ self.rows)
