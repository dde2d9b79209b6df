"""`aggregate`, `weight_gradient` and `relaxed_backward` against the reference."""

import pytest
import torch
from hypothesis import strategies as st

from graphuq_kernels import reference, spec
from graphuq_kernels.reference.draws import keep_logit
from graphuq_kernels.spec import Csr, compute_dtype

from . import inputs
from .inputs import DTYPES, EMPTY, HUBS, LAYOUTS, WIDTHS, cases, fuzz, lay_out, make_csr, make_mask, random
from .rounding import assert_rounded, exact, gate_roundings, row_roundings

KINDS = {
    "unmasked": {"drop": None},
    "hard": {"drop": 0.4, "rescale": True},
    "relaxed": {"drop": 0.3, "temperature": 0.67},
}
each_kind = pytest.mark.parametrize("kind", KINDS.values(), ids=KINDS)


def row_magnitudes(csr, x, mask):
    weights = None if csr.weights is None else csr.weights.abs()
    return exact(reference.aggregate, csr._replace(weights=weights), x.abs(), mask)


def check_forward(backend, csr, x, mask):
    budget = (row_roundings(csr) + gate_roundings(mask)) * row_magnitudes(csr, x, mask)
    assert_rounded(backend.aggregate(csr, x, mask), exact(reference.aggregate, csr, x, mask), x.dtype, budget)


def check_weight_gradient(backend, csr, grad, x, mask):
    expected = exact(reference.weight_gradient, csr, grad, x, mask)
    magnitude = exact(reference.weight_gradient, csr, grad.abs(), x.abs(), mask)
    budget = (x.shape[1:].numel() + gate_roundings(mask)) * magnitude
    assert_rounded(backend.weight_gradient(csr, grad, x, mask), expected, compute_dtype(x.dtype), budget)


def check_relaxed_backward(backend, csr, grad, x, mask):
    to_x, to_drop = backend.relaxed_backward(csr, grad, x, mask)
    expected_x, expected_drop = exact(reference.relaxed_backward, csr, grad, x, mask)
    roundings, magnitude = row_roundings(csr) + gate_roundings(mask), row_magnitudes(csr, grad, mask)
    assert_rounded(to_x, expected_x, grad.dtype, roundings * magnitude)
    # 1 − gate is good to an eps of 1, so a slope is good to an eps of gate / temperature.
    budget = ((roundings + x.shape[1:].numel()) * magnitude * x.abs()).sum() / mask.temperature
    budget *= 2 + 2 * keep_logit(mask).cosh().squeeze()  # from the logit to the rate
    assert_rounded(to_drop, expected_drop, torch.float64, budget, arithmetic=x.dtype)


def check(
    backend,
    degrees=inputs.SMALL,
    columns=9,
    samples=1,
    width=20,
    dtype=torch.float32,
    layout="contiguous",
    weighted=True,
    **mask,
):
    csr, mask = make_csr(degrees, columns, dtype if weighted else None), make_mask(**mask)
    per_row, per_column = (
        lay_out(random(nodes, samples, width, dtype=dtype), layout) for nodes in (len(degrees), columns)
    )
    check_forward(backend, csr, per_column, mask)
    check_weight_gradient(backend, csr, per_row, per_column, mask)
    if mask is not None and mask.temperature > 0:
        check_relaxed_backward(backend, csr, per_column, per_row, mask)


@cases(
    {"drop": None, "width": 0},
    {"drop": None, "width": 1, "weighted": False, "degrees": (0, 17, 20, 16, 2)},
    {"drop": None, "width": 129, "dtype": torch.float64},
    {"drop": None, "width": 16, "samples": 2, "layout": "constant", "dtype": torch.float16},
    {"width": 64, "degrees": (70, 0, 33), "rescale": True, "keep_loops": True, "weighted": False},
    {"width": 128, "blocks": 2, "dtype": torch.bfloat16, "transposed": True},
    {"width": 7, "blocks": 3, "samples": 3, "first_sample": 2**31 + 5, "layout": "padded"},
    {"width": 3, "blocks": 8, "first_block": 5, "block_step": 4, "antithetic": True, "layout": "strided"},
    {"width": 17, "blocks": 17, "share": spec.SHARE_PAIR, "seed": -(2**63), "stream": 2**63 - 1},
    {"width": 3, "samples": 17, "layout": "shared", "share": spec.SHARE_SOURCE},
    {"drop": 1.0, "rescale": True, "keep_loops": True, "columns": 3},
    {"drop": 0.0, "rescale": True, "samples": 2, "layout": "columns_first"},
    {"temperature": 0.67, "width": 127, "blocks": 2, "weighted": False, "transposed": True},
    {"temperature": 0.67, "samples": 2, "layout": "samples_first", "keep_loops": True, "columns": 3},
    {"temperature": 0.01, "dtype": torch.float16, "share": spec.SHARE_SOURCE, "transposed": True},
    {"temperature": 0.3, "dtype": torch.float64, "drop": 0.1, "antithetic": True},
    {"temperature": 30.0, "dtype": torch.bfloat16, "drop": 1.0},
    {"drop": (0.1, 0.9, 0.5), "samples": 3, "blocks": 2, "rescale": True, "keep_loops": True},
    {"drop": (0.2, 0.7) * 8, "samples": 16, "width": 16, "layout": "shared"},
    {"temperature": 0.67, "on_device": False, "clock": 7, "clock_step": 2**63 - 25, "stream": 2**62},
    {"drop": None, "width": 2, "degrees": (spec.PIECE_EDGES, 9, spec.PIECE_EDGES)},  # cuts, but no hub
    {"temperature": 0.67, "width": 3, "degrees": (3, spec.PIECE_EDGES + 9)},
    {"drop": None, "width": 33, "degrees": (0, spec.PIECE_EDGES + 1, spec.PIECE_EDGES + 2)},
)
def test_mixed_cases(backend, case):
    check(backend, **{"degrees": inputs.TINY} | case)


@each_kind
@pytest.mark.parametrize("width", WIDTHS)
def test_widths(swept, kind, width):
    check(swept, width=width, **kind)


@pytest.mark.parametrize("temperature", [0.0, 0.67])
@cases(
    {"width": 128, "blocks": 2},
    {"width": 128, "blocks": 8},
    {"width": 7, "blocks": 3},
    {"width": 129, "blocks": 5},
    {"width": 300, "blocks": 2},
    {"width": 3, "blocks": 8},
    {"width": 35, "blocks": 35},
    {"width": 140, "blocks": 33, "keep_loops": True, "block_step": 3},
    {"width": 200, "blocks": 16, "antithetic": True},
    {"blocks": 3, "first_block": 5, "block_step": 4},
    {"first_block": 2},
    {"samples": 3, "blocks": 2, "first_sample": 2**31 + 5},
    {"seed": -(2**63), "stream": 2**63 - 1},
    {"transposed": True},
    {"antithetic": True},
    {"first_source": 2**31 - 100, "first_target": 7},
    {"first_source": 1, "first_target": 3, "keep_loops": True, "transposed": True},
    {"keep_loops": True, "weighted": False},
    {"share": spec.SHARE_PAIR, "transposed": True},
    {"share": spec.SHARE_SOURCE},
    {"share": spec.SHARE_SOURCE, "transposed": True},
    {"drop": 0.0},
    {"drop": 1.0, "keep_loops": True},
)
def test_masks(swept, case, temperature):
    check(swept, temperature=temperature, **case)


@cases(
    {"rescale": True, "keep_loops": True},
    {"rescale": True, "drop": 1.0},
    {"rescale": True, "drop": 1.0, "keep_loops": True},
    {"rescale": True, "drop": 0.0},
    {"temperature": 0.01},
    {"temperature": 30.0},
    {"temperature": 1.0, "drop": 1 - 1e-9},
)
def test_extreme_gates(swept, case):
    check(swept, **case)


@pytest.mark.parametrize("kind", ["hard", "relaxed"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(swept, kind, layout):
    check(swept, degrees=(3, 0, 20, 1), samples=3, blocks=2, layout=layout, **KINDS[kind])


@pytest.mark.parametrize("layout", ["contiguous", "shared"])
@cases({"samples": 17, "width": 1}, {"samples": 16, "width": 7}, {"samples": 35, "width": 3, "blocks": 2})
def test_many_narrow_samples(swept, case, layout):
    check(swept, degrees=(3, 0, 20), layout=layout, first_sample=3, rescale=True, keep_loops=True, **case)


@pytest.mark.parametrize("degrees", [(3, 0, 20), (2, 2500, 1)], ids=["short", "hub"])
@pytest.mark.parametrize("width", [8, 16, 32])
def test_whole_vectors_of_samples_of_one_x(swept, width, degrees):
    check(swept, degrees, width=width, samples=35, layout="shared", first_sample=3, rescale=True)


@each_kind
@pytest.mark.parametrize("dtype", DTYPES[1:], ids=str)
def test_dtypes(swept, kind, dtype):
    check(swept, dtype=dtype, width=37, **kind)


@each_kind
@pytest.mark.parametrize("degrees", EMPTY.values(), ids=EMPTY)
@pytest.mark.parametrize("columns", [0, 3])
def test_empty_graphs(backend, kind, degrees, columns):
    check(backend, degrees, columns, **kind)


@pytest.mark.parametrize("kind", ["hard", "relaxed"])
@pytest.mark.parametrize("degrees", HUBS.values(), ids=HUBS)
def test_hubs(swept, kind, degrees):
    check(swept, degrees, columns=100, samples=2, width=5, blocks=2, **KINDS[kind])


def test_random_cases(backend):
    shapes = {
        "samples": st.integers(1, 3),
        "width": st.integers(1, 140),
        "dtype": st.sampled_from(DTYPES),
        "layout": st.sampled_from(LAYOUTS),
        "weighted": st.booleans(),
    }
    masks = {"blocks": st.integers(1, 9), "keep_loops": st.booleans(), "transposed": st.booleans()}
    common = inputs.GRAPHS | inputs.KEYS | inputs.CLOCKS | inputs.SHARING | shapes | masks
    kinds = [
        {"drop": inputs.DROPS, "rescale": st.booleans()},
        {"drop": inputs.DROPS, "temperature": st.floats(0.05, 5)},
        {"drop": st.none()},
    ]
    fuzz(backend, check, st.one_of([st.fixed_dictionaries(common | kind) for kind in kinds]))


@cases(
    {"width": 24, "drop": None},
    {"width": 24, "blocks": 2, "rescale": True, "keep_loops": True},
    {"width": 16, "blocks": 2, "temperature": 0.67},
    {"width": 6, "blocks": 6, "keep_loops": True, "temperature": 2.0, "dtype": torch.float64},
    {"width": 2, "samples": 9, "layout": "shared", "dtype": torch.bfloat16},
)
def test_thread_counts(threaded, case):
    check(threaded, inputs.THREADED, columns=5000, **case)


@pytest.mark.parametrize("drop", [None, 0.5])
@pytest.mark.slow
def test_a_million_edges_keep_their_accuracy(threaded, drop):
    # Equal terms round the same way each time: a running float32 sum of the first column is 1% off.
    x = torch.stack([torch.full((5000, 1), 0.1), torch.rand(5000, 1)], -1)
    check_forward(threaded, make_csr(inputs.MILLION_EDGE_HUB, 5000), x, make_mask(drop))


@pytest.mark.parametrize("dtype", DTYPES[2:], ids=str)
def test_half_types_accumulate_in_float32(any_backend, dtype):
    # In either half type 4096 + 1 is 4096, both along a piece and between pieces.
    x = torch.tensor([4096.0, 1.0, -4096.0], dtype=dtype).view(3, 1, 1)
    columns = torch.tensor([0] + [1] * (spec.PIECE_EDGES + 64) + [2], dtype=torch.int32)
    csr = Csr(torch.tensor([0, len(columns)]), columns, None)
    assert any_backend.aggregate(csr, x, None).item() == spec.PIECE_EDGES + 64


@cases({"width": 20}, {"width": 20, "blocks": 3}, {"width": 5, "blocks": 5}, {"width": 2, "samples": 17})
def test_a_dropped_infinity_contributes_nothing(any_backend, case):
    blocks, shape = case.get("blocks", 1), (12, case.get("samples", 1), case["width"])
    mask = make_mask(blocks=blocks, share=spec.SHARE_SOURCE)
    loops = Csr(torch.arange(13), torch.arange(12, dtype=torch.int32), None)
    kept = reference.aggregate(loops, torch.ones(shape), mask) > 0
    poisoned = torch.where(kept, 1.0, torch.inf)
    csr, grad = make_csr((4, 0, 30), 12), torch.ones(3, *shape[1:])

    assert torch.equal(
        any_backend.aggregate(csr, poisoned, mask), reference.aggregate(csr, kept.float(), mask)
    )
    assert torch.equal(any_backend.weight_gradient(csr, grad, poisoned, mask), kept.sum((1, 2))[csr.columns])


def test_a_kept_nan_or_infinity_reaches_its_own_row_and_column_only(any_backend):
    csr = Csr(torch.tensor([0, 1, 3, 3, 4]), torch.tensor([0, 1, 2, 2], dtype=torch.int32), None)
    x = torch.ones(3, 1, 5)
    x[0, 0, 0], x[1, 0, 4] = torch.nan, torch.inf
    expected = torch.stack([x[0], x[1] + x[2], 0 * x[2], x[2]])
    out = any_backend.aggregate(csr, x, make_mask(0.0))
    torch.testing.assert_close(out, expected, rtol=0, atol=0, equal_nan=True)
