"""The tables of docs/results.md that compare backbones, rival methods and a wrapped classifier on Cora.

python scripts/cora_figures.py backbones | own-module | rivals | wrapped
"""

import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from sklearn.metrics import roc_auc_score
from torch import Tensor
from torch_geometric.nn import GraphSAGE  # type: ignore[import-untyped]

import graphuq as gq
from graphuq.evaluation.metrics import score, summarise

Figures = dict[str, float]

SEEDS = 5
CORA = gq.load("cora")
LEFT_OUT, SHIFTED = (gq.data.leave_out(CORA, classes) for classes in ([4, 5, 6], [0, 1, 2, 3]))
STRONG_PRIOR = {"prior_weight": 0.1, "epochs": 1000}


def predicted(data: gq.Dataset, name: str, seed: int, **settings: Any) -> gq.Prediction:
    return gq.fit(data, name, seed=seed, **settings).predict(data, seed=seed)


def auroc(is_unseen: Tensor, scores: Tensor, judged: Tensor) -> float:
    return float(roc_auc_score(is_unseen[judged], scores[judged]))


def on_left_out(scores: Tensor) -> float:
    return auroc(CORA.y > 3, scores, CORA.test_mask)


def classified(name: str, seed: int, **settings: Any) -> Figures:
    figures = score(predicted(CORA, name, seed, **settings), CORA)
    return {key: figures[key] for key in ("accuracy", "ece", "misclassification_aupr/error_score")}


def rival(name: str, seed: int, **settings: Any) -> Figures:
    result = predicted(LEFT_OUT, name, seed, **settings)
    figures = classified(name, seed, **settings) | {"left out": on_left_out(result.ood_score)}
    if result.epistemic is not None:
        figures["left out, by epistemic"] = on_left_out(result.epistemic)
    judged = (CORA.y < 3) | (CORA.test_mask & (CORA.y > 3))
    return figures | {
        "label shift": auroc(CORA.y < 3, predicted(SHIFTED, name, seed, **settings).ood_score, judged)
    }


def graphsage(inputs: int, outputs: int, norm: str | None = "batch_norm") -> torch.nn.Module:
    return GraphSAGE(inputs, 64, 2, outputs, dropout=0.5, norm=norm)


def wrapped(seed: int) -> Figures:
    data, x = LEFT_OUT, LEFT_OUT.x.to_dense()
    torch.manual_seed(seed)
    module = gq.accelerate(graphsage(x.shape[1], 4, norm=None))
    optimiser = torch.optim.Adam(module.parameters(), lr=0.01, weight_decay=5e-4)
    for _ in range(100):
        optimiser.zero_grad()
        logits = module(x, data.graph)[data.train_mask]
        torch.nn.functional.cross_entropy(logits, data.y[data.train_mask]).backward()
        optimiser.step()
    with warnings.catch_warnings(action="ignore"):  # that validation nodes calibrate
        result = gq.wrap(module, data, seed=seed).predict(data, seed=seed)
    energy = gq.scores.energy(module.eval()(x, data.graph).detach())
    scores = {"entropy": result.entropy, "energy": energy, "ood_score": result.ood_score}
    scores["smoothed energy"] = gq.scores.smooth(data.graph, energy)
    return {name: on_left_out(values) for name, values in scores.items()}


TABLES: dict[str, dict[str, Callable[[int], Figures]]] = {
    "backbones": {
        name: partial(classified, "s-bgcn-t-k", backbone=name, hidden=64, samples=100)
        for name in ("gcn", "sage", "gin", "gatv2", "appnp", "gcnii")
    },
    "own-module": {
        name: partial(classified, name, backbone=graphsage, samples=50) for name in ("gcn-drop", "s-bgcn-t-k")
    },
    "rivals": {
        "gpn": partial(rival, "gpn"),
        "gpn, no teacher": partial(rival, "gpn", teacher="none"),
        "s-bgcn-t-k": partial(rival, "s-bgcn-t-k"),
        "s-bgcn-t-k, strong prior": partial(rival, "s-bgcn-t-k", **STRONG_PRIOR),
        "s-bgcn-t-k, 5 members": partial(rival, "s-bgcn-t-k", ensemble=5),
        "gcn": partial(rival, "gcn"),
        "gcn, 5 members": partial(rival, "gcn", ensemble=5),
        "auto": partial(rival, "auto"),
    },
    "wrapped": {"GraphSAGE": wrapped},
}

if __name__ == "__main__":
    for row, figures_of in TABLES[sys.argv[1]].items():
        summary = summarise(map(figures_of, range(SEEDS))).items()
        cells = (f"{name} {100 * own['mean']:.1f} ± {100 * own['std']:.1f}" for name, own in summary)
        print(row, *cells, sep=" | ", flush=True)
