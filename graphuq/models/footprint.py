"""The bytes that fitting and predicting add to a process. docs/scaling.md checks them against measurements.

A job's need is that of its largest phase. What cannot be told from the sizes is left out, since too high an
estimate would refuse a job that fits.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import torch

from ..preprocessing.scaling import _LARGE_BYTES
from ..recipe import Recipe
from .context import _EDGES_AT_ONCE
from .network import _CHUNK_BYTES, _MOST_SAMPLES_PER_CHUNK
from .novelty import _ANCHORS, _COMPONENTS, _NODES_AT_ONCE

_TILE_BYTES = 1024  # per class, on each CPU thread: a tile of nodes' opinions, sums and scores
# The copies that a step holds of each hidden layer's activations, and of the last layer's.
_COPIES = {"gcn": (1, 3), "gdc": (1, 4), "gat": (3, 5), "blend": (3, 8)}


class Shape(NamedTuple):
    nodes: int
    edges: int
    features: int
    classes: int
    sparse_entries: int = 0  # of the features
    weighted: bool = False
    directed: bool = False  # so that the graph is not its own transpose
    nonzeros: int = 0  # of dense features that TF-IDF will make sparse
    training_nodes: int = 0
    validation_nodes: int = 1
    grouped: bool = True  # the edges' CSR exists already
    looped: bool = False  # and so do the forms that layers derive from it


def predicting_bytes(recipe: Recipe, shape: Shape, device: str = "cpu", encodings: int = 0) -> int:
    """What `predict` adds to the data and the model."""
    scaling, scaled = _feature_bytes(recipe, shape, training=False)
    edges, building = _edge_bytes(recipe, shape, training=False)
    encoding = 4 * encodings * shape.nodes * recipe.hidden
    phases = building, encoding, _sampling_bytes(recipe, shape, device), 4 * _novelty_floats(recipe, shape)
    return int(max(scaling, scaled + edges + max(phases)))


def fitting_bytes(recipe: Recipe, shape: Shape, device: str = "cpu", checkpoint: bool = False) -> int:
    """What `fit` adds to the data. It ends by predicting, to calibrate."""
    scaling, scaled = _feature_bytes(recipe, shape, training=recipe.batch_size is None)
    edges, building = _edge_bytes(recipe, shape, training=recipe.batch_size is None)
    model = 4 * (sum(_matrices(recipe, shape)) + _buffer_floats(recipe, shape))
    model += 40 * (shape.training_nodes + shape.validation_nodes)  # their ids, as Python objects
    training = _training_bytes(recipe, shape, checkpoint) + (scaled + edges) * (recipe.batch_size is None)
    calibrating = (
        scaled + edges + max(building, _trust_bytes(recipe, shape), _sampling_bytes(recipe, shape, device))
    )
    return int(model + max(scaling, training, calibrating))


def _widths(recipe: Recipe, shape: Shape) -> list[int]:
    layers = 2 if recipe.backbone == "blend" else recipe.layers
    return [shape.features, *[recipe.hidden] * (layers - 1), shape.classes]


def _matrices(recipe: Recipe, shape: Shape) -> list[int]:
    """The entries of each weight."""
    sizes = [inputs * outputs for inputs, outputs in pairwise(_widths(recipe, shape))]
    return [*sizes, sizes[0], 2 * sizes[1]] if recipe.backbone == "blend" else sizes


def _hidden(recipe: Recipe, shape: Shape) -> int:
    return max(_widths(recipe, shape)[1:-1], default=0)


def _heads(recipe: Recipe) -> int:
    return recipe.heads if recipe.backbone == "gat" and recipe.layers > 1 else 0


def _components(recipe: Recipe, shape: Shape) -> int:
    return min(_COMPONENTS, shape.features) if recipe.backbone == "blend" else 0


def _buffer_floats(recipe: Recipe, shape: Shape) -> int:
    return shape.features * (
        _components(recipe, shape) + 2 * (_scaling(recipe, shape) in ("standard", "tf-idf"))
    )


def _scaling(recipe: Recipe, shape: Shape) -> str:
    if recipe.features != "auto":
        return recipe.features
    return (
        {"blend": "tf-idf", "gdc": "raw"}.get(recipe.backbone, "row") if shape.sparse_entries else "standard"
    )


def _is_sparse(recipe: Recipe, shape: Shape) -> bool:
    """Whether the network's input is."""
    scaling = _scaling(recipe, shape)
    return scaling == "tf-idf" or (shape.sparse_entries > 0 and scaling != "standard")


def _feature_bytes(recipe: Recipe, shape: Shape, training: bool) -> tuple[float, float]:
    """While the features are being scaled, and once they are."""
    scaling, dense = _scaling(recipe, shape), 4 * shape.nodes * shape.features
    statistics = 32 * shape.features * (training and scaling in ("standard", "tf-idf"))
    if _is_sparse(recipe, shape):
        entries = shape.sparse_entries + shape.nonzeros
        # Training groups them by feature as well, and the default recipe does so twice.
        by_feature = training * (1 + (recipe.backbone == "blend")) * (14 * entries + 8 * shape.features)
        return statistics + 36 * (entries * (scaling != "raw") + shape.nonzeros), 20 * entries + by_feature
    is_copied = scaling == "row" or (scaling == "standard" and dense <= _LARGE_BYTES)
    copies = (shape.sparse_entries > 0) + is_copied
    teachers = (
        training and recipe.teacher != "none" and recipe.batch_size is None and shape.sparse_entries > 0
    )
    return statistics + max(copies, 2 * teachers) * dense + 48 * shape.sparse_entries, min(copies, 1) * dense


def _edge_bytes(recipe: Recipe, shape: Shape, training: bool) -> tuple[float, float]:
    """The forms of the edges that layers keep, and what building them takes besides."""
    if shape.looped:
        return 0, 0
    groupings = 1 + (training and shape.directed)
    kept, building = 4 * groupings * (2 - shape.grouped), 4
    if recipe.backbone != "gat" and (training or not recipe.renormalize):
        by_rows = recipe.backbone == "gdc" and recipe.normalize == "row"
        ways = 1 + (training and (shape.directed or shape.weighted or by_rows))
        kept += 4 * ways * (1 + shape.weighted) + 4 * (recipe.backbone == "blend")
        building += 12 * shape.weighted
    if training and recipe.estimator == "arm":  # it sorts out the distinct draws
        kept, building = kept + 8, 32
    edges = shape.edges + shape.nodes
    return kept * edges + 16 * groupings * shape.nodes, building * edges


def _trust_bytes(recipe: Recipe, shape: Shape) -> float:
    """The default recipe lists the labels at the ends of the edges between labelled nodes."""
    share = (shape.training_nodes + shape.validation_nodes) / shape.nodes
    return (32 * share**2 * shape.edges + 16 * min(shape.edges, _EDGES_AT_ONCE)) * (
        recipe.backbone == "blend"
    )


def _sampling_bytes(recipe: Recipe, shape: Shape, device: str) -> float:
    """float64 sums, one layer's activations for a chunk of samples, and the weights transposed."""
    hidden, classes, matrices = _hidden(recipe, shape), shape.classes, _matrices(recipe, shape)
    held, widest = 2 * (classes + 4), max(hidden, classes)
    transposed = sum(matrices)
    if recipe.backbone == "blend":  # validation may leave it only one expert, whose encoding it holds
        held, each, widest = held + hidden, 3 * classes, max(hidden, 2 * classes)
        transposed = matrices[0] * (
            _is_sparse(recipe, shape) or 4 * shape.nodes * shape.features > _LARGE_BYTES
        )
    elif recipe.backbone == "gcn" and recipe.monte_carlo and recipe.sample_dropout and recipe.dropout:
        each = 2 * widest
    elif recipe.backbone == "gdc" and recipe.layers == 2 and recipe.dropout and shape.features < hidden:
        each = max(shape.features + hidden, 2 * classes)  # it aggregates the narrower features first
    else:
        copies = 2 if recipe.layers <= 2 else 3 + recipe.renormalize + (recipe.blocks > 1)
        each = max(copies * hidden + 6 * _heads(recipe), 2 * classes)
    chunk = _CHUNK_BYTES[device] // max(4 * shape.nodes * widest, 1) if recipe.monte_carlo else 1
    chunk = max(1, min(chunk, _MOST_SAMPLES_PER_CHUNK[device], recipe.samples))
    threads = torch.get_num_threads() if device == "cpu" else 0
    abreast = threads if chunk > 1 and 0 < 2 * threads * chunk <= recipe.samples else 1
    is_repeated = recipe.monte_carlo and recipe.samples > chunk  # or the sums come after the only pass
    floats = shape.nodes * max(abreast * (held * is_repeated + chunk * each), held + chunk * classes)
    return 4 * (floats + transposed + 2 * _heads(recipe) * hidden) + threads * _TILE_BYTES * classes


def _novelty_floats(recipe: Recipe, shape: Shape) -> int:
    """The default recipe's principal components, the nodes' places along them, and the anchors near each."""
    memberships = _ANCHORS * min(2 * shape.nodes, 3 * _NODES_AT_ONCE) * (recipe.backbone == "blend")
    places = _components(recipe, shape) * shape.nodes
    return max(_components(recipe, shape) * shape.features + 4 * places, 2 * places + memberships)


def _training_bytes(recipe: Recipe, shape: Shape, checkpoint: bool) -> float:
    """Beside the model itself."""
    matrices, is_blend = _matrices(recipe, shape), recipe.backbone == "blend"
    weights, is_taught = sum(matrices) // (2 if is_blend else 1), recipe.teacher != "none"
    # One expert trains at a time, beside the other's gradient and a copy. A teacher may keep its optimiser.
    idle = weights * (
        2 if is_blend else is_taught * (5 if recipe.teacher == "joint" or recipe.batch_size else 1)
    )
    stops_early = shape.validation_nodes > 0 and (recipe.select != "last" or is_blend)
    copies = (stops_early and recipe.epochs > recipe.validate_every) + (recipe.averaging > 0)
    state = (2 + copies) * weights  # with Adam's two moments
    saved = checkpoint * (state + weights * (1 + is_taught))

    # A GCN's bare kernel calls hold all weights and gradients transposed too, and autograd one at a time.
    is_unrolled = recipe.backbone == "gcn" and not (
        recipe.teacher == "joint" or recipe.l2 or recipe.batch_size
    )
    transposed = max(matrices) * (1 + (recipe.l2 > 0) + is_blend) + 2 * weights * is_unrolled
    rows = shape.nodes if recipe.batch_size is None else _reached(recipe, shape)
    activations = rows * _node_floats(recipe, shape) + _slab_floats(recipe, shape, rows)
    activations += 4 * _heads(recipe) * _hidden(recipe, shape)  # attention vectors, as a block matrix
    step = max(activations + weights * is_unrolled, transposed + activations / 2)

    targets = (recipe.prior_weight > 0) + (is_taught and recipe.batch_size is None)
    floats = idle + weights + state + saved + max(step, 2 * saved) + targets * shape.nodes * shape.classes
    components = _novelty_floats(recipe, shape) + _components(recipe, shape) * shape.features
    return 4 * max(floats, components + 3 * weights * is_blend)


def _node_floats(recipe: Recipe, shape: Shape) -> float:
    """For each node that a step reads: what backward needs of every layer, and one layer's gradients."""
    hidden, heads, layers = _hidden(recipe, shape), _heads(recipe), len(_widths(recipe, shape)) - 2
    copies, of_scores = _COPIES[recipe.backbone]
    passing = max((hidden + 9 * heads if heads else 2 * hidden) + shape.classes, of_scores * shape.classes)
    if recipe.learn != "none":
        copies += 1 + 2 * recipe.renormalize
    elif recipe.renormalize and recipe.blocks > 1:
        copies += 1
    kept = layers * (copies * hidden + 4 * heads) + _block_floats(recipe, shape)
    floats = kept * (1 + (recipe.teacher == "joint")) + passing
    if recipe.batch_size is None:
        return floats
    return floats + (12 * shape.sparse_entries / shape.nodes if _is_sparse(recipe, shape) else shape.features)


def _block_floats(recipe: Recipe, shape: Shape) -> int:
    """What GDC keeps beyond one block: each input block's messages, or each output block's sums."""
    floats, widths = 0, _widths(recipe, shape) if recipe.backbone == "gdc" else []
    for depth, (inputs, outputs) in enumerate(pairwise(widths)):
        transformed = outputs * (min(recipe.blocks, inputs) if depth else 1)
        aggregated = inputs * min(recipe.out_blocks, outputs)
        if recipe.learn == "none" and transformed > aggregated:
            floats += max(0, aggregated - outputs)
        elif recipe.learn != "none" and (transformed > aggregated or recipe.estimator == "concrete"):
            floats += min(transformed, aggregated) - outputs  # below 0 where the inputs are narrower
    return floats


def _slab_floats(recipe: Recipe, shape: Shape, rows: float) -> float:
    """The CPU kernel for a weight's gradient sums slabs of rows apart; see csrc/dropout_linear.cpp."""
    floats = 0
    for inputs, outputs in list(pairwise(_widths(recipe, shape)))[_is_sparse(recipe, shape) :]:
        slab_rows = 768 * max(1, min(math.ceil(inputs / 96), 4))
        floats = max(floats, min(256, math.ceil(rows / slab_rows)) * inputs * outputs)
    return floats


def _reached(recipe: Recipe, shape: Shape) -> float:
    """About how many nodes a mini-batch reads, given that some are drawn more than once."""
    degree = shape.edges / shape.nodes
    reached = float(min(recipe.batch_size or 0, shape.training_nodes or shape.nodes))
    for most in recipe.per_hop(recipe.fanout):
        draws = reached * (degree if most < 0 else min(most, degree))
        reached += (shape.nodes - reached) * -math.expm1(-draws / shape.nodes)
    return reached
