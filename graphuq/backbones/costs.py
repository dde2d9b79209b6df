"""What a network tells the memory check of itself."""

from typing import NamedTuple


class Shape(NamedTuple):
    """The sizes of a job."""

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
    ranks: int = 1  # that share the graph. The other sizes are then one rank's


class Costs(NamedTuple):
    """In floats. What cannot be told is left out, since too high an estimate would refuse a job that fits."""

    widths: list[int]  # from the features to the classes
    matrices: list[int]  # the entries of each weight
    # For each node
    widest: int  # activation of one sample
    sample: float  # all that one sample holds at once
    kept: float  # for the backward pass
    passing: float  # the gradients of one layer
    held: float = 0  # throughout the samples
    # In all
    buffers: int = 0
    derived: int = 0  # from the weights, anew in each pass
    transposed: int | None = None  # weights while sampling, if not all
    surveying: float = 0  # before training
    scoring: float = 0  # after the samples
    # Counts
    weightings: int = 1  # normalised forms of the edges
    feature_groupings: int = 1  # of sparse features by column, in training
    parts: int = 1  # of equal size, which train in turn
    copies: int = 1  # of the whole network
    is_unrolled: bool = False
