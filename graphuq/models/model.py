"""`Model`: a network, with all that it takes to read new data and to calibrate its answers."""

from __future__ import annotations

import copy
import dataclasses
import functools
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..backbones.custom import Factory, answer_of, outline_of
from ..calibration import check_coverage
from ..core.checks import check_count
from ..core.forks import fork_safe
from ..core.hashing import hash_tensors
from ..core.keys import Key, as_key
from ..core.ranks import ALONE, Ranks, join_ranks_beside
from ..data import Dataset, align_features, as_dataset, read_graph
from ..data.names import Name
from ..data.reader import is_networkx
from ..graph import Graph
from ..graph.shards.parts import Parts
from ..methods import Method, method_of
from ..methods.base import PREDICTING, Inputs
from ..methods.monte_carlo import sharing_samples
from ..ops.features import Features
from ..preprocessing.scaling import Scaler
from ..recipe import BATCH_DEFAULTS, EVERY_NEIGHBOUR, Recipe
from ..survey import Survey
from .calibrating import Calibration
from .fingerprint import graph_fingerprint
from .folder import write_folder
from .ignored import warn_in_predicting
from .memory import parts_to_predict
from .predicting import Predictor
from .prediction import Prediction
from .sharding import check_shards, opened, sharded, writes_parts

if TYPE_CHECKING:
    from ..preprocessing.encoding import Encoding

_SAMPLES_TO_PROBE = 8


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
        shard: bool = False,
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
            shard: share the nodes among those ranks instead. Each gets the rows that `result.nodes` numbers,
                and `data` may be a saved dataset's folder, of which each reads its own part. A process on its
                own goes a range of nodes at a time, as it does anyway where memory is short.
        """
        ranks, device = join_ranks_beside(distributed or shard, self.device)
        options: Any = {
            "samples": samples,
            "coverage": coverage,
            "seed": seed,
            "fanout": fanout,
            "shard": shard,
        }
        if device != self.device:
            return copy.deepcopy(self).to(device).predict(data, **options, distributed=distributed)
        samples = self.recipe.samples if samples is None else samples
        check_count("samples", samples)
        check_coverage(coverage)
        method = self.method
        hops = None if fanout is None else method.per_hop(fanout)
        if shard:
            check_shards(method, hops is not None, self.survey is None)
            data = opened(data, ranks, self.device)
        data = self.aligned(read_graph(data, like=self) if is_networkx(data) else as_dataset(data))
        data = sharded(data, ranks, self.device) if shard else data
        warn_in_predicting(self.recipe, data, samples, hops, coverage, self.calibration.scores)
        sampler = None
        if hops is not None and set(hops) != {EVERY_NEIGHBOUR}:
            sampler = functools.partial(method.sampler, data.graph, hops, self.device)
        may_range = not sampler and self.survey is not None and self.scaler.scale.dtype == torch.float32
        encodings = method.encodings(self.backbone)
        parts = parts_to_predict(
            self.recipe, data, self.num_classes, self.device, encodings, may_range, shard
        )
        key, fingerprint = as_key(seed, self.device), graph_fingerprint(data)
        if ranks.size > 1:
            key = self._agreed(ranks, key, seed, fingerprint, samples=samples, fanout=hops, coverage=coverage)
        with sharing_samples(ALONE if shard else ranks):
            return Predictor(self, data, parts).predict(
                key, samples, coverage, fingerprint, sampler and sampler(), writes_parts(shard)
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

    @torch.no_grad()
    def calibrate(
        self,
        data: Dataset,
        inputs: Inputs | None,
        key: Key,
        fingerprint: str | None = None,
        parts: Parts | None = None,
    ) -> None:
        """For graphuq's own use: learns from the held-out nodes, as `fit` and `wrap` do at their end."""
        Predictor(self, data, parts, inputs).calibrate(key, fingerprint or graph_fingerprint(data))

    def keep_survey(self, survey: Survey) -> None:
        """For graphuq's own use. As a submodule it would be moved, cast and added to `state_dict`."""
        vars(self)["survey"] = survey

    @torch.no_grad()
    def embed(self, data: Dataset) -> Tensor:
        """For graphuq's own use: a vector per node, to draw maps of."""
        return self.method.embed(*self._situated(self.aligned(data)))

    @torch.no_grad()
    def probe(self, data: Dataset, seed: int) -> Callable[[Tensor, Graph], Tensor]:
        """For graphuq's own use: calibrated probabilities for another `x` or graph, from the same draws."""
        method, key = self.method, as_key(seed, self.device).child(PREDICTING)
        samples = min(self.recipe.samples, method.calibration_samples, _SAMPLES_TO_PROBE)
        network, _ = self._situated(data)

        @torch.no_grad()
        def probabilities(x: Tensor, graph: Graph) -> Tensor:
            inputs = self.scaler(x.to(self.device, self.scaler.scale.dtype)), graph.to(self.device)
            return self.calibration.tempered(method.measure(network, inputs, key, samples).probs)

        return probabilities

    def inputs(self, data: Dataset) -> tuple[Features, Graph]:
        """For graphuq's own use: the scaled features and the graph, on the model's device."""
        x = self.aligned(data).x
        return self.scaler(x.to(self.device, self.scaler.scale.dtype)), data.graph.to(self.device)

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

    def _situated(self, data: Dataset) -> tuple[Any, Inputs]:
        """The network for this data, and its inputs."""
        predictor = Predictor(self, data)
        with warnings.catch_warnings(action="ignore"):  # those of `predict`
            return predictor.situation(graph_fingerprint(data)).network, predictor.inputs


SURVEY = "survey."  # starts the names of its tensors in a saved model
NAMES = ("class_names", "feature_names", "fitted_on")
SAVED = ("num_features", "num_classes", "epoch", "history", "reading", *NAMES)
