"""One JSON file per finished run.

A file appears whole or not at all, and its name follows from its run, so processes may share a folder.
"""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

from ..files import replacing
from ..models.recipe import Recipe
from .experiments import Run

FORMAT = 1
_DEFAULTS = dataclasses.asdict(Recipe())


@dataclass(frozen=True)
class Record:
    figures: dict[str, float]  # as `evaluate` names them
    epoch: int  # the one that was kept
    variation: list[list[float]]  # where tracked: rows of an epoch and each hidden layer's total variation
    seconds: float  # of processor time
    environment: dict[str, str]


def _identity(run: Run) -> dict[str, Any]:
    experiment = run.experiment
    return {
        "dataset": experiment.dataset,
        "model": experiment.model,
        "left_out": list(experiment.left_out),
        "seed": run.seed,
        "recipe": dataclasses.asdict(experiment.recipe),
    }


def record_path(folder: Path, run: Run) -> Path:
    # Defaults stay out of the name, so that records outlive a release that adds a setting.
    identity = _identity(run)
    changed = {name: value for name, value in identity["recipe"].items() if value != _DEFAULTS[name]}
    digest = hashlib.sha256(json.dumps([changed, identity["left_out"]], sort_keys=True).encode()).hexdigest()
    return folder / "runs" / "{dataset}_{model}_{digest:.12}_{seed}.json".format(digest=digest, **identity)


def write_record(folder: Path, run: Run, record: Record) -> None:
    contents = {"format": FORMAT, "run": _identity(run), **dataclasses.asdict(record)}
    with replacing(record_path(folder, run)) as draft:
        draft.write_text(json.dumps(contents, allow_nan=False) + "\n", encoding="utf-8")


def read_record(folder: Path, run: Run) -> Record | None:
    """None unless this very run, with every setting as it is now, has finished."""
    path = record_path(folder, run)
    if not path.exists():
        return None
    try:
        contents = json.loads(path.read_text(encoding="utf-8"), parse_constant=_refuse)
        if contents["format"] != FORMAT:
            raise ValueError(f"it has format {contents['format']}, and this release reads format {FORMAT}")
        if contents["run"] | {"recipe": _DEFAULTS | contents["run"]["recipe"]} != _identity(run):
            return None
        return Record(
            figures={name: float(value) for name, value in contents["figures"].items()},
            epoch=int(contents["epoch"]),
            variation=[[float(value) for value in row] for row in contents["variation"]],
            seconds=float(contents["seconds"]),
            environment={name: str(value) for name, value in contents["environment"].items()},
        )
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"cannot read the record {path}: {cause}. Delete it to repeat its run") from error


def _refuse(constant: str) -> NoReturn:
    raise ValueError(f"{constant} is no figure")
