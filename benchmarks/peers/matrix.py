"""What the peers' models need of a sparse matrix, and the pieces that such matrices share."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from .formulas import concrete


class Matrix(ABC):
    """Cached forms of entries that came sorted by row. Each product is differentiable in x."""

    values: Tensor

    @abstractmethod
    def dropped(self, x: Tensor, drop: float = 0.0) -> Tensor:
        """Each entry is dropped with probability `drop`. Rescaling is cheaper once, in the cached values."""

    @abstractmethod
    def learnt(self, values: Tensor, x: Tensor) -> Tensor:
        """With other values, and differentiable in them too."""

    def relaxed(self, x: Tensor, keep_logit: Tensor, temperature: float) -> Tensor:
        return self.learnt(self.values * concrete(self.values.shape, keep_logit, temperature), x)


def offsets_of(rows: Tensor, num_rows: int) -> Tensor:
    return torch.searchsorted(rows, torch.arange(num_rows + 1, device=rows.device))


def csr_tensor(offsets: Tensor, columns: Tensor, values: Tensor, width: int) -> Tensor:
    shape = len(offsets) - 1, width
    return torch.sparse_csr_tensor(offsets, columns, values, shape, check_invariants=False)
