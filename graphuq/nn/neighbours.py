"""Reducing over neighbours before or after a linear map, as SAGE and GIN do."""

from typing import Any

from torch import Tensor

from ..core.keys import Seed
from ..graph.adjacency import Adjacency
from ..ops.aggregation import masked_reduce
from ..ops.features import Features, SparseFeatures
from ..ops.samples import for_each_sample
from .layer import edge_dropout, refuse_pyg_options
from .linears import fit_width, is_plain

REDUCTIONS = {"add": "sum", "sum": "sum", "mean": "mean", "max": "max"}
_GATHER_COST = 8  # of one neighbour's entry, in multiply-adds of a dense product


def check_aggr(aggr: Any) -> None:
    refuse_pyg_options(**{f"aggr={aggr!r}": not (isinstance(aggr, str) and aggr in REDUCTIONS)})


def reduced(conv: Any, adjacency: Adjacency, x: Tensor, seed: Seed) -> Tensor:
    """By the layer's `aggr`, over the edges that its `drop` keeps. A sum is rescaled."""
    reduce = REDUCTIONS[conv.aggr]
    if reduce != "sum":  # a mini-batch's weights make a sum unbiased, and would spoil the others
        adjacency = adjacency.unweighted()
    mask, samples = edge_dropout(conv, seed, x.device, rescale=reduce == "sum")
    return masked_reduce(adjacency, for_each_sample(x, samples), mask, reduce)


def transforms_first(conv: Any, lin: Any, adjacency: Adjacency, x: Features) -> bool:
    """Whether the map may come first, and costs no more there. The mode plays no part, so bits stay put."""
    fit_width(lin, x)
    if conv.aggr == "max" or not is_plain(lin):
        return False
    (outputs, inputs), pattern = lin.weight.shape, adjacency.pattern
    further_products = (pattern.num_sources - pattern.num_targets) * inputs * outputs
    spared_gathers = pattern.num_edges * (inputs - outputs)
    return isinstance(x, SparseFeatures) or further_products <= _GATHER_COST * spared_gathers
