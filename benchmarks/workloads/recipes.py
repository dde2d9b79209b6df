"""Fits of any named recipe, which have no peer."""

import dataclasses
import os
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor

import graphuq as gq
from graphuq.methods import method_of
from graphuq.models.catalogue import find_recipe
from graphuq.models.ignored import heeded_settings

from .base import Run, Workload, assert_same


class _Recipe(Workload):
    def __init__(self, data: gq.Dataset, *, model: str, epochs: int, **settings: Any):
        """A generated graph takes Cora's settings."""
        super().__init__(dataclasses.replace(data, name=data.name or "cora"))
        self.model = model
        if "samples" not in method_of(find_recipe(model, None, {})).settings:  # it predicts in one pass
            settings.pop("samples", None)
        self.settings: dict[str, Any] = heeded_settings(model, self.data.name, settings | {"epochs": epochs})
        if find_recipe(model, None, {}).teacher != "none":
            self.settings["teacher_epochs"] = epochs


class ShortRun(_Recipe):
    """A fit and a prediction."""

    def graphuq(self) -> Run:
        return lambda: self._run(self.data)

    def _run(self, data: gq.Dataset) -> gq.Prediction:
        return gq.fit(data, self.model, seed=0, **self.settings).predict(data, seed=0)

    def check(self, peer: str, run: Run) -> None:
        """It learns its training nodes, and on a GPU ends where the CPU does, whose masks are the same."""
        result, train = run(), self.data.train_mask
        accuracy = (result.label == self.data.y)[train].float().mean()
        assert accuracy > 1.5 / result.probs.shape[1], f"{accuracy:.0%} of the training nodes are right"
        if self.device.type != "cpu":
            apart = (result.probs.cpu() - self._run(self.data.to("cpu")).probs).abs().sum(1).mean()
            assert apart < 0.02, f"a node's probabilities are {apart:.3f} from the CPU's, in the mean"


class CapturedFit(_Recipe):
    """A fit, with its steps launched one kernel at a time and as a CUDA graph. Capturing is timed too."""

    _CHECKED_EPOCHS = 10  # Adam amplifies rounding

    def graphuq(self) -> Run:
        return partial(self._losses, capture=False)

    def captured(self) -> Run:
        return partial(self._losses, capture=True)

    def _losses(self, capture: bool, **changes: Any) -> Tensor:
        settings = self.settings | {"patience": self.settings["epochs"]} | changes  # it never stops early
        settings = heeded_settings(self.model, self.data.name, settings)
        with mock.patch.dict(os.environ, GRAPHUQ_CUDA_GRAPHS=str(int(capture))):
            model = gq.fit(self.data, self.model, seed=0, **settings)
        return torch.tensor([record["loss"] for record in model.history])

    def check(self, peer: str, run: Run) -> None:
        """Every epoch has the same loss, which it would not if a replay drew an earlier epoch's masks."""
        short = dict.fromkeys(self.settings.keys() & {"epochs", "teacher_epochs"}, self._CHECKED_EPOCHS)
        captured, plain = (self._losses(capture, validate_every=1, **short) for capture in (True, False))
        assert_same([captured], [plain], tolerance=1e-3)
