"""Two real ranks, each with a pretend device, share the nodes and get what the CPU does alone."""

import pytest
import torch

from ..sharding.cases import assert_alike, awkward, fitted, grown, joined, rows_of
from ..training.launching import launch, said


@pytest.mark.filterwarnings("ignore::UserWarning")  # of short fits and a changed graph
def test_two_shards(tmp_path):
    awkward().save(tmp_path / "awkward")
    assert launch("tests.emulated.one_shard", tmp_path, 2) == [0, 0], "".join(list(said(tmp_path, 2))[1])
    first, second = (torch.load(tmp_path / f"outcomes-{rank}.pt") for rank in range(2))
    assert first
    for name in first:
        model = fitted(name, awkward())
        for data, *parts in zip((awkward(), grown(awkward())), first[name], second[name], strict=True):
            assert_alike(joined(parts), rows_of(model.predict(data, seed=1)))
