"""What may follow a hidden layer."""

import torch
from torch import Tensor
from torch.nn.functional import batch_norm


class BatchNorm(torch.nn.BatchNorm1d):
    """Monte Carlo samples, which may have an axis of their own, use the running statistics."""

    sampling = False

    def forward(self, x: Tensor) -> Tensor:
        if self.training and not self.sampling and len(x) > 1:  # a rank's share of a batch may be smaller
            return super().forward(x)
        rows = batch_norm(x.flatten(0, -2), self.running_mean, self.running_var, self.weight, self.bias)
        return rows.view(x.shape)


NORMS = {"batch": BatchNorm, "layer": torch.nn.LayerNorm}
