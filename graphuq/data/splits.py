"""Training, validation, calibration and test nodes: picked from those that the data brings, or drawn."""

import operator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ..core.hashing import hash_tensors
from .dataset import Dataset

TRAIN_PER_CLASS = 20
VALIDATION_NODES = 500
_SECOND_DRAW = 0x9E3779B9
# The members of each class are dealt out in these turns: 60, 20 and 20%, and a rare class trains first.
_TURNS = ("train_mask", "train_mask", "val_mask", "calibration_mask", "train_mask")


def make_split(
    y: Tensor,
    train: Tensor | None = None,
    val: Tensor | None = None,
    test: Tensor | None = None,
    *,
    seed: int | None,
) -> tuple[Tensor, Tensor, Tensor]:
    """Training, validation and test masks over the labelled nodes of `y`.

    A mask that is given has shape [splits, nodes], and the seed picks its row. One that is not is drawn
    from the labelled nodes that remain: 20 training nodes per class but no more than half of the class
    (a lone node trains), 500 validation nodes but no more than half of what is left, and the rest to test.
    """
    seed, (train, val, test) = _pick(seed, train, val, test)
    if train is not None and val is not None and test is not None:
        return train, val, test

    pool = _shuffled_rest(y, [train, val, test], seed)
    if train is None:
        train = _mask_of(pool[_first_of_each_class(y[pool])], len(y))
        # Shuffled anew: training took a rare class's members from all along the front of the old order.
        pool = _shuffled_rest(y, [train, val, test], seed ^ _SECOND_DRAW)
    if val is None:
        val = _mask_of(pool[: min(VALIDATION_NODES, len(pool) // 2)], len(y))
        pool = pool[~val[pool]]
    if test is None:
        test = _mask_of(pool, len(y))
    return train, val, test


def split_for_fitting(
    y: Tensor,
    train: Tensor | None = None,
    val: Tensor | None = None,
    calibration: Tensor | None = None,
    test: Tensor | None = None,
    *,
    seed: int | None,
) -> dict[str, Any]:
    """A `Dataset`'s fields of its split. Given ones are as for `make_split`, and stay as they are.

    The other labelled nodes are shared, class by class, among whichever of the training, validation and
    calibration sets are not given. None is kept for testing.
    """
    seed, given = _pick(seed, train, val, calibration, test)
    masks = dict(zip(("train_mask", "val_mask", "calibration_mask", "test_mask"), given, strict=True))
    turns = [field for field in _TURNS if masks[field] is None]
    pool = _shuffled_rest(y, given, seed)
    positions, rank, _ = _by_class(y[pool])
    drawn = {field: torch.zeros_like(y, dtype=torch.bool) for field, mask in masks.items() if mask is None}
    for turn, field in enumerate(turns):
        drawn[field][pool[positions[rank % len(turns) == turn]]] = True
    if drawn.keys() >= {"train_mask", "val_mask"}:
        return masks | drawn | {"drawn_validation": hash_tensors([drawn["val_mask"]])}
    return masks | drawn


def is_validation_drawn(data: Dataset) -> bool:
    """Whether graphuq set the validation nodes aside, and no user."""
    return data.drawn_validation is not None and data.drawn_validation == hash_tensors([data.val_mask])


def dealt(y: Tensor, nodes: Tensor, hands: int, seed: int) -> Tensor:
    """[N]: deals a mask's nodes out, class by class. Others get −1, and so does a class's only node."""
    pool = _shuffled_rest(y, [~nodes], seed)
    positions, _, sizes = _by_class(y[pool])
    shared = pool[positions[sizes > 1]]
    return torch.full_like(y, -1).index_put_((shared,), torch.arange(len(shared), device=y.device) % hands)


def with_calibration(data: Dataset, seed: int | None) -> Dataset:
    """Where no node is left to calibrate, half of each class's validation nodes do."""
    if data.calibration_mask is not None and data.calibration_mask.any():
        return data
    pool = _shuffled_rest(data.y, [~data.val_mask], _pick(seed)[0])
    positions, rank, _ = _by_class(data.y[pool])
    half = _mask_of(pool[positions[rank % 2 == 1]], len(data.y))
    return replace(data, val_mask=data.val_mask & ~half, calibration_mask=half)


def _pick(seed: int | None, *masks: Tensor | None) -> tuple[int, list[Tensor | None]]:
    seed = int(torch.randint(2**62, ())) if seed is None else operator.index(seed)
    return seed, [None if rows is None else rows[seed % len(rows)] for rows in masks]


def _shuffled_rest(y: Tensor, masks: list[Tensor | None], seed: int) -> Tensor:
    """The labelled nodes that are in none of the masks."""
    free = y >= 0
    for mask in masks:
        if mask is not None:
            free &= ~mask
    generator = torch.Generator().manual_seed(seed % 2**64)
    shuffled = torch.randperm(len(y), generator=generator).to(y.device)
    return shuffled[free[shuffled]]


def _by_class(labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Positions grouped by class, with each one's rank in its class and the size of that class."""
    grouped, positions = labels.sort(stable=True)
    _, group, sizes = grouped.unique_consecutive(return_inverse=True, return_counts=True)
    rank = torch.arange(len(labels), device=labels.device) - (sizes.cumsum(0) - sizes)[group]
    return positions, rank, sizes[group]


def _first_of_each_class(labels: Tensor) -> Tensor:
    """The positions of the earliest members of each class, as many as it may give to training."""
    positions, rank, sizes = _by_class(labels)
    return positions[rank < (sizes // 2).clamp(1, TRAIN_PER_CLASS)]


def _mask_of(nodes: Tensor, num_nodes: int) -> Tensor:
    return torch.zeros(num_nodes, dtype=torch.bool, device=nodes.device).index_fill_(0, nodes, True)
