"""More edges than memory holds: sorted and rid of repeats on the disk, a range of nodes at a time."""

import contextlib
import math
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..core.scratch import scratch_tensor
from ..core.storage import naming
from ..graph import Graph
from .stored_graph import graph_from_parts

KEYS_AT_ONCE = 1 << 24
_MOST_BUCKETS = 256  # files that are open at once


def keys_of(major: np.ndarray, minor: np.ndarray) -> np.ndarray:
    """Each pair of nodes as one number."""
    return major.astype(np.int64) << 32 | minor.astype(np.int64, copy=False)


def reversed_keys(keys: np.ndarray) -> np.ndarray:
    return keys << 32 | keys >> 32


class Buckets(contextlib.ExitStack):
    """Nameless files in a folder, each for the keys of a range of major nodes."""

    def __init__(self, nodes: int, expected: int, folder: Path):
        super().__init__()
        count = min(max(math.ceil(expected / KEYS_AT_ONCE), 1), _MOST_BUCKETS)
        self.nodes, self.folder, self._ends = nodes, folder, (np.arange(1, count) * nodes // count) << 32
        self.enter_context(naming(folder))  # a buffered write may fail at any later step, closing included
        self._files = [self.enter_context(tempfile.TemporaryFile(dir=folder)) for _ in range(count)]  # noqa: SIM115

    def add(self, keys: np.ndarray) -> None:
        keys = np.sort(keys)
        for file, part in zip(self._files, np.split(keys, keys.searchsorted(self._ends)), strict=True):
            file.write(part.data)

    def sizes(self) -> np.ndarray:
        return np.array([file.tell() // 8 for file in self._files])

    def settle(self) -> int:
        """Sorts each bucket and drops its repeats. Returns the number of keys."""
        for index, keys in enumerate(self.contents()):
            keys.sort()
            self.replace(index, keys[np.diff(keys, prepend=-1) != 0])
        return int(self.sizes().sum())

    def contents(self) -> Iterator[np.ndarray]:
        for file, size in zip(self._files, self.sizes(), strict=True):
            file.seek(0)
            file.readinto((keys := np.empty(size, np.int64)).data)
            yield keys

    def replace(self, index: int, keys: np.ndarray) -> None:
        self._files[index].seek(0)
        self._files[index].truncate(self._files[index].write(keys.data))

    def grouped(self) -> tuple[Tensor, Tensor]:
        """The offsets by major node, and the minor nodes, mapped."""
        columns = scratch_tensor((self.settle(),), torch.int32, self.folder)
        offsets, done = scratch_tensor((self.nodes + 1,), torch.int64, self.folder), 0
        for keys in self.contents():
            if len(keys):
                counts = np.bincount((keys >> 32) - (first := int(keys[0] >> 32)))
                offsets[first + 1 : first + 1 + len(counts)] = torch.from_numpy(counts)
                columns.numpy()[done : (done := done + len(keys))] = keys  # keeps the low half
        return offsets.cumsum_(0), columns


def mapped_graph(
    blocks: Iterable[np.ndarray], nodes: int, expected: int, directed: bool, folder: Path
) -> Graph:
    """From keys of a source and a target, as `load` would have it: sorted, without self-loops or repeats."""
    size = expected * (1 if directed else 2)
    with Buckets(nodes, size, folder) as outgoing, Buckets(nodes, size * directed, folder) as incoming:
        for keys in blocks:
            keys = keys[keys != reversed_keys(keys)]
            outgoing.add(keys)
            (incoming if directed else outgoing).add(reversed_keys(keys))
        sides = {"incoming": incoming, "outgoing": outgoing} if directed else {"incoming": outgoing}
        tensors: dict[str, Tensor] = {}
        for side, buckets in sides.items():
            tensors[f"{side}_offsets"], tensors[f"{side}_columns"] = buckets.grouped()
    return graph_from_parts({"nodes": nodes, "edges": len(tensors["incoming_columns"]), "loops": 0}, tensors)
