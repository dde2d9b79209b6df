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
from ..survey.known import Found
from .sets import class_sets, class_thresholds, label_scores, thin_classes_notice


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

    def sets(self, probs: Tensor, found: Found, names: Sequence[Name], coverage: float) -> Tensor:
        """By the calibration nodes' scores in this very prediction if they were found, else by the saved."""
        if found.is_most:
            labels = found.labels
            scores = label_scores(probs[found.nodes.to(probs.device)].cpu(), labels)
        else:
            labels, scores = (
                torch.tensor(self.labels, dtype=torch.int64),
                torch.tensor(self.scores, dtype=torch.float64),
            )
        if threshold_or_warning(scores, coverage, stacklevel=6) == math.inf:
            return torch.ones_like(probs, dtype=torch.bool)
        thresholds, is_thin = class_thresholds(scores, labels, len(names), coverage)
        if is_thin.any():
            warn(thin_classes_notice(is_thin, names, coverage))
        return class_sets(probs, thresholds.to(probs.device))

    def aps_sets(self, probs: Tensor, seed: int, applies: bool, coverage: float) -> Tensor:
        """Those of a model of version 0.1, whose saved scores are APS's."""
        scores = ApsScores(probs, seed)
        if applies and self.nodes:  # these very scores are exchangeable, whatever the seed and the samples
            nodes = checked_nodes(self.nodes, len(probs), probs.device)
            own = scores.of(nodes, nodes.new_tensor(self.labels))
        else:
            own = torch.tensor(self.scores, dtype=torch.float64)
        threshold = threshold_or_warning(own, coverage, stacklevel=6)
        return scores.map(lambda rows: rows <= threshold)
