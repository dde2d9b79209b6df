"""`Calibration`: what the held-out nodes taught a model, and the prediction sets that follow from it."""

import dataclasses
import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..calibration import ApsScores, threshold_or_warning
from ..core.class_checks import checked_nodes
from ..core.notices import warn
from ..core.rows import by_rows
from ..data.names import Name
from .sets import class_thresholds, thin_classes_notice

_TO_THE_CALLER = 7  # frames


@dataclasses.dataclass
class Calibration:
    """What the held-out nodes taught, on the data with this fingerprint."""

    fingerprint: str | None = None
    temperature: float = 1.0
    # Of each calibration node; None if the data had no calibration mask.
    nodes: list[int] | None = None
    labels: list[int] | None = None
    scores: list[float] | None = None

    def check(self, num_classes: int) -> None:
        """For values that come from a file."""
        if not isinstance(self.fingerprint, str | None):
            raise ValueError("its fingerprint is not text")
        if not 0 < self.temperature < math.inf:
            raise ValueError(f"its temperature is {self.temperature}")
        if self.scores is not None and not all(
            type(node) is type(label) is int
            and node >= 0
            and 0 <= label < num_classes
            and math.isfinite(score)
            for node, label, score in zip(self.nodes or (), self.labels or (), self.scores, strict=True)
        ):
            raise ValueError("a calibration node has an impossible number, label or score")

    def tempered(self, probs: Tensor) -> Tensor:
        return by_rows(lambda rows: (rows.log() / self.temperature).softmax(1), probs)

    def thresholds(
        self, present: tuple[Tensor, Tensor] | None, names: Sequence[Name], coverage: float
    ) -> Tensor:
        """By class, from the calibration nodes' scores and labels in this prediction, or else the saved."""
        saved = torch.tensor(self.scores, dtype=torch.float64), torch.tensor(self.labels, dtype=torch.int64)
        scores, labels = present or saved
        if threshold_or_warning(scores, coverage, stacklevel=_TO_THE_CALLER) == math.inf:
            return scores.new_full((len(names),), math.inf)
        thresholds, is_thin = class_thresholds(scores, labels, len(names), coverage)
        if is_thin.any():
            warn(thin_classes_notice(is_thin, names, coverage))
        return thresholds

    def aps_sets(self, probs: Tensor, seed: int, applies: bool, coverage: float) -> Tensor:
        """Those of a model of version 0.1, whose saved scores are APS's."""
        scores = ApsScores(probs, seed)
        if applies and self.nodes:  # these very scores are exchangeable, whatever the seed and the samples
            nodes = checked_nodes(self.nodes, len(probs), probs.device)
            own = scores.of(nodes, nodes.new_tensor(self.labels))
        else:
            own = torch.tensor(self.scores, dtype=torch.float64)
        threshold = threshold_or_warning(own, coverage, stacklevel=_TO_THE_CALLER)
        return scores.map(lambda rows: rows <= threshold)
