"""`load_model`: from a saved folder to a `Model`, trusting nothing in it."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from ..backbones import custom
from ..backbones.custom import Factory
from ..backbones.identity import Outline, are_alike
from ..core.checks import check_count, check_device
from ..core.forks import fork_safe
from ..core.initialising import Shaping
from ..core.notices import warn
from ..data.names import Name
from ..methods import method_of
from ..recipe import Recipe
from ..survey import Survey
from .calibrating import Calibration
from .folder import read_folder
from .model import NAMES, SAVED, SURVEY, Model


@fork_safe
def load_model(
    path: str | os.PathLike[str], *, device: torch.device | str = "cpu", backbone: Factory | None = None
) -> Model:
    """A model that `Model.save` wrote. It predicts exactly as it did then.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     gq.fit(gq.synthetic_graph(200, 1000, 8, 3), "gcn", epochs=5).save(folder)
    ...     gq.load_model(folder).num_classes
    3

    Args:
        path: the model's folder.
        device: where the model goes.
        backbone: the function that `fit` was given, if any. A saved model holds no code.
    """
    folder, target = Path(path).expanduser(), check_device(device)
    factory = None if backbone is None else custom.checked_factory(backbone)
    description, tensors = read_folder(folder)
    surveyed = {
        name.removeprefix(SURVEY): tensors.pop(name) for name in list(tensors) if name.startswith(SURVEY)
    }
    with _as_damage(folder):
        recipe = Recipe(**description["recipe"], **description.get("batches", {}))
        method, sizes = method_of(recipe, factory), (description["num_features"], description["num_classes"])
        module = description.get("module", {"seed": 0, "outline": {}})
        seed, outline = module["seed"], dict(module["outline"])
        answer = [float(value) for value in module.get("answer", ())]
        check_count("its seed", seed, least=0, most=2**32)
    _check_factory_is_due(folder, outline, factory)
    if factory is None:
        with _as_damage(folder):
            with torch.device("meta"), Shaping():  # nothing is allocated on the description's word alone
                model = Model(recipe, *sizes)
            model.load_state_dict(tensors, assign=True)
    else:
        with method.initialising(seed):
            model = Model(recipe, *sizes, factory)
        _fill(model, tensors, outline, answer, folder)
    with _as_damage(folder):
        for name in SAVED:
            value = description[name]
            setattr(model, name, tuple(value) if name in NAMES and value is not None else value)
        model.calibration, model.initial_seed = Calibration(**description["calibration"]), seed
        if surveyed or "survey" in description:
            model.keep_survey(Survey.restored(description["survey"], surveyed, *sizes))
        model.name = str(description["name"]) if "name" in description else None
        if "encoding" in description:
            from ..preprocessing.encoding import Encoding  # imports pandas

            model.encoding = Encoding.restored(description["encoding"])
        _check_loaded(model)
    return model.to(target).eval()


@contextlib.contextmanager
def _as_damage(folder: Path) -> Iterator[None]:
    try:
        yield
    except (KeyError, TypeError, ValueError, OverflowError, RuntimeError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise ValueError(f"the model in {folder} is damaged: {cause}") from None


def _check_factory_is_due(folder: Path, outline: Outline, factory: Factory | None) -> None:
    if outline and factory is None:
        raise ValueError(
            f"the model in {folder} holds no code, and was fitted on your own {outline.get('module')}: "
            "load it in Python as load_model(path, backbone=make), with the function that fit was given"
        )
    if factory is not None and not outline:
        raise ValueError(f"the model in {folder} has a built-in backbone: load it without backbone=")


def _fill(
    model: Model, tensors: dict[str, Tensor], saved: Outline, answer: list[float], folder: Path
) -> None:
    """In place, so that tied weights stay tied. Another version of PyG may have other attributes."""
    remedy = f"the model in {folder} was fitted on: pass the function that fit was given"
    try:
        model.to(tensors["scaler.scale"].dtype).load_state_dict(tensors)
    except (KeyError, RuntimeError) as error:
        raise ValueError(
            f"backbone builds another module than {remedy}. {' '.join(str(error).split())}"
        ) from None
    built = custom.outline_of(model)
    if changes := [
        f"{name} is {built[name]}, not {was}" for name, was in saved.items() if built.get(name, was) != was
    ]:
        warn(f"{'; '.join(changes[:3])}, so backbone builds another module than {remedy}")
    elif not are_alike(answer, custom.answer_of(model)):
        warn(
            f"backbone's module gives other answers than the one that {remedy}, and keep any tensor that "
            "the module draws or learns in a parameter or a buffer"
        )


def _check_loaded(model: Model) -> None:
    model.calibration.check(model.num_classes)
    if (
        model.survey
        and (model.calibration.nodes or []) != model.survey.own_graph().calibration.nodes.tolist()
    ):
        raise ValueError("its two lists of calibration nodes differ")
    for names, count in ((model.class_names, model.num_classes), (model.feature_names, model.num_features)):
        if names is not None and len(names) != count:
            raise ValueError(f"it has {len(names)} names where {count} belong")
    every_name = (*(model.class_names or ()), *(model.feature_names or ()), *model.fitted_on)
    if not all(isinstance(name, Name) for name in every_name):
        raise ValueError("a name is neither text nor a number")
    if model.encoding is not None and model.encoding.names() not in ((), model.feature_names):
        raise ValueError("its encoders do not give its features")
    reading = model.reading or {}
    if not isinstance(reading, dict) or not (
        isinstance(reading.get("columns"), list | None) and isinstance(reading.get("keys"), dict | None)
    ):
        raise ValueError("it does not say how its data was read")
