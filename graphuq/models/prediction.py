"""`Prediction`: a model's answer for every node, as tensors and as a table."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from ..data.names import Name
from ..data.writing import check_table_path, write_table
from ..ops.uncertainty import MEASURES, Uncertainty
from ..review.label_errors import GivenLabels

if TYPE_CHECKING:
    import pandas as pd

SCORES = ("error_score", "ood_score")


@dataclass(frozen=True)
class Prediction(Uncertainty):
    """The measures of `Uncertainty`, and what to act on. Tensors are in the data's node order.

    Attributes:
        label: the likeliest class.
        calibrated_probs: `probs` after temperature scaling.
        confidence: the label's calibrated probability.
        prediction_set: bool [N, K]; None if the data had no calibration mask.
        error_score: higher where the label is likelier to be wrong.
        ood_score: higher where the node is likelier to be of an unseen class.
        calibration_applies: False for another graph than the fitted one, unless its calibration nodes were
            found there.
        drop_rates: one per layer, where they are learnt.
        ood_p_value: the share of held-out labelled nodes with an `ood_score` as high. Of the nodes of known
            classes, 5% are at 0.05 or below. None if no node was held out.
        anomaly_score: higher where the node's features or edges are unlike the fitted graph's. Like the last,
            it is None for a model of version 0.1.

    >>> data = gq.synthetic_graph(200, 1000, 8, 3)
    >>> result = gq.fit(data, "s-bgcn", seed=0, epochs=10).predict(data, samples=20)
    >>> result.error_score.topk(5).indices.shape  # the nodes to check first
    torch.Size([5])
    """

    label: Tensor
    calibrated_probs: Tensor
    confidence: Tensor
    prediction_set: Tensor | None
    error_score: Tensor
    ood_score: Tensor
    calibration_applies: bool
    drop_rates: Tensor | None
    _ids: Sequence[Name] | None = field(repr=False)
    _class_names: Sequence[Name] | None = field(repr=False)
    _row_order: Tensor | None = field(repr=False)
    ood_p_value: Tensor | None = None
    anomaly_score: Tensor | None = None
    _given: GivenLabels | None = field(default=None, repr=False, compare=False)

    @property
    def label_error_score(self) -> Tensor | None:
        """[N]: higher where the label that the data gives is likelier to be wrong, and 0 where it gives none.

        It is 1 − that label's probability, under cheap experts that trained on other folds of the labels.
        They are fitted when it is first read. Nothing else in a prediction depends on the data's labels.

        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> gq.fit(data, "gcn", epochs=5).predict(data).label_error_score.topk(5).indices.shape
        torch.Size([5])
        """
        return None if self._given is None else self._given.verdicts.scores.to(self.confidence)

    def to_frame(self) -> pd.DataFrame:
        """A row per node, in the order of the node table, with ids and labels as they were given.

        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> list(gq.fit(data, "gcn", epochs=5).predict(data).to_frame())[:3]
        ['id', 'prediction', 'confidence']
        """
        import pandas as pd

        nodes, classes = self.probs.shape
        names = range(classes) if self._class_names is None else self._class_names
        columns: dict[str, Any] = {
            "id": pd.Series(range(nodes) if self._ids is None else self._ids, dtype=object),
            "prediction": pd.Series([names[label] for label in self.label.tolist()], dtype=object),
            "confidence": self.confidence.cpu().numpy(),
            "prediction_set": None if self.prediction_set is None else set_texts(self.prediction_set, names),
        }
        for name in (*SCORES, *MEASURES, "ood_p_value", "anomaly_score"):
            values = getattr(self, name)
            columns[name] = np.nan if values is None else values.cpu().numpy()
        for label, probs in zip(names, self.calibrated_probs.t().cpu().numpy(), strict=True):
            title = f"p_{label}"
            while title in columns:  # the number 1 and the text "1"
                title += "_"
            columns[title] = probs
        frame = pd.DataFrame(columns | self._label_columns())
        for name in ("id", "prediction"):
            if len(set(map(type, frame[name]))) == 1:
                frame[name] = frame[name].infer_objects()
        return (
            frame
            if self._row_order is None
            else frame.take(self._row_order.cpu().numpy()).reset_index(drop=True)
        )

    def _label_columns(self) -> dict[str, Any]:
        """Empty for a node without a label."""
        import pandas as pd

        if self._given is None:
            return {"given_label": None, "label_error_score": np.nan}
        labels, names = self._given.labels.cpu(), self._given.names
        given = [None if label < 0 else label if names is None else names[label] for label in labels.tolist()]
        scores = self._given.verdicts.scores.where(labels >= 0, np.nan)
        column, types = pd.Series(given, dtype=object), set(map(type, given)) - {type(None)}
        if len(types) == 1:
            column = column.convert_dtypes(convert_integer=types == {int})
        return {"given_label": column, "label_error_score": scores.numpy()}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_frame()` as Parquet if the name ends in .parquet, and otherwise as CSV or TSV.

        Parquet is exact. In the others, a text that a spreadsheet would run gets an apostrophe first.

        >>> import tempfile
        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gq.fit(data, "gcn", epochs=5).predict(data).save(f"{folder}/predictions.csv")

        Args:
            path: a file, which is replaced once the new one is whole, or a stream such as /dev/stdout.
        """
        path = Path(path).expanduser()
        check_table_path(path)
        write_table(path, self.to_frame(), ("id", "prediction", "prediction_set", "given_label"))


def set_texts(sets: Tensor, class_names: Sequence[Name]) -> list[str]:
    """Each set's labels joined by |, where a label's own | and \\ follow a backslash."""
    names = [str(name).replace("\\", "\\\\").replace("|", "\\|") for name in class_names]
    members = sets.cpu().numpy()
    packed = np.ascontiguousarray(np.packbits(members, axis=1))  # as one string a row, which sorts quickly
    _, first, which = np.unique(packed.view(f"S{packed.shape[1]}"), return_index=True, return_inverse=True)
    texts = ["|".join(names[label] for label in np.flatnonzero(members[row])) for row in first]
    return [texts[index] for index in which.reshape(-1)]
