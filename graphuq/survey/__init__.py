"""What a model keeps of the graph that it was fitted to, whatever its recipe, to judge later graphs by."""

import copy
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..core.notices import warn
from ..core.resizing import register_resizable
from ..data import Dataset
from ..methods.base import Known
from ..preprocessing.scaling import choose_scaling
from .anomaly import AnomalyDetector, Profile
from .known import CALIBRATION, MARKS, TRAINING, VALIDATION, Found, KnownNodes
from .shift import MOST_COLUMNS, QUANTILES, Traits, plain_difference, traits_of

# The gaps between distribution functions that count as plain: in traits of the edges, and of the features.
_UNFAIR = 0.4, 0.4
_DRIFTED = 0.4, 0.15  # any growth changes degrees
_RARE, _TOO_MANY = 0.01, 0.08  # the most anomalous nodes' share of the fitted graph, and of a drifted one
_FEWEST_TO_COUNT = 200


class Sighting(NamedTuple):
    """A graph, as a survey sees it. The nodes are on the CPU."""

    anomaly_score: Tensor
    calibration: Found
    reference: Found  # the nodes whose OOD scores are those of the known classes


class Survey(torch.nn.Module):
    """It stays on the CPU and in float32, and is no part of its model's `state_dict`."""

    anomaly_scores: Tensor  # in the fitted graph
    traits: Tensor  # of its nodes
    ood_scores: Tensor  # of its reference nodes

    def __init__(self, scaling: str, num_features: int):
        super().__init__()
        self.detector, self.known = AnomalyDetector(scaling, num_features), KnownNodes()
        self.columns = min(num_features, MOST_COLUMNS) if scaling == "standard" else 0
        register_resizable(
            self, anomaly_scores=torch.zeros(0), traits=torch.zeros(0, QUANTILES), ood_scores=torch.zeros(0)
        )
        self.float()

    @classmethod
    def of(cls, data: Dataset, classes: int) -> "Survey":
        """It warns where the labelled nodes are plainly unlike the others."""
        survey, device = cls(choose_scaling(data.x, "tf-idf"), data.x.shape[1]), data.graph.device
        profile = survey.detector.to(device).fit(data.x.detach(), data.graph)
        survey.known.fit(data, classes, _marks(profile))
        is_labelled = torch.zeros_like(data.train_mask).index_fill_(0, survey.known.nodes.to(device), True)
        survey.anomaly_scores, survey.traits = profile.score, survey._traits(data, profile).quantiles
        if not is_labelled.all():
            sides = (survey._traits(data, profile, mask) for mask in (is_labelled, ~is_labelled))
            if trait := plain_difference(*sides, _UNFAIR, data, survey.columns):  # type: ignore[call-arg]
                warn(
                    f"the labelled nodes are no fair sample: they differ from the others in {trait}. Confidences, "
                    "sets and p-values hold for nodes like the labelled ones, so label some at random, unless the "
                    "others are of classes that you left out"
                )
        return survey.cpu()

    @classmethod
    def restored(
        cls, description: dict[str, Any], tensors: dict[str, Tensor], features: int, classes: int
    ) -> "Survey":
        if description["scaling"] not in ("standard", "tf-idf"):
            raise ValueError(f"its survey has the scaling {description['scaling']!r}")
        survey = cls(description["scaling"], features)
        survey.load_state_dict(tensors)
        survey.known.ids = description["ids"]
        survey.known.check(len(survey.anomaly_scores), classes)
        return survey

    def description(self) -> dict[str, Any]:
        return {"scaling": self.detector.scaler.kind, "ids": self.known.ids}

    def own_graph(self) -> Sighting:
        return Sighting(self.anomaly_scores, *self._held_out(self.known.nodes))

    def other_graph(self, data: Dataset) -> tuple[Sighting, Known]:
        """It warns where the graph has plainly drifted."""
        detector = self.detector if data.x.is_cpu else copy.deepcopy(self.detector).to(data.graph.device)
        profile = detector(data.x.detach(), data.graph)
        if trait := self._drift(data, profile):
            warn(
                f"the graph has drifted: its nodes differ from the fitted graph's in {trait}. Sets and p-values "
                "hold only for nodes like the calibration nodes, so look at anomaly_score, or fit again"
            )
        places = self.known.places(data.ids, _marks(profile))
        training, fitted = self.known.found(places, TRAINING), self.known.found(places, TRAINING, VALIDATION)
        labels = (
            torch.full((len(profile.score),), -1).index_put_((own.nodes,), own.labels)
            for own in (training, fitted)
        )
        return Sighting(profile.score, *self._held_out(places)), Known(*labels, fitted.is_most)  # type: ignore[call-arg]

    def _held_out(self, places: Tensor) -> tuple[Found, Found]:
        calibration = self.known.found(places, CALIBRATION)
        has_any = (self.known.roles == CALIBRATION).any()
        return calibration, calibration if has_any else self.known.found(places, VALIDATION)

    def _traits(self, data: Dataset, profile: Profile, mask: Tensor | None = None) -> Traits:
        nodes = torch.arange(len(data.y), device=data.y.device) if mask is None else mask.nonzero()[:, 0]
        return traits_of(data.x.detach(), profile, nodes, self.columns)

    def _drift(self, data: Dataset, profile: Profile) -> str | None:
        then, count = self.anomaly_scores, len(profile.score)
        if not count:
            return None
        fitted, now = Traits(self.traits, len(then)), self._traits(data, profile)
        if trait := plain_difference(fitted, now, _DRIFTED, data, self.columns):
            return trait
        rare = float(then.kthvalue(len(then) - int(_RARE * len(then))).values)
        share = int((profile.score > rare + 1e-3).sum()) / count
        is_plain = share > _TOO_MANY and min(count, len(then)) >= _FEWEST_TO_COUNT
        return f"how many are anomalous, {share:.0%} for {_RARE:.0%}" if is_plain else None


def _marks(profile: Profile) -> Tensor:
    return torch.nn.functional.pad(profile.points[:, :MARKS], (0, max(0, MARKS - profile.points.shape[1])))
