"""`Prediction`: a model's answer for every node, as tensors and as a table."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..core.share import Share
from ..data.names import Name
from ..data.writing import check_table_path, column_of, of_one_type, write_part, write_table
from ..ops.uncertainty import MEASURES, Uncertainty
from ..review.label_errors import GivenLabels

if TYPE_CHECKING:
    import pandas as pd

SCORES = ("error_score", "ood_score")

_CELLS_AT_ONCE, _OTHER_COLUMNS = 1 << 24, 16  # in writing
_TEXTS = ("id", "prediction", "prediction_set", "given_label")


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
    _share: Share | None = field(default=None, repr=False)  # where ranks share the nodes

    @property
    def nodes(self) -> Tensor:
        """The number of each row's node: all of them, or under `shard=True` this rank's.

        >>> data = gq.synthetic_graph(60, 200, 8, 3)
        >>> gq.fit(data, "gcn", epochs=5).predict(data).nodes[:3]
        tensor([0, 1, 2])
        """
        first = self._share.first if self._share else 0
        return torch.arange(first, first + len(self.label), device=self.label.device)

    @property
    def label_error_score(self) -> Tensor | None:
        """[N]: higher where the label that the data gives is likelier to be wrong, and 0 where it gives none.

        It is 1 − that label's probability, under cheap experts that trained on other folds of the labels.
        They are fitted when it is first read. Nothing else in a prediction depends on the data's labels.
        It is None for a prediction in shards or in ranges.

        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> gq.fit(data, "gcn", epochs=5).predict(data).label_error_score.topk(5).indices.shape
        torch.Size([5])
        """
        verdicts = self._given.verdicts if self._given else None
        return None if verdicts is None else verdicts.scores.to(self.confidence)

    def to_frame(self) -> pd.DataFrame:
        """A row per node, in the order of the node table, with ids and labels as they were given.

        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> list(gq.fit(data, "gcn", epochs=5).predict(data).to_frame())[:3]
        ['id', 'prediction', 'confidence']
        """
        return next(self._frames(max(len(self.label), 1), self._ids))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes `to_frame()` as Parquet if the name ends in .parquet, and otherwise as CSV or TSV.

        Parquet is exact. In the others, a text that a spreadsheet would run gets an apostrophe first.

        >>> import tempfile
        >>> data = gq.synthetic_graph(200, 1000, 8, 3)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     gq.fit(data, "gcn", epochs=5).predict(data).save(f"{folder}/predictions.csv")

        Args:
            path: a file, which is replaced once the new one is whole, or a stream such as /dev/stdout. Where
                ranks share the nodes, it is a folder, and each must make this call to write its Parquet part.
        """
        path = Path(path).expanduser()
        rows_at_once = max(1, _CELLS_AT_ONCE // (self.probs.shape[1] + _OTHER_COLUMNS))
        if self._share is None:
            check_table_path(path)
            write_table(path, self._frames(rows_at_once, self._ids), _TEXTS)
        else:
            ids = self._ids and of_one_type(self._ids, self._share.ranks)
            write_part(path, self._share.ranks, self._frames(rows_at_once, ids), _TEXTS)

    def _frames(self, rows_at_once: int, node_ids: Sequence[Name] | None) -> Iterator[pd.DataFrame]:
        """A column has the same type in all."""
        import pandas as pd

        names = range(self.probs.shape[1]) if self._class_names is None else self._class_names
        ids, classes = None if node_ids is None else column_of(node_ids), column_of(names)
        order = torch.arange(len(self.label)) if self._row_order is None else self._row_order.cpu()
        for rows in order.split(rows_at_once):

            def own(values: Tensor | None, rows: Tensor = rows) -> Any:
                return np.nan if values is None else values[rows.to(values.device)].cpu().numpy()

            sets = self.prediction_set
            columns: dict[str, Any] = {
                "id": rows.numpy() + (self._share.first if self._share else 0)
                if ids is None
                else ids.take(rows.numpy()),
                "prediction": classes.take(own(self.label)),
                "confidence": own(self.confidence),
                "prediction_set": None if sets is None else set_texts(own(sets), names),
            }
            columns |= {
                name: own(getattr(self, name))
                for name in (*SCORES, *MEASURES, "ood_p_value", "anomaly_score")
            }
            for label, probs in zip(names, own(self.calibrated_probs).T, strict=True):
                title = f"p_{label}"
                while title in columns:  # the number 1 and the text "1"
                    title += "_"
                columns[title] = probs
            yield pd.DataFrame(columns | self._label_columns(own))

    def _label_columns(self, own: Callable[[Tensor | None], Any]) -> dict[str, Any]:
        """Empty for a node without a label."""
        if self._given is None:
            return {"given_label": None, "label_error_score": np.nan}
        labels, names, scores = own(self._given.labels), self._given.names, own(self.label_error_score)
        if names is None:
            names = range(int(self._given.labels.max()) + 1 if len(labels) else 0)
        given = column_of(names, has_blanks=True).take(labels, allow_fill=True)
        scores = np.where(labels >= 0, scores, np.nan).astype(own(self.confidence).dtype)
        return {"given_label": given, "label_error_score": scores}


def set_texts(members: np.ndarray, class_names: Sequence[Name]) -> list[str]:
    """Each set's labels joined by |, where a label's own | and \\ follow a backslash."""
    names = [str(name).replace("\\", "\\\\").replace("|", "\\|") for name in class_names]
    packed = np.ascontiguousarray(np.packbits(members, axis=1))  # as one string a row, which sorts quickly
    _, first, which = np.unique(packed.view(f"S{packed.shape[1]}"), return_index=True, return_inverse=True)
    texts = ["|".join(names[label] for label in np.flatnonzero(members[row])) for row in first]
    return [texts[index] for index in which.reshape(-1)]
