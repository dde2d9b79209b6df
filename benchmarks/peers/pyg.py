"""What a PyG user writes today: `dropout_edge`, message passing and dense features."""

import torch
from torch import Tensor
from torch.nn.functional import dropout, leaky_relu
from torch_geometric.nn import GCNConv, SimpleConv  # type: ignore[import-untyped]
from torch_geometric.utils import dropout_edge, scatter, softmax  # type: ignore[import-untyped]

from .formulas import concrete

weighted_sum = SimpleConv(aggr="sum")


def dropped_product(edge_index: Tensor, weight: Tensor, x: Tensor, drop: float) -> Tensor:
    if drop > 0:
        edge_index, kept = dropout_edge(edge_index, drop)
        weight = weight[kept]
    return weighted_sum(x, edge_index, weight)


def relaxed_product(
    edge_index: Tensor, weight: Tensor, x: Tensor, keep_logit: Tensor, temperature: float
) -> Tensor:
    return weighted_sum(x, edge_index, weight * concrete(weight.shape, keep_logit, temperature))


def attend(edge_index: Tensor, x: Tensor, source_score: Tensor, target_score: Tensor, drop: float) -> Tensor:
    """The steps of `GATConv` that follow its linear maps."""
    source, target = edge_index
    raw = source_score.index_select(0, source) + target_score.index_select(0, target)
    weight = torch.nn.functional.dropout(softmax(leaky_relu(raw, 0.2), target, num_nodes=len(x)), drop)
    return scatter(weight.unsqueeze(2) * x.index_select(0, source), target, dim_size=len(x))


class Gcn(torch.nn.Module):
    """Dropout and a convolution, twice. It normalises the graph once."""

    def __init__(self, x: Tensor, edge_index: Tensor, layers: list[dict[str, Tensor]], drop: float):
        """`layers` holds each layer's first `state_dict`."""
        super().__init__()
        self.x, self.edge_index, self.drop = x, edge_index, drop
        self.convs = torch.nn.ModuleList()
        for layer in layers:
            outputs, inputs = layer["lin.weight"].shape
            self.convs.append(GCNConv(inputs, outputs, cached=True, bias="bias" in layer).to(x.device))
            self.convs[-1].load_state_dict(layer)

    def forward(self) -> Tensor:
        hidden = self.convs[0](dropout(self.x, self.drop, self.training), self.edge_index).relu()
        return self.convs[1](dropout(hidden, self.drop, self.training), self.edge_index)
