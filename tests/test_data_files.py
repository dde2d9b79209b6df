"""Reading files and fetching them. Every download is from a server on loopback."""

import codecs
import hashlib
import io
import os
import pickle
import shutil
import subprocess
import threading
import zipfile
from collections import defaultdict
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pooch
import pytest
import scipy.sparse
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from graphuq.data import load, read
from graphuq.data.catalogue import CATALOGUE, GIT_BLOB_IDS, SHA256, Entry
from graphuq.data.planetoid import PARTS

# The repeated edge below sums to a weight of 2 in a matrix.
pytestmark = pytest.mark.filterwarnings("ignore:ignoring the edge weights")

# A generated graph of seven nodes. Its edges have a duplicate, a reversed pair and a self-loop.
X = np.arange(21, dtype=np.float32).reshape(7, 3) % 4
Y = np.array([0, 1, 0, 1, 1, 0, 1])
EDGES = np.array([[0, 1], [0, 1], [1, 0], [1, 4], [2, 2], [6, 4], [3, 5]])
UNDIRECTED = [[0, 1], [1, 0], [1, 4], [3, 5], [4, 1], [4, 6], [5, 3], [6, 4]]

DAMAGE = {
    "empty": lambda content: b"",
    "truncated": lambda content: content[: len(content) // 2],
    "html": lambda content: b"<!DOCTYPE html><html><body>Too many requests</body></html>",
}


def csr_arrays(prefix, matrix):
    matrix = scipy.sparse.csr_array(matrix)
    return {
        f"{prefix}_{key}": np.array(getattr(matrix, key)) for key in ("data", "indices", "indptr", "shape")
    }


EDGE_LIST = {"edges": EDGES, "node_features": X, "node_labels": Y}
MATRICES = {
    **csr_arrays("adj", scipy.sparse.coo_array((np.ones(7), tuple(EDGES.T)), (7, 7))),
    **csr_arrays("attr", X),
    "labels": Y,
}


def respelt(arrays, spelling):
    return {key.replace("_", spelling): array for key, array in arrays.items()}


def write_npz(path, arrays):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})
    return path


def write_planetoid(folder, name="tiny", protocol=2, **changes):
    """Nodes 0 and 1 train, 2 and 3 validate, 6 and 4 test, and the files skip 5."""
    folder.mkdir(parents=True, exist_ok=True)
    parts = {"graph": defaultdict(list, {v: EDGES[EDGES[:, 0] == v, 1].tolist() for v in range(7)})}
    for prefix, nodes in (("", [0, 1]), ("all", [0, 1, 2, 3]), ("t", [6, 4])):
        parts[f"{prefix}x"] = scipy.sparse.csr_matrix(X[nodes])
        parts[f"{prefix}y"] = np.asfortranarray(np.eye(2)[Y[nodes]], ">i4")
    for part, value in (parts | {"test.index": b"6\n4\n"} | changes).items():
        content = value if isinstance(value, bytes) else pickle.dumps(value, protocol)
        (folder / f"ind.{name}.{part}").write_bytes(content)
    return folder


def split_sizes(data):
    return [int(mask.sum()) for mask in (data.train_mask, data.val_mask, data.test_mask)]


class Call:
    """Pickles as a call of `function`, followed by `__setstate__` if there is a state."""

    def __init__(self, function, *arguments, state=None):
        self.reduced = function, arguments, state

    def __reduce__(self):
        return self.reduced


def forged_csr(**parts):
    matrix = scipy.sparse.csr_matrix(X[[6, 4]])
    vars(matrix).update(parts)
    return matrix


@pytest.fixture(autouse=True)
def no_real_addresses(monkeypatch, tmp_path):
    for name, entry in CATALOGUE.items():
        monkeypatch.setitem(CATALOGUE, name, entry._replace(url="nowhere://"))
    monkeypatch.setattr(pooch, "os_cache", lambda project: tmp_path / "cache")


@pytest.fixture
def real(data_folder):
    def find(name):
        if not (data_folder / name).exists():
            pytest.skip(f"needs {name} under GRAPHUQ_DATA")
        return data_folder / name

    return find


@pytest.mark.parametrize(
    ("name", "nodes", "edges", "features", "classes", "split"),
    [
        ("cora", 2708, 5278, 1433, 7, [140, 500, 1000]),
        ("citeseer", 3327, 4552, 3703, 6, [120, 500, 1000]),
        ("amazon-photo", 7487, 119_043, 745, 8, [160, 500, 6827]),
        ("amazon-computers", 13_381, 245_778, 767, 10, [200, 500, 12_681]),
        ("coauthor-physics", 34_493, 247_962, 8415, 5, [100, 500, 33_893]),
    ],
)
def test_named_datasets_have_the_published_sizes(real, name, nodes, edges, features, classes, split):
    real(name)
    source = read(name.upper().replace("-", "_"))
    data, other = source.split(0), source.split(1)
    assert (data.name, data.graph.num_edges, data.num_classes) == (name, 2 * edges, classes)
    assert data.x.shape == (nodes, features) and (data.x.values() == 1).all()
    assert split_sizes(data) == split and (data.y[data.train_mask].bincount() == 20).all()
    assert data.graph is other.graph
    assert torch.equal(data.train_mask, other.train_mask) == (name in ("cora", "citeseer"))


@pytest.mark.parametrize(("name", "unlabelled"), [("cora", 0), ("citeseer", 15)])
def test_planetoid_equals_pyg(real, tmp_path, name, unlabelled):
    pyg_io = pytest.importorskip("torch_geometric.io")
    expected = pyg_io.read_planetoid_data(str(shutil.copytree(real(name), tmp_path / name)), name)
    data = load(name)
    assert torch.equal(data.x.to_dense(), expected.x)
    assert torch.equal(data.graph.edge_index, expected.edge_index.unique(dim=1))
    assert (data.y == -1).sum() == unlabelled and torch.equal(data.y.clamp(min=0), expected.y)
    for key in ("train_mask", "val_mask", "test_mask"):
        assert torch.equal(getattr(data, key), expected[key])


@pytest.mark.parametrize(
    ("file", "edges", "sparse"),
    [("cora.npz", 5278, True), ("tolokers.npz", 519_000, False), ("squirrel_filtered.npz", 46_998, True)],
)
def test_published_npz_files(real, file, edges, sparse):
    data = load(real(f"files/{file}"))
    assert (data.name, data.graph.num_edges, data.x.is_sparse_csr) == (None, 2 * edges, sparse)


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("by_name", [True, False])
def test_citeseers_file_under_coras_name(real, tmp_path, monkeypatch, part, by_name):
    folder = shutil.copytree(real("cora"), tmp_path / "cora", copy_function=shutil.copyfile)
    shutil.copyfile(real("citeseer") / f"ind.citeseer.{part}", folder / f"ind.cora.{part}")
    monkeypatch.setenv("GRAPHUQ_DATA", str(tmp_path))
    with pytest.raises(ValueError, match=rf"ind\.cora\.{part}\b"):
        load("cora" if by_name else folder)


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_planetoid_folder(tmp_path, protocol):
    data = load(write_planetoid(tmp_path, protocol=protocol))
    assert data.graph.edge_index.T.tolist() == UNDIRECTED
    np.testing.assert_array_equal(data.x.to_dense(), X * (np.arange(7) != 5)[:, None])
    assert data.y.tolist() == [0, 1, 0, 1, 1, -1, 1]
    assert (data.train_mask * 1 + data.val_mask * 2 + data.test_mask * 3).tolist() == [1, 1, 2, 2, 3, 0, 3]
    assert data.name is None


@pytest.mark.parametrize("part", PARTS)
@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_planetoid_file_is_named(tmp_path, part, damage):
    path = write_planetoid(tmp_path) / f"ind.tiny.{part}"
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(ValueError, match=rf"{path.name}\b"):
        load(tmp_path)


@pytest.mark.parametrize(
    ("part", "value", "message"),
    [
        ("tx", forged_csr(indices=np.array([0, 1, 10**9, 2])), "column index outside"),
        ("tx", forged_csr(indices=np.array([0, 1, -1, 2])), "column index outside"),
        ("tx", forged_csr(indices=np.zeros(4)), "not integers"),
        ("tx", forged_csr(indptr=np.array([0, 10**9, 4])), "row offsets"),
        ("tx", forged_csr(data=np.ones(1)), "row offsets"),
        ("tx", forged_csr(data=np.full(4, np.nan)), "is nan"),
        ("tx", forged_csr(_shape=(2, 2**31)), "2,147,483,648 columns"),
        ("tx", {0: [1]}, "no array"),
        ("ty", np.array([[None]]), "other than real numbers"),
        ("ty", Call(np.ndarray, (1,), "O", b"AAAAAAAA"), "no array"),
        ("ty", Call(codecs.encode, "text", "rot13"), "no array"),
        ("ty", np.ones((2, 2)), "one-hot"),
        ("ty", np.ones(2), "where a matrix belongs"),
        ("y", np.eye(2)[::-1], "not the first rows"),
        ("graph", np.eye(2), "lists of neighbours"),
        ("graph", {node: [0.5] for node in range(7)}, "lists of neighbours"),
        ("graph", {node: [7] for node in range(7)}, "names node 7"),
        ("graph", b"\x80\x02Nr\xff\xff\xff\x7f.", "not a pickle of one matrix"),
        pytest.param("graph", b"\x80\x02}N" + b"\x85" * 10**5 + b"Ns.", "not a pickle of", id="deep-tuple"),
        ("test.index", b"6 6", "repeats a node"),
        ("test.index", b"6 2147483647", "2,147,483,648 nodes"),
    ],
)
def test_malformed_planetoid_file_is_named(tmp_path, part, value, message):
    with pytest.raises(ValueError, match=rf"ind\.tiny\.{part}: .*{message}"):
        load(write_planetoid(tmp_path, **{part: value}))


@settings(max_examples=100, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(part=st.sampled_from(PARTS), position=st.integers(0, 10_000), byte=st.integers(0, 255))
def test_a_changed_byte_loads_or_is_named(tmp_path, part, position, byte):
    path = write_planetoid(tmp_path) / f"ind.tiny.{part}"
    content = bytearray(path.read_bytes())
    content[position % len(content)] = byte
    path.write_bytes(content)
    try:
        assert load(tmp_path).graph.num_nodes == 7
    except ValueError as error:
        assert path.name in str(error)


def test_no_file_runs_code(tmp_path):
    trace = tmp_path / "ran"
    payload = Call(os.mkdir, str(trace))
    with pytest.raises(ValueError, match=r"ind\.tiny\.graph: .*mkdir, which is not allowed"):
        load(write_planetoid(tmp_path, graph=payload))
    with pytest.raises(ValueError, match=r"a\.npz: labels must hold real numbers"):
        load(write_npz(tmp_path / "a.npz", MATRICES | {"labels": np.array([payload] * 7)}))
    assert load(write_npz(tmp_path / "b.npz", MATRICES | {"metadata": np.array(payload)})).num_classes == 2
    pickled = dict.fromkeys(("edge_attr_matrix", "edge_attr_names", "metadata"), np.array(payload))
    assert load(write_npz(tmp_path / "c.npz", respelt(MATRICES, "_matrix.") | pickled)).num_classes == 2
    assert not trace.exists()


@pytest.mark.parametrize(
    ("arrays", "sparse"),
    [
        (EDGE_LIST, False),
        (
            {"edges": EDGES.astype("u8"), "node_features": X.astype(">f8"), "node_labels": Y.astype("u2")},
            False,
        ),
        (MATRICES, True),
        (MATRICES | {"attr_matrix": X}, False),
        (respelt(MATRICES, "_matrix."), True),
        (respelt(MATRICES, "_matrix_"), True),
        (respelt(MATRICES, "_matrix.") | {"attr_matrix": X}, False),
    ],
)
def test_npz_layouts(tmp_path, arrays, sparse):
    data = load(str(write_npz(tmp_path / "graph.npz", arrays)))
    assert data.graph.edge_index.T.tolist() == UNDIRECTED
    np.testing.assert_array_equal(data.x.to_dense(), X)
    assert (data.x.is_sparse_csr, data.y.tolist(), split_sizes(data)) == (sparse, Y.tolist(), [3, 2, 2])


def test_a_missing_array_is_named_as_the_file_would_spell_it(tmp_path):
    with pytest.raises(ValueError, match=r"no array named attr_matrix\.data"):
        load(write_npz(tmp_path / "graph.npz", respelt(MATRICES | {"attr_data": None}, "_matrix.")))


def test_cora_ml(real):
    data = load(real("files/cora_ml.npz"))
    assert (*data.x.shape, data.num_classes, data.ids[0]) == (2995, 2879, 7, "129558")


def test_npz_names_and_direction(tmp_path):
    names = {"node_names": np.array([*"abcdef", "g\n"], "S"), "class_names": np.array(["007", "NA"])}
    data = load(write_npz(tmp_path / "graph.npz", EDGE_LIST | names), directed=True)
    assert (data.ids, data.class_names) == ((*"abcdef", "g\n"), ("007", "NA"))
    assert data.graph.edge_index.T.tolist() == [[0, 1], [1, 0], [1, 4], [3, 5], [6, 4]]
    pickled = {"class_names": np.array(["a", None])}
    assert load(write_npz(tmp_path / "graph.npz", EDGE_LIST | pickled)).class_names is None


def test_npz_without_edges(tmp_path):
    assert load(write_npz(tmp_path / "graph.npz", EDGE_LIST | {"edges": EDGES[:0]})).graph.num_edges == 0


def test_the_seed_picks_among_a_files_splits(tmp_path):
    nodes = np.eye(7, dtype=bool)
    masks = {"train_masks": nodes[:2], "val_masks": nodes[2:4], "test_masks": nodes[4:6]}
    source = read(write_npz(tmp_path / "graph.npz", EDGE_LIST | masks))
    for seed in range(3):
        data = source.split(seed)
        np.testing.assert_array_equal(
            [data.train_mask, data.val_mask, data.test_mask], nodes[seed % 2 : 6 : 2]
        )


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": X}, "expected the arrays .* but it has a"),
        (EDGE_LIST | {"node_features": None}, "no array named node_features"),
        (EDGE_LIST | {"node_features": X[:6]}, r"7 labels but features of shape \[6, 3\]"),
        (EDGE_LIST | {"node_features": X + np.nan}, "feature 0 of node 0 is nan"),
        (EDGE_LIST | {"node_labels": Y / 2}, "node 1 has 0.5"),
        (EDGE_LIST | {"node_labels": Y.astype(str)}, "node_labels must hold real numbers"),
        (
            EDGE_LIST | {"node_labels": np.arange(10_001), "node_features": np.ones((10_001, 1))},
            "10,000 classes",
        ),
        (EDGE_LIST | {"node_labels": Y + 1, "class_names": np.array(["a", "b"])}, "the labels reach 2"),
        (MATRICES | {"attr_shape": np.array([7, 2**30])}, "16,777,216 features"),
        (EDGE_LIST | {"node_labels": Y[:0]}, "0 nodes"),
        (EDGE_LIST | {"edges": EDGES.T}, r"shape \[edges, 2\]"),
        (EDGE_LIST | {"edges": EDGES * 1.0}, "edges must be integers"),
        (EDGE_LIST | {"edges": EDGES - 1}, "names node -1"),
        (EDGE_LIST | {"edges": EDGES + 2**32}, "names node 4294967296"),
        (EDGE_LIST | {"train_masks": np.eye(7)[:2], "val_masks": np.eye(7)[[3, 1]]}, "overlap"),
        (MATRICES | {"adj_shape": np.array([7, 8])}, r"adjacency matrix of shape \[7, 8\]"),
        (MATRICES | {"adj_shape": np.array([2**31, 2**31])}, "takes 1 to 2,147,483,647"),
        (MATRICES | {"adj_indices": MATRICES["adj_indices"] + 10**6}, "adj matrix has a column index"),
        (MATRICES | {"attr_indptr": MATRICES["attr_indptr"][::-1]}, "row offsets of the attr matrix"),
    ],
)
def test_malformed_npz_is_named(tmp_path, arrays, message):
    with pytest.raises(ValueError, match=rf"graph\.npz: .*{message}"):
        load(write_npz(tmp_path / "graph.npz", arrays))


@pytest.mark.parametrize("damage", DAMAGE)
def test_damaged_npz_is_named(tmp_path, damage):
    path = write_npz(tmp_path / "graph.npz", MATRICES)
    path.write_bytes(DAMAGE[damage](path.read_bytes()))
    with pytest.raises(ValueError, match=r"graph\.npz: (the file is empty|it is truncated or)"):
        load(path)


def test_too_many_nodes_are_refused_from_the_header(tmp_path):
    path = write_npz(tmp_path / "graph.npz", EDGE_LIST | {"node_labels": None})
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(header, {"descr": "<i8", "fortran_order": False, "shape": (2**31,)})
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("node_labels.npy", header.getvalue())
    with pytest.raises(ValueError, match="2,147,483,648 nodes"):
        load(path)


def test_paths_that_hold_no_single_dataset(tmp_path):
    for nothing in ("coraa", "", tmp_path / "cora"):
        with pytest.raises(FileNotFoundError, match=r"nor the name of a dataset \(cora, citeseer"):
            load(nothing)
    with pytest.raises(FileNotFoundError, match="no Planetoid files"):
        load(tmp_path)
    with pytest.raises(ValueError, match=r"several datasets \(a, b\)"):
        load(write_planetoid(write_planetoid(tmp_path, "a"), "b"))


@pytest.fixture
def server(tmp_path, monkeypatch):
    """Publishes the graph as two named datasets: `tiny` (Planetoid, with checksums) and `shop` (npz)."""

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            pass

        def do_GET(self):
            httpd.requests.append(self.path)
            super().do_GET()

    folder = write_planetoid(tmp_path / "served")
    for path in folder.iterdir():
        monkeypatch.setitem(SHA256, path.name, hashlib.sha256(path.read_bytes()).hexdigest())
    write_npz(folder / "shop.npz", MATRICES)

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as httpd:
        httpd.folder, httpd.url, httpd.requests = folder, f"http://127.0.0.1:{httpd.server_port}/", []
        monkeypatch.setitem(CATALOGUE, "tiny", Entry("tiny", httpd.url, (7, 3, 2)))
        monkeypatch.setitem(CATALOGUE, "shop", Entry("shop", httpd.url, (7, 3, 2), "shop.npz", binarise=True))
        monkeypatch.delenv("GRAPHUQ_DATA", raising=False)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        yield httpd
        httpd.shutdown()


@pytest.mark.parametrize(("name", "files"), [("tiny", 8), ("shop", 1)])
def test_downloads_once(server, capfd, name, files):
    assert load(name).name == load(name).name == name
    assert len(server.requests) == files
    assert capfd.readouterr().out == ""


def test_a_named_npz_keeps_its_largest_component(server):
    data = load("shop")
    assert data.graph.edge_index.T.tolist() == [[0, 1], [1, 0], [1, 2], [2, 1], [2, 3], [3, 2]]
    np.testing.assert_array_equal(data.x.to_dense(), X[[0, 1, 4, 6]] > 0)
    np.testing.assert_array_equal(data.y, Y[[0, 1, 4, 6]])


@pytest.mark.parametrize(("name", "file"), [("tiny", "ind.tiny.tx"), ("shop", "shop.npz")])
@pytest.mark.parametrize("damage", [*DAMAGE, "absent"])
def test_a_bad_download_is_explained_and_not_kept(server, tmp_path, name, file, damage):
    path, cache = server.folder / file, tmp_path / "cache" / name
    content = path.read_bytes()
    path.unlink() if damage == "absent" else path.write_bytes(DAMAGE[damage](content))
    with pytest.raises((FileNotFoundError, ValueError)) as failure:
        load(name)
    assert all(words in str(failure.value) for words in (file, server.url, f"put it in {cache}"))
    assert {kept.name for kept in cache.iterdir()} <= set(SHA256) - {file}

    path.write_bytes(content)
    assert load(name).name == name


def test_a_download_of_another_graph_is_not_kept(server, tmp_path):
    write_npz(server.folder / "shop.npz", MATRICES | {"labels": np.arange(7) % 3})
    with pytest.raises(ValueError, match=r"shop\.npz: .* are \(7, 3, 3\), not \(7, 3, 2\)"):
        load("shop")
    assert not list((tmp_path / "cache" / "shop").iterdir())


def test_every_published_file_has_a_checksum():
    assert {file for entry in CATALOGUE.values() for file in entry.files} == {*SHA256, *GIT_BLOB_IDS}


@pytest.mark.skipif(not shutil.which("git"), reason="git is the oracle")
def test_an_archive_is_held_to_its_blob_id_only_as_it_is_downloaded(server, tmp_path, monkeypatch):
    path, cache = server.folder / "shop.npz", tmp_path / "cache" / "shop"
    blob_id = subprocess.check_output(["git", "hash-object", "--no-filters", path], text=True).strip()
    monkeypatch.setitem(GIT_BLOB_IDS, "shop.npz", blob_id)
    published = path.read_bytes()
    write_npz(path, MATRICES | {"labels": 1 - Y})  # of the same sizes
    with pytest.raises(FileNotFoundError, match=r"download shop\.npz .*checksum is not the publisher's"):
        load("shop")
    assert not list(cache.iterdir())

    path.write_bytes(published)
    assert load("shop").y.tolist() == [0, 1, 1, 1]
    for folder in (cache, tmp_path / "mine" / "shop"):
        folder.mkdir(parents=True, exist_ok=True)
        write_npz(folder / "shop.npz", MATRICES | {"labels": 1 - Y})
        monkeypatch.setenv("GRAPHUQ_DATA", str(tmp_path / "mine"))
        assert load("shop").y.tolist() == [1, 0, 0, 0]
    assert len(server.requests) == 2


def test_the_users_folder_comes_first_and_is_never_changed(server, tmp_path, monkeypatch):
    root = tmp_path / "mine"
    monkeypatch.setenv("GRAPHUQ_DATA", str(root))
    folder = write_planetoid(root / "tiny")
    assert load("tiny").name == "tiny"

    (folder / "ind.tiny.ty").unlink()
    with pytest.raises(FileNotFoundError, match=r"ind\.tiny\.ty is missing"):
        load("tiny")
    assert not server.requests

    assert load("shop").name == "shop"
    assert server.requests == ["/shop.npz"]
    assert len(list(root.rglob("*"))) == 8  # the folder and its seven files
