"""What the workloads that train have in common."""

import itertools
from collections.abc import Callable, Iterable

import torch
from torch import Tensor

from .base import Run, assert_same


def layer_states(backbone: torch.nn.Module) -> list[dict[str, Tensor]]:
    return [layer.state_dict() for layer in backbone.get_submodule("layers").children()]


@torch.no_grad()
def copy_weights(
    backbone: torch.nn.Module, targets: Iterable[Iterable[Tensor]], names: Iterable[str]
) -> None:
    """Gives a peer's layers the named parameters of ours."""
    for layer, parameters in zip(backbone.get_submodule("layers").children(), targets, strict=True):
        for name, parameter in zip(names, parameters, strict=True):
            parameter.copy_(layer.get_parameter(name))


def epochs(step: Callable[[int], Tensor]) -> Run:
    """Each call is the next epoch."""
    counter = itertools.count(1)
    return lambda: step(next(counter))


def descend(optimiser: torch.optim.Optimizer, loss: Callable[[int], Tensor]) -> Run:
    def step(epoch: int) -> Tensor:
        optimiser.zero_grad()
        value = loss(epoch)
        value.backward()
        optimiser.step()
        return value.detach()

    return epochs(step)


def assert_same_descent(theirs: Run, ours: Run, steps: int) -> None:
    """The first loss vouches for the forward pass, and each fall for the gradients and the optimiser."""
    one, other = _losses(theirs, steps), _losses(ours, steps)
    assert_same([one], [other])
    assert_same([one.diff()], [other.diff()], tolerance=1e-3)


def assert_like_descent(theirs: Run, ours: Run, steps: int) -> None:
    """Under masks of its own, a peer's loss starts where ours does and falls about as far."""
    one, other = _losses(theirs, steps), _losses(ours, steps)
    assert_same([one[0]], [other[0]], tolerance=0.02)
    assert_same([one[0] - one[-10:].mean()], [other[0] - other[-10:].mean()], tolerance=0.25)


def _losses(run: Run, steps: int) -> Tensor:
    return torch.stack([run() for _ in range(steps + 1)])
