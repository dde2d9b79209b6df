"""`attend` and `attend_backward` against the reference."""

import pytest
import torch
from hypothesis import strategies as st

from graphuq_kernels import reference, spec
from graphuq_kernels.spec import Csr, compute_dtype

from . import inputs
from .inputs import DTYPES, EMPTY, HUBS, WIDTHS, cases, fuzz, make_csr, make_mask, random, transpose
from .rounding import FEW, assert_rounded, exact, row_roundings


def largest_score(source_score, target_score, slope):
    bound = sum(score.abs().max().item() for score in (source_score, target_score) if score.numel())
    return bound * max(1, abs(slope))


def softmax_roundings(*scores_and_slope):
    """The absolute error of score − peak is the relative error of its exponential."""
    return FEW + 4 * largest_score(*scores_and_slope)


def check_forward(backend, csr, x, source_score, target_score, slope, mask):
    scoring = (source_score, target_score, slope)
    out, peak, total = backend.attend(csr, x, *scoring, mask)
    expected_out, expected_peak, expected_total = exact(reference.attend, csr, x, *scoring, mask)
    magnitude, _, _ = exact(reference.attend, csr, x.abs(), *scoring, mask)
    roundings = row_roundings(csr) + softmax_roundings(*scoring)
    assert_rounded(out, expected_out, x.dtype, roundings * magnitude)
    assert_rounded(peak, expected_peak, source_score.dtype, 2 * expected_peak.abs())
    assert_rounded(total, expected_total, source_score.dtype, roundings[:, 0] * expected_total)
    return out, peak, total


def check_both_ways(backend, csr, x, source_score, target_score, slope, mask, grad):
    scoring, flipped = (source_score, target_score, slope), transpose(csr, len(x))
    out, *statistics = check_forward(backend, csr, x, *scoring, mask)
    arguments = (csr, flipped, x, *scoring, mask, out, *statistics, grad)
    # With these signs and a slope ≥ 0, no term cancels another.
    magnitudes = exact(
        reference.attend_backward, csr, flipped, x.abs(), *scoring, mask, -out.abs(), *statistics, grad.abs()
    )
    per_edge = x.shape[-1] + softmax_roundings(*scoring)
    for actual, expected, magnitude, like, sum_roundings in zip(
        backend.attend_backward(*arguments),
        exact(reference.attend_backward, *arguments),
        magnitudes,
        (x, source_score, target_score),
        (row_roundings(flipped), row_roundings(flipped)[:, 0], row_roundings(csr)[:, 0]),
        strict=True,
    ):
        assert_rounded(actual, expected, like.dtype, (per_edge + sum_roundings) * magnitude)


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
    rescale=True,
    **mask,
):
    csr, rows = make_csr(degrees, columns, dtype), len(degrees)  # with weights, which must play no part
    if flip:
        csr, rows, columns = transpose(csr, columns), columns, rows
    x, grad = (random(nodes, samples * heads, width, dtype=dtype) for nodes in (columns, rows))
    scores = (
        spread * random(nodes, samples * heads, dtype=compute_dtype(dtype)) for nodes in (columns, rows)
    )
    check_both_ways(backend, csr, x, *scores, slope, make_mask(blocks=heads, rescale=rescale, **mask), grad)


@cases(
    {"heads": 8, "width": 8, "degrees": (40, 0, 35), "drop": 0.6},
    {"heads": 1, "width": 129, "drop": None, "slope": 1.5},
    {"heads": 17, "width": 1, "dtype": torch.float64, "first_block": 5, "block_step": 4},
    {"dtype": torch.float16, "spread": 1000.0, "share": spec.SHARE_PAIR, "rescale": False},
    {"dtype": torch.bfloat16, "spread": 0.0, "share": spec.SHARE_SOURCE, "antithetic": True},
    {"samples": 7, "heads": 3, "width": 2, "first_sample": 2**31 - 2},
    {"samples": 3, "heads": 1, "width": 3, "degrees": (3, spec.PIECE_EDGES + 9)},
    {"drop": 1.0},
    {"width": 0},
    {"degrees": (3, spec.PIECE_EDGES + 9), "spread": 5.0, "drop": None},
    {"degrees": (3, spec.PIECE_EDGES + 9), "flip": True, "drop": None},
)
def test_mixed_cases(backend, case):
    check(backend, **{"degrees": inputs.TINY, "columns": 4} | case)


@pytest.mark.parametrize("width", WIDTHS)
def test_widths(swept, width):
    check(swept, degrees=(0, 1, 17, 40, 0), width=width)


@pytest.mark.parametrize("drop", [None, 0.6])
@cases(
    *(
        {"heads": heads, "width": width}
        for heads, width in [(1, 7), (3, 1), (8, 8), (4, 16), (5, 2), (11, 2), (17, 3)]
    )
)
def test_heads(swept, case, drop):
    check(swept, degrees=(0, 1, 17, 40, 0), drop=drop, **case)


@cases(
    *({"dtype": dtype} for dtype in DTYPES[1:]),
    {"drop": 0.0},
    {"drop": 1.0},
    {"rescale": False},
    {"seed": -(2**63), "stream": 2**63 - 1, "first_sample": 2**31 + 5},
    {"first_block": 5, "block_step": 4, "antithetic": True},
    {"share": spec.SHARE_PAIR},
    {"share": spec.SHARE_SOURCE},
    {"slope": 0.0},
    {"slope": 1.5},
    {"spread": 0.0},  # every score sits on the kink
    {"spread": 1000.0},
    {"spread": 1000.0, "dtype": torch.float64},
)
def test_options(swept, case):
    check(swept, **case)


def test_a_negative_slope_can_make_the_lowest_raw_score_the_peak(backend):
    check_forward(backend, make_csr((3, 20), 9), random(9, 2, 5), 50 * random(9, 2), random(2, 2), -2.0, None)


@pytest.mark.parametrize("degrees", EMPTY.values(), ids=EMPTY)
@pytest.mark.parametrize("columns", [0, 3])
def test_empty_graphs(backend, degrees, columns):
    check(backend, degrees, columns)


@pytest.mark.parametrize("flip", [False, True], ids=["target", "source"])
@pytest.mark.parametrize("degrees", HUBS.values(), ids=HUBS)
def test_hubs(swept, degrees, flip):
    check(swept, degrees, columns=12, flip=flip)


@pytest.mark.parametrize("direction", [1, -1], ids=["rising", "falling"])
def test_pieces_with_far_apart_peaks_merge(swept, direction):
    csr = make_csr(HUBS["hub_is_last"], 12)
    csr.columns[2:] = csr.columns[2:].sort().values
    source_score = direction * torch.arange(12.0)[:, None] * torch.tensor([0.3, 100.0])
    check_forward(swept, csr, random(12, 2, 5), source_score, random(3, 2), 0.2, None)


def test_random_cases(backend):
    options = {
        "samples": st.integers(1, 3),
        "heads": st.integers(1, 9),
        "width": st.integers(1, 40),
        "dtype": st.sampled_from(DTYPES),
        "slope": st.sampled_from([0.2, 0.0, 0.01, 1.0]),
        "spread": st.sampled_from([1.0, 0.01, 30.0]),
        "drop": inputs.DROPS | st.none(),
        "rescale": st.booleans(),
    }
    fuzz(backend, check, st.fixed_dictionaries(inputs.GRAPHS | inputs.KEYS | inputs.SHARING | options))


@cases({"heads": 3, "width": 4, "flip": True}, {"heads": 2, "width": 8, "drop": None})
def test_thread_counts(threaded, case):
    check(threaded, inputs.THREADED, columns=5000, **case)


@pytest.mark.parametrize("flip", [False, True], ids=["target", "source"])
@pytest.mark.slow
def test_a_million_edges_keep_their_accuracy(threaded, flip):
    # Equal terms round the same way each time, so a running float32 sum of them is about 1% off.
    csr, rows, columns = make_csr(inputs.MILLION_EDGE_HUB, 5000), 3, 5000
    if flip:
        csr, rows, columns = transpose(csr, columns), columns, rows
    source_score = torch.zeros(columns, 1).index_fill(0, torch.tensor(0), 0.4)
    x, grad = torch.full((columns, 1, 1), 0.1), torch.full((rows, 1, 1), 0.7)
    check_both_ways(threaded, csr, x, source_score, torch.ones(rows, 1), 0.2, None, grad)


@pytest.mark.parametrize("score", [1000.0, -1000.0, 1e30])
def test_two_equal_scores_weigh_half_each(any_backend, score):
    csr = Csr(torch.tensor([0, 2]), torch.tensor([0, 1], dtype=torch.int32), None)
    scores = torch.full((2, 1), score), torch.zeros(1, 1)
    out, peak, total = any_backend.attend(csr, torch.eye(2)[:, None], *scores, 0.25, None)
    assert out.flatten().tolist() == [0.5, 0.5]
    assert (peak, total) == (max(score, score / 4), 2)
