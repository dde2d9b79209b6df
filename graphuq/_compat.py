"""The module paths and class names of graphuq 0.1, for its pickles and for programs that import from them."""

import importlib
import sys
from types import ModuleType

# By the old module, each old name with the place that it has now.
MOVED = {
    "adjacency": {name: f"graph.adjacency.{name}" for name in ("Adjacency", "_Looped", "_Normalized")},
    "pattern": {name: f"graph.pattern.{name}" for name in ("Pattern", "_Looped")},
    "gkde": {"gkde_prior": "graph.gkde.gkde_prior"},
    "training": {"fit": "models.fitting.fit"},
    "models.recipe": {"Recipe": "recipe.Recipe"},
    "models.scaling": {name: f"preprocessing.scaling.{name}" for name in ("Scaler", "Standardiser")},
}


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
