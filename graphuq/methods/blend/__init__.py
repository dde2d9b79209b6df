"""Two small evidential experts, mixed on validation nodes."""

from typing import Any

from torch import Tensor

from ...backbones.costs import Costs, Shape
from ...core.keys import Key
from ...ops import Uncertainty
from ...preprocessing.scaling import LARGE_BYTES
from ...recipe import Recipe, names
from ...training.loop import History
from ...training.task import Task
from ..base import COMMON_SETTINGS, TRAINING, Inputs, KnownLabels, Method
from .context import EDGES_AT_ONCE
from .fitting import fit_experts
from .network import Experts
from .ood import scorer_floats


class Blend(Method):
    settings = COMMON_SETTINGS | names("hidden dropout lr epochs patience validate_every samples")
    tolerated = names("head select averaging monte_carlo")
    bag_of_words = "tf-idf"
    title = "the blend recipe"

    def __init__(self, recipe: Recipe, factory: None = None):
        super().__init__(recipe, factory)
        self.is_random = recipe.dropout > 0

    @staticmethod
    def takes(recipe: Recipe) -> bool:
        return recipe.backbone == "blend"

    def build(self, features: int, classes: int) -> Experts:
        return Experts(self.recipe, features, classes)

    def fit(self, network: Experts, task: Task) -> History:
        return fit_experts(network, self.recipe, task.child(TRAINING))

    def measure(
        self, network: Any, inputs: Inputs, key: Key, samples: int, sampler: Any = None
    ) -> Uncertainty:
        return network.measure(*inputs, key, samples)

    def scores(
        self, network: Experts, inputs: Inputs, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        return network.scores(*inputs, measures, confidence)

    def adapted(self, network: Experts, inputs: Inputs, known: KnownLabels) -> Experts:
        return network.adapted(*inputs, known)

    def optimism(self, network: Experts, inputs: Inputs, labels: Tensor, nodes: Tensor) -> Tensor:
        return network.optimism(*inputs, labels, nodes)

    def embed(self, network: Experts, inputs: Inputs) -> Tensor:
        return network.embed(*inputs)

    def encodings(self, network: Experts) -> int:
        """The APPNP expert's, and the GCN expert's with what it is made from."""
        share = float(network.share)
        return (share > 0) + 2 * (share < 1)

    def findings(self, network: Experts) -> list[str]:
        return [f"Homophily, scaled from 0 to 1: {float(network.trust):.2f}."]

    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        features, hidden, classes = shape.features, self.recipe.hidden, shape.classes
        buffers, scoring = scorer_floats(shape.nodes, features)
        labelled = (shape.training_nodes + shape.validation_nodes) / max(shape.nodes, 1)
        return Costs(
            widths=[features, hidden, classes],
            matrices=[features * hidden, hidden * classes, features * hidden, 2 * hidden * classes],
            widest=max(hidden, 2 * classes),
            sample=3 * classes,
            kept=3 * hidden,
            passing=max(2 * hidden + classes, 8 * classes),
            held=hidden,  # validation may leave only one expert, whose encoding this is
            buffers=buffers,
            transposed=features * hidden * (is_sparse or 4 * shape.nodes * features > LARGE_BYTES),
            surveying=8 * labelled**2 * shape.edges + 4 * min(shape.edges, EDGES_AT_ONCE),  # for homophily
            scoring=scoring,
            weightings=2,
            feature_groupings=2,
            parts=2,
        )
