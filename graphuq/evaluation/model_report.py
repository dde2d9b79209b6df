"""The report of a fitted model on a dataset."""

import datetime
import functools

import torch

from ..data import Dataset, describe
from ..data.names import key_of
from ..models.catalogue import DEFAULT
from ..models.model import Model
from ..models.prediction import SCORES
from ..ops.uncertainty import MEASURES
from .page import render
from .page.inputs import ReportInputs
from .reasons import explain

_OTHER_GRAPH = "This is not the graph that the model was fitted to, so its calibration no longer applies."


def model_report(
    model: Model, given: Dataset, title: str, coverage: float, seed: int, folder: str = ""
) -> str:
    """Judges the labelled nodes that fitting did not use. A label that the model lacks is an unseen class."""
    data = model.aligned(given)
    prediction = model.predict(data, coverage=coverage, seed=seed)
    known = model.class_names or range(model.num_classes)
    number = {key_of(name): label for label, name in enumerate(known)}
    own = data.class_names or range(data.num_classes)
    unseen = [name for name in own if key_of(name) not in number]
    number |= {key_of(name): label for label, name in enumerate(unseen, len(known))}
    renumbered = torch.tensor([*(number[key_of(name)] for name in own), -1])
    labels, names = renumbered[data.y.cpu()], list(map(str, (*known, *unseen)))

    ids = list(map(str, data.ids or range(data.graph.num_nodes)))
    keys = list(map(key_of, data.ids or ids))
    calibrating = (
        model.survey.calibration_ids()
        if model.survey
        else [ids[node] for node in model.calibration.nodes or () if node < len(ids)]
    )
    used, calibrated = (set(map(key_of, some)) for some in (model.fitted_on, calibrating))

    def about(node: int) -> str:
        if (label := int(labels[node])) >= 0:
            return f"{ids[node]} (labelled {names[label]})"
        return f"{ids[node]} (predicted {names[int(prediction.label[node])]})"

    verdicts = prediction._given and prediction._given.verdicts
    measures = {name: getattr(prediction, name) for name in (*SCORES, *MEASURES)}
    inputs = ReportInputs(
        title=f"Report on {title}",
        byline=_byline(model, folder),
        summary=describe(given).splitlines(),
        cautions=[] if prediction.calibration_applies else [_OTHER_GRAPH],
        ids=ids,
        class_names=names,
        probs=prediction.calibrated_probs,
        predicted=prediction.label,
        labels=labels,
        held_out=torch.tensor([key not in used for key in keys]),
        measures={name: values for name, values in measures.items() if values is not None},
        embedding=model.embed(data),
        sets=prediction.prediction_set,
        coverage=coverage,
        calibrated=torch.tensor([key in calibrated for key in keys]),
        doubts=(verdicts.scores, renumbered[verdicts.likeliest]) if verdicts else None,
        explain=functools.partial(explain, model, given, data, about, seed),
    )
    return render(inputs)


def _byline(model: Model, folder: str) -> str:
    recipe = f"the recipe {model.name}" if model.name else f"a {model.recipe.backbone} network"
    kind = "graphuq's default recipe (auto)" if model.name == DEFAULT else recipe
    today, saved = datetime.date.today(), f"“{folder}”, " if folder else ""
    return (
        f"Model: {saved}{kind}, fitted to {len(model.fitted_on):,} labels. Report of {today.day} "
        f"{today:%B %Y}."
    )
