"""A saved model's folder: model.json, and the safetensors file that it names. Nothing in it is code.

The weights file is named after its own hash and written first, so replacing model.json is the one step
that changes the model, and it is atomic.
"""

import hashlib
import json
import re
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ..files import check_parents, replacing

FORMAT, VERSION = "graphuq-model", 1
_DESCRIPTION = "model.json"
_WEIGHTS = re.compile(r"weights-[0-9a-f]{16}\.safetensors")


def _weights_name(contents: bytes) -> str:
    return f"weights-{hashlib.sha256(contents).hexdigest()[:16]}.safetensors"


def is_model_file(file: Path) -> bool:
    return file.name == _DESCRIPTION or bool(_WEIGHTS.fullmatch(file.name))


def model_files(folder: Path) -> list[Path]:
    """Those that are the model's own. A user may keep others beside them."""
    return [file for file in folder.glob("*") if is_model_file(file)]


def check_destination(folder: Path) -> None:
    """A model may replace a model, but nothing else."""
    if folder.resolve().exists() and not folder.resolve().is_dir():
        raise FileExistsError(f"cannot save a model as {folder}: a model is a folder, and that is a file")
    check_parents(folder)
    description = folder.resolve() / _DESCRIPTION
    if description.exists() and FORMAT.encode() not in description.read_bytes():
        raise FileExistsError(f"cannot save a model as {folder}: its {_DESCRIPTION} is not graphuq's")


def write_folder(folder: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    check_destination(folder)
    folder = folder.resolve()
    contents = safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
    weights = _weights_name(contents)
    text = json.dumps({"format": FORMAT, "version": VERSION, "weights": weights} | description, indent=1)

    def fill(place: Path) -> None:
        for name, data in ((weights, contents), (_DESCRIPTION, text.encode() + b"\n")):
            with replacing(place / name) as draft:
                draft.write_bytes(data)

    if not folder.exists():
        with replacing(folder) as draft:
            draft.mkdir()
            fill(draft)
        return
    try:
        fill(folder)
    finally:
        _remove_unnamed_weights(folder)


def _remove_unnamed_weights(folder: Path) -> None:
    """The old ones after a success, and the new ones after a failure."""
    path = folder / _DESCRIPTION
    description = path.read_bytes() if path.exists() else b""
    for file in model_files(folder):
        if file != path and file.name.encode() not in description:
            file.unlink()


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    path = folder / _DESCRIPTION
    if not path.is_file():
        raise FileNotFoundError(f"{folder} is not a saved model: there is no {path}")
    try:
        description = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged: {error}") from None
    if not isinstance(description, dict) or description.get("format") != FORMAT:
        raise ValueError(f"{path} does not describe a graphuq model")
    if type(version := description.get("version")) is not int or version < 1:
        raise ValueError(f"{path} is damaged: its format version is {version!r}")
    if version > VERSION:
        raise ValueError(
            f"{path} has format version {version}, but this graphuq reads version {VERSION}: upgrade graphuq"
        )
    if not _WEIGHTS.fullmatch(str(description.get("weights"))):
        raise ValueError(f"{path} is damaged: it names no weights file")
    weights = folder / description["weights"]
    if not weights.is_file():
        raise FileNotFoundError(f"the model's weights, {weights}, are missing")
    contents = weights.read_bytes()
    if _weights_name(contents) != weights.name:
        raise ValueError(f"{weights} is truncated or damaged: its contents do not match the hash in its name")
    try:
        return description, safetensors.torch.load(contents)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{weights} is damaged: {error}") from None
