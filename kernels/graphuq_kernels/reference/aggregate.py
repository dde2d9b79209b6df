"""Masked sparse aggregation and its gradients.

`x` is [columns, samples, F] in any float dtype, with any strides: a sample stride of 0 shares one `x`
among the samples. Results are contiguous.
"""

import torch
from torch import Tensor

from ..spec import Csr, Mask, compute_dtype, count_blocks
from .draws import csr_gates, edge_ends, keep_logit


def _block_of_column(mask: Mask | None, width: int) -> Tensor:
    runs = torch.arange(width).tensor_split(1 if mask is None else mask.blocks)
    return torch.cat([torch.full_like(run, block) for block, run in enumerate(runs)])


def _column_gates(csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    """Each block's gate repeated over its columns, float64 [E, samples, F]."""
    _, samples, width = x.shape
    if mask is None:
        return x.new_ones((len(csr.columns), samples, width), dtype=torch.float64)
    return csr_gates(csr, mask, samples)[:, :, _block_of_column(mask, width)]


def _gated(gate: Tensor, value: Tensor) -> Tensor:
    return torch.where(gate != 0, gate * value, 0.0)  # a dropped infinity is dropped too


def _add_up(csr: Csr, values: Tensor) -> Tensor:
    """From one value per edge to one per row."""
    return values.new_zeros((csr.rows, *values.shape[1:])).index_add(0, edge_ends(csr)[0], values)


def _sum_rows(csr: Csr, x: Tensor, gate: Tensor) -> Tensor:
    messages = x.double()[csr.columns]
    if csr.weights is not None:
        messages = messages * csr.weights[:, None, None]
    return _add_up(csr, _gated(gate, messages))


def aggregate(csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    """out[r, m, f] = Σ weight · gate(edge, m, block of f) · x[column, m, f] over row r's edges."""
    return _sum_rows(csr, x, _column_gates(csr, x, mask)).to(x.dtype)


def relaxed_backward(csr: Csr, grad: Tensor, x: Tensor, mask: Mask) -> tuple[Tensor, Tensor]:
    """Gradients of a relaxed `aggregate`, to `x` and to the drop rate (a float64 scalar).

    `csr` and `mask` are the forward call's transposes, so `x` has one row per row of `csr`.
    """
    gate = _column_gates(csr, grad, mask)
    logit = keep_logit(mask)
    slope = gate * (1 - gate) / mask.temperature / -(logit.sigmoid() * (-logit).sigmoid())
    return _sum_rows(csr, grad, gate).to(grad.dtype), (_sum_rows(csr, grad, slope) * x).sum()


def weight_gradient(csr: Csr, grad: Tensor, x: Tensor, mask: Mask | None) -> Tensor:
    """Gradient of `aggregate(csr, x, mask)` to the weights: [E] in the compute dtype."""
    row, column = edge_ends(csr)
    products = grad.double()[row] * x.double()[column]
    return _gated(_column_gates(csr, x, mask), products).sum((1, 2)).to(compute_dtype(x.dtype))


def aggregate_mean(csr: Csr, x: Tensor, mask: Mask | None) -> tuple[Tensor, Tensor]:
    """`aggregate` over the number of kept edges, or 0 where there is none. A mask is hard, with no rescaling.

    Also returns those numbers, [rows, samples, blocks that hold a column] in the compute dtype.
    """
    gate, width = _column_gates(csr, x, mask), x.shape[2]
    counts = _add_up(csr, gate)
    firsts = torch.searchsorted(_block_of_column(mask, width), torch.arange(count_blocks(mask, width)))
    out = _sum_rows(csr, x, gate) / counts.clamp(min=1)
    return out.to(x.dtype), counts[:, :, firsts].to(compute_dtype(x.dtype)).contiguous()


def aggregate_max(csr: Csr, x: Tensor, mask: Mask | None, count_ties: bool) -> tuple[Tensor, Tensor]:
    """out[r, m, f] = the largest x[column, m, f] over row r's kept edges, or 0 where there is none.

    A mask is hard, and edge weights play no part. Also returns how many of those edges reach the maximum, in
    the compute dtype and out's shape, or [0] without `count_ties`. A kept NaN makes both NaN.
    """
    row, column = edge_ends(csr)
    kept = _column_gates(csr, x, mask) != 0
    messages, counts = torch.where(kept, x.double()[column], -torch.inf), _add_up(csr, kept.double())
    peak = torch.full_like(counts, -torch.inf).scatter_reduce(
        0, row[:, None, None].expand_as(messages), messages, "amax"
    )
    ties = torch.where(peak.isnan(), torch.nan, _add_up(csr, (kept & (messages == peak[row])).double()))
    ties = ties if count_ties else ties.new_empty(0)
    return torch.where(counts > 0, peak, 0.0).to(x.dtype), ties.to(compute_dtype(x.dtype))


def max_backward(csr: Csr, x: Tensor, out: Tensor, share: Tensor, mask: Mask | None) -> Tensor:
    """Gradient of `aggregate_max` to `x`: each kept edge whose x is not below `out` brings back that `share`.

    `csr` and `mask` are the forward call's transposes. `share` is like `out`: its gradient over its ties.
    """
    row, column = edge_ends(csr)
    reaches = (_column_gates(csr, x, mask) != 0) & ~(x[row] < out[column])
    return _add_up(csr, torch.where(reaches, share.double()[column], 0.0)).to(x.dtype)
