"""A saved model's folder: model.json, and the safetensors file that it names. Nothing in it is code."""

import hashlib
import re
from pathlib import Path
from typing import Any

import safetensors.torch
from torch import Tensor

from ..core.storage import FolderFormat, Format

_FOLDER = FolderFormat(
    Format("model", 2),
    part_name=re.compile(r"weights-[0-9a-f]{16}\.safetensors"),
    list_version_1=lambda folder, manifest: {str(manifest["weights"]): None},
    joins_other_files=True,
)


def _weights_name(contents: bytes) -> str:
    """After their hash, so that the same model always makes the same folder."""
    return f"weights-{hashlib.sha256(contents).hexdigest()[:16]}.safetensors"


def is_model_file(file: Path) -> bool:
    return file.name == _FOLDER.manifest_name or bool(_FOLDER.part_name.fullmatch(file.name))


def model_files(folder: Path) -> list[Path]:
    """Those that are the model's own. A user may keep others beside them."""
    return [file for file in folder.glob("*") if is_model_file(file)]


def check_destination(folder: Path) -> None:
    """A model may replace a model, but nothing else."""
    _FOLDER.check_destination(folder)


def write_folder(folder: Path, description: dict[str, Any], tensors: dict[str, Tensor]) -> None:
    # Copies, since safetensors refuses tied weights.
    own = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in tensors.items()}
    contents = safetensors.torch.save(own)
    name = _weights_name(contents)
    _FOLDER.save(folder, {"weights": name} | description, {name: lambda file: file.write(contents)})


def read_folder(folder: Path) -> tuple[dict[str, Any], dict[str, Tensor]]:
    with _FOLDER.open(folder) as (description, files):
        if (weights := files.get(str(description.get("weights")))) is None:
            raise ValueError(f"{folder / _FOLDER.manifest_name} is damaged: it names no weights file")
        contents = weights.read()
    if weights.checksums is None and _weights_name(contents) != weights.path.name:
        raise weights.damaged("its contents do not match the hash in its name")
    try:
        return description, safetensors.torch.load(contents)
    except safetensors.SafetensorError as error:
        raise ValueError(f"{weights.path} is damaged: {error}") from None
