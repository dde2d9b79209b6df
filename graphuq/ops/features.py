"""Dropout and the linear map on node features, dense or sparse.

Sparse features are a graph from features to nodes, so dropout followed by a weight is one masked
product over it. Both kinds draw entry (node, feature) alike, and so give the same result.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import accumulate
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from graphuq_kernels.spec import IDENTITY, Mask

from ..core.checks import check_compressed, check_floats, check_values
from ..core.dispatch import is_traced, is_transformed
from ..core.keys import Key
from ..core.torch_private import is_transforms_own, map_instances, outside_transforms, wrapper_tensor
from ..graph import MAX_NODES
from ..graph.adjacency import Adjacency
from ..graph.pattern import Pattern, lasting
from .aggregation import masked_product
from .dense import dense_dropout, dense_product
from .samples import for_each_sample

_HAS_WIDE_VECTORS = torch.backends.cpu.get_cpu_capability() in ("AVX2", "AVX512")
_MANY_ROWS, _NARROW = 1024, 256
_REGROUPED = WeakIdKeyDictionary()  # for as long as a sparse x lives, its copy and its entries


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


class DeferredTensor(Tensor):
    """Sparse features that pass for a dense tensor, and are written out when something needs them to be."""

    features: SparseFeatures | Tensor

    def __new__(cls, features: SparseFeatures) -> Any:
        tensor = wrapper_tensor(cls, features.shape, dtype=features.entries.dtype, device=features.device)
        tensor.features = features
        return tensor

    def written(self) -> Tensor:
        """Always the same tensor, so that a change in place lasts."""
        if isinstance(self.features, SparseFeatures):
            self.features = densified(self.features, self.features.entries.dtype)
        return self.features

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        x, keywords = arguments[0] if arguments else None, keywords or {}
        if isinstance(x, cls) and isinstance(x.features, SparseFeatures):
            if function in _QUESTIONS:
                return super().__torch_function__(function, (cls,), arguments, keywords)
            if function is torch.nn.functional.linear and not keywords and _fits(x, arguments[1]):
                out, bias = linear(x.features, arguments[1]), arguments[2] if len(arguments) > 2 else None
                return out if bias is None else out + bias
        return cls.__torch_dispatch__(function, types, arguments, keywords)

    @classmethod
    def __torch_dispatch__(cls, function: Any, types: Any, arguments: Any = (), keywords: Any = None) -> Any:  # type: ignore[override]
        arguments, keywords = map_instances(cls, cls.written, (arguments, keywords or {}))
        return function(*arguments, **keywords)


# What can be asked of a tensor without its entries.
_PROPERTIES = "shape ndim dtype device layout is_cpu is_cuda is_sparse is_nested requires_grad grad_fn"
_QUESTIONS = {Tensor.size, Tensor.dim, Tensor.numel, Tensor.is_floating_point, Tensor.__len__} | {
    getattr(Tensor, name).__get__ for name in _PROPERTIES.split()
}


def _fits(x: Tensor, weight: Tensor) -> bool:
    """Whether our product is what torch's would be. If not, torch has the cast or the error."""
    is_alike = (weight.shape[1:], weight.dtype, weight.device) == (x.shape[1:], x.dtype, x.device)
    return is_alike and not torch.is_autocast_enabled(x.device.type)


def as_features(x: Features, sampled: bool = False) -> Features:
    """Checks a matrix from a caller, and regroups a sparse one. If `sampled`, it may have a sample axis."""
    if isinstance(x, (SparseFeatures, DenseFeatures)):
        return x
    if isinstance(x, DeferredTensor):
        return x.features
    if not isinstance(x, Tensor) or x.layout == torch.strided:
        check_floats("x", x, "nodes", *["samples"] * (sampled and x.dim() == 3), "features")
        return x
    if is_transformed() and not (is_transforms_own(x) or x.requires_grad):
        with outside_transforms():  # which cannot read a CSR tensor
            return as_features(x)
    if x.dim() != 2 or x.dense_dim() != 0 or max(x.shape) > MAX_NODES:
        raise ValueError(f"a sparse x must be [nodes, features], each below 2³¹, not {list(x.shape)}")
    check_compressed("x", x)
    if x.layout == torch.sparse_csr:
        offsets, feature, values = x.crow_indices(), x.col_indices(), x.values()
        node = torch.repeat_interleave(offsets.diff(), output_size=len(feature))
    else:
        entries = x.to_sparse_coo().coalesce()
        (node, feature), values = entries.indices(), entries.values()
    if not values.requires_grad:
        values = values.detach()  # `torch.compile` fails on a view of a sparse tensor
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
    mask = key.mask(drop, rescale=True, first_target=key.first_node)
    if isinstance(x, SparseFeatures):
        return SparseFeatures(x.entries, mask, key.samples)
    values, standard = (x, None) if isinstance(x, Tensor) else (x.x, x.standard)
    return DenseFeatures(for_each_sample(values, key.samples), mask, activation, standard)


def deferred_dropout(x: Tensor, mask: Mask | None) -> Tensor:
    """A torch sparse matrix under a mask, as a tensor that anything can take."""
    if x.requires_grad or is_traced():  # autograd and the transforms have to see it being written out
        return densified(SparseFeatures(_entries(x), mask), x.dtype)
    if x.layout != torch.sparse_csr and not (x.is_sparse and x.is_coalesced()):
        return DeferredTensor(SparseFeatures(_copied_entries(x), mask))
    # A model is given the same x at every step. Comparing it with a copy is quicker than regrouping it.
    parts = (x.indices(), x.values()) if x.is_sparse else (x.crow_indices(), x.col_indices(), x.values())
    form, copies, entries = _REGROUPED.get(x, (None, (), None))
    if form != (x.shape, x.dtype, x.device) or not all(map(torch.equal, parts, copies)):
        with lasting():
            entries = _copied_entries(x)
        _REGROUPED[x] = (x.shape, x.dtype, x.device), [part.clone() for part in parts], entries
    return DeferredTensor(SparseFeatures(entries, mask))


def _entries(x: Tensor) -> Adjacency:
    features = as_features(x)
    assert isinstance(features, SparseFeatures)
    return features.entries


def _copied_entries(x: Tensor) -> Adjacency:
    """They share no memory with x, so they neither change with it nor keep it alive."""
    entries: Any = _entries(x)
    ends = entries.pattern.source.clone(), entries.pattern.target.clone()
    return Adjacency(Pattern(*ends, x.shape[1], x.shape[0], num_loops=0), entries.weight(x.dtype).clone())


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
