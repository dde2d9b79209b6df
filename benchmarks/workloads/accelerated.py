"""A PyG model in training, as it is and after `accelerate`: forward, and backward to its parameters."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric.nn import GCN, global_add_pool  # type: ignore[import-untyped]
from torch_geometric.nn.conv.gcn_conv import gcn_norm  # type: ignore[import-untyped]
from torch_geometric.utils import add_self_loops, sort_edge_index, subgraph  # type: ignore[import-untyped]

import graphuq as gq

from ..peers.models import MODELS, adjacency
from .base import Passes, Run, assert_same


class _Twins(Passes):
    """Two models that share their parameters, and take the same dense x."""

    tolerance = 1e-3  # a unit within rounding of 0 may fall on either side of a ReLU

    def __init__(self, data: gq.Dataset, model: str, width: int, layers: int, outputs: int):
        super().__init__(data, backward=True)
        self.x, self.edge_index = data.x.to_dense(), sort_edge_index(data.graph.edge_index, sort_by_row=False)
        self.model = MODELS[model](self.x.shape[1], width, layers, outputs).to(self.device)
        self.leaves = list(self.model.parameters())

    def twin(self) -> torch.nn.Module:
        """With caches of its own."""
        return copy.deepcopy(self.model, {id(leaf): leaf for leaf in self.leaves})

    def check(self, peer: str, run: Run) -> None:
        assert_same(run(), self.graphuq()(), self.tolerance)


class Accelerated(_Twins):
    """On one graph, which each contender holds in its own form."""

    def __init__(self, data: gq.Dataset, *, model: str, width: int, layers: int):
        super().__init__(data, model, width, layers, data.num_classes)
        if model == "GATv2":  # PyG would add them in every layer
            self.edge_index = sort_edge_index(add_self_loops(self.edge_index)[0], sort_by_row=False)
        self.graph = gq.Graph(self.edge_index, self.nodes)

    def graphuq(self) -> Run:
        return self.passes(gq.accelerate(self.twin()), self.x, self.graph)

    def own_edge_index(self) -> Run:
        return self.passes(gq.accelerate(self.twin()), self.x, self.edge_index)

    def pyg(self) -> Run:
        return self.passes(self.twin(), self.x, self.edge_index)

    def pyg_csr(self) -> Run:
        return self.passes(self.twin(), self.x, adjacency(self.edge_index, self.nodes))


class FreshBatches(_Twins):
    """A step on each whole batch of small graphs. `data.y` says which graph a node is of.

    The batches are collated beforehand, and each call gets a new `edge_index`, so nothing can be cached.
    """

    def __init__(self, data: gq.Dataset, *, model: str, width: int, layers: int, batch: int):
        super().__init__(data, model, width, layers, outputs=width)
        chosen = torch.randperm(data.num_classes, device=self.device).split(batch)
        self.batches = [self._collated(graphs) for graphs in chosen if len(graphs) == batch]
        self.note = f"{len(self.batches)} steps"

    def _collated(self, graphs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        nodes = torch.isin(self.data.y, graphs)
        edge_index, _ = subgraph(nodes, self.edge_index, relabel_nodes=True)
        return self.x[nodes], edge_index, self.data.y[nodes].unique(return_inverse=True)[1]

    def _steps(self, model: Callable[[Tensor, Tensor], Tensor]) -> Run:
        def pooled(x: Tensor, edge_index: Tensor, graph_of: Tensor) -> Tensor:
            return global_add_pool(model(x, edge_index.clone()), graph_of)

        steps = [self.passes(pooled, *batch) for batch in self.batches]
        return lambda: [result for step in steps for result in step()]

    def graphuq(self) -> Run:
        return self._steps(gq.accelerate(self.twin()))

    def pyg(self) -> Run:
        model = self.twin()
        if not isinstance(model, GCN):
            return self._steps(model)
        for conv in model.convs:  # once for a batch, not in every layer
            conv.normalize = False
        return self._steps(lambda x, edge_index: model(x, *gcn_norm(edge_index, num_nodes=len(x))))
