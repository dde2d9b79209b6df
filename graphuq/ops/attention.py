"""Graph attention: scores, softmax, dropout and the weighted sum in one kernel."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr, Mask, compute_dtype

from ..core.checks import check_finite_number, check_floats, check_probability, check_values
from ..core.dispatch import differentiable, kernels_for, may_go_back, operator, refuse_second_order
from ..core.keys import as_key
from ..graph import Graph, graph_for
from ..graph.pattern import Pattern
from .masks import MASK_SCHEMA, flatten, kept_edges, unflatten

_INPUTS = "Tensor x, Tensor source_score, Tensor target_score, float slope"
_GRAPH = (
    "Tensor offsets, Tensor columns, Tensor? t_offsets, Tensor? t_columns, "
    "Tensor? visits, bool hubs, bool t_hubs"
)


def attend(
    graph: Graph,
    x: Tensor,
    source_score: Tensor,
    target_score: Tensor,
    *,
    drop: float = 0.0,
    negative_slope: float = 0.2,
    seed: int | Tensor | None = None,
) -> Tensor:
    """out[t, h] = Σ softmaxₛ(leaky_relu(source_score[s, h] + target_score[t, h])) · x[s, h].

    The softmax runs over each node's incoming edges, whose weights play no part; a node with none gets
    zeros. Dropout then zeroes each coefficient with probability `drop` and rescales the rest. It is
    differentiable in all three tensors, and stores nothing per edge. As with `torch.softmax`, the
    backward pass reads the result, and raises if that was changed in place.

    Args:
        x: [N, H, D], in any float dtype.
        source_score: [N, H], finite.
        target_score: [N, H], finite.
    """
    check_floats("x", x, "nodes", "heads", "features")
    for name, score in (("source_score", source_score), ("target_score", target_score)):
        check_floats(name, score, "nodes", "heads")
        if score.shape != x.shape[:2] or score.device != x.device:
            raise ValueError(
                f"{name} must be {list(x.shape[:2])} on {x.device}, to match x, "
                f"not {list(score.shape)} on {score.device}"
            )
        check_values(
            score.isfinite(), f"{name} must be finite", lambda node, head: f"that of node {node} is not"
        )
    check_probability("drop", drop)
    check_finite_number("negative_slope", negative_slope)
    mask = as_key(seed, x.device).mask(drop, blocks=max(x.shape[1], 1), rescale=True) if drop > 0 else None
    pattern = graph_for(graph, x.shape[0], x.device).adjacency.pattern
    return masked_attention(pattern, x, source_score, target_score, negative_slope, mask)


def masked_attention(
    pattern: Pattern, x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, mask: Mask | None
) -> Tensor:
    """`attend` in full. The heads may be those of several samples, each with the mask's number of blocks."""
    scores = [score.to(compute_dtype(x.dtype)) for score in (source_score, target_score)]
    goes_back = may_go_back(x, *scores)
    edges = *pattern.grouped(False), *(pattern.grouped(True) if goes_back else (None, None))
    hints = pattern.visits(), pattern.has_hubs(False), not goes_back or pattern.has_hubs(True)
    return _attend(x, *scores, slope, *edges, *hints, *flatten(mask))[0]


def attention_weights(
    pattern: Pattern, source_score: Tensor, target_score: Tensor, slope: float, mask: Mask | None
) -> Tensor:
    """The coefficients that `masked_attention` applies, [E, H], for those who ask to see them."""
    source, target = pattern.source.long(), pattern.target.long()
    raw = source_score.index_select(0, source) + target_score.index_select(0, target)
    score = torch.nn.functional.leaky_relu(raw, slope).double()  # a hub's total needs the digits
    per_node = score.new_zeros(target_score.shape)
    peak = per_node.scatter_reduce(
        0, target[:, None].expand_as(score), score.detach(), "amax", include_self=False
    )
    weight = (score - peak[target]).exp()
    weight = weight / per_node.index_add(0, target, weight).index_select(0, target)
    if mask is not None:
        keep = 1 - mask.drop
        weight = weight * kept_edges(pattern, mask) / (keep + (keep == 0))
    return weight.to(raw.dtype)


def _csr(transposed: int, *graph: Any) -> Csr:
    return Csr(graph[2 * transposed], graph[2 * transposed + 1], None, graph[4], graph[5 + transposed])


def _contiguous(*tensors: Tensor) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]


def _empty_like(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors)


@operator(
    f"attend({_INPUTS}, {_GRAPH}, {MASK_SCHEMA}) -> (Tensor, Tensor, Tensor)",
    fake=lambda x, source_score, target_score, *_: (
        x.new_empty((target_score.shape[0], *x.shape[1:])),
        *_empty_like(target_score, target_score),
    ),
)
def _attend_operator(
    x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = _contiguous(x, source_score, target_score)
    return kernels_for(x).attend(_csr(0, *arguments), *inputs, slope, unflatten(*arguments[7:]))


@operator(
    f"attend_backward({_INPUTS}, {_GRAPH}, {MASK_SCHEMA}, Tensor out, Tensor peak, Tensor total, Tensor grad)"
    " -> (Tensor, Tensor, Tensor)",
    fake=lambda x, source_score, target_score, *_: _empty_like(x, source_score, target_score),
)
def _attend_backward(
    x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    edges, mask = (_csr(0, *arguments), _csr(1, *arguments)), unflatten(*arguments[7:-4])
    inputs, results = _contiguous(x, source_score, target_score), _contiguous(*arguments[-4:])
    return kernels_for(x).attend_backward(*edges, *inputs, slope, mask, *results)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.slope, ctx.hints, ctx.constants = inputs[3], inputs[8:11], inputs[14:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3], *inputs[4:8], *inputs[11:14], *output)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    refuse_second_order("attention")
    if grad is None:
        return (None,) * 17
    saved = ctx.saved_tensors
    inputs, edges, mask, results = saved[:3], saved[3:7], saved[7:10], saved[10:]
    gradients = _attend_backward(
        *inputs, ctx.slope, *edges, *ctx.hints, *mask, *ctx.constants, *results, grad
    )
    return *gradients, *[None] * 14


_attend = differentiable(_attend_operator, _setup, _backward)
