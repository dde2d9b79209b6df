"""What the layers share: their inputs, their edge dropout and the options of PyG's that they refuse.

These are functions and not methods, since `accelerate` runs them on PyG's own layers too.
"""

import traceback
from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..core.dispatch import is_traced
from ..core.keys import Key, Seed, as_key
from ..core.torch_private import is_listened_to
from ..graph import Graph, checked_pattern, graph_for
from ..graph.adjacency import Adjacency
from ..ops.features import DenseFeatures, Features, as_features, densified
from ..ops.samples import for_each_sample

# What every layer of PyG's takes, with the values that change nothing.
_PYG_KEYWORDS: dict[str, tuple[Any, ...]] = {
    "aggr": ("add", "sum"),
    "aggr_kwargs": (None, {}),
    "flow": ("source_to_target",),
    "node_dim": (-2, 0),
    "decomposed_layers": (1,),
}


class GraphLayer(torch.nn.Module):
    """Its parameters are named, shaped and initialised as in PyG."""

    sampling = False  # True while `monte_carlo` runs the layer in training mode to predict

    def __getstate__(self) -> dict[str, Any]:
        # `to_hetero` takes such a layer for a function of edges. All that the layer sees of it is the copy.
        callers = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
        if any(name.startswith("torch_geometric.nn.to_hetero") for name in callers):
            raise TypeError(
                f"to_hetero does not recognise graphuq's {type(self).__name__}: build the model of PyG's "
                "layers, and call graphuq.accelerate after to_hetero"
            )
        return super().__getstate__()


def refuse_pyg_options(**asked: bool) -> None:
    for name, is_asked in asked.items():
        if is_asked:
            raise ValueError(f"graphuq's layers do not have PyG's {name}")


def check_pyg_keywords(keywords: dict[str, Any]) -> None:
    for name, value in keywords.items():
        if name not in _PYG_KEYWORDS:
            raise TypeError(f"the layer got an unexpected keyword argument {name!r}")
        refuse_pyg_options(**{f"{name}={value!r}": value not in _PYG_KEYWORDS[name]})


def checked_features(x: Features, seed: Seed) -> Features:
    if type(x) in (tuple, list):
        raise TypeError("this layer takes no bipartite pair as x: SAGEConv, GINConv and the GATs do")
    return as_features(x, sampled=isinstance(seed, Key) and seed.samples is not None)


def adjacency_for(x: Features, edges: Any, edge_weight: Tensor | None = None) -> Adjacency:
    if not isinstance(edges, Adjacency):
        return graph_for(edges, x.shape[0], x.device, edge_weight).adjacency
    if x.shape[0] != edges.pattern.num_sources:  # a block of a mini-batch, whose targets are x's first rows
        raise ValueError(f"x has {x.shape[0]} rows, but the edges have {edges.pattern.num_sources} sources")
    return edges


def both_sides(x: Any, edges: Any, size: Any, seed: Seed) -> tuple[Features, Features | None, Adjacency]:
    """Sources, targets and edges, for a layer that may be bipartite and ignores a `Graph`'s weights.

    The targets may have further rows, which `first_rows` cuts off.
    """
    given = x if type(x) in (tuple, list) else (x, x)
    sources = checked_features(given[0], seed)
    if given[1] is given[0]:
        targets: Features | None = sources
    else:
        targets = None if given[1] is None else checked_features(given[1], seed)
    if isinstance(edges, Adjacency):
        return sources, targets, adjacency_for(sources, edges)
    counts = node_counts(sources, targets, size)
    if counts[0] == counts[1]:
        return sources, targets, adjacency_for(sources, edges).unweighted()
    if isinstance(edges, Graph):
        adjacency = edges.adjacency.cached(("bipartite", counts), lambda: bipartite(edges.edge_index, counts))
    else:
        adjacency = bipartite(edges, counts)
    if adjacency.device != sources.device:
        raise ValueError(
            f"x is on {sources.device}, but the edges are on {adjacency.device}: move one with .to()"
        )
    return sources, targets, adjacency


def bipartite(edge_index: Any, counts: tuple[int, int]) -> Adjacency:
    return Adjacency(checked_pattern(edge_index, *counts))


def node_counts(sources: Features, targets: Features | None, size: Any) -> tuple[int, int]:
    """Of sources and of targets. Without features or a size, the targets are as many as the sources."""
    if targets is not None:
        counts = sources.shape[0], targets.shape[0]
    else:
        counts = sources.shape[0], sources.shape[0] if size is None or size[1] is None else size[1]
    if size is not None and any(own not in (None, count) for own, count in zip(size, counts, strict=True)):
        raise ValueError(f"size is {tuple(size)}, but x has rows for {counts}")
    return counts


def first_rows(x: Features, count: int) -> Features:
    """Draws are keyed on rows, so a pending dropout is the same. A sparse x is cut after its product."""
    if x.shape[0] == count:
        return x
    if isinstance(x, DenseFeatures):
        return x._replace(x=x.x[:count])
    return x[:count] if isinstance(x, Tensor) else x


def dense(x: Features, user: torch.nn.Module) -> Tensor:
    """Written out. A sparse x takes the dtype of the weights that will use it, as in a product."""
    if isinstance(x, Tensor):
        return x
    own = x.x.dtype if isinstance(x, DenseFeatures) else x.entries.dtype
    return densified(x, next((weight.dtype for weight in user.parameters()), own))


def edge_dropout(
    conv: Any, seed: Seed, device: torch.device, rescale: bool = True
) -> tuple[Mask | None, int | None]:
    """The mask of the layer's `drop`, and for how many samples it is drawn."""
    if not (conv.training and conv.drop > 0):
        return None, None
    key = as_key(seed, device)
    return key.mask(conv.drop, rescale=rescale), key.samples


def alike(first: Tensor, second: Tensor) -> tuple[Tensor, Tensor]:
    """Both with a sample axis, if either has one."""
    if first.dim() == second.dim():
        return first, second
    samples = (first if first.dim() == 3 else second).shape[1]
    return for_each_sample(first, samples), for_each_sample(second, samples)


def _may_overwrite(out: Tensor, term: Tensor) -> bool:
    """A listener, such as selective checkpointing, may have kept `out`."""
    return out.dtype == term.dtype and not (is_traced() or (torch.is_grad_enabled() and is_listened_to()))


def plus(out: Tensor, term: Tensor) -> Tensor:
    """`out` is the layer's own, and backward does not read it, so the sum is in place where it can be."""
    if out.dim() != term.dim():
        return torch.add(*alike(out, term))
    return out.add_(term) if _may_overwrite(out, term) else out + term


def biased(out: Tensor, bias: Tensor | None, is_saved: bool = True) -> Tensor:
    """`out` is the layer's own. Unless backward will read it, the bias is added in place."""
    if bias is None:
        return out
    if (is_saved and torch.is_grad_enabled()) or not _may_overwrite(out, bias):
        return out + bias
    return out.add_(bias)
