"""The module paths and class names of graphuq 0.1, for its pickles and for programs that import from them."""

import importlib
import sys
from types import ModuleType
from typing import Any

import torch

from .backbones import BACKBONES

# By the old module, each old name with the place that it has now.
MOVED = {
    "adjacency": {name: f"graph.adjacency.{name}" for name in ("Adjacency", "_Looped", "_Normalized")},
    "pattern": {name: f"graph.pattern.{name}" for name in ("Pattern", "_Looped")},
    "data.stored_graph": {"_SortedBySource": "data.stored_graph.SortedBySource"},
    "gkde": {"gkde_prior": "graph.gkde.gkde_prior"},
    "training": {"fit": "models.fitting.fit"},
    "models.recipe": {"Recipe": "recipe.Recipe"},
    "models.scaling": {name: f"preprocessing.scaling.{name}" for name in ("Scaler", "Standardiser")},
    "models.backbone": {"Backbone": "_compat.OldStack"},
    "models.blend": {
        "Blend": "methods.blend.network.Experts",
        "Spreader": "methods.blend.network.APPNPExpert",
        "Reader": "methods.blend.network.GCNExpert",
    },
    "models.novelty": {"Novelty": "methods.blend.ood.OODScorer"},
}


class OldStack(torch.nn.Module):
    """One class served every backbone. Unpickled, it becomes that of its recipe's row."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self.__class__ = BACKBONES[state["recipe"].backbone]  # type: ignore[assignment]


def _find(path: str) -> object:
    module, _, name = path.rpartition(".")
    return getattr(importlib.import_module(f"graphuq.{module}"), name)


def _module(path: str) -> ModuleType:
    """That of this name, which is an empty one where it is gone."""
    if path not in sys.modules:
        parent, _, name = path.rpartition(".")
        sys.modules[path] = ModuleType(path)
        setattr(sys.modules[parent], name, sys.modules[path])
    return sys.modules[path]


for _path, _names in MOVED.items():
    vars(_module(f"graphuq.{_path}")).update({name: _find(place) for name, place in _names.items()})
