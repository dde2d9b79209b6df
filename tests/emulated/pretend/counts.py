"""Counts what the host asks of the device, and where in graphuq it asks."""

import contextlib
import sys
from collections import Counter
from dataclasses import dataclass, field, fields
from pathlib import Path

import torch

import graphuq

_GRAPHUQ = f"{Path(graphuq.__file__).parent}/"
_GO_BETWEENS = tuple(f"{_GRAPHUQ}core/{name}.py" for name in ("checks", "dispatch", "torch_private"))
_SUPPORT = (f"{Path(torch.__file__).parent}/", f"{Path(__file__).parent}/", contextlib.__file__)


class Tally(Counter):
    """Counts by (what, call site). `total()` is their sum."""

    def by_name(self):
        return Counter(name for name, _ in self.elements())


@dataclass(eq=False)
class Counts:
    launches: Tally = field(default_factory=Tally)  # of Triton kernels
    operations: Tally = field(default_factory=Tally)  # torch's, where they give the device work
    synchronisations: Tally = field(default_factory=Tally)  # copies to and from the host among them
    replays: Tally = field(default_factory=Tally)  # of CUDA graphs, whose contents are not counted again

    def __str__(self):
        lines = []
        for kind in fields(self):
            tally = getattr(self, kind.name)
            lines.append(f"{tally.total()} {kind.name}")
            lines += [f"{times:8} {name} at {site}" for (name, site), times in tally.most_common()]
        return "\n".join(lines)


_open = []


@contextlib.contextmanager
def counting():
    """Yields the `Counts` of what happens inside. Blocks may nest."""
    _open.append(counts := Counts())
    try:
        yield counts
    finally:
        _open.remove(counts)


def call_site():
    """The innermost line of graphuq on the stack, or else of whatever called torch."""
    frame, outside = sys._getframe(1), None
    while frame:
        path = frame.f_code.co_filename
        if path.startswith(_GRAPHUQ) and path not in _GO_BETWEENS:
            return f"{path.removeprefix(_GRAPHUQ)}:{frame.f_lineno}"
        if outside is None and not path.startswith(_SUPPORT):
            outside = f"{Path(path).name}:{frame.f_lineno}"
        frame = frame.f_back
    return outside


def count(kind, name):
    for counts in _open:
        getattr(counts, kind)[name, call_site()] += 1
