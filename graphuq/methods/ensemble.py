"""Several fits of one recipe, predicting together.

From "Simple and Scalable Predictive Uncertainty Estimation using Deep Ensembles".
"""

from collections.abc import Iterable
from itertools import starmap
from typing import Any

import torch
from torch import Tensor
from torch.nn import ModuleList

from ..backbones.costs import Costs, Shape
from ..backbones.custom import Factory, check_apart
from ..core.keys import Key
from ..data import Dataset
from ..graph import Graph
from ..graph.sampling import Sampler
from ..graph.shards.parts import Part, Ranges
from ..ops import Uncertainty, UncertaintyAccumulator
from ..recipe import Recipe
from ..training.loop import History
from ..training.task import Task
from .base import MEMBERS, Inputs, KnownLabels, Method

_AS_ITS_MEMBER = (
    "settings",
    "tolerated",
    "bag_of_words",
    "ignores_weights",
    "has_hidden",
    "has_ranges",
    "samples",
    "is_random",
    "stops_early",
    "cross_validates",
    "calibration_samples",
)
_MEANS = "vacuity", "dissonance", "differential_entropy", "epistemic"


class Ensemble(Method):
    """Members differ in their initial weights and in every draw. The first is the recipe's lone model."""

    def __init__(self, recipe: Recipe, factory: Factory | None = None):
        from . import method_of  # the table that has this row has the member's too

        super().__init__(recipe, factory)
        self.member = method_of(recipe.updated({"ensemble": 1}), factory)
        vars(self).update({name: getattr(self.member, name) for name in _AS_ITS_MEMBER})

    @staticmethod
    def takes(recipe: Recipe) -> bool:
        return recipe.ensemble > 1

    def build(self, features: int, classes: int) -> ModuleList:
        members = ModuleList(self.member.build(features, classes) for _ in range(self.recipe.ensemble))
        check_apart(members)
        return members

    def fit(self, network: ModuleList, task: Task) -> History:
        histories = []
        for index, member in enumerate(network):
            title = task.title and f"{task.title}, member {index + 1} of {len(network)}"
            histories.append(self.member.fit(member, task._replace(key=_key(task.key, index), title=title)))
            member.zero_grad()
        records = [
            {"member": index} | record for index, own in enumerate(histories) for record in own.records
        ]
        return History(histories[0].epoch, records)

    def measure(
        self, network: Any, inputs: Inputs, key: Key, samples: int, sampler: Any = None
    ) -> Uncertainty:
        members = enumerate(network)
        return _pooled(
            self.member.measure(own, inputs, _key(key, index), samples, sampler) for index, own in members
        )

    def measure_ranges(
        self, network: Any, ranges: Ranges, scaler: Any, key: Key, samples: int
    ) -> Uncertainty:
        members = [
            vars(self.member.measure_ranges(own, ranges, scaler, _key(key, index), samples)).values()
            for index, own in enumerate(network)
        ]

        def pooled(part: Part) -> tuple[Tensor | None, ...]:
            rows = slice(part.first, part.first + part.graph.num_nodes)
            each: Any = ([None if one is None else one[rows] for one in own] for own in members)
            return tuple(vars(_pooled(starmap(Uncertainty, each))).values())

        return Uncertainty(*ranges.map(pooled))

    def scores(
        self, network: ModuleList, inputs: Inputs, measures: Uncertainty, confidence: Tensor
    ) -> tuple[Tensor, Tensor]:
        errors, oods = zip(
            *(self.member.scores(one, inputs, measures, confidence) for one in network), strict=True
        )
        return _mean(errors), _mean(oods)

    def embed(self, network: ModuleList, inputs: Inputs) -> Tensor:
        return self.member.embed(network[0], inputs)

    def costs(self, shape: Shape, is_sparse: bool) -> Costs:
        costs = self.member.costs(shape, is_sparse)
        return costs._replace(copies=self.recipe.ensemble, held=costs.held + 2 * (shape.classes + 4))

    def split(self, data: Dataset, seed: int) -> Dataset:
        return self.member.split(data, seed)

    def adapted(self, network: ModuleList, inputs: Inputs, known: KnownLabels) -> ModuleList:
        return ModuleList(self.member.adapted(member, inputs, known) for member in network)

    def optimism(self, network: ModuleList, inputs: Inputs, labels: Tensor, nodes: Tensor) -> Tensor:
        return _mean([self.member.optimism(member, inputs, labels, nodes) for member in network])

    def out_of_fold(self, network: ModuleList) -> tuple[Tensor, Tensor] | None:
        """The first member's, since each has folds of its own."""
        return self.member.out_of_fold(network[0])

    def per_hop(self, fanout: Any) -> tuple[int, ...]:
        return self.member.per_hop(fanout)

    def why_not_sharded(self) -> str | None:
        return self.member.why_not_sharded()

    def sampler(self, graph: Graph, hops: tuple[int, ...], device: torch.device) -> Sampler:
        return self.member.sampler(graph, hops, device)

    def encodings(self, network: ModuleList) -> int:
        return max(map(self.member.encodings, network))

    def drop_rates(self, network: ModuleList) -> Tensor | None:
        rates = [self.member.drop_rates(member) for member in network]
        return None if rates[0] is None else _mean(rates)

    def findings(self, network: ModuleList) -> list[str]:
        return self.member.findings(network[0])


def _pooled(members: Iterable[Uncertainty]) -> Uncertainty:
    """Those of all members' samples together: the epistemic part is that within members and between."""
    between, means = UncertaintyAccumulator(softmax=True), dict[str, Any]()
    for index, own in enumerate(members):
        between.update(own.probs.log())
        for name in _MEANS:
            if (values := getattr(own, name)) is not None:
                means[name] = means[name].lerp(values, 1 / (index + 1)) if index else values
    pooled = between.result()
    epistemic = torch.minimum(pooled.epistemic + means.get("epistemic", 0), pooled.entropy)
    means |= {"epistemic": epistemic, "aleatoric": pooled.entropy - epistemic}
    return Uncertainty(**vars(pooled) | means)


def _key(key: Key, member: int) -> Key:
    return key.child(MEMBERS).child(member) if member else key


def _mean(values: Any) -> Tensor:
    """In float64, so that equal values stay as they are."""
    return torch.stack(values).mean(0, dtype=torch.float64).to(values[0].dtype)
