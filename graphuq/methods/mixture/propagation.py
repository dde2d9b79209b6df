"""Label propagation, from "Learning with Local and Global Consistency". It reads no features."""

import torch
from torch import Tensor

from .table import LabelledContext, one_hot

_STEPS, _ONWARD = 10, 0.9
_FLOOR = 0.1  # of the mean mass, so that the faint trace of a far label decides nothing


class LabelPropagation(torch.nn.Module):
    def forward(self, context: LabelledContext) -> Tensor:
        """Logits, which are equal where no label reaches."""
        mass = seeds = one_hot(context.labels, context.classes, context.mean.dtype)
        for _ in range(_STEPS):
            mass = seeds.lerp(context.convolve(mass), _ONWARD)
        return mass.add_(_FLOOR * mass.mean() + 1e-30).log_()
