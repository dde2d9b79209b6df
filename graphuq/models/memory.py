"""Whether a job will fit, said before it starts, and whether it must go a range of nodes at a time."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from typing import NoReturn

import torch

from ..backbones.costs import Shape
from ..data import Dataset
from ..graph.shards import share_of
from ..graph.shards.parts import Ranges
from ..methods import method_of
from ..recipe import Recipe
from .catalogue import find_recipe
from .footprint import Footprint
from .free_memory import LIMIT, Free, free_memory

_NEGLIGIBLE = 64 << 20
_SURE_SHARE = 0.8  # of an estimate: a job is refused only if even that much is not there
_LEANER_MODEL = "s-bgcn-t"  # than the default, which has no mini-batches
_MORE_RANKS = "That is for one rank: more of them, on more machines or devices, or a lower hidden, need less"


def shape_of(data: Dataset, recipe: Recipe, classes: int, device: torch.device) -> Shape:
    training, validation = int(data.train_mask.count_nonzero()), int(data.val_mask.count_nonzero())
    shape = _shape_without_split(data, recipe, classes, device)
    return shape._replace(training_nodes=training, validation_nodes=validation)


def _shape_without_split(data: Dataset, recipe: Recipe, classes: int, device: torch.device) -> Shape:
    """A prediction needs no count of nodes, each of which would wait for a GPU."""
    graph, x, ranks = data.graph, data.x, share_of(data.graph).ranks.size
    built = graph.adjacency.pattern._forms if graph.device == device else {}
    return Shape(
        graph.num_nodes,
        graph.num_edges // ranks,
        x.shape[1],
        classes,
        sparse_entries=max(1, len(x.values())) if x.is_sparse_csr else 0,
        weighted=graph.adjacency.is_weighted,
        nonzeros=int(x.count_nonzero()) if recipe.features == "tf-idf" and not x.is_sparse_csr else 0,
        grouped=("grouped", False) in built,
        looped=bool(built.get("looped")),
        ranks=ranks,
    )


def parts_to_fit(
    recipe: Recipe, data: Dataset, device: torch.device, checkpoint: bool = False
) -> Ranges | None:
    """Ranges, where only they let a fit in mini-batches survey the graph and calibrate."""
    if data.graph.num_nodes == 0:
        return None
    share = share_of(data.graph)
    classes = int(share.most(data.y.masked_fill(~data.train_mask, 0).max())) + 1
    shape = shape_of(data, recipe, classes, device)
    on_host = checkpoint and device.type == "cpu"  # a checkpoint's copies go to the host

    def need(recipe: Recipe, shape: Shape) -> int:
        """The least."""
        footprint, in_ranges = Footprint(recipe, shape, _kind(device)), _may_range(recipe, data, device)
        whole = _moved_bytes(data, device) + footprint.fitting(on_host)
        return min(whole, footprint.fitting(on_host, True)) if in_ranges and recipe.batch_size else whole

    def check(shape: Shape) -> None:
        # Telling whether the graph is its own transpose takes memory too, so it is asked last.
        if (free := _short_of(need(recipe, shape), device)) is None:
            shape = shape._replace(directed=True)
            free = _short_of(need(recipe, shape), device)
            if free is None or not share.is_whole or data.graph.adjacency.pattern.is_own_transpose():
                return
        remedy = (
            _remedy(recipe, functools.partial(need, shape=shape), free) if share.is_whole else _MORE_RANKS
        )
        _refuse("training", need(recipe, shape), free, device, remedy)

    share.ranks.from_each(lambda: check(shape))
    footprint = Footprint(recipe, shape, _kind(device))
    if (
        recipe.batch_size
        and _may_range(recipe, data, device)
        and _is_tight(footprint.fitting(on_host), device)
    ):
        return _ranges(data, footprint)
    return None


def parts_to_predict(
    recipe: Recipe,
    data: Dataset,
    classes: int,
    device: torch.device,
    encodings: int = 0,
    may_range: bool = True,
    wants_ranges: bool = False,
) -> Ranges | None:
    footprint = Footprint(recipe, _shape_without_split(data, recipe, classes, device), _kind(device))
    need = footprint.predicting(encodings) + _moved_bytes(data, device)
    may_range = may_range and _may_range(recipe, data, device)
    in_ranges = may_range and (wants_ranges or (footprint.ranging() < need and _is_tight(need, device)))
    need = footprint.ranging() if in_ranges else need

    def check() -> None:
        if (free := _short_of(need, device)) is not None:
            remedy = (
                "A model fitted with a lower --set hidden=… needs less" if share.is_whole else _MORE_RANKS
            )
            _refuse("prediction", need, free, device, remedy)

    share = share_of(data.graph)
    share.ranks.from_each(check)
    return _ranges(data, footprint) if in_ranges else None


def _ranges(data: Dataset, footprint: Footprint) -> Ranges:
    spare = free_memory(data.graph.device).bytes - footprint.ranging()
    return Ranges(data.x, data.graph, footprint.widest(), _SURE_SHARE * spare)


def _may_range(recipe: Recipe, data: Dataset, device: torch.device) -> bool:
    is_alone = share_of(data.graph).is_whole and data.graph.num_nodes > 0
    return is_alone and device.type == data.graph.device.type == "cpu" and method_of(recipe).has_ranges


def _is_tight(need: int, device: torch.device) -> bool:
    """An estimate may be as far under the truth as over it."""
    return _short_of(int(need / _SURE_SHARE**2), device) is not None


def _kind(device: torch.device) -> str:
    return "cuda" if device.type == "cuda" else "cpu"


def _moved_bytes(data: Dataset, device: torch.device) -> int:
    """The data, if it is elsewhere. Even mini-batches end with all of it on the device, to calibrate."""
    features = 12 * len(data.x.values()) if data.x.is_sparse_csr else data.x.nbytes
    return 0 if data.graph.device == device else features + 8 * data.graph.num_edges


def _remedy(recipe: Recipe, need: Callable[[Recipe], int], free: Free) -> str:
    for flags, other in itertools.chain(_leaner(recipe, narrowest=8), _leaner(recipe, narrowest=2)):
        if (less := need(other)) <= free.bytes:
            return f"It would need about {_gb(less)} with {flags}"
    return "Mini-batches and a narrower model would not be enough"


def _leaner(recipe: Recipe, narrowest: int) -> Iterator[tuple[str, Recipe]]:
    """Recipes that may need less, each after the flags that ask for it, the least change first."""
    widths = (recipe.hidden >> halvings for halvings in range(1, recipe.hidden.bit_length()))
    options = [{"hidden": width} for width in widths if width >= narrowest]
    has_batches = "batch_size" in method_of(recipe).settings
    if has_batches:
        smaller = {"batch_size": min(recipe.batch_size or 512, 512), "fanout": 10}
        options = [smaller, *options, *(smaller | option for option in options)]
    for option in options:
        with contextlib.suppress(ValueError):  # a width that the heads do not divide
            other = method_of(recipe.updated(option)).recipe
            yield " ".join(f"--set {name}={value}" for name, value in option.items()), other
    if not has_batches:
        kept = {"hidden": recipe.hidden, "features": recipe.features}
        for flags, other in _leaner(find_recipe(_LEANER_MODEL, None, kept), narrowest):
            width = "" if "hidden" in flags else f" --set hidden={recipe.hidden}"
            yield f"--model {_LEANER_MODEL} {flags}{width}", other


def _refuse(job: str, need: int, free: Free, device: torch.device, remedy: str) -> NoReturn:
    elsewhere = "--device cpu" if device.type == "cuda" else "mapping the data from a folder of Dataset.save"
    under = f" under {free.cap}" if free.cap else ""
    raise MemoryError(
        f"out of memory: {job} needs about {_gb(need)} more on {device}, where {_gb(free.bytes)} is free"
        f"{under}. {remedy}; {elsewhere} may help too. To try anyway, set {LIMIT}=inf"
    )


def _gb(count: float) -> str:
    return f"{count / 1e9:.3g} GB"


def _short_of(need: int, device: torch.device) -> Free | None:
    """What is free, if it is too little."""
    if need < _NEGLIGIBLE and LIMIT not in os.environ:
        return None
    free = free_memory(device)
    return free if _SURE_SHARE * need > free.bytes else None
