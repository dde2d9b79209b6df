"""The network of "Bayesian Graph Neural Networks with Adaptive Connection Sampling"."""

import contextlib
from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

import torch
from torch import Tensor

from ..nn import GDCConv
from ..nn.bayesian import arm_estimate
from ..nn.propagate import DropConnect
from ..recipe import Recipe, names
from .base import Traits
from .costs import Costs, Shape
from .stack import Stack, one_hop_a_layer

_AS_IN_THE_LAYER = names("drop share normalize renormalize keep_self_loops rescale temperature")


def draws_of(recipe: Recipe) -> dict[str, Any]:
    """The arguments that `GDCConv` and `Propagate` share."""
    learn = None if recipe.learn == "none" else recipe.learn
    return {"learn": learn, "prior": recipe.rate_prior} | {
        name: getattr(recipe, name) for name in _AS_IN_THE_LAYER
    }


class MaskedStack(Stack):
    """Its graph layers draw Graph DropConnect's masks, and may learn their rates."""

    settings = (
        Stack.settings
        | _AS_IN_THE_LAYER
        | names("blocks learn estimator rate_prior l2_weighting kl_weight kl_ramp")
    )
    graph_layers: ClassVar[slice] = slice(None)

    @classmethod
    def is_random(cls, recipe: Recipe) -> bool:
        return super().is_random(recipe) or recipe.learn != "none"

    def rates(self) -> list[Any]:
        return [
            layer.rate for layer in self.layers if isinstance(layer, DropConnect) and layer.rate is not None
        ]

    def estimate(self, learners: torch.nn.Module, data_loss: Callable[[], Tensor]) -> Tensor:
        if self.recipe.estimator == "arm":
            return arm_estimate(learners, data_loss, contextlib.nullcontext())
        return data_loss()

    def square_norms(self) -> Tensor:
        """Of its graph layers, each weighted by its learnt rate."""
        norms = super().square_norms()[self.graph_layers]
        if not (rates := self.rates()):
            return norms
        keep = torch.stack([rate.mean_keep() for rate in rates])
        return norms * (keep if self.recipe.l2_weighting == "keep" else 1 - keep)


class GDC(MaskedStack):
    settings = MaskedStack.settings | names("out_blocks init")
    bag_of_words = "raw"

    def layer(self, depth: int, inputs: int, outputs: int, bias: bool) -> GDCConv:
        recipe = self.recipe
        return GDCConv(
            inputs,
            outputs,
            in_blocks=1 if depth == 0 else min(recipe.blocks, inputs),
            out_blocks=min(recipe.out_blocks, outputs),
            bias=bias,
            **draws_of(recipe),
        )

    @classmethod
    def traits_for(cls, recipe: Recipe) -> Traits:
        return one_hop_a_layer(recipe, "kept")

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        costs, classes = super().costs(recipe, shape), shape.classes
        hidden, is_split = max(costs.widths[1:-1], default=0), recipe.blocks > 1
        sample = hidden * (2 if recipe.layers <= 2 else 3 + recipe.renormalize + is_split)
        if recipe.layers == 2 and recipe.dropout and shape.features < hidden:
            sample = shape.features + hidden  # it aggregates the narrower features first
        more = 1 + 2 * recipe.renormalize if recipe.learn != "none" else recipe.renormalize and is_split
        return costs._replace(
            sample=max(sample, 2 * classes),
            kept=costs.kept + more * (recipe.layers - 1) * hidden + _block_floats(recipe, costs.widths),
            passing=max(costs.passing, 4 * classes),
        )


def _block_floats(recipe: Recipe, widths: list[int]) -> int:
    """What backward keeps beyond one block: each input block's messages, or each output block's sums."""
    floats = 0
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        transformed = outputs * (min(recipe.blocks, inputs) if depth else 1)
        aggregated = inputs * min(recipe.out_blocks, outputs)
        if recipe.learn == "none" and transformed > aggregated:
            floats += max(0, aggregated - outputs)
        elif recipe.learn != "none" and (transformed > aggregated or recipe.estimator == "concrete"):
            floats += min(transformed, aggregated) - outputs  # below 0 where the inputs are narrower
    return floats
