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
from typing import Any, BinaryIO, NamedTuple

import safetensors.torch
import torch
from torch import Tensor

from ..core.files import check_not_a_folder, check_writable, is_stream
from ..core.hashing import hash_tensors
from ..core.ranks import first_difference
from ..core.storage import Checksums, Format, naming, real_path, replacing
from ..recipe import Recipe

FORMAT = Format("checkpoint", 2)
SECONDS = 10.0
_LARGEST_HEADER = 100_000_000  # as in safetensors


class Job(NamedTuple):
    """All that decides what a fit ends with."""

    seed: int
    recipe: Recipe
    graph: str  # a hash of the edges and the features
    labels: str  # a hash of the split, and of the labels that fitting reads
    module: Mapping[str, str] = {}  # the outline of a user's own backbone

    def facts(self) -> dict[str, Any]:
        """The seed comes before the split, which it may have drawn."""
        return {
            "edges or features": self.graph.encode(),
            "seed": self.seed,
            "labels or splits": self.labels.encode(),
            **dataclasses.asdict(self.recipe),
            **self.module,
        }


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
            if self._path is not None:
                check_writable(self._path)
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
        sealed = FORMAT.seal({"state": state, "tensors": json.dumps(_listing(self._tensors))})
        with replacing(self._path) as file:
            file.write(safetensors.torch.save(self._tensors, sealed | {"version": str(FORMAT.version)}))
        self._written = time.monotonic()


def read_checkpoint(path: Path) -> Saved | None:
    """None if there is no such file yet. Any other file is refused, so that it is never overwritten.

    So is a place that cannot be written, unless the fit may have nothing left to write.
    """
    with naming(path):
        check_not_a_folder(path)
    if is_stream(path):
        raise _foreign(path)
    saved = _read(path) if real_path(path).exists() else None
    if saved is None or not all(stage.finished for stage in saved.stages):
        check_writable(path)
    return saved


def _read(path: Path) -> Saved:
    with real_path(path).open("rb") as file:  # once, since another process may replace it
        metadata = _metadata(file, path)
        file.seek(0)
        try:
            tensors = safetensors.torch.load(file.read())
        except (safetensors.SafetensorError, KeyError):
            raise _foreign(path) from None
    try:
        if not _are_intact(tensors, metadata):
            raise ValueError("its contents do not match their checksum")
        state = json.loads(metadata["state"])
        job = Job(**state["job"] | {"recipe": Recipe(**state["job"]["recipe"])})
        return Saved(job, [Stage(**stage) for stage in state["stages"]], tensors)
    except (KeyError, TypeError, ValueError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"the checkpoint {path} is damaged: {cause}") from None


def _metadata(file: BinaryIO, path: Path) -> dict[str, Any]:
    """safetensors gives it only for a path, which it opens twice."""
    length = int.from_bytes(file.read(8), "little")
    try:
        metadata = json.loads(file.read(length if length <= _LARGEST_HEADER else 0))["__metadata__"]
        if metadata["format"] != FORMAT.name:
            raise _foreign(path)
    except (ValueError, KeyError, TypeError, RecursionError):
        raise _foreign(path) from None
    version = str(metadata.get("version"))  # safetensors holds only text
    return FORMAT.check(metadata | {"version": int(version) if version.isdecimal() else version}, path)


def _listing(tensors: Mapping[str, Tensor]) -> dict[str, Any]:
    """Each tensor's type, shape and checksums."""
    listing = {}
    for name, tensor in tensors.items():
        checksums = Checksums.of(tensor.view(-1).view(torch.uint8).numpy().data)
        listing[name] = {"dtype": str(tensor.dtype), "shape": list(tensor.shape)} | checksums._asdict()
    return listing


def _are_intact(tensors: Mapping[str, Tensor], metadata: Mapping[str, Any]) -> bool:
    if metadata["version"] == 1:
        in_order = (tensors[name] for name in sorted(tensors))
        return metadata["sha256"] == hash_tensors(in_order, preface=metadata["state"])
    return json.loads(metadata["tensors"]) == _listing(tensors)


def _foreign(path: Path) -> FileExistsError:
    return FileExistsError(
        f"{path} is not a graphuq checkpoint, or is damaged or cut short: name another file"
    )
