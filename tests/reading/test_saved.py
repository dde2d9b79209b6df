"""Saved datasets, and features that stay in their file."""

import json
import pickle
import shutil
import sys
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import graphuq as gq
from graphuq.data import features, leave_out, matrices, saved, synthetic_graph
from graphuq.data.mapping import map_array
from graphuq.graph import pattern

from ..fixtures.make_dataset_v1 import FOLDER, datasets

pytestmark = pytest.mark.filterwarnings("ignore:Sparse CSR")
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc/self/maps")


def assert_same(data, expected):
    for field, value in vars(expected).items():
        own = getattr(data, field)
        if field == "graph":
            assert own.num_nodes == value.num_nodes
            own, value = (
                (graph.edge_index, graph.edge_weight, *graph.adjacency.csr(), *graph.adjacency.csr(True))
                for graph in (own, value)
            )
        if field == "graph" or isinstance(value, torch.Tensor):
            torch.testing.assert_close(own, value, rtol=0, atol=0)
        else:
            assert repr(own) == repr(value)


def file_behind(tensor):
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, stop = (int(end, 16) for end in line.split()[0].split("-"))
        if start <= tensor.data_ptr() < stop:
            return Path(line.split()[-1]).name


@pytest.fixture
def full(tmp_path):
    return shutil.copytree(FOLDER / "full", tmp_path / "full")


@pytest.mark.parametrize("name", ["plain", "full"])
def test_version_1_still_opens(name):
    assert_same(gq.load(FOLDER / name, seed=5), datasets()[name])


GRAPHS = {
    "no edges": lambda: gq.Graph([[], []], 5),
    "directed and sorted": lambda: gq.Graph([[0, 0, 3, 3], [4, 1, 3, 0]], 5),
    "undirected and unsorted": lambda: gq.Graph([[1, 0], [0, 1]], 5),
    "bfloat16": lambda: gq.Graph([[0, 1], [1, 0]], 5, torch.tensor([0.3, 7], dtype=torch.bfloat16)),
    "float64": lambda: gq.Graph([[3, 1], [1, 0]], 5, torch.tensor([0.3, 7], dtype=torch.float64)),
    "normalised": lambda: gq.Graph([[3, 1, 1], [1, 0, 1]], 5).normalized("row"),
}


@pytest.mark.parametrize("kind", GRAPHS)
def test_everything_comes_back(kind, tmp_path, device):
    data = replace(datasets()["full"], graph=GRAPHS[kind]())
    data.to(device).save(tmp_path / "one")
    gq.load(tmp_path / "one").save(tmp_path / "two")
    again = gq.load(tmp_path / "two")
    assert_same(again, data)
    assert_same(pickle.loads(pickle.dumps(again)), data)
    assert torch.equal(again.graph.normalized().edge_weight, data.graph.normalized().edge_weight)


def test_an_undirected_graph_is_stored_once_and_trains_alike(tmp_path):
    data = synthetic_graph(200, 2_000, 8, 3)
    data.save(tmp_path)
    stored = {file.stem for file in tmp_path.glob("*/*.npy")}
    assert stored == {"incoming_offsets", "incoming_columns", "x", "y", "train_mask", "val_mask", "test_mask"}
    with torch.inference_mode():
        again = gq.load(tmp_path)
    probs = [gq.fit(one, "s-bgcn", seed=0, epochs=3).predict(one, seed=0).probs for one in (data, again)]
    assert torch.equal(*probs)


@on_linux
@pytest.mark.parametrize("name", ["plain", "full"])
def test_opening_builds_and_copies_nothing(name, monkeypatch):
    monkeypatch.setattr(pattern, "group_edges", None)
    data = gq.load(FOLDER / name)
    assert file_behind(data.graph.adjacency.csr().columns) == "incoming_columns.npy"
    assert file_behind(data.graph.adjacency.csr(True).columns).endswith("_columns.npy")
    x = leave_out(gq.read_graph(FOLDER / name), []).x
    assert file_behind(x.values() if x.is_sparse_csr else x) in ("x.npy", "x_values.npy")


def test_saving_onto_the_mapped_folder_and_writing_to_x(tmp_path):
    plain = datasets()["plain"]
    plain.save(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    mapped, changed = gq.load(tmp_path), gq.load(tmp_path)
    changed.x.mul_(2)
    assert_same(gq.load(tmp_path), plain)
    changed.save(tmp_path)
    assert_same(mapped, plain)
    assert_same(gq.load(tmp_path), replace(plain, x=2 * plain.x))
    assert len(list(tmp_path.iterdir())) == 3 and (tmp_path / "notes.txt").exists()


def test_an_interrupted_save_leaves_the_old_dataset(full, monkeypatch):
    def interrupt(tensor, file, write=saved._write_array):
        if tensor.dtype == torch.bool:  # after the graph and the features
            raise KeyboardInterrupt
        write(tensor, file)

    before = sorted(full.rglob("*"))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(saved, "_write_array", interrupt)
        datasets()["plain"].save(full)
    assert sorted(full.rglob("*")) == before
    assert_same(gq.load(full), datasets()["full"])


def test_what_a_killed_save_left_is_refused_and_then_replaced(full):
    (full / "dataset.json").unlink()
    with pytest.raises(ValueError, match="saving it did not finish"):
        gq.load(full)
    datasets()["plain"].save(full)
    assert len(list(full.iterdir())) == 2


def test_saves_at_once_take_turns(tmp_path):
    data = datasets()["full"]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(data.save, [tmp_path / "new"] * 4))
    assert_same(gq.load(tmp_path / "new"), data)


@pytest.mark.parametrize("name", ["dataset.json", "model.json"])
def test_nothing_else_is_replaced(tmp_path, name):
    (tmp_path / name).write_text("{}")
    for destination in (tmp_path, tmp_path / name):
        with pytest.raises(FileExistsError, match="cannot save a dataset"):
            datasets()["plain"].save(destination)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["{}"]


def test_damage_to_any_file_is_found(full):
    for file in [file for file in full.rglob("*") if file.is_file()]:
        whole = file.read_bytes()
        for damaged in (whole[:-3], b"", whole[:-5] + bytes([whole[-5] ^ 1]) + whole[-4:], None):
            file.unlink() if damaged is None else file.write_bytes(damaged)
            with pytest.raises(ValueError, match=r"cannot read .*full: .*(damaged|missing)"):
                gq.load(full)
        file.write_bytes(whole)


def rewrite(folder, name, change):
    """As another program might, with checksums that agree."""
    [file] = folder.glob(f"*/{name}.npy")
    np.save(file, change(np.load(file)))
    index, description = file.with_name("index.json"), folder / "dataset.json"
    facts = json.loads(index.read_text())
    facts["crc32"][name] = zlib.crc32(file.read_bytes())
    index.write_text(json.dumps(facts))
    description.write_text(
        json.dumps(json.loads(description.read_text()) | {"crc32": zlib.crc32(index.read_bytes())})
    )


@pytest.mark.parametrize(
    "change",
    [lambda a: a + 9, lambda a: a - 9, lambda a: a[:-1], lambda a: a.astype(np.int16)],
    ids=["high", "low", "short", "narrow"],
)
def test_no_bad_index_reaches_a_kernel(tmp_path, change):
    sides = [
        f"{side}_{part}" for side in ("incoming", "outgoing") for part in ("offsets", "columns", "order")
    ]
    for name in (*sides, "source", "target", "x_offsets", "x_columns", "row_order"):
        rewrite(folder := shutil.copytree(FOLDER / "full", tmp_path / name), name, change)
        with pytest.raises(ValueError, match=name if name[0] != "x" else "x_|malformed"):
            gq.load(folder)


def test_a_pickled_array_is_never_loaded(full):
    rewrite(full, "y", lambda y: y.astype(object))
    with pytest.raises(ValueError, match=r"y\.npy holds Python objects"):
        gq.load(full)


def test_falling_offsets_and_later_versions_are_refused(full):
    rewrite(full, "incoming_offsets", lambda offsets: offsets[[0, 2, 1, 3, 4, 5]])
    with pytest.raises(ValueError, match="incoming_offsets does not rise"):
        gq.load(full)
    description = full / "dataset.json"
    description.write_text(description.read_text().replace('"version": 1', '"version": 3'))
    with pytest.raises(ValueError, match=r"version 3.*upgrade"):
        gq.load(full)


def test_the_commands_take_a_folder_that_was_split_for_fitting(graphuq):
    model = FOLDER.with_name("model-v1")
    data = gq.read_graph(model / "nodes.csv", model / "edges.csv")
    data.save("saved")
    assert_same(gq.read_graph("saved", seed=3), data)
    options = "--model gcn --seeds 2 --set epochs=2 --json"
    tables = f"--nodes {model}/nodes.csv --edges {model}/edges.csv"
    assert graphuq(f"evaluate saved {options}")[:2] == (0, graphuq(f"evaluate {tables} {options}").out)
    assert graphuq(f"predict {model}/gcn saved -o one.csv").status == 0
    assert graphuq(f"predict {model}/gcn {tables} -o two.csv").status == 0
    assert Path("one.csv").read_text() == Path("two.csv").read_text()
    Path("link.csv").symlink_to("saved/dataset.json")
    assert "one of the inputs" in graphuq(f"predict {model}/gcn saved -o link.csv").status


@on_linux
@pytest.mark.parametrize(
    ("ids", "dtype", "mapped_from", "is_mapped"),
    [("012", "f4", 0, True), ("012", "f4", 1000, False), ("012", "f8", 0, False), ("201", "f4", 0, False)],
)
def test_a_large_float32_file_in_node_order_is_mapped(
    read, tmp_path, monkeypatch, ids, dtype, mapped_from, is_mapped
):
    monkeypatch.setattr(matrices, "MAPPED_FROM", mapped_from)
    matrix = np.arange(1, 7).reshape(3, 2)
    np.save(tmp_path / "x.npy", matrix.astype(dtype))
    (tmp_path / "x.npy").chmod(0o444)
    data = read("id,label\n" + "".join(f"{node},c{node}\n" for node in ids), "0,1\n", tmp_path / "x.npy")
    assert data.x[data.row_order].tolist() == matrix.tolist()
    assert (file_behind(data.x) == "x.npy") == is_mapped
    data.x.zero_()
    assert np.load(tmp_path / "x.npy").tolist() == matrix.tolist()


def test_a_file_that_could_be_copied_may_be_overwritten_once_it_is_read(read, tmp_path):
    np.save(tmp_path / "x.npy", np.ones((2, 2**22), np.float32))
    data = read("id,label\n0,a\n1,b\n", "0,1\n", tmp_path / "x.npy")
    np.save(tmp_path / "x.npy", np.zeros((2, 2**22), np.float32))
    assert data.x.all()


def test_a_callers_array_is_not_shared(read):
    matrix = np.ones((2, 2), np.float32)
    data = read("id,label\n0,a\n1,b\n", "0,1\n", matrix)
    matrix[:] = 0
    assert data.x.all()


@on_linux
def test_a_file_larger_than_memory_can_be_mapped(tmp_path):
    np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float32, (2**30, 128))  # a hole of 512 GiB
    try:
        assert not map_array(tmp_path / "x.npy")[-1].any()
    finally:
        (tmp_path / "x.npy").unlink()


def test_a_late_nan_is_found_block_by_block(monkeypatch):
    monkeypatch.setattr(features, "_CHECKED_AT_ONCE", 4)
    data = datasets()["plain"]
    data.x[4, 1] = torch.nan
    for x in (data.x, data.x.to_sparse_csr()):
        with pytest.raises(ValueError, match="feature 1 of node 4 is nan"):
            replace(data, x=x)
