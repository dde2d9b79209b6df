"""Tensors of more than 2³¹ elements, whose last rows no 32-bit offset reaches.

Such an input costs address space only, since most of it is never touched. Such an output costs 9 GB of
memory, so those tests wait for GRAPHUQ_LARGE_TESTS=1. Every value is a small integer or half of one, so the
results are exact.
"""

import numpy as np
import pytest
import torch

from graphuq_kernels import reference, spec
from graphuq_kernels.reference.draws import gates
from graphuq_kernels.spec import Csr

from .backends import LARGE_TESTS
from .inputs import make_mask

WIDTH, LAST = 256, 8
NODES = 2**31 // WIDTH + LAST
LAST_NODES = torch.arange(NODES - LAST, NODES)
large_output = pytest.mark.skipif(not LARGE_TESTS, reason="needs 9 GB: set GRAPHUQ_LARGE_TESTS=1")


def integers(*shape):
    return torch.randint(1, 9, shape).float()


def ending_in(tail, backend):
    """NODES rows, all untouched but for `tail`."""
    tensor = torch.empty(NODES, *tail.shape[1:], device=backend.device)
    tensor[-LAST:] = tail
    return tensor


def edges(rows, columns, num_rows):
    """One edge into each of the rising `rows`."""
    return Csr(torch.searchsorted(rows, torch.arange(num_rows + 1)), columns.int(), None)


def assert_same(actual, expected):
    assert torch.equal(actual, expected.to(actual.dtype))


def test_aggregation_reads_the_last_rows(backend):
    rows, tail, mask = torch.arange(LAST), integers(LAST, 1, WIDTH), make_mask()
    csr, x, gate = edges(rows, LAST_NODES, LAST), ending_in(tail, backend), gates(LAST_NODES, rows, mask)
    assert_same(backend.aggregate(csr, x, None), tail)
    assert_same(backend.aggregate(csr, x, mask), gate * tail)
    assert_same(backend.weight_gradient(csr, tail, x, mask), (gate * tail * tail).sum((1, 2)))
    flat = make_mask(temperature=2.0**60)  # every gate is ½
    assert_same(backend.relaxed_backward(csr, x, tail, flat)[0], tail / 2)


def test_the_mean_and_the_maximum_read_the_last_rows(backend):
    tail = integers(LAST, 1, WIDTH)
    csr, x = edges(torch.arange(LAST), LAST_NODES, LAST), ending_in(tail, backend)
    assert_same(backend.aggregate_mean(csr, x, None)[0], tail)
    assert_same(backend.aggregate_max(csr, x, None, True)[0], tail)
    assert_same(backend.max_backward(csr, tail, x, x, None), tail)


def test_attention_reads_the_last_rows(backend):
    tail, scores = integers(LAST, 2, WIDTH // 2), integers(LAST, 2)
    csr, x = edges(torch.arange(LAST), LAST_NODES, LAST), ending_in(tail, backend)
    out, peak, _ = backend.attend(csr, x, ending_in(scores, backend), scores, 0.2, None)
    assert_same(out, tail)
    assert_same(peak, 2 * scores)


@pytest.mark.parametrize("axis", [0, 1, 2], ids=["nodes", "samples", "columns"])
def test_strides_reach_past_32_bits(backend, axis):
    near, mask, strides = integers(3, 3, 3), make_mask(), [9, 3, 1]
    strides[axis] = 2**30 + 32  # which fits 32 bits, while twice it does not
    far = torch.empty_strided(near.shape, strides, device=backend.device).copy_(near)
    csr, sums = edges(torch.arange(3), torch.arange(3), 3), torch.zeros(3, 3 + spec.NUM_MEASURES).double()
    assert_same(backend.aggregate(csr, far, mask), reference.aggregate(csr, near, mask))
    assert_same(
        backend.weight_gradient(csr, far, far, mask), reference.weight_gradient(csr, near, near, mask)
    )
    assert_same(backend.dropout(far, mask, far), reference.dropout(near, mask, near))
    for kernel, other in (("dropout_linear", near[0]), ("dropout_linear_gradient", near)):
        expected = getattr(reference, kernel)(near, other, mask, True, None)
        assert_same(getattr(backend, kernel)(far, other, mask, True, None), expected)
    assert_same(*(backend.accumulate_uncertainty(sums, scores, False) for scores in (far, near)))


@large_output
def test_aggregation_writes_the_last_rows(compiled):
    columns, x, mask = torch.arange(LAST), integers(LAST, 1, WIDTH), make_mask()
    out = compiled.aggregate(edges(LAST_NODES, columns, NODES), x, mask)
    assert_same(out[-LAST:], gates(columns, LAST_NODES, mask) * x)
    assert not out[:-LAST].any()


@large_output
def test_the_mean_and_the_maximum_write_the_last_rows(compiled):
    csr, x = edges(LAST_NODES, torch.arange(LAST), NODES), integers(LAST, 1, WIDTH)
    assert_same(compiled.aggregate_mean(csr, x, None)[0][-LAST:], x)
    assert_same(compiled.aggregate_max(csr, x, None, False)[0][-LAST:], x)
    assert_same(compiled.max_backward(csr, ending_in(x, compiled), x, x, None)[-LAST:], x)


@large_output
def test_dynamic_attention_reads_the_last_rows(compiled):
    """On a CPU it interleaves a copy of its input, which is as large."""
    tail, att = integers(LAST, 2, WIDTH // 2), torch.zeros(2, WIDTH // 2)
    csr, source = edges(torch.arange(LAST), LAST_NODES, LAST), ending_in(tail, compiled)
    assert_same(compiled.attend_dynamic(csr, source, tail, att, 0.2, None, None)[0], tail)


@large_output
def test_attention_writes_the_last_rows(compiled):
    csr, x = edges(LAST_NODES, torch.arange(LAST), NODES), integers(LAST, 1, WIDTH)
    out, _, _ = compiled.attend(csr, x, torch.zeros(LAST, 1), torch.zeros(NODES, 1), 0.2, None)
    assert_same(out[-LAST:], x)
    assert not out[:-LAST].any()


@large_output
def test_attentions_gradient_writes_the_last_rows(compiled):
    rows, (tail, grad) = torch.arange(LAST), integers(2, LAST, 1, WIDTH)
    graph = edges(rows, LAST_NODES, LAST), edges(LAST_NODES, rows, NODES)
    forward = ending_in(tail, compiled), torch.zeros(NODES, 1), torch.zeros(LAST, 1), 0.2, None
    to_x, _, _ = compiled.attend_backward(*graph, *forward, *compiled.attend(graph[0], *forward), grad)
    assert_same(to_x[-LAST:], grad)
    assert not to_x[:-LAST].any()


@large_output
def test_dropout_writes_the_last_rows(compiled):
    x, mask = integers(1, 1, WIDTH), make_mask()
    node, feature = torch.cartesian_prod(LAST_NODES, torch.arange(WIDTH)).T
    out = compiled.dropout(x.expand(NODES, 1, WIDTH), mask, None)
    assert_same(out[-LAST:], gates(feature, node, mask).view(LAST, 1, WIDTH) * x)


@large_output
def test_edge_mask_writes_the_last_rows(compiled):
    nodes, mask = torch.arange(NODES, dtype=torch.int32), make_mask(blocks=WIDTH)
    expected = reference.edge_mask(LAST_NODES, LAST_NODES, mask)
    assert_same(compiled.edge_mask(nodes, nodes, mask)[-LAST:], expected)


@large_output
def test_aggregation_walks_past_2_to_the_31_edges(compiled):
    rows, mask = 2**11 + 1, make_mask()
    columns = torch.from_numpy(np.zeros(rows * 2**20, np.int32))  # zeros that are only read take no memory
    columns[-LAST:] = torch.arange(1, LAST + 1)
    x = torch.cat([torch.ones(1, 1, 1), integers(LAST, 1, 1)])
    out = compiled.aggregate(Csr(torch.arange(rows + 1) * 2**20, columns, None), x, mask)[:, 0, 0]
    from_first = gates(torch.zeros(rows), torch.arange(rows), mask).flatten()
    tail = gates(torch.arange(1, LAST + 1), torch.full((LAST,), rows - 1), mask) * x[1:]
    assert_same(out[:-1], from_first[:-1] * 2**20)
    assert_same(out[-1], from_first[-1] * (2**20 - LAST) + tail.sum())
