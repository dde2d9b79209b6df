"""Warnings that point at the caller's own line, however deep in graphuq they arise."""

import inspect
import itertools
import traceback
import warnings

_OWN_PACKAGES = ("graphuq", "torch")  # torch's decorators wrap our functions


def warn(message: str) -> None:
    """Python shows a warning once for each line that it points at, which had better be the caller's."""
    frames = traceback.walk_stack(inspect.currentframe())
    packages = (frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames)
    warnings.warn(
        message, stacklevel=1 + len(list(itertools.takewhile(_OWN_PACKAGES.__contains__, packages)))
    )
