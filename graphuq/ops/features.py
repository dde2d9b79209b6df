"""Dropout and the linear map on node features, dense or sparse.

Sparse features are a graph from features to nodes, so dropout followed by a weight is one masked
product over it. Both kinds draw entry (node, feature) alike, and so give the same result.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask

from ..adjacency import Adjacency
from ..checks import check_compressed, check_floats, check_values
from ..dispatch import differentiable, kernels_for, operator
from ..graph import MAX_NODES
from ..pattern import Pattern
from .aggregation import masked_product
from .masks import MASK_SCHEMA, Key, flatten, unflatten
from .samples import drop_sample_axis, with_sample_axis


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


class DenseSamples(NamedTuple):
    """Samples of a dense matrix under dropout, which also waits for its product. For prediction only."""

    x: Tensor  # [N, samples, F]
    mask: Mask
    relu: bool

    @property
    def shape(self) -> torch.Size:
        return self.x.shape

    @property
    def device(self) -> torch.device:
        return self.x.device


Features = Tensor | SparseFeatures | DenseSamples


def as_features(x: Features, sampled: bool = False) -> Features:
    """Checks a matrix from a caller, and regroups a sparse one. If `sampled`, it has a sample axis."""
    if isinstance(x, (SparseFeatures, DenseSamples)):
        return x
    if not isinstance(x, Tensor) or x.layout == torch.strided:
        check_floats("x", x, *(("nodes", "samples", "features") if sampled else ("nodes", "features")))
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


def dropout(x: Features, drop: float, key: Key, relu: bool = False) -> Features:
    """Rescaled dropout, after a ReLU if asked. A key with samples gives [N, samples, F]."""
    if isinstance(x, SparseFeatures):
        return SparseFeatures(x.entries, key.mask(drop, rescale=True), key.samples)
    assert isinstance(x, Tensor)
    if key.samples is not None:
        x = with_sample_axis(x).expand(-1, key.samples, -1)
        if not torch.is_grad_enabled():
            return DenseSamples(x, key.mask(drop, rescale=True), relu)
    return _dropout(x, None, relu, *flatten(key.mask(drop, rescale=True)))


def linear(x: Features, weight: Tensor) -> Tensor:
    """x · weightᵀ."""
    if isinstance(x, Tensor):
        return torch.nn.functional.linear(x, weight)
    rows = weight.t().contiguous()
    if isinstance(x, DenseSamples):
        return _dropout_linear(x.x, rows.to(x.x.dtype), x.relu, *flatten(x.mask))
    if x.samples is not None:
        rows = rows.unsqueeze(1).expand(-1, x.samples, -1)
    return masked_product(x.entries, rows, x.mask)


def linear_by_block(x: Features, weight: Tensor, blocks: int) -> Iterator[Tensor]:
    """The terms of x · weightᵀ that come from each of `blocks` equal runs of features."""
    if blocks == 1:
        yield linear(x, weight)
        return
    begin = 0
    for part in weight.tensor_split(blocks, dim=1):
        end = begin + part.shape[1]
        if isinstance(x, Tensor):
            yield linear(x[:, begin:end], part)
        else:
            yield linear(x, torch.nn.functional.pad(part, (begin, weight.shape[1] - end)))
        begin = end


def densified(x: Features, dtype: torch.dtype) -> Tensor:
    if isinstance(x, Tensor):
        return x
    if isinstance(x, DenseSamples):
        return _dropout(x.x, None, x.relu, *flatten(x.mask))
    pattern, values = x.entries.pattern, x.entries.weight(dtype)
    assert values is not None
    dense = values.new_zeros(x.shape).index_put((pattern.target, pattern.source), values, accumulate=True)
    return dense if x.mask is None else _dropout(dense, None, False, *flatten(x.mask))


@operator(
    f"dropout(Tensor x, Tensor? active, bool relu, {MASK_SCHEMA}) -> Tensor",
    fake=lambda x, *_: x.new_empty(x.shape),
)
def _dropout_operator(x: Tensor, active: Tensor | None, relu: bool, *mask: Any) -> Tensor:
    active = x if relu else active
    out = kernels_for(x).dropout(
        with_sample_axis(x), unflatten(*mask), None if active is None else with_sample_axis(active)
    )
    return drop_sample_axis(out, x)


@operator(
    f"dropout_linear(Tensor x, Tensor weight, bool relu, {MASK_SCHEMA}) -> Tensor",
    fake=lambda x, weight, *_: x.new_empty((*x.shape[:2], weight.shape[1])),
)
def _dropout_linear(x: Tensor, weight: Tensor, relu: bool, *mask: Any) -> Tensor:
    return kernels_for(x).dropout_linear(x, unflatten(*mask), x if relu else None, weight.contiguous())


def _setup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, active, relu, seed, drop, *ctx.draws = inputs
    ctx.save_for_backward(output if relu else active, seed, drop)


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    active, seed, drop = ctx.saved_tensors
    return _dropout(grad, active, False, seed, drop, *ctx.draws), None, None, None, None, None, None


_dropout = differentiable(_dropout_operator, _setup, _backward)
