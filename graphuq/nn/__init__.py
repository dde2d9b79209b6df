"""Layers, called as `conv(x, graph_or_edge_index)`, and what a model made of them needs."""

from .appnp import APPNP
from .bayesian import arm_loss, kl_divergence
from .dropout import Dropout
from .gat import GATConv
from .gatv2 import GATv2Conv
from .gcn import GCNConv
from .gcn2 import GCN2Conv
from .gdc import GDCConv
from .gin import GINConv
from .propagate import Propagate
from .sage import SAGEConv
from .sampling import monte_carlo

__all__ = [
    "APPNP",
    "Dropout",
    "GATConv",
    "GATv2Conv",
    "GCN2Conv",
    "GCNConv",
    "GDCConv",
    "GINConv",
    "Propagate",
    "SAGEConv",
    "arm_loss",
    "kl_divergence",
    "monte_carlo",
]
