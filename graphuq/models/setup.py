"""An untrained model for a dataset, and the task of fitting it."""

from typing import Any

import torch

from ..backbones.custom import Factory
from ..core.keys import Key
from ..data import Dataset
from ..graph.shards import share_of
from ..graph.shards.parts import Parts
from ..methods import method_of
from ..methods.base import TRAINING
from ..preprocessing.scaling import choose_scaling
from ..recipe import Recipe
from ..survey import Survey
from ..training.task import Task
from .model import Model

_MOST_CLASSES = 10_000


def encoded(data: Dataset) -> tuple[Dataset, Any]:
    """A table's columns as features, and the `Encoding` that made them so. Other data needs none."""
    reading = data.reading or {}
    if "kinds" not in reading or not (reading["kinds"] or reading["columns"]):
        return data, None
    from ..preprocessing.encoding import Encoding  # imports pandas

    encoding = Encoding.fitted(data)
    if not encoding.encoders and data.feature_names is None:  # the caller has put in a matrix of their own
        return data, None
    return encoding(data), encoding


def reading_for(reading: dict[str, Any] | None, encoding: Any) -> dict[str, Any] | None:
    """A model that takes `x` alone should not ask later tables for the other columns."""
    return reading if encoding or not reading else {key: reading[key] for key in reading if key != "kinds"}


def new_model(
    data: Dataset,
    recipe: Recipe,
    key: Key,
    factory: Factory | None = None,
    classes: int | None = None,
    encoding: Any = None,
    parts: Parts | None = None,
) -> Model:
    """On the key's device. By default it has the classes up to the highest training label."""
    groups, parts = encoding and encoding.groups(), parts or Parts(data.x, data.graph)
    labels, share = parts.share.joined(data.y[data.train_mask]), parts.share
    if (distinct := len(labels.unique())) < 2:
        raise ValueError(
            f"training needs labelled nodes of at least 2 classes, but train_mask has {distinct}"
        )
    if classes is not None and classes <= labels.max():
        raise ValueError(
            f"the module has {classes} outputs, but a training node has the class {int(labels.max())}"
        )
    if (classes := classes or int(labels.max()) + 1) > _MOST_CLASSES:
        raise ValueError(
            f"a model may have at most {_MOST_CLASSES:,} classes, but the labels need {classes:,}"
        )
    if recipe.features == "auto":
        recipe = recipe.updated(
            {"features": choose_scaling(data.x, method_of(recipe).bag_of_words, groups, share)}
        )

    seed = key.child(TRAINING).torch_seed()
    with method_of(recipe, factory).initialising(seed):
        model = Model(recipe, data.x.shape[1], classes, factory)
    model.initial_seed = seed
    model.to(data.graph.device, torch.float32)
    model.scaler.fit(data.x, groups, share)
    model.to(key.seed.device)
    if data.class_names is not None:  # outputs that the data has no name for keep their numbers
        model.class_names = (*data.class_names[:classes], *range(len(data.class_names), classes))
    model.feature_names = None if data.feature_names is None else tuple(data.feature_names)
    model.reading, model.encoding = reading_for(data.reading, encoding), encoding
    nodes = (data.train_mask | data.val_mask).nonzero()[:, 0].tolist()
    model.fitted_on = tuple(
        share.listed([share.first + node if data.ids is None else data.ids[node] for node in nodes])
    )
    model.keep_survey(Survey.of(data, classes, parts))
    return model


def new_task(model: Model, data: Dataset, key: Key, **options: Any) -> Task:
    inputs = model.inputs(data) if model.recipe.batch_size is None else None
    return Task(
        data,
        model.num_classes,
        model.scaler,
        key._replace(first_node=share_of(data.graph).first),
        inputs,
        **options,
    )
