"""Datasets that are generated or converted on the disk, in buckets and blocks that are small here."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.data import buckets, features, npz, ogb, synthetic
from graphuq.models.fingerprint import graph_fingerprint

from ..reading.test_ogb import put

NODES = 500


@pytest.fixture
def small_pieces(monkeypatch):
    for module in (buckets, synthetic):
        monkeypatch.setattr(module, "KEYS_AT_ONCE", 1000)
    monkeypatch.setattr(ogb, "_BLOCK", 512)
    monkeypatch.setattr(npz, "_ENTRIES_AT_ONCE", 512)
    monkeypatch.setattr(features, "_CHECKED_AT_ONCE", 512)


def assert_same_dataset(one, other):
    for field in ("x", "y", "train_mask", "val_mask", "test_mask"):
        assert_close(getattr(one, field), getattr(other, field), atol=0, rtol=0)
    assert torch.equal(one.graph.edge_index, other.graph.edge_index) and one.reading == other.reading
    assert graph_fingerprint(one) == graph_fingerprint(other)


def test_a_small_generated_graph_is_the_one_in_memory(tmp_path):
    expected = gq.synthetic_graph(NODES, 4000, 5, 3, seed=1)
    assert_same_dataset(gq.synthetic_graph(NODES, 4000, 5, 3, seed=1, folder=tmp_path / "new/data"), expected)
    assert_same_dataset(gq.load(tmp_path / "new/data"), expected)


@pytest.mark.parametrize("edges", [1002, 9000, 60_000])
def test_a_large_one_has_the_same_kind_of_edges(edges, tmp_path, small_pieces):
    data, again = (gq.synthetic_graph(NODES, edges, 5, 3, folder=tmp_path / name) for name in "ab")
    assert_same_dataset(data, again)
    source, target = data.graph.edge_index.long()
    keys = source * NODES + target
    assert len(keys) == edges and (keys.diff() > 0).all() and (source != target).all()
    assert torch.equal(keys, (target * NODES + source).sort().values)

    def traits(own):
        source, target = own.graph.edge_index.long()
        return (own.y[source] == own.y[target]).double().mean(), source.bincount().double().std()

    assert_close(traits(data), traits(gq.synthetic_graph(NODES, edges, 5, 3)), rtol=0.15, atol=0)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a", "b"]


@pytest.fixture(params=["csv", "npz", "compressed", "fortran", "sparse"])
def folder(request, tmp_path):
    """With loops, repeats, and nodes without edges at both ends."""
    rng, folder = np.random.default_rng(0), tmp_path / "ogbn_generated"
    edges, x = rng.integers(3, NODES - 40, (2, 6000)), rng.standard_normal((NODES, 7), np.float32)
    x = np.where(x > 1.8, x, 0) if request.param == "sparse" else x
    labels = np.where(rng.random((NODES, 1)) < 0.8, rng.integers(4, size=(NODES, 1)), np.nan)
    for name, nodes in zip(
        ("train", "valid", "test"), np.array_split(np.flatnonzero(labels >= 0), 3), strict=True
    ):
        put(folder, f"split/time/{name}", nodes)
    if request.param == "csv":
        for name, rows in {
            "edge": edges.T,
            "node-feat": x,
            "node-label": labels,
            "num-node-list": [NODES],
        }.items():
            put(folder, f"raw/{name}", rows)
        return folder
    (folder / "raw").mkdir()
    save, order = (
        np.savez if request.param == "npz" else np.savez_compressed,
        "CF"[request.param == "fortran"],
    )
    arrays = {"edge_index": np.asarray(edges, order=order), "node_feat": np.asarray(x, order=order)}
    save(folder / "raw/data.npz", **arrays, num_nodes_list=[NODES], num_edges_list=[6000])
    save(folder / "raw/node-label.npz", node_label=labels)
    return folder


@pytest.mark.parametrize("directed", [False, True])
def test_an_ogb_folder_is_converted_to_what_load_reads(folder, directed, tmp_path, request):
    expected = gq.load(folder, directed=directed)
    request.getfixturevalue("small_pieces")
    assert_same_dataset(gq.data.convert(folder, tmp_path / "saved", directed=directed), expected)


def test_the_commands(graphuq, tmp_path):
    said = graphuq("generate -o one --nodes 200 --edges 800 --classes 3").out
    assert said == "Saved 200 nodes and 800 directed edges as one.\n"
    assert graphuq("convert one -o other").status == 0
    assert_same_dataset(gq.load("other"), gq.synthetic_graph(200, 800, 64, 3))
    (tmp_path / "notes").write_text("mine")
    for line in ("generate --nodes 200 --edges 800", "convert one"):
        assert "notes" in graphuq(f"{line} -o notes").status and (tmp_path / "notes").read_text() == "mine"


def test_a_fault_late_in_a_file_leaves_nothing(tmp_path, small_pieces):
    for name, rows in {"edge": [[0, 1]] * 900 + [[0, 7]], "node-label": [0, 1], "num-node-list": [2]}.items():
        put(tmp_path / "ogbn", f"raw/{name}", rows)
    with pytest.raises(ValueError, match=r"edge.csv.gz.* 7"):
        gq.data.convert(tmp_path / "ogbn", tmp_path / "saved")
    assert [path.name for path in tmp_path.iterdir()] == ["ogbn"]
