"""`aggregate_mean`, `aggregate_max` and `max_backward` against the reference."""

from functools import partial

import pytest
import torch
from hypothesis import strategies as st

from graphuq_kernels import reference, spec
from graphuq_kernels.spec import PIECE_EDGES, Csr

from . import inputs
from .inputs import DTYPES, EMPTY, HUBS, LAYOUTS, WIDTHS, cases, fuzz, lay_out, make_csr, make_mask, random
from .rounding import FEW, assert_rounded, exact, row_roundings

assert_same = partial(torch.testing.assert_close, rtol=0, atol=0, equal_nan=True)


def check_mean(backend, csr, x, mask):
    out, counts = backend.aggregate_mean(csr, x, mask)
    expected, expected_counts = exact(reference.aggregate_mean, csr, x, mask)
    weights = None if csr.weights is None else csr.weights.abs()
    magnitude, _ = exact(reference.aggregate_mean, csr._replace(weights=weights), x.abs(), mask)
    assert_rounded(out, expected, x.dtype, (row_roundings(csr) + FEW) * magnitude)
    assert_same(counts, expected_counts.to(spec.compute_dtype(x.dtype)))


def check_max(backend, csr, x, mask, count_ties=True):
    arguments = csr, x, mask, count_ties
    assert_same(backend.aggregate_max(*arguments), reference.aggregate_max(*arguments))


def check_max_backward(backend, csr, x, out, share, mask):
    expected, magnitude = (exact(reference.max_backward, csr, x, out, s, mask) for s in (share, share.abs()))
    actual = backend.max_backward(csr, x, out, share, mask)
    assert_rounded(actual, expected, x.dtype, row_roundings(csr) * magnitude)


def check(
    backend,
    degrees=inputs.SMALL,
    columns=9,
    samples=1,
    width=20,
    dtype=torch.float32,
    layout="contiguous",
    weighted=True,
    count_ties=True,
    **mask,
):
    def coarse(nodes):  # halves, so that many tie, and mostly negative ones, so that a stray 0 would win
        return lay_out((2 * random(nodes, samples, width, dtype=dtype)).round() / 2 - 1, layout)

    csr, mask = make_csr(degrees, columns, dtype if weighted else None), make_mask(**mask)
    x, share = (lay_out(random(columns, samples, width, dtype=dtype), layout) for _ in range(2))
    check_mean(backend, csr, x, mask)
    check_max(backend, csr, coarse(columns), mask, count_ties)
    check_max_backward(backend, csr, coarse(len(degrees)), coarse(columns), share, mask)


@cases(
    {"drop": None, "width": 0},
    {"drop": None, "width": 129, "dtype": torch.float64, "count_ties": False},
    {"width": 64, "degrees": (70, 0, 33), "keep_loops": True, "weighted": False, "dtype": torch.bfloat16},
    {
        "width": 7,
        "blocks": 3,
        "samples": 3,
        "first_sample": 2**31 + 5,
        "layout": "padded",
        "transposed": True,
    },
    {"width": 3, "blocks": 8, "drop": (0.1, 1.0), "samples": 2, "layout": "shared", "dtype": torch.float16},
    {"width": 5, "drop": None, "samples": 2, "degrees": (3, PIECE_EDGES + 9), "count_ties": False},
)
def test_mixed_cases(backend, case):
    check(backend, **{"degrees": inputs.TINY} | case)


@pytest.mark.parametrize("drop", [None, 0.4])
def test_widths(swept, drop):
    for width in WIDTHS:
        check(swept, width=width, drop=drop, count_ties=width % 2 == 1)


@pytest.mark.parametrize("degrees", EMPTY.values(), ids=EMPTY)
def test_empty_graphs(backend, degrees):
    check(backend, degrees, columns=0)


@pytest.mark.parametrize("degrees", HUBS.values(), ids=HUBS)
def test_hubs(swept, degrees):
    check(swept, degrees, columns=100, samples=2, width=5, blocks=2)
    check(swept, degrees, columns=100, width=17, drop=None, count_ties=False)


def test_pieces_that_keep_no_edge_do_not_count(backend):
    """Only loops are kept: the first hub has one in its second piece, and the second has none."""
    columns = torch.full((2 * PIECE_EDGES + 40,), 2, dtype=torch.int32)
    columns[PIECE_EDGES + 3] = 0
    csr = Csr(torch.tensor([0, PIECE_EDGES + 20, len(columns)]), columns, None)
    x, mask = torch.tensor([-3.0, 0, 5]).view(3, 1, 1), make_mask(1.0, keep_loops=True)
    for results in (backend.aggregate_mean(csr, x, mask), backend.aggregate_max(csr, x, mask, True)):
        assert [result.flatten().tolist() for result in results] == [[-3, 0], [1, 0]]


def test_random_cases(swept):
    options = {
        "samples": st.integers(1, 3),
        "width": st.integers(1, 140),
        "dtype": st.sampled_from(DTYPES),
        "layout": st.sampled_from(LAYOUTS),
        "blocks": st.integers(1, 9),
        "drop": inputs.DROPS | st.none(),
    } | dict.fromkeys(("weighted", "count_ties", "keep_loops", "transposed"), st.booleans())
    common = inputs.GRAPHS | inputs.KEYS | inputs.CLOCKS | inputs.SHARING
    fuzz(swept, check, st.fixed_dictionaries(common | options))


def test_thread_counts(threaded):
    check(threaded, inputs.THREADED, columns=5000, width=6, blocks=2, keep_loops=True)


def test_a_wide_input_that_is_read_in_slabs(threaded):
    """It is too large for the reference, but its columns are three, many times over."""
    csr, few, mask = make_csr((1500, 0, *[40] * 1000), 2500), random(2500, 1, 3).round(), make_mask()
    expected = [result.repeat(1, 1, 567) for result in reference.aggregate_max(csr, few, mask, True)]
    assert_same(list(threaded.aggregate_max(csr, few.repeat(1, 1, 567), mask, True)), expected)


def test_a_million_edges_keep_their_accuracy(threaded):
    check_mean(threaded, make_csr(inputs.MILLION_EDGE_HUB, 5000), torch.full((5000, 1, 1), 0.1), None)


@pytest.mark.parametrize("repeats", [1, PIECE_EDGES // 2], ids=["short", "hub"])
def test_a_maximum_of_what_is_not_finite(any_backend, repeats):
    nan, inf = torch.nan, torch.inf
    x = torch.tensor([[nan, 1, 1, -inf, inf], [1, nan, 1, -inf, 1], [2, 2, nan, -inf, inf]])[:, None]
    columns = torch.arange(3, dtype=torch.int32).repeat_interleave(repeats)
    csr, expected = (
        Csr(torch.tensor([0, len(columns)]), columns, None),
        torch.tensor([nan, nan, nan, -inf, inf]),
    )
    out, ties = any_backend.aggregate_max(csr, x, None, True)
    assert_same((out[0, 0], ties[0, 0]), (expected, repeats * torch.tensor([nan, nan, nan, 3, 2])))
    assert_same(any_backend.aggregate_max(csr, x, None, False)[0][0, 0], expected)


def test_a_dropped_nan_contributes_nothing(any_backend):
    csr = Csr(torch.tensor([0, 2]), torch.tensor([1, 0], dtype=torch.int32), None)
    x, mask = torch.tensor([-2, torch.nan]).view(2, 1, 1), make_mask(1.0, keep_loops=True)
    assert any_backend.aggregate_mean(csr, x, mask)[0] == -2
    assert any_backend.aggregate_max(csr, x, mask, True) == (-2, 1)
    assert any_backend.max_backward(csr, x[:1], x, x, mask) == -2
