"""Choosing the experts, training them on the folds, and mixing them."""

import copy
import dataclasses
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ...core.notices import warn
from ...recipe import Recipe
from ...training.loop import History, Record, run_epochs
from ...training.task import Task
from ..blend.context import FEW_EDGES, scaled_homophily
from ..blend.learner import FEW_LABELS, tempered_record
from .aligned import AlignedLearner
from .deep import DeepLearner
from .folds import InStep, can_choose, folds_of
from .network import Mixed
from .table import NARROW
from .trees import aggregated
from .weights import fit_weights, opinion

_ENOUGH_LABELS, _PLENTY_OF_LABELS = 50, 2000
_MOST_CLASSES_FOR_TREES = 100  # each has a tree of its own in every round
_SOME_HOMOPHILY = 0.1
_ROUNDS_PER_EPOCH = 4
_UNGUIDED_SHARE = 2 / 3  # of the epochs, where nothing can choose one: about where validation would stop
_DECISIVE_NATS = 4.0  # by which one model must beat another on all held-out nodes together
_STILL_LEARNING = 0.99  # of the validation loss, over one span of patience


class Situation(NamedTuple):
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
        return self.labels >= max(_PLENTY_OF_LABELS, self.nodes / 4)


class Trained(NamedTuple):
    logits: Tensor  # of the held-out nodes
    history: History
    was_capped: bool = False


class _Fitting:
    """Each way of training takes the expert's name."""

    def __init__(self, network: Mixed, recipe: Recipe, task: Task):
        self.network, self.recipe, self.task, self.folds = network, recipe, task, folds_of(task)
        self.held_out = torch.cat([fold.held_out for fold in self.folds])
        self.truth = task.data.y[self.held_out]
        network.labels = self.folds[-1].labels.to(network.labels)
        self.context = network.labelled_context(*task.whole_graph())

    def shallow(self, name: str) -> Trained:
        epochs = math.ceil(self.recipe.epochs * (1 if can_choose(self.folds) else _UNGUIDED_SHARE))
        return self._descend(name, AlignedLearner, self.recipe.updated({"epochs": epochs}))

    def deep(self, name: str) -> Trained:
        return self._descend(name, DeepLearner, self.recipe.updated({"averaging": 0.9}))

    def boost(self, name: str) -> Trained:
        most, patience = _ROUNDS_PER_EPOCH * self.recipe.epochs, math.ceil(self.recipe.patience / 2)
        rows, seed = aggregated(self.context), self._task(name).key.torch_seed()
        logits, rounds = self.network.experts[name].fit(
            rows, self.folds, self.task.data.y, most, patience, seed
        )
        figures = {figure: float(value) for figure, value in tempered_record(logits, self.truth).items()}
        epoch = math.ceil(rounds / _ROUNDS_PER_EPOCH)
        record = {"epoch": epoch, "loss": figures["val_loss"], "rounds": rounds} | figures
        return Trained(logits, History(epoch, [record]), was_capped=rounds == most)

    def propagate(self, name: str) -> Trained:
        return Trained(self._held_out([self.network.experts[name]] * len(self.folds)), History(0, []))

    def loss(self, trained: Trained) -> float:
        """Summed over the held-out nodes."""
        return len(self.truth) * float(tempered_record(trained.logits, self.truth)["val_loss"])

    def beats_a_guess(self, trained: Trained) -> bool:
        counts = self.truth.bincount()
        return self.loss(trained) < -float(torch.xlogy(counts, counts / counts.sum()).sum()) - _DECISIVE_NATS

    def _task(self, name: str) -> Task:
        return self.task.child(list(EXPERTS).index(name), EXPERTS[name].title)

    def _descend(self, name: str, learner: Any, recipe: Recipe) -> Trained:
        kept, task = self.network.experts[name], self._task(name)
        experts = torch.nn.ModuleList([*(copy.deepcopy(kept) for _ in self.folds[1:]), kept])
        learners = [
            learner(expert, dataclasses.replace(self.context, labels=labels), recipe, task, labels)
            for expert, (labels, _) in zip(experts, self.folds, strict=True)
        ]
        with torch.enable_grad():
            history = run_epochs(experts, recipe, InStep(learners, self.folds, self.truth), task)
        kept.zero_grad()
        return Trained(self._held_out(experts), history, _was_capped(history.records, recipe))

    def _held_out(self, experts: Any) -> Tensor:
        pairs = zip(experts, self.folds, strict=True)
        return torch.cat(
            [
                expert(dataclasses.replace(self.context, labels=labels))[nodes]
                for expert, (labels, nodes) in pairs
            ]
        )


class Row(NamedTuple):
    title: str
    prior: float  # its share of the mixture, before the held-out nodes have spoken
    helps: Callable[[Situation], bool]
    train: Callable[[_Fitting, str], Trained]


def _gcn_helps(case: Situation) -> bool:
    """It is the one expert that convolves all of wide features, and the cheapest that needs no homophily."""
    if case.is_cross_validated:
        return case.labels >= FEW_LABELS and case.homophily < 0.5
    return case.features > NARROW or not case.has_plenty


def _deep_helps(case: Situation) -> bool:
    return case.labels >= _ENOUGH_LABELS and not case.is_cross_validated


def _trees_help(case: Situation) -> bool:
    return case.labels >= _ENOUGH_LABELS and case.held_out > 0 and case.classes <= _MOST_CLASSES_FOR_TREES


EXPERTS = {
    "appnp": Row("APPNP", 3, lambda case: not case.has_plenty, _Fitting.shallow),
    "gcn": Row("GCN", 1, _gcn_helps, _Fitting.shallow),
    "deep": Row("residual network", 1, _deep_helps, _Fitting.deep),
    "trees": Row("boosted trees", 1, _trees_help, _Fitting.boost),
    "propagation": Row(
        "label propagation", 1, lambda case: case.homophily > _SOME_HOMOPHILY, _Fitting.propagate
    ),
}


@torch.no_grad()
def fit_mixture(network: Mixed, recipe: Recipe, task: Task) -> History:
    data = task.data
    labels = torch.where((data.train_mask | data.val_mask) & (data.y < task.classes), data.y, -1)
    homophily, labelled_edges = scaled_homophily(data.graph, labels)
    network.survey(*task.whole_graph())
    network.trust.fill_(homophily)
    fitting = _Fitting(network, recipe, task)
    is_in_doubt = labelled_edges < FEW_EDGES and homophily > 0 and len(fitting.truth) > 0
    trained = _settle_homophily(fitting) if is_in_doubt else {}

    is_cross_validated = not len(fitting.folds[-1].held_out)
    situation = Situation(
        int(data.train_mask.sum()),
        len(fitting.truth),
        data.graph.num_nodes,
        data.x.shape[1],
        task.classes,
        fitting.context.homophily,
        is_cross_validated,
    )
    network.novelty.fit(fitting.context, labels, task.key.child(len(EXPERTS)).torch_seed())
    never_held_out = fitting.context.labels.index_fill(0, fitting.held_out, -1)
    network.table.fit(dataclasses.replace(fitting.context, labels=never_held_out), network.novelty.directions)
    fitting.context = dataclasses.replace(fitting.context, table=network.table(fitting.context))
    for name, row in EXPERTS.items():
        if name not in trained and row.helps(situation):
            trained[name] = row.train(fitting, name)

    _mix(network, trained, fitting.truth, is_cross_validated)
    context = dataclasses.replace(fitting.context, table=None)
    del fitting
    network.signs.fit(torch.nn.functional.pad(network.novelty(context), (0, 1)))
    network.fit_evidence(context, labels >= 0)
    network.signs.fit(network.ood_signals(context, network.measure(*task.whole_graph(), task.key, 1)))

    if capped := [EXPERTS[name].title for name in network.used() if trained[name].was_capped]:
        warn(
            f"training reached its cap of {recipe.epochs} epochs while the {' and the '.join(capped)} still "
            "improved on held-out labels: a higher `epochs` may give a better model"
        )
    records = [{"expert": name} | record for name, own in trained.items() for record in own.history.records]
    return History(max(own.history.epoch for own in trained.values()), records)


def _settle_homophily(fitting: _Fitting) -> dict[str, Trained]:
    """Where few edges join labelled nodes, other evidence may set it to 0. Returns what it trained."""
    if fitting.beats_a_guess(fitting.propagate("propagation")):
        return {}
    network, context = fitting.network, fitting.context
    appnp, mlp = network.experts["appnp"], copy.deepcopy(network.experts["appnp"])
    with_edges = fitting.shallow("appnp")
    network.experts["appnp"], fitting.context = mlp, dataclasses.replace(context, homophily=0.0)
    without = fitting.shallow("appnp")
    # A good MLP's answers label the ends of every edge.
    agreement, _ = scaled_homophily(context.graph, mlp(fitting.context).argmax(1))
    has_none = agreement < _SOME_HOMOPHILY and fitting.beats_a_guess(without)
    if has_none or fitting.loss(without) < fitting.loss(with_edges) - _DECISIVE_NATS:
        network.trust.zero_()
        return {"appnp": without}
    network.experts["appnp"], fitting.context = appnp, context
    return {"appnp": with_edges}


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
    earlier = [loss for epoch, loss in losses.items() if epoch <= recipe.epochs - recipe.patience]
    return recipe.epochs in losses and min(losses.values()) < _STILL_LEARNING * min(earlier, default=math.inf)
