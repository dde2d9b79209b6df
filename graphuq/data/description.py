"""What a reading made of the user's columns, in words."""

from collections import defaultdict

from .dataset import Dataset
from .names import listing


def describe(data: Dataset) -> str:
    """Which columns became features, and which were left out and why.

    Args:
        data: A dataset from `read_graph`.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": range(40), "age": range(20, 60), "label": ["cat", "dog"] * 20})
        >>> edges = pd.DataFrame({"source": range(38), "target": range(2, 40)})
        >>> gq.data.describe(gq.read_graph(nodes.assign(town="Oslo"), edges))
        "Features (1): the column 'age'. Left out: 'town' (text)."
    """
    reading = data.reading or {}
    columns, kind = reading.get("columns"), reading.get("features")
    parts = [f"the column{'s' * (len(columns) > 1)} {listing(columns, 20)}"] if columns else []
    if kind == "identity":
        parts.append("none, so each node is known by its id and its edges alone")
    elif kind != "columns":
        parts.append("lists of feature ids" if kind == "json" else "a matrix")
    count = "" if kind == "identity" else f" ({data.x.shape[1]:,})"
    sentences = [f"Features{count}: {', and '.join(parts)}."]

    left_out = defaultdict(list)
    for column, reason in reading.get("left_out", {}).items():
        left_out[reason].append(column)
    if left_out:
        sentences.append(
            f"Left out: {'; '.join(f'{listing(names)} ({why})' for why, names in left_out.items())}."
        )
    return " ".join(sentences)
