"""Several labels per node: where in the cell each human protein is found, by graphuq's SAGEConv.

The data is HumLoc, from data/HumanGo in github.com/Tianqi-py/MLGNC, and docs/tasks.md describes the file.
"""

import argparse
import copy
import os
from pathlib import Path

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from torch.nn.functional import binary_cross_entropy_with_logits

import graphuq as gq

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("file", nargs="?", default=Path(os.getenv("GRAPHUQ_DATA", ""), "files/humloc.npz"))
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if not Path(options.file).is_file():
    parser.error(f"there is no file {options.file}: docs/tasks.md says where to get the data")
torch.manual_seed(options.seed)

arrays = np.load(options.file)
x, y = (torch.from_numpy(arrays[name]).float() for name in ("node_features", "node_labels"))
x = (x - x.mean(0)) / x.std(0)
graph = gq.Graph(torch.from_numpy(arrays["edges"].T), len(x), undirected=True)
train, val, test = torch.randperm(len(x)).tensor_split([len(x) * 6 // 10, len(x) * 8 // 10])


class Sage(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = gq.nn.SAGEConv(x.shape[1], 64, drop=0.2)
        self.dropout = gq.nn.Dropout(0.5)
        self.second = gq.nn.SAGEConv(64, y.shape[1], drop=0.2)

    def forward(self, x: torch.Tensor, graph: gq.Graph) -> torch.Tensor:
        return self.second(self.dropout(self.first(x, graph).relu()), graph)


model = Sage()
optimiser, least = torch.optim.Adam(model.parameters(), lr=0.01), torch.inf
for _ in range(150):
    optimiser.zero_grad()
    binary_cross_entropy_with_logits(model.train()(x, graph)[train], y[train]).backward()
    optimiser.step()
    with torch.no_grad():
        if (loss := binary_cross_entropy_with_logits(model.eval()(x, graph)[val], y[val])) < least:
            least, best = loss, copy.deepcopy(model.state_dict())
model.load_state_dict(best)

result = gq.nn.monte_carlo(model, x, graph, samples=50, output="binary")  # each field is [N, 14]
linear = OneVsRestClassifier(LogisticRegression()).fit(x[train], y[train]).predict_proba(x[test])
precision = {
    name: average_precision_score(y[test], probs, average="micro")
    for name, probs in (("logistic regression", linear), ("GraphSAGE", result.probs[test]))
}
for name, figure in precision.items():
    print(f"average precision of {name}: {figure:.1%}")

# Most labels are rare, so their frequency alone tells much about which answers are wrong.
wrong = ((result.probs > 0.5) != y)[test].flatten()
scores = {
    "entropy": result.entropy,
    "epistemic": result.epistemic,
    "frequency": y[train].mean(0).expand_as(y),
}
detection = {name: roc_auc_score(wrong, score[test].flatten()) for name, score in scores.items()}
for name, area in detection.items():
    print(f"AUROC for the wrong answers, by {name}: {area:.1%}")
