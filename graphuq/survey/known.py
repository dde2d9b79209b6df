"""The labelled nodes that a model was fitted with, and finding them again in another graph."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ..core.resizing import register_resizable
from ..data import Dataset
from ..data.names import Name, key_of

TRAINING, VALIDATION, CALIBRATION = range(3)
MARKS = 2
_MOST = 0.5
_UNCHANGED = 0.9  # the share of nodes without ids whose features must be as they were
_CORRELATED = 0.5


class Found(NamedTuple):
    nodes: Tensor  # in the graph at hand
    labels: Tensor
    is_most: bool  # of those that were sought. None of none is not


class KnownNodes(torch.nn.Module):
    nodes: Tensor
    labels: Tensor
    roles: Tensor
    marks: Tensor  # a few numbers from each one's features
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
        nodes = (roles >= 0).nonzero()[:, 0]
        self.nodes, self.labels, self.roles, self.marks = (
            part.cpu() for part in (nodes, data.y[nodes], roles[nodes], marks[nodes])
        )
        self.ids = None if data.ids is None else [data.ids[node] for node in self.nodes.tolist()]

    def places(self, ids: Sequence[Name] | None, marks: Tensor) -> Tensor:
        """Where each is in another graph, or −1. Without ids, a graph can only have grown at its end."""
        nowhere = torch.full_like(self.nodes, -1)
        if (ids is None) != (self.ids is None):
            return nowhere
        if self.ids is None or ids is None:
            places, are_the_same = self.nodes.where(self.nodes < len(marks), nowhere), _are_unchanged
        else:
            place = {key_of(name): node for node, name in enumerate(ids)}
            places = nowhere.new_tensor([place.get(key_of(name), -1) for name in self.ids])
            are_the_same = _are_related
        there = places >= 0
        now = marks[places[there].to(marks.device)].cpu()
        return places if there.any() and are_the_same(self.marks[there], now) else nowhere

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
        if lengths != {max(len(self.nodes), 1)} or not all(in_range):
            raise ValueError("a labelled node has an impossible number, label or role")
        if not all(isinstance(name, Name) for name in self.ids or ()):
            raise ValueError("a name is neither text nor a number")


def _are_unchanged(then: Tensor, now: Tensor) -> bool:
    return bool(torch.isclose(now, then, rtol=1e-3, atol=1e-4).all(1).float().mean() >= _UNCHANGED)


def _are_related(then: Tensor, now: Tensor) -> bool:
    """Features may change, but where ids are only row numbers, another table's are not even correlated."""
    then, now = then - then.mean(0), now - now.mean(0)
    return bool((then * now).sum() >= _CORRELATED * then.norm() * now.norm() - 1e-4)
