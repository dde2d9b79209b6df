"""The one warning for whatever a caller gave that will have no effect."""

import inspect
import itertools
import traceback
import warnings
from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from .names import listing

_OWN_PACKAGES = ("graphuq", "torch")  # torch's decorators wrap our functions


def warn_ignored(kind: str, reasons: Mapping[str, str]) -> None:
    """`reasons` says why, by name. `kind` goes before the names, and may be empty."""
    names = defaultdict(list)
    for name, reason in reasons.items():
        names[reason].append(name)
    if names:
        parts = "; and ".join(f"{listing(alike, 20)}, since {reason}" for reason, alike in names.items())
        warnings.warn(" ".join(filter(None, ("ignoring", kind, parts))), stacklevel=_callers_level())


def warn_of_stored_weights(name: str, entries: np.ndarray) -> None:
    """For the nonzero entries of an adjacency matrix in a file. Equal ones are no weights."""
    if len(entries) and entries.min() != entries.max():
        reason = "files are read as unweighted graphs (to keep weights, make a Dataset with Graph(matrix))"
        warn_ignored("the edge weights in", {name: reason})


def _callers_level() -> int:
    """Python shows a warning once for each line that it points at, which had better be the caller's."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    return len(list(itertools.takewhile(_OWN_PACKAGES.__contains__, packages)))
