"""Fitting the default recipe."""

import copy
import dataclasses
import math

import torch
from torch import Tensor

from graphuq_kernels.spec import LossWeights

from ..core.keys import Key
from ..core.temperature import best_temperature
from ..data import Dataset
from ..graph import Graph
from ..models.blend import Blend, Expert, Spreader
from ..models.context import Context, neighbour_trust
from ..models.model import TRAINING, Model
from ..models.objective import Epoch, log_probabilities, ramp
from ..ops.features import Features
from ..ops.losses import dirichlet_loss
from ..recipe import Recipe
from .adam import Adam
from .checkpoint import Checkpoint
from .loop import Record, run_epochs, validation_record
from .offset import fit_offset
from .setup import new_model, validation_set

# Of a Gaussian prior on the weights: weight decay is this over the number of training nodes.
_SPREADER_PRECISION, _READER_PRECISION = 0.3, 0.03
_COMMON_FEATURE_NODES = 30
_CONSISTENCY_RAMP = 50
_FEW_LABELS = 60  # with fewer, full decay and consistency would pull every node into one class
_FEW_EDGES = 50  # between labelled nodes: with fewer, validation gets to overrule the trust they suggest


def fit_blend(
    data: Dataset, recipe: Recipe, key: Key, progress: bool, checkpoint: Checkpoint | None
) -> tuple[Model, tuple[Features, Graph]]:
    key = key.child(TRAINING)
    model = new_model(data, recipe, key)
    blend, inputs = model.backbone, model.inputs(data)
    assert isinstance(blend, Blend)
    val_nodes, val_labels = validation_set(data, model)
    train_labels = torch.where(data.train_mask, data.y, -1)
    labels = train_labels.index_put((val_nodes,), val_labels)
    blend.survey(*inputs)

    # A feature that few nodes have gets little gradient, and full decay would erase it.
    nodes_per_feature = len(data.x.values()) / data.x.shape[1] if data.x.is_sparse_csr else len(labels)
    commonness = min(1.0, nodes_per_feature / _COMMON_FEATURE_NODES)

    def train(expert: Expert, trust: float) -> float:
        """Returns the validation loss."""
        spreads = isinstance(expert, Spreader)
        name, precision = ("spreader", _SPREADER_PRECISION) if spreads else ("reader", _READER_PRECISION)
        context = dataclasses.replace(blend.context(*inputs), trust=trust)
        lessons = _Lessons(
            expert,
            context,
            recipe,
            train_labels,
            (val_nodes, val_labels),
            key.child(int(not spreads)),
            precision * commonness,
            trust * spreads,
        )
        epoch, history = run_epochs(expert, recipe, lessons, name if progress else None, checkpoint)
        model.epoch = max(model.epoch, epoch)
        model.history += [{"expert": name} | record for record in history]
        return min(record.get("val_loss", math.inf) for record in history)

    trust, witnesses = neighbour_trust(data.graph, labels)
    loner = copy.deepcopy(blend.spreader)
    loss = train(blend.spreader, trust)
    if witnesses < _FEW_EDGES and trust > 0 and len(val_nodes) and train(loner, 0.0) < loss:
        blend.spreader, trust = loner, 0.0
    train(blend.reader, trust)
    blend.trust.fill_(trust)
    blend.share.fill_(trust)
    context = blend.context(*inputs)

    with torch.no_grad():
        if len(val_nodes):
            spread, read = blend.spreader(context)[val_nodes], blend.reader(context)[val_nodes]
            shares = torch.linspace(0, 1, 11, dtype=torch.float32).tolist()
            mixtures = (log_probabilities(read.lerp(spread, share), recipe) for share in shares)
            losses = [_tempered_record(mixture, val_labels)["val_loss"] for mixture in mixtures]
            blend.share.fill_(shares[int(torch.stack(losses).argmin())])
            blend.offset.copy_(fit_offset(read.lerp(spread, blend.share), val_labels, recipe))
        blend.novelty.fit(context, labels, torch.Generator().manual_seed(key.child(2).torch_seed()))
        blend.signs.fit(blend.raw_signs(context, blend.measure(*inputs, key.child(3), recipe.samples)))
    return model, inputs


class _Lessons:
    """The Bayes risk, plus a pull on every node towards the expert's own sharpened, noiseless answer."""

    capturable = True

    def __init__(
        self,
        expert: Expert,
        context: Context,
        recipe: Recipe,
        labels: Tensor,
        validation: tuple[Tensor, Tensor],
        key: Key,
        precision: float,
        consistency: float,
    ):
        self.expert, self.context, self.recipe, self.labels, self.key = expert, context, recipe, labels, key
        self.count, self.validation = int((labels >= 0).sum()), validation
        self.consistency = consistency * min(1, self.count / _FEW_LABELS) ** 2
        # From the last observation. Without consistency there is no use for one.
        self.answer = context.mean.new_zeros(len(labels) if self.consistency else 0, int(labels.max()) + 1)
        weights: list[Tensor] = list(expert.parameters())
        matrices = [weight for weight in weights if weight.dim() == 2]
        self.optimiser = Adam(weights, recipe.lr, matrices, precision / max(self.count, _FEW_LABELS))

    def step(self, epoch: Epoch) -> Tensor:
        evidence = self.expert(self.context, self.key.child(epoch))
        loss = dirichlet_loss(evidence, LossWeights(1 / self.count, 0.0, 0.0), self.labels).sum()
        if self.consistency:
            pull = self.consistency * ramp(epoch, _CONSISTENCY_RAMP) * (epoch > self.recipe.validate_every)
            disagreement = (
                (log_probabilities(evidence, self.recipe).exp() - self.answer).square().sum(1).mean()
            )
            loss = loss + (pull * disagreement).to(loss.dtype)
        self.optimiser.descend(loss)
        return loss.detach()

    @torch.no_grad()
    def observe(self) -> Record:
        nodes, labels = self.validation
        log_probs = log_probabilities(self.expert(self.context), self.recipe)
        if self.consistency:
            self.answer.copy_((2 * log_probs).softmax(1))  # in place, for a captured step to see it
        return _tempered_record(log_probs[nodes], labels) if len(nodes) else {}

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state() | {"answer": self.answer}


def _tempered_record(log_probs: Tensor, labels: Tensor) -> Record:
    """At the best temperature, since the model will have one: mere timidity should not count against it."""
    return validation_record((log_probs / best_temperature(log_probs, labels)).log_softmax(1), labels)
