"""GCNII under Graph DropConnect's masks and learnt rates."""

from typing import Any

import torch
from torch import Tensor

from ..core.keys import Key
from ..nn import Propagate
from ..nn.appnp import restarted
from ..nn.gcn2 import mixing_share, with_identity
from ..ops.features import Features, linear
from ..recipe import Recipe
from .costs import Costs, Shape
from .gcnii import GCNII, THETA
from .gdc import MaskedStack, draws_of


class _Convolution(Propagate):
    """`GCN2Conv`, with `Propagate` as its aggregation."""

    def __init__(self, recipe: Recipe, depth: int):
        super().__init__(blocks=min(recipe.blocks, recipe.hidden), **draws_of(recipe))
        self.alpha, self.beta = recipe.teleport, mixing_share(THETA, depth)
        self.weight = torch.nn.Parameter(torch.empty(recipe.hidden, recipe.hidden))
        torch.nn.init.xavier_uniform_(self.weight)

    def forward(self, x: Features, initial: Tensor, edges: Any, seed: Key) -> Tensor:  # type: ignore[override]
        out = restarted(super().forward(x, edges, seed=seed), initial, self.alpha)
        return linear(out, with_identity(self.weight, self.beta))


class MaskedGCNII(MaskedStack, GCNII):
    settings = MaskedStack.settings | GCNII.settings
    graph_layers = slice(1, -1)  # `l2` spares the two linear maps, which GCNII decays far less

    @classmethod
    def costs(cls, recipe: Recipe, shape: Shape) -> Costs:
        """Renormalising keeps two more tensors of each convolution."""
        costs = super().costs(recipe, shape)
        return costs._replace(kept=costs.kept + 2 * recipe.renormalize * recipe.layers * recipe.hidden)

    def convolution(self, depth: int) -> torch.nn.Module:
        return _Convolution(self.recipe, depth)
