"""How doubtful each given label is, by cheap experts that did not train on it."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from ..core.forks import fork_safe
from ..data import Dataset
from ..data.splits import dealt
from ..methods.blend.context import scaled_homophily
from ..methods.mixture.folds import Fold
from ..methods.mixture.propagation import LabelPropagation
from ..methods.mixture.regression import logistic_regression
from ..methods.mixture.table import NARROW, LabelledContext
from ..methods.mixture.trees import Trees
from ..methods.mixture.weights import fit_weights, opinion
from .components import components, context_of

_FOLDS, _COMPONENTS = 5, 64
_SEED = 0  # so that the same labels are doubted whatever the model and the prediction's seed
_MOST_TO_TRAIN, _MOST_TO_WEIGH = 20_000, 10_000  # labels
_FEWEST_FOR_TREES, _MOST_TREES, _ROUNDS = 200, 400, 40


class GivenLabels:
    """The labels of the data that a model predicted on. They are judged when that is first asked for."""

    def __init__(self, data: Dataset, encoding: Any, can_judge: bool):
        """`data` is encoded already. The experts need it whole, and in memory."""
        self.labels, self.names = data.y.clone(), data.class_names
        self._job = (data, encoding) if can_judge else None

    @functools.cached_property
    def verdicts(self) -> "Verdicts | None":
        if self._job is None:
            return None
        data, encoding = self._job
        return judge_labels(data, self.labels.cpu(), encoding and encoding.groups())

    def __getstate__(self) -> dict[str, Any]:
        """A copy or a pickle holds the verdicts, and not the graph."""
        return vars(self) | {"verdicts": self.verdicts, "_job": None}


class Verdicts(NamedTuple):
    scores: Tensor  # [N]: 1 − the probability of the given label, and 0 without one
    likeliest: Tensor  # [N]: the class that the experts would give it, or −1


Expert = Callable[[Fold], Tensor]  # the logits of the held-out nodes


@fork_safe
@torch.inference_mode(False)
@torch.no_grad()
def judge_labels(data: Dataset, y: Tensor, groups: Tensor | None) -> Verdicts:
    """On the CPU. The only node of a class cannot be judged without its own label, and so is all doubt."""
    verdicts = Verdicts((y >= 0).float(), torch.full_like(y, -1))
    turns = dealt(y, y >= 0, _FOLDS, _SEED)
    nodes = [(turns == turn).nonzero()[:, 0] for turn in range(_FOLDS) if (turns == turn).any()]
    present = y[turns >= 0].unique()
    if len(present) < 2:
        return verdicts._replace(scores=verdicts.scores * (turns < 0) * (len(present) > 0))
    labels = torch.where(turns >= 0, torch.searchsorted(present, y), -1)
    folds, judged = [Fold(labels.index_fill(0, own, -1), own) for own in nodes], torch.cat(nodes)

    generator = torch.Generator().manual_seed(_SEED)
    context = context_of(data, groups, scaled_homophily(data.graph.to("cpu"), labels).scaled)
    whole = LabelledContext(**vars(context), classes=len(present), labels=labels)
    experts = _experts(whole, generator)
    opinions = torch.stack([opinion(torch.cat([expert(fold) for fold in folds])) for expert in experts])
    some = torch.randperm(len(judged), generator=generator)[:_MOST_TO_WEIGH]
    weights, offset, _ = fit_weights(opinions[:, some], labels[judged[some]], torch.ones(len(experts)))
    probs = (torch.tensordot(weights.float(), opinions, 1) + offset.float()).softmax(1)
    verdicts.scores[judged] = 1 - probs.gather(1, labels[judged, None])[:, 0]
    verdicts.likeliest[judged] = present[probs.argmax(1)]
    return verdicts


def _experts(context: LabelledContext, generator: torch.Generator) -> list[Expert]:
    own = components(context, _COMPONENTS, generator)
    smoothed, near = context.propagate(own), context.average(own)
    points = torch.cat([normalize(own), normalize(near), 2 * normalize(smoothed), 0.3 * context.degrees], 1)
    points = pad(points, (0, 1), value=1.0)  # for a bias
    shuffled = torch.randperm(len(points), generator=generator)

    def training(fold: Fold) -> Tensor:
        return shuffled[fold.labels[shuffled] >= 0][:_MOST_TO_TRAIN]

    def regression(fold: Fold) -> Tensor:
        nodes = training(fold)
        return points[fold.held_out] @ logistic_regression(points[nodes], fold.labels[nodes], context.classes)

    def propagation(fold: Fold) -> Tensor:
        return LabelPropagation()(dataclasses.replace(context, labels=fold.labels))[fold.held_out]

    trees = Trees(context.classes).float()
    if (context.labels >= 0).sum() < _FEWEST_FOR_TREES or trees.outputs * _ROUNDS > _MOST_TREES:
        return [regression, propagation]
    is_narrow = len(context.mean) <= NARROW
    features = (
        context.project(torch.eye(len(context.mean), dtype=own.dtype))
        if is_narrow
        else own[:, : _COMPONENTS // 2]
    )
    near = context.average(features)
    rows = torch.cat([features, near, context.average(near), context.degrees], 1)

    def boosting(fold: Fold) -> Tensor:
        nodes = training(fold)
        trees.fit(rows[nodes], Fold(fold.labels[nodes], nodes[:0]), fold.labels[nodes], _ROUNDS, 0, 0)
        return trees.logits(rows[fold.held_out])

    return [regression, propagation, boosting]
