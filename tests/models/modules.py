"""Modules such as users bring."""

import torch
from torch_geometric.nn import GraphSAGE


def sage(inputs, outputs, **options):
    return GraphSAGE(inputs, 16, 2, outputs, **{"dropout": 0.3, "norm": "batch_norm"} | options)


class Plain(torch.nn.Module):
    """No PyG. It has tied weights, a buffer and a tensor that no state_dict holds, and changes its input."""

    def __init__(self, inputs, outputs, ending=None):
        super().__init__()
        self.first, self.last = torch.nn.Linear(inputs, 16), torch.nn.Linear(16, outputs)
        self.own, self.sent = torch.nn.Linear(16, 16), torch.nn.Linear(16, 16)
        self.sent.weight = self.own.weight
        self.register_buffer("gain", 1 + torch.rand(16), persistent=False)
        self.order, self.ending = torch.randperm(16), ending

    def forward(self, x, edge_index):
        assert type(x) is type(edge_index) is torch.Tensor and edge_index.dtype == torch.int64
        hidden = (
            self.first(torch.nn.functional.dropout(x, 0.2, self.training, inplace=True)) * self.gain
        ).relu()
        around = torch.zeros_like(hidden).index_add(0, edge_index[1], hidden[edge_index[0]]) / 4
        out = self.last((self.own(hidden) + self.sent(around)).relu()[:, self.order])
        return self.ending(out) if self.ending else out


def trained(module, data, epochs):
    x, edges, nodes = data.x.to_dense(), data.graph.edge_index, data.train_mask
    optimiser = torch.optim.Adam(module.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(epochs):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(module(x, edges)[nodes], data.y[nodes]).backward()
        optimiser.step()
    return module
