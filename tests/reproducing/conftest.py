import numpy as np
import pytest
import scipy.sparse
import torch

from graphuq.data.catalogue import CATALOGUE
from graphuq.data.source import Source
from graphuq.reproduction import runner

from ..ops.generated import communities
from ..test_data_files import csr_arrays, write_npz


@pytest.fixture(autouse=True)
def no_data(tmp_path, monkeypatch):
    """For each dataset an empty folder, which fails to load and is never downloaded."""
    for name in CATALOGUE:
        (tmp_path / "data" / name).mkdir(parents=True)
    monkeypatch.setenv("GRAPHUQ_DATA", str(tmp_path / "data"))
    monkeypatch.setattr("pooch.os_cache", lambda name: tmp_path / "cache" / name)
    monkeypatch.setattr("pooch.Pooch.fetch", lambda cache, file, **_: (cache.abspath / file).stat())
    runner._source.cache_clear()


@pytest.fixture
def small_graphs(monkeypatch):
    """In this process, every dataset is one small generated graph."""
    data = communities(nodes=140, classes=7)
    test = data.test_mask & (torch.arange(140) < 120)  # some nodes are in no mask, as in the citation graphs
    masks = data.train_mask[None], data.val_mask[None], test[None]

    def read(name):
        return Source(data.graph, data.x, data.y, masks, {"name": name})

    monkeypatch.setattr(runner, "_source", read)
    monkeypatch.setattr(runner, "read", read)
    return read


def write_generated_photo(folder):
    """A file of Amazon Photo's size that other processes can load too: a ring, with telling features."""
    entry = CATALOGUE["amazon-photo"]
    nodes, features, classes = entry.counts
    ones, places = np.ones(nodes, "f4"), np.arange(nodes)
    y = places * 7 // 2 % classes
    words = y + np.random.default_rng(0).integers(4, size=nodes)
    x = scipy.sparse.csr_array((ones, (places, words)), (nodes, features))
    ring = scipy.sparse.csr_array((ones, (places, (places + 1) % nodes)), (nodes, nodes))
    write_npz(
        folder / entry.name / entry.npz, csr_arrays("adj", ring) | csr_arrays("attr", x) | {"labels": y}
    )
