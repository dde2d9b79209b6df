"""Graph attention, GAT's and GATv2's, with dropout on the coefficients.

`x` is [columns, H, D] in any float dtype; scores are [·, H] in its compute dtype; all are contiguous.
Edge weights play no part. A mask is hard, and only an `edge_mask` may keep loops. Its blocks are the heads of
one sample, so H may be any multiple of them: several samples then lie side by side.
"""

import torch
from torch import Tensor

from ..spec import Csr, Mask, compute_dtype
from .draws import csr_gates, edge_ends


def _raw_scores(csr: Csr, source_score: Tensor, target_score: Tensor) -> Tensor:
    target, source = edge_ends(csr)
    return source_score[source] + target_score[target]


def _gate(csr: Csr, mask: Mask | None, score: Tensor) -> Tensor:
    if mask is None:
        return torch.ones_like(score)
    return csr_gates(csr, mask, score.shape[1] // mask.blocks).flatten(1)


def _scatter(index: Tensor, values: Tensor, like: Tensor) -> Tensor:
    return values.new_zeros((len(like), *values.shape[1:])).index_add(0, index, values)


def _softmax(csr: Csr, score: Tensor, peak: Tensor, total: Tensor) -> Tensor:
    target, _ = edge_ends(csr)
    return torch.exp(score - peak[target]) / torch.where(total == 0, 1.0, total)[target]


def _mix(csr: Csr, x: Tensor, score: Tensor, mask: Mask | None) -> tuple[Tensor, Tensor, Tensor]:
    """out, peak and total from each edge's scores, float64 [E, H]. An edge that scores −∞ is not there."""
    target, source = edge_ends(csr)
    peak = score.new_zeros((csr.rows, x.shape[1])).scatter_reduce(
        0, target[:, None].expand_as(score), score.detach(), "amax", include_self=False
    )
    peak = torch.where(peak == -torch.inf, 0.0, peak)
    total = _scatter(target, torch.exp(score - peak[target]), peak)
    attention = _softmax(csr, score, peak, total) * _gate(csr, mask, score)
    out = _scatter(target, attention[:, :, None] * x[source], peak)
    return out.to(x.dtype), peak.to(compute_dtype(x.dtype)), total.to(compute_dtype(x.dtype))


def _unmix(
    csr: Csr,
    x: Tensor,
    score: Tensor,
    mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor]:
    """Gradients of `_mix` to x and to the scores, in float64."""
    target, source = edge_ends(csr)
    softmax, gate, grad = _softmax(csr, score, peak, total), _gate(csr, mask, score), grad.double()
    alignment = (grad[target] * x[source]).sum(-1)
    expected = (grad * out).sum(-1)  # the alignment's mean under the gated softmax
    grad_x = _scatter(source, (softmax * gate)[:, :, None] * grad[target], x)
    return grad_x, softmax * (gate * alignment - expected[target])


def attend(
    csr: Csr, x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, mask: Mask | None
) -> tuple[Tensor, Tensor, Tensor]:
    """out[t, h] = Σ softmax_s(leaky_relu(source_score[s, h] + target_score[t, h])) · gate · x[s, h].

    Also returns what the backward pass needs of each softmax, [rows, H] in the compute dtype: `peak`,
    the largest score, and `total` = Σ exp(score − peak). Both are 0 for a row with no edges.
    """
    score = torch.nn.functional.leaky_relu(_raw_scores(csr, source_score, target_score), slope).double()
    return _mix(csr, x, score, mask)


def attend_backward(
    csr: Csr,
    transpose: Csr,
    x: Tensor,
    source_score: Tensor,
    target_score: Tensor,
    slope: float,
    mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of `attend` to `x`, `source_score` and `target_score`, from its three results.

    The fast back ends walk `transpose` for the first two; here a scatter does.
    """
    target, source = edge_ends(csr)
    raw = _raw_scores(csr, source_score, target_score)
    score = torch.nn.functional.leaky_relu(raw, slope).double()
    grad_x, grad_score = _unmix(csr, x, score, mask, out, peak, total, grad)
    grad_raw = torch.where(raw > 0, grad_score, slope * grad_score)
    return (
        grad_x.to(x.dtype),
        _scatter(source, grad_raw, source_score).to(source_score.dtype),
        _scatter(target, grad_raw, target_score).to(target_score.dtype),
    )


def _dynamic_scores(
    csr: Csr, source: Tensor, target: Tensor, att: Tensor, slope: float, edge_mask: Mask | None
) -> tuple[Tensor, Tensor]:
    """source + target, float64 [E, H, D], and the scores."""
    row, column = edge_ends(csr)
    raw = source.double()[column] + target.double()[row]
    score = (torch.nn.functional.leaky_relu(raw, slope) * att).sum(-1)
    return raw, torch.where(_gate(csr, edge_mask, score) != 0, score, -torch.inf)


def attend_dynamic(
    csr: Csr,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    slope: float,
    mask: Mask | None,
    edge_mask: Mask | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """out[t, h] = Σ softmax_s(⟨att[h], leaky_relu(source[s, h] + target[t, h])⟩) · gate · source[s, h].

    `source` and `target` are like x, and `att` is [H, D] in their compute dtype. The softmax runs over the
    edges that `edge_mask` keeps. `peak` and `total` are as in `attend`, and 0 where it keeps none.
    """
    return _mix(csr, source, _dynamic_scores(csr, source, target, att, slope, edge_mask)[1], mask)


def attend_dynamic_backward(
    csr: Csr,
    transpose: Csr,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    slope: float,
    mask: Mask | None,
    edge_mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    """Gradients of `attend_dynamic` to `source`, `target` and `att`, from its three results."""
    row, column = edge_ends(csr)
    raw, score = _dynamic_scores(csr, source, target, att, slope, edge_mask)
    grad_sent, grad_score = _unmix(csr, source, score, mask, out, peak, total, grad)
    pull = torch.where(raw > 0, grad_score[:, :, None], slope * grad_score[:, :, None])
    return (
        (grad_sent + _scatter(column, pull * att, source)).to(source.dtype),
        _scatter(row, pull * att, target).to(target.dtype),
        (pull * raw).sum(0).to(att.dtype),
    )
