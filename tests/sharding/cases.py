"""Generated graphs, and the models that shards and ranges are held to one process on."""

import dataclasses
import functools
from unittest import mock

import torch

import graphuq as gq
from graphuq.training.adam import Adam

NODES, HUB = 300, 7


@functools.cache
def plain():
    """Undirected, with dense features and labels everywhere."""
    data, turn = gq.synthetic_graph(NODES, 2400, 12, 3), torch.arange(NODES) % 5
    masks = {f"{role}_mask": turn == own for own, role in enumerate(("train", "val", "test", "calibration"))}
    return dataclasses.replace(data, **masks)


@functools.cache
def awkward():
    """Directed and weighted, with loops, parallel edges, nodes without edges, ids and sparse features.

    A hub has more edges than any rank's share, so the shards are far from even. The last has no label.
    """
    data, generator = plain(), torch.Generator().manual_seed(0)
    edges = data.graph.edge_index
    edges = edges[:, (torch.rand(edges.shape[1], generator=generator) < 0.6) & (edges % 50 != 49).all(0)]
    others = torch.arange(8 * NODES) % (NODES - 2)
    spokes = torch.stack([others, torch.full_like(others, HUB)])
    loops = torch.tensor([3, 3, HUB, 150, 290]).expand(2, -1)
    edges = torch.cat([edges, edges[:, :40], spokes, spokes.flip(0)[:, : NODES // 2], loops], 1)
    graph = gq.Graph(edges, NODES, edge_weight=0.5 + torch.rand(edges.shape[1], generator=generator))
    is_early = torch.arange(NODES) < NODES // 3
    masks = {name: mask & is_early for name, mask in vars(data).items() if name.endswith("_mask")}
    x, ids = (data.x - 0.3).relu().to_sparse_csr(), tuple(f"n{node}" for node in range(NODES))
    return dataclasses.replace(data, graph=graph, x=x, y=data.y.where(is_early, -1), ids=ids, **masks)


def grown(data):
    """With 30 more nodes, which have edges to the old."""
    new = torch.arange(NODES, NODES + 30)
    edges = torch.cat([data.graph.edge_index, torch.stack([new % 29, new]), torch.stack([new, new % 31])], 1)
    x, nothing = data.x.to_dense(), torch.zeros(NODES + 30, dtype=torch.bool)
    x = torch.cat([x, 1.5 * x[:30]])
    return gq.Dataset(
        gq.Graph(edges, len(x)),
        x.to_sparse_csr() if data.x.is_sparse_csr else x,
        torch.full((len(x),), -1),
        *[nothing] * 3,
        ids=data.ids and (*data.ids, *(f"n{node}" for node in new.tolist())),
    )


GRAPHS = {"plain": plain, "awkward": awkward}
SHORT = {"seed": 0, "hidden": 8, "epochs": 4, "validate_every": 2, "samples": 3}
TAUGHT = {"teacher_epochs": 2, "prior_weight": 0.1}
MODELS = {
    "gcn": ("gcn", {}),
    "s-bgcn-t-k": ("s-bgcn-t-k", TAUGHT | {"drop": 0.3}),
    "joint teacher": ("s-bgcn-t-k", {"teacher": "joint", "averaging": 0.5, "layers": 3, "sigma": 2.0}),
    "s-bgat-t-k": ("s-bgat-t-k", TAUGHT | {"heads": 2}),
    "gatv2": ("gat-drop", {"backbone": "gatv2", "heads": 2}),
    "gcn-bbgdc": ("gcn-bbgdc", {"layers": 3, "out_blocks": 2}),
    "renormalized": ("gcn-gdc", {"renormalize": True, "rescale": False, "normalize": "sym"}),
    "renormalized and relaxed": ("gcn-bbde", {"renormalize": True, "keep_self_loops": True}),
    "arm": ("gcn-bbgdc-arm", {}),
    "arm by pair": ("gcn-bbde-arm", {"share": "pair"}),
    "arm by source": ("gcn-bbde-arm", {"share": "source"}),
    "node sampling": ("gcn-ns", {}),
    "sage": ("gcn-drop", {"backbone": "sage", "drop": 0.3, "residual": True, "norm": "layer", "layers": 3}),
    "gin": ("gcn-drop", {"backbone": "gin", "drop": 0.3}),
    "appnp": ("gcn-drop", {"backbone": "appnp", "hops": 3, "drop": 0.3}),
    "gcnii": ("gcnii-gdc", {"layers": 3}),
    "ensemble": ("s-bgcn", {"ensemble": 2, "samples": 4}),
}


FIT = ["fit", "--model=s-bgcn-t-k", "--checkpoint-seconds=0"]
FIT += [f"--set={name}={value}" for name, value in (SHORT | TAUGHT).items() if name != "seed"]


def fitted(model, data, **options):
    name, settings = MODELS[model]
    return gq.fit(data, name, **SHORT | settings | options)


def with_gradients(model, data, **options):
    """Those of every step too, since Adam would hide a wrong scale."""
    step, gradients = Adam.step, []

    def noted(optimiser):
        gradients.append([own.grad.clone() for own in optimiser._weights if own.grad is not None])
        step(optimiser)

    with mock.patch.object(Adam, "step", noted):
        return fitted(model, data, **options), gradients


def rows_of(prediction):
    """Its tensors that have a row for each node."""
    found = {name: value for name, value in vars(prediction).items() if isinstance(value, torch.Tensor)}
    return {name: rows.cpu() for name, rows in found.items() if name[0] != "_" and name != "drop_rates"}


def joined(parts):
    """Each rank's `rows_of`, one after the other."""
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}


def assert_alike(actual, expected, atol=1e-4):
    """Of two `rows_of`. A near tie may move a decision or a rank."""
    assert actual.keys() == expected.keys()
    for name, rows in expected.items():
        if name in ("label", "prediction_set", "ood_p_value"):
            assert (actual[name] != rows).float().mean() <= 0.02, name
        else:
            torch.testing.assert_close(actual[name], rows, atol=atol, rtol=atol, msg=f"{name}: {{}}".format)
