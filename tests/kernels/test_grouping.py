"""`group_edges` against Python's own stable sort."""

from collections import Counter
from itertools import accumulate

import torch
from hypothesis import strategies as st

from .inputs import cases, fuzz


def check(backend, rows, spare_rows=0):
    num_rows, degrees = max(rows, default=-1) + 1 + spare_rows, Counter(rows)
    for dtype, step in ((torch.int32, 1), (torch.int64, 2**32 + 1)):
        values = torch.arange(len(rows), dtype=dtype) * step
        offsets, grouped = backend.group_edges(torch.tensor(rows, dtype=torch.int32), values, num_rows)
        assert (offsets.dtype, grouped.dtype) == (torch.int64, dtype)
        assert offsets.tolist() == [0, *accumulate(degrees[row] for row in range(num_rows))]
        assert (grouped // step).tolist() == sorted(range(len(rows)), key=rows.__getitem__)


@cases(
    {"rows": []}, {"rows": [], "spare_rows": 3}, {"rows": [0, 0, 0]}, {"rows": [5, 2, 5, 2], "spare_rows": 2}
)
def test_cases(any_backend, case):
    check(any_backend, **case)


def test_random_cases(any_backend):
    options = {"rows": st.lists(st.integers(0, 30), max_size=100), "spare_rows": st.integers(0, 3)}
    fuzz(any_backend, check, st.fixed_dictionaries(options))


@cases({"num_rows": 3}, {"num_rows": 70_000})
def test_thread_counts(threaded, case):
    check(threaded, (torch.rand(300_000) ** 4 * case["num_rows"]).int().tolist())
