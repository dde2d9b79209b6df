"""The one warning for whatever a caller gave that will have no effect."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from ..core.notices import warn
from .names import listing


def warn_ignored(kind: str, reasons: Mapping[str, str]) -> None:
    """`reasons` says why, by name. `kind` goes before the names, and may be empty."""
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    if names:
        parts = "; and ".join(f"{listing(alike, 20)}, since {reason}" for reason, alike in names.items())
        warn(" ".join(filter(None, ("ignoring", kind, parts))))


def warn_of_stored_weights(name: str, entries: np.ndarray) -> None:
    """For the nonzero entries of an adjacency matrix in a file. Equal ones are no weights."""
    if len(entries) and entries.min() != entries.max():
        reason = "files are read as unweighted graphs (to keep weights, make a Dataset with Graph(matrix))"
        warn_ignored("the edge weights in", {name: reason})
