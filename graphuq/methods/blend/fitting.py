"""Fitting the experts, their mixture and the OOD scorer."""

import copy
import dataclasses
import math

import torch
from torch import Tensor

from graphuq_kernels.spec import LossWeights

from ...core.ramps import Epoch, ramp
from ...core.temperature import best_temperature
from ...heads import HEADS
from ...ops.losses import dirichlet_loss
from ...recipe import Recipe
from ...training.adam import Adam
from ...training.loop import History, Record, run_epochs, validation_record
from ...training.task import Task
from .context import Context, scaled_homophily
from .network import APPNPExpert, Expert, Experts
from .offset import fit_offset

# Of a Gaussian prior on the weights: weight decay is this over the number of training nodes.
_APPNP_PRECISION, _GCN_PRECISION = 0.3, 0.03
_COMMON_FEATURE_NODES = 30
_CONSISTENCY_RAMP = 50
_FEW_LABELS = 60  # with fewer, full decay and consistency would pull every node into one class
_FEW_EDGES = 50  # between labelled nodes: with fewer, validation gets to overrule the homophily they suggest


def fit_experts(experts: Experts, recipe: Recipe, task: Task) -> History:
    data, inputs, predictive = task.data, task.whole_graph(), HEADS[recipe.head].predictive
    val_nodes, val_labels = task.validation_set()
    train_labels = torch.where(data.train_mask, data.y, -1)
    labels, epochs, records = train_labels.index_put((val_nodes,), val_labels), [], list[Record]()
    experts.survey(*inputs)

    # A feature that few nodes have gets little gradient, and full decay would erase it.
    nodes_per_feature = len(data.x.values()) / data.x.shape[1] if data.x.is_sparse_csr else len(labels)
    commonness = min(1.0, nodes_per_feature / _COMMON_FEATURE_NODES)

    def train(expert: Expert, homophily: float) -> float:
        """Returns the validation loss."""
        is_appnp = isinstance(expert, APPNPExpert)
        name, precision = ("spreader", _APPNP_PRECISION) if is_appnp else ("reader", _GCN_PRECISION)
        context = dataclasses.replace(experts.context(*inputs), homophily=homophily)
        own = task.child(int(not is_appnp), "APPNP expert" if is_appnp else "GCN expert")
        learner = _Learner(
            expert, context, recipe, own, train_labels, precision * commonness, homophily * is_appnp
        )
        history = run_epochs(expert, recipe, learner, own)
        epochs.append(history.epoch)
        records.extend({"expert": name} | record for record in history.records)
        return min(record.get("val_loss", math.inf) for record in history.records)

    homophily, labelled_edges = scaled_homophily(data.graph, labels)
    mlp = copy.deepcopy(experts.spreader)
    loss = train(experts.spreader, homophily)
    if labelled_edges < _FEW_EDGES and homophily > 0 and len(val_nodes) and train(mlp, 0.0) < loss:
        experts.spreader, homophily = mlp, 0.0
    train(experts.reader, homophily)
    experts.trust.fill_(homophily)
    experts.share.fill_(homophily)
    context = experts.context(*inputs)

    with torch.no_grad():
        if len(val_nodes):
            appnp, gcn = experts.spreader(context)[val_nodes], experts.reader(context)[val_nodes]
            shares = torch.linspace(0, 1, 11, dtype=torch.float32).tolist()
            mixtures = (predictive(gcn.lerp(appnp, share)) for share in shares)
            losses = [_tempered_record(mixture, val_labels)["val_loss"] for mixture in mixtures]
            experts.share.fill_(shares[int(torch.stack(losses).argmin())])
            experts.offset.copy_(fit_offset(gcn.lerp(appnp, experts.share), val_labels, predictive))
        measures = experts.measure(*inputs, task.key.child(3), recipe.samples)
        experts.fit_scorer(context, labels, measures, task.key)
    return History(max(epochs), records)


class _Learner:
    """The Bayes risk, plus a pull on every node towards the expert's own sharpened, noiseless answer."""

    capturable = True

    def __init__(
        self,
        expert: Expert,
        context: Context,
        recipe: Recipe,
        task: Task,
        labels: Tensor,
        precision: float,
        consistency: float,
    ):
        self.expert, self.context, self.recipe, self.labels = expert, context, recipe, labels
        self.key, self.validation = task.key, task.validation_set()
        self.count, self.predictive = int((labels >= 0).sum()), HEADS[recipe.head].predictive
        self.consistency = consistency * min(1, self.count / _FEW_LABELS) ** 2
        # From the last observation. Without consistency there is no use for them.
        self.pseudo_labels = context.mean.new_zeros(len(labels) if self.consistency else 0, task.classes)
        weights: list[Tensor] = list(expert.parameters())
        matrices = [weight for weight in weights if weight.dim() == 2]
        self.optimiser = Adam(weights, recipe.lr, matrices, precision / max(self.count, _FEW_LABELS))

    def step(self, epoch: Epoch) -> Tensor:
        evidence = self.expert(self.context, self.key.child(epoch))
        loss = dirichlet_loss(evidence, LossWeights(1 / self.count, 0.0, 0.0), self.labels).sum()
        if self.consistency:
            pull = self.consistency * ramp(epoch, _CONSISTENCY_RAMP) * (epoch > self.recipe.validate_every)
            disagreement = (self.predictive(evidence).exp() - self.pseudo_labels).square().sum(1).mean()
            loss = loss + (pull * disagreement).to(loss.dtype)
        self.optimiser.descend(loss)
        return loss.detach()

    @torch.no_grad()
    def observe(self) -> Record:
        nodes, labels = self.validation
        log_probs = self.predictive(self.expert(self.context))
        if self.consistency:
            self.pseudo_labels.copy_((2 * log_probs).softmax(1))  # in place, for a captured step to see it
        return _tempered_record(log_probs[nodes], labels) if len(nodes) else {}

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state() | {"answer": self.pseudo_labels}


def _tempered_record(log_probs: Tensor, labels: Tensor) -> Record:
    """At the best temperature, since the model will have one: mere timidity should not count against it."""
    return validation_record((log_probs / best_temperature(log_probs, labels)).log_softmax(1), labels)
