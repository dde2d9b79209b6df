import pytest
import torch
from torch.autograd import gradcheck
from torch.testing import assert_close

from graphuq import Graph, ops
from graphuq.core.keys import as_key
from graphuq.graph.pattern import Pattern
from graphuq.ops.dynamic_attention import dynamic_attention_weights, masked_dynamic_attention

from . import plain
from .plain import NODES, assert_same_function, messy_edges, randn, strided

TARGETS = 7


def bipartite(device="cpu"):
    """The edges and their pattern. The last target has none."""
    edges = messy_edges(device)
    edges[1] %= TARGETS - 1
    return edges, Pattern(*edges.int(), NODES, TARGETS, int((edges[0] == edges[1]).sum()))


def inputs(heads=3, **options):
    return randn(NODES, heads, 2, **options), randn(TARGETS, heads, 2, **options), randn(heads, 2, **options)


def masks(device, first_sample=0, drop=0.4, edge_drop=0.5):
    coefficients, edges = (as_key(seed, device)._replace(first_sample=first_sample) for seed in (1, 2))
    return (
        coefficients.mask(drop, blocks=3, rescale=True) if drop else None,
        edges.mask(edge_drop, blocks=3, keep_loops=True) if edge_drop else None,
    )


@pytest.mark.parametrize(
    ("drop", "edge_drop", "slope"), [(0, 0, 0.2), (0.4, 0, 0), (0, 1, 0.2), (0.4, 0.6, -1.5)]
)
def test_it_is_a_softmax_over_the_kept_edges(drop, edge_drop, slope, device):
    (edges, pattern), tensors = bipartite(device), inputs(device=device)
    gates = ops.edge_mask(edges, drop=drop, blocks=3, seed=1).double() / (1 - drop)
    kept = ops.edge_mask(edges, drop=edge_drop, seed=2) | (edges[0] == edges[1])[:, None]
    expected = plain.attend_dynamic(edges, *tensors, gates, kept, slope)
    arguments = pattern, *map(strided, tensors), slope, *masks(device, 0, drop, edge_drop)
    assert_same_function(masked_dynamic_attention(*arguments), expected, tensors)
    messages = dynamic_attention_weights(*arguments)[:, :, None] * tensors[0][edges[0]]
    assert_same_function(torch.zeros_like(expected).index_add(0, edges[1], messages), expected, tensors)


@pytest.mark.parametrize("function", [masked_dynamic_attention, dynamic_attention_weights])
def test_further_samples_are_further_heads(function, device):
    (_, pattern), tensors = bipartite(device), inputs(device=device)
    apart = [function(pattern, *tensors, 0.2, *masks(device, sample)) for sample in (4, 5)]
    together = function(pattern, *(torch.cat([x, x], -2) for x in tensors), 0.2, *masks(device, 4))
    assert_same_function(together, torch.cat(apart, 1), tensors)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_the_result_has_the_sources_dtype_even_under_autocast(dtype, device):
    (_, pattern), tensors = bipartite(device), inputs(device=device, dtype=dtype)
    with torch.autocast(device.type, torch.bfloat16):
        out = masked_dynamic_attention(pattern, *tensors, 0.2, None)
    expected = masked_dynamic_attention(pattern, *(x.double() for x in tensors), 0.2, None).to(dtype)
    rounding = 8 * torch.finfo(dtype).eps  # backward reads the rounded result
    assert_same_function(out, expected, tensors, atol=rounding, rtol=rounding)


@pytest.mark.parametrize("needed", range(3))
def test_gradcheck(needed, device):
    (_, pattern), given = bipartite(device), masks(device)
    tensors = [tensor.requires_grad_(i == needed) for i, tensor in enumerate(inputs(device=device))]
    assert gradcheck(lambda *x: masked_dynamic_attention(pattern, *x, 0.2, *given), tensors, fast_mode=True)


def test_no_edges_give_zeros(device):
    pattern = Graph(torch.zeros(2, 0, dtype=torch.long, device=device), NODES).adjacency.pattern
    x, _, att = inputs(device=device)
    assert_same_function(masked_dynamic_attention(pattern, x, x, att, 0.2, None), 0 * x * att, (x, att))
    assert_close(dynamic_attention_weights(pattern, x, x, att, 0.2, *masks(device)), x.new_empty(0, 3))


def test_what_would_be_wrong_is_refused():
    (_, pattern), (source, target, att), key = bipartite(), inputs(), as_key(1, torch.device("cpu"))
    for arguments, message in [
        (
            (target, target, att, 0.2, None),
            r"source features \[12, heads, features\] on cpu, not \[7, 3, 2\]",
        ),
        ((source, source, att, 0.2, None), r"target features \[7, heads, features\]"),
        ((source, target, att[:2], 0.2, None), r"with att \[2, 2\]"),
        ((source, target, att, 0.2, key.mask(0.5, blocks=2)), "3 heads are not whole samples of 2"),
        ((source, target, att, 0.2, None, key.mask(0.5, 0.67)), "hard masks"),
        ((source, target, att, 0.2, key.mask(0.5, blocks=3), key.mask(0.5)), "a block for each head"),
    ]:
        with pytest.raises(ValueError, match=message):
            masked_dynamic_attention(pattern, *arguments)
    out = masked_dynamic_attention(pattern, source, target, att, 0.2, None)
    with pytest.raises(NotImplementedError, match="no second derivative of attention"):
        torch.autograd.grad(out.sum(), att, create_graph=True)
