"""The settings that named recipes had in version 0.1, so that its checkpoints go on as they began."""

from collections.abc import Mapping
from typing import Any

from ..recipe import Recipe
from .catalogue import RECIPES, Settings, find_recipe

_LEARNT_ON_CITESEER: Settings = {"renormalize": True, "drop": 0.5, "dropout": 0.0, "kl_weight": 1.0}
_LEARNT_ON_CITESEER |= {"averaging": 0.0, "validate_every": 1, "patience": 30}


def former_recipe(name: str, dataset: str | None, overrides: Mapping[str, Any]) -> Recipe:
    """What the same call fitted then."""
    family, row = RECIPES[name]
    usual, layers = family(dataset, row | dict(overrides)), overrides.get("layers", 2)
    former: Settings = {"init": "glorot", "attention_temperature": 1.0}
    if usual.get("backbone") == "gdc":
        former["hidden"] = 128
        if "learn" in usual and dataset == "citeseer" and 2 < layers <= 4:
            former |= _LEARNT_ON_CITESEER
    elif "backbone" not in usual and usual.get("features") == "tf-idf":  # a GCN on an Amazon graph
        former["features"] = "raw"
    return find_recipe(name, dataset, overrides, former)
