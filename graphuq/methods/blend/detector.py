"""Error and OOD scores for any classifier's measures, from the features and the edges."""

import copy
import math
from typing import Self

import torch
from torch import Tensor

from ...core.keys import Key
from ...graph import Graph
from ...ops import Uncertainty
from ...ops.aggregation import masked_product
from ...ops.features import Features
from ...preprocessing.scaling import Standardiser
from ...recipe import Recipe
from ..base import KnownLabels
from .context import Context, log_degrees, mean_row
from .ood import OODScorer

_DEGREE_WEIGHT = 0.3  # beside feature rows of length 1
_SIGNAL_WEIGHTS = (1.0, 0.5, 0.25)  # scarcity of labels, distance from the classes, entropy
_EXTRAPOLATION_WEIGHT = 3.0


class Detector(torch.nn.Module):
    """A base for networks. Saved models fix the names of its parts."""

    trust: Tensor  # the homophily, scaled from 0 to 1
    mean: Tensor  # of the features

    def __init__(self, recipe: Recipe, num_features: int, num_classes: int):
        super().__init__()
        self.gain = 1 / math.sqrt(num_features) if recipe.features == "standard" else 1.0
        self.novelty = OODScorer(num_features, num_classes)
        self.degrees, self.signs = Standardiser(2), Standardiser(len(_SIGNAL_WEIGHTS))
        self.register_buffer("trust", torch.zeros(()))
        self.register_buffer("mean", torch.zeros(num_features))

    def survey(self, x: Features, graph: Graph) -> None:
        """Takes the statistics that come before training."""
        self.mean.copy_(mean_row(x))
        self.degrees.fit(log_degrees(graph))

    def context(self, x: Features, graph: Graph) -> Context:
        degrees = _DEGREE_WEIGHT * self.degrees(log_degrees(graph).to(self.mean.dtype))
        return Context(x, self.mean, self.gain, graph, degrees, float(self.trust))

    def fit_scorer(self, context: Context, labels: Tensor, measures: Uncertainty, key: Key) -> None:
        self.novelty.fit(context, labels, key.child(2).torch_seed())
        self.signs.fit(self.ood_signals(context, measures))

    def adapted(self, x: Features, graph: Graph, known: KnownLabels) -> Self:
        """With the scorer refreshed: a class that has just arrived is in none of the old components."""
        shared = {id(part): part for part in self.children() if part is not self.novelty}
        own = copy.deepcopy(self, shared)
        if known.is_found:
            own.novelty.refresh(self.context(x, graph), known.labels, known.new_share)
        return own

    def optimism(self, x: Features, graph: Graph, labels: Tensor, nodes: Tensor) -> Tensor:
        effect = self.novelty.own_labels_effect(self.context(x, graph), labels, nodes)
        return effect @ (self.signs.scale * effect.new_tensor(_SIGNAL_WEIGHTS))[:-1]

    def unfamiliarity(self, context: Context) -> Tensor:
        """[N]: the part of the OOD score that owes nothing to a classifier."""
        signals = self.signs(torch.nn.functional.pad(self.novelty(context), (0, 1)))[:, :-1]
        beyond = _EXTRAPOLATION_WEIGHT * self.novelty.extrapolation(context)
        return signals @ signals.new_tensor(_SIGNAL_WEIGHTS[:-1]) + beyond

    def ood_signals(self, context: Context, measures: Uncertainty) -> Tensor:
        """[N, 3], each higher for an unseen class."""
        return torch.cat([self.novelty(context), measures.entropy.unsqueeze(1)], dim=1)

    def scores(
        self, x: Features, graph: Graph, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        context = self.context(x, graph)
        around = masked_product(graph.adjacency.normalized("row"), confidence.unsqueeze(1), None)[:, 0]
        signals = self.signs(self.ood_signals(context, measures))
        beyond = _EXTRAPOLATION_WEIGHT * self.novelty.extrapolation(context)
        error_score = 1 - confidence.lerp(around, context.homophily / 2)
        return error_score, signals @ signals.new_tensor(_SIGNAL_WEIGHTS) + beyond
