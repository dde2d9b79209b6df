"""Graph neural networks that know when they are unsure."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING

from . import calibration, data, diagnostics, nn, ops, scores
from .data import Dataset, load, read_graph, synthetic_graph
from .evaluation.reporting import write_report
from .graph import Graph
from .graph.gkde import gkde_prior
from .models.fitting import fit
from .models.loading import load_model
from .models.model import Model
from .models.prediction import Prediction
from .models.suggesting import suggest
from .models.wrapping import wrap
from .pyg import accelerate

# isort: split
from . import _compat  # last, since it adds old names to the modules above

if TYPE_CHECKING:
    from . import plots

__version__ = "0.1.0"

__all__ = [
    "Dataset",
    "Graph",
    "Model",
    "Prediction",
    "accelerate",
    "calibration",
    "data",
    "diagnostics",
    "fit",
    "gkde_prior",
    "load",
    "load_model",
    "nn",
    "ops",
    "plots",
    "read_graph",
    "scores",
    "suggest",
    "synthetic_graph",
    "wrap",
    "write_report",
]


def __getattr__(name: str) -> ModuleType:
    if name == "plots":  # on first use, since it imports matplotlib and scikit-learn
        return importlib.import_module(".plots", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
