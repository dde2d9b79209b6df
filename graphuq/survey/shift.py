"""Whether two sets of nodes plainly differ, and in what: by Kolmogorov and Smirnov's statistic, per trait."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..data import Dataset
from .anomaly import AGREEMENT, DEGREE, DISTANCE, FEATURES_SET, Profile

QUANTILES, _MOST_NODES = 128, 2048
MOST_COLUMNS, _COMPONENTS = 256, 8
_CHANCE = 2.3  # in standard errors: a gap that chance exceeds once in 20,000 traits
_TIE = 1e-3  # relative, within which values may differ by rounding alone
_OF_EDGES = {DEGREE: "their number of neighbours", AGREEMENT: "how like their neighbours they are"}


class Traits(NamedTuple):
    """Of a set of nodes. The first traits are of the edges, and the rest of the features."""

    quantiles: Tensor  # [traits, QUANTILES]
    count: int


def traits_of(x: Tensor, profile: Profile, nodes: Tensor, columns: int) -> Traits:
    """From a sample of the nodes. The last traits are the first `columns` of x."""
    if len(nodes) > _MOST_NODES:
        picks = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(0))[:_MOST_NODES]
        nodes = nodes[picks.to(nodes.device)]
    signals = profile.signals[nodes].cpu()[:, [*_OF_EDGES, FEATURES_SET, DISTANCE]]
    parts = [signals, profile.points[nodes, :_COMPONENTS].cpu()]
    parts += [x.to_dense()[nodes, :columns].cpu()] if columns else []
    ranked = torch.cat(parts, 1).t().sort().values
    return Traits(ranked[:, (2 * torch.arange(QUANTILES) + 1) * len(nodes) // (2 * QUANTILES)], len(nodes))


def plain_difference(
    one: Traits, other: Traits, limits: tuple[float, float], data: Dataset, columns: int
) -> str | None:
    """The trait whose gap is farthest past both chance and its limit, which is that of edges or of features."""
    gaps = torch.maximum(_lead(one.quantiles, other.quantiles), _lead(other.quantiles, one.quantiles))
    least = torch.where(torch.arange(len(gaps)) < len(_OF_EDGES), *limits)
    excess = gaps - least.clamp(min=_CHANCE * math.sqrt(1 / one.count + 1 / other.count))
    if excess.max() <= 0:
        return None
    if columns and excess[-columns:].max() > 0:  # a name tells most
        column = int(excess[-columns:].argmax())
        return f"the feature {column if data.feature_names is None else data.feature_names[column]!r}"
    names, trait = list(_OF_EDGES.values()), int(excess.argmax())
    return names[trait] if trait < len(names) else "their features"


def _lead(one: Tensor, other: Tensor) -> Tensor:
    """The most by which one's distribution function lies above the other's."""
    slack = _TIE * (one[:, -1:] - one[:, :1]).clamp(max=1) + 1e-6
    below = torch.searchsorted(other.contiguous(), (one + slack).contiguous(), right=True)
    return (torch.arange(1, QUANTILES + 1) - below).amax(1) / QUANTILES
