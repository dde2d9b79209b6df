"""The tables of docs/results.md on the default recipe. The files that it names lie under GRAPHUQ_DATA.

python scripts/default_figures.py accuracy | unseen | few-labels | rare | arrival | anomalies [ROW ...]
"""

import dataclasses
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import lightgbm
import torch
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from torch import Tensor

import graphuq as gq
from graphuq.data.source import Source
from graphuq.evaluation.metrics import score, summarise

Figures = dict[str, float]

FILES = {"squirrel": "squirrel_filtered.npz"} | {
    name: f"{name}.npz" for name in ("tolokers", "minesweeper", "reddit_bans")
}


@cache
def source(name: str) -> Source:
    folder = Path(os.environ["GRAPHUQ_DATA"])
    if name == "facebook-pages":
        files = (folder / name / f"facebook{part}" for part in ("_target.csv", "_edges.csv", ".json"))
        data = gq.read_graph(*files, label="page_type")
        return Source(data.graph, data.x, data.y, (None, None, None), {"name": None})
    return gq.data.read(next(folder.rglob(FILES[name])) if name in FILES else name)


def uniform(count: int, seed: int) -> Tensor:
    return torch.rand(count, generator=torch.Generator().manual_seed(seed))


def split(name: str, seed: int) -> gq.Dataset:
    """A name that ends in :60 is split 60/20/20 at random."""
    data = source(name.removesuffix(":60")).split(seed)
    if not name.endswith(":60"):
        return data
    draw = uniform(len(data.y), seed)
    return dataclasses.replace(
        data, train_mask=draw < 0.6, val_mask=(draw >= 0.6) & (draw < 0.8), test_mask=draw >= 0.8
    )


def merit(probs: Tensor, data: gq.Dataset) -> float:
    """Accuracy on the test nodes, or AUROC where there are two classes."""
    probs, truth = probs[data.test_mask], data.y[data.test_mask]
    return (
        roc_auc_score(truth, probs[:, 1])
        if probs.shape[1] == 2
        else float((probs.argmax(1) == truth).double().mean())
    )


def trees_alone(data: gq.Dataset, seed: int) -> Tensor:
    """LightGBM's defaults on the features or 48 components of them, the degree, and two hops' means."""
    x = data.x.to_dense()
    x = (
        x
        if x.shape[1] <= 128
        else torch.from_numpy(PCA(48, random_state=seed).fit_transform(x.numpy())).float()
    )
    parts = [torch.cat([x, data.graph.adjacency.degree().float().unsqueeze(1)], 1)]
    for _ in range(2):
        parts.append(gq.ops.aggregate(data.graph, parts[-1], reduce="mean"))
    rows, y = torch.cat(parts, 1).numpy(), data.y.numpy()
    training, validation = (
        lightgbm.Dataset(rows[mask], y[mask]) for mask in (data.train_mask, data.val_mask)
    )
    settings = {"objective": "multiclass", "num_class": data.num_classes, "early_stopping_round": 20}
    settings |= {"seed": seed, "verbosity": -1, "num_threads": torch.get_num_threads()}
    return torch.from_numpy(lightgbm.train(settings, training, 1000, [validation]).predict(rows))


def timed(data: Any, name: str, seed: int) -> tuple[gq.Prediction, float]:
    start = time.process_time()
    model = gq.fit(data, name, seed=seed)
    seconds = time.process_time() - start
    return model.predict(data, seed=seed), seconds


def accuracy(name: str, seed: int) -> Figures:
    data = split(name, seed)
    (new, seconds), (old, before), (gcn, _) = (
        timed(data, recipe, seed) for recipe in ("auto", "blend", "gcn")
    )
    rivals = {"auto": new.probs, "blend": old.probs, "gcn": gcn.probs, "trees": trees_alone(data, seed)}
    own = score(new, data)
    kept = (
        "ece",
        "coverage",
        "set_size",
        *(f"misclassification_auroc/{one}" for one in ("error_score", "dissonance")),
    )
    figures = {rival: merit(probs, data) for rival, probs in rivals.items()} | {key: own[key] for key in kept}
    worst = min(value for key, value in own.items() if key.startswith("class_coverage/"))
    return figures | {"worst class's coverage": worst, "time against blend's": seconds / before}


def unseen(name: str, classes: list[int], seed: int) -> Figures:
    data = gq.data.leave_out(split(name, seed), classes)
    figures = score(timed(data, "auto", seed)[0], data)
    return {key: figures[key] for key in ("ood_auroc/ood_score", "ood_auroc/vacuity", "accuracy", "ece")}


def few_labels(name: str, count: int, seed: int) -> Figures:
    """With no split, as a user's own data comes. The labels are drawn from outside the test nodes."""
    data = split(name, seed)
    order = uniform(len(data.y), seed).masked_fill(data.test_mask, 2).argsort()
    nodes = torch.cat([order[data.y[order] == label][:count] for label in range(data.num_classes)])
    y = torch.full_like(data.y, -1).index_put((nodes,), data.y[nodes])
    own = SimpleNamespace(graph=data.graph, x=data.x, y=y)
    (new, seconds), (old, before) = (timed(own, recipe, seed) for recipe in ("auto", "blend"))
    mass = seeds = torch.nn.functional.one_hot(y + 1)[:, 1:].float()
    for _ in range(50):
        mass = seeds.lerp(gq.ops.aggregate(data.graph.normalized("sym", self_loops=False), mass), 0.9)
    rivals = {"auto": new.probs, "blend": old.probs, "label propagation": mass}
    return {rival: merit(probs, data) for rival, probs in rivals.items()} | {
        "time against blend's": seconds / before
    }


def subgraph(data: gq.Dataset, kept: Tensor) -> gq.Dataset:
    edges = data.graph.edge_index.long()
    graph = gq.Graph((kept.cumsum(0) - 1)[edges[:, kept[edges].all(0)]], int(kept.sum()))
    x = data.x.to_dense()[kept]
    fields = {name: own[kept] for name, own in vars(data).items() if name == "y" or name.endswith("_mask")}
    return gq.Dataset(
        graph, x.to_sparse_csr() if data.x.is_sparse_csr else x, **fields, ids=kept.nonzero()[:, 0].tolist()
    )


def with_calibration(data: gq.Dataset, seed: int) -> gq.Dataset:
    """Half of the test nodes calibrate."""
    half = data.test_mask & (uniform(len(data.y), seed + 1000) < 0.5)
    return dataclasses.replace(data, test_mask=data.test_mask & ~half, calibration_mask=half)


def rare(share: float, seed: int) -> Figures:
    """Tolokers, less as many of its banned workers as leaves this share of them."""
    data = with_calibration(split("tolokers", seed), seed)
    odds = share / (1 - share) * float((data.y == 0).sum() / (data.y == 1).sum())
    data = subgraph(data, (data.y == 0) | (uniform(len(data.y), seed) < odds))
    result, judged = timed(data, "auto", seed)[0], data.test_mask
    sets, truth = result.prediction_set, data.y
    assert sets is not None
    covered = {
        f"covers class {label}": float(sets[judged & (truth == label), label].double().mean())
        for label in (0, 1)
    }
    return covered | {
        "set size": float(sets[judged].sum(1).double().mean()),
        "AUROC": merit(result.probs, data),
    }


def arrival(classes: list[int], calibrates: bool, seed: int) -> Figures:
    """Cora is fitted without the nodes of some classes, and then predicted whole."""
    whole = with_calibration(split("cora", seed), seed)
    data = gq.data.leave_out(whole, classes)
    is_new = data.y >= whole.num_classes - len(classes)
    earlier = subgraph(data, ~is_new)
    model = gq.fit(earlier if calibrates else dataclasses.replace(earlier, calibration_mask=None), seed=seed)
    result, judged = model.predict(subgraph(data, torch.ones_like(is_new)), seed=seed), whole.test_mask
    assert result.ood_p_value is not None
    alarms = (result.ood_p_value <= 0.05).double()
    return {
        "AUROC": roc_auc_score(is_new[judged], result.ood_score[judged]),
        "false alarms": float(alarms[judged & ~is_new].mean()),
        "found": float(alarms[judged & is_new].mean()),
    }


def changed_copies(data: gq.Dataset, seed: int) -> Iterator[tuple[str, Tensor, gq.Graph, Tensor | None]]:
    """Each with the nodes that changed, or None if all did."""
    torch.manual_seed(seed)
    count, x, edges = len(data.y), data.x.to_dense(), data.graph.edge_index.long()
    pairs = torch.randint(count, (2, round(0.75 * edges.shape[1])))  # 1.5 times the density
    block = pairs * data.num_classes // count
    is_kept = (block[0] == block[1]) | (torch.rand(pairs.shape[1]) < 1 / 3)
    yield "structure", x, gq.Graph(pairs[:, is_kept], count, undirected=True), None
    yield "features", torch.lerp(*x[torch.randint(count, (2, count))], torch.rand(count, 1)), data.graph, None

    nodes = torch.randperm(count)[: count // 20]
    is_odd = torch.zeros(count, dtype=torch.bool).index_fill(0, nodes, True)
    shuffled = x[nodes].gather(1, torch.rand(len(nodes), x.shape[1]).argsort(1))
    yield "5% columns permuted", x.index_put((nodes,), shuffled), data.graph, is_odd
    yield "5% rows permuted", x.index_put((nodes,), x[nodes.roll(1)]), data.graph, is_odd
    once = edges[:, edges[0] < edges[1]]
    once = torch.where(is_odd[once[0]], once, once.flip(0))
    swapped = is_odd[once[0]].nonzero()[:, 0]
    once[0, swapped] = once[0, swapped[torch.randperm(len(swapped))]]
    yield "5% edges swapped", x, gq.Graph(once, count, undirected=True), is_odd


def anomalies(name: str, seed: int) -> Figures:
    """Every recipe has the same score, so the quickest will do."""
    data, figures = split(name, seed), Figures()
    model = gq.fit(data, "gcn", seed=seed, epochs=1)
    clean: Any = model.predict(data).anomaly_score
    for change, x, graph, is_odd in changed_copies(data, seed):
        copy = dataclasses.replace(data, graph=graph, x=x.to_sparse_csr() if data.x.is_sparse_csr else x)
        scores: Any = model.predict(copy).anomaly_score
        if is_odd is None:
            scores = torch.cat([scores, clean[data.test_mask]])
            is_odd = torch.arange(len(scores)) < len(data.y)
        figures[change] = roc_auc_score(is_odd, scores)
    return figures


Row = tuple[int, Callable[[int], Figures]]  # its seeds, and the figures of one
ACCURACY_SEEDS = dict.fromkeys(("cora", "citeseer", "squirrel"), 10) | dict.fromkeys(
    ("pubmed", "tolokers", "minesweeper", "reddit_bans:60", "amazon-photo:60", "amazon-computers:60"), 5
)
LEFT_OUT = {
    "cora": (10, [4, 5, 6]),
    "citeseer": (10, [3, 4, 5]),
    "coauthor-physics": (3, [3, 4]),
    "amazon-computers": (3, [5, 6, 7, 8, 9]),
    "amazon-photo": (3, [4, 5, 6, 7]),
    "facebook-pages": (3, [3]),
    "squirrel": (5, [3, 4]),
}
TABLES: dict[str, dict[str, Row]] = {
    "accuracy": {name: (seeds, partial(accuracy, name)) for name, seeds in ACCURACY_SEEDS.items()},
    "unseen": {name: (seeds, partial(unseen, name, classes)) for name, (seeds, classes) in LEFT_OUT.items()},
    "few-labels": {
        f"{name}:{count}": (10, partial(few_labels, name, count))
        for name, count in (("cora", 3), ("cora", 20), ("citeseer", 3))
    },
    "rare": {"22%": (5, partial(rare, 0.5)), "3%": (10, partial(rare, 0.03))},
    "arrival": {
        "4-6": (20, partial(arrival, [4, 5, 6], True)),
        "4-6, no calibration nodes": (10, partial(arrival, [4, 5, 6], False)),
        "each": (21, lambda seed: arrival([seed % 7], True, seed)),
    },
    "anomalies": {
        name: (5, partial(anomalies, name)) for name in ("cora", "citeseer", "amazon-photo", "tolokers")
    },
}


def print_rows(table: dict[str, Row], rows: list[str]) -> None:
    for row in rows or table:
        seeds, figures_of = table[row]
        summary = summarise(map(figures_of, range(seeds))).items()
        cells = (f"{name} {100 * own['mean']:.1f} ± {100 * own['std']:.1f}" for name, own in summary)
        print(row, *cells, sep=" | ", flush=True)


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    gq.fit(gq.synthetic_graph(400, 2000, 8, 3), epochs=1)  # so that no timing holds an import
    print_rows(TABLES[sys.argv[1]], sys.argv[2:])
