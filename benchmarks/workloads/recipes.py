"""A short fit and prediction of any named recipe, which has no peer."""

import dataclasses
from typing import Any

import graphuq as gq
from graphuq.models.catalogue import find_recipe

from .base import Run, Workload


class ShortRun(Workload):
    def __init__(self, data: gq.Dataset, *, model: str, epochs: int, **settings: Any):
        """A generated graph takes Cora's settings."""
        super().__init__(dataclasses.replace(data, name=data.name or "cora"))
        self.model = model
        self.settings: dict[str, Any] = settings | {"epochs": epochs}
        if find_recipe(model, None, {}).teacher != "none":
            self.settings["teacher_epochs"] = epochs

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
