"""What was built from a caller's tensor, kept for as long as the tensor lives and holds the same values.

A checksum is taken on every use. torch's count of in-place changes would cost nothing, but it misses those
made through NumPy or `.data`, and inference tensors have none. Threads need no lock: an entry is replaced
whole, and whoever reads one checks it.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ..core.dispatch import kernels_for, operator
from ..core.torch_private import is_listened_to
from ..graph.adjacency import Adjacency
from ..graph.pattern import lasting

_BUILT = WeakIdKeyDictionary()


def remembered(owner: Tensor, parts: list[Tensor], context: Any, build: Callable[[], Adjacency]) -> Adjacency:
    """`build` reads only `parts` and `context`, and its result must not hold `owner`, or neither would go."""
    checksum = _checksum_operator if is_listened_to() else _checksum
    stamp = context, [(part.shape, part.dtype, part.device, int(checksum(part))) for part in parts]
    known_stamp, adjacency = _BUILT.get(owner, (None, None))
    if stamp != known_stamp:
        with lasting():
            adjacency = build()
        _BUILT[owner] = stamp, adjacency
    return adjacency


def _checksum(tensor: Tensor) -> Tensor:
    tensor = tensor if tensor.element_size() >= 4 else tensor.float()
    words = tensor.contiguous().view(-1)
    return kernels_for(tensor).checksum(words.view(torch.int32) if len(words) else words.int())


_checksum_operator = operator(  # so that a recording sees the edges being read
    "tensor_checksum(Tensor tensor) -> Tensor", fake=lambda tensor: tensor.new_empty((), dtype=torch.int64)
)(_checksum)
