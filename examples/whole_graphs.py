"""Whole graphs: whether a protein is an enzyme, by PyG's GIN on batches. Needs torch-geometric.

The data is PROTEINS, unpacked from www.chrsmrrs.com/graphkerneldatasets/PROTEINS.zip.
"""

import argparse
import copy
import os
from pathlib import Path

import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy
from torch_geometric.data import Batch, InMemoryDataset
from torch_geometric.io import read_tu_data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GIN, global_add_pool

import graphuq as gq

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default=Path(os.getenv("GRAPHUQ_DATA", ""), "proteins"))
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if not Path(options.folder, "PROTEINS_A.txt").is_file():
    parser.error(f"{options.folder} holds no PROTEINS_A.txt: docs/tasks.md says where to get the data")
torch.manual_seed(options.seed)

proteins = InMemoryDataset()
proteins.data, proteins.slices, _ = read_tu_data(str(options.folder), "PROTEINS")
graphs = [protein.update({"x": protein.x[:, -3:]}) for protein in proteins.shuffle()]  # the nodes' types
parts = graphs[:668], graphs[668:890], graphs[890:]
train, val, test = map(Batch.from_data_list, parts)


class Classifier(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.gin = GIN(3, 32, num_layers=3, dropout=0.2, norm="batch_norm")
        self.head = torch.nn.Linear(32, 2)

    def forward(self, x: torch.Tensor, edge_index: torch.Tensor, batch: torch.Tensor) -> torch.Tensor:
        return self.head(global_add_pool(self.gin(x, edge_index), batch) / 40)  # a protein's usual size


model = gq.accelerate(Classifier(), drop=0.1)
optimiser, least = torch.optim.Adam(model.parameters(), lr=0.01), torch.inf
for _ in range(20):
    for batch in DataLoader(parts[0], batch_size=64, shuffle=True):
        optimiser.zero_grad()
        cross_entropy(model.train()(batch.x, batch.edge_index, batch.batch), batch.y).backward()
        optimiser.step()
    with torch.no_grad():
        if (loss := cross_entropy(model.eval()(val.x, val.edge_index, val.batch), val.y)) < least:
            least, best = loss, copy.deepcopy(model.state_dict())
model.load_state_dict(best)

result = gq.nn.monte_carlo(model, test.x, test.edge_index, batch=test.batch, samples=30)  # a row per graph
wrong = result.probs.argmax(1) != test.y
counts, test_counts = (global_add_pool(part.x, part.batch).log1p() for part in (train, test))
accuracy = {
    "logistic regression": LogisticRegression().fit(counts, train.y).score(test_counts, test.y),
    "GIN": 1 - wrong.float().mean().item(),
}
for name, share in accuracy.items():
    print(f"accuracy of {name}: {share:.1%}")
detection = {name: roc_auc_score(wrong, getattr(result, name)) for name in ("entropy", "epistemic")}
for name, area in detection.items():
    print(f"AUROC for the wrong answers, by {name}: {area:.1%}")
