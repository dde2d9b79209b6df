"""Whether a job will fit, said before it starts. docs/scaling.md checks the formula against measurements."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import torch

from ..data import Dataset
from .catalogue import find_recipe
from .recipe import Recipe

LIMIT = "GRAPHUQ_MEMORY_GB"
_NEGLIGIBLE = 64 << 20
_SURE_SHARE = 0.8  # of an estimate: a job is refused only if even that much is not there
_LEANER_MODEL = "s-bgcn-t"  # than the default, which has no mini-batches


class Shape(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int
    sparse_entries: int = 0  # of the features
    weighted: bool = False

    @classmethod
    def of(cls, data: Dataset, classes: int) -> Shape:
        graph, entries = data.graph, len(data.x.values()) if data.x.is_sparse_csr else 0
        return cls(
            graph.num_nodes, graph.num_edges, data.x.shape[1], classes, entries, graph.adjacency.is_weighted
        )


def _structure_bytes(recipe: Recipe, shape: Shape) -> int:
    """The looped grouping and its weights, for one direction: all that an undirected, sorted graph needs."""
    per_edge = (4 if recipe.backbone == "gat" else 8) + (4 if shape.weighted else 0)
    return per_edge * (shape.edges + shape.nodes) + 20 * shape.sparse_entries


def _scaled_floats(recipe: Recipe, shape: Shape) -> int:
    """Per node, where scaling leaves a dense copy of the features."""
    return shape.features * (recipe.features == ("standard" if shape.sparse_entries else "row"))


def predicting_bytes(recipe: Recipe, shape: Shape) -> int:
    """What `predict` adds to the data and the model: float64 sums, and one layer's activations."""
    # The default recipe holds the encodings of both its experts, and their verdicts as they spread.
    last = 2 * recipe.hidden + 5 * shape.classes if recipe.backbone == "blend" else 2 * shape.classes
    widest = (2 if recipe.backbone == "gcn" else 3) * recipe.hidden
    floats = 2 * (shape.classes + 4) + max(widest, last) + _scaled_floats(recipe, shape)
    return _structure_bytes(recipe, shape) + 4 * shape.nodes * floats


def fitting_bytes(recipe: Recipe, shape: Shape) -> int:
    """What `fit` adds to the data. It ends by predicting, to calibrate."""
    kept = {"gcn": 1, "gdc": 2, "gat": 5, "blend": 3}[recipe.backbone] * (recipe.layers - 1) * recipe.hidden
    floats = kept + 2 * recipe.hidden + 3 * shape.classes
    targets = shape.classes * (recipe.prior_weight > 0)
    if recipe.batch_size is None:
        targets += shape.classes * (recipe.teacher != "none")
        floats += targets + _scaled_floats(recipe, shape)
        training = _structure_bytes(recipe, shape) + 4 * shape.nodes * floats
    else:
        reached = _reached(recipe, shape)
        row = 2 * shape.sparse_entries / shape.nodes if shape.sparse_entries else shape.features
        training = int(4 * (shape.nodes * targets + reached * (row + floats)))
    return max(training, predicting_bytes(recipe, shape))


def _reached(recipe: Recipe, shape: Shape) -> float:
    """About how many nodes a mini-batch reads."""
    degree = shape.edges / shape.nodes
    growths = (1 + (degree if most < 0 else min(most, degree)) for most in recipe.per_hop(recipe.fanout))
    return min(shape.nodes, math.prod(growths, start=float(recipe.batch_size or 0)))


def _moved_bytes(data: Dataset, shape: Shape, device: torch.device) -> int:
    """The data, if it is elsewhere. Even mini-batches end with all of it on the device, to calibrate."""
    features = 12 * shape.sparse_entries or 4 * shape.nodes * shape.features
    return 0 if data.graph.device == device else features + 12 * shape.edges


def check_fitting(recipe: Recipe, data: Dataset, device: torch.device) -> None:
    shape = Shape.of(data, int(data.y.masked_fill(~data.train_mask, 0).max()) + 1 if len(data.y) else 0)
    moved = _moved_bytes(data, shape, device)
    if shape.nodes == 0 or (free := _short_of(need := moved + fitting_bytes(recipe, shape), device)) is None:
        return
    for flags, other in _leaner(recipe):
        if (less := moved + fitting_bytes(other, shape)) <= free:
            _refuse("training", need, free, device, f"It would need about {_gb(less)} with {flags}")
    _refuse("training", need, free, device, "Mini-batches and a narrower model would not be enough")


def _leaner(recipe: Recipe) -> Iterator[tuple[str, Recipe]]:
    """Recipes that may need less, each after the flags that ask for it, the least change first."""
    options = [{"hidden": recipe.hidden // share} for share in (2, 4, 8) if recipe.hidden >= 8 * share]
    if recipe.backbone != "blend":
        smaller = {"batch_size": min(recipe.batch_size or 512, 512), "fanout": 10}
        options = [smaller, *options, *(smaller | option for option in options)]
    for option in options:
        with contextlib.suppress(ValueError):  # a width that the heads do not divide
            yield " ".join(f"--set {name}={value}" for name, value in option.items()), recipe.updated(option)
    if recipe.backbone == "blend":
        kept = {"hidden": recipe.hidden, "features": recipe.features}
        for flags, other in _leaner(find_recipe(_LEANER_MODEL, None, kept)):
            width = "" if "hidden" in flags else f" --set hidden={recipe.hidden}"
            yield f"--model {_LEANER_MODEL} {flags}{width}", other


def check_predicting(recipe: Recipe, data: Dataset, classes: int, device: torch.device) -> None:
    shape = Shape.of(data, classes)
    need = predicting_bytes(recipe, shape) - _structure_bytes(recipe, shape)  # which `fit` may have built
    need += _moved_bytes(data, shape, device)
    if (free := _short_of(need, device)) is not None:
        _refuse("prediction", need, free, device, "A model fitted with a lower --set hidden=… needs less")


def _refuse(job: str, need: int, free: float, device: torch.device, remedy: str) -> None:
    elsewhere = "--device cpu" if device.type == "cuda" else "mapping the data from a folder of Dataset.save"
    raise MemoryError(
        f"out of memory: {job} needs about {_gb(need)} more on {device}, where {_gb(free)} is free. "
        f"{remedy}; {elsewhere} may help too. To try anyway, set {LIMIT}=inf"
    )


def _gb(count: float) -> str:
    return f"{count / 1e9:.3g} GB"


def _short_of(need: int, device: torch.device) -> float | None:
    """The bytes that are free, if they are too few."""
    if need < _NEGLIGIBLE and LIMIT not in os.environ:
        return None
    free = _free_bytes(device)
    return free if _SURE_SHARE * need > free else None


def _free_bytes(device: torch.device) -> float:
    if (limit := os.environ.get(LIMIT)) is not None:
        try:
            if float(limit) > 0:
                return float(limit) * 1e9
        except ValueError:
            pass
        raise ValueError(f"{LIMIT} must be a positive number of gigabytes, not {limit!r}")
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    machine = _fields(Path("/proc/meminfo"))
    return 1024 * machine.get("SwapFree:", 0) + min(
        1024 * machine.get("MemAvailable:", math.inf), _in_container()
    )


def _in_container(root: Path = Path("/sys/fs/cgroup")) -> float:
    """/proc/meminfo shows the host's memory. Cached files are given up on demand, so they count as free."""
    limit = root / "memory.max"
    if not limit.exists() or (text := limit.read_text().strip()) == "max":
        return math.inf
    return int(text) - _fields(root / "memory.stat").get("anon", 0)


def _fields(path: Path) -> dict[str, float]:
    lines = path.read_text().splitlines() if path.exists() else []
    return {name: int(value) for name, value, *_ in map(str.split, lines)}
