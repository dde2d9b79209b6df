"""Generated node tables and edge lists, and what the tests of a user's path do with them."""

import csv
from pathlib import Path

import numpy as np
import pandas as pd

import graphuq as gq

FILES = "--nodes nodes.csv --edges edges.csv"
QUICK = {"seed": 0, "epochs": 10, "samples": 4}
QUICK_OPTIONS = "--set epochs=10 --set samples=4"
SMALL_JOB = "training reached its cap|too few calibration nodes for a coverage"


def generate(count=120, classes=("cat", "dog", "fox"), alike=0.9, signal=2.0, labelled=0.75, ids=()):
    """Node i is of class i modulo their number, and a share `alike` of its edges stays within that class.

    Each class has a column in which its mean is `signal`. The first nodes have labels, and take the `ids`.
    """
    rng, k = np.random.default_rng(0), len(classes)
    y = np.arange(count) % k
    names = np.array([*ids, *(f"n{node}" for node in range(len(ids), count))], dtype=object)
    labels = [classes[y[node]] if node < labelled * count else None for node in range(count)]
    x = (rng.normal(size=(count, k)) + signal * np.eye(k)[y]).round(2)
    nodes = pd.DataFrame({"id": names, "label": pd.Series(labels, dtype=object)})
    nodes[[f"f{column}" for column in range(k)]] = x

    source = np.arange(count).repeat(3)
    shift = np.where(rng.random(len(source)) < alike, 0, rng.integers(1, k, len(source)))
    target = k * rng.integers(count // k, size=len(source)) + (y[source] + shift) % k
    return nodes, pd.DataFrame({"source": names[source], "target": names[target]})


def write(nodes, edges):
    nodes.to_csv("nodes.csv", index=False)
    edges.to_csv("edges.csv", index=False)


def shuffled(table):
    return table.sample(frac=1, random_state=0).reset_index(drop=True)


def rows_of(path, **dialect):
    """Every cell as the text that it is."""
    with Path(path).open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file, **dialect))


def predictions(nodes, edges, recipe="auto", **reading):
    data = gq.read_graph(nodes, edges, **reading)
    return gq.fit(data, recipe, **QUICK).predict(data, seed=0)


def answers(prediction):
    """Its table without the two columns that are about the data's own labels."""
    return prediction.to_frame().drop(columns=["given_label", "label_error_score"])


def contents(folder):
    """Hidden files and empty folders too."""
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
