"""The default recipe's method: up to six experts, mixed on held-out labels, under one Dirichlet."""

from typing import Any

from torch import Tensor

from ...backbones.costs import Costs, Shape
from ...data import Dataset
from ...recipe import Recipe
from ...training.loop import History
from ...training.task import Task
from ..base import TRAINING
from ..blend import Blend
from ..blend.ood import COMPONENTS
from .deep import LAYERS
from .fitting import ENOUGH_LABELS, EXPERTS, fit_mixture
from .folds import split_for_mixing
from .network import Mixed
from .table import NARROW, table_width


class Mixture(Blend):
    """It has the settings of `blend`, and scores nodes in the same way."""

    title = "the default recipe"
    cross_validates = True
    calibration_samples = 1  # its probabilities need none

    @staticmethod
    def takes(recipe: Recipe) -> bool:
        return recipe.backbone == "mixture"

    def build(self, features: int, classes: int) -> Any:
        return Mixed(self.recipe, features, classes)

    def split(self, data: Dataset, seed: int) -> Dataset:
        return split_for_mixing(data, seed)

    def fit(self, network: Any, task: Task) -> History:
        return fit_mixture(network, self.recipe, task.child(TRAINING))

    def out_of_fold(self, network: Mixed) -> tuple[Tensor, Tensor] | None:
        return network.out_of_fold

    def encodings(self, network: Any) -> int:
        """At least one expert's, and what it is made from. To ask which are used would wait for a GPU."""
        return 2

    def findings(self, network: Any) -> list[str]:
        shares = sorted(
            zip(network.shares.tolist(), EXPERTS.values(), strict=True), key=lambda pair: -pair[0]
        )
        experts = ", ".join(f"{row.title} {share:.0%}" for share, row in shares if share)
        return [*super().findings(network), f"Experts: {experts}."]

    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        """Those of the shallow experts, and of the trees and the deep one where they will train."""
        costs, hidden, classes = super().costs(shape, is_sparse), self.recipe.hidden, shape.classes
        if shape.training_nodes < ENOUGH_LABELS:
            return costs
        is_wide, table = shape.features > NARROW, table_width(shape.features)
        costs = costs._replace(
            buffers=costs.buffers + is_wide * (hidden + COMPONENTS) * shape.features,
            scoring=max(costs.scoring, 7 * table * shape.nodes),
        )
        if not shape.validation_nodes:  # it cross-validates
            return costs
        kept = 2 * table + 2 * classes + 2 * (LAYERS + 1) * hidden
        return costs._replace(kept=kept, passing=max(costs.passing, 5 * hidden))
