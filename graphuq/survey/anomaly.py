"""Nodes whose features or edges are unlike the fitted graph's. No label plays a part.

A classifier's doubt says little here: it is surest of the most extreme features.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.rows import by_rows
from ..graph import Graph
from ..graph.adjacency import Adjacency
from ..graph.shards.parts import Part, Parts
from ..methods.blend.context import summing_over_nodes
from ..ops.aggregation import untiled_product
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

    def fit(self, parts: Parts) -> Profile:
        share = parts.share
        self.scaler.fit(parts.x, share=share)
        scaled = parts.derived(lambda part: self.scaler(part.x))
        self._fit_components(parts, scaled)
        points, agreement, is_linked = self._placed(parts, scaled)
        linked = share.sum(torch.stack([(agreement * is_linked).sum(), is_linked.sum()]))
        self.usual_agreement.copy_(linked[0] / linked[1].clamp(min=1))
        signals = parts.map(self._signals, points, agreement, is_linked)
        self.standard.fit(signals, share)
        self.standard.scale.masked_fill_(self.standard.scale == 0, torch.inf).clamp_(max=1 / _LEAST_SPREAD)
        return self._profile(parts, points, signals)

    def forward(self, parts: Parts) -> Profile:
        points, *of_edges = self._placed(parts, lambda part: self.scaler(part.x))
        return self._profile(parts, points, parts.map(self._signals, points, *of_edges))

    def _project(self, x: Features) -> Tensor:
        return linear(x, self.directions).sub_(self.directions @ self.mean)

    def _placed(self, parts: Parts, scaled: Callable[[Part], Features]) -> tuple[Tensor, Tensor, Tensor]:
        """The nodes' places along the components, and their `_agreement`."""
        points = parts.map(lambda part: self._project(scaled(part)))
        return points, *parts.map(lambda part, rows: _agreement(rows, _unweighted(part.graph)), points)

    def _fit_components(self, parts: Parts, scaled: Callable[[Part], Features]) -> None:
        """By subspace iteration, favouring what neighbours share."""
        share, summing = parts.share, parts.derived(lambda part: summing_over_nodes(scaled(part)))

        def sum_over_nodes(rows: Tensor) -> Tensor:
            return parts.sum(lambda part, own: summing(part)(own), rows)

        def smoothed(part: Part) -> Tensor:
            rows = self._project(scaled(part))
            return _neighbours_mean(_unweighted(part.graph), rows).add_(rows)

        self.mean.copy_(sum_over_nodes(self.mean.new_ones(parts.x.shape[0], 1))[:, 0] / share.total)
        generator = torch.Generator().manual_seed(0)
        self.directions.copy_(torch.randn(self.directions.shape, generator=generator, dtype=torch.float32))
        for _ in range(_ITERATIONS):
            rows = parts.map(smoothed)
            self.directions.copy_(torch.linalg.qr(sum_over_nodes(rows.sub_(share.mean(rows)))).Q.t())
            del rows
        products = parts.sum(lambda part: (own := self._project(scaled(part))).t() @ own)
        axes, variances, _ = torch.linalg.svd(products.cpu().double() / share.total)
        self.directions.copy_(axes.t().to(products) @ self.directions)
        self.spreads.copy_(variances.clamp(min=1e-4 * float(variances[0]) + 1e-12).sqrt())

    def _signals(self, part: Part, points: Tensor, agreement: Tensor, is_linked: Tensor) -> Tensor:
        x, links = part.x, _unweighted(part.graph)
        sizes = (size.to(points.dtype).log1p() for size in (_count_set(x), links.degree()))
        around = own = torch.stack([agreement.where(is_linked, self.usual_agreement), *sizes], 1)
        pull = _SMOOTHING * is_linked.unsqueeze(1).to(own.dtype)
        for _ in range(_SMOOTHING_STEPS):
            around = around.lerp(_neighbours_mean(links, around), pull)
        distance = by_rows(lambda rows: (rows / self.spreads).norm(dim=1, keepdim=True).log1p(), points)
        return torch.cat([own, around, distance], 1)

    def _profile(self, parts: Parts, points: Tensor, signals: Tensor) -> Profile:
        return Profile(points.div_(self.spreads), *parts.map(self._scored, signals))

    def _scored(self, part: Part, signals: Tensor) -> tuple[Tensor, Tensor]:
        signals = self.standard(signals)
        own, around, distance = signals.split(3, 1)
        sizes = torch.cat([own[:, FEATURES_SET:], around[:, FEATURES_SET:], distance], 1)
        surprise = 2 * (sizes.abs() - _ORDINARY).relu().sum(1) - own[:, AGREEMENT] - around[:, AGREEMENT]
        beyond = (self._extent(part.x) / _EXTREME).clamp(1, torch.finfo(torch.float32).max).log()
        return signals, surprise + _EXTREME_WEIGHT * beyond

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
    return graph.adjacency.unweighted()


def _neighbours_mean(links: Adjacency, values: Tensor) -> Tensor:
    """Without normalised weights, which would be 4 bytes an edge that the model may have no other use for."""
    degree = links.degree().to(values.dtype).clamp(min=1)
    return untiled_product(links, values).div_(degree.unsqueeze(1))


def _agreement(points: Tensor, links: Adjacency) -> tuple[Tensor, Tensor]:
    """The mean cosine between a node's features and its neighbours', and whether it has any."""
    units = torch.nn.functional.normalize(points)
    return _neighbours_mean(links, units).mul_(units).sum(1), links.degree() > 0
