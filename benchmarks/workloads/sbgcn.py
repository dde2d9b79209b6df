"""Training and sampling `s-bgcn-t-k`, with the paper's settings for a dataset."""

import copy
import dataclasses
from abc import abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, Self

from torch import Tensor

import graphuq as gq
from graphuq.core.keys import as_key
from graphuq.methods.base import TEACHING
from graphuq.methods.standard import Standard
from graphuq.models.catalogue import find_recipe
from graphuq.models.ignored import heeded_settings
from graphuq.models.model import Model
from graphuq.models.setup import new_model, new_task
from graphuq.recipe import UNTIL_IT_STOPS
from graphuq.training.trainer import Trainer

from ..peers import sbgcn
from ..peers.engines import Engine
from ..trainers import start_training
from .base import Run, Workload, assert_same, assert_same_scatter
from .training import assert_like_descent, assert_same_descent, descend, epochs, layer_states

_MODEL = "s-bgcn-t-k"


class _Sbgcn(Workload):
    drops = True

    def __init__(self, data: gq.Dataset, **settings: Any):
        """A generated graph takes Cora's settings."""
        super().__init__(dataclasses.replace(data, name=data.name or "cora"))
        self.settings = {name: value for name, value in settings.items() if value is not None}
        if find_recipe(_MODEL, self.data.name, {}).features == "tf-idf":  # which the peers lack
            self.settings["features"] = "raw"
        self.recipe = find_recipe(_MODEL, self.data.name, self.settings)

    def changed(self, **settings: Any) -> Self:
        other = copy.copy(self)
        other.settings, other.recipe = self.settings | settings, self.recipe.updated(settings)
        return other

    def tuned(self, engine: Engine) -> Run:
        return self.peer(partial(sbgcn.Tuned, self.data, self.recipe, engine))

    def pyg(self) -> Run:
        return self.peer(partial(sbgcn.Pyg, self.data, self.recipe))

    @abstractmethod
    def peer(self, start: Callable[[], sbgcn.Peer]) -> Run: ...

    def holding(self, weights: Model) -> Model:
        """A model of the present recipe with those weights."""
        model = Model(self.recipe, weights.num_features, weights.num_classes)
        model.load_state_dict(weights.state_dict())
        return model.to(self.device)


class Epoch(_Sbgcn):
    """Forward, the three losses, backward and Adam. The teacher and the prior are ready beforehand."""

    def __init__(self, data: gq.Dataset):
        super().__init__(data, teacher_epochs=50)
        self.trainer = start_training(self.data, self.recipe, as_key(0, self.device))

    def graphuq(self) -> Run:
        backbone = Standard(self.recipe).build(self.data.x.shape[1], self.trainer.task.classes)
        backbone.load_state_dict(self.trainer.backbone.state_dict())
        trainer = Trainer(backbone.to(self.device), self.trainer.task)
        trainer.soft_targets = self.trainer.soft_targets
        return epochs(trainer.step)

    def peer(self, start: Callable[[], sbgcn.Peer]) -> Run:
        peer, prior, soft_targets = start(), self.trainer.targets.prior, self.trainer.soft_targets
        assert prior is not None and soft_targets is not None
        network = peer.network(layer_states(self.trainer.backbone))
        return descend(peer.optimiser(network), peer.student_loss(network, prior, soft_targets))

    def check(self, peer: str, run: Run) -> None:
        """With dropout off, a peer trains as we do. `Prediction` checks the same networks' dropout."""
        if peer == "compiled":  # with dropout on, which spares a second compilation
            return assert_like_descent(run, self.graphuq(), steps=100)
        plain = self.changed(dropout=0.0)
        assert_same_descent(plain.prepare(peer), plain.graphuq(), steps=20)


class Prediction(_Sbgcn):
    """Monte Carlo samples of a trained model, reduced to every measure."""

    _FEW = 20

    def __init__(self, data: gq.Dataset, *, samples: int):
        super().__init__(data, samples=samples)
        self.fitted = gq.fit(self.data, _MODEL, seed=0, **self.settings)

    def graphuq(self) -> Run:
        model = self.holding(self.fitted)
        model.calibration = self.fitted.calibration
        return lambda: vars(model.predict(self.data))

    def peer(self, start: Callable[[], sbgcn.Peer]) -> Run:
        peer = start()
        return partial(peer.predictor(peer.network(layer_states(self.fitted.backbone))), self.recipe.samples)

    def check(self, peer: str, run: Run) -> None:
        """Without dropout the measures are ours; with it, they scatter about their mean as ours do."""
        if peer == "compiled":  # as it is timed, which spares further compilations
            few, theirs = self, run()
        else:
            plain = self.changed(dropout=0.0, samples=2)
            _assert_same_measures(plain.prepare(peer)(), plain.graphuq()())
            few = self.changed(samples=self._FEW)
            theirs = few.prepare(peer)()
        ours, many = few.graphuq()(), self.changed(samples=4 * few.recipe.samples).graphuq()()
        names = theirs.keys() - {"differential_entropy"}  # its rounding errors would pass for scatter
        assert_same_scatter(*([result[name] for name in names] for result in (theirs, ours, many)))


class FitAndPredict(_Sbgcn):
    """From an edge list to every measure: the teacher, the prior, the student, a temperature, the samples.

    Where the recipe stops early, all contenders run for as long as a trial of ours did.
    """

    def __init__(self, data: gq.Dataset, *, epochs: int | None, samples: int | None):
        super().__init__(data, epochs=epochs, teacher_epochs=epochs, samples=samples)
        if self.recipe.epochs >= UNTIL_IT_STOPS:
            teacher, student = (
                gq.fit(self.data, name, seed=0).history[-1]["epoch"] for name in ("gcn", _MODEL)
            )
            self.settings |= {"teacher_epochs": teacher, "epochs": student, "patience": UNTIL_IT_STOPS}
            self.recipe = self.recipe.updated(self.settings)
        if epochs is None:
            self.note = f"{self.recipe.teacher_epochs} + {self.recipe.epochs} epochs"

    def graphuq(self) -> Run:
        settings = heeded_settings(_MODEL, self.data.name, self.settings)

        def run() -> dict[str, Any]:
            data = dataclasses.replace(self.data, graph=gq.Graph(self.data.graph.edge_index, self.nodes))
            return vars(gq.fit(data, _MODEL, seed=0, **settings).predict(data, seed=0))

        return run

    @cached_property
    def _first_weights(self) -> list[sbgcn.Layers]:
        """Those that `fit` gives the teacher and the student at seed 0."""
        key = as_key(0, self.device)
        model = new_model(self.data, self.recipe, key)
        teacher = Standard(model.recipe).new_teacher(new_task(model, self.data, key).child(TEACHING))
        return [layer_states(teacher), layer_states(model.backbone)]

    def peer(self, start: Callable[[], sbgcn.Peer]) -> Run:
        teacher, student = self._first_weights
        return lambda: start().fit_and_predict(teacher, student)

    def check(self, peer: str, run: Run) -> None:
        """A short run without dropout ends as ours does. The ramp is steep, so that the teacher tells.

        Adam amplifies rounding: by ten epochs on Amazon Photo, two peers differ from each other by 4e-3.
        """
        short = self.changed(dropout=0.0, epochs=3, teacher_epochs=3, teacher_ramp=2, samples=2)
        _assert_same_measures(short.prepare(peer)(), short.graphuq()(), tolerance=1e-3)


def _assert_same_measures(
    theirs: dict[str, Tensor], ours: dict[str, Tensor], tolerance: float = 1e-4
) -> None:
    """Of equal samples, whose epistemic uncertainty is 0."""
    for name in theirs.keys() - {"epistemic", "differential_entropy"}:
        assert_same([theirs[name]], [ours[name]], tolerance)
    modest = ours["vacuity"] > 0.01  # with more evidence, the textbook form cancels in float32
    assert_same([theirs["differential_entropy"][modest]], [ours["differential_entropy"][modest]], tolerance)
