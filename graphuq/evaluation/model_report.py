"""The report of a fitted model on a dataset."""

import torch

from ..data import Dataset, describe
from ..data.names import key_of
from ..models.model import Model
from ..models.prediction import SCORES, set_texts
from ..ops.uncertainty import MEASURES
from .report import ReportInputs, render


def model_report(model: Model, data: Dataset, title: str, coverage: float, seed: int) -> str:
    """Judges the labelled nodes that fitting did not use. A label that the model lacks is an unseen class."""
    prediction = model.predict(data, coverage=coverage, seed=seed)
    known = model.class_names or range(model.num_classes)
    number = {key_of(name): label for label, name in enumerate(known)}
    given = data.class_names or range(data.num_classes)
    unseen = [name for name in given if key_of(name) not in number]
    number |= {key_of(name): label for label, name in enumerate(unseen, len(known))}
    labels = torch.tensor([*(number[key_of(name)] for name in given), -1])[data.y.cpu()]

    ids, used = data.ids or range(data.graph.num_nodes), set(map(key_of, model.fitted_on))
    summary = [f"{len(ids):,} nodes and {len(known)} known classes. {describe(data)}"]
    if not prediction.calibration_applies:
        summary.append(
            "This is not the graph that the model was fitted to, so its calibration no longer applies."
        )
    measures = {name: getattr(prediction, name) for name in (*SCORES, *MEASURES)}
    inputs = ReportInputs(
        title=title,
        summary=summary,
        ids=list(map(str, ids)),
        class_names=list(map(str, (*known, *unseen))),
        probs=prediction.calibrated_probs,
        predicted=prediction.label,
        labels=labels,
        held_out=torch.tensor([key_of(name) not in used for name in ids]),
        measures={name: values for name, values in measures.items() if values is not None},
        embedding=model.embed(data),
        sets=None if prediction.prediction_set is None else set_texts(prediction.prediction_set, known),
    )
    return render(inputs)
