"""The settings that named recipes had in version 0.1, so that its checkpoints go on as they began."""

from collections.abc import Callable, Mapping
from typing import Any

from ..recipe import Recipe
from .catalogue import RECIPES, Settings, find_recipe

_LEARNT_ON_CITESEER: Settings = {"renormalize": True, "drop": 0.5, "dropout": 0.0, "kl_weight": 1.0}
_LEARNT_ON_CITESEER |= {"averaging": 0.0, "validate_every": 1, "patience": 30}
_READ_BY_FAMILIES = ("layers", "prior_weight")

# Whether a change concerns a family's settings of today on a dataset; and what the family had before.
_CHANGES: tuple[tuple[Callable[[Recipe, str | None], bool], Settings], ...] = (
    (lambda r, d: True, {"init": "glorot", "attention_temperature": 1.0, "output_heads": 1}),
    (lambda r, d: r.backbone == "gdc", {"hidden": 128}),
    (lambda r, d: r.learn != "none" and d == "citeseer" and 2 < r.layers <= 4, _LEARNT_ON_CITESEER),
    (lambda r, d: r.backbone == "gcn" and r.features == "tf-idf", {"features": "raw"}),
    (lambda r, d: r.backbone == "gcn" and d == "pubmed" and r.prior_weight >= 0.01, {"output_bias": True}),
)


def former_recipe(name: str, dataset: str | None, overrides: Mapping[str, Any]) -> Recipe:
    """What the same call fitted then."""
    family, row = RECIPES[name]
    asked = row | dict(overrides)
    usual = Recipe(**{key: asked[key] for key in _READ_BY_FAMILIES if key in asked} | family(dataset, asked))
    former: Settings = {}
    for concerns, settings in _CHANGES:
        former |= settings if concerns(usual, dataset) else {}
    return find_recipe(name, dataset, overrides, former)
