"""A recipe's trainer, to be stepped by hand."""

from typing import Any

from graphuq import Dataset
from graphuq.core.keys import Key
from graphuq.methods.standard import Standard
from graphuq.models.setup import new_model, new_task
from graphuq.recipe import Recipe


def start_training(data: Dataset, recipe: Recipe, key: Key) -> Any:
    """As `fit` has it before the first epoch."""
    model: Any = new_model(data, recipe, key)
    return Standard(model.recipe).trainer(model.backbone, new_task(model, data, key))
