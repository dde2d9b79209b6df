"""What moved a node's prediction, in the user's own names for nodes and columns."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from ..data import Dataset
from ..data.names import fold
from ..models.model import Model
from .occlusion import Effects, Occlusion
from .page.inputs import Reason, Reasons

_SHOWN, _LEAST_EFFECT = 3, 0.001


def explain(
    model: Model,
    given: Dataset,
    data: Dataset,
    about: Callable[[int], str],
    seed: int,
    nodes: Tensor,
    labels: Tensor,
) -> list[Reasons]:
    """`data` is what was `given`, as the model's features. `about` words a node."""
    groups, columns = _groups(model, data)
    occlusion = Occlusion(model.probe(data, seed), data, groups)

    def reasons(node: int, neighbours: Effects, features: Effects) -> Reasons:
        row = occlusion.row(node)

        def about_group(first: int) -> str:
            if first in columns:
                return _cell(given, columns[first], node)
            name = first if data.feature_names is None else data.feature_names[first]
            if model.encoding and model.encoding.kinds.get(str(name)) == "yes/no":
                return f"{name} = {'yes' if row[first] else 'no'}"
            name = name if isinstance(name, str) and not name.isdigit() else f"feature {name}"
            return name if row[first] == 1 and not occlusion.typical[first] else f"{name} = {row[first]:,.6g}"

        return Reasons(_strongest(neighbours, about), _strongest(features, about_group))

    found = occlusion(nodes.tolist(), labels.tolist())
    return [reasons(node, *own) for node, own in zip(nodes.tolist(), found, strict=True)]


def _groups(model: Model, data: Dataset) -> tuple[np.ndarray, dict[int, str]]:
    """For each feature the first of those that go with it, and by that one the column that they all encode.

    Each word and each item stands alone. A node's own id is no reason.
    """
    groups, columns = np.arange(model.num_features), dict[int, str]()
    if (data.reading or {}).get("features") == "identity":
        return np.full_like(groups, -1), columns
    if (encoding := model.encoding) is not None:
        firsts: dict[str, int] = {}
        for feature, name in enumerate(map(str, encoding.kept)):
            if encoding.kinds.get(vector := name.rpartition("[")[0]) == "vector":
                groups[feature] = firsts.setdefault(vector, feature)
                columns[firsts[vector]] = vector
        for name, span in encoding.spans():
            if encoding.kinds[name] not in ("text", "list"):
                groups[span], columns[span.start] = span.start, name
    return groups, columns


def _cell(data: Dataset, column: str, node: int) -> str:
    names = (
        []
        if data.columns is None
        else [name for name in data.columns.column_names if fold(name) == fold(column)]
    )
    value: Any = data.columns[names[0]][node].as_py() if names else []
    if isinstance(value, list):
        return column
    if value in (None, ""):
        return f"{column} is blank"
    if (data.reading or {}).get("kinds", {}).get(names[0]) == "yes/no":
        return f"{column} = {'yes' if value else 'no'}"
    return (
        f"{column} = {f'{value:,.6g}' if isinstance(value, float) else str(value).removesuffix(' 00:00:00')}"
    )


def _strongest(effects: Effects, words: Callable[[int], str]) -> list[Reason]:
    ranked: Sequence[tuple[int, float]] = sorted(effects, key=lambda pair: -abs(pair[1]))[:_SHOWN]
    return [Reason(words(thing), effect) for thing, effect in ranked if abs(effect) >= _LEAST_EFFECT]
