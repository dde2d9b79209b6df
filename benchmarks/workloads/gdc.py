"""A training step of `gcn-bbgdc`."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.models.catalogue import find_recipe
from graphuq.training.trainer import Trainer

from ..graphs import normalized_edges
from ..peers import dense, gdc, pyg, tuned
from ..peers.engines import Engine
from ..trainers import start_training
from .base import Run, Workload
from .training import assert_same_descent, copy_weights, descend, epochs

# The authors' network, which the peers implement, however the recipe is tuned for accuracy.
_AUTHORS = {
    "hidden": 128,
    "blocks": 2,
    "out_blocks": 1,
    "share": "edge",
    "dropout": 0.0,
    "features": "raw",
    "normalize": "row",
    "renormalize": False,
    "keep_self_loops": False,
    "bias": True,
    "weight_decay": 0.0,
    "l2": 5e-3,
    "l2_weighting": "keep",
    "kl_ramp": 20,
    "temperature": 0.67,
}
_SPARSE_BELOW = 0.1  # the density of features up to which a sparse product beats a dense one


class GdcStep(Workload):
    """Rates, relaxed masks, forward, the loss with its KL and L2 terms, backward and Adam."""

    drops = True

    def __init__(self, data: gq.Dataset, *, layers: int):
        super().__init__(data)
        self.recipe = find_recipe("gcn-bbgdc", None, _AUTHORS | {"layers": layers})

    def _trainer(self) -> Trainer:
        return start_training(self.data, self.recipe, as_key(0, self.device))

    def graphuq(self) -> Run:
        return epochs(self._trainer().step)

    def tuned(self, engine: Engine) -> Run:
        matrix = tuned.adjacency(*normalized_edges(self.data.graph, "row"), self.nodes, engine)
        return self._peer(matrix.relaxed, engine)

    def pyg(self) -> Run:
        return self._peer(partial(pyg.relaxed_product, *normalized_edges(self.data.graph, "row")))

    def dense(self) -> Run:
        matrix = dense.adjacency(*normalized_edges(self.data.graph, "row"), self.nodes)
        return self._peer(partial(dense.relaxed_product, matrix))

    def _peer(self, product: gdc.RelaxedProduct, engine: Engine | None = None) -> Run:
        recipe, ours = self.recipe, self._trainer()
        x: Any = self.data.x.to_dense()
        if engine is not None and x.count_nonzero() < _SPARSE_BELOW * x.numel():
            x = tuned.sparse_features(self.data.x, engine, drop=0.0)
        nodes, labels = ours.targets.nodes, ours.targets.labels
        product = partial(product, temperature=recipe.temperature)
        network = gdc.Network(ours.backbone.widths, recipe.blocks, product).to(self.device)
        parameters = [(layer.lin.weight, layer.lin.bias, layer.log_shapes) for layer in network.layers]
        copy_weights(ours.backbone, parameters, ("lin.weight", "bias", "rate.log_shapes"))

        def loss(epoch: int) -> Tensor:
            kl_weight = recipe.kl_weight * min(1, epoch / recipe.kl_ramp)
            penalties = (layer.penalty(recipe.rate_prior, kl_weight, recipe.l2) for layer in network.layers)
            return sum(penalties, start=torch.nn.functional.cross_entropy(network(x)[nodes], labels))

        return descend(
            torch.optim.Adam(network.parameters(), lr=recipe.lr, fused=engine is not None or None), loss
        )

    def check(self, peer: str, run: Run) -> None:
        """So hot that every gate is ½, a peer trains as we do. `RelaxedAggregation` checks the gates."""
        hot = copy.copy(self)
        hot.recipe = self.recipe.updated({"temperature": 1e9})
        assert_same_descent(hot.prepare(peer), hot.graphuq(), steps=1)
