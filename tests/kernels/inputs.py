"""Builders of kernel arguments, and the cases that several kernels share."""

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from graphuq_kernels import reference, spec
from graphuq_kernels.reference.draws import edge_ends
from graphuq_kernels.spec import PIECE_EDGES, Csr, Mask

DTYPES = (torch.float32, torch.float64, torch.float16, torch.bfloat16)
WIDTHS = (0, 1, 3, 7, 16, 17, 64, 127, 129, 300)
SHARES = (spec.SHARE_EDGE, spec.SHARE_PAIR, spec.SHARE_SOURCE)
LAYOUTS = ("contiguous", "shared", "constant", "padded", "strided", "samples_first", "columns_first")

# Graphs, as the degrees of their rows.
TINY = (0, 3, 9, 1)
SMALL = (0, 1, 5, 0, 0, 15, 16, 17, 33, 70, 2, 0)
EMPTY = {"no_rows": (), "no_edges": (0, 0, 0)}
HUBS = {
    "around_a_piece": (PIECE_EDGES - 1, PIECE_EDGES, PIECE_EDGES + 1, 2),
    "adjacent_hubs": (3, PIECE_EDGES + 200, 2 * PIECE_EDGES + 7, 0, 5),
    "hub_starts_on_a_cut": (PIECE_EDGES - 4, 4, 0, PIECE_EDGES + 1, 3),
    "hub_ends_on_a_cut": (5, 2 * PIECE_EDGES - 5, 0, 3),
    "hub_is_last": (2, 0, 2 * PIECE_EDGES + 9),
    "hub_is_all": (2 * PIECE_EDGES,),
}
MILLION_EDGE_HUB = (3, 1_000_000, 2)
THREADED = (*SMALL * 300, 9000, 3000, *SMALL * 200, 5000)  # 6,000 rows and 96,000 edges


def make_mask(drop=0.5, seed=7, on_device=None, clock=None, **fields):
    """A Mask from plain numbers, or none if `drop` is None. A tuple has a rate for each sample.

    As in use, a relaxed mask's rate is on the device by default, and a hard one's is passed by value.
    """
    if drop is None:
        return None
    if isinstance(drop, tuple) or (fields.get("temperature") if on_device is None else on_device):
        drop = torch.tensor(drop, dtype=torch.float64)
    return Mask(torch.tensor(seed), drop, None if clock is None else torch.tensor(clock), **fields)


def make_csr(degrees, columns, weight_dtype=None):
    """Random columns in no order, so with parallel edges. About a tenth are loops."""
    degrees = torch.tensor(degrees, dtype=torch.int64)
    row = torch.repeat_interleave(degrees)
    is_loop = (torch.rand(len(row)) < 0.1) & (row < columns)
    column = torch.where(is_loop, row, torch.randint(max(columns, 1), row.shape))
    weights = None if weight_dtype is None else torch.randn(len(row), dtype=spec.compute_dtype(weight_dtype))
    offsets = torch.cat([degrees.new_zeros(1), degrees.cumsum(0)])
    return Csr(offsets, column.int(), weights, hubs=bool((degrees > PIECE_EDGES).any()))


def transpose(csr, columns):
    row, _ = edge_ends(csr)
    offsets, order = reference.group_edges(csr.columns, torch.arange(len(csr.columns)), columns)
    return Csr(offsets, row[order].int(), None if csr.weights is None else csr.weights[order])


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=torch.float64).to(dtype)


def lay_out(x, layout):
    """`x` [N, samples, F] with other strides. Gaps hold NaN; strides of 0 repeat the first slice."""
    nodes, samples, width = x.shape
    match layout:
        case "contiguous":
            return x
        case "shared":
            return x[:, :1].contiguous().expand_as(x)
        case "constant":  # what the backward pass of a sum hands down
            return x[:1, :1, :1].clone().expand_as(x)
        case "padded":  # and so not aligned
            return x.new_full((nodes, samples + 1, width + 3), torch.nan)[:, 1:, 1:-2].copy_(x)
        case "strided":
            return x.new_full((2 * nodes, samples, 2 * width), torch.nan)[::2, :, ::2].copy_(x)
        case "samples_first":
            return x.transpose(0, 1).contiguous().transpose(0, 1)
        case "columns_first":
            return x.transpose(0, 2).contiguous().transpose(0, 2)
    raise ValueError(layout)


def cases(*rows):
    """Parametrises `case` over dicts of keywords, each named by what it sets."""

    def describe(case):
        return ",".join(
            f"{key}={value}".replace("torch.", "").replace(" ", "") for key, value in case.items()
        )

    return pytest.mark.parametrize("case", rows, ids=describe)


def fuzz(backend, check, strategy):
    """Calls `check(backend, **case)` on drawn cases. The interpreter gets few, and no shrinking."""
    effort = {"max_examples": 4, "phases": [Phase.generate]} if backend.interpreted else {"max_examples": 50}

    @settings(**effort)
    @given(case=strategy, data_seed=st.integers(0, 1000))
    def run(case, data_seed):
        torch.manual_seed(data_seed)
        check(backend, **case)

    run()


# Strategies, by the keyword that they fill.
GRAPHS = {
    "degrees": st.lists(st.integers(0, 4) | st.integers(0, 70), min_size=1, max_size=12),
    "columns": st.integers(1, 40),
}
KEYS = {
    "seed": st.integers(-(2**63), 2**63 - 1),
    "stream": st.integers(0, 2**63 - 1),
    "first_sample": st.integers(0, 2**31),
    "first_block": st.integers(0, 1000),
    **dict.fromkeys(("first_source", "first_target"), st.integers(0, 3) | st.integers(0, 2**31 - 100)),
}
SHARING = {"block_step": st.integers(1, 9), "share": st.sampled_from(SHARES), "antithetic": st.booleans()}
CLOCKS = {"clock": st.none() | st.integers(0, 10**6), "clock_step": st.integers(0, 2**63 - 1)}
DROPS = st.sampled_from([0.5, 0.1, 0.9, 0.0, 1.0]) | st.floats(0, 0.99)
