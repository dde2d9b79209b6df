"""`monte_carlo` on models that a user builds: the mean probabilities and the epistemic uncertainty."""

import copy
import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch_geometric.utils import dropout_edge, sort_edge_index  # type: ignore[import-untyped]

import graphuq as gq

from ..peers.models import MODELS, adjacency
from .base import Run, Workload, assert_same, assert_same_scatter


class _Sampled(Workload):
    drops = True

    def __init__(self, data: gq.Dataset, samples: int):
        super().__init__(data)
        self.samples = samples

    def sampled(self, model: torch.nn.Module, x: Tensor) -> Run:
        def run() -> list[Tensor]:
            result = gq.nn.monte_carlo(model, x, self.data.graph, samples=self.samples)
            return [result.probs, result.epistemic]

        return run

    def check(self, peer: str, run: Run) -> None:
        """Under masks of its own, a peer's mean strays as far as ours, and its samples differ as much."""
        (probs, epistemic), again, centre = run(), self.graphuq()(), self.graphuq()()
        assert_same_scatter([probs], again[:1], centre[:1])
        assert_same([epistemic.mean()], [centre[1].mean()], tolerance=0.1)


class EdgeDropout(_Sampled):
    """PyG's GraphSAGE, with a mask of edges for each layer and sample. Every contender takes a dense x."""

    def __init__(self, data: gq.Dataset, *, width: int, drop: float, samples: int):
        super().__init__(data, samples)
        self.x, self.edge_index = data.x.to_dense(), sort_edge_index(data.graph.edge_index, sort_by_row=False)
        self.model = MODELS["GraphSAGE"](self.x.shape[1], width, 2, data.num_classes).to(self.device).eval()
        self.fast, self.drop = gq.accelerate(copy.deepcopy(self.model), drop=drop).eval(), drop
        self.forms: dict[str, Callable[[Tensor], Tensor]] = {
            "pyg": lambda edge_index: edge_index,
            "pyg_csr": partial(adjacency, nodes=self.nodes),
        }

    def prepare(self, contender: str) -> Run:
        return partial(self._loop, contender) if contender in self.forms else super().prepare(contender)

    def graphuq(self) -> Run:
        return self.sampled(self.fast, self.x)

    def _sample(self, peer: str, drop: float) -> Tensor:
        first, second = (self.forms[peer](dropout_edge(self.edge_index, drop)[0]) for _ in self.model.convs)
        return self.model.convs[1](self.model.convs[0](self.x, first).relu(), second).softmax(1)

    @torch.no_grad()
    def _loop(self, peer: str) -> list[Tensor]:
        probs = torch.stack([self._sample(peer, self.drop) for _ in range(self.samples)])
        mean = probs.mean(0)
        nats = torch.special.entr(mean).sum(1) - torch.special.entr(probs).sum(2).mean(0)
        return [mean, nats / math.log(mean.shape[1])]

    def check(self, peer: str, run: Run) -> None:
        assert_same([self._sample(peer, 0.0)], [self.fast(self.x, self.data.graph).softmax(1)])
        super().check(peer, run)


class _Gcn(torch.nn.Module):
    def __init__(self, inputs: int, width: int, outputs: int, drop: float):
        super().__init__()
        self.dropout = gq.nn.Dropout(drop)
        self.layers = torch.nn.ModuleList([gq.nn.GCNConv(inputs, width), gq.nn.GCNConv(width, outputs)])

    def forward(self, x: Tensor, graph: gq.Graph) -> Tensor:
        return self.layers[1](self.dropout(self.layers[0](self.dropout(x), graph).relu()), graph)


class PublicLayers(_Sampled):
    """A GCN of `gq.nn.Dropout` and `GCNConv` on sparse x, beside the recipe whose weights it has."""

    def __init__(self, data: gq.Dataset, *, width: int, drop: float, samples: int):
        super().__init__(data, samples)
        settings = {"hidden": width, "dropout": drop, "features": "raw", "bias": True, "select": "last"}
        self.fitted = gq.fit(data, "gcn-drop", seed=0, epochs=20, samples=samples, **settings)
        self.model = _Gcn(data.x.shape[1], width, data.num_classes, drop).to(self.device).eval()
        weights = self.fitted.state_dict()
        self.model.load_state_dict({name: weights[f"backbone.{name}"] for name in self.model.state_dict()})

    def graphuq(self) -> Run:
        return self.sampled(self.model, self.data.x)

    def own_recipe(self) -> Run:
        def run() -> list[Tensor]:
            result = self.fitted.predict(self.data)
            return [result.probs, result.epistemic]

        return run
