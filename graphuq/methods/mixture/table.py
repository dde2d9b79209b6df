"""Features and structure as a narrow, dense table, which trees need and a deep network learns fastest."""

from dataclasses import dataclass

import torch
from torch import Tensor

from graphuq_kernels.spec import STANDARD_CLIP

from ...ops.aggregation import masked_product
from ...ops.features import linear
from ...ops.maximum import masked_max
from ...preprocessing.scaling import Standardiser
from ..blend.context import Context, summing_over_nodes
from ..blend.ood import COMPONENTS

NARROW = 128  # features, all of which then go into the table
_TELLING = 32  # columns of wider features, beside their principal components
_STRUCTURE = 6  # columns
_TIE = 1e-6  # so that a value ties with its quantile at any precision and on any device
_QUANTILES, _MOST_ROWS = 255, 100_000


@dataclass(frozen=True)
class LabelledContext(Context):
    classes: int
    labels: Tensor  # [N]: those that an expert may read, and else −1
    table: Tensor | None = None

    def average(self, values: Tensor) -> Tensor:
        """Over each node and its neighbours."""
        return masked_product(self.graph.adjacency.normalized("row"), values, None)


def one_hot(labels: Tensor, classes: int, dtype: torch.dtype) -> Tensor:
    """A row of zeros for −1."""
    return (labels.unsqueeze(1) == torch.arange(classes, device=labels.device)).to(dtype)


def table_width(num_features: int) -> int:
    return _STRUCTURE + (num_features if num_features <= NARROW else _TELLING + COMPONENTS)


def rounded(sums: Tensor) -> Tensor:
    """Or a tree would split equal sums by the order in which they were added."""
    return sums.half().to(sums.dtype)


def _structure(context: LabelledContext) -> Tensor:
    """Where neighbours differ in class, their degrees often tell more than their features."""
    degree = context.degrees[:, :1]
    highest = masked_max(context.graph.adjacency.pattern, torch.cat([degree, -degree], 1), None)
    mean, square = context.average(torch.cat([degree, degree.square()], 1)).chunk(2, 1)
    mass = context.convolve(torch.ones_like(degree))  # high among neighbours of lower degree
    sums = torch.cat([1 + square - mean.square(), mass, context.convolve(mass)], 1)
    return torch.cat([degree, highest, rounded(sums)], 1)


class Table(torch.nn.Module):
    """Columns are replaced by the normal scores of their ranks, so that no skew hides their detail."""

    columns: Tensor
    quantiles: Tensor  # of each of them, and of the structure
    components: Tensor

    def __init__(self, num_features: int):
        super().__init__()
        columns, components = (num_features, 0) if num_features <= NARROW else (_TELLING, COMPONENTS)
        self.register_buffer("columns", torch.zeros(columns, dtype=torch.int64))
        self.register_buffer("quantiles", torch.zeros(columns + _STRUCTURE, _QUANTILES))
        self.register_buffer("components", torch.zeros(components, num_features))
        self.scores = Standardiser(columns + _STRUCTURE)

    @property
    def unchosen(self) -> slice:
        """Its columns of the features that no label had a say in: the components, or else all."""
        return slice(-len(self.components), None) if len(self.components) else slice(len(self.columns))

    def fit(self, context: LabelledContext, components: Tensor) -> None:
        """The columns are those in which the classes' means lie farthest apart."""
        members = one_hot(context.labels, context.classes, components.dtype)
        counts = members.sum(0)
        excess = summing_over_nodes(context.x)(members) - context.mean.outer(counts)
        spread = (excess.square() / counts.clamp(min=1)).sum(1)
        self.columns.copy_(spread.argsort(descending=True, stable=True)[: len(self.columns)].sort().values)

        values = self._values(context)
        ranked = values[:, :: 1 + values.shape[1] // _MOST_ROWS].sort().values
        places = torch.arange(_QUANTILES, device=ranked.device) * (ranked.shape[1] - 1) // (_QUANTILES - 1)
        self.quantiles.copy_(ranked[:, places])
        self.scores.fit(self._normal_scores(values))
        if len(self.components):
            self.components.copy_(components / context.project(components).std().clamp(min=1e-12))

    def forward(self, context: LabelledContext) -> Tensor:
        scores = self.scores(self._normal_scores(self._values(context))).clamp_(-STANDARD_CLIP, STANDARD_CLIP)
        return torch.cat([scores, context.project(self.components)], 1) if len(self.components) else scores

    def _values(self, context: LabelledContext) -> Tensor:
        """[columns, N]. A product picks them from sparse and from unscaled features alike, and exactly."""
        picks = one_hot(self.columns, len(context.mean), context.mean.dtype)
        return torch.cat([linear(context.x, picks), _structure(context)], 1).t().contiguous()

    def _normal_scores(self, values: Tensor) -> Tensor:
        slack = _TIE * (1 + values.abs())
        ranks = torch.searchsorted(self.quantiles, values - slack, out_int32=True)
        ranks += torch.searchsorted(self.quantiles, values + slack, out_int32=True, right=True)
        return torch.special.ndtri((ranks + 1).to(values.dtype) / (2 * _QUANTILES + 2)).t().contiguous()
