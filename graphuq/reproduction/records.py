"""One JSON file per finished run.

A file appears whole or not at all, and its name follows from its run, so processes may share a folder.
"""

import dataclasses
import hashlib
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..core.storage import Format, replacing
from ..recipe import Recipe
from .experiments import Run

FORMAT = Format("record", 2, was_unnamed=True)
_DEFAULTS = dataclasses.asdict(Recipe())


@dataclass(frozen=True)
class Record:
    figures: dict[str, float]  # as `evaluate` names them
    epoch: int  # the one that was kept
    variation: list[list[float]]  # where tracked: rows of an epoch and each hidden layer's total variation
    seconds: float  # of processor time
    environment: dict[str, str]


def _identity(run: Run, is_former: bool = False) -> dict[str, Any]:
    experiment = run.experiment
    return {
        "dataset": experiment.dataset,
        "model": experiment.model,
        "left_out": list(experiment.left_out),
        "seed": run.seed,
        "recipe": dataclasses.asdict(experiment.recipe),
    } | ({"ranked": "every node"} if experiment.ranks_every_node and not is_former else {})


def record_path(folder: Path, run: Run) -> Path:
    return _path(folder, _identity(run))


def _path(folder: Path, identity: dict[str, Any]) -> Path:
    # Defaults stay out of the name, so that records outlive a release that adds a setting.
    changed = {name: value for name, value in identity["recipe"].items() if value != _DEFAULTS[name]}
    facts = [changed, *(identity[name] for name in ("left_out", "ranked") if name in identity)]
    digest = hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()
    return folder / "runs" / "{dataset}_{model}_{digest:.12}_{seed}.json".format(digest=digest, **identity)


def write_record(folder: Path, run: Run, record: Record) -> None:
    document = FORMAT.seal({"run": _identity(run), **dataclasses.asdict(record)})
    with replacing(record_path(folder, run)) as file:
        file.write(f"{json.dumps(document, allow_nan=False)}\n".encode())


def read_record(folder: Path, run: Run) -> Record | None:
    """None unless this very run, with every setting as it is now, has finished."""
    return _read(folder, _identity(run))


def read_former_record(folder: Path, run: Run) -> Record | None:
    """Version 0.1's of the same training, less the areas that it took over other nodes."""
    identity = _identity(run, is_former=True)
    tracked = identity | {"recipe": identity["recipe"] | {"track_variation": True}}
    if run.experiment.left_out or not (record := _read(folder, identity) or _read(folder, tracked)):
        return None
    figures = {
        name: value for name, value in record.figures.items() if not name.startswith("misclassification")
    }
    return dataclasses.replace(record, figures=figures)


def _read(folder: Path, identity: dict[str, Any]) -> Record | None:
    path = _path(folder, identity)
    if not path.exists():
        return None
    try:
        contents = FORMAT.parse(path.read_bytes(), path)
    except ValueError as error:
        raise ValueError(f"{error}. Delete it to repeat its run") from None
    try:
        if contents["run"] | {"recipe": _DEFAULTS | contents["run"]["recipe"]} != identity:
            return None
        return Record(
            figures={name: _finite(value) for name, value in contents["figures"].items()},
            epoch=int(contents["epoch"]),
            variation=[[_finite(value) for value in row] for row in contents["variation"]],
            seconds=_finite(contents["seconds"]),
            environment={name: str(value) for name, value in contents["environment"].items()},
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read the record {path}: {cause}. Delete it to repeat its run") from error


def _finite(value: Any) -> float:
    if not math.isfinite(number := float(value)):
        raise ValueError(f"{json.dumps(value)} is no figure")
    return number
