"""Where a graph's edges are, and the groupings of them that kernels walk, each built when first asked for.

Everything here has static shapes, so `torch.compile` can trace a graph's first use as well.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import torch
from torch import Tensor

from graphuq_kernels.spec import PIECE_EDGES

from ..core.dispatch import is_traced, is_transformed, kernels_for, operator
from ..core.torch_private import is_faking, is_listened_to, outside_transforms
from .locality import visiting_order
from .tiling import count_tiles, tile_edges

Form = TypeVar("Form")

_USES_BEFORE_ORDERING = 2  # finding an order costs about two passes, which a graph used once would not regain


@operator(
    "group_edges(Tensor rows, Tensor values, SymInt num_rows) -> (Tensor, Tensor)",
    fake=lambda rows, values, num_rows: (
        rows.new_empty(num_rows + 1, dtype=torch.int64),
        values.new_empty(values.shape),
    ),
)
def group_edges(rows: Tensor, values: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    return kernels_for(rows).group_edges(rows.contiguous(), values.contiguous(), num_rows)


def edge_numbers(count: int, device: torch.device) -> Tensor:
    """0 to count − 1, in half the memory where they fit it."""
    return torch.arange(count, dtype=torch.int32 if count < 2**31 else torch.int64, device=device)


def lasting() -> contextlib.AbstractContextManager[Any]:
    """Tensors that we keep must not be inference tensors, which a later backward pass could not save."""
    if torch.compiler.is_exporting():
        raise NotImplementedError(
            "torch.export cannot trace the checks of an edge_index: give the module a Graph to hold"
        )
    if not torch.compiler.is_compiling() and torch.is_inference_mode_enabled():
        return torch.inference_mode(False)
    return contextlib.nullcontext()


class Cached:
    """Forms outlive the call that built them, so none may be a tracer's or a transform's own tensor."""

    _is_transformed = False  # made under a transform, perhaps of its tensors, and ending with it

    def __init__(self) -> None:
        self._forms: dict[Hashable, Any] = {}
        if is_transformed():
            self._is_transformed = True

    def cached(self, key: Hashable, build: Callable[[], Form]) -> Form:
        if key in self._forms:
            return self._forms[key]
        if torch.compiler.is_exporting() or (not torch.compiler.is_compiling() and is_faking()):
            return build()
        if is_transformed() and not self._is_transformed:
            with outside_transforms():
                return self.cached(key, build)
        if torch.compiler.is_compiling() and not torch.is_grad_enabled():
            key = ("not for training", key)  # compiled code cannot leave inference mode, nor ask about it
        if key not in self._forms:
            with lasting():
                self._forms[key] = build()
        return self._forms[key]


class Pattern(Cached):
    """int32 `source` and `target` in the caller's order. It may be rectangular."""

    _uses = 0

    def __init__(self, source: Tensor, target: Tensor, num_sources: int, num_targets: int, num_loops: int):
        super().__init__()
        self._ends, self.num_edges, self.device = (source, target), source.shape[0], source.device
        self.num_sources, self.num_targets, self.num_loops = num_sources, num_targets, num_loops

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "source" in state:  # pickled by 0.1, whose cached forms differ
            Pattern.__init__(self, **{name: value for name, value in state.items() if name != "_forms"})
        else:
            vars(self).update(state)

    @property
    def source(self) -> Tensor:
        return self._ends[0]

    @property
    def target(self) -> Tensor:
        return self._ends[1]

    def grouped(self, transposed: bool) -> tuple[Tensor, Tensor]:
        """CSR offsets and columns. Rows are targets, or sources if `transposed`."""

        def build() -> tuple[Tensor, Tensor]:
            own, other = self._group(transposed), self._forms.get(("grouped", not transposed))
            # An undirected graph whose edges are sorted is its own transpose, and is kept once.
            is_same = other and not torch.compiler.is_compiling() and all(map(torch.equal, own, other))
            return other if other and is_same else own

        return self.cached(("grouped", transposed), build)

    @property
    def num_tiles(self) -> int:
        suits = self.num_sources == self.num_targets and self.device.type == "cpu"
        return count_tiles(self.num_sources, self.num_edges) if suits else 1

    def walked(self, transposed: bool) -> tuple[Tensor, Tensor]:
        """`grouped` for a kernel that gathers: in tiles, if it has them."""

        def build() -> tuple[Tensor, Tensor]:
            if transposed and self.is_own_transpose():
                return self.walked(False)
            offsets, columns = self.grouped(transposed)
            return tile_edges(offsets, columns, columns, self.num_tiles)

        return self.cached(("tiled", transposed), build) if self.num_tiles > 1 else self.grouped(transposed)

    def has_hubs(self, transposed: bool) -> bool:
        """False only if it is known that no row is a hub. That spares a GPU a launch, for one wait here."""
        if self.device.type == "cpu" or (is_traced() and ("hubs", transposed) not in self._forms):
            return True
        return self.cached(
            ("hubs", transposed),
            lambda: (
                self.num_edges > PIECE_EDGES and int(self.grouped(transposed)[0].diff().max()) > PIECE_EDGES
            ),
        )

    def is_own_transpose(self) -> bool:
        return self.grouped(False)[1] is self.grouped(True)[1]

    def visits(self) -> Tensor | None:
        """The order in which a CPU kernel had best visit the rows, either way. Ask once for each use."""
        if "visits" in self._forms or is_traced() or is_listened_to():  # a listener would hear its draws
            return self._forms.get("visits")
        self._uses += 1
        if self._uses <= _USES_BEFORE_ORDERING:
            return None
        suits = self.device.type == "cpu" and self.num_sources == self.num_targets and self.num_tiles == 1
        return self.cached("visits", lambda: visiting_order(*self.grouped(False)) if suits else None)

    def order(self, transposed: bool) -> Tensor:
        """Each CSR entry's place in the caller's order. Only weighted edges need it."""
        return self.cached(
            ("order", transposed),
            lambda: self._by_row(edge_numbers(self.num_edges, self.device), transposed)[1],
        )

    def is_in_order(self, transposed: bool) -> bool:
        """True only if it is known that `walked` has the edges in the caller's order."""
        if is_traced() or is_listened_to() or self.device.type != "cpu" or self.num_tiles > 1:
            return False
        return self.cached(
            ("in order", transposed),
            lambda: torch.equal(self.order(transposed), edge_numbers(self.num_edges, self.device)),
        )

    def walked_order(self, transposed: bool) -> Tensor:
        """`order` for the entries of `walked`."""
        if self.num_tiles == 1:
            return self.order(transposed)
        return self.cached(
            ("tiled order", transposed),
            lambda: tile_edges(*self.grouped(transposed), self.order(transposed), self.num_tiles)[1],
        )

    def to(self, device: torch.device) -> Pattern:
        ends = self.source.to(device), self.target.to(device)
        return Pattern(*ends, self.num_sources, self.num_targets, self.num_loops)

    def looped(self) -> Pattern:
        """The other edges, then a loop for each node that is both a source and a target."""
        return _Looped(self)

    def without_loops(self, values: Tensor) -> Tensor:
        """The entries of a per-edge tensor that belong to no self-loop."""
        if self.num_loops == 0:
            return values
        kept = torch.nonzero_static(self.source != self.target, size=len(values) - self.num_loops)
        return values.index_select(0, kept[:, 0])

    def loops(self) -> Tensor:
        """The places of the self-loops."""
        return torch.nonzero_static(self.source == self.target, size=self.num_loops)[:, 0]

    def _group(self, transposed: bool) -> tuple[Tensor, Tensor]:
        return self._by_row(self.target if transposed else self.source, transposed)

    def _by_row(self, values: Tensor, transposed: bool) -> tuple[Tensor, Tensor]:
        if transposed:
            return group_edges(self.source, values, self.num_sources)
        return group_edges(self.target, values, self.num_targets)


class _Looped(Pattern):
    """It keeps no edge list of its own: kernels need only the groupings."""

    def __init__(self, base: Pattern):
        self._forms = base.cached("looped", dict)  # were the base to hold this object, they would be a cycle
        self.base, self.device, self._is_transformed = base, base.device, base._is_transformed
        self.num_sources, self.num_targets = base.num_sources, base.num_targets
        self.num_loops = min(base.num_sources, base.num_targets)
        self.num_edges = base.num_edges - base.num_loops + self.num_loops

    @property
    def source(self) -> Tensor:
        return torch.cat([self.base.without_loops(self.base.source), self._nodes()])

    @property
    def target(self) -> Tensor:
        return torch.cat([self.base.without_loops(self.base.target), self._nodes()])

    def loops(self) -> Tensor:
        return torch.arange(self.num_edges - self.num_loops, self.num_edges, device=self.device)

    def visits(self) -> Tensor | None:
        visits = self.base.visits()
        return visits if visits is None or self.num_tiles == 1 else None  # the loops may tip it into tiles

    def _nodes(self) -> Tensor:
        return torch.arange(self.num_loops, dtype=torch.int32, device=self.device)

    def _group(self, transposed: bool) -> tuple[Tensor, Tensor]:
        """Ends each of the base's rows with its loop, which streams where a new sort would scatter."""
        if self.base.num_loops:
            return super()._group(transposed)
        if transposed and self.base.is_own_transpose():
            return self.grouped(False)
        offsets, columns = self.base.grouped(transposed)
        offsets = offsets + torch.arange(len(offsets), device=self.device).clamp(max=self.num_loops)
        loops = offsets[1 : self.num_loops + 1] - 1
        others = torch.ones(self.num_edges, dtype=torch.bool, device=self.device).index_fill_(0, loops, False)
        looped = columns.new_empty(self.num_edges).masked_scatter_(others, columns)
        return offsets, looped.index_put_((loops,), self._nodes())
