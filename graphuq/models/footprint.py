"""The bytes that fitting and predicting add to a process. docs/scaling.md checks them against measurements.

A job's need is that of its largest phase. Each method says what its network holds, as `Costs`.
"""

import math
from itertools import pairwise

import torch

from ..backbones.costs import Shape
from ..graph.shards.parts import MOST_FLOATS
from ..graph.tiling import count_tiles
from ..methods import method_of
from ..methods.monte_carlo import chunk_size
from ..preprocessing.scaling import LARGE_BYTES
from ..recipe import Recipe
from ..survey.anomaly import count_components

_TENSORS_OF_A_RANGE, _BYTES_OF_VECTORS = 6, 80
_TILE_BYTES = 1024  # per class, on each CPU thread: a tile of nodes' opinions, sums and scores


class Footprint:
    def __init__(self, recipe: Recipe, shape: Shape, device: str = "cpu"):
        self.recipe, self.shape, self.device, self.method = recipe, shape, device, method_of(recipe)
        by_default = self.method.bag_of_words if shape.sparse_entries else "standard"
        self.scaling = by_default if recipe.features == "auto" else recipe.features
        self.is_sparse = self.scaling == "tf-idf" or (shape.sparse_entries > 0 and self.scaling != "standard")
        self.costs = self.method.costs(shape, self.is_sparse)

    def predicting(self, encodings: int = 0) -> int:
        """What `predict` adds to the data and the model."""
        scaling, scaled = self._features(training=False)
        edges, building = self._edges(training=False)
        encoding = 4 * encodings * self.shape.nodes * self.recipe.hidden
        phases = building, encoding, self._sampling(), 4 * self.costs.scoring
        return int(max(scaling, scaled + edges + max(phases)))

    def widest(self) -> int:
        """The most floats of one node in one tensor, besides the features."""
        return max(self.costs.widest, 2 * (self.shape.classes + 4), count_components(self.shape.features))

    def ranging(self) -> int:
        """What predicting in ranges adds: a few tensors of one range, and vectors of all nodes."""
        shape = self.shape
        edges = 4 * shape.edges * ((not shape.grouped) + 2 * shape.weighted)
        one_range = min(shape.nodes * self.widest(), MOST_FLOATS)
        return (
            edges
            + _TENSORS_OF_A_RANGE * 4 * one_range
            + _BYTES_OF_VECTORS * shape.nodes
            + 36 * shape.sparse_entries
        )

    def fitting(self, checkpoint: bool = False, in_ranges: bool = False) -> int:
        """What `fit` adds to the data. It ends by predicting, to calibrate."""
        shape, costs, is_whole = self.shape, self.costs, self.recipe.batch_size is None
        scaling, scaled = self._features(training=is_whole)
        edges, building = self._edges(training=is_whole)
        model = 4 * costs.copies * (sum(costs.matrices) + costs.buffers)
        model += 8 * shape.features * (self.scaling in ("standard", "tf-idf"))
        model += 40 * (shape.training_nodes + shape.validation_nodes)  # their ids, as Python objects
        training = self._training(checkpoint) + (scaled + edges) * is_whole
        calibrating = scaled + edges + max(building, 4 * costs.surveying, self._sampling())
        directions = 4 * count_components(shape.features) * shape.features
        if in_ranges:
            return int(model + directions + self.ranging() + training)
        return int(model + directions + max(scaling, self._survey(), training, calibrating))

    def _survey(self) -> float:
        """The nodes' places along its components, thrice; the components' QR; and its own scaled features."""
        shape = self.shape
        floats = 3 * count_components(shape.features) * max(shape.nodes, shape.features)
        return 4 * floats + 34 * shape.sparse_entries

    def _features(self, training: bool) -> tuple[float, float]:
        """While the features are being scaled, and once they are."""
        shape, scaling = self.shape, self.scaling
        statistics = 32 * shape.features * (training and scaling in ("standard", "tf-idf"))
        if self.is_sparse:
            entries = shape.sparse_entries + shape.nonzeros
            by_feature = training * self.costs.feature_groupings * (14 * entries + 8 * shape.features)
            return statistics + 36 * (
                entries * (scaling != "raw") + shape.nonzeros
            ), 20 * entries + by_feature
        dense = 4 * shape.nodes * shape.features
        is_copied = scaling == "row" or (scaling == "standard" and dense <= LARGE_BYTES)
        copies = (shape.sparse_entries > 0) + is_copied
        return statistics + copies * dense + 48 * shape.sparse_entries, min(copies, 1) * dense

    def _edges(self, training: bool) -> tuple[float, float]:
        """The forms of the edges that layers keep, and what building them takes besides."""
        recipe, shape = self.recipe, self.shape
        if shape.ranks > 1:
            return self._halo(training), 8 * shape.edges / shape.ranks * training
        if shape.looped:
            return 0, 0
        groupings = 1 + (training and shape.directed)
        kept, building = 4 * groupings * (2 - shape.grouped), 4
        if self.costs.weightings and (training or not recipe.renormalize):
            ways = 1 + (training and (shape.directed or shape.weighted or recipe.normalize == "row"))
            kept += 4 * ways * (1 + shape.weighted) + 4 * (self.costs.weightings - 1)
            building += 12 * shape.weighted
        if training and recipe.estimator == "arm":  # it sorts out the distinct draws
            kept, building = kept + 8, 32
        edges = shape.edges + shape.nodes
        tiles = count_tiles(shape.nodes, edges) if self.device == "cpu" else 1
        tiled = 0 if tiles == 1 else 4 * (1 + shape.weighted) * edges + 8 * tiles * shape.nodes
        tiled *= max(1, self.costs.weightings)  # a second one may be of the edges without their loops
        return kept * edges + groupings * (16 * shape.nodes + tiled), building * edges

    def _halo(self, training: bool) -> float:
        """A rank's tiles transposed; and its rows scaled, a window of others', and those on their way."""
        shape = self.shape
        transposed = 4 * (1 + shape.weighted) * shape.edges + 8 * shape.ranks * shape.nodes
        return training * transposed + 4 * 2.5 * shape.nodes * self.costs.widest

    def _sampling(self) -> float:
        """float64 sums, one layer's activations for a chunk of samples, and the weights transposed."""
        costs, nodes, classes = self.costs, self.shape.nodes, self.shape.classes
        samples = self.recipe.samples if self.method.samples else 1
        chunk = min(chunk_size(nodes * costs.widest, self.device), samples)
        threads = torch.get_num_threads() if self.device == "cpu" else 0
        abreast = threads if chunk > 1 and 0 < 2 * threads * chunk <= samples else 1
        held = 2 * (classes + 4) + costs.held
        is_repeated = samples > chunk  # or the sums come after the only pass
        floats = nodes * max(abreast * (held * is_repeated + chunk * costs.sample), held + chunk * classes)
        floats += costs.derived + (sum(costs.matrices) if costs.transposed is None else costs.transposed)
        return 4 * floats + threads * _TILE_BYTES * classes

    def _training(self, checkpoint: bool) -> float:
        """Beside the model itself."""
        recipe, shape, costs = self.recipe, self.shape, self.costs
        weights, others = sum(costs.matrices) // costs.parts, costs.parts - 1
        is_taught, is_joint = recipe.teacher != "none", recipe.teacher == "joint"
        # A part trains beside the others' gradients and a copy. A teacher may keep its optimiser.
        idle = weights * (2 * others + is_taught * (5 if is_joint or recipe.batch_size else 1))
        stops_early = shape.validation_nodes > 0 and self.method.stops_early
        copies = (stops_early and recipe.epochs > recipe.validate_every) + (recipe.averaging > 0)
        state = (2 + copies) * weights  # with Adam's two moments
        saved = checkpoint * (state + weights * (1 + is_taught) * costs.copies)

        # Bare kernel calls hold all weights and gradients transposed too, and autograd one at a time.
        bare = weights * (costs.is_unrolled and not (is_joint or recipe.l2 or recipe.batch_size))
        transposed = max(costs.matrices) * (1 + (recipe.l2 > 0) + others) + 2 * bare
        rows, each = float(shape.nodes), costs.kept * (1 + is_joint) + costs.passing
        if recipe.batch_size is not None:
            rows = self._reached()
            each += 12 * shape.sparse_entries / shape.nodes if self.is_sparse else shape.features
        activations = rows * each + self._slabs(rows) + 2 * costs.derived
        step = max(activations + bare, transposed + activations / 2)

        targets = (recipe.prior_weight > 0) + (is_taught and recipe.batch_size is None)
        floats = idle + weights + state + saved + max(step, 2 * saved) + targets * shape.nodes * shape.classes
        return 4 * max(floats, costs.scoring + costs.buffers + 3 * weights * others)

    def _slabs(self, rows: float) -> float:
        """The CPU kernel for a weight's gradient sums slabs of rows apart; see csrc/dropout_linear.cpp."""
        floats = 0
        for inputs, outputs in list(pairwise(self.costs.widths))[self.is_sparse :]:
            slab_rows = 768 * max(1, min(math.ceil(inputs / 96), 4))
            floats = max(floats, min(256, math.ceil(rows / slab_rows)) * inputs * outputs)
        return floats

    def _reached(self) -> float:
        """About how many nodes a mini-batch reads, given that some are drawn more than once."""
        nodes, degree = self.shape.nodes, self.shape.edges / self.shape.nodes
        reached = float(min(self.recipe.batch_size or 0, self.shape.training_nodes or nodes))
        for most in self.method.per_hop(self.recipe.fanout):
            draws = reached * (degree if most < 0 else min(most, degree))
            reached += (nodes - reached) * -math.expm1(-draws / nodes)
        return reached
