"""A checkpoint: one safetensors file, whose metadata is JSON. Nothing in it is code.

Fitting is a fixed sequence of stages, such as a teacher and then its student, and every draw in them comes
from the seed and the epoch. So a resumed fit runs the same code again: a finished stage takes its result
from the file, and the one that was interrupted goes on from its last saved epoch.
"""

from __future__ import annotations

import dataclasses
import json
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from ..files import check_writable, replacing
from ..models.fingerprint import hash_tensors
from ..models.recipe import Recipe
from ..ranks import first_difference

FORMAT, VERSION = "graphuq-checkpoint", 1
SECONDS = 10.0


class Job(NamedTuple):
    """All that decides what a fit ends with."""

    seed: int
    recipe: Recipe
    graph: str  # a hash of the edges and the features
    labels: str  # a hash of the split, and of the labels that fitting reads

    def facts(self) -> dict[str, Any]:
        """The seed comes before the split, which it may have drawn."""
        return {
            "edges or features": self.graph.encode(),
            "seed": self.seed,
            "labels or splits": self.labels.encode(),
        } | dataclasses.asdict(self.recipe)


@dataclasses.dataclass
class Stage:
    """How far one run of epochs has come."""

    epoch: int = 0
    chosen: int = 0
    finished: bool = False
    history: list[dict[str, Any]] = dataclasses.field(default_factory=list)


class Saved(NamedTuple):
    job: Job
    stages: list[Stage]
    tensors: dict[str, Tensor]  # each name starts with its stage's number


class Checkpoint:
    """Hands out the stages in order. Without a path it only resumes, as every rank but the first does."""

    def __init__(self, job: Job, saved: Saved | None, path: Path | None, seconds: float):
        if saved and (difference := first_difference(saved.job.facts(), job.facts())):
            raise ValueError(
                f"the checkpoint is of another fit, with {difference}: delete it or name another file"
            )
        self._job, self._stages, self._tensors = saved or Saved(job, [], {})
        self._path, self._seconds = path, seconds
        self._current, self._written = -1, -math.inf

    def next_stage(self) -> Stage:
        """The caller keeps it up to date."""
        self._current += 1
        if self._current == len(self._stages):
            self._stages.append(Stage())
        return self._stages[self._current]

    @torch.no_grad()
    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Copies the current stage's saved values into the tensors."""
        for name, tensor in tensors.items():
            saved = self._tensors.get(f"{self._current}.{name}")
            if saved is None or saved.shape != tensor.shape:
                raise ValueError(f"the checkpoint is damaged: it has no {name} of shape {list(tensor.shape)}")
            tensor.copy_(saved)

    def is_due(self) -> bool:
        """At once after the first epoch, which shows early that the file can be written."""
        return self._path is not None and time.monotonic() - self._written >= self._seconds

    def save(self, tensors: Mapping[str, Tensor]) -> None:
        """The stages so far, with these tensors as the current one's."""
        if self._path is None:
            return
        prefix = f"{self._current}."
        self._tensors = {name: kept for name, kept in self._tensors.items() if not name.startswith(prefix)}
        for name, tensor in tensors.items():
            self._tensors[prefix + name] = tensor.detach().to("cpu", copy=True).contiguous()
        job = self._job._asdict() | {"recipe": dataclasses.asdict(self._job.recipe)}
        state = json.dumps({"job": job, "stages": [vars(stage) for stage in self._stages]})
        metadata = {"format": FORMAT, "version": str(VERSION), "state": state}
        metadata["sha256"] = _hash(state, self._tensors)
        with replacing(self._path) as draft:
            draft.write_bytes(safetensors.torch.save(self._tensors, metadata))
        self._written = time.monotonic()


def _hash(state: str, tensors: Mapping[str, Tensor]) -> str:
    return hash_tensors((tensors[name] for name in sorted(tensors)), preface=state)


def read_checkpoint(path: Path) -> Saved | None:
    """None if there is no such file yet. Any other file is refused, so that it is never overwritten."""
    check_writable(path)
    if not path.resolve().exists():
        return None
    foreign = FileExistsError(f"{path} is not a graphuq checkpoint, or is cut short: name another file")
    if not path.resolve().is_file():
        raise foreign
    try:
        with safetensors.safe_open(path.resolve(), "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != FORMAT:
                raise foreign
            if (version := metadata.get("version")) != str(VERSION):
                raise ValueError(
                    f"{path} has format version {version}, but this graphuq reads version {VERSION}: "
                    "upgrade graphuq"
                )
            tensors = {name: file.get_tensor(name).clone() for name in file.offset_keys()}
    except safetensors.SafetensorError:
        raise foreign from None
    try:
        if metadata["sha256"] != _hash(metadata["state"], tensors):
            raise ValueError("its contents do not match their hash")
        state = json.loads(metadata["state"])
        job = Job(**state["job"] | {"recipe": Recipe(**state["job"]["recipe"])})
        return Saved(job, [Stage(**stage) for stage in state["stages"]], tensors)
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"the checkpoint {path} is damaged: {cause}") from None
