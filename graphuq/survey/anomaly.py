"""Nodes whose features or edges are unlike the fitted graph's. No label plays a part.

A classifier's doubt says little here: it is surest of the most extreme features.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.rows import by_rows
from ..graph import Graph
from ..graph.adjacency import Adjacency
from ..methods.blend.context import mean_row, summing_over_nodes
from ..ops.aggregation import masked_product
from ..ops.features import Features, linear
from ..preprocessing.scaling import Scaler, Standardiser

_COMPONENTS, _FEWEST_COMPONENTS, _ITERATIONS = 32, 2, 3
_MOST_FLOATS = 1 << 23  # in the components, which should not outweigh a model of millions of features
_SMOOTHING_STEPS, _SMOOTHING = 2, 0.7
_SIGNALS = 7  # these three, the same smoothed, and the distance from the mean
AGREEMENT, FEATURES_SET, DEGREE = range(3)
_ORDINARY = 2.0  # standard deviations, within which a count or a distance is no sign of anything
_LEAST_SPREAD = 0.02  # so that no trifle stands out where the fitted nodes were all alike
_EXTREME, _EXTREME_WEIGHT = 10.0, 5.0  # a feature's standard deviations; what each further factor of e adds


def count_components(num_features: int) -> int:
    return min(_COMPONENTS, num_features, max(_MOST_FLOATS // max(num_features, 1), _FEWEST_COMPONENTS))


class Profile(NamedTuple):
    points: Tensor  # [N, components], each of variance 1 in the fitted graph
    signals: Tensor  # [N, 7], standardised likewise
    score: Tensor


class AnomalyDetector(torch.nn.Module):
    mean: Tensor
    directions: Tensor  # the principal components
    spreads: Tensor  # along them
    usual_agreement: Tensor

    def __init__(self, scaling: str, num_features: int):
        super().__init__()
        components = count_components(num_features)
        self.scaler, self.standard = Scaler(scaling, num_features), Standardiser(_SIGNALS)
        self.register_buffer("mean", torch.zeros(num_features))
        self.register_buffer("directions", torch.zeros(components, num_features))
        self.register_buffer("spreads", torch.ones(components))
        self.register_buffer("usual_agreement", torch.zeros(()))

    def fit(self, x: Tensor, graph: Graph) -> Profile:
        self.scaler.fit(x)
        scaled, links = self.scaler(x), _unweighted(graph)
        self.mean.copy_(mean_row(scaled))
        points = self._fit_components(scaled, links)
        agreement, is_linked = _agreement(points, links)
        self.usual_agreement.copy_((agreement * is_linked).sum() / is_linked.sum().clamp(min=1))
        signals = self._signals(x, points, links, agreement, is_linked)
        self.standard.fit(signals)
        self.standard.scale.masked_fill_(self.standard.scale == 0, torch.inf).clamp_(max=1 / _LEAST_SPREAD)
        return self._profile(x, points, signals)

    def forward(self, x: Tensor, graph: Graph) -> Profile:
        points, links = self._project(self.scaler(x)), _unweighted(graph)
        return self._profile(x, points, self._signals(x, points, links, *_agreement(points, links)))

    def _project(self, x: Features) -> Tensor:
        return linear(x, self.directions).sub_(self.directions @ self.mean)

    def _fit_components(self, x: Features, links: Adjacency) -> Tensor:
        """By subspace iteration, favouring what neighbours share. Returns the nodes' places along them."""
        generator, sum_over_nodes = torch.Generator().manual_seed(0), summing_over_nodes(x)
        self.directions.copy_(torch.randn(self.directions.shape, generator=generator, dtype=torch.float32))
        for _ in range(_ITERATIONS):
            rows = self._project(x)
            rows += _neighbours_mean(links, rows)
            self.directions.copy_(torch.linalg.qr(sum_over_nodes(rows.sub_(rows.mean(0)))).Q.t())
        rows = self._project(x)
        axes, variances, _ = torch.linalg.svd((rows.t() @ rows).cpu().double() / len(rows))
        self.directions.copy_(axes.t().to(rows) @ self.directions)
        self.spreads.copy_(variances.clamp(min=1e-4 * float(variances[0]) + 1e-12).sqrt())
        return self._project(x)

    def _signals(
        self, x: Tensor, points: Tensor, links: Adjacency, agreement: Tensor, is_linked: Tensor
    ) -> Tensor:
        sizes = (size.to(points.dtype).log1p() for size in (_count_set(x), links.degree()))
        around = own = torch.stack([agreement.where(is_linked, self.usual_agreement), *sizes], 1)
        pull = _SMOOTHING * is_linked.unsqueeze(1).to(own.dtype)
        for _ in range(_SMOOTHING_STEPS):
            around = around.lerp(_neighbours_mean(links, around), pull)
        distance = by_rows(lambda rows: (rows / self.spreads).norm(dim=1, keepdim=True).log1p(), points)
        return torch.cat([own, around, distance], 1)

    def _profile(self, x: Tensor, points: Tensor, signals: Tensor) -> Profile:
        signals = self.standard(signals)
        own, around, distance = signals.split(3, 1)
        sizes = torch.cat([own[:, FEATURES_SET:], around[:, FEATURES_SET:], distance], 1)
        surprise = 2 * (sizes.abs() - _ORDINARY).relu().sum(1) - own[:, AGREEMENT] - around[:, AGREEMENT]
        beyond = (self._extent(x) / _EXTREME).clamp(1, torch.finfo(torch.float32).max).log()
        return Profile(points.div_(self.spreads), signals, surprise + _EXTREME_WEIGHT * beyond)

    def _extent(self, x: Tensor) -> Tensor:
        """Each node's largest standardised feature, which scaling would clip."""
        centre, scale = self.scaler.centre, self.scaler.scale
        if not x.is_sparse_csr:
            return by_rows(lambda rows: ((rows - centre).abs_() * scale).nan_to_num_().amax(1), x)
        columns = x.col_indices()
        sizes = ((x.values() - centre[columns]).abs_() * scale[columns]).nan_to_num_()
        return torch.segment_reduce(sizes, "max", offsets=x.crow_indices(), unsafe=True, initial=0)


def _count_set(x: Tensor) -> Tensor:
    return x.crow_indices().diff() if x.is_sparse_csr else by_rows(lambda rows: rows.count_nonzero(1), x)


def _unweighted(graph: Graph) -> Adjacency:
    """Weights may be of any size and sign, for a model that ignores them."""
    return Adjacency(graph.adjacency.pattern)


def _neighbours_mean(links: Adjacency, values: Tensor) -> Tensor:
    """Without normalised weights, which would be 4 bytes an edge that the model may have no other use for."""
    degree = links.degree().to(values.dtype).clamp(min=1)
    return masked_product(links, values, None).div_(degree.unsqueeze(1))


def _agreement(points: Tensor, links: Adjacency) -> tuple[Tensor, Tensor]:
    """The mean cosine between a node's features and its neighbours', and whether it has any."""
    units = torch.nn.functional.normalize(points)
    return _neighbours_mean(links, units).mul_(units).sum(1), links.degree() > 0
