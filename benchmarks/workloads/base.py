"""What every workload has, and the means to check one."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import graphuq as gq

from ..peers.catalogue import engines
from ..peers.engines import Engine

Run = Callable[[], Any]


class Workload(ABC):
    """Shared inputs, and one method per contender that sets up its caches and returns the call to time."""

    drops = False  # whether the work draws masks
    moved_bytes: int | None = None  # at the least: each input read once, and each result written once
    note: str | None = None

    def __init__(self, data: gq.Dataset):
        self.data, self.device, self.nodes = data, data.graph.device, data.graph.num_nodes

    def prepare(self, contender: str) -> Run:
        own = getattr(self, contender, None)
        return own() if own else self.tuned(engines(self.device)[contender])

    @abstractmethod
    def graphuq(self) -> Run: ...

    def tuned(self, engine: Engine) -> Run:
        """Tuned torch over that sparse product, which makes all the peers that `engines` lists."""
        raise NotImplementedError

    @abstractmethod
    def check(self, peer: str, run: Run) -> None:
        """Raises unless the peer, whose prepared call is `run`, computes what graphuq does."""

    def random(self, *shape: int) -> Tensor:
        return torch.randn(shape, device=self.device)


class Passes(Workload):
    """A function of tensors, with its gradients if `backward`."""

    tolerance = 1e-4

    def __init__(self, data: gq.Dataset, backward: bool):
        super().__init__(data)
        self.backward = backward
        self.leaves: list[Tensor] = []
        self._grad: Tensor | None = None

    def leaf(self, tensor: Tensor) -> Tensor:
        """An input whose gradient the backward pass gives."""
        self.leaves.append(tensor.requires_grad_(self.backward))
        return tensor

    def passes(self, forward: Callable[..., Tensor], *arguments: Any) -> Run:
        def run() -> list[Tensor]:
            out = forward(*arguments)
            if not self.backward:
                return [out]
            if self._grad is None:  # leaning on the result keeps a scalar's gradient from cancelling
                self._grad = (out.detach() + out.detach().abs().mean() * torch.randn_like(out)).contiguous()
            return [out.detach(), *torch.autograd.grad(out, self.leaves, self._grad)]

        return run


class Operation(Passes):
    """One that takes a seed. A peer given our draws must get our result."""

    @abstractmethod
    def ours(self, seed: int | None) -> Tensor: ...

    def draws(self, peer: str) -> Iterable[Tensor]:
        """The uniforms behind our masks at seed 0, in the order that the peer asks for them."""
        return ()

    def graphuq(self) -> Run:
        return self.passes(lambda: self.ours(None))

    def check(self, peer: str, run: Run) -> None:
        ours = self.passes(self.ours, 0)()
        if peer in ("compiled", "own_one_block") and self.drops:  # its draws cannot be replaced
            return assert_same_scatter(run(), self.passes(self.ours, 1)(), ours)
        with drawing(self.draws(peer)):
            theirs = run()
        assert_same(theirs, ours, self.tolerance)


@contextlib.contextmanager
def drawing(uniforms: Iterable[Tensor]) -> Iterator[None]:
    """Makes torch draw these, so that the very code that is timed runs under a given mask."""
    given = list(uniforms)
    if not given:
        yield
        return

    def rand(*_: Any, **__: Any) -> Tensor:
        return given.pop(0).to(torch.float32, copy=True)  # one at a time, as a large graph's are large

    def dropout(x: Tensor, p: float, training: bool = True) -> Tensor:
        return x * (rand() >= p) / (1 - p)

    with (
        mock.patch("torch.rand", rand),
        mock.patch("torch.nn.functional.dropout", dropout),
    ):
        yield
    assert not given, "the peer drew fewer masks"


def assert_same(actual: Sequence[Tensor], expected: Sequence[Tensor], tolerance: float = 1e-4) -> None:
    """To within a share of each tensor's largest value: float32 sums in another order differ by that."""
    for one, other in zip(actual, expected, strict=True):
        assert one.shape == other.shape
        error, scale = (one - other).abs().max().item(), other.abs().max().item()
        assert scale > 0, "a result of zeros proves nothing"
        assert error <= tolerance * scale, f"{list(one.shape)} is off by {error:.3g} of {scale:.3g}"


def assert_same_scatter(theirs: Sequence[Tensor], ours: Sequence[Tensor], centre: Sequence[Tensor]) -> None:
    """Under masks of its own, a peer strays from `centre` as far as we do. Small tensors cannot tell."""
    large = [three for three in zip(theirs, ours, centre, strict=True) if three[0].numel() >= 500]
    assert large
    for one, other, middle in large:
        ratio = (one - middle).abs().sqrt().mean().square() / (other - middle).abs().sqrt().mean().square()
        assert 0.75 < ratio < 1.33, f"{list(one.shape)} strays {ratio:.2f} times as far as ours"


def size(*tensors: Tensor) -> int:
    return sum(tensor.nbytes for tensor in tensors)
