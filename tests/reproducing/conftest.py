import numpy as np
import pytest
import scipy.sparse

from graphuq.data.catalogue import CATALOGUE
from graphuq.data.source import Source
from graphuq.reproduction import runner

from ..ops.generated import communities
from ..test_data_files import write_planetoid


@pytest.fixture(autouse=True)
def no_data(tmp_path, monkeypatch):
    """An empty cache, and for all but Pubmed an empty folder, which fails to load and is never downloaded."""
    for name in CATALOGUE.keys() - {"pubmed"}:
        (tmp_path / "data" / name).mkdir(parents=True)
    monkeypatch.setenv("GRAPHUQ_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr("pooch.Pooch.fetch", lambda cache, file: (cache.abspath / file).stat())
    runner._source.cache_clear()


@pytest.fixture
def small_graphs(monkeypatch):
    """In this process, every dataset but Pubmed is one small generated graph."""
    data = communities(nodes=140, classes=7)
    masks = data.train_mask[None], data.val_mask[None], data.test_mask[None]

    def read(name):
        return Source(data.graph, data.x, data.y, masks, {"name": name})

    monkeypatch.setattr(runner, "_source", read)
    monkeypatch.setattr(runner, "read", read)
    return read


def write_generated_pubmed(folder):
    """Files of Pubmed's size that other processes can load too: a ring, whose features hint at the class."""
    nodes, features, classes = CATALOGUE["pubmed"].counts
    y = np.arange(nodes) * 7 // 2 % classes
    words = y + np.random.default_rng(0).integers(4, size=nodes)
    x = scipy.sparse.csr_matrix((np.ones(nodes, "f4"), (np.arange(nodes), words)), (nodes, features))
    parts = {"graph": {node: [(node + 1) % nodes] for node in range(nodes)}}
    for prefix, rows in (("", slice(60)), ("all", slice(-1000)), ("t", slice(-1000, None))):
        parts |= {f"{prefix}x": x[rows], f"{prefix}y": np.eye(classes, dtype="i4")[y[rows]]}
    parts["test.index"] = "\n".join(map(str, range(nodes - 1000, nodes))).encode()
    write_planetoid(folder / "pubmed", "pubmed", **parts)
