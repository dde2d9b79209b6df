"""L-BFGS, for the few small weights that are fitted outside any epoch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _Lbfgs(torch.optim.LBFGS):
    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self.param_groups.append(self.defaults | param_group)  # torch's imports its compiler, for a second


def minimise(loss: Callable[[], Tensor], weights: list[Tensor], steps: int) -> None:
    """Moves the weights, in place."""

    def evaluate() -> Tensor:
        value = loss()
        for weight, grad in zip(weights, torch.autograd.grad(value, weights), strict=True):
            weight.grad = grad
        return value

    _Lbfgs(weights, max_iter=steps, line_search_fn="strong_wolfe").step(evaluate)
