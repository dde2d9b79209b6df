"""Our layers on batches from PyG's loaders, against PyG's own."""

import pytest
import torch
import torch_geometric as pyg
from torch.testing import assert_close
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader, NeighborLoader, RandomNodeLoader

from graphuq import nn

LAYERS = {
    "gcn": lambda: (nn.GCNConv(5, 4), pyg.nn.GCNConv(5, 4)),
    "gdc": lambda: (nn.GDCConv(5, 4, drop=0.0), pyg.nn.GCNConv(5, 4)),
    "gat": lambda: (nn.GATConv(5, 2, heads=2), pyg.nn.GATConv(5, 2, heads=2)),
}


def twins(name):
    ours, theirs = LAYERS[name]()
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def graph(nodes, edges):
    return Data(torch.randn(nodes, 5), torch.randint(nodes, (2, edges)))


def assert_agree(layers, *inputs, **options):
    outs = [layer(*inputs, **options) for layer in layers]
    assert_close(*outs)
    pairs = zip(outs, layers, strict=True)
    assert_close(*(torch.autograd.grad(out.square().sum(), layer.lin.weight) for out, layer in pairs))


def neighbour_loader():
    if not (pyg.typing.WITH_TORCH_SPARSE or pyg.typing.WITH_PYG_LIB):
        pytest.skip("NeighborLoader needs torch-sparse or pyg-lib")
    return NeighborLoader(graph(40, 200), [3, 2], batch_size=16)


LOADERS = {
    "graphs": lambda: DataLoader([graph(6, 14), graph(1, 0), graph(9, 20), graph(3, 0)], batch_size=3),
    "random nodes": lambda: RandomNodeLoader(graph(40, 200), num_parts=3, shuffle=True),
    "neighbours": neighbour_loader,
}


@pytest.mark.parametrize("loader", LOADERS)
@pytest.mark.parametrize("name", LAYERS)
def test_a_batchs_features_and_edges(name, loader):
    layers, batches = twins(name), list(LOADERS[loader]())
    assert len(batches) > 1
    for batch in batches:
        assert_agree(layers, batch.x, batch.edge_index)


@pytest.mark.parametrize("loader", ["random nodes", "neighbours"])
def test_attention_into_a_batchs_first_nodes(loader):
    layers = twins("gat")
    for batch in LOADERS[loader]():
        x, count = batch.x, batch.get("batch_size", 5)
        edges, size = batch.edge_index[:, batch.edge_index[1] < count], (len(x), count)
        assert_agree(layers, (x, x[:count]), edges)
        assert_agree(layers, (x, x[:count]), edges, size=size)
        assert_agree(layers, (x, None), edges, size=size)
