"""`report`: a model's HTML report, as a file."""

import os
from pathlib import Path
from typing import Any

from ..calibration import check_coverage
from ..core.files import check_writable, write_text
from ..data import as_dataset
from ..models.model import Model


def write_report(
    model: Model, data: Any, path: str | os.PathLike[str], *, coverage: float = 0.9, seed: int = 0
) -> None:
    """Draws the page of `graphuq report`: how good a model's predictions are, and which to review.

    >>> import tempfile
    >>> data = gq.synthetic_graph(60, 200, 4, 2)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gq.write_report(gq.fit(data, "gcn", epochs=5), data, f"{folder}/report.html")

    Args:
        model: from `fit`, `wrap` or `load_model`.
        data: a `Dataset` or PyG `Data`. Its labelled nodes that fitting did not use judge the model.
        path: the HTML file, which is self-contained.
        coverage: how often a prediction set should hold the true class.
        seed: of the prediction.
    """
    from .model_report import model_report  # imports matplotlib

    check_coverage(coverage)
    check_writable(file := Path(path).expanduser())
    data = as_dataset(data)
    write_text(file, model_report(model, data, data.name or file.stem, coverage, seed))
