"""The labelled nodes that a model was fitted with, and finding them again in another graph."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.resizing import register_resizable
from ..core.share import Share
from ..data import Dataset
from ..data.names import Name, key_of
from ..graph.shards import share_of

TRAINING, VALIDATION, CALIBRATION = range(3)
MARKS = 3  # for each node: the last is of its edges, and the others of its features
_MOST = 0.5
_UNCHANGED = 0.9  # the share of nodes without ids whose features must be as they were
_CORRELATED = 0.5


class Found(NamedTuple):
    nodes: Tensor  # in the graph at hand
    labels: Tensor
    is_most: bool  # over half of those that were sought


class KnownNodes(torch.nn.Module):
    nodes: Tensor
    labels: Tensor
    roles: Tensor
    marks: Tensor
    ids: Sequence[Name] | None = None

    def __init__(self) -> None:
        super().__init__()
        integers = {name: torch.zeros(0, dtype=torch.int64) for name in ("nodes", "labels", "roles")}
        register_resizable(self, **integers, marks=torch.zeros(0, MARKS, dtype=torch.float32))

    def fit(self, data: Dataset, classes: int, marks: Tensor) -> None:
        roles = torch.full_like(data.y, -1)
        for role, mask in enumerate((data.train_mask, data.val_mask, data.calibration_mask)):
            if mask is not None:
                roles.masked_fill_(mask & (data.y < classes), role)
        nodes, share = (roles >= 0).nonzero()[:, 0], share_of(data.graph)
        own = nodes.cpu() + share.first, data.y[nodes], roles[nodes], marks[nodes]
        self.nodes, self.labels, self.roles, self.marks = (share.joined(part.cpu()) for part in own)
        self.ids = None if data.ids is None else share.listed([data.ids[node] for node in nodes.tolist()])

    def places(self, ids: Sequence[Name] | None, marks: Tensor, share: Share) -> Tensor:
        """Where each is in another graph, or −1. Without ids, a graph can only have grown at its end."""
        nowhere = torch.full_like(self.nodes, -1)
        if (ids is None) != (self.ids is None):
            return nowhere
        if self.ids is None or ids is None:
            places = self.nodes.where(self.nodes < share.total, nowhere)
        else:
            place = {key_of(name): node for node, name in enumerate(ids, share.first)}
            places = share.most(nowhere.new_tensor([place.get(key_of(name), -1) for name in self.ids]))
        there = places >= 0
        now = share.picked(marks, places[there]).cpu()
        return places if there.any() and _are_the_same(self.marks[there], now, ids is not None) else nowhere

    def found(self, places: Tensor, *roles: int) -> Found:
        sought = torch.isin(self.roles, torch.tensor(roles))
        there = sought & (places >= 0)
        return Found(places[there], self.labels[there], bool(there.sum() > _MOST * sought.sum()))

    def check(self, nodes: int, classes: int) -> None:
        """For values that come from a file."""
        columns = self.nodes, self.labels, self.roles
        lengths = {len(part) for part in (*columns, self.marks, self.ids) if part is not None}
        in_range = (
            ((own >= 0) & (own < end)).all() for own, end in zip(columns, (nodes, classes, 3), strict=True)
        )
        if len(lengths) > 1 or not len(self.nodes) or not all(in_range):
            raise ValueError("a labelled node has an impossible number, label or role")
        if not all(isinstance(name, Name) for name in self.ids or ()):
            raise ValueError("a name is neither text nor a number")


def _are_the_same(then: Tensor, now: Tensor, have_ids: bool) -> bool:
    """Ids may be mere row numbers, so the features must be related too, or else the degrees."""
    if not (then[:, :-1] != then[0, :-1]).any():
        return _correlation(then[:, -1], now[:, -1]) >= _CORRELATED
    then, now = then[:, :-1], now[:, :-1]
    unchanged = float(torch.isclose(now, then, rtol=1e-3, atol=1e-4).all(1).float().mean())
    return _correlation(then, now) >= _CORRELATED and (have_ids or unchanged >= _UNCHANGED)


def _correlation(one: Tensor, other: Tensor) -> float:
    one, other = one - one.mean(0), other - other.mean(0)
    return float((one * other).sum() / (one.norm() * other.norm()).clamp(min=1e-4))
