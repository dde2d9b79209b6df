"""A model at work on one dataset: its measures, and the calibration, sets and p-values that follow from them.

The data may be a rank's shard, or be taken a range of nodes at a time. Tensors have a row for each node that
this process holds, and the labelled nodes go by the whole graph's numbers.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ..core.keys import Key
from ..core.notices import warn
from ..core.temperature import best_temperature
from ..data import Dataset
from ..graph.shards.parts import Parts, Ranges
from ..methods.base import CALIBRATING, CONFORMING, PREDICTING, Inputs
from ..ops import Uncertainty
from ..review.label_errors import GivenLabels
from ..survey import Sighting
from ..survey.known import VALIDATION, Found
from .calibrating import Calibration
from .fingerprint import is_same_graph
from .prediction import Prediction
from .sets import class_sets, label_scores, p_values

if TYPE_CHECKING:
    from .model import Model


class Situation(NamedTuple):
    """How a model stands to a graph that it is to predict on."""

    network: Any
    is_calibrated: bool
    sighting: Sighting | None = None
    optimism: Any = None  # of the reference nodes that were found


class Predictor:
    def __init__(self, model: Model, data: Dataset, parts: Parts | None = None, inputs: Inputs | None = None):
        """`data` has the model's features, and `inputs` are those scaled, if that is done already."""
        self.model, self.data, self.method = model, data, model.method
        self.parts = parts or Parts(data.x, data.graph)
        self.share, self.is_ranged = self.parts.share, isinstance(parts, Ranges)
        self.is_whole = self.share.is_whole and not self.is_ranged
        self.inputs: Any = None if self.is_ranged else inputs or model.inputs(data)

    def predict(
        self, key: Key, samples: int, coverage: float, fingerprint: str, sampler: Any, in_parts: bool = False
    ) -> Prediction:
        model, data, situation = self.model, self.data, self.situation(fingerprint)
        measures = self._measured(situation.network, key.child(PREDICTING), samples, sampler)
        calibrated, label, confidence = self._decided(measures.probs)
        error_score, ood_score = self.method.scores(situation.network, self.inputs, measures, confidence)
        if not situation.is_calibrated:
            warn(
                "this graph or its features differ from those that the model was fitted to, so its "
                "calibration no longer applies: confidences and prediction sets carry no guarantee"
            )
        return Prediction(
            **vars(measures),
            label=label,
            calibrated_probs=calibrated,
            confidence=confidence,
            prediction_set=self._sets(calibrated, situation, key, coverage),
            error_score=error_score,
            ood_score=ood_score,
            calibration_applies=situation.is_calibrated,
            drop_rates=self.method.drop_rates(model.backbone),
            _ids=data.ids,
            _class_names=model.class_names,
            _row_order=data.row_order,
            _given=GivenLabels(data, model.encoding, can_judge=self.is_whole),
            _share=self.share if in_parts or not self.share.is_whole else None,
            **self._surveyed(ood_score, situation),
        )

    def calibrate(self, key: Key, fingerprint: str) -> None:
        """The temperature from the validation nodes, and then the held-out nodes' scores."""
        model, survey = self.model, self.model.survey
        assert survey is not None
        sighting, samples = survey.own_graph(), min(model.recipe.samples, self.method.calibration_samples)
        measures = self._measured(model.backbone, key.child(CALIBRATING), samples)
        nodes, labels = survey.validation_set()
        places, rows = self.share.own(nodes)
        logits, labels = measures.probs[rows.to(model.device)].log_(), labels[places].to(model.device)
        model.calibration = Calibration(
            fingerprint, float(best_temperature(logits, labels, self.share.ranks))
        )

        calibrated, _, confidence = self._decided(measures.probs)
        ood_score = self.method.scores(model.backbone, self.inputs, measures, confidence)[1]
        survey.ood_scores = self.share.picked(ood_score, sighting.reference.nodes).cpu()
        survey.optimism = self._optimism(model.backbone, sighting)
        if self.data.calibration_mask is not None:
            found = sighting.calibration
            model.calibration.nodes, model.calibration.labels = found.nodes.tolist(), found.labels.tolist()
            model.calibration.scores = self._label_scores(calibrated, found).tolist()

    def situation(self, fingerprint: str) -> Situation:
        model, survey, fitted = self.model, self.model.survey, self.model.calibration.fingerprint
        network, is_same = model.backbone, fitted is None or is_same_graph(fitted, fingerprint, self.data)
        if survey is None:
            return Situation(network, is_same)
        if is_same:
            return Situation(network, True, survey.own_graph(self.share), survey.optimism)
        sighting = survey.other_graph(self.data, self.parts)
        if self.is_whole:  # no method that adapts takes less
            network = self.method.adapted(network, self.inputs, survey.labels_in(sighting, model.device))
        return Situation(network, sighting.calibration.is_most, sighting, self._optimism(network, sighting))

    def _measured(self, network: Any, key: Key, samples: int, sampler: Any = None) -> Uncertainty:
        if isinstance(self.parts, Ranges):
            return self.method.measure_ranges(network, self.parts, self.model.scaler, key, samples)
        return self.method.measure(
            network, self.inputs, key._replace(first_node=self.share.first), samples, sampler
        )

    def _optimism(self, network: Any, sighting: Sighting) -> Tensor:
        """Validation nodes stand in for calibration nodes, but unlike those they help to fit a scorer."""
        survey, device, (nodes, _, is_most) = self.model.survey, self.model.device, sighting.reference
        assert survey is not None
        if survey.reference_role != VALIDATION or not is_most or not self.is_whole:
            return torch.zeros(len(nodes), dtype=torch.float32)
        labels = survey.labels_in(sighting, device).labels
        return self.method.optimism(network, self.inputs, labels, nodes.to(device)).float().cpu()

    def _decided(self, probs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The calibrated probabilities, the label and the confidence in it."""

        def decided(_: Any, rows: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            calibrated, label = self.model.calibration.tempered(rows), rows.argmax(1)
            return calibrated, label, calibrated.gather(1, label.unsqueeze(1))[:, 0]

        return self.parts.map(decided, probs)

    def _label_scores(self, probs: Tensor, found: Found) -> Tensor:
        def scores(places: Any, rows: Tensor) -> Tensor:
            return label_scores(probs[rows.to(probs.device)].cpu(), found.labels[places])

        return self.share.at(found.nodes, scores)

    def _sets(self, calibrated: Tensor, situation: Situation, key: Key, coverage: float) -> Tensor | None:
        model, calibration = self.model, self.model.calibration
        if calibration.scores is None:
            return None
        if situation.sighting is None:
            seed = key.child(CONFORMING).torch_seed()
            return calibration.aps_sets(calibrated, seed, situation.is_calibrated, coverage)
        found, names = situation.sighting.calibration, model.class_names or range(model.num_classes)
        present = (self._label_scores(calibrated, found), found.labels) if found.is_most else None
        thresholds = calibration.thresholds(present, names, coverage).to(calibrated.device)
        return self.parts.map(lambda _, rows: class_sets(rows, thresholds), calibrated)

    def _surveyed(self, ood_score: Tensor, situation: Situation) -> dict[str, Any]:
        """The p-values and the anomaly scores."""
        if (survey := self.model.survey) is None or (sighting := situation.sighting) is None:
            return {}
        nodes, _, is_found = sighting.reference
        if is_found:
            reference = self.share.picked(ood_score, nodes) + situation.optimism.to(ood_score)
        else:
            reference = (survey.ood_scores + survey.optimism).to(ood_score)
        return {
            "ood_p_value": p_values(ood_score, reference) if len(reference) else None,
            "anomaly_score": sighting.anomaly_score.to(ood_score, copy=True),
        }
