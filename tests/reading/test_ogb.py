"""Generated folders in the layouts that OGB's own loader reads."""

import gzip
import json
import shutil

import numpy as np
import pytest
import torch

import graphuq as gq
from graphuq.data import ogb

EDGES = np.array([[0, 1], [1, 0], [3, 1], [2, 2], [4, 3], [4, 3]])
X = np.linspace(-1, 1, 18, dtype=np.float32).reshape(6, 3)
LABELS = np.array([[0], [3], [np.nan], [0], [3], [1]], np.float32)
SPLIT = {"train": [1, 0], "valid": [3], "test": [4, 5]}


def put(folder, name, rows):
    text = (
        rows if isinstance(rows, str) else "".join(",".join(map(str, np.ravel(row))) + "\n" for row in rows)
    )
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / f"{name}.csv.gz").write_bytes(gzip.compress(text.encode()))


def make_binary(folder, labels=LABELS, **changes):
    shutil.rmtree(folder / "raw")
    (folder / "raw").mkdir()
    arrays = {"edge_index": EDGES.T, "node_feat": X, "num_nodes_list": [6], "num_edges_list": [6]}
    np.savez_compressed(folder / "raw/data.npz", **arrays | changes)
    np.savez_compressed(folder / "raw/node-label.npz", node_label=labels)


def unpack(folder):
    for file in list(folder.rglob("*.gz")):
        file.with_suffix("").write_bytes(gzip.decompress(file.read_bytes()))
        file.unlink()


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "ogbn_generated"
    raw = {"edge": EDGES, "node-feat": X, "node-label": LABELS, "num-node-list": [6], "num-edge-list": [6]}
    for name, rows in raw.items():
        put(folder, f"raw/{name}", rows)
    for name, nodes in SPLIT.items():
        put(folder, f"split/time/{name}", nodes)
    (folder / "processed").mkdir()
    (folder / "processed/data_processed").write_bytes(b"never opened")
    return folder


@pytest.mark.parametrize("inside", ["", "raw"])
@pytest.mark.parametrize("change", [str, make_binary, unpack], ids=["csv", "binary", "unpacked"])
def test_every_layout_gives_the_same(folder, change, inside, monkeypatch):
    monkeypatch.setattr(ogb, "_BLOCK", 64)
    change(folder)
    data = gq.load(folder / inside)
    assert data.graph.edge_index.tolist() == [[0, 1, 1, 3, 3, 4], [1, 0, 3, 1, 4, 3]]
    assert torch.equal(data.x, torch.from_numpy(X)) and data.y.tolist() == [0, 3, -1, 0, 3, 1]
    masks = data.train_mask, data.val_mask, data.test_mask
    assert [mask.nonzero()[:, 0].tolist() for mask in masks] == [[0, 1], [3], [4, 5]]
    assert gq.load(folder / inside, directed=True).graph.edge_index.tolist() == [[0, 1, 3, 4], [1, 0, 1, 3]]
    assert torch.equal(gq.read_graph(folder / inside).test_mask, data.test_mask)


def test_the_seed_picks_among_splits_or_draws_one(folder):
    for name, nodes in {"train": [4, 5], "valid": [], "test": [0]}.items():
        put(folder, f"split/year/{name}", nodes)
    assert [gq.load(folder, seed=seed).train_mask.nonzero()[0].item() for seed in range(3)] == [0, 4, 0]
    shutil.rmtree(folder / "split")
    data = gq.load(folder)
    assert data.y[data.train_mask].sort().values.tolist() == [0, 1, 3]


def test_labels_as_pandas_writes_them_and_no_features(folder):
    put(folder, "raw/node-label", '0.0\n3.0\n""\n0.0\n3.0\n1.0\n')
    (folder / "raw/node-feat.csv.gz").unlink()
    data = gq.load(folder)
    assert data.y.tolist() == [0, 3, -1, 0, 3, 1] and torch.equal(data.x.to_dense(), torch.eye(6))


def replaced(name, rows):
    return lambda folder: put(folder, name, rows)


def truncated(folder):
    file = folder / "raw/node-feat.csv.gz"
    file.write_bytes(file.read_bytes()[:-12])


def pickled_split(folder):
    (folder / "split/other").mkdir()
    (folder / "split/other/split_dict.pt").write_bytes(b"never opened")


FAULTS = {
    "heterogeneous": replaced("raw/triplet-type-list", "paper,cites,paper\n"),
    "labels whole graphs": replaced("raw/graph-label", [1]),
    "lists 2 graphs": replaced("raw/num-node-list", [3, 3]),
    "not a node-property": lambda folder: (folder / "raw/node-label.csv.gz").unlink(),
    "node-label.csv.gz: it is multi-label, with 3 tasks": replaced("raw/node-label", np.ones((6, 3))),
    "node-label.npz: it is multi-label": lambda folder: make_binary(folder, labels=np.ones((6, 2))),
    "node-label.csv.gz: .* node 0 has 0.5": replaced("raw/node-label", [0.5] * 6),
    r"node-label.csv.gz: .* not \[5, 1\]": replaced("raw/node-label", [0] * 5),
    "node-feat.csv.gz: there are 6 nodes": replaced("raw/node-feat", X[:5]),
    "node-feat.csv.gz: .*Row #2": replaced("raw/node-feat", "1,2\n3\n"),
    "node-feat.csv.gz: Truncated": truncated,
    "feature 1 of node 5 is nan": replaced("raw/node-feat", "1,2\n" * 5 + "1,\n"),
    "edge.csv.gz: it has 5 edges, but num-edge-list says 6": replaced("raw/edge", EDGES[:5]),
    "edge.csv.gz: an edge names node 6": replaced("raw/edge", EDGES + 2),
    "edge.csv.gz: .*4294967296": replaced("raw/edge", EDGES + 2**32),
    "edge.csv.gz: .*invalid value ''": replaced("raw/edge", "0,\n" * 6),
    "edge.csv.gz: its rows must hold 2": replaced("raw/edge", X),
    r"edge_index must be integers of shape \[2": lambda folder: make_binary(folder, edge_index=EDGES),
    "node_feat must hold real numbers": lambda folder: make_binary(folder, node_feat=X.astype(object)),
    "test.csv.gz: it names node -1": replaced("split/time/test", [-1]),
    "train_mask and test_mask overlap": replaced("split/time/test", [0]),
    "test_mask holds node 2, which is unlabelled": replaced("split/time/test", [2]),
    "split_dict.pt is a pickle": pickled_split,
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_are_named(folder, message):
    FAULTS[message](folder)
    with pytest.raises(ValueError, match=message):
        gq.load(folder)


@pytest.mark.parametrize("file", ["raw/edge.csv.gz", "raw/num-node-list.csv.gz", "split/time/valid.csv.gz"])
def test_a_missing_file_is_named(folder, file):
    (folder / file).unlink()
    with pytest.raises(FileNotFoundError, match=file):
        gq.load(folder)


def test_the_commands_take_the_folder_and_spare_its_files(folder, graphuq):
    status, out, _ = graphuq(f"evaluate {folder} --model gcn --seeds 1 --set epochs=2 --json")
    assert status == 0 and "accuracy" in json.loads(out)
    assert graphuq(f"fit {folder} --model gcn --set epochs=2 -o model").status == 0
    unpack(folder)
    assert "one of the inputs" in graphuq(f"predict model {folder} -o {folder}/raw/edge.csv").status
