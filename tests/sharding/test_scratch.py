import pytest
import torch

from graphuq.core.scratch import large_empty


@pytest.mark.parametrize("rows", [0, 3, 1 << 19])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int64])
def test_large_rows_are_ordinary_ones(rows, dtype):
    out = large_empty(torch.empty(1, 2, 3, dtype=dtype), rows)
    assert (
        (out.shape, out.dtype) == ((rows, 2, 3), dtype) and out.is_contiguous() and out.data_ptr() % 64 == 0
    )
    assert out.fill_(1).double().sum() == 6 * rows
