"""Models of PyG's own layers, as its users write them, each called as `model(x, edges)`.

Whatever PyG can work out once, it does: the layers cache their normalisation.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch_geometric import nn as pyg  # type: ignore[import-untyped]

from .matrix import csr_tensor, offsets_of

_HEADS, _STEPS = 8, 10


class Gcnii(torch.nn.Module):
    def __init__(self, inputs: int, width: int, layers: int, outputs: int):
        super().__init__()
        self.first, self.last = torch.nn.Linear(inputs, width), torch.nn.Linear(width, outputs)
        self.convs = torch.nn.ModuleList(
            pyg.GCN2Conv(width, alpha=0.1, theta=0.5, layer=1 + depth, cached=True) for depth in range(layers)
        )

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        x = initial = self.first(x).relu()
        for conv in self.convs:
            x = conv(x, initial, edges).relu()
        return self.last(x)


class Appnp(torch.nn.Module):
    def __init__(self, inputs: int, width: int, layers: int, outputs: int):
        super().__init__()
        self.mlp = pyg.MLP([inputs, *[width] * (layers - 1), outputs], norm=None)
        self.propagate = pyg.APPNP(K=_STEPS, alpha=0.1, cached=True)

    def forward(self, x: Tensor, edges: Tensor) -> Tensor:
        return self.propagate(self.mlp(x), edges)


# Each takes the inputs, the hidden width, the layers and the outputs.
MODELS: dict[str, Callable[..., torch.nn.Module]] = {
    "GCN": pyg.GCN,
    "GraphSAGE": pyg.GraphSAGE,
    "GraphSAGE-max": lambda *shape: pyg.GraphSAGE(*shape, aggr="max"),
    "GIN": pyg.GIN,
    "GCNII": Gcnii,
    "APPNP": Appnp,
    "GATv2": lambda *shape: pyg.GAT(*shape, v2=True, heads=_HEADS, add_self_loops=False),
}


def adjacency(edge_index: Tensor, nodes: int) -> Tensor:
    """PyG's `adj_t`, of edges that are sorted by target."""
    source, target = edge_index
    return csr_tensor(offsets_of(target, nodes), source, torch.ones(len(source), device=source.device), nodes)
