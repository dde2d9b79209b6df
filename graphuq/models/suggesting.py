"""`suggest`: the nodes whose labels would teach a model most."""

import warnings
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..core.checks import check_count
from ..core.forks import fork_safe
from ..core.keys import as_key
from ..data import as_dataset, read_graph
from ..data.reader import is_networkx
from ..methods.blend.context import scaled_homophily
from ..review.components import components, context_of
from ..review.medoids import medoids
from .model import Model
from .setup import encoded

_COMPONENTS = 48
_OWN_WEIGHT = 0.3  # a node whose own features are typical too is likelier to have its region's class
_DEGREE_WEIGHT = 0.3  # beside features of length 1, where neighbours are not alike
_SAMPLES = 8  # at most, of the model's prediction


@fork_safe
@torch.no_grad()
def suggest(data: Any, count: int, model: Model | None = None, seed: int | None = None) -> Tensor:
    """The positions of `count` unlabelled nodes to label next, the most useful first.

    They are typical of the parts of the graph that no label is near. So their labels are no random sample:
    they serve to train, and prediction sets keep their coverage only with calibration nodes drawn at random.

    >>> import networkx as nx
    >>> nodes = gq.suggest(nx.barbell_graph(10, 0), 2, seed=0)  # two cliques of ten
    >>> sorted((nodes // 10).tolist())
    [0, 1]

    Args:
        data: a `Dataset`, PyG `Data` or NetworkX graph. It may have no labels at all.
        count: how many.
        model: one fitted to the labels so far. The nodes that it is unsure of then count for more.
        seed: without one, torch's generator supplies it.
    """
    check_count("count", count)
    if not isinstance(model, Model | None):
        raise TypeError(f"model must be what fit, wrap or load_model returns, not {type(model).__name__}")
    data = read_graph(data, like=model) if model and is_networkx(data) else as_dataset(data)
    free = (data.y.cpu() < 0).nonzero()[:, 0]
    if count > len(free):
        raise ValueError(f"count is {count:,}, but only {len(free):,} nodes have no label, which in y is -1")
    key = as_key(seed, torch.device("cpu"))
    generator, weights = (
        torch.Generator().manual_seed(key.torch_seed()),
        torch.ones(len(data.y), dtype=torch.float32),
    )
    data, encoding = encoded(data) if model is None else (model.aligned(data), model.encoding)
    if model is not None:
        with warnings.catch_warnings(action="ignore"):  # of calibration, which plays no part
            result = model.predict(data, samples=min(model.recipe.samples, _SAMPLES), seed=key.torch_seed())
        weights = result.entropy.float().cpu()

    known = data.y.masked_fill(data.test_mask, -1)
    context = context_of(
        data, encoding.groups() if encoding else None, scaled_homophily(data.graph, known).scaled
    )
    own = components(context, _COMPONENTS, generator)
    structure = (1 - context.homophily) * _DEGREE_WEIGHT * context.degrees
    points = normalize(torch.cat([normalize(context.propagate(own)), structure], 1))
    offers = points + _OWN_WEIGHT * pad(normalize(own), (0, structure.shape[1]))

    def likeness(some: Tensor, others: Tensor) -> Tensor:
        return (offers[some] @ points[others].t()).relu_().square_().mul_(weights[others])

    labelled = (known.cpu() >= 0).nonzero()[:, 0]
    return medoids(likeness, len(points), free, labelled, count, generator).to(data.y.device)
