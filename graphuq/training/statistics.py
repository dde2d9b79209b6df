"""Batch norm's statistics, taken from the weights as they are now.

Running means lag behind weights that weight decay keeps small and Adam moves fast, which costs an evidential
GraphSAGE up to ten points on Cora. With the whole graph at hand, one pass gives the exact ones.
"""

from collections.abc import Callable

import torch
from torch.nn import BatchNorm1d, BatchNorm2d, BatchNorm3d, Module


def batch_norms(network: Module) -> list[BatchNorm1d | BatchNorm2d | BatchNorm3d]:
    """Those that keep statistics, and are learning them."""
    norms = (part for part in network.modules() if isinstance(part, BatchNorm1d | BatchNorm2d | BatchNorm3d))
    return [norm for norm in norms if norm.track_running_stats and norm.training]


@torch.no_grad()
def refresh_statistics(network: Module, run: Callable[[], object]) -> None:
    """`run` calls the network, which draws no dropout meanwhile."""
    if not (momenta := {norm: norm.momentum for norm in batch_norms(network)}):
        return
    network.eval()
    for norm in momenta:
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over its calls
    run()
    for norm, momentum in momenta.items():
        norm.momentum = momentum
    network.train()
