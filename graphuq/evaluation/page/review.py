"""The nodes that a person should look at first, each with its reasons."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import markup
from .inputs import Judged, Reason, Reasons
from .markup import Html

_ROWS, _CLASSES_IN_A_CELL = 10, 4
_DOUBTED = 0.5  # the least label error score
_KEY = (
    " Beside each reason stand the percentage points that it adds to the model's probability of that {0}: "
    "what would be lost without the link to that neighbour, without that word, or with a typical value in "
    "that column."
)


class _List(NamedTuple):
    title: str
    caption: str
    nodes: Tensor
    classes: Tensor  # whose probability the reasons are for
    columns: dict[str, Sequence[str]]


def review(judged: Judged) -> Iterator[Html]:
    yield markup.part("To review")
    lists, explain = [*_doubted_answers(judged), *_doubted_labels(judged)], judged.inputs.explain
    nodes, classes = torch.cat([own.nodes for own in lists]), torch.cat([own.classes for own in lists])
    reasons = iter(explain(nodes, classes) if explain else [Reasons([], [])] * len(nodes))
    for own in lists:
        neighbours, columns = zip(*(next(reasons) for _ in own.nodes), strict=True)
        texts = {"Node": _pick(judged.inputs.ids, own.nodes), **own.columns}
        texts |= {"Neighbours that moved it": _cells(neighbours), "Columns that moved it": _cells(columns)}
        yield markup.section(own.title, markup.table(texts, {}), own.caption)


def _doubted_answers(judged: Judged) -> Iterator[_List]:
    pools = {
        "nodes without a label": judged.labels < 0,
        "held-out nodes, since every node has a label": judged.judged,
        "all nodes, since every one has a label": torch.ones_like(judged.judged),
    }
    among, pool = next((name, mask.nonzero()[:, 0]) for name, mask in pools.items() if mask.any())
    titles = {"error_score": "Answers that may be wrong", "ood_score": "Nodes that may be of no known class"}
    for score, title in titles.items():
        nodes = pool[judged.measures[score][pool].argsort(descending=True, stable=True)[:_ROWS]]
        predicted, labels = judged.predicted[nodes], judged.labels[nodes]
        answers = zip(
            _pick(judged.class_names, predicted), judged.probs[nodes, predicted].tolist(), strict=True
        )
        columns: dict[str, Sequence[str]] = {
            "Answer": [markup.noted(name, f"{sure:.0%} sure") for name, sure in answers]
        }
        if (labels >= 0).all():
            columns["Label"] = _pick(judged.class_names, labels)
        if judged.inputs.sets is not None:
            columns["Prediction set"] = [_set(judged, node) for node in nodes.tolist()]
        yield _List(
            title, f"The highest {score} among {among}.{_KEY.format('answer')}", nodes, predicted, columns
        )


def _doubted_labels(judged: Judged) -> Iterator[_List]:
    if judged.inputs.doubts is None:
        return
    scores, likeliest = judged.inputs.doubts
    is_doubted = (scores >= _DOUBTED) & (likeliest >= 0) & (likeliest < judged.probs.shape[1])
    pool = (is_doubted & (likeliest != judged.labels)).nonzero()[:, 0]
    if len(nodes := pool[scores[pool].argsort(descending=True, stable=True)[:_ROWS]]):
        given = zip(_pick(judged.class_names, judged.labels[nodes]), scores[nodes].tolist(), strict=True)
        columns: dict[str, Sequence[str]] = {
            "Label": [markup.noted(name, f"{1 - score:.1%} likely") for name, score in given],
            "Likelier class": _pick(judged.class_names, likeliest[nodes]),
        }
        caption = (
            "The highest label_error_score, from predictions that did not train on the label in question."
        )
        yield _List(
            "Labels that may be wrong",
            caption + _KEY.format("likelier class"),
            nodes,
            likeliest[nodes],
            columns,
        )


def _pick(texts: Sequence[str], places: Tensor) -> list[str]:
    return [texts[place] for place in places.tolist()]


def _set(judged: Judged, node: int) -> str:
    """The likeliest classes first."""
    assert judged.inputs.sets is not None
    order = judged.probs[node].argsort(descending=True, stable=True)
    names = _pick(judged.class_names, order[judged.inputs.sets[node].cpu()[order]])
    more = f" and {len(names) - _CLASSES_IN_A_CELL:,} more" * (len(names) > _CLASSES_IN_A_CELL)
    return ", ".join(names[:_CLASSES_IN_A_CELL]) + more if names else "(empty)"


def _cells(reasons: Sequence[Sequence[Reason]]) -> list[str]:
    return [markup.effects(own) if own else "none" for own in reasons]
