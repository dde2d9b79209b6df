import collections
import copy
import itertools

import pytest
import scipy.stats
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.graph.sampling import FeatureRows, Sampler
from graphuq.models.catalogue import find_recipe
from graphuq.ops.aggregation import masked_product

CPU = torch.device("cpu")
KEY = as_key(0, CPU)


def untidy(weighted, nodes=30, edges=200):
    """Directed, with parallel edges, repeated loops and isolated nodes."""
    ends = torch.cat([torch.randint(nodes - 2, (2, edges)), torch.tensor([[3, 3], [3, 3]])], dim=1)
    return gq.Graph(ends, nodes, torch.rand(edges + 2) + 0.1 if weighted else None)


def heard(sampler, nodes, key):
    """For each node, those that the last layer reads for it."""
    _, block = sampler._draw(torch.tensor(nodes, dtype=torch.int32).numpy(), 0, key)
    reached = sampler.around(torch.tensor(nodes), key)[0]
    return [reached[block.pattern.source[block.pattern.target == row]].tolist() for row in range(len(nodes))]


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("gcn", {"layers": 3}),
        ("gat", {"heads": 2}),
        ("gcn-bbgdc", {}),
        ("gcn-bbgdc", {"keep_self_loops": True, "normalize": "sym"}),
        ("gcn-de", {"normalize": "sym"}),
    ],
)
def test_with_every_neighbour_a_batch_gives_the_whole_graphs_outputs(name, settings, weighted, device):
    graph, x, nodes = untidy(weighted), torch.randn(30, 5, device=device), torch.tensor([29, 3, 17, 0])
    model = gq.Model(find_recipe(name, None, settings | {"hidden": 4, "features": "raw"}), 5, 3).to(device)
    key, network = as_key(0, device), model.backbone.eval()
    reached, blocks = model.method.sampler(graph, model.method.per_hop(-1), device).around(nodes, key)
    outputs = network(x[reached], blocks, key), network(x, graph.to(device), key)[nodes]
    assert_close(*outputs)
    weights = list(network.parameters())
    assert_close(*(torch.autograd.grad(out.square().sum(), weights) for out in outputs))


@pytest.mark.parametrize("normalize", ["row", "sym"])
@pytest.mark.parametrize("learn", [None, "beta-bernoulli"])
def test_blocks_of_all_nodes_and_neighbours_renormalise_as_the_graph_does(learn, normalize):
    graph, x = untidy(weighted=True), torch.randn(30, 4)
    conv = gq.nn.GDCConv(4, 4, learn=learn, in_blocks=2, out_blocks=2, renormalize=True, normalize=normalize)
    (block,) = Sampler(graph, [-1], "kept", CPU).everywhere(KEY)
    assert_close(conv(x, block, seed=1), conv(x, graph, seed=1))


def test_a_source_without_edges_in_its_block_counts_with_its_mean_kept_degree():
    graph = gq.Graph([[1, 2, 3, 4], [0, 1, 1, 1]])  # node 0 hears node 1, which hears three more
    reached, (block,) = Sampler(graph, [-1], "kept", CPU).around(torch.tensor([0]), KEY)
    conv = gq.nn.GDCConv(1, 1, drop=0.25, renormalize=True, bias=False)
    outs = torch.cat([conv(torch.tensor([[0.0], [1.0]]), block, seed=seed) for seed in range(20)])
    expected = torch.tensor([0, (2 * (1 + 0.75 * 3)) ** -0.5])
    assert reached.tolist() == [0, 1]
    assert_close((outs / conv.lin.weight).unique(), expected)


@pytest.mark.parametrize("loops", ["kept", "drawn"])
def test_every_subset_of_neighbours_is_as_likely(loops):
    hubs, others = 3000, 5  # each hub hears the same few nodes
    graph = gq.Graph(torch.cartesian_prod(torch.arange(others), others + torch.arange(hubs)).t())
    (block,) = Sampler(graph, [2], loops, CPU).everywhere(KEY)
    drawn = block.pattern.source[others:].view(hubs, 3).clamp(max=others)  # a hub's own loop is `others`
    counts = collections.Counter(map(tuple, drawn.sort().values.tolist()))
    subsets = [
        one for one in itertools.combinations(range(others + 1), 3) if loops == "drawn" or others in one
    ]
    assert sorted(counts) == subsets and scipy.stats.chisquare(list(counts.values())).pvalue > 0.001
    assert block.pattern.num_loops == (block.pattern.source == block.pattern.target).sum()


@pytest.mark.parametrize("kind", ["sym", "row"])
def test_an_aggregation_is_unbiased(kind):
    graph, x = untidy(weighted=True), torch.rand(30, 1)
    sampler = Sampler(graph, [2], "kept", CPU)
    blocks = (sampler.everywhere(KEY._replace(first_sample=sample))[0] for sample in range(500))
    spread, mean = torch.std_mean(
        torch.stack([masked_product(b.normalized(kind), x, None) for b in blocks]), 0
    )
    error = (mean - gq.ops.aggregate(graph.normalized(kind), x)).abs()
    assert (error <= 4 * spread / 500**0.5 + 1e-6).all() and spread.mean() > 0.05


def test_a_nodes_neighbours_depend_on_the_key_and_not_on_its_batch():
    sampler = Sampler(untidy(weighted=False, edges=600), [3], "kept", CPU)
    alone = heard(sampler, [7], KEY)
    assert heard(sampler, [2, 9, 7], KEY)[2:] == alone == heard(copy.deepcopy(sampler), [7], KEY)
    for other in (as_key(1, CPU), KEY.child(0), KEY._replace(first_sample=1)):
        assert heard(sampler, [7], other) != alone


def test_the_first_fanout_is_the_batchs_own_and_the_graph_gains_no_weighted_form():
    graph = gq.Graph(torch.ones(200, 200).fill_diagonal_(0).nonzero().t())
    reached, (first, last) = Sampler(graph, [5, 2], "kept", CPU).around(torch.tensor([4]), KEY)
    assert (last.pattern.num_targets, last.pattern.num_sources, first.pattern.num_targets) == (1, 6, 6)
    assert first.pattern.num_edges == 6 * 3 and reached[0] == 4 and len(reached.unique()) == len(reached)
    assert "looped" not in graph.adjacency._forms and graph.adjacency.csr().weights is None


def test_a_negative_weight_is_named():
    with pytest.raises(ValueError, match="at least 0, but edge 0 → 1"):
        Sampler(gq.Graph([[0], [1]], 2, [-1.0]), [2], "kept", CPU)


@pytest.mark.parametrize("nodes", [[], [5, 0, 39, 6]])
@pytest.mark.parametrize(("density", "keep_sparse"), [(0.03, False), (0.5, False), (0.5, True)])
def test_feature_rows(density, keep_sparse, nodes):
    x, nodes = torch.randn(40, 20) * (torch.rand(40, 20) < density), torch.tensor(nodes).long()
    rows = FeatureRows(x.to_sparse_csr(), keep_sparse)(nodes)
    assert rows.is_sparse_csr == (keep_sparse or density < 0.1)
    assert torch.equal(rows.to_dense(), x[nodes]) and torch.equal(
        FeatureRows(x, keep_sparse)(nodes), x[nodes]
    )
