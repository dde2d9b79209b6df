"""An untrained model for a dataset, and the nodes that may choose among its epochs."""

from torch import Tensor

from ..core.initialising import Initialising
from ..core.keys import Key
from ..data import Dataset
from ..models.model import Model
from ..preprocessing.scaling import choose_scaling
from ..recipe import Recipe

_MOST_CLASSES = 10_000


def new_model(data: Dataset, recipe: Recipe, key: Key) -> Model:
    """On the key's device."""
    labels = data.y[data.train_mask]
    if (distinct := len(labels.unique())) < 2:
        raise ValueError(
            f"training needs labelled nodes of at least 2 classes, but train_mask has {distinct}"
        )
    if (classes := int(labels.max()) + 1) > _MOST_CLASSES:
        raise ValueError(
            f"a model may have at most {_MOST_CLASSES:,} classes, but the labels need {classes:,}"
        )
    if recipe.features == "auto":
        bag_of_words = {"blend": "tf-idf", "gdc": "raw"}.get(recipe.backbone, "row")
        recipe = recipe.updated({"features": choose_scaling(data.x, bag_of_words)})

    with Initialising(key.torch_seed()):
        model = Model(recipe, data.x.shape[1], classes)
    model.to(data.graph.device)
    model.scaler.fit(data.x)
    model.to(key.seed.device)
    model.class_names = None if data.class_names is None else tuple(data.class_names[:classes])
    model.feature_names = None if data.feature_names is None else tuple(data.feature_names)
    model.reading = data.reading
    nodes = (data.train_mask | data.val_mask).nonzero()[:, 0].tolist()
    model.fitted_on = tuple(nodes if data.ids is None else (data.ids[node] for node in nodes))
    return model


def validation_set(data: Dataset, model: Model) -> tuple[Tensor, Tensor]:
    """The validation nodes of classes that the model has, and their labels."""
    nodes = (data.val_mask & (data.y < model.num_classes)).nonzero()[:, 0]
    return nodes, data.y[nodes]
