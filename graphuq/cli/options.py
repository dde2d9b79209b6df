"""Options that several commands take, and their parsing."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from ..data import Dataset
from ..data.names import key_of
from ..models.catalogue import RECIPES
from ..recipe import Fanout, checked_setting, setting_type

ModelName = Annotated[str, typer.Option(metavar="NAME", help=f"One of {', '.join(RECIPES)}.")]
SavedModel = Annotated[Path, typer.Argument(help="The folder that fit saved.")]
Coverage = Annotated[float, typer.Option(help="How often a prediction set should hold the true class.")]
Seed = Annotated[int, typer.Option(help="The same seed gives the same result.")]
Device = Annotated[str, typer.Option(help="cpu, cuda or cuda:N.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Override one of the recipe's settings. Repeatable."),
]
Neighbours = Annotated[
    str | None,
    typer.Option(
        "--fanout",
        metavar="N or N,N",
        help="Predict from sampled neighbourhoods: this many neighbours per node, or a number per hop.",
    ),
]
Shard = Annotated[
    bool,
    typer.Option(
        "--shard", help="Under torchrun, give each rank a range of the nodes, and only that to read."
    ),
]
CheckpointSeconds = Annotated[float, typer.Option(min=0, help="The least time between two checkpoints.")]

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_PARSERS: dict[Any, tuple[Callable[[str], Any], str]] = {
    bool: (lambda text: _TRUTH[text.lower()], "true or false"),
    float: (float, "a number"),
    int: (int, "a whole number"),
    setting_type("batch_size"): (int, "a whole number"),
    setting_type("fanout"): (
        lambda text: tuple(map(int, text.split(","))) if "," in text else int(text),
        "a whole number, or one per layer such as 25,10",
    ),
}


def parse_settings(pairs: list[str] | None) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    for pair in pairs or ():
        name, equals, text = (part.strip() for part in pair.partition("="))
        if not equals:
            raise ValueError(f"--set takes KEY=VALUE, not {pair!r}")
        name = name.replace("-", "_")
        settings[name] = _parsed(name, text)
    return settings


def parse_fanout(text: str | None) -> Fanout | None:
    return None if text is None else checked_setting("fanout", _parsed("fanout", text))


def _parsed(name: str, text: str) -> Any:
    parse, wanted = _PARSERS.get(setting_type(name), (str, "text"))
    try:
        return parse(text)
    except (KeyError, ValueError):
        raise ValueError(f"{name} must be {wanted}, not {text!r}") from None


def parse_classes(text: str, data: Dataset) -> list[int]:
    """By name if the data names them all, and otherwise by number."""
    number = {key_of(name): label for label, name in enumerate(data.class_names or ())}
    if all(key_of(name) in number for name in text.split(",")):
        return [number[key_of(name)] for name in text.split(",")]
    try:
        return [int(label) for label in text.split(",")]
    except ValueError:
        raise ValueError(f"--leave-out takes class names, or numbers such as 4,5,6, not {text!r}") from None
