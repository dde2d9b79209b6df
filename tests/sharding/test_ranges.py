"""One process that goes a range of nodes at a time gets what it does at once."""

from unittest import mock

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.graph.shards import parts
from graphuq.models import memory, prediction

from .cases import GRAPHS, MODELS, NODES, assert_alike, fitted, grown, plain, rows_of
from .one_rank import Largest

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of short fits and changed graphs


@pytest.fixture(autouse=True)
def ranges(monkeypatch):
    """Those that were made, all of them small."""
    monkeypatch.setattr(parts, "MOST_FLOATS", 1500)
    monkeypatch.setattr(parts, "MOST_EDGES", 1000)
    made = []
    monkeypatch.setattr(memory, "Ranges", lambda *given: made.append(parts.Ranges(*given)) or made[-1])
    return made


@pytest.mark.parametrize("graph", GRAPHS)
@pytest.mark.parametrize("name", MODELS)
def test_a_prediction_is_the_same(name, graph, ranges):
    data = GRAPHS[graph]()
    model = fitted(name, data)
    for own in (data, grown(data)) if name == "s-bgcn-t-k" else (data,):
        assert_alike(rows_of(model.predict(own, seed=1, shard=True)), rows_of(model.predict(own, seed=1)))
    assert len(ranges.pop().bounds) > 4


def test_with_no_memory_to_spare_no_tensor_of_all_nodes_is_held(ranges, monkeypatch):
    model = fitted("s-bgcn-t-k", plain())
    monkeypatch.setattr(memory, "free_memory", lambda _: memory.Free(0))
    with Largest() as largest:
        model.predict(plain(), shard=True)
    assert ranges and largest.rows < NODES / 2


@pytest.mark.parametrize(("floats", "held"), [(0, []), (8, [8]), (11, [8, 3])])
def test_gathered_rows_stay_in_memory_as_far_as_there_is_room(floats, held, monkeypatch):
    data, widths, allocate = plain(), [], parts.large_empty
    monkeypatch.setattr(parts, "large_empty", lambda x, rows: widths.append(x.shape[-1]) or allocate(x, rows))

    def two_hops(part):
        return gq.ops.aggregate(part.graph, gq.ops.aggregate(part.graph, part.x[:, :8])[:, :3])

    found = parts.Ranges(data.x, data.graph, 8, room=4 * NODES * floats).map(two_hops)
    assert widths == held
    assert_close(found, two_hops(parts.Part(data.x, data.graph, 0)))


@pytest.mark.parametrize("graph", GRAPHS)
def test_mini_batches_end_in_ranges_where_memory_is_tight(graph, ranges):
    data, settings = GRAPHS[graph](), {"batch_size": 16, "fanout": 3}
    expected = fitted("s-bgcn-t-k", data, **settings)
    with mock.patch.object(memory, "_is_tight", lambda *_: True):
        model = fitted("s-bgcn-t-k", data, **settings)
    assert ranges
    assert_close(model.state_dict(), expected.state_dict(), atol=0, rtol=0)
    for own in (data, grown(data)):
        assert_alike(*(rows_of(one.predict(own, seed=1)) for one in (model, expected)))


def test_a_prediction_that_does_not_fit_goes_in_ranges_unasked(ranges, monkeypatch):
    data = gq.synthetic_graph(5000, 10_000, 4, 40)
    model = gq.fit(data, "s-bgcn", seed=0, hidden=64, epochs=1, samples=2)
    expected = model.predict(data, seed=0)
    assert not ranges
    monkeypatch.setattr(parts, "MOST_FLOATS", 50_000)
    monkeypatch.setattr(parts, "MOST_EDGES", 10_000)
    monkeypatch.setattr("graphuq.models.footprint.MOST_FLOATS", 50_000)
    monkeypatch.setenv(memory.LIMIT, "0.002")
    result = model.predict(data, seed=0)
    assert ranges and result.label_error_score is None
    assert_alike(rows_of(result), rows_of(expected))


def test_a_missing_folder_for_the_files_is_named(tmp_path, monkeypatch):
    model = fitted("gcn", plain())
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    with pytest.raises(FileNotFoundError, match=r"absent \(TMPDIR\)"):
        model.predict(plain(), shard=True)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_a_table_is_written_as_it_goes(suffix, tmp_path, monkeypatch):
    data = GRAPHS["awkward"]()
    result = fitted("s-bgcn-t-k", data).predict(data, shard=True)
    result.save(tmp_path / f"whole.{suffix}")
    monkeypatch.setattr(prediction, "_CELLS_AT_ONCE", 1000)
    result.save(tmp_path / f"pieces.{suffix}")
    whole, pieces = (
        getattr(pd, f"read_{suffix}")(tmp_path / f"{name}.{suffix}") for name in ("whole", "pieces")
    )
    assert whole.equals(pieces) and list(whole["id"]) == list(data.ids)
    assert torch.equal(result.nodes, torch.arange(NODES))
