"""Signals that a node belongs to no known class, from an embedding that no label has shaped.

A classifier learns to ignore whatever marks an unseen class, since that never helps it. So nodes are
compared here by the principal components of their features, propagated over the graph.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ...core.rows import by_rows
from ...ops.features import DenseFeatures, densified
from .context import Context, summing_over_nodes

COMPONENTS, _ITERATIONS = 48, 3
_ANCHORS, _SHARPNESS = 512, 8.0
_NODES_AT_ONCE = 4096


class OODScorer(torch.nn.Module):
    directions: Tensor  # the principal components
    prototypes: Tensor  # each class's mean direction
    anchors: Tensor  # random nodes, which stand for the regions of the embedding
    coverage: Tensor  # how much likelier a labelled node is to fall to each anchor than any node is
    reach: Tensor  # how far from the mean a labelled node's standardised features go

    def __init__(self, num_features: int, num_classes: int):
        super().__init__()
        components = min(COMPONENTS, num_features)
        self.register_buffer("directions", torch.zeros(components, num_features))
        self.register_buffer("prototypes", torch.zeros(num_classes, components + 2))
        self.register_buffer("anchors", torch.zeros(_ANCHORS, components + 2))
        self.register_buffer("coverage", torch.zeros(_ANCHORS))
        self.register_buffer("reach", torch.zeros(()))

    def fit(self, context: Context, labels: Tensor, seed: int) -> None:
        generator = torch.Generator().manual_seed(seed)
        fit_directions(self.directions, context, 0, generator)
        points = self._embed(context)
        chosen = torch.randperm(max(len(points), _ANCHORS), generator=generator)[:_ANCHORS] % len(points)
        self.anchors.copy_(points[chosen])
        self._fit_labels(context, points, labels)

    def refresh(self, context: Context, labels: Tensor, new_share: float) -> None:
        """For a graph with this share of new nodes, which get components and anchors of their own.

        The others stay, since a fresh random start would change half of the alarms for one new node.
        """
        components, features = self.directions.shape
        kept = components - int(components * math.sqrt(new_share)) * (components < features)
        if kept < components:
            fit_directions(self.directions, context, kept, torch.Generator().manual_seed(0))
            self.anchors[:, kept:components] = 0
            self.anchors.copy_(normalize(self.anchors))
        points = self._embed(context)
        if count := int(_ANCHORS * new_share):
            nearness = torch.cat([(part @ self.anchors.t()).amax(1) for part in points.split(_NODES_AT_ONCE)])
            places = torch.arange(count, device=points.device) * len(points) // _ANCHORS
            self.anchors[:count] = points[nearness.argsort()[places]]
        self._fit_labels(context, points, labels)

    def _fit_labels(self, context: Context, points: Tensor, labels: Tensor) -> None:
        for label, prototype in enumerate(self.prototypes):
            prototype.copy_(normalize(points[labels == label].sum(0), dim=0))
        labelled = labels >= 0
        self.coverage.copy_(self._mean_membership(points[labelled]) / self._mean_membership(points))
        self.reach.copy_(_extent(context)[labelled].max())

    def extrapolation(self, context: Context) -> Tensor:
        """[N]: standard deviations beyond every labelled node. The embedding sees only angles."""
        return (_extent(context) - self.reach).relu()

    def forward(self, context: Context) -> Tensor:
        """[N, 2]: how scarce labels are among nodes like this one, and how far the nearest class is."""
        points = self._embed(context)
        coverage = torch.cat([part @ self.coverage for part in self._memberships(points)])
        return _signals(coverage, points @ self.prototypes.t())

    def own_labels_effect(self, context: Context, labels: Tensor, nodes: Tensor) -> Tensor:
        """[nodes, 2]: how far the signals of labelled nodes would rise, were each one's label left out."""
        points, count = self._embed(context), (labels >= 0).sum()
        shares, own, classes = self._mean_membership(points), points[nodes], labels[nodes]
        terms = [(part @ self.coverage, part.square() @ (1 / shares)) for part in self._memberships(own)]
        coverage, from_itself = map(torch.cat, zip(*terms, strict=True))
        from_others = ((count * coverage - from_itself) / (count - 1)).relu()
        sums = torch.stack([points[labels == label].sum(0) for label in range(len(self.prototypes))])
        likeness, to_the_others = own @ self.prototypes.t(), (normalize(sums[classes] - own) * own).sum(1)
        without = likeness.scatter(1, classes.unsqueeze(1), to_the_others.unsqueeze(1))
        return _signals(from_others, without) - _signals(coverage, likeness)

    def _embed(self, context: Context) -> Tensor:
        """Unit vectors. Where neighbours' features say nothing of a node's class, their number still may."""
        points = normalize(context.propagate(context.project(self.directions)))
        return normalize(torch.cat([points, (1 - context.homophily) * context.degrees], dim=1))

    def _memberships(self, points: Tensor) -> Iterator[Tensor]:
        return ((_SHARPNESS * part @ self.anchors.t()).softmax(1) for part in points.split(_NODES_AT_ONCE))

    def _mean_membership(self, points: Tensor) -> Tensor:
        return torch.stack([part.sum(0) for part in self._memberships(points)]).sum(0) / len(points)


def fit_directions(directions: Tensor, context: Context, kept: int, generator: torch.Generator) -> None:
    """The propagated features' principal components after the first `kept`, by subspace iteration."""
    fixed, free = directions[:kept], directions[kept:]
    free.copy_(torch.randn(free.shape, generator=generator, dtype=torch.float32))
    sum_over_nodes = summing_over_nodes(context.x)
    for _ in range(_ITERATIONS):
        rows = context.propagate(context.project(free))
        spanning = sum_over_nodes(rows - rows.mean(0))
        free.copy_(torch.linalg.qr(torch.cat([fixed.t(), spanning], 1) if kept else spanning).Q.t()[kept:])


def _signals(coverage: Tensor, likeness: Tensor) -> Tensor:
    return torch.stack([-(coverage + 0.01).log(), -likeness.amax(1)], dim=1)


def scorer_floats(nodes: int, features: int) -> tuple[int, int]:
    """The principal components; and they with the nodes' places along them, or the anchors near each."""
    components = min(COMPONENTS, features)
    directions, places = components * features, components * nodes
    return directions, max(
        directions + 4 * places, 2 * places + _ANCHORS * min(2 * nodes, 3 * _NODES_AT_ONCE)
    )


def _extent(context: Context) -> Tensor:
    x = context.x
    if isinstance(x, DenseFeatures):
        return by_rows(lambda rows: densified(x._replace(x=rows), rows.dtype).abs().amax(1), x.x)
    return x.abs().amax(1) if isinstance(x, Tensor) else context.mean.new_zeros(x.shape[0])
