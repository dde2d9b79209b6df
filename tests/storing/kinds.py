"""Every kind of thing that is stored, behind one interface. Each has numbered editions that all differ.

It calls only what graphuq 0.1 has too, so that the same rounds can be run against that release.
"""

import copy
import dataclasses
import functools
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
import torch

import graphuq as gq
from benchmarks.records import Results
from graphuq.recipe import Recipe
from graphuq.reproduction.experiments import Experiment, Run
from graphuq.reproduction.records import Record, read_record, record_path, write_record
from graphuq.training.checkpoint import Checkpoint, Job, read_checkpoint

FIXTURES = Path(__file__).parents[1] / "fixtures"
RECORD_1 = next(FIXTURES.glob("reproduction-v1/runs/*.json"))
RUN = Run(
    Experiment("cora", "gcn-do", Recipe(**json.loads(RECORD_1.read_bytes())["run"]["recipe"]), (), {}), 0
)


class Kind(NamedTuple):
    name: str  # of its file or folder
    save: Callable  # (path, edition)
    load: Callable  # (path) -> everything that it holds, as plain values that compare
    version_1: Path | None = None


def plain(value):
    if isinstance(value, torch.Tensor):
        return str(value.dtype), list(value.shape), value.to_dense().numpy().tobytes()
    if isinstance(value, gq.Graph):
        return plain([value.edge_index, value.edge_weight, *value.adjacency.csr()])
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | tuple) else value


@functools.cache
def _model():
    return gq.load_model(FIXTURES / "model-v1/gcn")


def save_model(path, edition):
    model = copy.deepcopy(_model())
    model.epoch = edition
    next(model.parameters()).data.fill_(edition // 2)  # so some editions share their weights file
    model.save(path)


def load_model(path):
    model = gq.load_model(path)
    fields = {name: value for name, value in vars(model).items() if not name.startswith("_")}
    return plain([fields, model.state_dict()])


def save_dataset(path, edition):
    role, ring = torch.arange(60) % 3, torch.stack([torch.arange(60), torch.arange(60).roll(edition)])
    x = torch.arange(60.0 * (20 + 17 * edition)).view(60, -1) + edition
    gq.Dataset(gq.Graph(ring, 60), x, role, role == 0, role == 1, role == 2, f"{edition}").save(path)


def save_checkpoint(path, edition):
    checkpoint = Checkpoint(Job(edition, Recipe(), "graph", "labels"), None, path, 0)
    stage = checkpoint.next_stage()
    stage.epoch, stage.finished = edition, True
    checkpoint.save({"weight": torch.full((1 + 300 * edition, 2), edition / 7), "step": torch.tensor(3)})


def load_checkpoint(path):
    path.stat()
    return plain(read_checkpoint(path))


def save_record(path, edition):
    record = Record({"accuracy": edition / 7}, edition, [[5.0, 0.25]] * 100 * edition, 1.5, {"device": "猫"})
    write_record(path.parents[1], RUN, record)


def load_record(path):
    path.stat()
    return read_record(path.parents[1], RUN)


def save_results(path, edition):
    cases = {f"case {number}": {"seconds": number / 7} for number in range(1 + 40 * edition)}
    Results({"threads": edition}, cases).write(path)


@functools.cache
def _prediction():
    data = gq.read_graph(FIXTURES / "model-v1/nodes.csv", FIXTURES / "model-v1/edges.csv")
    return _model().predict(data, coverage=0.7, seed=0)


def save_table(path, edition):
    dataclasses.replace(_prediction(), _ids=[f"{edition}-{node}" for node in range(24)]).save(path)


def load_parquet(path):
    return pq.ParquetFile(pa.BufferReader(path.read_bytes())).read(use_threads=False).to_pydict()


FORMATS = {
    "model": Kind("model", save_model, load_model, FIXTURES / "model-v1/gat"),
    "dataset": Kind(
        "dataset", save_dataset, lambda path: plain(vars(gq.load(path))), FIXTURES / "dataset-v1/full"
    ),
    "checkpoint": Kind(
        "fit.safetensors", save_checkpoint, load_checkpoint, FIXTURES / "checkpoint-v1/auto.safetensors"
    ),
    "record": Kind(str(record_path(Path(), RUN)), save_record, load_record, RECORD_1),
    "benchmarks": Kind(
        "results.json", save_results, lambda path: vars(Results.read(path)), FIXTURES / "benchmarks-v1.json"
    ),
}
KINDS = FORMATS | {
    "csv": Kind("out.csv", save_table, Path.read_bytes),
    "parquet": Kind("out.parquet", save_table, load_parquet),
}


def copy_version_1(kind, folder):
    (path := folder / kind.name).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if kind.version_1.is_dir() else shutil.copy)(kind.version_1, path)
    return path


def files_in(folder):
    return sorted(path for path in folder.rglob("*") if path.is_file())
