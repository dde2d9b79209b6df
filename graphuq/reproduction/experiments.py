"""What is trained: an experiment, and its run under one seed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from ..models.catalogue import find_recipe
from ..recipe import Recipe

CITATION = ("cora", "citeseer", "pubmed")
DENSE = ("coauthor-physics", "amazon-computers", "amazon-photo")
GCN_FAMILY = ("gcn", "gcn-drop", "s-gcn", "s-bgcn", "s-bgcn-t", "s-bgcn-t-k")
QUICK_LIMITS = {"epochs": 20, "teacher_epochs": 20, "samples": 10}


@dataclass(frozen=True)
class Experiment:
    """Compared by the whole recipe, so that tables share runs and a changed recipe is another experiment."""

    dataset: str
    model: str
    recipe: Recipe
    left_out: tuple[int, ...]
    settings: Mapping[str, Any] = field(compare=False)  # what turns the named model into the recipe
    is_long: bool = field(default=False, compare=False)  # it takes minutes, and so gets few seeds

    @classmethod
    def of(cls, dataset: str, model: str, left_out: Sequence[int] = (), **settings: Any) -> Experiment:
        return cls(dataset, model, find_recipe(model, dataset, settings), tuple(left_out), settings)

    @property
    def ranks_every_node(self) -> bool:
        """Whether its AUROCs and AUPRs take all nodes that neither train nor validate, as in the paper."""
        return self.dataset in CITATION and self.model in GCN_FAMILY

    def long(self) -> Experiment:
        return replace(self, is_long=True)

    def shortened(self) -> Experiment:
        limits = {name: min(most, getattr(self.recipe, name)) for name, most in QUICK_LIMITS.items()}
        return Experiment.of(self.dataset, self.model, self.left_out, **{**self.settings, **limits})


@dataclass(frozen=True)
class Run:
    experiment: Experiment
    seed: int

    def __str__(self) -> str:
        experiment = self.experiment
        asked = (pair for pair in experiment.settings.items() if pair not in QUICK_LIMITS.items())
        settings = "".join(f" {name}={value}" for name, value in asked)
        hidden = f" without classes {','.join(map(str, experiment.left_out))}" if experiment.left_out else ""
        return f"{experiment.model}{settings} on {experiment.dataset}{hidden}, seed {self.seed}"
