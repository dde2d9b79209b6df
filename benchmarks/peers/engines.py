"""The sparse products that tuned torch can run on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from .matrix import Matrix, csr_tensor

Product = Callable[[Tensor, Tensor, Tensor | None, Tensor], Tensor]  # of offsets, columns, values and x


def by_csr(offsets: Tensor, columns: Tensor, values: Tensor | None, x: Tensor) -> Tensor:
    """MKL or cuSPARSE. `matrix @ x` would zero the result first."""
    assert values is not None
    out = x.new_empty(len(offsets) - 1, x.shape[1])
    return torch.addmm(out, csr_tensor(offsets, columns, values, len(x)), x, beta=0, out=out)


def by_bags(offsets: Tensor, columns: Tensor, values: Tensor | None, x: Tensor) -> Tensor:
    # Given a table that asks for gradients, it would also list each entry's bag.
    return embedding_bag(
        columns, x.detach(), offsets, mode="sum", per_sample_weights=values, include_last_offset=True
    )


def by_torch_sparse(offsets: Tensor, columns: Tensor, values: Tensor | None, x: Tensor) -> Tensor:
    from torch_sparse import SparseTensor  # type: ignore

    shape = len(offsets) - 1, len(x)
    matrix = SparseTensor(None, offsets, columns, values, shape, is_sorted=True, trust_data=True)
    return matrix @ x.detach()


def by_torch_scatter(offsets: Tensor, columns: Tensor, values: Tensor | None, x: Tensor) -> Tensor:
    from torch_scatter import segment_sum_csr  # type: ignore

    assert values is not None
    return segment_sum_csr(x.index_select(0, columns).mul_(values.unsqueeze(1)), offsets)


# `torch.compile` refuses sparse tensors, but can call an operator that hides them.
by_hidden_csr = torch.library.custom_op("peers::csr_product", by_csr, mutates_args=())
by_hidden_csr.register_fake(lambda offsets, _, __, x: x.new_empty(offsets.shape[0] - 1, x.shape[1]))


@dataclass(frozen=True)
class Engine:
    product: Product = by_csr
    # cuSPARSE reads half the bytes of int64, which MKL would convert on every call.
    index: torch.dtype = torch.int32
    # Dropped entries are removed, not multiplied by 0, where that spares this many columns per entry.
    compacts_from: float | None = None
    compile_options: dict[str, Any] | None = None  # None is eager
    library: Callable[..., Matrix] | None = None  # another library's matrix, in place of all of the above

    def finish(self, function: Callable[..., Any], dynamic: bool = False) -> Callable[..., Any]:
        """The function as this peer runs it."""
        if self.compile_options is None:
            return function
        return torch.compile(function, fullgraph=True, dynamic=dynamic, options=self.compile_options)


CSR, BAGS = Engine(by_csr), Engine(by_bags)
