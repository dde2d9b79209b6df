"""Signals that a node belongs to no known class, from an embedding that no label has shaped.

A classifier learns to ignore whatever marks an unseen class, since that never helps it. So nodes are
compared here by the principal components of their features, propagated over the graph.
"""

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
        self.directions.copy_(torch.randn(self.directions.shape, generator=generator, dtype=torch.float32))
        sum_over_nodes = summing_over_nodes(context.x)
        for _ in range(_ITERATIONS):  # subspace iteration
            rows = context.propagate(context.project(self.directions))
            self.directions.copy_(torch.linalg.qr(sum_over_nodes(rows - rows.mean(0))).Q.t())

        points, labelled = self._embed(context), labels >= 0
        for label, prototype in enumerate(self.prototypes):
            prototype.copy_(normalize(points[labels == label].sum(0), dim=0))
        chosen = torch.randperm(max(len(points), _ANCHORS), generator=generator)[:_ANCHORS] % len(points)
        self.anchors.copy_(points[chosen])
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
