"""The Triton back end. `reference` documents each kernel.

No kernel uses atomics or makes the host wait, and all addressing is 64-bit. Two habits are for the
sake of Triton's interpreter: loops over run-time bounds use `while`, and a scalar condition meets a
tile through `tl.where`, not `&`.
"""

from ..reference.grouping import group_edges, tile_edges  # torch's device sort
from .aggregate import aggregate, aggregate_mean, relaxed_backward, weight_gradient
from .attend import attend, attend_backward
from .attend_dynamic import attend_dynamic, attend_dynamic_backward
from .dropout import dropout, dropout_linear, dropout_linear_gradient
from .edges import draw_sum, edge_mask
from .hashing import checksum
from .loss import dirichlet_loss
from .maximum import aggregate_max, max_backward
from .rates import kumaraswamy
from .uncertainty import accumulate_uncertainty
