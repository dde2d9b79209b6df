"""A trainer ready for its first epoch, its teacher trained if it is to be."""

from collections.abc import Callable
from typing import TypeVar

from ..core.keys import Key
from ..core.ranks import Ranks
from ..data import Dataset
from ..models.model import TEACHING, TRAINING, Model, sampler_for
from ..recipe import Recipe
from .batches import BatchTrainer
from .checkpoint import Checkpoint
from .setup import new_model
from .trainer import BaseTrainer, Trainer

_Trainer = TypeVar("_Trainer", bound=BaseTrainer)


def start_training(
    data: Dataset, recipe: Recipe, key: Key, progress: bool = False, checkpoint: Checkpoint | None = None
) -> Trainer:
    """On the whole graph."""
    student = new_model(data, recipe, key.child(TRAINING))
    inputs = student.inputs(data)

    def trainer(model: Model, key: Key, teacher: Trainer | None) -> Trainer:
        return Trainer(model, data, inputs, key, teacher)

    return _taught(trainer, student, data, key, progress, checkpoint)


def start_batches(
    data: Dataset,
    recipe: Recipe,
    key: Key,
    ranks: Ranks,
    progress: bool = False,
    checkpoint: Checkpoint | None = None,
) -> BatchTrainer:
    """On mini-batches, and on the key's device wherever the data is."""
    student = new_model(data, recipe, key.child(TRAINING))
    sampler = sampler_for(student, data.graph, recipe.fanout)

    def trainer(model: Model, key: Key, teacher: BatchTrainer | None) -> BatchTrainer:
        return BatchTrainer(model, data, sampler, ranks, key, teacher)

    return _taught(trainer, student, data, key, progress, checkpoint)


def _taught(
    trainer: Callable[[Model, Key, _Trainer | None], _Trainer],
    student: Model,
    data: Dataset,
    key: Key,
    progress: bool,
    checkpoint: Checkpoint | None,
) -> _Trainer:
    recipe, teacher = student.recipe, None
    if recipe.teacher != "none":
        teacher = trainer(
            new_model(data, recipe.for_teacher(), key.child(TEACHING)), key.child(TEACHING), None
        )
        if recipe.teacher == "pretrained":
            teacher.run("teacher", progress, checkpoint)
    return trainer(student, key.child(TRAINING), teacher)
