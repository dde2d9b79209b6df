"""Features apart from the node table, and their alignment with a model's."""

import io

import numpy as np
import pytest
import scipy.sparse
import torch

from graphuq.data import align_features, describe, limits

from .samples import LISTS, NODES

MATRIX = np.arange(10.0).reshape(5, 2)
BY_NODE = MATRIX[[0, 4, 3, 2, 1]].tolist()


def saved(save, *arrays, **named):
    save(file := io.BytesIO(), *arrays, **named)
    return file.getvalue()


def sparse_file(**changes):
    parts = {"data": [1.0], "indices": [0], "indptr": [0, 1, 1, 1, 1, 1], "shape": [5, 2], "format": b"csr"}
    return saved(np.savez, **parts | changes)


@pytest.mark.parametrize(
    "form",
    [
        np.asarray,
        np.ndarray.tolist,
        torch.tensor,
        scipy.sparse.lil_array,
        lambda x: torch.tensor(x).to_sparse(),
    ],
)
def test_a_matrix_in_memory_follows_the_node_tables_rows(read, form):
    data = read(features=form(MATRIX))
    assert data.x.to_dense().tolist() == BY_NODE and data.feature_names is None


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("x.npy", saved(np.save, MATRIX.astype(">f8"))),
        ("x.npz", saved(np.savez_compressed, MATRIX)),
        *[
            ("x.npz", saved(scipy.sparse.save_npz, scipy.sparse.csr_array(MATRIX).asformat(form)))
            for form in ("csr", "csc", "coo")
        ],
    ],
    ids=["npy", "dense", "csr", "csc", "coo"],
)
def test_a_matrix_file(read, write, name, content):
    data = read(features=write(name, content), columns=["age"])
    assert data.x.to_dense()[:, 1:].tolist() == BY_NODE
    assert data.feature_names == ("age", "features[0]", "features[1]")


BAD_MATRICES = {
    "a row for each of the 5 nodes": ("x.npy", saved(np.save, MATRIX[:4])),
    r"row 1 \(from 0; node 'NA'\) has nan in column 1": (
        "x.npy",
        saved(np.save, np.where(MATRIX == 3, np.nan, MATRIX)),
    ),
    "Python objects": ("x.npy", saved(np.save, MATRIX.astype(object))),
    "greater than file size": (
        "x.npy",
        saved(np.save, MATRIX).replace(b"(5, 2), }       ", b"(5, 222222222),}"),
    ),
    "column index outside": ("x.npz", sparse_file(indices=[10**9])),
    "row offsets": ("x.npz", sparse_file(indptr=[0, 10**9, 1, 1, 1, 1])),
    "16,777,216 features": ("x.npz", sparse_file(shape=[5, 10**12])),
    "neither a single array": ("x.npz", saved(np.savez, MATRIX, MATRIX)),
    "must be .npy, .npz, .mtx or .json": ("x.csv", NODES),
}


@pytest.mark.parametrize("message", BAD_MATRICES)
def test_a_faulty_matrix_is_explained(read, write, message):
    name, content = BAD_MATRICES[message]
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        read(features=write(name, content))


def test_a_compressed_bomb_is_refused(read, write, monkeypatch):
    monkeypatch.setattr(limits, "UNPACKS_FREELY", 1000)
    with pytest.raises(ValueError, match="unpacks to over 500 times"):
        read(features=write("x.npz", saved(np.savez_compressed, np.zeros((5, 10**5)))))


def test_lists_of_feature_ids(read):
    data = read(features="\ufeff" + LISTS)
    assert data.feature_names == (2, 5, 10)
    assert data.x.to_dense().tolist() == [[0, 1, 1], [1, 0, 0], [0, 1, 0], [0, 0, 0], [1, 0, 0]]
    assert "Left out: 'name', 'age', 'income' (not asked for); 'weight' (of the edges" in describe(data)
    assert read(features=LISTS, columns="age").feature_names == ("age", 2, 5, 10)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[10, 5]", "[1000000000000]", "node '007' has the feature id 1000000000000"),
        ("[10, 5]", "[-1]", "feature id -1"),
        ("[10, 5]", "[0.5]", "feature id 0.5"),
        ("[10, 5]", "3", "node '007' has 3 where a list"),
        ('"NA"', '"007"', "node '007' is listed more than once"),
        ('"NA"', '"na"', "node 'NA' is missing"),
        ("}", "", "line 1"),
        (LISTS, "[[1]]", "must map each node id"),
        (LISTS, '{"7": [0, 1, 0], "9": [1, 1, 0]}', "values, not ids"),
        pytest.param(LISTS, "[" * 10**5, "recursion", id="deep"),
    ],
)
def test_faulty_lists_are_explained(read, old, new, message):
    with pytest.raises(ValueError, match=rf"features\.json: .*{message}"):
        read(features=LISTS.replace(old, new))


def test_columns_are_aligned_by_name(read):
    data = read()
    assert torch.equal(align_features(data, ["Income", "age"]), data.x.flip(1))
    assert align_features(data, ["age", "income"]) is align_features(data, None) is data.x
    with pytest.raises(ValueError, match="lacks the model's feature columns 'height'"):
        align_features(data, ["age", "height"])
    with pytest.raises(ValueError, match="takes 3 features, but x has 2"):
        align_features(read(features=MATRIX), list("abc"))


def test_feature_ids_are_aligned(read):
    with pytest.warns(UserWarning, match="has not seen: 5$"):
        x = align_features(read(features=LISTS), [10, 3, "2"])
    assert x.is_sparse_csr
    assert x.to_dense().tolist() == [[1, 0, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0], [0, 0, 1]]


@pytest.mark.filterwarnings("error")
def test_without_features_each_node_has_its_own(read):
    data = read("id,label\nb,x\na,y\nc,\n", "a,b")
    assert torch.equal(data.x.to_dense(), torch.eye(3)) and data.feature_names == ("a", "b", "c")
    assert align_features(data, ["c", "gone", "a"]).to_dense().tolist() == [[0, 0, 1], [0, 0, 0], [1, 0, 0]]
    with pytest.raises(ValueError, match="knows none of the data's nodes"):
        align_features(data, ["age"])
