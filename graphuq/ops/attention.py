"""Graph attention: scores, softmax, dropout and the weighted sum in one kernel."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask, compute_dtype

from ..core.checks import check_finite_number, check_floats, check_probability, check_values
from ..core.dispatch import differentiable, kernels_for, may_go_back, operator, refuse_second_order
from ..core.keys import as_key
from ..graph import Graph, graph_for
from ..graph.pattern import Pattern
from ..graph.shards import ShardPattern
from .masks import MASK_SCHEMA, flatten, kept_edges, unflatten
from .sharded import STATIC, sharded_attention
from .walks import PATTERN_SCHEMA, flatten_pattern, unflatten_csr

_INPUTS = "Tensor x, Tensor source_score, Tensor target_score, float slope"
RESULTS_SCHEMA = "Tensor out, Tensor peak, Tensor total, Tensor grad"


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
        graph: a `Graph`, or an `edge_index` [2, E].
        x: [N, H, D], in any float dtype.
        source_score: [N, H], finite.
        target_score: [N, H], finite.
        drop: the probability of dropping each (edge, head), after the softmax.
        negative_slope: that of the leaky ReLU.
        seed: the same seed gives the same mask on every device; None draws one from torch's generator.

    Returns:
        [N, H, D], in x's dtype.

    Example:
        >>> graph = gq.Graph([[0, 1], [2, 2]])  # 0 → 2 and 1 → 2
        >>> x, scores = torch.tensor([2.0, 4.0, 9.0]).view(3, 1, 1), torch.zeros(3, 1)
        >>> gq.ops.attend(graph, x, scores, scores).flatten()
        tensor([0., 0., 3.])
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
    if isinstance(pattern, ShardPattern):
        return sharded_attention(STATIC, pattern, (x, *scores), slope, mask)
    edges = flatten_pattern(pattern, may_go_back(x, *scores))
    return _attend(x, *scores, slope, *edges, *flatten(mask))[0]


def attention_weights(
    pattern: Pattern, source_score: Tensor, target_score: Tensor, slope: float, mask: Mask | None
) -> Tensor:
    """The coefficients that `masked_attention` applies, [E, H], for those who ask to see them."""
    source, target = pattern.source.long(), pattern.target.long()
    raw = source_score.index_select(0, source) + target_score.index_select(0, target)
    return edge_softmax(pattern, torch.nn.functional.leaky_relu(raw, slope), mask)


def edge_softmax(pattern: Pattern, score: Tensor, mask: Mask | None) -> Tensor:
    """From scores [E, H] to coefficients, after dropout. An edge that scores −∞ is not there."""
    target, wide = pattern.target.long(), score.double()  # a hub's total needs the digits
    per_node = wide.new_zeros((pattern.num_targets, score.shape[1]))
    peak = per_node.scatter_reduce(
        0, target[:, None].expand_as(wide), wide.detach(), "amax", include_self=False
    )
    weight = (wide - peak.clamp(min=torch.finfo(peak.dtype).min)[target]).exp()
    total = per_node.index_add(0, target, weight)
    weight = weight / (total + (total == 0)).index_select(0, target)
    if mask is not None:
        keep = 1 - mask.drop
        weight = weight * kept_heads(pattern, mask, score.shape[1]) / (keep + (keep == 0))
    return weight.to(score.dtype)


def kept_heads(pattern: Pattern, mask: Mask, heads: int) -> Tensor:
    """bool [E, heads], where the heads may be those of several samples."""
    samples = range(mask.first_sample, mask.first_sample + heads // mask.blocks)
    return torch.cat([kept_edges(pattern, mask._replace(first_sample=sample)) for sample in samples], 1)


def contiguous(*tensors: Tensor) -> list[Tensor]:
    return [tensor.contiguous() for tensor in tensors]


def empty_like(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors)


@operator(
    f"attend({_INPUTS}, {PATTERN_SCHEMA}, {MASK_SCHEMA}) -> (Tensor, Tensor, Tensor)",
    fake=lambda x, source_score, target_score, *_: (
        x.new_empty((target_score.shape[0], *x.shape[1:])),
        *empty_like(target_score, target_score),
    ),
)
def _attend_operator(
    x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    inputs = contiguous(x, source_score, target_score)
    return kernels_for(x).attend(unflatten_csr(False, *arguments), *inputs, slope, unflatten(*arguments[7:]))


@operator(
    f"attend_backward({_INPUTS}, {PATTERN_SCHEMA}, {MASK_SCHEMA}, {RESULTS_SCHEMA})"
    " -> (Tensor, Tensor, Tensor)",
    fake=lambda x, source_score, target_score, *_: empty_like(x, source_score, target_score),
)
def _attend_backward(
    x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    edges, mask = (
        (unflatten_csr(False, *arguments), unflatten_csr(True, *arguments)),
        unflatten(*arguments[7:-4]),
    )
    inputs, results = contiguous(x, source_score, target_score), contiguous(*arguments[-4:])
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
