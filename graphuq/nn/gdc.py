"""The layer of "Bayesian Graph Neural Networks with Adaptive Connection Sampling"."""

import functools
from collections.abc import Iterator
from typing import Any, Literal

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..core.checks import check_count
from ..core.keys import Seed, as_key
from ..graph.adjacency import Adjacency
from ..ops.features import Features, block_widths, densified, linear, linear_by_block
from ..ops.samples import for_each_sample
from .layer import adjacency_for, biased, checked_features
from .linears import fit_width, is_plain, new_linear, reset_glorot, transformed
from .propagate import SHARES as SHARES
from .propagate import ArmPass as ArmPass
from .propagate import DropConnect

_NARROW = 32  # columns: a product with so few costs about the same with half as many


class GDCConv(DropConnect):
    """Graph DropConnect: a graph convolution with one mask per (edge, input block, output block).

    In training mode it draws masks: relaxed ones if the rate is learnt, so that gradients reach it,
    but hard ones under `arm_loss` and `monte_carlo`. In eval mode it applies the masks' mean, or
    with `renormalize` the whole graph.

    No mask is stored, but memory does grow with the blocks: backward keeps one [N, width] tensor for each
    input block or each output block, whichever costs less, and the latter makes a sparse `x` dense.

    Args:
        in_channels: the width of x, or −1 to take it from the first call.
        out_channels: the width of the result.
        drop: the probability of dropping; for a learnt rate, where it starts.
        learn: None, "bernoulli" (a point estimate) or "beta-bernoulli" (a Kumaraswamy posterior).
        in_blocks: equal runs of input features that draw apart, up to one per feature.
        out_blocks: the same for the outputs. One block of each is DropEdge.
        share: "edge" draws per directed edge, "pair" once for both directions, and "source" once for
            all edges that leave a node: node sampling, or DropOut with one input block per feature.
        normalize: "sym" as in `GCNConv`, "row" as the paper's authors do, or None.
        renormalize: mask first, then normalise by the kept degrees. It keeps the self-loops.
        add_self_loops: give each node a self-loop.
        keep_self_loops: leave the self-loops out of the draw.
        rescale: divide kept edges by 1 − drop. For a fixed rate, without `renormalize`.
        temperature: of the relaxed masks.
        prior: the keep rate's prior is Bernoulli(prior) per draw, or Beta(prior, 1).
        bias: whether to learn a bias.

    >>> conv = gq.nn.GDCConv(4, 2, in_blocks=2, drop=0.2, learn="beta-bernoulli")
    >>> conv(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]])).shape
    torch.Size([3, 2])

    A stack of more than four layers trains if each renormalises, since unscaled masks shrink the signal, and
    if those between hidden layers start as the identity:

    >>> inner = gq.nn.GDCConv(64, 64, in_blocks=2, drop=0.2, learn="beta-bernoulli", renormalize=True)
    >>> _ = torch.nn.init.eye_(inner.lin.weight)
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        *,
        drop: float = 0.5,
        learn: Literal["bernoulli", "beta-bernoulli"] | None = None,
        in_blocks: int = 1,
        out_blocks: int = 1,
        share: Literal["edge", "pair", "source"] = "edge",
        normalize: Literal["sym", "row"] | None = "sym",
        renormalize: bool = False,
        add_self_loops: bool = True,
        keep_self_loops: bool = False,
        rescale: bool = False,
        temperature: float = 0.67,
        prior: float = 0.8,
        bias: bool = True,
    ):
        super().__init__()
        check_count("out_channels", out_channels)
        self.lin = new_linear(in_channels, out_channels, bias=False, glorot=True)
        self.bias = torch.nn.Parameter(torch.empty(out_channels)) if bias else None
        check_count("in_blocks", in_blocks, most=None if in_channels == -1 else in_channels)
        check_count("out_blocks", out_blocks, most=out_channels)
        self.in_channels, self.out_channels = in_channels, out_channels
        self.in_blocks, self.out_blocks = in_blocks, out_blocks
        self._set_draws(
            drop, learn, share, normalize, renormalize, add_self_loops, keep_self_loops, rescale,
            temperature, prior,
        )  # fmt: skip
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        reset_glorot(self.lin)
        if self.bias is not None:
            torch.nn.init.zeros_(self.bias)

    def extra_repr(self) -> str:
        blocks = f"{self.in_blocks}×{self.out_blocks}"
        return f"{self.in_channels}, {self.out_channels}, blocks={blocks}, share={self.share}"

    def forward(
        self, x: Features, edge_index: Any, edge_weight: Tensor | None = None, *, seed: Seed = None
    ) -> Tensor:
        """Returns [N, out_channels].

        Args:
            x: [N, in_channels], dense or sparse.
            edge_index: a `Graph`, for speed, or integers [2, E].
            edge_weight: [E], in place of the graph's own weights.
            seed: of the masks; None draws one from torch's generator.

        >>> conv, x, edges = gq.nn.GDCConv(4, 2), torch.ones(3, 4), torch.tensor([[0, 1], [1, 2]])
        >>> torch.equal(conv(x, edges, seed=0), conv(x, edges, seed=0))
        True
        """
        x = checked_features(x, seed)
        fit_width(self.lin, x)
        inputs, adjacency = x.shape[-1], self._adjacency(adjacency_for(x, edge_index, edge_weight))
        if inputs < self.in_blocks:
            raise ValueError(f"x has {inputs} features, too few for {self.in_blocks} input blocks")
        if not self._draws:
            return biased(self._mean(adjacency, transformed(self.lin, x)), self.bias)

        key = as_key(seed, x.device)  # block (i, o) draws as block i · out_blocks + o
        mask = self._mask(adjacency, key, self.in_blocks * self.out_blocks)
        # All orders give the same sum, from the same draws. They are chosen by the columns aggregated.
        columns = self.in_blocks * self.out_channels
        if self.out_blocks == 1 < self.in_blocks and columns <= _NARROW:
            order = self._all_blocks_at_once
        elif columns <= self.out_blocks * inputs or (self.in_blocks == 1 and not is_plain(self.lin)):
            order = self._transform_first
        else:
            order = self._aggregate_first
        return biased(order(adjacency, x, mask, key.samples), self.bias, is_saved=False)

    def _weight(self, x: Features) -> Tensor:
        """Blocks need the matrix itself. A `lin` that has to be called gives it for the identity."""
        if is_plain(self.lin):
            return self.lin.weight
        dtype = next(self.lin.parameters()).dtype
        return self.lin(torch.eye(x.shape[-1], dtype=dtype, device=x.device)).t().to(dtype)

    def _terms(self, x: Features) -> Iterator[Tensor]:
        if self.in_blocks == 1:
            return iter([transformed(self.lin, x)])
        return linear_by_block(x, self._weight(x), self.in_blocks)

    def _all_blocks_at_once(
        self, adjacency: Adjacency, x: Features, mask: Mask, samples: int | None
    ) -> Tensor:
        """One product puts each input block's term in columns of its own."""
        weight = torch.block_diag(*self._weight(x).split(block_widths(x.shape[-1], self.in_blocks), 1))
        out = self._propagate(adjacency, for_each_sample(linear(x, weight), samples), mask)
        return functools.reduce(torch.add, out.chunk(self.in_blocks, -1))

    def _transform_first(self, adjacency: Adjacency, x: Features, mask: Mask, samples: int | None) -> Tensor:
        mask = mask._replace(blocks=self.out_blocks)
        terms = (
            self._propagate(
                adjacency,
                for_each_sample(messages, samples),
                mask._replace(first_block=block * self.out_blocks),
            )
            for block, messages in enumerate(self._terms(x))
        )
        return sum(terms, start=next(terms))

    def _aggregate_first(self, adjacency: Adjacency, x: Features, mask: Mask, samples: int | None) -> Tensor:
        whole, outs = self._weight(x), []
        dense = for_each_sample(densified(x, whole.dtype), samples)
        for block, weight in enumerate(whole.tensor_split(self.out_blocks)):
            block_mask = mask._replace(blocks=self.in_blocks, first_block=block, block_step=self.out_blocks)
            outs.append(linear(self._propagate(adjacency, dense, block_mask), weight))
        return outs[0] if len(outs) == 1 else torch.cat(outs, dim=-1)
