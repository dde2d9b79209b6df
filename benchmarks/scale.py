"""Graphs of a hundred million edges, all generated. Each job runs in a process of its own, whose peak counts.

python -m benchmarks.scale [--threads N] [--results FILE] [JOB ...]
"""

import argparse
import dataclasses
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
import torch

import graphuq as gq
from graphuq.core.files import check_writable, write_text
from graphuq.core.keys import as_key
from graphuq.models.catalogue import find_recipe
from graphuq.models.footprint import Footprint, Shape
from graphuq.models.ignored import heeded_settings

from . import walks
from .resident import kernel_bytes
from .trainers import start_training

Figures = dict[str, Any]

REDDIT = 233_000, 115_000_000, 602, 41
PRODUCTS = 2_400_000, 124_000_000, 100, 47
SPARSE = 600_000, 3_000_000, 32, 20
_INTERPRETER = 500_000_000  # bytes, with torch and numba


def _timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.perf_counter()
    return work(), time.perf_counter() - start


def _labelled(data: gq.Dataset) -> gq.Dataset:
    """60% of the nodes train and 20% validate."""
    turn = torch.randperm(len(data.y), generator=torch.Generator().manual_seed(0)) % 5
    return dataclasses.replace(data, train_mask=turn < 3, val_mask=turn == 3, test_mask=turn == 4)


def default_growth(nodes: int) -> Figures:
    """Twenty epochs of `auto`, with nodes, edges and labels in proportion."""
    gq.fit(gq.synthetic_graph(400, 2000, 32, 4), epochs=1)  # imports LightGBM
    data = _labelled(gq.synthetic_graph(nodes, 20 * nodes, 32, 4))
    return {"nodes": nodes, "seconds": _timed(partial(gq.fit, data, seed=0, epochs=20))[1]}


def fit_and_predict(
    shape: tuple[int, ...], model: str, epochs: int, samples: int, is_labelled: bool = False, **settings: Any
) -> Figures:
    """The peak includes generating the graph. `added` is how far it rose after that."""
    data = gq.synthetic_graph(*shape)
    data = _labelled(data) if is_labelled else data
    generating, holding = kernel_bytes("VmHWM"), kernel_bytes("VmRSS")
    settings |= {"epochs": epochs, "samples": samples} | (
        {} if model == "auto" else {"teacher_epochs": epochs}
    )
    settings = heeded_settings(model, None, settings)
    Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    result = gq.fit(data, model, seed=0, **settings).predict(data, seed=0)
    return {
        "model": model,
        "shape": shape,
        "settings": settings,
        "training_nodes": int(data.train_mask.sum()),
        "peak": max(generating, kernel_bytes("VmHWM")),
        "added": kernel_bytes("VmHWM") - holding,
        "accuracy": (result.label == data.y)[data.test_mask].double().mean().item(),
    }


def growth(edges: int) -> Figures:
    """Epochs of `s-bgcn-t-k` at Reddit's nodes, features and classes."""
    data = gq.synthetic_graph(REDDIT[0], edges, *REDDIT[2:])
    recipe = find_recipe("s-bgcn-t-k", None, {"teacher_epochs": 1})
    trainer = start_training(data, recipe, as_key(0, data.graph.device))
    seconds = [_timed(partial(trainer.step, epoch))[1] for epoch in range(1, 5)]
    return {"edges": edges, "epoch_seconds": statistics.median(seconds[1:]), "peak": kernel_bytes("VmHWM")}


def building(nodes: int, edges: int) -> Figures:
    """From shuffled int32 edges with skewed degrees to both groupings. SciPy is spared summing duplicates."""
    generator = np.random.default_rng(0)
    ends = np.stack([generator.random(edges, np.float32) ** 2 * (nodes - 1) for _ in range(2)]).astype(
        np.int32
    )
    ends, ones = generator.permutation(nodes).astype(np.int32)[ends], np.ones(edges, bool)

    def ours() -> list[Any]:
        adjacency = gq.Graph(ends, nodes).adjacency
        return [
            part.numpy() for transposed in (True, False) for part in adjacency.pattern.grouped(transposed)
        ]

    def theirs() -> list[Any]:
        matrix = scipy.sparse.coo_array((ones, (ends[0], ends[1])), (nodes, nodes))
        matrix.has_canonical_format = True
        return [part for one in (matrix.tocsr(), matrix.tocsc()) for part in (one.indptr, one.indices)]

    (own, own_seconds), (peers, peer_seconds) = _timed(ours), _timed(theirs)
    assert all(np.array_equal(*pair) for pair in zip(own, peers, strict=True))
    return {"nodes": nodes, "edges": edges, "seconds": own_seconds, "scipy_seconds": peer_seconds}


_SHORT = {"epochs": 2, "samples": 2}
JOBS: dict[str, Callable[[], Figures]] = {
    "build-reddit": partial(building, *REDDIT[:2]),
    "walks-reddit": partial(walks.compare, *REDDIT[:2], communities=REDDIT[3]),
    "build-products": partial(building, *PRODUCTS[:2]),
    "growth-10m": partial(growth, 10_000_000),
    "growth-100m": partial(growth, 100_000_000),
    **{
        f"reddit-{model}": partial(fit_and_predict, REDDIT, model, epochs=30, samples=10)
        for model in ("s-bgcn-t-k", "s-bgat-t-k", "gcn-bbgdc")
    },
    "reddit-auto": partial(fit_and_predict, REDDIT, "auto", epochs=5, samples=2),
    "reddit-auto-labelled": partial(fit_and_predict, REDDIT, "auto", epochs=5, samples=2, is_labelled=True),
    **{f"auto-growth-{nodes // 1000}k": partial(default_growth, nodes) for nodes in (20_000, 80_000)},
    "products-s-bgcn-t-k": partial(fit_and_predict, PRODUCTS, "s-bgcn-t-k", epochs=30, samples=10),
    # These only check the memory formula.
    **{
        f"sparse-{model}": partial(fit_and_predict, SPARSE, model, **_SHORT)
        for model in ("gcn", "s-bgcn-t-k", "s-bgat-t-k", "gcn-bbgdc")
    },
    "sparse-auto": partial(fit_and_predict, SPARSE, "auto", **_SHORT),
    "sparse-4-layers": partial(fit_and_predict, SPARSE, "s-bgcn-t-k", **_SHORT, layers=4),
    "sparse-batches": partial(fit_and_predict, SPARSE, "s-bgcn-t-k", **_SHORT, batch_size=128),
}


def _formula(figures: Figures) -> Figures:
    """The whole process's peak as docs/scaling.md works it out."""
    if "model" not in figures:
        return {}
    shape, recipe = Shape(*figures["shape"]), find_recipe(figures["model"], None, figures["settings"])
    shape = shape._replace(training_nodes=figures["training_nodes"])
    data = 4 * shape.nodes * shape.features + 12 * shape.edges
    return {"formula": _INTERPRETER + data + Footprint(recipe, shape).fitting()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--results", type=Path, help="a JSON file that gains each job, and keeps its others")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"there is no job {unknown.pop()!r}")
    if options.results:
        check_writable(options.results)
    if options.here:
        torch.set_num_threads(options.threads)
        print(json.dumps(JOBS[options.jobs[0]]() | {"threads": options.threads}))
        return
    for job in options.jobs or JOBS:
        command = [sys.executable, "-m", "benchmarks.scale", "--here", f"--threads={options.threads}", job]
        figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        print(job, figures | _formula(figures), flush=True)
        if options.results:
            earlier = json.loads(options.results.read_text()) if options.results.exists() else {}
            write_text(options.results, json.dumps(earlier | {job: figures}, indent=1) + "\n")


if __name__ == "__main__":
    main()
