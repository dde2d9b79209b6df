"""Regression with intervals: each US county's election margin, by PyG's GraphSAGE. Needs torch-geometric.

The data is joined from datasets/election in github.com/000Justin000/gnn-residual-correlation, and
docs/tasks.md describes its two files.
"""

import argparse
import copy
import os
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from scipy.stats import spearmanr
from sklearn.linear_model import Ridge
from sklearn.metrics import r2_score
from torch_geometric.nn import GraphSAGE

import graphuq as gq
from graphuq.calibration import conformal_intervals

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folder", nargs="?", default=Path(os.getenv("GRAPHUQ_DATA", ""), "us-counties"))
parser.add_argument("--seed", type=int, default=0)
options = parser.parse_args()
if not (folder := Path(options.folder)).is_dir():
    parser.error(f"there is no folder {folder}: docs/tasks.md says where to get the data")
torch.manual_seed(options.seed)

table = pd.read_csv(folder / "nodes.csv", index_col="id", thousands=",")
ends = pd.read_csv(folder / "edges.csv").apply(table.index.get_indexer)
graph = gq.Graph(torch.tensor(ends.to_numpy().T), len(table), undirected=True)
y = torch.tensor(table.pop("margin").to_numpy(np.float32))
table = pd.get_dummies(table, columns=["economic_type"], dtype=float).select_dtypes("number")
table["population"] = np.log(table["population"])
x = torch.tensor(((table - table.mean()) / table.std()).fillna(0).to_numpy(np.float32))
train, val, calibration, test = torch.randperm(len(y)).tensor_split([len(y) * k // 10 for k in (5, 6, 8)])

model = gq.accelerate(GraphSAGE(x.shape[1], 64, num_layers=2, out_channels=1, dropout=0.2), drop=0.2)
optimiser, least = torch.optim.Adam(model.parameters(), lr=0.01), torch.inf
for _ in range(150):
    optimiser.zero_grad()
    (model.train()(x, graph)[:, 0] - y)[train].square().mean().backward()
    optimiser.step()
    with torch.no_grad():
        if (loss := (model.eval()(x, graph)[:, 0] - y)[val].square().mean()) < least:
            least, best = loss, copy.deepcopy(model.state_dict())
model.load_state_dict(best)

result = gq.nn.monte_carlo(model, x, graph, samples=50, output="values")
mean, spread = result.mean[:, 0], result.epistemic[:, 0].sqrt()
linear = torch.from_numpy(Ridge().fit(x[train], y[train]).predict(x.numpy()))

figures = {}
for name, prediction, scale in (
    ("ridge regression", linear, None),
    ("GraphSAGE", mean, None),
    ("GraphSAGE, scaled by its spread", mean, spread),
):
    lower, upper = conformal_intervals(prediction, calibration, y[calibration], coverage=0.9, scale=scale)
    figures[name] = {
        "R²": r2_score(y[test], prediction[test]),
        "coverage": ((lower <= y) & (y <= upper))[test].float().mean().item(),
        "width": (upper - lower)[test].mean().item(),
    }
print(pd.DataFrame(figures).T.round(3))
correlation = spearmanr(spread[test], (mean - y)[test].abs()).statistic
print(f"rank correlation of the spread with the size of the error: {correlation:.2f}")
