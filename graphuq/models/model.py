"""`Model`: a network, with all that it takes to read new data and to calibrate its answers."""

from __future__ import annotations

import copy
import dataclasses
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ..backbones.custom import Factory, answer_of, outline_of
from ..calibration import check_coverage, fit_temperature
from ..core.checks import check_count
from ..core.forks import fork_safe
from ..core.hashing import hash_tensors
from ..core.keys import Key, as_key
from ..core.ranks import Ranks, join_ranks_beside
from ..data import Dataset, align_features, as_dataset, read_graph
from ..data.names import Name
from ..data.reader import is_networkx
from ..graph import Graph
from ..methods import Method, method_of
from ..methods.base import CALIBRATING, CONFORMING, PREDICTING, Inputs
from ..methods.monte_carlo import sharing_samples
from ..ops.features import Features
from ..preprocessing.scaling import Scaler
from ..recipe import BATCH_DEFAULTS, EVERY_NEIGHBOUR, Recipe
from ..review.label_errors import GivenLabels
from ..survey import Sighting, Survey
from ..survey.known import VALIDATION
from .calibrating import Calibration
from .fingerprint import graph_fingerprint, is_same_graph
from .folder import write_folder
from .ignored import warn_in_predicting
from .memory import check_predicting
from .prediction import Prediction
from .sets import label_scores, p_values

if TYPE_CHECKING:
    from ..preprocessing.encoding import Encoding

_SAMPLES_TO_PROBE = 8


class _Situation(NamedTuple):
    """How a model stands to a graph that it is to predict on."""

    network: Any
    is_calibrated: bool
    sighting: Sighting | None = None
    optimism: Any = None  # of the reference nodes that were found


class Model(torch.nn.Module):
    """What `fit`, `wrap` and `load_model` return.

    Args:
        recipe: the settings that it is fitted with.
        num_features, num_classes: the widths of its input and of its output.
        factory: what `fit` takes as `backbone`, for a module of your own.

    Attributes:
        epoch: the epoch whose weights it holds.
        history: one dict per validation, of `epoch`, `loss` and whatever else was measured then.
        class_names: the name of each of its `num_classes` classes, or None where they have only numbers.
        backbone: its network. `backbone.module` is your own module, where you gave one, and in an
            ensemble `backbone[i].module` is.

    >>> data = gq.synthetic_graph(200, 1000, 8, 3)
    >>> model = gq.fit(data, "gcn", seed=0, epochs=10)
    >>> model.epoch, model.predict(data).probs.shape
    (10, torch.Size([200, 3]))
    """

    # Of its weights. A user's module may draw what no state_dict holds, so it is built alike.
    initial_seed = 0
    survey: Survey | None = None  # a model of version 0.1 has none
    encoding: Encoding | None = None  # of a table's columns, likewise
    name: str | None = None  # of the recipe that `fit` was given, likewise

    def __init__(self, recipe: Recipe, num_features: int, num_classes: int, factory: Factory | None = None):
        super().__init__()
        self.recipe, self.num_features, self.num_classes = recipe, num_features, num_classes
        method = method_of(recipe, factory)
        self.scaler = Scaler(recipe.features if method.scales_features else "raw", num_features)
        self.backbone = method.build(num_features, num_classes)
        self.epoch = 0
        self.history: list[dict[str, Any]] = []
        self.class_names: Sequence[Name] | None = None
        self.feature_names: Sequence[Name] | None = None
        self.reading: dict[str, Any] | None = None
        self.fitted_on: Sequence[Name] = ()  # ids of the training and validation nodes
        self.calibration = Calibration()

    @property
    def method(self) -> Method:
        return method_of(self.recipe)

    @property
    def device(self) -> torch.device:
        return self.scaler.scale.device

    @fork_safe
    @torch.no_grad()
    def predict(
        self,
        data: Any,
        *,
        samples: int | None = None,
        coverage: float = 0.9,
        seed: int | None = None,
        fanout: int | Sequence[int] | None = None,
        distributed: bool = False,
    ) -> Prediction:
        """Classes and uncertainty for every node, on the model's device.

        The data's labels sway only its `label_error_score`.

        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> result = gq.fit(data, "s-bgcn", seed=0, epochs=10).predict(data, samples=20, seed=0)
        >>> result.label.shape, result.vacuity.shape
        (torch.Size([200]), torch.Size([200]))

        Args:
            data: a `Dataset`, PyG `Data` or NetworkX graph with the features that the model was fitted to.
                It may have grown since: the labelled nodes are found again by their ids.
            samples: by default the recipe's. Memory does not grow with it, and a model that does not
                sample makes one pass whatever it is.
            coverage: how often a prediction set should hold the true class, for each known class.
            seed: without one, torch's generator supplies it.
            fanout: have each sample draw this many neighbours of each node anew, or a number per hop; −1
                is all. Then every model samples. Sets keep their coverage, but the temperature behind
                `confidence` was fitted with all neighbours.
            distributed: share the samples among the ranks of torch's default process group, as in `fit`.
                Every rank must make this call with the same model and data, and all get the same result.
        """
        ranks, device = join_ranks_beside(distributed, self.device)
        if device != self.device:
            own = copy.deepcopy(self).to(device)
            return own.predict(
                data, samples=samples, coverage=coverage, seed=seed, fanout=fanout, distributed=True
            )
        samples = self.recipe.samples if samples is None else samples
        check_count("samples", samples)
        check_coverage(coverage)
        method = self.method
        hops = None if fanout is None else method.per_hop(fanout)
        data = self.aligned(read_graph(data, like=self) if is_networkx(data) else as_dataset(data))
        warn_in_predicting(self.recipe, data, samples, hops, coverage, self.calibration.scores)
        check_predicting(self.recipe, data, self.num_classes, self.device, method.encodings(self.backbone))
        inputs = self.inputs(data)
        key, fingerprint = as_key(seed, self.device), graph_fingerprint(data)
        if ranks.size > 1:
            key = self._agreed(ranks, key, seed, fingerprint, samples=samples, fanout=hops, coverage=coverage)
        sampler = None
        if hops is not None and set(hops) != {EVERY_NEIGHBOUR}:
            sampler = method.sampler(data.graph, hops, self.device)
        situation = self._situated(data, inputs, fingerprint)
        network, applies = situation[:2]
        with sharing_samples(ranks):
            measures = method.measure(network, inputs, key.child(PREDICTING), samples, sampler)
        calibrated, label, confidence = self._decided(measures.probs)
        error_score, ood_score = method.scores(network, inputs, measures, confidence)
        if not applies:
            warnings.warn(
                "this graph or its features differ from those that the model was fitted to, so its "
                "calibration no longer applies: confidences and prediction sets carry no guarantee",
                stacklevel=4,
            )
        return Prediction(
            **vars(measures),
            label=label,
            calibrated_probs=calibrated,
            confidence=confidence,
            prediction_set=self._sets(calibrated, situation, key, coverage),
            error_score=error_score,
            ood_score=ood_score,
            calibration_applies=applies,
            drop_rates=method.drop_rates(self.backbone),
            _ids=data.ids,
            _class_names=self.class_names,
            _row_order=data.row_order,
            _given=GivenLabels(data, self.encoding),
            **self._surveyed(ood_score, situation),
        )

    @fork_safe
    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a folder for `load_model`. An earlier model there stays whole until this one is.

        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gq.fit(gq.synthetic_graph(200, 1000, 8, 3), "gcn", epochs=5).save(folder)

        Args:
            path: the folder, which is made if need be.
        """
        description = {name: getattr(self, name) for name in SAVED}
        description |= {name: dataclasses.asdict(getattr(self, name)) for name in ("recipe", "calibration")}
        # Apart from the recipe, as they have been since version 1. Prediction needs neither.
        description["batches"] = {name: description["recipe"].pop(name) for name in BATCH_DEFAULTS}
        if outline := outline_of(self):
            description["module"] = {"seed": self.initial_seed, "outline": outline, "answer": answer_of(self)}
        if self.name is not None:
            description["name"] = self.name
        if self.encoding is not None:
            description["encoding"] = dataclasses.asdict(self.encoding)
        tensors = self.state_dict()
        if self.survey is not None:
            description["survey"] = self.survey.facts()
            tensors |= self.survey.state_dict(prefix=SURVEY)
        write_folder(Path(path).expanduser(), description, tensors)

    def keep_survey(self, survey: Survey) -> None:
        """For graphuq's own use. As a submodule it would be moved, cast and added to `state_dict`."""
        vars(self)["survey"] = survey

    @torch.no_grad()
    def embed(self, data: Dataset) -> Tensor:
        """For graphuq's own use: a vector per node, to draw maps of."""
        inputs = self.inputs(data := self.aligned(data))
        return self.method.embed(self._quietly_situated(data, inputs), inputs)

    @torch.no_grad()
    def probe(self, data: Dataset, seed: int) -> Callable[[Tensor, Graph], Tensor]:
        """For graphuq's own use: calibrated probabilities for another `x` or graph, from the same draws."""
        method, key = self.method, as_key(seed, self.device).child(PREDICTING)
        samples = min(self.recipe.samples, method.calibration_samples, _SAMPLES_TO_PROBE)
        network = self._quietly_situated(data, self.inputs(data))

        @torch.no_grad()
        def probabilities(x: Tensor, graph: Graph) -> Tensor:
            inputs = self.scaler(x.to(self.device, self.scaler.scale.dtype)), graph.to(self.device)
            return self.calibration.tempered(method.measure(network, inputs, key, samples).probs)

        return probabilities

    def inputs(self, data: Dataset) -> tuple[Features, Graph]:
        """For graphuq's own use: the scaled features and the graph, on the model's device."""
        x = self.aligned(data).x
        return self.scaler(x.to(self.device, self.scaler.scale.dtype)), data.graph.to(self.device)

    @torch.no_grad()
    def calibrate(
        self, data: Dataset, inputs: tuple[Features, Graph], key: Key, fingerprint: str | None = None
    ) -> None:
        """For `fit` and `wrap`: the temperature from the validation nodes, then held-out nodes' scores."""
        assert self.survey is not None
        method, survey, sighting = self.method, self.survey, self.survey.own_graph()
        samples = min(self.recipe.samples, method.calibration_samples)
        measures = method.measure(self.backbone, inputs, key.child(CALIBRATING), samples)
        nodes, labels = survey.validation_set()
        temperature = fit_temperature(measures.probs[nodes.to(self.device)].log_(), labels.to(self.device))
        self.calibration = Calibration(fingerprint or graph_fingerprint(data), temperature)

        calibrated, _, confidence = self._decided(measures.probs)
        ood_score = method.scores(self.backbone, inputs, measures, confidence)[1]
        survey.ood_scores = ood_score[sighting.reference.nodes.to(self.device)].cpu()
        survey.optimism = self._optimism(self.backbone, inputs, survey, sighting)
        if data.calibration_mask is not None:
            nodes, labels, _ = sighting.calibration
            self.calibration.nodes, self.calibration.labels = nodes.tolist(), labels.tolist()
            self.calibration.scores = label_scores(calibrated[nodes.to(self.device)].cpu(), labels).tolist()

    def _agreed(self, ranks: Ranks, key: Key, seed: int | None, fingerprint: str, **options: Any) -> Key:
        """The key, which is rank 0's where there is no seed, once it is sure that all have the same job."""
        first = ranks.from_first(lambda: int(key.seed))
        key = as_key(first, self.device) if seed is None else key
        weights = hash_tensors(self.state_dict().values())
        job = {"edges or features": fingerprint.encode(), "weights": weights.encode(), "seed": int(key.seed)}
        ranks.check_agreed(dataclasses.asdict(self.recipe) | job | options)
        return key

    def aligned(self, data: Dataset) -> Dataset:
        """For graphuq's own use: with the model's features as `x`."""
        if self.encoding is not None and data.feature_names != self.feature_names:
            data = self.encoding(data)
        elif self.encoding is None and data.columns is not None:
            beside = set(data.columns.column_names).difference(data.feature_names or ())
            if gappy := beside.intersection(self.feature_names or ()):
                raise ValueError(
                    f"column {min(gappy)!r} must be all numbers: this model has none for a blank"
                )
        x = align_features(data, self.feature_names)
        if x.shape[1] != self.num_features:
            raise ValueError(f"the model takes {self.num_features} features, but the data has {x.shape[1]}")
        return data if x is data.x else dataclasses.replace(data, x=x, feature_names=self.feature_names)

    def _situated(self, data: Dataset, inputs: Inputs, fingerprint: str) -> _Situation:
        fitted, survey = self.calibration.fingerprint, self.survey
        is_same = fitted is None or is_same_graph(fitted, fingerprint, data)
        if survey is None:
            return _Situation(self.backbone, is_same)
        if is_same:
            return _Situation(self.backbone, True, survey.own_graph(), survey.optimism)
        sighting = survey.other_graph(data)
        network = self.method.adapted(self.backbone, inputs, survey.labels_in(sighting, self.device))
        optimism = self._optimism(network, inputs, survey, sighting)
        return _Situation(network, sighting.calibration.is_most, sighting, optimism)

    def _quietly_situated(self, data: Dataset, inputs: Inputs) -> Any:
        with warnings.catch_warnings(action="ignore"):  # those of `predict`
            return self._situated(data, inputs, graph_fingerprint(data)).network

    def _optimism(self, network: Any, inputs: Inputs, survey: Survey, sighting: Sighting) -> Tensor:
        """Validation nodes stand in for calibration nodes, but unlike those they help to fit a scorer."""
        nodes, _, is_most = sighting.reference
        if survey.reference_role != VALIDATION or not is_most:
            return torch.zeros(len(nodes), dtype=torch.float32)
        labels = survey.labels_in(sighting, self.device).labels
        return self.method.optimism(network, inputs, labels, nodes.to(self.device)).float().cpu()

    def _decided(self, probs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The calibrated probabilities, the label and the confidence in it."""
        calibrated, label = self.calibration.tempered(probs), probs.argmax(1)
        return calibrated, label, calibrated.gather(1, label.unsqueeze(1))[:, 0]

    def _sets(self, calibrated: Tensor, situation: _Situation, key: Key, coverage: float) -> Tensor | None:
        if self.calibration.scores is None:
            return None
        if situation.sighting is None:
            seed = key.child(CONFORMING).torch_seed()
            return self.calibration.aps_sets(calibrated, seed, situation.is_calibrated, coverage)
        names = self.class_names or range(self.num_classes)
        return self.calibration.sets(calibrated, situation.sighting.calibration, names, coverage)

    def _surveyed(self, ood_score: Tensor, situation: _Situation) -> dict[str, Any]:
        """The p-values and the anomaly scores."""
        if self.survey is None or (sighting := situation.sighting) is None:
            return {}
        nodes, _, is_found = sighting.reference
        if is_found:
            reference = ood_score[nodes.to(self.device)] + situation.optimism.to(ood_score)
        else:
            reference = (self.survey.ood_scores + self.survey.optimism).to(ood_score)
        return {
            "ood_p_value": p_values(ood_score, reference) if len(reference) else None,
            "anomaly_score": sighting.anomaly_score.to(ood_score, copy=True),
        }


SURVEY = "survey."  # starts the names of its tensors in a saved model
NAMES = ("class_names", "feature_names", "fitted_on")
SAVED = ("num_features", "num_classes", "epoch", "history", "reading", *NAMES)
