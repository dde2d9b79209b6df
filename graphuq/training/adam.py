"""Adam with weight decay on some weights only."""

import torch
from torch import Tensor

from ..core.torch_private import adam_step_


class Adam:
    """torch's fused Adam, without `torch.optim.Optimizer`, whose hooks show in a small graph's epoch."""

    def __init__(self, weights: list[Tensor], lr: float, decayed: list[Tensor], weight_decay: float):
        if not any(weight.requires_grad for weight in weights):
            raise ValueError(
                "the backbone has no parameter that requires gradients, so there is nothing to fit"
            )
        others = [weight for weight in weights if not any(weight is one for one in decayed)]
        self._lr, self._weights = lr, weights
        self._groups = [(decayed, weight_decay), (others, 0.0)]
        self._state = {
            weight: (torch.zeros_like(weight), torch.zeros_like(weight), weight.new_zeros(()))
            for weight in weights
        }

    def state(self) -> dict[str, Tensor]:
        """The very tensors that it updates."""
        return {
            f"adam.{index}.{name}": tensor
            for index, weight in enumerate(self._weights)
            for name, tensor in zip(("mean", "square", "steps"), self._state[weight], strict=True)
        }

    def descend(self, loss: Tensor) -> None:
        for weight in self._weights:
            weight.grad = None
        loss.backward()
        with torch.no_grad():
            self.step()

    def step(self) -> None:
        """By the gradients that the weights hold. Call it without autograd."""
        for group, decay in self._groups:
            if weights := [weight for weight in group if weight.grad is not None]:
                grads = [weight.grad.to_dense() for weight in group if weight.grad is not None]
                adam_step_(weights, grads, (self._state[weight] for weight in weights), self._lr, decay)
