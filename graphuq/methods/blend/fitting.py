"""Fitting the experts, their mixture and the OOD scorer."""

import copy
import dataclasses
import math

import torch

from ...heads import HEADS
from ...recipe import Recipe
from ...training.loop import History, Record, run_epochs
from ...training.task import Task
from .context import FEW_EDGES, scaled_homophily
from .learner import ExpertLearner, tempered_record
from .network import APPNPExpert, Expert, Experts
from .offset import fit_offset


def fit_experts(experts: Experts, recipe: Recipe, task: Task) -> History:
    data, inputs, predictive = task.data, task.whole_graph(), HEADS[recipe.head].predictive
    val_nodes, val_labels = task.validation_set()
    train_labels = torch.where(data.train_mask, data.y, -1)
    labels, epochs, records = train_labels.index_put((val_nodes,), val_labels), [], list[Record]()
    experts.survey(*inputs)

    def train(expert: Expert, homophily: float) -> float:
        """Returns the validation loss."""
        is_appnp = isinstance(expert, APPNPExpert)
        name = "spreader" if is_appnp else "reader"
        context = dataclasses.replace(experts.context(*inputs), homophily=homophily)
        own = task.child(int(not is_appnp), "APPNP expert" if is_appnp else "GCN expert")
        history = run_epochs(expert, recipe, ExpertLearner(expert, context, recipe, own, train_labels), own)
        epochs.append(history.epoch)
        records.extend({"expert": name} | record for record in history.records)
        return min(record.get("val_loss", math.inf) for record in history.records)

    homophily, labelled_edges, _ = scaled_homophily(data.graph, labels)
    mlp = copy.deepcopy(experts.spreader)
    loss = train(experts.spreader, homophily)
    if labelled_edges < FEW_EDGES and homophily > 0 and len(val_nodes) and train(mlp, 0.0) < loss:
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
            losses = [tempered_record(mixture, val_labels)["val_loss"] for mixture in mixtures]
            experts.share.fill_(shares[int(torch.stack(losses).argmin())])
            experts.offset.copy_(fit_offset(gcn.lerp(appnp, experts.share), val_labels, predictive))
        measures = experts.measure(*inputs, task.key.child(3), recipe.samples)
        experts.fit_scorer(context, labels, measures, task.key)
    return History(max(epochs), records)
