"""MATLAB files, NetworkX graphs and the other whole graphs that `read_graph` takes."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.sparse
import torch

from graphuq.data import as_dataset, load, read, read_graph

from .samples import outcome

NETWORK = scipy.sparse.csc_array(np.eye(10, k=1))
X = np.arange(20.0).reshape(10, 2)
Y = np.arange(10) % 2


@pytest.fixture
def mat(tmp_path):
    def save(**changes):
        variables = {"Network": NETWORK, "Attributes": X, "Label": Y + 1} | changes
        scipy.io.savemat(tmp_path / "g.mat", {k: v for k, v in variables.items() if v is not None})
        return tmp_path / "g.mat"

    return save


@pytest.fixture
def karate():
    return pytest.importorskip("networkx").karate_club_graph()


@pytest.mark.parametrize(
    ("changes", "names"),
    [
        ({}, (1, 2)),
        ({"Label": 2 * Y[:, None] - 1.0, "Network": NETWORK.toarray()}, (-1, 1)),
        ({"Label": np.eye(2)[Y], "Attributes": scipy.sparse.csc_array(X)}, None),
        ({"Label": None, "group": scipy.sparse.csc_array(np.eye(2)[Y])}, None),
    ],
)
def test_mat(mat, changes, names):
    data = load(mat(**changes))
    assert (data.y.tolist(), data.class_names, data.graph.num_edges) == (Y.tolist(), names, 18)
    assert data.x.to_dense().tolist() == X.tolist()


def test_mat_with_other_keys_and_no_features(mat):
    path = mat(Network=None, Attributes=None, links=NETWORK)
    data = read_graph(path, keys={"edges": "links"}, directed=True)
    assert data.graph.num_edges == 9 and torch.equal(data.x.to_dense(), torch.eye(10))
    assert outcome(read_graph(path, like=data)) == outcome(data)


def test_a_file_without_a_split_is_split_by_purpose(mat):
    assert read(mat()).masks == (None,) * 3 and load(mat()).test_mask.any()
    assert [sum(mask) for mask in outcome(read_graph(mat()))["masks"]] == [6, 2, 2, 0]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"Network": None}, "which variable holds the edges: one of 'Attributes', 'Label'"),
        ({"gnd": Y}, "which variable holds the labels: one of 'Label', 'gnd'"),
        ({"Network": X}, "square"),
        ({"Attributes": X.T}, "10 nodes but 2 rows in Attributes"),
        ({"Attributes": X * np.nan}, "is nan"),
        ({"Label": np.ones((10, 2))}, "row 1 of Label is not one-hot"),
        ({"Label": Y / 2}, "node 1 has 0.5"),
        ({"Label": {"a": 1}}, "Label must be a matrix of numbers, not struct"),
        ({"Network": scipy.sparse.csc_array((2**31 - 1, 1))}, "unpacks to over"),
    ],
)
def test_a_faulty_mat_is_explained(mat, changes, message):
    with pytest.raises(ValueError, match=rf"g\.mat: .*{message}"):
        load(mat(**changes))


def test_a_mat_that_crashes_scipy_is_explained(mat, write):
    doubles = np.array([9, X.nbytes], np.uint32).tobytes()  # the type and size that precede the features
    content = mat().read_bytes().replace(doubles, b"\0" + doubles[1:])
    with pytest.raises(ValueError, match="it is damaged"):
        load(write("g.mat", content))


def test_mat_version_7_3_is_explained(write):
    with pytest.raises(ValueError, match=r"v7\.3 file.* -v7"):
        load(write("g.mat", b"MATLAB 7.3 MAT-file".ljust(124) + b"\x00\x02IM" + bytes(512)))


@pytest.mark.parametrize(
    ("values", "given", "names"),
    [((0, 1), {}, None), ((1, 2), {}, (1, 2)), ((0, 2), {"class_names": list("abc")}, ("a", "c"))],
)
def test_an_npz_has_only_the_classes_that_occur(tmp_path, values, given, names):
    labels = np.r_[np.array(values)[Y[:-1]], -1]
    np.savez(tmp_path / "g.npz", edges=[[0, 1]], node_features=X, node_labels=labels, **given)
    data = load(tmp_path / "g.npz")
    assert (data.y.tolist(), data.class_names) == ([*Y[:-1], -1], names)


def test_a_complete_split_gives_half_of_validation_to_calibration(tmp_path):
    node, path = torch.arange(100), tmp_path / "g.npz"
    x, y, edges = torch.ones(100, 1), node % 2, torch.tensor([[0], [1]])
    masks = {"train_mask": node < 10, "val_mask": (node >= 10) & (node < 90), "test_mask": node >= 90}
    np.savez(path, edges=edges.T, node_features=x, node_labels=y, **{f"{k}s": m for k, m in masks.items()})
    pyg = SimpleNamespace(x=x, y=y, edge_index=edges, **masks)
    for source in (path, pyg):
        data, again, other = (read_graph(source, seed=seed) for seed in (0, 0, 1))
        assert torch.equal(data.val_mask | data.calibration_mask, masks["val_mask"])
        assert y[data.calibration_mask].bincount().tolist() == [20, 20]
        assert outcome(data) == outcome(again) != outcome(other)
    for data in (load(path), as_dataset(pyg)):
        assert torch.equal(data.val_mask, masks["val_mask"]) and data.calibration_mask is None


def test_networkx(karate):
    data = read_graph(karate, label="club", weight="weight")
    assert data.ids == data.feature_names == tuple(range(34)) and data.class_names == ("Mr. Hi", "Officer")
    assert data.graph.num_edges == 156 and data.graph.edge_weight.sum() == 2 * karate.size("weight")
    assert (data.train_mask | data.val_mask | data.calibration_mask).all()
    assert (as_dataset(karate).y == -1).all()
    assert outcome(read_graph(karate, like=data)) == outcome(data)


def test_networkx_attributes_are_columns():
    graph = pytest.importorskip("networkx").DiGraph([((0, 1), "b"), (3, "b")])
    graph.add_node("b", label=2, x=np.array([1.0, 2.0]), size=0.1, note="text")
    graph.add_node(3, label=1, x=[3, 4], size=6)
    graph.add_node((0, 1), x=torch.zeros(2), size=7)
    data = as_dataset(graph)
    assert data.ids == (3, "(0, 1)", "b") and data.y.tolist() == [0, -1, 1] and data.class_names == (1, 2)
    assert data.feature_names == ("x[0]", "x[1]", "size")
    assert torch.equal(data.x, torch.tensor([[3, 4, 6], [0, 0, 7], [1, 2, 0.1]]))
    assert data.graph.edge_index.T.tolist() == [[0, 2], [1, 2]]
    del graph.nodes[3]["size"]
    assert as_dataset(graph).columns["size"].to_pylist() == [None, 7, pytest.approx(0.1)]
    graph.nodes[3]["size"] = float("inf")
    with pytest.raises(ValueError, match="node 3: 'size' is"):
        as_dataset(graph)


def test_options_that_do_not_apply_are_refused(mat, karate):
    with pytest.raises(ValueError, match="label does not apply to"):
        read_graph(mat(), label="a")
    with pytest.raises(ValueError, match="edges does not apply to a NetworkX graph"):
        read_graph(karate, "edges.csv")
