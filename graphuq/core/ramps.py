"""Weights of a loss that grow with the epoch."""

from torch import Tensor

from graphuq_kernels.spec import Number

Epoch = int | Tensor  # an int64 scalar on the device, where a step is captured


def ramp(epoch: Epoch, length: int) -> Number:
    """From 0 to 1 over `length` epochs."""
    if not length:
        return 1.0
    return (epoch.double() / length).clamp_(max=1) if isinstance(epoch, Tensor) else min(1.0, epoch / length)
