"""A pattern with weights, and the looped and normalised forms derived from it when first asked for."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import torch
from torch import Tensor

from graphuq_kernels.spec import Csr

from ..core.checks import check_values
from .csr import rows_of
from .pattern import Cached, Form, Pattern


class Adjacency(Cached):
    """A pattern with weights. Where they need gradients, nothing that depends on them is cached."""

    def __init__(self, pattern: Pattern, weight: Tensor | None = None, learnt: bool = False):
        super().__init__()
        self.pattern, self._weight = pattern, weight
        self.learnt = learnt or (weight is not None and weight.requires_grad)
        self.dtype = torch.float32 if weight is None else weight.dtype

    @property
    def device(self) -> torch.device:
        return self.pattern.device

    @property
    def is_weighted(self) -> bool:
        return self._weight is not None

    def weight(self, dtype: torch.dtype) -> Tensor | None:
        """The weights in the caller's edge order; None means ones."""
        return None if self._weight is None else self._weight.to(self.device, dtype)

    def to(self, device: torch.device) -> Adjacency:
        # A learnt weight stays the caller's tensor, or the copy would miss the optimiser's steps.
        weight = self._weight if self.learnt or self._weight is None else self._weight.to(device)
        return Adjacency(self.pattern.to(device), weight, self.learnt)

    def _twin(self) -> Adjacency:
        """Without the cache, for a cached form to refer to: a cycle would keep a dropped graph in memory."""
        return Adjacency(self.pattern, self._weight, self.learnt)

    def weighted_form(self, key: Hashable, build: Callable[[], Form]) -> Form:
        return build() if self.learnt else self.cached(key, build)

    def csr(self, transposed: bool = False, dtype: torch.dtype = torch.float32) -> Csr:
        """Rows are targets, or sources if `transposed`."""
        return self.weighted_form(("csr", transposed, dtype), lambda: self._csr(transposed, dtype, False))

    def walked(self, transposed: bool, dtype: torch.dtype) -> Csr:
        """`csr` for a kernel that gathers: in tiles, if it has them."""

        def build() -> Csr:
            is_tiled = self.pattern.num_tiles > 1
            return self._csr(transposed, dtype, True) if is_tiled else self.csr(transposed, dtype)

        return self.weighted_form(("walked", transposed, dtype), build)

    def walk(self, transposed: bool, dtype: torch.dtype) -> Csr:
        """`walked` for a kernel that is about to run."""
        csr, visits = self.walked(transposed, dtype), self.pattern.visits()
        return csr if visits is None else csr._replace(visits=visits)

    def _csr(self, transposed: bool, dtype: torch.dtype, tiled: bool) -> Csr:
        pattern, weights = self.pattern, self._grouped_weight(transposed, dtype, tiled)
        edges = pattern.walked(transposed) if tiled else pattern.grouped(transposed)
        return Csr(*edges, weights, hubs=pattern.has_hubs(transposed))

    def _grouped_weight(self, transposed: bool, dtype: torch.dtype, tiled: bool = False) -> Tensor | None:
        weight, order = self.weight(dtype), self.pattern.walked_order if tiled else self.pattern.order
        if weight is not None and self.learnt and self.pattern.is_in_order(transposed):
            # Permuting a learnt one would cost every step, there and back. Backward reads it as it is now.
            return weight.clone(memory_format=torch.contiguous_format)
        return None if weight is None else weight.index_select(0, order(transposed))

    def degree(self) -> Tensor:
        """The weighted in-degree, float64 [N]."""
        offsets, weight = self.pattern.grouped(False)[0], self._grouped_weight(False, torch.float64)
        if weight is None or len(weight) == 0:
            return offsets.diff().double()
        return torch.segment_reduce(weight, "sum", offsets=offsets, unsafe=True)

    def loop_weight(self, dtype: torch.dtype) -> Tensor:
        """The diagonal, [N]."""

        def build() -> Tensor:
            loops, weight = self.pattern.loops(), self.weight(dtype)
            diagonal = torch.zeros(self.pattern.num_targets, dtype=dtype, device=self.device)
            values = diagonal.new_ones(len(loops)) if weight is None else weight.index_select(0, loops)
            return diagonal.index_add(0, self.pattern.target[loops], values)

        return self.weighted_form(("loop_weight", dtype), build)

    def check_no_negative_weight(self) -> None:
        def check() -> bool:
            weight, ends = self.weight(self.dtype), self.pattern
            if weight is not None:
                check_values(
                    weight >= 0,
                    "normalising needs edge weights of at least 0",
                    lambda e: f"edge {ends.source[e]} → {ends.target[e]} has weight {weight[e].item():g}",
                )
            return True

        self.weighted_form("no_negative_weight", check)

    def unweighted(self) -> Adjacency:
        return self.cached("unweighted", lambda: Adjacency(self.pattern)) if self.is_weighted else self

    def looped(self) -> Adjacency:
        return self.cached("looped", lambda: _Looped(self._twin()))

    def normalized(self, kind: str, self_loops: bool = True) -> Adjacency:
        self.check_no_negative_weight()
        base = self.looped() if self_loops else self
        return base.cached(("normalized", kind), lambda: _Normalized(base._twin(), kind))


class _Derived(Adjacency):
    """Weights worked out from another adjacency's on demand, at the precision asked for."""

    def __init__(self, pattern: Pattern, base: Adjacency):
        super().__init__(pattern)
        self.base, self.learnt, self.dtype = base, base.learnt, base.dtype


class _Looped(_Derived):
    """As PyG has it: each node's one loop has the last weight given for it, or else 1."""

    def __init__(self, base: Adjacency):
        super().__init__(base.pattern.looped(), base)

    @property
    def is_weighted(self) -> bool:
        return self.base.is_weighted

    def weight(self, dtype: torch.dtype) -> Tensor | None:
        weight, given = self.base.weight(dtype), self.base.pattern
        if weight is None:
            return None
        loops = given.loops()
        last = loops.new_full((given.num_targets,), -1)  # −1 picks the 1 appended below
        last = last.scatter_reduce(0, given.target[loops].long(), loops, "amax")
        return torch.cat([given.without_loops(weight), torch.cat([weight, weight.new_ones(1)])[last]])

    def to(self, device: torch.device) -> Adjacency:
        return self.base.to(device).looped()

    def _twin(self) -> Adjacency:
        return _Looped(self.base)


class _Normalized(_Derived):
    """w / √(d[source] · d[target]) or w / d[target]; 0 where a degree is 0."""

    def __init__(self, base: Adjacency, kind: str):
        super().__init__(base.pattern, base)
        self.kind = kind

    @property
    def is_weighted(self) -> bool:
        return True

    def weight(self, dtype: torch.dtype) -> Tensor:
        scale = self._scale(dtype)
        weight = self.base.weight(scale.dtype)
        factor = scale.index_select(0, self.pattern.target)
        if weight is not None:
            factor = factor * weight
        if self.kind == "sym":
            factor = factor * scale.index_select(0, self.pattern.source)
        return factor.to(dtype)

    def _grouped_weight(self, transposed: bool, dtype: torch.dtype, tiled: bool = False) -> Tensor | None:
        """Without weights to permute, the degrees give them in the CSR's own order."""
        if self.base.is_weighted:
            return super()._grouped_weight(transposed, dtype, tiled)
        if transposed and self.kind == "sym" and self.pattern.is_own_transpose():
            return (self.walked if tiled else self.csr)(False, dtype).weights
        scale, edges = self._scale(dtype), self.pattern.walked if tiled else self.pattern.grouped
        offsets, columns = edges(transposed)
        if transposed and self.kind == "row":
            return scale.index_select(0, columns).to(dtype)
        by_row = scale.repeat(self.pattern.num_tiles) if tiled else scale
        factor = by_row.index_select(0, rows_of(offsets, len(columns)))
        return (factor.mul_(scale.index_select(0, columns)) if self.kind == "sym" else factor).to(dtype)

    def loop_weight(self, dtype: torch.dtype) -> Tensor:
        def build() -> Tensor:
            scale = self._scale(dtype)
            factor = scale * self.base.loop_weight(scale.dtype)
            return (factor * scale if self.kind == "sym" else factor).to(dtype)

        return self.weighted_form(("loop_weight", dtype), build)

    def _scale(self, dtype: torch.dtype) -> Tensor:
        self.base.check_no_negative_weight()  # learnt weights move
        scale = inverse_power(self.base.degree(), 0.5 if self.kind == "sym" else 1.0)
        return scale.to(torch.promote_types(dtype, torch.float32))

    def to(self, device: torch.device) -> Adjacency:
        return self.base.to(device).normalized(self.kind, self_loops=False)

    def _twin(self) -> Adjacency:
        return _Normalized(self.base, self.kind)


def inverse_power(degree: Tensor, power: float) -> Tensor:
    """degree ** −power, and 0 where the degree is 0, or so small that the gradient would overflow."""
    connected = degree > torch.finfo(degree.dtype).tiny ** 0.4
    return torch.where(connected, degree, 1.0).pow(-power) * connected
