"""Choosing the experts, training them on the folds, and mixing them."""

import copy
import dataclasses
import math
import statistics
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.notices import warn
from ...ops.aggregation import masked_product
from ...recipe import Recipe
from ...training.loop import History, Record, run_epochs
from ...training.task import Task
from ..blend.context import FEW_EDGES, scaled_homophily
from ..blend.learner import FEW_LABELS, tempered_record
from .aligned import AlignedLearner
from .deep import DeepLearner
from .folds import Fold, InStep, can_choose, folds_of
from .network import Mixed
from .table import NARROW, LabelledContext
from .trees import aggregated
from .weights import fit_weights, opinion

ENOUGH_LABELS, _PLENTY_OF_LABELS = 50, 2000
_MOST_CLASSES_FOR_TREES = 100  # each has a tree of its own in every round
_SOME_HOMOPHILY, _DOMINANT = 0.1, 0.8  # the latter is a share of the labels
_ROUNDS_PER_EPOCH, _NODES_FOR_THE_LOSS = 4, 2000
_UNGUIDED_SHARE = 2 / 3  # of the epochs, where nothing can choose one: about where validation would stop
_DECISIVE_NATS = 4.0  # by which one model must beat another on all held-out nodes together
_SCORER_STREAM = 5  # which is also the regression's, as that draws nothing
_STILL_LEARNING = 0.99  # of the validation loss, over one span of patience


class Case(NamedTuple):
    labels: int  # that train
    held_out: int
    nodes: int
    features: int
    classes: int
    homophily: float
    is_cross_validated: bool

    @property
    def has_plenty(self) -> bool:
        """Of labels: most nodes are near one, and a deep network has enough to learn from."""
        return self.labels >= max(_PLENTY_OF_LABELS, self.nodes / 4) and not self.is_cross_validated


class Trained(NamedTuple):
    logits: Tensor  # of the held-out nodes
    history: History
    was_capped: bool = False


class _Fitting:
    """Each way of training takes the expert's name."""

    def __init__(self, network: Mixed, recipe: Recipe, task: Task):
        self.network, self.recipe, self.task, self.folds = network, recipe, task, folds_of(task)
        self.truth = task.data.y[torch.cat([fold.held_out for fold in self.folds])]
        self.is_cross_validated = not len(self.folds[-1].held_out)
        network.labels = self.folds[-1].labels.to(network.labels)

    def context(self) -> LabelledContext:
        """With the network's homophily as it stands."""
        return self.network.labelled_context(*self.task.whole_graph())

    def shallow(self, name: str) -> Trained:
        epochs = math.ceil(self.recipe.epochs * (1 if can_choose(self.folds) else _UNGUIDED_SHARE))
        return self._descend(name, AlignedLearner, self.context(), self.recipe.updated({"epochs": epochs}))

    def deep(self, name: str) -> Trained:
        (fold,) = self.folds
        return self._descend(name, DeepLearner, self._tabled(fold), self.recipe.updated({"averaging": 0.9}))

    def boost(self, name: str) -> Trained:
        most, patience = _ROUNDS_PER_EPOCH * self.recipe.epochs, math.ceil(self.recipe.patience / 2)
        trees, seed = self.network.experts[name], self._task(name).key.torch_seed()
        held_out, rounds = list[Tensor](), list[int]()
        for fold in self.folds:
            rows = aggregated(self._tabled(fold))
            limit = most if len(fold.held_out) else round(statistics.fmean(rounds))
            rounds.append(trees.fit(rows, fold, self.task.data.y, limit, patience, seed))
            held_out += [trees.logits(rows[fold.held_out])] if len(fold.held_out) else []
        logits, epoch = torch.cat(held_out), math.ceil(rounds[-1] / _ROUNDS_PER_EPOCH)
        some = (fold.labels >= 0).nonzero()[:_NODES_FOR_THE_LOSS, 0]
        loss = torch.nn.functional.cross_entropy(trees.logits(rows[some]), fold.labels[some])
        figures = {"loss": loss} | tempered_record(logits, self.truth)
        record = {"epoch": epoch, "rounds": rounds[-1]} | {key: float(own) for key, own in figures.items()}
        return Trained(logits, History(epoch, [record]), was_capped=rounds[-1] == most)

    def propagate(self, name: str) -> Trained:
        experts = [self.network.experts[name]] * len(self.folds)
        return Trained(self._held_out(experts, self.context()), History(0, []))

    def regress(self, name: str) -> Trained:
        expert, held_out = self.network.experts[name], []
        points = expert.points(self._tabled(self.folds[-1]))
        for labels, nodes in self.folds:
            expert.fit(points, labels)
            held_out.append(points[nodes] @ expert.weight)
        return Trained(torch.cat(held_out), History(0, []))

    def loss(self, trained: Trained) -> float:
        """Summed over the held-out nodes."""
        return len(self.truth) * float(tempered_record(trained.logits, self.truth)["val_loss"])

    def beats_a_guess(self, trained: Trained) -> bool:
        counts = self.truth.bincount().double()
        return self.loss(trained) < -float(torch.xlogy(counts, counts / counts.sum()).sum()) - _DECISIVE_NATS

    def _task(self, name: str) -> Task:
        return self.task.child(list(EXPERTS).index(name), EXPERTS[name].title)

    def _tabled(self, fold: Fold) -> LabelledContext:
        """Fits the table to the fold, since held-out labels must not choose its columns."""
        context = dataclasses.replace(self.context(), labels=fold.labels)
        self.network.table.fit(context, self.network.novelty.directions)
        return dataclasses.replace(context, table=self.network.table(context))

    def _descend(self, name: str, learner: Any, context: LabelledContext, recipe: Recipe) -> Trained:
        kept, task = self.network.experts[name], self._task(name)
        experts = torch.nn.ModuleList([*(copy.deepcopy(kept) for _ in self.folds[1:]), kept])
        learners = [
            learner(expert, dataclasses.replace(context, labels=labels), recipe, task, labels)
            for expert, (labels, _) in zip(experts, self.folds, strict=True)
        ]
        with torch.enable_grad():
            history = run_epochs(experts, recipe, InStep(learners, self.folds, self.truth), task)
        kept.zero_grad()
        return Trained(self._held_out(experts, context), history, _was_capped(history.records, recipe))

    def _held_out(self, experts: Any, context: LabelledContext) -> Tensor:
        parts = [
            expert(dataclasses.replace(context, labels=labels))[nodes]
            for expert, (labels, nodes) in zip(experts, self.folds, strict=True)
        ]
        return torch.cat(parts)


class Row(NamedTuple):
    title: str
    prior: float  # its share of the mixture, before the held-out nodes have spoken
    helps: Callable[[Case], bool]
    train: Callable[[_Fitting, str], Trained]


def _gcn_helps(case: Case) -> bool:
    """It is the one expert that convolves all of wide features, and the cheapest that needs no homophily."""
    if case.is_cross_validated:
        return case.labels >= FEW_LABELS and case.homophily < 0.5
    return case.features > NARROW or not case.has_plenty


def _deep_helps(case: Case) -> bool:
    return case.labels >= ENOUGH_LABELS and not case.is_cross_validated


def _trees_help(case: Case) -> bool:
    return case.labels >= ENOUGH_LABELS and case.held_out > 0 and case.classes <= _MOST_CLASSES_FOR_TREES


EXPERTS = {
    "appnp": Row("APPNP", 3, lambda case: not case.has_plenty, _Fitting.shallow),
    "gcn": Row("GCN", 1, _gcn_helps, _Fitting.shallow),
    "deep": Row("residual network", 1, _deep_helps, _Fitting.deep),
    "trees": Row("boosted trees", 1, _trees_help, _Fitting.boost),
    "propagation": Row(
        "label propagation", 1, lambda case: case.homophily > _SOME_HOMOPHILY, _Fitting.propagate
    ),
    "regression": Row("regression", 6, lambda case: case.is_cross_validated, _Fitting.regress),
}


@torch.no_grad()
def fit_mixture(network: Mixed, recipe: Recipe, task: Task) -> History:
    data, inputs = task.data, task.whole_graph()
    labels = torch.where((data.train_mask | data.val_mask) & (data.y < task.classes), data.y, -1)
    homophily = scaled_homophily(data.graph, labels)
    network.survey(*inputs)
    network.trust.fill_(homophily.scaled)
    fitting = _Fitting(network, recipe, task)
    is_in_doubt = homophily.telling_edges < FEW_EDGES and homophily.scaled > 0 and len(fitting.truth) > 0
    trained = _settle_homophily(fitting) if is_in_doubt else {}
    network.novelty.fit(fitting.context(), labels, task.key.child(_SCORER_STREAM).torch_seed())

    case = Case(
        labels=int(data.train_mask.sum()),
        held_out=len(fitting.truth),
        nodes=data.graph.num_nodes,
        features=data.x.shape[1],
        classes=task.classes,
        homophily=float(network.trust),
        is_cross_validated=fitting.is_cross_validated,
    )
    for name, row in EXPERTS.items():
        if name not in trained and row.helps(case):
            trained[name] = row.train(fitting, name)
    _mix(network, trained, fitting.truth, case.is_cross_validated)
    network.fit_evidence(*inputs, labels >= 0, task.key)

    if capped := [EXPERTS[name].title for name in network.used() if trained[name].was_capped]:
        warn(
            f"training reached its cap of {recipe.epochs} epochs while the {' and the '.join(capped)} still "
            "improved on held-out labels: a higher `epochs` may give a better model"
        )
    records = [{"expert": name} | record for name, own in trained.items() for record in own.history.records]
    return History(max(own.history.epoch for own in trained.values()), records)


def _settle_homophily(fitting: _Fitting) -> dict[str, Trained]:
    """Where few edges tell it, it may be set to 0, which makes APPNP an MLP. Returns the one that wins."""
    # Label propagation can show it at next to no cost, unless one chance edge in a rare class would do.
    is_even = fitting.truth.bincount().max() < _DOMINANT * len(fitting.truth)
    if is_even and fitting.beats_a_guess(fitting.propagate("propagation")):
        return {}
    network, measured = fitting.network, float(fitting.network.trust)
    appnp, mlp = network.experts["appnp"], copy.deepcopy(network.experts["appnp"])
    with_edges = fitting.shallow("appnp")
    network.experts["appnp"] = mlp
    network.trust.zero_()
    without, context = fitting.shallow("appnp"), fitting.context()

    lead = fitting.loss(with_edges) - fitting.loss(without)
    # A good MLP's answers stand for labels at the ends of every edge.
    is_good = lead > 0 or (fitting.beats_a_guess(without) and lead > -2 * _DECISIVE_NATS)
    if lead > _DECISIVE_NATS or (is_good and 2 * _assortativity(context, mlp(context)) < _SOME_HOMOPHILY):
        return {"appnp": without}
    network.experts["appnp"] = appnp
    network.trust.fill_(measured)
    return {"appnp": with_edges}


def _assortativity(context: LabelledContext, logits: Tensor) -> float:
    """The correlation of a node's probabilities with its neighbours' mean."""
    probs = logits.softmax(1)
    probs -= probs.mean(0)
    around = masked_product(context.graph.adjacency.normalized("row", self_loops=False), probs, None)
    return float((probs * around).sum() / probs.square().sum().clamp(min=1e-30))


def _mix(network: Mixed, trained: dict[str, Trained], truth: Tensor, is_cross_validated: bool) -> None:
    opinions = torch.stack([opinion(own.logits) for own in trained.values()])
    prior = torch.tensor([EXPERTS[name].prior for name in trained], dtype=torch.float64)
    weights, offset, shares = (part.to(opinions) for part in fit_weights(opinions, truth, prior))
    places = [list(EXPERTS).index(name) for name in trained]
    network.weights[places], network.shares[places], network.offset[:] = weights, shares, offset
    if is_cross_validated and len(truth):
        network.out_of_fold = (torch.tensordot(weights, opinions, 1) + offset).softmax(1).cpu(), truth.cpu()


def _was_capped(records: list[Record], recipe: Recipe) -> bool:
    losses = {record["epoch"]: record["val_loss"] for record in records if "val_loss" in record}
    span = min(recipe.patience, recipe.epochs / 2)
    earlier = [loss for epoch, loss in losses.items() if epoch <= recipe.epochs - span]
    return recipe.epochs in losses and min(losses.values()) < _STILL_LEARNING * min(earlier, default=math.inf)
