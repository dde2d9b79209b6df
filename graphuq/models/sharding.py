"""What `shard=True` makes of a caller's data, and what it refuses."""

import os
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from ..backbones.custom import Factory
from ..core.ranks import Ranks
from ..data import Dataset, load
from ..data.saved import is_saved
from ..data.sharding import cut_shard, read_shard
from ..graph.shards import share_of
from ..methods import Method, method_of
from ..recipe import Recipe
from .fingerprint import graph_fingerprint, labels_fingerprint

_REMEDY = "name a model such as s-bgcn-t-k, s-bgat-t-k or gcn-bbgdc"


def check_shards(method: Method, is_sampled: bool, is_old: bool = False) -> None:
    if reason := method.why_not_sharded():
        raise ValueError(f"shard does not apply, since {reason}: {_REMEDY}")
    if is_sampled:
        raise ValueError("shard takes every edge, so it does not go with batch_size or fanout")
    if is_old:
        raise ValueError("shard does not apply to a model of version 0.1: fit it again")


def check_sharded_fit(recipe: Recipe, factory: Factory | None) -> None:
    check_shards(method_of(recipe, factory), recipe.batch_size is not None)
    if recipe.track_variation:
        raise ValueError("shard does not go with track_variation, which needs the whole graph")


def opened(data: Any, ranks: Ranks, device: torch.device) -> Any:
    """A saved dataset's folder becomes this rank's shard, and any other name or path its whole dataset."""
    if not isinstance(data, str | os.PathLike):
        return data
    return saved_shard(Path(data).expanduser(), ranks, device) or ranks.from_each(lambda: load(data))


def saved_shard(folder: Path, ranks: Ranks, device: torch.device) -> Dataset | None:
    return (
        read_shard(folder, ranks, device)
        if ranks.size > 1 and ranks.from_first(lambda: is_saved(folder))
        else None
    )


def sharded(data: Dataset, ranks: Ranks, device: torch.device, with_labels: bool = False) -> Dataset:
    """Shards of unlike data would pass for those of one graph, so the ranks compare it first."""
    if ranks.size == 1 or not share_of(data.graph).is_whole:
        return data
    labels = labels_fingerprint(data) if with_labels else ""
    ranks.check_agreed(
        {"edges or features": graph_fingerprint(data).encode(), "labels or splits": labels.encode()}
    )
    return cut_shard(data, ranks, device)


def writes_parts(shard: bool) -> bool:
    """Under torchrun it does, even with one rank."""
    return shard and dist.is_initialized()
