"""GATv2's attention, from "How Attentive are Graph Attention Networks?", in one kernel."""

from typing import Any

import torch
from torch import Tensor

from graphuq_kernels.spec import Mask, compute_dtype

from ..core.dispatch import differentiable, kernels_for, may_go_back, operator, refuse_second_order
from ..graph.pattern import Pattern
from ..graph.shards import ShardPattern
from .attention import RESULTS_SCHEMA, contiguous, edge_softmax, empty_like, kept_heads
from .masks import MASK_SCHEMA, flatten, unflatten
from .sharded import DYNAMIC, sharded_attention
from .walks import PATTERN_SCHEMA, flatten_pattern, unflatten_csr

_EDGE_MASK_SCHEMA = ", ".join(field.replace(" ", " edge_") for field in MASK_SCHEMA.split(", "))
_MASKS = f"{MASK_SCHEMA}, {_EDGE_MASK_SCHEMA}"
_INPUTS = f"Tensor source, Tensor target, Tensor att, float slope, {PATTERN_SCHEMA}, {_MASKS}"


def masked_dynamic_attention(
    pattern: Pattern,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    negative_slope: float,
    mask: Mask | None,
    edge_mask: Mask | None = None,
) -> Tensor:
    """out[t, h] = Σ softmaxₛ(⟨att[h], leaky_relu(source[s, h] + target[t, h])⟩) · gate · source[s, h].

    It is differentiable in all three tensors, and stores nothing per edge. The H heads may be those of
    several samples side by side, so in both masks `blocks` is the number of heads in one sample.

    Args:
        source: [sources, H, D], which is both scored and sent: PyG's x_l.
        target: [targets, H, D]: PyG's x_r.
        att: [H, D].
        mask: dropout on the coefficients, after the softmax. Each head draws for itself.
        edge_mask: drops edges before the softmax, so the kept ones' coefficients sum to 1, and a node that
            keeps none gets zeros. Its `blocks` only tells the samples apart: an edge draws once for all of a
            sample's heads, as in `aggregate` with one block. It may keep loops, and is never rescaled.
    """
    _check(pattern, source, target, att, mask, edge_mask)
    inputs = source, target.to(source.dtype), att.to(compute_dtype(source.dtype))
    if isinstance(pattern, ShardPattern):
        return sharded_attention(DYNAMIC, pattern, inputs, negative_slope, mask, _for_all_heads(edge_mask))
    edges = flatten_pattern(pattern, may_go_back(*inputs))
    return _attend(*inputs, negative_slope, *edges, *flatten(mask), *flatten(_for_all_heads(edge_mask)))[0]


def dynamic_attention_weights(
    pattern: Pattern,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    negative_slope: float,
    mask: Mask | None,
    edge_mask: Mask | None = None,
) -> Tensor:
    """The coefficients that `masked_dynamic_attention` applies, [E, H], for those who ask to see them.

    Unlike the kernel, this builds a tensor of edges × features.
    """
    _check(pattern, source, target, att, mask, edge_mask)
    dtype = compute_dtype(source.dtype)
    raw = source.to(dtype).index_select(0, pattern.source) + target.to(dtype).index_select(0, pattern.target)
    score = (torch.nn.functional.leaky_relu(raw, negative_slope) * att.to(dtype)).sum(-1)
    if (shared := _for_all_heads(edge_mask)) is not None:
        score = torch.where(kept_heads(pattern, shared, len(att)), score, -torch.inf)
    return edge_softmax(pattern, score, mask).to(source.dtype)


def _for_all_heads(edge_mask: Mask | None) -> Mask | None:
    return None if edge_mask is None else edge_mask._replace(block_step=0, rescale=False)


def _check(pattern: Pattern, source: Tensor, target: Tensor, att: Tensor, *masks: Mask | None) -> None:
    for name, x, rows in (("source", source, pattern.num_sources), ("target", target, pattern.num_targets)):
        if att.dim() != 2 or x.shape != (rows, *att.shape) or not x.device == att.device == pattern.device:
            raise ValueError(
                f"with att {list(att.shape)} on {att.device}, attention needs {name} features "
                f"[{rows}, heads, features] on {pattern.device}, not {list(x.shape)} on {x.device}"
            )
    given = [mask for mask in masks if mask is not None]
    for mask in given:
        if mask.temperature > 0 or (isinstance(mask.drop, Tensor) and mask.drop.dim()):
            raise ValueError(
                "attention takes hard masks with one rate, not relaxed ones or a rate per sample"
            )
        if att.shape[0] % mask.blocks:
            raise ValueError(f"{att.shape[0]} heads are not whole samples of {mask.blocks}")
        if mask.blocks != given[0].blocks:
            raise ValueError("both masks must have a block for each head of one sample")


def _masks(*arguments: Any) -> tuple[Mask | None, Mask | None]:
    return unflatten(*arguments[7:13]), unflatten(*arguments[13:19])


@operator(
    f"attend_dynamic({_INPUTS}) -> (Tensor, Tensor, Tensor)",
    fake=lambda source, target, att, *_: (
        *empty_like(target),
        *(att.new_empty(target.shape[:2]) for _ in range(2)),
    ),
)
def _attend_operator(
    source: Tensor, target: Tensor, att: Tensor, slope: float, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    csr, inputs = unflatten_csr(False, *arguments), contiguous(source, target, att)
    return kernels_for(source).attend_dynamic(csr, *inputs, slope, *_masks(*arguments))


@operator(
    f"attend_dynamic_backward({_INPUTS}, {RESULTS_SCHEMA}) -> (Tensor, Tensor, Tensor)",
    fake=lambda source, target, att, *_: empty_like(source, target, att),
)
def _attend_backward(
    source: Tensor, target: Tensor, att: Tensor, slope: float, *arguments: Any
) -> tuple[Tensor, Tensor, Tensor]:
    edges = unflatten_csr(False, *arguments), unflatten_csr(True, *arguments)
    inputs, results = contiguous(source, target, att), contiguous(*arguments[-4:])
    return kernels_for(source).attend_dynamic_backward(*edges, *inputs, slope, *_masks(*arguments), *results)


def _setup(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor, Tensor]) -> None:
    ctx.slope, ctx.hints, ctx.constants = inputs[3], inputs[8:11], (inputs[14:17], inputs[20:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*inputs[:3], *inputs[4:8], *inputs[11:14], *inputs[17:20], *output)


def _backward(ctx: Any, grad: Tensor | None, *_: None) -> tuple[Tensor | None, ...]:
    refuse_second_order("attention")
    if grad is None:
        return (None,) * 23
    saved = ctx.saved_tensors
    masks = *saved[7:10], *ctx.constants[0], *saved[10:13], *ctx.constants[1]
    gradients = _attend_backward(*saved[:3], ctx.slope, *saved[3:7], *ctx.hints, *masks, *saved[13:], grad)
    return *gradients, *[None] * 20


_attend = differentiable(_attend_operator, _setup, _backward)
