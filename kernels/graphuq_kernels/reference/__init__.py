"""The specification: every kernel in plain PyTorch, for any device and float dtype.

It builds edges × features tensors freely, so nothing but tests should run it.
"""

from .aggregate import (
    aggregate,
    aggregate_max,
    aggregate_mean,
    max_backward,
    relaxed_backward,
    weight_gradient,
)
from .attend import attend, attend_backward, attend_dynamic, attend_dynamic_backward
from .dirichlet import accumulate_uncertainty, dirichlet_loss
from .draws import draw_sum, edge_mask
from .dropout import dropout, dropout_linear, dropout_linear_gradient
from .grouping import group_edges, tile_edges
from .hashing import checksum
from .rates import kumaraswamy
