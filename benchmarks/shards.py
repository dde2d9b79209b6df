"""Ranks that share the nodes of a generated graph, and one process that goes through a larger one in ranges.

python -m benchmarks.shards FOLDER [--results FILE] [JOB ...]

FOLDER keeps the datasets and the predictions, about 15 GB. Ranks run on this machine, over loopback.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch

import graphuq as gq
from graphuq.core.files import check_writable, write_text
from graphuq.core.ranks import join_ranks
from graphuq.graph.shards import ShardPattern, share_of
from graphuq.graph.shards.exchange import RankHalo
from graphuq.models.free_memory import LIMIT
from graphuq.training.shards import ShardTrainer
from graphuq.training.trainer import Trainer

from .resident import kernel_bytes
from .scale import PRODUCTS, Figures

SHAPES = {"products": PRODUCTS, "large": (10_000_000, 500_000_000, 100, 47)}
_SHORT = {"epochs": 5, "teacher_epochs": 5, "samples": 3}
_COMPARED = slice(None, None, 25)  # the nodes whose probabilities are kept
_PAUSE = 0.01  # seconds between two looks at the memory


class Job(NamedTuple):
    graph: str
    ranks: int
    threads: int
    settings: dict[str, Any] = _SHORT
    gigabytes: float | None = None  # that graphuq is told are free


JOBS = {
    "alone": Job("products", 1, 2),
    **{f"{ranks}-ranks": Job("products", ranks, 1) for ranks in (2, 4, 8)},
    "ranges": Job("large", 1, 2, _SHORT | {"batch_size": 256, "fanout": 10}, gigabytes=7),
}


class PrivateMemory(threading.Thread):
    """The most that no file backs, for which the kernel keeps no peak. Mapped files' pages can be dropped."""

    def __init__(self) -> None:
        super().__init__(daemon=True)
        self.first = self.peak = self.now()
        self.start()

    @staticmethod
    def now() -> int:
        return kernel_bytes("RssAnon") + kernel_bytes("RssShmem")

    def run(self) -> None:
        while True:
            self.peak = max(self.peak, self.now())
            time.sleep(_PAUSE)


@contextlib.contextmanager
def _watching_epochs(kind: type[Trainer]) -> Iterator[list[tuple[float, int]]]:
    """The seconds of each, and the bytes of rows that all ranks sent in it."""
    step, epochs = kind.step, []

    def watched(trainer: Trainer, epoch: int) -> torch.Tensor:
        pattern = trainer.graph.adjacency.pattern
        halo = pattern.halo if isinstance(pattern, ShardPattern) else None
        before, start = halo.sent if isinstance(halo, RankHalo) else 0, time.perf_counter()
        loss = step(trainer, epoch)
        sent = halo.sent - before if isinstance(halo, RankHalo) else 0
        epochs.append((time.perf_counter() - start, share_of(trainer.graph).count(sent)))
        return loss

    with mock.patch.object(kind, "step", watched):
        yield epochs


def _generate(graph: str, folder: Path) -> Figures:
    memory, start = PrivateMemory(), time.perf_counter()
    gq.synthetic_graph(*SHAPES[graph], folder=folder / graph)
    return {"shape": SHAPES[graph], "seconds": time.perf_counter() - start, "peak": memory.peak}


def _fit_and_predict(name: str, folder: Path) -> Figures:
    """From opening the dataset to the written predictions. `added` leaves out the libraries."""
    job, ranks = JOBS[name], join_ranks(True, torch.device("cpu"))
    torch.set_num_threads(job.threads)
    shard, small = ranks.size > 1, gq.synthetic_graph(400, 4000, 8, 3)
    gq.fit(small, "s-bgcn-t-k", shard=shard, **job.settings).predict(small, shard=shard).to_frame()

    memory, start = PrivateMemory(), time.perf_counter()
    data = folder / job.graph if shard else gq.load(folder / job.graph)
    with _watching_epochs(ShardTrainer if shard else Trainer) as epochs:
        model = gq.fit(data, "s-bgcn-t-k", seed=0, shard=shard, **job.settings)
    result = model.predict(data, seed=0, shard=shard)
    figures: Figures = {"seconds": time.perf_counter() - start}
    if job.gigabytes:
        result.save(folder / f"{name}.parquet")
        figures["seconds_with_writing"] = time.perf_counter() - start
    peaks, added = zip(*ranks.gathered((memory.peak, memory.peak - memory.first)), strict=True)
    figures |= {"peak": max(peaks), "added": max(added)}
    if epochs:
        seconds, sent = zip(*epochs[-job.settings["epochs"] :], strict=True)
        figures |= {"epoch_seconds": statistics.median(seconds), "epoch_bytes": sent[-1]}

    is_compared = result.nodes % _COMPARED.step == 0
    probs = torch.cat(ranks.gathered(result.probs[is_compared]))
    if ranks.rank == 0:
        np.save(folder / f"{name}.npy", probs.numpy())
        labels = gq.load(folder / job.graph).y[_COMPARED]
        figures["accuracy"] = float((probs.argmax(1) == labels).double().mean())
        if shard and (alone := folder / "alone.npy").exists():
            figures["difference"] = float(np.abs(np.load(alone) - probs.numpy()).max())
    return job._asdict() | figures


def _in_new_processes(name: str, folder: Path) -> Figures:
    words, environment = [sys.executable], os.environ | {"GLOO_SOCKET_IFNAME": "lo"}
    if (job := JOBS.get(name)) and job.ranks > 1:
        words += ["-m", "torch.distributed.run", f"--nproc-per-node={job.ranks}"]
        words += ["--master-addr=127.0.0.1", "--local-addr=127.0.0.1"]
        environment["OMP_NUM_THREADS"] = str(job.threads)
    if job and job.gigabytes:
        environment |= {LIMIT: str(job.gigabytes), "TMPDIR": str(folder)}
    words += ["-m", "benchmarks.shards", str(folder), name, "--here"]
    return json.loads(subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"by default all of: {', '.join(JOBS)}")
    parser.add_argument("--results", type=Path, help="a JSON file that gains each job, and keeps its others")
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_intermixed_args()
    if options.here:
        warnings.simplefilter("ignore")  # of short fits
        name = options.jobs[0]
        figures = (_generate if name in SHAPES else _fit_and_predict)(name, options.folder)
        if os.environ.get("RANK", "0") == "0":
            print(json.dumps(figures))
        return
    if unknown := set(options.jobs) - JOBS.keys():
        parser.error(f"there is no job {unknown.pop()!r}")
    if options.results:
        check_writable(options.results)
    for job in options.jobs or JOBS:
        graph = JOBS[job].graph
        for name in (job,) if (options.folder / graph).exists() else (graph, job):
            print(name, figures := _in_new_processes(name, options.folder), flush=True)
            if options.results:
                earlier = json.loads(options.results.read_text()) if options.results.exists() else {}
                write_text(options.results, json.dumps(earlier | {name: figures}, indent=1) + "\n")


if __name__ == "__main__":
    main()
