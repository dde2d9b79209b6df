"""A classifier that its owner has trained. Only the OOD scorer beside it is fitted."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from ..backbones.costs import Costs, Shape
from ..backbones.custom import Custom, Factory
from ..core.keys import Key, as_key
from ..core.notices import warn
from ..heads import HEADS
from ..nn.outputs import are_probabilities, doubt_about
from ..ops import Uncertainty
from ..ops.features import densified
from ..preprocessing.scaling import Scaler
from ..recipe import Recipe, names
from ..training.loop import History
from ..training.task import Task
from .base import TRAINING, Inputs, KnownLabels, Method
from .blend.context import scaled_homophily
from .blend.detector import Detector
from .blend.ood import scorer_floats
from .monte_carlo import sample_in_chunks

NAME = "wrapped"
_ALIKE = 1e-6  # the epistemic uncertainty that rounding leaves among equal samples


class Wrapper(Detector):
    """The classifier reads the features as they are, and the detector as the recipe scales them."""

    def __init__(self, recipe: Recipe, features: int, classes: int, factory: Factory | None):
        super().__init__(recipe, features, classes)
        self.scaler, self.classifier = (
            Scaler(recipe.features, features),
            Custom(recipe, features, classes, factory),
        )

    @property
    def module(self) -> torch.nn.Module:
        return self.classifier.module

    def scaled(self, inputs: Inputs) -> Inputs:
        return self.scaler(densified(inputs[0], self.mean.dtype)), inputs[1]


class Wrapped(Method):
    settings = names("backbone")
    bag_of_words = "tf-idf"
    ignores_weights = Custom.ignores_weights
    scales_features = False

    @staticmethod
    def takes(recipe: Recipe) -> bool:
        return recipe.backbone == NAME

    def build(self, features: int, classes: int) -> Wrapper:
        if self.factory is None:
            raise ValueError("a wrapped backbone is not fitted: call graphuq.wrap on your trained module")
        return Wrapper(self.recipe, features, classes, self.factory)

    @torch.no_grad()
    def fit(self, network: Wrapper, task: Task) -> History:
        data, inputs, key = task.data, task.whole_graph(), task.key.child(TRAINING)
        with network.classifier.predicting() as classifier:
            out, again = (classifier(*inputs, key._replace(first_sample=sample)) for sample in range(2))
        if not torch.allclose(out, again, rtol=1e-3, atol=1e-4, equal_nan=True):  # a GPU's sums vary a little
            warn(
                "your module draws even in eval mode, so its predictions and their calibration are noisy: "
                "pass training=self.training to its dropout"
            )
        if self.recipe.output == "probs" and not are_probabilities(out):
            raise ValueError(
                'with output="probs", each row must be at least 0 and sum to 1: pass output="logits"'
            )
        if doubt := doubt_about(out, self.recipe.output):
            warn(doubt)
        labels = torch.where(data.train_mask | data.val_mask, data.y, -1)
        network.scaler.fit(data.x)
        scaled = network.scaled(inputs)
        network.survey(*scaled)
        network.trust.fill_(scaled_homophily(data.graph, labels).scaled)
        network.fit_scorer(network.context(*scaled), labels, self.measure(network, inputs, key, 1), key)
        return History(0, [])

    def measure(
        self, network: Any, inputs: Inputs, key: Key, samples: int, sampler: Any = None
    ) -> Uncertainty:
        """One sample is the classifier's own answer, in eval mode. More are drawn with its dropout on."""
        accumulator = HEADS[self.recipe.head](self.recipe).accumulator
        with network.classifier.predicting(sample=samples > 1) as classifier:

            def scores(one: Key) -> Tensor:
                out = classifier(*inputs, one)
                return out.log() if self.recipe.output == "probs" else out

            measures = sample_in_chunks(scores, key, samples, None, accumulator)
        if samples == 1:
            return dataclasses.replace(measures, aleatoric=None, epistemic=None)
        if measures.epistemic is not None and measures.epistemic.max() < _ALIKE:
            warn("nothing in your module is random, so its samples are all alike: give it dropout")
        return measures

    def scores(
        self, network: Wrapper, inputs: Inputs, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        return network.scores(*network.scaled(inputs), measures, confidence)

    def adapted(self, network: Wrapper, inputs: Inputs, known: KnownLabels) -> Wrapper:
        return network.adapted(*network.scaled(inputs), known)

    def embed(self, network: Wrapper, inputs: Inputs) -> Tensor:
        with network.classifier.predicting() as classifier:
            return classifier(*inputs, as_key(0, inputs[1].device))

    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        buffers, scoring = scorer_floats(shape.nodes, shape.features)
        return Custom.costs(self.recipe, shape)._replace(buffers=buffers, scoring=scoring, weightings=2)
