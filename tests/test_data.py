"""The container, its splits and the datasets that need no file."""

import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from graphuq.data import Dataset, as_dataset, digits, leave_out
from graphuq.data.features import as_features
from graphuq.data.splits import make_split, split_for_fitting
from graphuq.graph import Graph

EDGES = torch.tensor([[0, 1, 2], [1, 2, 3]])


def mask(*nodes):
    return torch.isin(torch.arange(8), torch.tensor(nodes))


def members(mask):
    return mask.nonzero()[:, 0].tolist()


def features_with(value):
    x = torch.eye(8, 20)
    x[5, 2] = value
    return x


def csr(offsets, columns):
    parts = torch.tensor(offsets), torch.tensor(columns), torch.ones(len(columns))
    return torch.sparse_csr_tensor(*parts, (8, 3), check_invariants=False)


@pytest.fixture
def data():
    y = torch.tensor([0, 2, 5, 7, 2, 5, 2, -1])
    return Dataset(Graph(EDGES, 8), torch.randn(8, 3), y, mask(0, 1, 2, 3), mask(4, 5), mask(6))


@pytest.fixture
def pyg_data():
    pyg = pytest.importorskip("torch_geometric.data")
    return pyg.Data(x=torch.randn(8, 3).double(), edge_index=EDGES, y=torch.arange(8) % 2)


@pytest.mark.parametrize(
    ("field", "make", "error", "message"),
    [
        ("graph", lambda: EDGES, TypeError, "graphuq.Graph"),
        ("x", lambda: torch.ones(8, 3).numpy(), TypeError, "x must be a tensor"),
        ("x", lambda: torch.ones(8, 3, device="meta"), ValueError, "x is on meta"),
        ("x", lambda: torch.ones(7, 3), ValueError, r"a row per node, not \[7, 3\]"),
        ("x", lambda: torch.ones(8, 0), ValueError, "no feature columns"),
        ("x", lambda: torch.ones(8, 3).double(), TypeError, "float32"),
        ("x", lambda: torch.ones(8, 3).to_sparse(), TypeError, "dense or sparse CSR"),
        ("x", lambda: features_with(torch.nan), ValueError, "feature 2 of node 5 is nan"),
        ("x", lambda: as_features(features_with(-torch.inf)), ValueError, "feature 2 of node 5 is -inf"),
        ("x", lambda: csr([0] + [1] * 8, [3]), ValueError, "column index"),
        ("x", lambda: csr([0, 9] + [1] * 7, [0]), ValueError, "its offsets do not match its entries"),
        ("y", lambda: torch.zeros(8), TypeError, "y must be torch.int64"),
        ("y", lambda: torch.zeros(8, 1).long(), ValueError, r"y must have shape \[8\]"),
        ("y", lambda: torch.full((8,), -2), ValueError, "y of node 0 is -2"),
        ("val_mask", lambda: torch.tensor([4, 5]), TypeError, "val_mask must be torch.bool"),
        ("test_mask", lambda: mask(7), ValueError, "test_mask holds node 7, which is unlabelled"),
        ("test_mask", lambda: mask(3), ValueError, "train_mask and test_mask overlap: both hold node 3"),
        ("calibration_mask", lambda: mask(6), ValueError, "test_mask and calibration_mask overlap"),
        ("ids", lambda: ("a",), ValueError, "ids must hold 8 names"),
        ("feature_names", lambda: ("a",), ValueError, "feature_names must hold 3 names"),
        ("class_names", lambda: ("a",), ValueError, "1 names for 8 classes"),
        ("row_order", lambda: torch.zeros(8).long(), ValueError, "every node once"),
    ],
)
def test_bad_fields_are_named(data, field, make, error, message):
    with pytest.raises(error, match=message):
        replace(data, **{field: make()})


def test_moves_between_devices(data, device):
    moved = replace(data, x=as_features(features_with(1))).to(device)
    assert {moved.graph.device.type, moved.x.device.type, moved.test_mask.device.type} == {device.type}
    assert moved.to(device) is moved
    assert torch.equal(moved.to("cpu").x.to_dense(), features_with(1))


def test_shows_its_sizes(data):
    assert repr(data) == "Dataset(name=None, nodes=8, edges=3, features=3, classes=8, train=4, val=2, test=1)"


def test_features_are_sparse_where_given_so_or_mostly_zero():
    assert as_features(torch.eye(11)).is_sparse_csr
    assert as_features(torch.ones(2, 2).to_sparse()).is_sparse_csr
    assert as_features(torch.eye(9)).layout == torch.strided


@pytest.mark.parametrize(
    ("sizes", "train", "val"),
    [([700, 600, 41], [20, 20, 20], 500), ([100, 9, 2, 1], [20, 4, 1, 1], 43), ([1, 1], [1, 1], 0)],
)
def test_drawn_split_partitions_the_labelled_nodes(sizes, train, val):
    y = torch.repeat_interleave(torch.tensor([5, *sizes])) - 1
    masks = make_split(y, seed=3)
    assert y[masks[0]].bincount().tolist() == train
    assert masks[1].sum() == val
    assert torch.equal(torch.stack(masks).sum(0), (y >= 0).long())


def test_the_split_for_fitting_is_stratified_and_trains_on_every_class():
    y = torch.repeat_interleave(torch.tensor([5, 1000, 10, 4, 3, 2, 1])) - 1
    masks = {name: m for name, m in split_for_fitting(y, seed=0).items() if name.endswith("_mask")}
    counts = {name: y[m].bincount(minlength=6).tolist() for name, m in masks.items()}
    assert counts == {
        "train_mask": [600, 6, 2, 2, 2, 1],
        "val_mask": [200, 2, 1, 1, 0, 0],
        "calibration_mask": [200, 2, 1, 0, 0, 0],
        "test_mask": [0] * 6,
    }


def test_nothing_is_carved_from_given_sets():
    masks = split_for_fitting(torch.arange(8) % 2, mask(0, 1)[None], test=~mask(0, 1)[None], seed=0)
    assert [int(m.sum()) for m in masks.values()] == [2, 0, 0, 6]


def test_splitting_for_fitting_uses_every_label(data):
    anew = replace(data, **split_for_fitting(data.y, seed=0))
    assert torch.equal(anew.train_mask | anew.val_mask | anew.calibration_mask, data.y >= 0)


def test_the_seed_alone_decides_the_split():
    y = torch.arange(900) % 3
    state = torch.get_rng_state()
    first, again, other = (torch.stack(make_split(y, seed=seed)) for seed in (1, 1, -1))
    assert torch.equal(first, again) and not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


def test_no_seed_follows_torch():
    y = torch.arange(900) % 3
    first, second = (make_split(y, seed=None)[0] for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(make_split(y, seed=None)[0], first) and not torch.equal(first, second)


def test_a_dataset_passes_through(data):
    assert as_dataset(data) is data
    with pytest.raises(TypeError, match="not str"):
        as_dataset("cora")


def test_pyg_data_is_converted_and_split(pyg_data):
    data = as_dataset(pyg_data)
    assert torch.equal(data.graph.edge_index, EDGES) and torch.equal(data.x, pyg_data.x.float())
    masks = data.train_mask, data.val_mask, data.calibration_mask, data.test_mask
    assert [int(m.sum()) for m in masks] == [4, 2, 2, 0]


def test_pyg_data_needs_no_features(pyg_data):
    del pyg_data.x
    data = as_dataset(pyg_data)
    assert torch.equal(data.x.to_dense(), torch.eye(8)) and data.feature_names == tuple(range(8))


def test_pyg_masks_are_kept_and_completed(pyg_data):
    pyg_data.train_mask = torch.stack([mask(0, 1), mask(2, 3)], 1)
    pyg_data.test_mask = mask(6, 7).byte()
    data = as_dataset(pyg_data, seed=3)
    assert members(data.train_mask) == [2, 3] and members(data.test_mask) == [6, 7]
    assert data.val_mask.sum() == 2
    assert members(data.val_mask | data.calibration_mask) == [0, 1, 4, 5]


def test_pyg_labels_may_be_a_float_column_or_absent(pyg_data):
    pyg_data.y = torch.tensor([0, 1, torch.nan, 1, 0, 1, 0, 1])[:, None]
    assert as_dataset(pyg_data).y.tolist() == [0, 1, -1, 1, 0, 1, 0, 1]
    del pyg_data.y
    data = as_dataset(pyg_data)
    assert (data.y == -1).all() and not data.train_mask.any() and data.num_classes == 0


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("y", torch.full((8,), 0.5), "node 0 has 0.5"),
        ("y", torch.eye(8), "a class per node"),
        ("train_mask", torch.arange(8), "train_mask must hold True or False"),
        ("val_mask", torch.ones(3).bool(), "val_mask must hold True or False for each of the 8 nodes"),
    ],
)
def test_bad_pyg_data_is_named(pyg_data, field, value, message):
    setattr(pyg_data, field, value)
    with pytest.raises(ValueError, match=message):
        as_dataset(pyg_data)


def test_leaving_out_renumbers_and_hides(data):
    hidden = leave_out(data, [2, 2])
    assert hidden.y.tolist() == [0, 3, 1, 2, 3, 1, 3, -1]
    assert [members(m) for m in (hidden.train_mask, hidden.val_mask, hidden.test_mask)] == [
        [0, 2, 3],
        [5],
        [6],
    ]
    assert hidden.graph is data.graph and data.y[1] == 2


def test_leaving_out_follows_names_and_calibration(data):
    data = replace(data, val_mask=mask(), calibration_mask=mask(4, 5), class_names=tuple("abcdefgh"))
    hidden = leave_out(data, [2])
    assert hidden.class_names == tuple("afhc") and members(hidden.calibration_mask) == [5]


@pytest.mark.parametrize(
    ("classes", "message"), [([3], "class 3"), ([-1], "class -1"), ([0, 2, 5], "fewer than two")]
)
def test_leaving_out_the_impossible_is_refused(data, classes, message):
    with pytest.raises(ValueError, match=message):
        leave_out(data, classes)


def test_digits_join_alike_images():
    data = digits()
    source, target = data.graph.edge_index
    assert data.x.shape == (1797, 64) and data.x.layout == torch.strided
    assert (data.x.min(), data.x.max()) == (0, 1)
    assert target.bincount().min() >= 10 and (source != target).all()
    assert (data.y[source] == data.y[target]).float().mean() > 0.95
    assert data.y[data.train_mask].bincount().tolist() == [20] * 10


@pytest.mark.slow
def test_a_fresh_process_imports_little_and_sees_no_sparse_warning():
    script = """
import sys, warnings, torch, graphuq.data, graphuq.gkde
heavy = {"sklearn", "numba", "pandas", "pyarrow", "networkx", "matplotlib", "triton", "pooch", "scipy.sparse"}
assert not heavy & set(sys.modules), heavy & set(sys.modules)
import scipy.sparse
warnings.simplefilter("error")
graphuq.data.features.features_from_scipy(scipy.sparse.eye(20, format="csr")).to("meta")
graphuq.data.features.as_features(torch.eye(20))
"""
    subprocess.run([sys.executable, "-c", script], check=True)
