import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from graphuq.data import leave_out, load, synthetic_graph
from graphuq.graph import Graph, gkde
from graphuq.graph.gkde import gkde_prior


def path_graph(num_nodes):
    """0 → 1 → 2 → …"""
    return Graph(torch.stack([torch.arange(num_nodes - 1), torch.arange(1, num_nodes)]), num_nodes)


def by_shortest_paths(graph, nodes, labels, num_classes, sigma):
    sources, targets = graph.edge_index.numpy()
    edges = np.ones(len(sources)), (sources.astype(np.int32), targets.astype(np.int32))
    matrix = scipy.sparse.csr_matrix(edges, (graph.num_nodes, graph.num_nodes))
    hops = scipy.sparse.csgraph.shortest_path(matrix, unweighted=True)[nodes]
    return 1 + np.exp(-(hops.T**2) / (2 * sigma**2)) @ np.eye(num_classes)[labels]


@pytest.fixture
def set_threads():
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("file", "hidden"), [("gkde-cora.npy", []), ("gkde-cora-classes-0-3.npy", [4, 5, 6])]
)
def test_equals_the_authors_prior(data_folder, file, hidden):
    path = data_folder.parent / "expected" / file
    if not (path.exists() and (data_folder / "cora").exists()):
        pytest.skip(f"needs Cora and {file}")
    data = leave_out(load("cora"), hidden)
    alpha = gkde_prior(data.graph, data.train_mask, data.y[data.train_mask], 7 - len(hidden))
    np.testing.assert_allclose(alpha, np.load(path), rtol=0, atol=1e-5)


@settings(max_examples=100)
@given(
    num_nodes=st.integers(1, 200),
    degree=st.sampled_from([0, 0.7, 1.5, 4, 30]),
    num_sources=st.sampled_from([1, 5, 63, 64, 65, 128, 300, 1500]),
    num_classes=st.sampled_from([1, 2, 7, 100]),
    sigma=st.sampled_from([0.1, 0.5, 1.0, 3.0, 1e3]),
    symmetric=st.booleans(),
    seed=st.integers(0, 2**31),
)
def test_equals_shortest_paths(num_nodes, degree, num_sources, num_classes, sigma, symmetric, seed):
    rng = np.random.default_rng(seed)
    edges = torch.from_numpy(rng.integers(num_nodes, size=(2, int(degree * num_nodes))))
    graph = Graph(torch.cat([edges, edges.flip(0)], 1) if symmetric else edges, num_nodes)
    nodes, labels = rng.integers(num_nodes, size=num_sources), rng.integers(num_classes, size=num_sources)
    np.testing.assert_allclose(
        gkde_prior(graph, nodes, labels, num_classes, sigma),
        by_shortest_paths(graph, nodes, labels, num_classes, sigma),
        rtol=2**-23,
    )


def test_evidence_travels_along_the_edges(device):
    alpha = gkde_prior(path_graph(4).to(device), torch.tensor([1], device=device), [0], 2)
    expected = torch.tensor([[1, 1], [2, 1], [1.6065307, 1], [1.1353353, 1]], device=device)
    torch.testing.assert_close(alpha, expected)


def test_weights_do_not_change_hops():
    plain = path_graph(4)
    weighted = Graph(plain.edge_index, 4, torch.tensor([5.0, 0.0, -1.0]))
    assert torch.equal(gkde_prior(weighted, [0], [0], 1), gkde_prior(plain, [0], [0], 1))


def test_depth_grows_with_the_number_of_sources():
    """Seven hops from one source are lost in float32, and from 100,000 sources they are not."""
    alpha = gkde_prior(path_graph(9), [0] * 100_000, [0] * 100_000, 1)
    np.testing.assert_allclose(alpha[:, 0], 1 + 1e5 * np.exp(-(np.arange(9) ** 2) / 2), rtol=2**-23)
    assert alpha[7] > 1


@pytest.mark.parametrize(("sigma", "expected"), [(1e-300, [2] + [1] * 299), (1e308, [2] * 300)])
def test_extreme_widths(sigma, expected):
    assert gkde_prior(path_graph(300), [0], [0], 1, sigma)[:, 0].tolist() == expected


def test_no_labelled_nodes_give_a_flat_prior():
    assert torch.equal(gkde_prior(path_graph(3), [], [], 2), torch.ones(3, 2))


def test_same_bits_for_any_threads_order_and_form_of_nodes(set_threads):
    graph = Graph(torch.randint(3000, (2, 12_000)), 3000)
    y, mask = torch.randint(5, (3000,)), torch.rand(3000) < 0.7
    expected = gkde_prior(graph, mask, y[mask], 5)
    for threads in (1, 2, 5):
        set_threads(threads)
        nodes = mask.nonzero()[torch.randperm(int(mask.sum())), 0]
        assert torch.equal(gkde_prior(graph, nodes.int(), y[nodes].tolist(), 5), expected)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"graph": torch.tensor([[0], [1]])}, TypeError, "must be a graphuq.Graph"),
        ({"nodes": [0, 4]}, ValueError, "nodes must be from 0 to 3, but one is 4"),
        ({"nodes": [-1, 0]}, ValueError, "nodes .* one is -1"),
        ({"nodes": [0.0, 1.0]}, TypeError, "nodes must be integers"),
        ({"nodes": [[0, 1]]}, ValueError, "nodes must be one-dimensional"),
        ({"nodes": [True, True]}, ValueError, r"mask of nodes must have shape \[4\]"),
        ({"labels": [0, 2]}, ValueError, "labels must be from 0 to 1, but one is 2"),
        ({"labels": [0, -1]}, ValueError, "labels .* one is -1"),
        ({"labels": [0.5, 1]}, TypeError, "labels must be integers"),
        ({"labels": [0, 1, -1, 5]}, ValueError, r"4 labels for 2 nodes; pass y\[nodes\]"),
        ({"num_classes": 0}, ValueError, "num_classes"),
        *[({"sigma": sigma}, ValueError, "sigma") for sigma in (0, -1, float("nan"), float("inf"))],
    ],
)
def test_bad_arguments_are_named(change, error, message):
    arguments = {"graph": path_graph(4), "nodes": [0, 1], "labels": [0, 1], "num_classes": 2}
    with pytest.raises(error, match=message):
        gkde_prior(**arguments | change)


@pytest.fixture(scope="module")
def labelled():
    """A generated graph whose every other node is labelled: 500 of each class, or so."""
    data = synthetic_graph(3_000, 30_000, 1, 3)
    return data.graph, torch.arange(0, 3_000, 2), data.y[::2], 3


@pytest.mark.parametrize("sigma", [0.1, 1.0, 3.0])
def test_the_mean_over_every_draw_is_the_exact_prior(sigma, monkeypatch):
    """With loops, parallel edges, repeated nodes, and classes of 12, 0, 2 and 6 nodes."""
    rng = np.random.default_rng(0)
    graph = Graph(rng.integers(30, size=(2, 150)), 30)
    nodes, labels = rng.integers(30, size=20), np.repeat([0, 2, 3], [12, 2, 6])

    class Start(int):
        def integers(self, limit):
            return self % limit

    monkeypatch.setattr(np.random, "default_rng", Start)
    estimates = torch.stack(
        [gkde_prior(graph, nodes, labels, 5, sigma, samples=5, seed=s) for s in range(12)]
    )
    expected = by_shortest_paths(graph, nodes, labels, 5, sigma)
    np.testing.assert_allclose(estimates.double().mean(0), expected, rtol=2**-22)
    np.testing.assert_allclose(estimates[3, :, 2], expected[:, 2], rtol=2**-22)  # small enough to take whole
    assert sigma < 1 or not torch.equal(estimates[0], estimates[-1])


def test_more_samples_come_closer(labelled):
    exact = gkde_prior(*labelled)
    errors = [
        (gkde_prior(*labelled, samples=count) / exact - 1).abs().mean() for count in (16, 64, 256, 10**6)
    ]
    assert errors[0] > errors[1] > errors[2] > errors[3] == 0 and errors[1] < 0.15


def test_an_estimate_depends_on_the_seed_alone(labelled, set_threads):
    graph, nodes, labels, classes = labelled
    set_threads(1)
    first = gkde_prior(*labelled, samples=100, seed=1)
    set_threads(3)
    assert torch.equal(first, gkde_prior(graph, nodes.flip(0), labels.flip(0), classes, samples=100, seed=1))
    assert not torch.equal(first, gkde_prior(*labelled, samples=100, seed=2))


@pytest.mark.filterwarnings("error")
def test_auto_estimates_past_its_budget_and_says_so(labelled, monkeypatch):
    graph, nodes, _, _ = labelled
    uneven = graph, nodes, (torch.arange(1_500) >= 40).long(), 2
    exact = gkde_prior(*uneven)
    monkeypatch.setattr(gkde, "AFFORDABLE_WORK", 5 * 33_000)  # five words, of which class 0 needs 40 bits
    with pytest.warns(UserWarning, match="estimated from 280 nodes of each class"):
        assert torch.equal(gkde_prior(*uneven), gkde_prior(*uneven, samples=280))
    assert torch.equal(gkde_prior(*uneven, samples="all"), exact)
    monkeypatch.setattr(gkde, "AFFORDABLE_WORK", 1)
    with pytest.warns(UserWarning, match="estimated from 64 nodes"):
        gkde_prior(*uneven)


@pytest.mark.filterwarnings("error")
def test_auto_stays_exact_where_searches_stay_local(monkeypatch):
    monkeypatch.setattr(gkde, "AFFORDABLE_WORK", 10**5)  # less than one search of the whole graph
    arguments = path_graph(100_000), torch.arange(0, 100_000, 100), torch.zeros(1_000, dtype=int), 1
    assert torch.equal(gkde_prior(*arguments), gkde_prior(*arguments, samples="all"))


@pytest.mark.parametrize(("samples", "error"), [(0, ValueError), ("exact", ValueError), (0.5, TypeError)])
def test_bad_samples_are_named(samples, error):
    with pytest.raises(error, match="samples"):
        gkde_prior(path_graph(3), [0], [0], 1, samples=samples)
