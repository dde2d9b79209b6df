"""A pattern as operators take it, for the kernels in which edge weights play no part."""

from typing import Any

from graphuq_kernels.spec import Csr

from ..graph.pattern import Pattern

# Four tensors and three hints. The transpose is there only if a backward pass may follow.
PATTERN_SCHEMA = (
    "Tensor offsets, Tensor columns, Tensor? t_offsets, Tensor? t_columns, "
    "Tensor? visits, bool hubs, bool t_hubs"
)


def flatten_pattern(pattern: Pattern, goes_back: bool) -> tuple[Any, ...]:
    edges = *pattern.walked(False), *(pattern.walked(True) if goes_back else (None, None))
    return *edges, pattern.visits(), pattern.has_hubs(False), not goes_back or pattern.has_hubs(True)


def unflatten_csr(transposed: bool, *flat: Any) -> Csr:
    """From arguments that start with a flat pattern."""
    return Csr(flat[2 * transposed], flat[2 * transposed + 1], None, flat[4], flat[5 + transposed])
