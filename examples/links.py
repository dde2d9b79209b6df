"""Links: which of Cora's papers cite each other, by a GCN whose embeddings score a pair of nodes.

`gq.load` finds Cora under GRAPHUQ_DATA, or downloads it from github.com/kimiyoung/planetoid.
"""

import argparse
import copy

import torch
from sklearn.metrics import roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits, cosine_similarity

import graphuq as gq

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="?", default="cora", help="a name or a path, as for gq.load")
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
torch.manual_seed(options.seed)

data = gq.load(options.data)
x, edges, count = data.x, data.graph.edge_index, data.graph.num_nodes
links = edges[:, edges[0] < edges[1]]  # each once, so that a held-out link leaves in both directions
size = links.shape[1]
val, test, train = links[:, torch.randperm(size)].tensor_split([size // 20, size * 3 // 20], dim=1)
graph = gq.Graph(train, count, undirected=True)


def with_non_links(links: torch.Tensor, known: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Adds about as many random pairs, none of them among the `known` links, and says which are links."""
    pairs = torch.randint(count, links.shape).sort(0).values
    pairs = pairs[
        :, (pairs[0] < pairs[1]) & ~torch.isin(pairs[0] * count + pairs[1], known[0] * count + known[1])
    ]
    return torch.cat([links, pairs], 1), torch.cat([torch.ones(links.shape[1]), torch.zeros(pairs.shape[1])])


class Linker(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = gq.nn.Dropout(0.5)  # it takes Cora's sparse features
        self.first, self.second = gq.nn.GCNConv(x.shape[1], 64, drop=0.2), gq.nn.GCNConv(64, 32, drop=0.2)
        self.bias = torch.nn.Parameter(torch.zeros(()))

    def forward(self, x: torch.Tensor, graph: gq.Graph, pairs: torch.Tensor) -> torch.Tensor:
        z = self.second(self.first(self.dropout(x), graph).relu(), graph)
        return (z.index_select(0, pairs[0]) * z.index_select(0, pairs[1])).sum(1) + self.bias


(val_pairs, val_truth), (test_pairs, truth) = with_non_links(val, links), with_non_links(test, links)
model = Linker()
optimiser, least = torch.optim.Adam(model.parameters(), lr=0.01), torch.inf
for _ in range(100):
    pairs, linked = with_non_links(train, train)  # training knows nothing of the held-out links
    optimiser.zero_grad()
    binary_cross_entropy_with_logits(model.train()(x, graph, pairs), linked).backward()
    optimiser.step()
    with torch.no_grad():
        if (loss := binary_cross_entropy_with_logits(model.eval()(x, graph, val_pairs), val_truth)) < least:
            least, best = loss, copy.deepcopy(model.state_dict())
model.load_state_dict(best)

result = gq.nn.monte_carlo(model, x, graph, pairs=test_pairs, samples=50, output="binary")
alike = cosine_similarity(*x.to_dense()[test_pairs])
auroc = {"the words' cosine": roc_auc_score(truth, alike), "the GCN": roc_auc_score(truth, result.probs)}
for name, area in auroc.items():
    print(f"AUROC for the held-out links, by {name}: {area:.1%}")

wrong = (result.probs > 0.5) != truth
detection = {name: roc_auc_score(wrong, getattr(result, name)) for name in ("entropy", "epistemic")}
for name, area in detection.items():
    print(f"AUROC for the {wrong.float().mean():.1%} of answers that are wrong, by {name}: {area:.1%}")
