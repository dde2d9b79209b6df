"""The settings that named recipes had in version 0.1, so that its checkpoints go on as they began."""

from collections.abc import Callable, Mapping
from typing import Any

from ..recipe import Recipe
from .catalogue import DEFAULT, RECIPES, Settings, find_recipe

_LEARNT_ON_CITESEER: Settings = {"renormalize": True, "drop": 0.5, "dropout": 0.0, "kl_weight": 1.0}
_LEARNT_ON_CITESEER |= {"averaging": 0.0, "validate_every": 1, "patience": 30}
_EVERYWHERE: Settings = {"init": "glorot", "attention_temperature": 1.0, "output_heads": 1}

# A recipe that stands for its family; the datasets and requests concerned; and what the family had then.
_CHANGES: tuple[tuple[str, Callable[[str, Settings], bool], Settings], ...] = (
    (DEFAULT, lambda dataset, asked: True, {"backbone": "blend"}),
    ("gcn", lambda dataset, asked: dataset in ("amazon-computers", "amazon-photo"), {"features": "raw"}),
    (
        "gcn",
        lambda dataset, asked: dataset == "pubmed" and asked.get("prior_weight", 0) >= 0.01,
        {"output_bias": True},
    ),
    ("gcn-do", lambda dataset, asked: True, {"hidden": 128}),
    ("gcn-bbde", lambda dataset, asked: True, {"hidden": 128}),
    (
        "gcn-bbde",
        lambda dataset, asked: dataset == "citeseer" and asked.get("layers") in (3, 4),
        _LEARNT_ON_CITESEER,
    ),
)


def former_recipe(name: str, dataset: str | None, overrides: Mapping[str, Any]) -> Recipe:
    """What the same call fitted then."""
    (family, row), former = RECIPES[name], dict(_EVERYWHERE)
    for member, concerns, settings in _CHANGES:
        if RECIPES[member][0] is family and concerns(dataset or "", row | dict(overrides)):
            former |= settings
    return find_recipe(name, dataset, overrides, former)
