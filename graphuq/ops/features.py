"""Dropout and the linear map on node features, dense or sparse.

Sparse features are a graph from features to nodes, so dropout followed by a weight is one masked
product over it. Both kinds draw entry (node, feature) alike, and so give the same result.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import IDENTITY, Mask

from ..core.checks import check_compressed, check_floats, check_values
from ..core.keys import Key
from ..graph import MAX_NODES
from ..graph.adjacency import Adjacency
from ..graph.pattern import Pattern
from .aggregation import masked_product
from .dense import dense_dropout, dense_product
from .samples import for_each_sample

_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_MANY_ROWS, _NARROW = 1024, 256


class SparseFeatures(NamedTuple):
    """A sparse [N, F] matrix, with a dropout mask that waits for the product that will draw it."""

    entries: Adjacency
    mask: Mask | None = None
    samples: int | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.entries.pattern.num_targets, self.entries.pattern.num_sources

    @property
    def device(self) -> torch.device:
        return self.entries.device


class DenseFeatures(NamedTuple):
    """A dense matrix with the steps that wait for its product, so that it is never copied."""

    x: Tensor  # [N, F] or [N, samples, F]
    mask: Mask | None = None
    activation: int = IDENTITY
    standard: Tensor | None = None  # each column's centre and scale, [2, F]

    @property
    def shape(self) -> torch.Size:
        return self.x.shape

    @property
    def device(self) -> torch.device:
        return self.x.device


Features = Tensor | SparseFeatures | DenseFeatures


def as_features(x: Features, sampled: bool = False) -> Features:
    """Checks a matrix from a caller, and regroups a sparse one. If `sampled`, it may have a sample axis."""
    if isinstance(x, (SparseFeatures, DenseFeatures)):
        return x
    if not isinstance(x, Tensor) or x.layout == torch.strided:
        check_floats("x", x, "nodes", *["samples"] * (sampled and x.dim() == 3), "features")
        return x
    if x.dim() != 2 or x.dense_dim() != 0 or max(x.shape) > MAX_NODES:
        raise ValueError(f"a sparse x must be [nodes, features], each below 2³¹, not {list(x.shape)}")
    check_compressed("x", x)
    if x.layout == torch.sparse_csr:
        offsets, feature, values = x.crow_indices(), x.col_indices(), x.values()
        node = torch.repeat_interleave(offsets.diff(), output_size=len(feature))
    else:
        entries = x.to_sparse_coo().coalesce()
        (node, feature), values = entries.indices(), entries.values()
    check_floats("x's values", values, "entries")
    check_values(  # torch builds sparse tensors without looking at their indices
        (feature >= 0) & (feature < x.shape[1]) & (node >= 0) & (node < x.shape[0]),
        f"the entries of a sparse x must lie within its shape {list(x.shape)}",
        lambda entry: f"one is at [{node[entry]}, {feature[entry]}]",
    )
    pattern = Pattern(feature.int(), node.int(), x.shape[1], x.shape[0], num_loops=0)
    return SparseFeatures(Adjacency(pattern, values))


def dropout(x: Features, drop: float, key: Key, activation: int = IDENTITY) -> Features:
    """Rescaled dropout, after an activation if asked. A key with samples gives [N, samples, F].

    The result waits for `linear` or `densified` to draw it.
    """
    mask = key.mask(drop, rescale=True)
    if isinstance(x, SparseFeatures):
        return SparseFeatures(x.entries, mask, key.samples)
    values, standard = (x, None) if isinstance(x, Tensor) else (x.x, x.standard)
    return DenseFeatures(for_each_sample(values, key.samples), mask, activation, standard)


def linear(x: Features, weight: Tensor) -> Tensor:
    """x · weightᵀ."""
    if isinstance(x, Tensor):
        return (
            dense_product(x, weight)
            if _suits_our_product(x, weight)
            else torch.nn.functional.linear(x, weight)
        )
    if isinstance(x, DenseFeatures):
        return dense_product(x.x, weight if weight.dtype == x.x.dtype else weight.to(x.x.dtype), *x[1:])
    return masked_product(x.entries, for_each_sample(weight.t().contiguous(), x.samples), x.mask)


def _suits_our_product(x: Tensor, weight: Tensor) -> bool:
    """Many rows times a narrow weight, where it beats BLAS even with nothing to fuse."""
    return (
        _HAS_WIDE_VECTORS
        and x.is_cpu
        and weight.is_cpu
        and x.dtype == weight.dtype == torch.float32
        and x.shape[0] >= _MANY_ROWS
        and weight.shape[0] <= _NARROW
        and x.stride(-1) == 1
        and not torch.is_autocast_enabled("cpu")
    )


def block_widths(width: int, blocks: int) -> list[int]:
    """As `torch.tensor_split` makes them."""
    narrow, wider = divmod(width, blocks)
    return [narrow + 1] * wider + [narrow] * (blocks - wider)


def linear_by_block(x: Features, weight: Tensor, blocks: int) -> Iterator[Tensor]:
    """The terms of x · weightᵀ that come from each of `blocks` equal runs of features."""
    if blocks == 1:
        yield linear(x, weight)
        return
    widths = block_widths(weight.shape[1], blocks)  # unlike slices, a split goes back in one step
    parts = weight.split(widths, dim=1)
    if isinstance(x, SparseFeatures):
        for part, end in zip(parts, accumulate(widths), strict=True):
            yield linear(x, torch.nn.functional.pad(part, (end - part.shape[1], weight.shape[1] - end)))
    else:
        yield from map(linear, densified(x, weight.dtype).split(widths, dim=-1), parts)


def densified(x: Features, dtype: torch.dtype) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, DenseFeatures):
        return dense_dropout(*x)
    pattern, values = x.entries.pattern, x.entries.weight(dtype)
    assert values is not None
    dense = values.new_zeros(x.shape).index_put((pattern.target, pattern.source), values, accumulate=True)
    return dense_dropout(for_each_sample(dense, x.samples), x.mask)
