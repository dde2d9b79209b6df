"""`fit`: from a dataset and a recipe's name to a trained, calibrated model."""

import numbers
import os
from pathlib import Path
from typing import Any

import torch

from ..backbones import custom
from ..backbones.custom import Factory
from ..core.checks import check_device
from ..core.forks import fork_safe
from ..core.keys import as_key
from ..core.ranks import ALONE, Ranks, join_ranks, join_ranks_beside
from ..data import Dataset, as_dataset
from ..graph import Graph
from ..methods import method_of
from ..methods.monte_carlo import sharing_samples
from ..training.checkpoint import SECONDS, Checkpoint, Job, read_checkpoint
from .catalogue import DEFAULT, find_recipe
from .fingerprint import graph_fingerprint, is_same_graph, labels_fingerprint
from .former import former_recipe
from .ignored import warn_in_fitting
from .memory import parts_to_fit
from .model import Model
from .setup import encoded, new_model, new_task, reading_for
from .sharding import check_sharded_fit, opened, sharded

_CPU = torch.device("cpu")


@fork_safe
def fit(
    data: Any,
    model: str = DEFAULT,
    *,
    backbone: str | Factory | None = None,
    seed: int | None = None,
    device: torch.device | str | None = None,
    progress: bool = False,
    checkpoint: str | os.PathLike[str] | None = None,
    checkpoint_seconds: float = SECONDS,
    distributed: bool = False,
    shard: bool = False,
    **settings: Any,
) -> Model:
    """Trains a recipe, and calibrates it. Test labels play no part.

    >>> data = gq.synthetic_graph(200, 1000, 8, 3)
    >>> model = gq.fit(data, "s-bgcn", seed=0, epochs=20)
    >>> model.recipe.head, model.num_classes
    ('dirichlet', 3)

    Args:
        data: a `Dataset`, PyG `Data` or NetworkX graph.
        model: the recipe's name. docs/models.md lists them.
        backbone: a network in place of the recipe's own: its name, or a function `make(inputs, outputs)`
            that builds a new torch module. That is called as `module(x, edge_index)`, with dense scaled
            features, and returns [nodes, outputs] with no softmax.
        seed: fixes the initial weights and every mask. Without one, the checkpoint supplies it, or else
            torch's generator.
        device: by default the data's. Among ranks, GPU 0 then stands for each rank's own.
        progress: show a bar on a terminal.
        checkpoint: a file to keep the state of training in. If it exists, the same call goes on from there
            and ends as an unbroken one would.
        checkpoint_seconds: the least time between two writes, which happen at the end of an epoch.
        distributed: share the mini-batches among the ranks of torch's default process group, which is
            started from torchrun's environment if need be. Every rank must make this call on the same
            data, and all get the same model. Only rank 0 touches the checkpoint.
        shard: train on the whole graph, with its nodes shared among those ranks. `data` may then be a saved
            dataset's folder, of which each rank reads its own part. All get the model that one process would.
        settings: override the recipe's. `ensemble=5` fits five members, and `batch_size` and `fanout` train
            on sampled mini-batches.
    """
    factory = None if backbone is None or isinstance(backbone, str) else custom.checked_factory(backbone)
    if backbone is not None:
        settings["backbone"] = backbone if factory is None else custom.NAME
    if device is None:
        ranks, target = join_ranks_beside(distributed or shard, _device_of(data))
    else:
        ranks = join_ranks(distributed or shard, target := check_device(device))
    _check_seconds(checkpoint_seconds)
    if shard:
        check_sharded_fit(find_recipe(model, None, settings), factory)
    path = None if checkpoint is None or ranks.rank else Path(checkpoint).expanduser()
    saved = ranks.from_first(lambda: read_checkpoint(path) if path else None)
    first_seed = ranks.from_first(lambda: saved.job.seed if saved else int(as_key(seed, _CPU).seed))
    seed = first_seed if seed is None else seed

    with torch.inference_mode(False), torch.enable_grad():
        data = as_dataset(opened(data, ranks, target) if shard else data, seed=seed)
        recipe = find_recipe(model, data.name, settings)
        if saved and saved.job.recipe == former_recipe(model, data.name, settings):
            recipe = saved.job.recipe
        warn_in_fitting(model, settings, data, checkpoint is None and checkpoint_seconds != SECONDS)
        if data.graph.adjacency.learnt:
            raise ValueError("fit does not learn edge weights: build the Graph from edge_weight.detach()")
        key = as_key(seed, target)
        data = method_of(recipe, factory).split(data, key.torch_seed())
        reading, encoding = data.reading, None
        if not (saved and _took_x_alone(saved.job.graph, data)):
            data, encoding = encoded(data)
        data = sharded(data, ranks, key.seed.device, with_labels=True) if shard else data
        parts = parts_to_fit(recipe, data, key.seed.device, checkpoint=path is not None)
        fingerprint = graph_fingerprint(data)
        job = Job(int(key.seed), recipe, fingerprint, labels_fingerprint(data))
        ranks.check_agreed(job.facts())
        if saved and is_same_graph(saved.job.graph, fingerprint, data):  # which may be of version 1's kind
            saved = saved._replace(job=saved.job._replace(graph=fingerprint))

        if recipe.batch_size is None:
            data = data.to(key.seed.device)
        fitted = new_model(data, recipe, key, factory, encoding=encoding, parts=parts)
        fitted.reading, fitted.name = reading_for(reading, encoding), model
        if outline := custom.outline_of(fitted):
            ranks.check_agreed(outline)
        keeper = Checkpoint(job._replace(module=outline), saved, path, checkpoint_seconds)
        title = model if progress and not ranks.rank else None
        task = new_task(fitted, data, key, ranks=ranks, checkpoint=keeper, title=title)
        fitted.epoch, fitted.history = method_of(fitted.recipe, factory).fit(fitted.backbone, task)
        fitted.zero_grad()
        _take_the_first_ranks(fitted, ranks)
        with sharing_samples(ALONE if shard else ranks):
            fitted.eval().calibrate(data, task.inputs, key, fingerprint, parts)
    return fitted


def _took_x_alone(fingerprint: str, data: Dataset) -> bool:
    """Whether a checkpoint's run took `x` as it is, as version 0.1 did, where a new one would not."""
    reading = data.reading or {}
    has_others = any(name not in reading.get("kinds", {}) for name in reading.get("columns") or ()) or (
        data.columns is not None and not reading.get("kinds", {}).keys().isdisjoint(data.columns.column_names)
    )
    return has_others and is_same_graph(fingerprint, graph_fingerprint(data), data)


def _device_of(data: Any) -> torch.device:
    """That of the graph which `as_dataset` will make of it."""
    parts = (getattr(data, name, None) for name in ("graph", "edge_index", "adj_t", "x", "y"))
    return next((part.device for part in parts if isinstance(part, Graph | torch.Tensor)), _CPU)


def _check_seconds(seconds: Any) -> None:
    if isinstance(seconds, bool) or not isinstance(seconds, numbers.Real):
        raise TypeError(f"checkpoint_seconds must be a number, not {seconds!r}")
    if not float(seconds) >= 0:
        raise ValueError(f"checkpoint_seconds must be at least 0, not {seconds}")


def _take_the_first_ranks(model: Model, ranks: Ranks) -> None:
    """Unlike machines round differently, so the same steps need not have left the same weights."""
    if ranks.size > 1:
        weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
        weights, model.epoch, model.history = ranks.from_first(lambda: (weights, model.epoch, model.history))
        model.load_state_dict(weights)
