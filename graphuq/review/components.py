"""A graph's nodes as points, from the features and the edges alone."""

import torch
from torch import Tensor

from ..data import Dataset
from ..graph import Graph
from ..methods.blend.context import Context, log_degrees, mean_row
from ..methods.blend.ood import fit_directions
from ..preprocessing.scaling import Scaler, Standardiser, choose_scaling

_MOST_FLOATS = 1 << 25  # in the directions


def context_of(data: Dataset, groups: Tensor | None, homophily: float) -> Context:
    """On the CPU, with the features scaled as the default model scales them."""
    x, graph = data.x.detach().cpu(), data.graph.to("cpu")
    adjacency = graph.adjacency
    if (weight := adjacency.weight(torch.float32)) is not None and (
        weight.requires_grad or (weight < 0).any()
    ):
        graph = Graph(graph.edge_index, graph.num_nodes)  # such weights cannot be normalised
    scaler, standard = Scaler(choose_scaling(x, "tf-idf", groups), x.shape[1]).float(), Standardiser(2)
    scaler.fit(x, groups)
    standard.fit(degrees := log_degrees(graph))
    scaled = scaler(x)
    return Context(scaled, mean_row(scaled), 1.0, graph, standard(degrees), homophily)


def components(context: Context, most: int, generator: torch.Generator) -> Tensor:
    """[N, at most `most`]: each node's own features, along the smoothed features' principal components."""
    features = len(context.mean)
    directions = context.mean.new_empty(min(most, features, max(2, _MOST_FLOATS // features)), features)
    fit_directions(directions, context, 0, generator)
    return context.project(directions)
