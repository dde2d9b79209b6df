"""`attend_dynamic` and `attend_dynamic_backward` against the reference."""

import pytest
import torch
from hypothesis import strategies as st

from graphuq_kernels import reference, spec
from graphuq_kernels.reference.attend import _dynamic_scores, _mix, _scatter, _unmix
from graphuq_kernels.reference.draws import edge_ends
from graphuq_kernels.spec import PIECE_EDGES, Csr, compute_dtype

from . import inputs
from .inputs import DTYPES, EMPTY, HUBS, WIDTHS, cases, fuzz, make_csr, make_mask, random, transpose
from .rounding import FEW, assert_rounded, exact, row_roundings


def check_both_ways(backend, csr, source, target, att, slope, mask, edge_mask, grad):
    (row, column), flipped, depth = edge_ends(csr), transpose(csr, len(source)), att.shape[1]
    arguments = source, target, att, slope, mask, edge_mask
    raw, score = _dynamic_scores(csr, source, target, att, slope, edge_mask)
    steepest = max(1, abs(slope))
    # The absolute error of score − peak is the relative error of its exponential.
    score_budget = (depth + 3) * steepest * max((raw * att).abs().sum(2).flatten().tolist(), default=0)
    per_edge = FEW + 2 * score_budget

    out, peak, total = backend.attend_dynamic(csr, *arguments)
    expected_out, expected_peak, expected_total = exact(reference.attend_dynamic, csr, *arguments)
    roundings = row_roundings(csr) + per_edge
    assert_rounded(
        out, expected_out, source.dtype, roundings * exact(_mix, csr, source.abs(), score, mask)[0]
    )
    assert_rounded(peak, expected_peak, att.dtype, score_budget)
    assert_rounded(total, expected_total, att.dtype, roundings[:, 0] * expected_total)

    # With these signs, no term cancels another.
    sent, to_score = exact(_unmix, csr, source.abs(), score, mask, -out.abs(), peak, total, grad.abs())
    pull = steepest * to_score[:, :, None]
    magnitudes = (
        sent + _scatter(column, pull * att.abs(), source),
        _scatter(row, pull * att.abs(), target),
        (pull * (source.abs()[column].double() + target.abs()[row])).sum(0),
    )
    arguments = csr, flipped, *arguments, out, peak, total, grad
    for actual, expected, magnitude, like, sum_roundings in zip(
        backend.attend_dynamic_backward(*arguments),
        exact(reference.attend_dynamic_backward, *arguments),
        magnitudes,
        (source, target, att),
        (row_roundings(flipped), row_roundings(csr), min(len(row), PIECE_EDGES) + FEW),
        strict=True,
    ):
        assert_rounded(actual, expected, like.dtype, (depth + per_edge + sum_roundings) * magnitude)


def check(
    backend,
    degrees=inputs.SMALL,
    columns=9,
    samples=1,
    heads=2,
    width=5,
    dtype=torch.float32,
    slope=0.2,
    spread=1.0,
    flip=False,
    edge_drop=None,
    keep_loops=False,
    drop=0.5,
    **keys,
):
    csr, rows = make_csr(degrees, columns, dtype), len(degrees)  # with weights, which must play no part
    if flip:
        csr, rows, columns = transpose(csr, columns), columns, rows
    source, target, grad = (random(n, samples * heads, width, dtype=dtype) for n in (columns, rows, rows))
    target[::3] = -source[:1] if columns else 0  # edges from node 0 sit on the kink
    att = spread * random(samples * heads, width, dtype=compute_dtype(dtype)) / max(width, 1)
    mask = make_mask(drop, blocks=heads, rescale=True, **keys)
    edge_mask = make_mask(
        edge_drop, blocks=heads, keep_loops=keep_loops, **keys | {"seed": 3, "block_step": 0}
    )
    check_both_ways(backend, csr, source, target, att, slope, mask, edge_mask, grad)


@cases(
    {"heads": 4, "width": 8, "degrees": (40, 0, 35), "drop": 0.6, "edge_drop": 0.5, "keep_loops": True},
    {"heads": 1, "width": 129, "drop": None, "slope": -1.5, "dtype": torch.bfloat16},
    {"heads": 5, "width": 1, "dtype": torch.float64, "spread": 1000.0, "first_block": 5, "block_step": 4},
    {"samples": 2, "heads": 3, "width": 2, "edge_drop": 0.7, "drop": None, "dtype": torch.float16},
    {"width": 0},
    {"degrees": (PIECE_EDGES + 9,), "columns": 1, "drop": None},  # a hub both ways
)
def test_mixed_cases(backend, case):
    check(backend, **{"degrees": inputs.TINY, "columns": 4} | case)


def test_widths(swept):
    for width in WIDTHS:
        check(swept, degrees=(0, 1, 17, 40, 0), width=width)


def test_heads(swept):
    for heads, width in [(1, 7), (3, 1), (4, 16), (8, 8), (5, 2), (11, 2), (16, 5), (35, 3)]:
        check(swept, degrees=(0, 1, 17, 40, 0), heads=heads, width=width, edge_drop=0.3, keep_loops=True)


@cases(
    {"drop": 1.0},
    {"edge_drop": 1.0},
    {"edge_drop": 1.0, "keep_loops": True},
    {"edge_drop": 0.5, "share": spec.SHARE_PAIR, "spread": 1000.0},
    {"slope": 0.0},
    {"spread": 0.0},
)
def test_options(swept, case):
    check(swept, **case)


@pytest.mark.parametrize("degrees", EMPTY.values(), ids=EMPTY)
def test_empty_graphs(backend, degrees):
    check(backend, degrees, columns=0)


@pytest.mark.parametrize("flip", [False, True], ids=["target", "source"])
def test_hubs(swept, flip):
    for degrees in HUBS.values():
        check(swept, degrees, columns=12, flip=flip, edge_drop=0.3)


def test_pieces_that_keep_no_edge_do_not_count(backend):
    """Only loops are kept: the first hub has one in its second piece, and the second has none."""
    columns = torch.full((2 * PIECE_EDGES + 40,), 2, dtype=torch.int32)
    columns[PIECE_EDGES + 3] = 0
    csr = Csr(torch.tensor([0, PIECE_EDGES + 20, len(columns)]), columns, None)
    source, loops = torch.tensor([-2000.0, 0, 5]).view(3, 1, 1), make_mask(1.0, keep_loops=True)
    results = backend.attend_dynamic(csr, source, torch.zeros(2, 1, 1), torch.ones(1, 1), 0.5, None, loops)
    assert [result.flatten().tolist() for result in results] == [[-2000, 0], [-1000, 0], [1, 0]]


def test_random_cases(swept):
    options = {
        "samples": st.integers(1, 3),
        "heads": st.integers(1, 9),
        "width": st.integers(1, 40),
        "dtype": st.sampled_from(DTYPES),
        "slope": st.sampled_from([0.2, 0.0, -0.5, 1.0, 3.0]),
        "spread": st.sampled_from([1.0, 0.01, 30.0]),
        "drop": inputs.DROPS | st.none(),
        "edge_drop": inputs.DROPS | st.none(),
        "keep_loops": st.booleans(),
    }
    fuzz(swept, check, st.fixed_dictionaries(inputs.GRAPHS | inputs.KEYS | inputs.SHARING | options))


@pytest.mark.parametrize("flip", [False, True], ids=["target", "source"])
def test_thread_counts(threaded, flip):
    check(threaded, inputs.THREADED, columns=5000, width=2, edge_drop=0.2, flip=flip)


@pytest.mark.parametrize("score", [1000.0, -1000.0, 1e30])
def test_two_equal_scores_weigh_half_each(any_backend, score):
    csr = Csr(torch.tensor([0, 2]), torch.tensor([0, 1], dtype=torch.int32), None)
    arguments = torch.eye(2)[:, None], torch.zeros(1, 1, 2), torch.full((1, 2), score), 0.25, None, None
    results = any_backend.attend_dynamic(csr, *arguments)
    assert [result.flatten().tolist() for result in results[::2]] == [[0.5, 0.5], [2]]
    gradients = any_backend.attend_dynamic_backward(
        csr, transpose(csr, 2), *arguments, *results, torch.ones(1, 1, 2)
    )
    assert [gradient.unique().tolist() for gradient in gradients] == [[0.5], [0], [0]]


def test_a_nan_reaches_the_heads_that_score_it(any_backend):
    csr = Csr(torch.tensor([0, 2, 3]), torch.tensor([0, 1, 1], dtype=torch.int32), None)
    source = torch.ones(2, 2, 3)
    source[0, 1, 2] = torch.nan
    out, _, _ = any_backend.attend_dynamic(
        csr, source, torch.ones(2, 2, 3), torch.ones(2, 3), 0.2, None, None
    )
    assert out.isnan().sum(2).tolist() == [[0, 3], [0, 0]]
