"""A residual GraphSAGE, which reads the training labels around a node as well as the features.

In training it predicts some labels from the others, as in "Masked Label Prediction".
"""

import dataclasses

import torch
from torch import Tensor

from graphuq_kernels.spec import RELU

from ...core.keys import Key
from ...ops.features import DenseFeatures, densified, dropout, linear
from ...recipe import Recipe
from ...training.adam import Adam
from ...training.task import Task
from ..blend.context import Context
from ..blend.network import Expert
from .table import NARROW, LabelledContext, one_hot, table_width

LAYERS = 4
_DROPOUT_SHARE = 1 / 3  # of the recipe's, since it applies in every layer
_HIDDEN_LABELS = (0.9, 0.5, 0.3, 0.3)  # by turns. The first is for graphs in which it knows no node
_AROUND_GAIN = 3.0  # brings the means of labels and the degrees to about the size of a column


class _Block(torch.nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.lin, self.norm = torch.nn.Linear(width, 2 * width, bias=False), torch.nn.LayerNorm(width)
        torch.nn.init.normal_(self.lin.weight, std=width**-0.5)


class DeepExpert(Expert):
    def __init__(self, recipe: Recipe, num_features: int, num_classes: int):
        super().__init__(recipe, table_width(num_features) + 2 + 2 * num_classes, num_classes)
        self.dropout *= _DROPOUT_SHARE
        self.blocks = torch.nn.ModuleList(_Block(recipe.hidden) for _ in range(LAYERS))
        self.norm = torch.nn.LayerNorm(recipe.hidden)
        # For whatever the table leaves out of wide features.
        self.rest = (
            torch.nn.Parameter(torch.zeros(recipe.hidden, num_features)) if num_features > NARROW else None
        )

    def encode(self, context: Context, key: Key | None) -> Tensor:
        assert isinstance(context, LabelledContext) and context.table is not None
        labels = one_hot(context.labels, context.classes, context.table.dtype)
        around = torch.cat([context.degrees, context.average(labels)], 1).mul_(_AROUND_GAIN)
        hidden = linear(torch.cat([context.table, labels, around], 1), self.first.weight) + self.first.bias
        if self.rest is not None:
            hidden = hidden + context.project(self.rest, key and key.child(LAYERS))
        block: _Block
        for depth, block in enumerate(self.blocks):  # type: ignore[assignment]
            normed = block.norm(hidden)
            active = (
                dropout(normed, self.dropout, key.child(depth), RELU)
                if key
                else DenseFeatures(normed, None, RELU)
            )
            own, sent = linear(active, block.lin.weight).chunk(2, 1)
            hidden = context.average(sent).add_(own).add_(hidden)
        return self.norm(hidden)

    def decode(self, context: Context, logits: Tensor, key: Key | None) -> Tensor:
        return logits


class DeepLearner:
    """The cross-entropy of the training labels that an epoch hides."""

    capturable = False  # the host chooses each epoch's share

    def __init__(self, expert: Expert, context: LabelledContext, recipe: Recipe, task: Task, labels: Tensor):
        self.expert, self.context, self.key, self.labels = expert, context, task.key, labels
        self.count = int((labels >= 0).sum())
        self.optimiser = Adam(list(expert.parameters()), recipe.lr, [], 0.0)

    def step(self, epoch: int) -> Tensor:
        key, share = self.key.child(epoch), _HIDDEN_LABELS[epoch % len(_HIDDEN_LABELS)]
        ones = self.context.mean.new_ones(len(self.labels), 1)
        is_hidden = densified(dropout(ones, share, key.child(3)), ones.dtype)[:, 0] == 0
        logits = self.expert(
            dataclasses.replace(self.context, labels=self.labels.masked_fill(is_hidden, -1)), key
        )
        asked = self.labels.where(is_hidden, -1)
        loss = torch.nn.functional.cross_entropy(logits, asked, ignore_index=-1, reduction="sum")
        self.optimiser.descend(loss := loss / (share * self.count))
        return loss.detach()

    @torch.no_grad()
    def log_probs(self) -> Tensor:
        return self.expert(self.context).log_softmax(1)

    def state(self) -> dict[str, Tensor]:
        return self.optimiser.state()
