"""Dropout as a layer, for dense and sparse features."""

import math

import torch
from torch import Tensor

from ..core.checks import check_floats, check_probability
from ..core.keys import Seed, as_key
from ..ops.dense import dense_dropout
from ..ops.features import deferred_dropout


class Dropout(torch.nn.Dropout):
    """`torch.nn.Dropout` in one kernel that stores no mask, and for sparse features too.

    A sparse `x` gives a tensor that acts as a dense one, in eval mode as well. graphuq's layers and
    `torch.nn.Linear` read only its stored entries, and anything else has it written out first.

    Args:
        p: in training, the probability of zeroing each entry. The rest are divided by 1 − p.

    >>> dropout, x = gq.nn.Dropout(0.5), torch.eye(4)
    >>> torch.equal(dropout(x, seed=0), dropout(x.to_sparse(), seed=0))
    True
    """

    def __init__(self, p: float = 0.5):
        check_probability("p", p)
        super().__init__(p)

    def forward(self, x: Tensor, *, seed: Seed = None) -> Tensor:
        """Returns a tensor of x's shape.

        Args:
            x: dense floats of any shape, or a torch sparse matrix [N, F].
            seed: the same seed drops the same entries on every device, whether x is dense or sparse. None
                draws one from torch's generator.

        >>> gq.nn.Dropout(0.5)(torch.ones(100, 8), seed=0).unique()
        tensor([0., 2.])
        """
        if not isinstance(x, Tensor):
            raise TypeError(f"x must be a torch.Tensor, not {type(x).__name__}")
        mask = as_key(seed, x.device).mask(self.p, rescale=True) if self.training and self.p > 0 else None
        if x.layout != torch.strided:
            return deferred_dropout(x, mask)
        if mask is None:
            return x
        is_matrix = x.dim() == 2
        rows = x if is_matrix else x.reshape(math.prod(x.shape[:1]), math.prod(x.shape[1:]))
        check_floats("x", rows, "nodes", "features")
        return dense_dropout(rows, mask) if is_matrix else dense_dropout(rows, mask).view(x.shape)
