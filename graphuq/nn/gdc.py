"""The layer of "Bayesian Graph Neural Networks with Adaptive Connection Sampling"."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any, Literal, TypeGuard

import torch
from torch import Tensor

from graphuq_kernels import spec
from graphuq_kernels.spec import Mask

from ..core.checks import check_choice, check_count, check_probability
from ..core.keys import Key, Seed, as_key
from ..graph.adjacency import Adjacency, inverse_power
from ..graph.sampling import Block
from ..ops.aggregation import masked_product
from ..ops.features import Features, block_widths, densified, linear, linear_by_block
from ..ops.masks import draw_sum
from ..ops.samples import for_each_sample
from .layer import GraphLayer
from .rates import BernoulliRate, KumaraswamyRate

Rate = BernoulliRate | KumaraswamyRate
RATES: dict[str, type[Rate]] = {"bernoulli": BernoulliRate, "beta-bernoulli": KumaraswamyRate}
SHARES = {"edge": spec.SHARE_EDGE, "pair": spec.SHARE_PAIR, "source": spec.SHARE_SOURCE}
_NARROW = 32  # columns: a product with so few costs about the same with half as many


@dataclass
class ArmPass:
    """One of ARM's two passes. The plain one collects each call's keep logit and its Σ (u − ½)."""

    antithetic: bool
    with_gradients: bool
    terms: list[tuple[Tensor, Tensor]] = field(default_factory=list)


class GDCConv(GraphLayer):
    """Graph DropConnect: a graph convolution with one mask per (edge, input block, output block).

    In training mode it draws masks: relaxed ones if the rate is learnt, so that gradients reach it,
    but hard ones under `arm_loss` and `monte_carlo`. In eval mode it applies the masks' mean, or
    with `renormalize` the whole graph.

    No mask is stored, but memory does grow with the blocks: backward keeps one [N, width] tensor for each
    input block or each output block, whichever costs less, and the latter makes a sparse `x` dense.

    Args:
        drop: the probability of dropping; for a learnt rate, where it starts.
        learn: None, "bernoulli" (a point estimate) or "beta-bernoulli" (a Kumaraswamy posterior).
        in_blocks: equal runs of input features that draw apart, up to one per feature.
        out_blocks: the same for the outputs. One block of each is DropEdge.
        share: "edge" draws per directed edge, "pair" once for both directions, and "source" once for
            all edges that leave a node: node sampling, or DropOut with one input block per feature.
        normalize: "sym" as in `GCNConv`, "row" as the paper's authors do, or None.
        renormalize: mask first, then normalise by the kept degrees. It keeps the self-loops.
        keep_self_loops: leave the self-loops out of the draw.
        rescale: divide kept edges by 1 − drop. For a fixed rate, without `renormalize`.
        temperature: of the relaxed masks.
        prior: the keep rate's prior is Bernoulli(prior) per draw, or Beta(prior, 1).
    """

    arm_pass: ArmPass | None = None  # set by `arm_loss`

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
        super().__init__(in_channels, out_channels, out_channels, out_channels if bias else None)
        check_probability("drop", drop)
        check_choice("learn", learn, (None, *RATES))
        check_choice("share", share, SHARES)
        check_choice("normalize", normalize, ("sym", "row", None))
        check_count("in_blocks", in_blocks, most=in_channels)
        check_count("out_blocks", out_blocks, most=out_channels)
        if learn and not 0 < drop < 1:
            raise ValueError(f"a learnt drop rate must start strictly between 0 and 1, not at {drop}")
        if rescale and (learn or renormalize):
            raise ValueError("rescale goes with a fixed rate and without renormalize: set it to False")
        if renormalize and normalize is None:
            raise ValueError("renormalize needs normalize to be 'sym' or 'row'")
        if not 1e-6 <= temperature < math.inf:
            raise ValueError(f"temperature must be finite and at least 1e-6, not {temperature}")
        self.drop, self.in_blocks, self.out_blocks, self.share = drop, in_blocks, out_blocks, share
        self.normalize, self.renormalize, self.add_self_loops = normalize, renormalize, add_self_loops
        self.keep_self_loops = keep_self_loops or renormalize
        self.rescale, self.temperature = rescale, temperature
        self.rate = RATES[learn](drop, prior) if learn else None
        self.reset_parameters()

    def reset_parameters(self) -> None:
        super().reset_parameters()
        if self.rate is not None:
            self.rate.reset_parameters()

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, blocks={self.in_blocks}×{self.out_blocks}, share={self.share}"

    def drop_rate(self) -> Tensor:
        """The mean probability of dropping: a float64 scalar, differentiable where it is learnt."""
        if self.rate is None:
            return self.lin.weight.new_full((), self.drop, dtype=torch.float64)
        return 1 - self.rate.mean_keep()

    def forward(
        self, x: Features, edge_index: Any, edge_weight: Tensor | None = None, *, seed: Seed = None
    ) -> Tensor:
        """`x` is [N, in_channels], dense or sparse. `edge_index` is a `Graph`, for speed, or [2, E]."""
        x, given = self._inputs(x, edge_index, edge_weight, seed)
        looped = given.looped() if self.add_self_loops else given
        normalized = (
            looped if self.normalize is None else given.normalized(self.normalize, self.add_self_loops)
        )
        if not self.training or (self.rate is None and self.drop == 0):
            return self._biased(self._mean(normalized, linear(x, self.lin.weight)))

        adjacency, key = looped if self.renormalize else normalized, as_key(seed, x.device)
        mask = self._mask(adjacency, key)
        # All orders give the same sum, from the same draws. They are chosen by the columns aggregated.
        if self.out_blocks == 1 < self.in_blocks and self.in_blocks * self.out_channels <= _NARROW:
            return self._biased(self._all_blocks_at_once(adjacency, x, mask, key.samples))
        if self.in_blocks * self.out_channels <= self.out_blocks * self.in_channels:
            return self._biased(self._transform_first(adjacency, x, mask, key.samples))
        return self._biased(self._aggregate_first(adjacency, x, mask, key.samples))

    def _mean(self, adjacency: Adjacency, messages: Tensor) -> Tensor:
        out = masked_product(adjacency, messages, None)
        if self.rescale or self.renormalize or (self.rate is None and self.drop == 0):
            return out
        drop = self.drop_rate().to(out.dtype)
        if self.keep_self_loops:
            own = messages[: out.shape[0]]  # a block has more sources than targets
            loops = adjacency.loop_weight(out.dtype).view(-1, *[1] * (own.dim() - 1))
            return torch.lerp(out, loops * own, drop)
        return out * (1 - drop)

    def _mask(self, adjacency: Adjacency, key: Key) -> Mask:
        """Block (i, o) draws as block i · out_blocks + o."""
        blocks = self.in_blocks * self.out_blocks
        options: Any = {"blocks": blocks, "share": SHARES[self.share], "keep_loops": self.keep_self_loops}
        if self.rate is None:
            return key.mask(self.drop, rescale=self.rescale, **options)
        keep_logit = self.rate.sample_logit(key.child(0))
        if self.arm_pass is None and not (self.sampling or key.samples):
            return key.mask((-keep_logit).sigmoid(), temperature=self.temperature, **options)
        # A hard mask passes no gradient to its rate, but the mean degrees that a block falls back on do.
        mask = key.mask(
            (-keep_logit if self._takes_means(adjacency) else -keep_logit.detach()).sigmoid(), **options
        )
        if self.arm_pass is not None:
            if self.arm_pass.with_gradients and not torch.is_grad_enabled():
                raise ValueError(
                    "under arm_loss a layer cannot run without gradients, as checkpointing has it"
                )
            if self.arm_pass.antithetic:
                return mask._replace(antithetic=True)
            self.arm_pass.terms.append((keep_logit, draw_sum(adjacency.pattern, mask)))
        return mask

    def _all_blocks_at_once(
        self, adjacency: Adjacency, x: Features, mask: Mask, samples: int | None
    ) -> Tensor:
        """One product puts each input block's term in columns of its own."""
        weight = torch.block_diag(*self.lin.weight.split(block_widths(self.in_channels, self.in_blocks), 1))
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
            for block, messages in enumerate(linear_by_block(x, self.lin.weight, self.in_blocks))
        )
        return sum(terms, start=next(terms))

    def _aggregate_first(self, adjacency: Adjacency, x: Features, mask: Mask, samples: int | None) -> Tensor:
        dense = for_each_sample(densified(x, self.lin.weight.dtype), samples)
        outs = []
        for block, weight in enumerate(self.lin.weight.tensor_split(self.out_blocks)):
            block_mask = mask._replace(blocks=self.in_blocks, first_block=block, block_step=self.out_blocks)
            outs.append(linear(self._propagate(adjacency, dense, block_mask), weight))
        return outs[0] if len(outs) == 1 else torch.cat(outs, dim=-1)

    def _propagate(self, adjacency: Adjacency, x: Tensor, mask: Mask) -> Tensor:
        if not self.renormalize:
            return masked_product(adjacency, x, mask)
        # The kept degrees are the same product, of ones.
        ones = x.new_ones((*x.shape[:-1], mask.blocks), dtype=spec.compute_dtype(x.dtype))
        degrees = masked_product(adjacency, ones, mask)
        if self._takes_means(adjacency):
            means = adjacency.mean_degrees(mask.drop)[len(degrees) :].to(degrees.dtype)
            degrees = torch.cat([degrees, means.unsqueeze(1).expand(-1, mask.blocks)])
        scale = inverse_power(degrees, 0.5 if self.normalize == "sym" else 1.0)
        if mask.blocks > 1:
            narrow, wider = divmod(x.shape[-1], mask.blocks)
            runs = (
                scale[..., :wider].repeat_interleave(narrow + 1, -1),
                scale[..., wider:].repeat_interleave(narrow, -1),
            )
            scale = torch.cat(runs, dim=-1)
        messages = x * scale if self.normalize == "sym" else x.to(scale.dtype)
        out = masked_product(adjacency, messages, mask)
        return (out * scale[: out.shape[0]]).to(x.dtype)

    def _takes_means(self, adjacency: Adjacency) -> TypeGuard[Block]:
        """Whether it needs the kept degrees of sources whose edges are not there to be drawn."""
        return self.renormalize and self.normalize == "sym" and isinstance(adjacency, Block)
