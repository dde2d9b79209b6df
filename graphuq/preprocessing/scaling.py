"""From raw features to what a network takes. A scaler's statistics are saved with the model."""

import math

import torch
from torch import Tensor

from graphuq_kernels.spec import STANDARD_CLIP

from ..core.share import Share
from ..graph.adjacency import Adjacency
from ..graph.pattern import Pattern
from ..ops.features import DenseFeatures, Features, SparseFeatures, as_features, densified

DESCRIPTIONS = {
    "raw": "used as they are",
    "row": "each node's values divided by their sum",
    "standard": "each column standardised to mean 0 and variance 1, outliers aside, and clipped at ±5",
    "tf-idf": "sparse columns weighted by their rarity (TF-IDF) to length 1 per node, others standardised",
}
LARGE_BYTES = 64 << 20  # of features that are scaled as they are read, since a copy would show
MEASURED = -1  # in place of a group, for a feature that is to be standardised even among sparse ones
_OUTLYING_SHARE = 0.01  # at each end of a column
_LEAST_WEIGHT = 1.0  # of a group, so that a column that is mostly blank does not swamp the nodes that have it
_COLUMNS_AT_ONCE, _ENTRIES_AT_ONCE = 32, 1 << 25  # in float64
_MOST_ROWS = 100_000  # that a column's statistics are taken from


def choose_scaling(
    x: Tensor, bag_of_words: str, groups: Tensor | None = None, share: Share | None = None
) -> str:
    """Dense columns may be in any units. `bag_of_words` is for sparse counts with no such column."""
    if not x.is_sparse_csr:
        return "standard"
    if groups is not None and len(groups.unique()) > 1:
        return "tf-idf"
    share = share or Share.whole(x.shape[0])
    is_odd = _measurement_columns(x, share).any() or share.count(int((x.values() < 0).any()))
    return "tf-idf" if is_odd else bag_of_words


def _column_extremes(x: Tensor, values: Tensor, share: Share) -> Tensor:
    """The largest of each column's values, or −∞."""
    return share.most(
        values.new_full((x.shape[1],), -torch.inf).scatter_reduce(0, x.col_indices().long(), values, "amax")
    )


def _measurement_columns(x: Tensor, share: Share) -> Tensor:
    """Of a sparse matrix, those that are mostly set, and to more than one value: an age among words."""
    counts = share.sum(x.col_indices().bincount(minlength=x.shape[1]))
    varies = -_column_extremes(x, -x.values(), share) < _column_extremes(x, x.values(), share)
    return (2 * counts > share.total) & varies


class Standardiser(torch.nn.Module):
    """(x − centre) · scale, per column."""

    centre: Tensor
    scale: Tensor

    def __init__(self, columns: int):
        super().__init__()
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))

    def fit(self, x: Tensor, share: Share | None = None) -> None:
        self.centre, self.scale = _centre_and_scale(x, share or Share.whole(len(x)), robust=False)

    def forward(self, x: Tensor) -> Tensor:
        return _standardised(x, self.centre, self.scale)


def _centre_and_scale(x: Tensor, share: Share, robust: bool) -> tuple[Tensor, Tensor]:
    """If `robust`, one 9999 for "unknown" does not flatten the rest of its column."""
    centres, spreads = [], []
    for columns in x.split(_COLUMNS_AT_ONCE, dim=1):
        if robust and share.total > 2:
            sample = share.joined(columns[share.every(math.ceil(share.total / _MOST_ROWS))]).t().contiguous()
            tail = math.ceil(_OUTLYING_SHARE * sample.shape[1])
            lowest = sample.topk(tail + 1, largest=False, sorted=False).values.amax(1, keepdim=True)
            highest = sample.topk(tail + 1, sorted=False).values.amin(1, keepdim=True)
            spread, centre = torch.std_mean(sample.clamp(lowest, highest).double(), 1, correction=0)
            varies = spread > 0  # a rare flag is all outliers
            if not (x.is_cpu and varies.all()):
                plain_spread, plain_centre = _moments(columns, share)
                spread, centre = spread.where(varies, plain_spread), centre.where(varies, plain_centre)
        else:
            spread, centre = _moments(columns, share)
        centres.append(centre)
        spreads.append(spread)
    spread = torch.cat(spreads)
    return torch.cat(centres).float(), torch.where(spread > 1e-30, 1 / spread, 0).float()


def _moments(x: Tensor, share: Share) -> tuple[Tensor, Tensor]:
    """Each column's standard deviation and mean over all nodes, in float64."""
    runs = x.split(max(1, min(_COLUMNS_AT_ONCE, _ENTRIES_AT_ONCE // max(len(x), 1))), dim=1)
    parts = [torch.std_mean(columns.double(), 0, correction=0) for columns in runs]
    spread, centre = parts[0] if len(parts) == 1 else map(torch.cat, zip(*parts, strict=True))
    if share.is_whole:
        return spread, centre
    # From one rank's mean, so that a constant column has no spread at all.
    origin, weight = share.most(centre), len(x) / share.total
    mean = origin + share.sum(weight * (centre - origin))
    return share.sum(weight * (spread.square() + (centre - mean).square())).sqrt(), mean


def _standardised(x: Tensor, centre: Tensor, scale: Tensor) -> Tensor:
    largest = torch.finfo(x.dtype).max  # an overflow times a constant column's scale would be NaN
    return (x - centre).clamp_(-largest, largest).mul_(scale)


class Scaler(torch.nn.Module):
    """Gives the same values whether x is stored dense or sparse."""

    centre: Tensor
    scale: Tensor
    measured: Tensor  # under TF-IDF, the columns that are standardised instead

    def __init__(self, kind: str, num_features: int):
        super().__init__()
        self.kind = kind
        columns = num_features if kind in ("standard", "tf-idf") else 0
        self.register_buffer("centre", torch.zeros(columns))
        self.register_buffer("scale", torch.ones(columns))
        self.register_buffer("measured", torch.zeros(columns, dtype=torch.bool))

    def fit(self, x: Tensor, groups: Tensor | None = None, share: Share | None = None) -> None:
        """`groups` gives the table's column that each feature is of. Under TF-IDF, all then weigh alike."""
        share = share or Share.whole(x.shape[0])
        if self.kind == "standard":
            self.centre, self.scale = _centre_and_scale(x.to_dense(), share, robust=True)
        elif self.kind == "tf-idf":
            x = x if x.is_sparse_csr else x.to_sparse_csr()
            column, sizes = x.col_indices().long(), x.values().abs()
            counts = share.sum(column.bincount(minlength=x.shape[1]))
            rarity = 1 + math.log(1 + share.total) - counts.float().log1p()
            largest = _column_extremes(x, sizes, share).where(counts > 0, 1)
            self.scale, self.measured = rarity / largest.clamp(min=1e-30), _measurement_columns(x, share)
            if groups is not None:
                groups = groups.to(x.device)
                self.measured |= groups == MEASURED
                weights = (sizes * self.scale[column] * ~self.measured[column]).double().square()
                totals = weights.new_zeros(int(groups.max()) + 2).index_add_(0, (groups + 1)[column], weights)
                self.scale /= (
                    (share.sum(totals) / share.total).clamp(min=_LEAST_WEIGHT).sqrt().float()[groups + 1]
                )
            if self.measured.any():
                measurements = self._measurements(_pattern_of(x), x.values())
                self.centre[self.measured], self.scale[self.measured] = _centre_and_scale(
                    measurements, share, robust=True
                )

    def forward(self, x: Tensor) -> Features:
        x = x.detach()
        if self.kind == "standard":
            pending = DenseFeatures(
                x.to_dense().contiguous(), standard=torch.stack([self.centre, self.scale])
            )
            is_large = x.is_cpu and x.dtype == torch.float32 and pending.x.nbytes > LARGE_BYTES
            return pending if is_large else densified(pending, x.dtype)
        if self.kind == "tf-idf":
            return self._tf_idf(x if x.is_sparse_csr else x.to_sparse_csr())
        if self.kind == "raw":
            return as_features(x)
        if not x.is_sparse_csr:
            return torch.nn.functional.normalize(x, p=1, eps=1e-30)
        pattern = _pattern_of(x)
        return SparseFeatures(Adjacency(pattern, _unit_rows(pattern, x.values(), power=1)))

    def _tf_idf(self, x: Tensor) -> SparseFeatures:
        pattern = _pattern_of(x)
        weights = torch.where(self.measured, 0, self.scale).index_select(0, pattern.source)
        values = _unit_rows(pattern, x.values() * weights, power=2)
        if not self.measured.any():
            return SparseFeatures(Adjacency(pattern, values))
        # Centred, a measurement's zeros are zeros no longer, so its whole column joins the entries.
        columns = self.measured.nonzero()[:, 0].int()
        extra = _standardised(
            self._measurements(pattern, x.values()), self.centre[columns], self.scale[columns]
        )
        extra = extra.clamp_(-STANDARD_CLIP, STANDARD_CLIP) / math.sqrt(len(columns))
        words, nodes = weights != 0, torch.arange(len(extra), dtype=torch.int32, device=x.device)
        source = torch.cat([pattern.source[words], columns.repeat(len(nodes))])
        target = torch.cat([pattern.target[words], nodes.repeat_interleave(len(columns))])
        joined = Pattern(source, target, pattern.num_sources, pattern.num_targets, num_loops=0)
        return SparseFeatures(Adjacency(joined, torch.cat([values[words], extra.flatten()])))

    def _measurements(self, pattern: Pattern, values: Tensor) -> Tensor:
        """The measured columns, dense."""
        chosen, place = self.measured[pattern.source], self.measured.cumsum(0) - 1
        dense = values.new_zeros(pattern.num_targets, int(self.measured.sum()))
        return dense.index_put_((pattern.target[chosen], place[pattern.source[chosen]]), values[chosen])


def _pattern_of(x: Tensor) -> Pattern:
    features = as_features(x)
    assert isinstance(features, SparseFeatures)
    return features.entries.pattern


def _unit_rows(pattern: Pattern, values: Tensor, power: int) -> Tensor:
    lengths = Adjacency(pattern, values.abs() ** power).degree().pow(1 / power).clamp(min=1e-30)
    return values / lengths.to(values.dtype).index_select(0, pattern.target)
