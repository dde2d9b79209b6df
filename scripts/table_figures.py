"""The figures of docs/results.md on raw tables and on the review loop. The files lie under GRAPHUQ_DATA.

python scripts/table_figures.py raw | suggest | wrong-labels | reading [ROW ...]
"""

import dataclasses
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import lightgbm
import pandas as pd
import scipy
import torch
from default_figures import Figures, merit, print_rows, source, uniform
from mixed_table import generate
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import Tensor

import graphuq as gq
from graphuq.data.features import features_to_scipy
from graphuq.models.setup import encoded

TABLES = {
    "facebook-pages": ("facebook_target.csv", "facebook_edges.csv", "page_type"),
    "cora-text": ("nodes.csv", "edges.csv", "label"),
}


def raw(name: str, seed: int) -> Figures:
    """The calibration nodes take no part in a model's classes, so they test it."""
    if name == "generated":
        data = gq.read_graph(*generate(10_000), seed=seed)
    else:
        nodes, edges = (Path(os.environ["GRAPHUQ_DATA"], name, file) for file in TABLES[name][:2])
        data = gq.read_graph(nodes, edges, label=TABLES[name][2], seed=seed)
    judged = dataclasses.replace(data, test_mask=data.calibration_mask, calibration_mask=None)
    if name == "generated":
        x = scipy.sparse.csr_matrix(features_to_scipy(encoded(data)[0].x))
        trees = partial(lightgbm.LGBMClassifier, learning_rate=0.03, colsample_bytree=0.3, n_estimators=300)
        peers = [trees(num_leaves=leaves, verbose=-1) for leaves in (4, 8, 16)]
    else:
        texts = pd.read_csv(nodes).sort_values("id")[{"cora-text": "abstract"}.get(name, "page_name")]
        x = TfidfVectorizer(sublinear_tf=True).fit_transform(texts.fillna(""))
        peers = [LogisticRegression(C=strength, max_iter=1000) for strength in (1, 10, 100, 1000)]
    train, validating = (
        data.train_mask.numpy(),
        dataclasses.replace(judged, test_mask=data.val_mask, val_mask=data.test_mask),
    )
    answers = [torch.from_numpy(peer.fit(x[train], data.y[train]).predict_proba(x)) for peer in peers]
    best = max(answers, key=lambda probs: merit(probs, validating))
    return {
        "auto": merit(gq.fit(data, seed=seed).predict(data, samples=1).probs, judged),
        "peer": merit(best, judged),
    }


def labelled_at(data: gq.Dataset, y: Tensor, nodes: Tensor) -> gq.Dataset:
    nothing = torch.zeros_like(data.train_mask)
    known = torch.full_like(y, -1).index_put((nodes,), y[nodes])
    return gq.Dataset(data.graph, data.x, known, known >= 0, nothing, nothing)


def suggesting(name: str, seed: int) -> Figures:
    """Rounds that end at 3, 9 and 20 labels a class. The test nodes that were not chosen judge."""
    data, figures = source(name).split(0), {}
    shuffled, chosen, model = uniform(len(data.y), seed).argsort(), torch.arange(0), None
    for count in (data.num_classes * each for each in (3, 9, 20)):
        more = gq.suggest(labelled_at(data, data.y, chosen), count - len(chosen), model, seed)
        chosen = torch.cat([chosen, more])
        for way, nodes in (("random", shuffled[:count]), ("suggested", chosen)):
            known = labelled_at(data, data.y, nodes)
            model = gq.fit(known, seed=seed)
            is_right = model.predict(known, samples=1).label == data.y
            figures[f"{way} {count}"] = float(is_right[data.test_mask & ~known.train_mask].double().mean())
    return figures


def wrong_labels(name: str, seed: int) -> Figures:
    """A name that ends in :train has only its training labels. One label in ten is flipped."""
    data = source(name.removesuffix(":train")).split(0)
    nodes = (data.train_mask if name.endswith(":train") else data.y >= 0).nonzero()[:, 0]
    draws, classes = uniform(2 * len(data.y), seed).view(2, -1), data.num_classes
    y = torch.where(draws[0] < 0.1, (data.y + 1 + (draws[1] * (classes - 1)).long()) % classes, data.y)
    known = labelled_at(data, y, nodes)
    scores = gq.fit(known, "gcn", seed=seed, epochs=1).predict(known).label_error_score  # of any model alike
    return {"AUROC": roc_auc_score((y != data.y)[nodes], scores[nodes])}


def read_and_encode(folder: str) -> tuple[float, float]:
    encoded(gq.read_graph(*generate(100)))  # so that the time holds no import
    start = time.perf_counter()
    encoded(gq.read_graph(f"{folder}/nodes.csv", f"{folder}/edges.csv"))
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def reading() -> None:
    for rows in (100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, get_context("spawn")) as process:
            subprocess.run(
                [sys.executable, Path(__file__).with_name("mixed_table.py"), str(rows), folder], check=True
            )
            seconds, peak = process.submit(read_and_encode, folder).result()
        print(f"{rows:,} rows | {seconds:.1f} s | {peak:.2f} GB", flush=True)


DOUBTED = ("cora", "cora:train", "citeseer", "pubmed", "amazon-photo", "tolokers", "squirrel")
ROWS = {
    "raw": {name: (5, partial(raw, name)) for name in (*TABLES, "generated")},
    "suggest": {name: (seeds, partial(suggesting, name)) for name, seeds in (("cora", 20), ("citeseer", 10))},
    "wrong-labels": {name: (5, partial(wrong_labels, name)) for name in DOUBTED},
}

if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    reading() if sys.argv[1] == "reading" else print_rows(ROWS[sys.argv[1]], sys.argv[2:])
