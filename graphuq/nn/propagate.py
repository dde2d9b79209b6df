"""Graph DropConnect's masks and learnt rates, and `Propagate`, which has them with no weight.

They are from "Bayesian Graph Neural Networks with Adaptive Connection Sampling".
"""

from __future__ import annotations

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
from ..ops.features import Features
from ..ops.masks import draw_sum
from ..ops.samples import for_each_sample
from .layer import GraphLayer, adjacency_for, checked_features, dense
from .rates import BernoulliRate, KumaraswamyRate

Rate = BernoulliRate | KumaraswamyRate
RATES: dict[str, type[Rate]] = {"bernoulli": BernoulliRate, "beta-bernoulli": KumaraswamyRate}
SHARES = {"edge": spec.SHARE_EDGE, "pair": spec.SHARE_PAIR, "source": spec.SHARE_SOURCE}


@dataclass
class ArmPass:
    """One of ARM's two passes. The plain one collects each call's keep logit and its Σ (u − ½)."""

    antithetic: bool
    with_gradients: bool
    terms: list[tuple[Tensor, Tensor]] = field(default_factory=list)


class DropConnect(GraphLayer):
    """A layer that draws one mask per (edge, block).

    Args:
        drop: the probability of dropping; for a learnt rate, where it starts.
        learn: None, "bernoulli" (a point estimate) or "beta-bernoulli" (a Kumaraswamy posterior).
        share: "edge" draws per directed edge, "pair" once for both directions, and "source" once for
            all edges that leave a node: node sampling, or DropOut with one block per feature.
        normalize: "sym" as in `GCNConv`, "row" as the paper's authors do, or None.
        renormalize: mask first, then normalise by the kept degrees. It keeps the self-loops.
        add_self_loops: give each node a self-loop.
        keep_self_loops: leave the self-loops out of the draw.
        rescale: divide kept edges by 1 − drop. For a fixed rate, without `renormalize`.
        temperature: of the relaxed masks.
        prior: the keep rate's prior is Bernoulli(prior) per draw, or Beta(prior, 1).
    """

    arm_pass: ArmPass | None = None  # set by `arm_loss`
    rate: Rate | None

    def _set_draws(
        self,
        drop: float,
        learn: str | None,
        share: str,
        normalize: str | None,
        renormalize: bool,
        add_self_loops: bool,
        keep_self_loops: bool,
        rescale: bool,
        temperature: float,
        prior: float,
    ) -> None:
        check_probability("drop", drop)
        check_choice("learn", learn, (None, *RATES))
        check_choice("share", share, SHARES)
        check_choice("normalize", normalize, ("sym", "row", None))
        if learn and not 0 < drop < 1:
            raise ValueError(f"a learnt drop rate must start strictly between 0 and 1, not at {drop}")
        if rescale and (learn or renormalize):
            raise ValueError("rescale goes with a fixed rate and without renormalize: set it to False")
        if renormalize and normalize is None:
            raise ValueError("renormalize needs normalize to be 'sym' or 'row'")
        if not 1e-6 <= temperature < math.inf:
            raise ValueError(f"temperature must be finite and at least 1e-6, not {temperature}")
        self.drop, self.share = drop, share
        self.normalize, self.renormalize, self.add_self_loops = normalize, renormalize, add_self_loops
        self.keep_self_loops = keep_self_loops or renormalize
        self.rescale, self.temperature = rescale, temperature
        self.rate = RATES[learn](drop, prior) if learn else None

    def reset_parameters(self) -> None:
        if self.rate is not None:
            self.rate.reset_parameters()

    def drop_rate(self) -> Tensor:
        """The mean probability of dropping: a float64 scalar, differentiable where it is learnt.

        >>> gq.nn.Propagate(drop=0.25).drop_rate()
        tensor(0.2500, dtype=torch.float64)
        """
        if self.rate is not None:
            return 1 - self.rate.mean_keep()
        device = next((weight.device for weight in self.parameters()), None)
        return torch.full((), self.drop, dtype=torch.float64, device=device)

    @property
    def _never_drops(self) -> bool:
        return self.rate is None and self.drop == 0

    @property
    def _draws(self) -> bool:
        return self.training and not self._never_drops

    def _adjacency(self, given: Adjacency) -> Adjacency:
        """What this call multiplies by, before any mask."""
        if self.normalize is not None:
            normalized = given.normalized(self.normalize, self.add_self_loops)  # it checks the weights too
            if not (self.renormalize and self._draws):
                return normalized
        return given.looped() if self.add_self_loops else given

    def _mean(self, adjacency: Adjacency, messages: Tensor) -> Tensor:
        out = masked_product(adjacency, messages, None)
        if self.rescale or self.renormalize or self._never_drops:
            return out
        drop = out.new_full((), self.drop) if self.rate is None else self.drop_rate().to(out.dtype)
        if self.keep_self_loops:
            own = messages[: out.shape[0]]  # a block has more sources than targets
            loops = adjacency.loop_weight(out.dtype).view(-1, *[1] * (own.dim() - 1))
            return torch.lerp(out, loops * own, drop)
        return out * (1 - drop)

    def _mask(self, adjacency: Adjacency, key: Key, blocks: int) -> Mask:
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
        messages = _scaled_by_block(x, scale) if self.normalize == "sym" else x.to(scale.dtype)
        out = masked_product(adjacency, messages, mask)
        return _scaled_by_block(out, scale[: out.shape[0]]).to(x.dtype)

    def _takes_means(self, adjacency: Adjacency) -> TypeGuard[Block]:
        """Whether it needs the kept degrees of sources whose edges are not there to be drawn."""
        return self.renormalize and self.normalize == "sym" and isinstance(adjacency, Block)


def _scaled_by_block(x: Tensor, scale: Tensor) -> Tensor:
    """`scale` has a column for each run of x's. Only unequal runs need it written out."""
    narrow, wider = divmod(x.shape[-1], blocks := scale.shape[-1])
    if blocks == 1:
        return x * scale
    if not wider:
        return (x.unflatten(-1, (blocks, narrow)) * scale.unsqueeze(-1)).flatten(-2)
    runs = (
        scale[..., :wider].repeat_interleave(narrow + 1, -1),
        scale[..., wider:].repeat_interleave(narrow, -1),
    )
    return x * torch.cat(runs, dim=-1)


class Propagate(DropConnect):
    """A · x under Graph DropConnect's masks, with no weight: the aggregation for a layer of your own.

    In training mode it draws one mask per (edge, block of columns): relaxed ones if the rate is learnt,
    but hard ones under `arm_loss` and `monte_carlo`. In eval mode it applies the masks' mean, or with
    `renormalize` the whole graph. `kl_divergence` counts its rate.

    Args:
        blocks: equal runs of columns that draw apart, up to one per column. One block is DropEdge.
        drop, learn, share, normalize, renormalize, add_self_loops, keep_self_loops, rescale, temperature,
        prior: as in `GDCConv`.

    >>> propagate = gq.nn.Propagate(drop=0.2, learn="beta-bernoulli", blocks=2)
    >>> propagate(torch.ones(3, 4), gq.Graph([[0, 1], [1, 2]])).sum().backward()
    >>> propagate.rate.log_shapes.grad.shape
    torch.Size([2])
    """

    def __init__(
        self,
        *,
        drop: float = 0.5,
        learn: Literal["bernoulli", "beta-bernoulli"] | None = None,
        blocks: int = 1,
        share: Literal["edge", "pair", "source"] = "edge",
        normalize: Literal["sym", "row"] | None = "sym",
        renormalize: bool = False,
        add_self_loops: bool = True,
        keep_self_loops: bool = False,
        rescale: bool = False,
        temperature: float = 0.67,
        prior: float = 0.8,
    ):
        super().__init__()
        check_count("blocks", blocks)
        self.blocks = blocks
        self._set_draws(
            drop, learn, share, normalize, renormalize, add_self_loops, keep_self_loops, rescale,
            temperature, prior,
        )  # fmt: skip

    def extra_repr(self) -> str:
        return f"blocks={self.blocks}, share={self.share}"

    def forward(
        self, x: Features, edge_index: Any, edge_weight: Tensor | None = None, *, seed: Seed = None
    ) -> Tensor:
        """Returns [N, F].

        Args:
            x: [N, F], dense or sparse.
            edge_index: a `Graph`, for speed, or integers [2, E].
            edge_weight: [E], in place of the graph's own weights.
            seed: of the masks; None draws one from torch's generator.

        >>> propagate = gq.nn.Propagate(drop=0.25, normalize=None, add_self_loops=False).eval()
        >>> propagate(torch.ones(2, 1), gq.Graph([[0], [1]]))
        tensor([[0.0000], [0.7500]])
        """
        x = dense(checked_features(x, seed), self)
        if x.shape[-1] < self.blocks:
            raise ValueError(f"x has {x.shape[-1]} features, too few for {self.blocks} blocks")
        adjacency = self._adjacency(adjacency_for(x, edge_index, edge_weight))
        if not self._draws:
            return self._mean(adjacency, x)
        key = as_key(seed, x.device)
        mask = self._mask(adjacency, key, self.blocks)
        return self._propagate(adjacency, for_each_sample(x, key.samples), mask)
