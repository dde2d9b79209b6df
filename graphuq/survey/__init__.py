"""What a model keeps of the graph that it was fitted to, whatever its recipe, to judge later graphs by."""

import copy
from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from ..core.notices import warn
from ..core.resizing import register_resizable
from ..core.share import Share
from ..data import Dataset
from ..data.names import Name, as_name, key_of
from ..graph.shards import share_of
from ..graph.shards.parts import Parts
from ..methods.base import KnownLabels
from ..preprocessing.scaling import choose_scaling
from .anomaly import DEGREE, AnomalyDetector, Profile
from .known import CALIBRATION, MARKS, TRAINING, VALIDATION, Found, KnownNodes
from .shift import QUANTILES, Limits, Traits, plain_difference, traits_of

_SCALINGS = ("standard", "tf-idf")
_MOST_COLUMNS = 256  # of dense features, that are compared one by one
_UNFAIR = Limits(edges=0.4, features=0.4)
_DRIFTED = Limits(edges=0.4, features=0.15)  # any growth changes degrees
_RARE, _TOO_MANY_MORE = 0.01, 0.07  # shares of the nodes
_FEWEST_TO_COUNT, _SOME_NODES = 200, 1024


class Sighting(NamedTuple):
    """A graph, as a survey sees it."""

    anomaly_score: Tensor  # of the nodes that this process holds. The others here are of the whole graph
    places: Tensor  # of the known nodes, or −1
    calibration: Found
    reference: Found  # the nodes that stand for the known classes in `ood_p_value`
    new_share: float  # of its nodes, about


class Survey(torch.nn.Module):
    """It stays on the CPU and in float32, and is no part of its model's `state_dict`."""

    # In the fitted graph
    anomaly_scores: Tensor
    traits: Tensor
    isolated: Tensor  # the share of nodes
    ood_scores: Tensor  # of the reference nodes
    optimism: Tensor  # what those scores owe to the nodes' own labels
    some_ids: Sequence[Name] = ()  # spread evenly over the nodes

    def __init__(self, scaling: str, num_features: int):
        super().__init__()
        self.detector, self.known = AnomalyDetector(scaling, num_features), KnownNodes()
        self.columns = min(num_features, _MOST_COLUMNS) if scaling == "standard" else 0
        vectors = {name: torch.zeros(0) for name in ("anomaly_scores", "ood_scores", "optimism")}
        register_resizable(self, **vectors, traits=torch.zeros(0, QUANTILES))
        self.register_buffer("isolated", torch.zeros(()))
        self.to("cpu", torch.float32)

    @classmethod
    def of(cls, data: Dataset, classes: int, parts: Parts) -> Self:
        """It warns where the labelled nodes are plainly unlike the others."""
        share, device = parts.share, data.graph.device
        survey = cls(choose_scaling(data.x, "tf-idf", share=share), data.x.shape[1])
        profile = survey.detector.to(device).fit(parts)
        survey.known.fit(data, classes, _marks(data, profile))
        survey.anomaly_scores, survey.traits = (
            share.joined(profile.score),
            survey._traits(data, profile).quantiles,
        )
        survey.some_ids = (
            [] if data.ids is None else share.listed(data.ids[share.every(1 + share.total // _SOME_NODES)])
        )
        survey.isolated = _isolated_share(data)
        is_labelled = data.train_mask.new_zeros(share.total).index_fill_(
            0, survey.known.nodes.to(device), True
        )
        if not is_labelled.all():
            labelled, others = (survey._traits(data, profile, mask) for mask in (is_labelled, ~is_labelled))
            if trait := plain_difference(labelled, others, _UNFAIR, data.feature_names):
                warn(
                    f"the labelled nodes are no fair sample: they differ from the others in {trait}. "
                    "Confidences, sets and p-values hold for nodes like the labelled ones, so label some at "
                    "random, unless the others are of classes that you left out"
                )
        return survey.cpu()

    @classmethod
    def restored(cls, facts: dict[str, Any], tensors: dict[str, Tensor], features: int, classes: int) -> Self:
        if facts["scaling"] not in _SCALINGS:
            raise ValueError(f"its survey has the scaling {facts['scaling']!r}")
        survey = cls(facts["scaling"], features)
        survey.load_state_dict(tensors)
        survey.known.ids, survey.some_ids = facts["ids"], list(map(as_name, facts["some_ids"]))
        survey.known.check(len(survey.anomaly_scores), classes)
        return survey

    def facts(self) -> dict[str, Any]:
        """All that is not a tensor."""
        return {"scaling": self.detector.scaler.kind, "ids": self.known.ids, "some_ids": self.some_ids}

    @property
    def reference_role(self) -> int:
        return CALIBRATION if (self.known.roles == CALIBRATION).any() else VALIDATION

    def validation_set(self) -> tuple[Tensor, Tensor]:
        """In the fitted graph, the nodes that validated, and their labels."""
        return self.known.found(self.known.nodes, VALIDATION)[:2]

    def calibration_ids(self) -> list[Name]:
        """Or their numbers, where nodes have no ids."""
        ids = self.known.ids or self.known.nodes.tolist()
        return [
            name for name, role in zip(ids, self.known.roles.tolist(), strict=True) if role == CALIBRATION
        ]

    def own_graph(self, share: Share | None = None) -> Sighting:
        scores = self.anomaly_scores if share is None else self.anomaly_scores[share.first : share.end]
        return self._sighting(scores, self.known.nodes, 0.0)

    def other_graph(self, data: Dataset, parts: Parts | None = None) -> Sighting:
        """It warns where the graph has plainly drifted."""
        detector = self.detector if data.x.is_cpu else copy.deepcopy(self.detector).to(data.graph.device)
        parts = parts or Parts(data.x, data.graph)
        profile = detector(parts)
        if len(profile.score) and (trait := self._drift(data, profile)):
            warn(
                f"the graph has drifted: its nodes differ from the fitted graph's in {trait}. Sets and "
                "p-values hold for nodes like the calibration nodes, so look at anomaly_score, or fit again"
            )
        places = self.known.places(data.ids, _marks(data, profile), parts.share)
        return self._sighting(profile.score, places, self._new_share(data))

    def labels_in(self, sighting: Sighting, device: torch.device) -> KnownLabels:
        def labels(found: Found) -> Tensor:
            unknown = found.labels.new_full((len(sighting.anomaly_score),), -1)
            return unknown.index_put_((found.nodes,), found.labels).to(device)

        fitted = self.known.found(sighting.places, TRAINING, VALIDATION)
        return KnownLabels(
            labels(self.known.found(sighting.places, TRAINING)),
            labels(fitted),
            fitted.is_most,
            sighting.new_share,
        )

    def _sighting(self, anomaly_score: Tensor, places: Tensor, new_share: float) -> Sighting:
        calibration, reference = (
            self.known.found(places, role) for role in (CALIBRATION, self.reference_role)
        )
        return Sighting(anomaly_score, places, calibration, reference, new_share)

    def _new_share(self, data: Dataset) -> float:
        """New nodes may have replaced old ones, as in a sliding window."""
        old, share = float(len(self.anomaly_scores)), share_of(data.graph)
        if self.some_ids and data.ids is not None:
            sought = set(map(key_of, self.some_ids))
            old *= share.count(len(sought.intersection(map(key_of, data.ids)))) / len(sought)
        return max(0.0, 1 - old / max(share.total, 1))

    def _traits(self, data: Dataset, profile: Profile, mask: Tensor | None = None) -> Traits:
        share = share_of(data.graph)
        nodes = torch.arange(share.total, device=data.y.device) if mask is None else mask.nonzero()[:, 0]
        return traits_of(data.x.detach(), profile, nodes, self.columns, share)

    def _drift(self, data: Dataset, profile: Profile) -> str | None:
        then, now = self.anomaly_scores, share_of(data.graph).joined(profile.score)
        fitted = Traits(self.traits, self.columns, len(then))
        if trait := plain_difference(fitted, self._traits(data, profile), _DRIFTED, data.feature_names):
            return trait
        # A small batch of odd nodes hardly moves a distribution, so two kinds are counted.
        rare = float(then.kthvalue(len(then) - int(_RARE * len(then))).values)
        shares = {
            "have no neighbour": (float(self.isolated), float(_isolated_share(data))),
            "are anomalous": (_RARE, int((now > rare + 1e-3).sum()) / len(now)),
        }
        for kind, (before, after) in shares.items():
            if after > before + _TOO_MANY_MORE and min(len(now), len(then)) >= _FEWEST_TO_COUNT:
                return f"how many {kind}, {after:.0%} against {before:.0%}"
        return None


def _isolated_share(data: Dataset) -> Tensor:
    links = data.graph.adjacency.unweighted()
    loops = links.loop_weight(torch.float64) if links.pattern.num_loops else 0
    return share_of(data.graph).mean((links.degree() == loops).float())


def _marks(data: Dataset, profile: Profile) -> Tensor:
    """Two of the features' components, and the degree. One-hot ids are no features: any graph has those."""
    points = profile.points[:, : MARKS - 1] * ((data.reading or {}).get("features") != "identity")
    padded = torch.nn.functional.pad(points, (0, MARKS - 1 - points.shape[1]))
    return torch.cat([padded, profile.signals[:, DEGREE, None]], 1)
