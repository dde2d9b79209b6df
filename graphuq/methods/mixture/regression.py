"""Logistic regression on smoothed principal components, which a handful of labels is enough to fit."""

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, normalize

from ...core.minimising import minimise
from ...core.resizing import register_resizable
from .table import LabelledContext

_LENGTH = 3.0  # of a point, beside a standard normal prior on the weights
_STEPS = 40


class Regression(torch.nn.Module):
    """It has no bias, which would learn the classes' shares from labels too few to tell them."""

    weight: Tensor

    def __init__(self, inputs: slice, num_classes: int):
        """`inputs` are the table's columns that it reads."""
        super().__init__()
        self.inputs = inputs
        register_resizable(self, weight=torch.zeros(0, num_classes))

    def forward(self, context: LabelledContext) -> Tensor:
        return self.points(context) @ self.weight

    def points(self, context: LabelledContext) -> Tensor:
        assert context.table is not None
        return _LENGTH * normalize(context.propagate(context.table[:, self.inputs].contiguous()))

    def fit(self, points: Tensor, labels: Tensor) -> None:
        """To the points whose label is not −1."""
        nodes = (labels >= 0).nonzero()[:, 0]
        weight = logistic_regression(points[nodes].cpu(), labels[nodes].cpu(), self.weight.shape[1])
        self.weight = weight.to(points.device)


def logistic_regression(points: Tensor, labels: Tensor, classes: int) -> Tensor:
    """The likeliest weights, under a standard normal prior."""
    weight = points.new_zeros(points.shape[1], classes, requires_grad=True)

    def posterior() -> Tensor:
        return cross_entropy(points @ weight, labels) + weight.square().sum() / (2 * len(labels))

    minimise(posterior, [weight], _STEPS)
    return weight.detach()
