"""What a reading made of the user's data, in words."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from ..graph.shards import share_of
from .dataset import Dataset
from .names import listing

_MOST_CLASSES, _MOST_COLUMNS = 50, 20
_TITLES = {
    "number": "Numbers",
    "yes/no": "Yes or no",
    "category": "Categories",
    "date": "Dates",
    "duration": "Durations",
    "text": "Text",
    "list": "Lists",
    "vector": "Vectors",
}


def describe(data: Dataset) -> str:
    """A few lines: the nodes, the edges, the classes' counts, how each column is taken, and what is not.

    Args:
        data: A dataset from `read_graph`.

    Example:
        >>> import pandas as pd
        >>> nodes = pd.DataFrame({"id": range(40), "age": range(20, 60), "label": ["cat", "dog"] * 20})
        >>> edges = pd.DataFrame({"source": range(38), "target": range(2, 40)})
        >>> print(gq.data.describe(gq.read_graph(nodes.assign(town="Oslo"), edges)))
        Nodes: 40, with ids from 'id'.
        Edges: 38, undirected.
        Classes, from 'label': 'cat' 20, 'dog' 20.
        Numbers: 'age'.
        Left out: 'town' (one value).
    """
    reading = data.reading or {}
    ids = f", with ids from {reading['id']!r}" if reading.get("id") not in (None, "node key") else ""
    lines = [f"Nodes: {share_of(data.graph).total:,}{ids}", _edges(data, reading), _classes(data, reading)]
    return "\n".join(f"{line}." for line in (*lines, *_features(data, reading), *_left_out(reading)))


def _edges(data: Dataset, reading: Mapping[str, Any]) -> str:
    directed, facts = reading.get("directed"), reading.get("edges", {})
    count = data.graph.num_edges // 2 if directed is False else data.graph.num_edges
    parts = [f"Edges: {count:,}", *([] if directed is None else ["directed" if directed else "undirected"])]
    if reading.get("weight"):
        parts.append(f"weighted by {reading['weight']!r}")
    if facts.get("repeats"):
        parts.append(
            f"with {_counted(facts['repeats'], 'repeat')} "
            f"{'added up' if reading.get('sum_repeats') else 'merged'}"
        )
    if facts.get("loops"):
        parts.append(f"without {_counted(facts['loops'], 'self-loop')}")
    return ", ".join(parts)


def _classes(data: Dataset, reading: Mapping[str, Any]) -> str:
    share = share_of(data.graph)
    unlabelled, *counts = share.sum(
        (data.y + 1).bincount(minlength=1 + max(share.ranks.gathered(data.num_classes)))
    ).tolist()
    names = data.class_names or range(len(counts))
    commonest = sorted(range(len(counts)), key=lambda label: -counts[label])
    shown = [f"{names[label]!r} {counts[label]:,}" for label in commonest[:_MOST_CLASSES]]
    more = f" and {len(counts) - _MOST_CLASSES:,} rarer ones" if len(counts) > _MOST_CLASSES else ""
    column = f", from {reading['label']!r}" if reading.get("label") else ""
    rest = f"; {unlabelled:,} unlabelled" if unlabelled and counts else ""
    return f"Classes{column}: {', '.join(shown) or 'none, as no node has a label'}{more}{rest}"


def _features(data: Dataset, reading: Mapping[str, Any]) -> Iterator[str]:
    kinds = reading.get("kinds", dict.fromkeys(reading.get("columns") or (), "number"))
    for kind, title in _TITLES.items():
        if names := [name for name in kinds if kinds[name] == kind]:
            more = f" and {len(names) - _MOST_COLUMNS:,} more" if len(names) > _MOST_COLUMNS else ""
            yield f"{title}: {', '.join(_column(data, name, kind) for name in names[:_MOST_COLUMNS])}{more}"
    source = reading.get("features")
    if source in ("identity", "columns") and not kinds:
        yield "Features: none, so each node is known by its id and its edges alone"
    elif source not in ("identity", "columns"):
        yield (
            f"Features: {data.x.shape[1]:,}, from "
            f"{'lists of feature ids' if source == 'json' else 'a matrix'}"
        )


def _column(data: Dataset, name: str, kind: str) -> str:
    if data.columns is None or name not in data.columns.column_names:
        return repr(name)
    from .columns.cells import as_keys, is_present  # imports pandas

    values = data.columns[name].combine_chunks()
    notes = []
    if kind == "category":
        notes.append(_counted(len(set(as_keys(values.dictionary).to_pylist()) - {""}), "value"))
    if blanks := int((~is_present(values)).sum()):
        notes.append(f"{blanks:,} blank")
    return f"{name!r} ({', '.join(notes)})" if notes else repr(name)


def _left_out(reading: Mapping[str, Any]) -> Iterator[str]:
    names = defaultdict(list)
    for column, reason in reading.get("left_out", {}).items():
        names[reason].append(column)
    for column in reading.get("edges", {}).get("left_out", ()):
        names["of the edges, which have no features, and a weight only if it is named"].append(column)
    if names:
        yield "Left out: " + "; ".join(f"{listing(own, _MOST_COLUMNS)} ({why})" for why, own in names.items())
    if "an identifier" in names:
        yield "To take an identifier all the same, name it as numeric, categorical or text"


def _counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
