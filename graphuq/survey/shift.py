"""Whether two sets of nodes plainly differ, and in what: by Kolmogorov and Smirnov's statistic, per trait."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core.share import Share
from ..data.names import Name
from .anomaly import AGREEMENT, DEGREE, FEATURES_SET, Profile

QUANTILES, _MOST_NODES = 128, 2048
_COMPONENTS = 8
_CHANCE = 2.3  # in standard errors: a gap that chance exceeds once in 20,000 traits
_TIE = 1e-3  # relative, within which values may differ by rounding alone
_OF_EDGES = {DEGREE: "their number of neighbours", AGREEMENT: "how like their neighbours they are"}


class Limits(NamedTuple):
    """The least gaps between distribution functions that count as plain."""

    edges: float
    features: float


class Traits(NamedTuple):
    """Of a set of nodes. The first traits are of the edges, and the rest of the features."""

    quantiles: Tensor  # [traits, QUANTILES]
    columns: int  # of x, which are the last traits
    size: int


def traits_of(x: Tensor, profile: Profile, nodes: Tensor, columns: int, share: Share) -> Traits:
    """From a sample of the nodes. Distance is none, as components fit their own nodes better than others."""
    if len(nodes) > _MOST_NODES:
        picks = torch.randperm(len(nodes), generator=torch.Generator().manual_seed(0))[:_MOST_NODES]
        nodes = nodes[picks.to(nodes.device)]

    def traits(_: Any, rows: Tensor) -> Tensor:
        signals = profile.signals[rows].cpu()[:, [*_OF_EDGES, FEATURES_SET]]
        parts = [signals, profile.points[rows, :_COMPONENTS].cpu()]
        return torch.cat([*parts, x.to_dense()[rows, :columns].cpu()] if columns else parts, 1)

    ranked = share.at(nodes, traits).t().sort().values
    places = (2 * torch.arange(QUANTILES) + 1) * len(nodes) // (2 * QUANTILES)
    return Traits(ranked[:, places], columns, len(nodes))


def plain_difference(one: Traits, other: Traits, limits: Limits, names: Sequence[Name] | None) -> str | None:
    """The trait whose gap is farthest past both chance and its limit."""
    gaps = torch.maximum(_lead(one.quantiles, other.quantiles), _lead(other.quantiles, one.quantiles))
    least = torch.full_like(gaps, limits.features)
    least[: len(_OF_EDGES)] = limits.edges
    excess = gaps - least.clamp(min=_CHANCE * math.sqrt(1 / one.size + 1 / other.size))
    if excess.max() <= 0:
        return None
    if one.columns and excess[-one.columns :].max() > 0:  # a name tells most
        column = int(excess[-one.columns :].argmax())
        return f"the feature {column if names is None else names[column]!r}"
    of_edges, trait = list(_OF_EDGES.values()), int(excess.argmax())
    return of_edges[trait] if trait < len(of_edges) else "their features"


def _lead(one: Tensor, other: Tensor) -> Tensor:
    """The most by which one's distribution function lies above the other's."""
    slack = _TIE * (one[:, -1:] - one[:, :1]).clamp(max=1) + 1e-6
    below = torch.searchsorted(other.contiguous(), (one + slack).contiguous(), right=True)
    return (torch.arange(1, QUANTILES + 1) - below).amax(1).double() / QUANTILES
