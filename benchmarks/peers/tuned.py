"""The best that plain torch allows: cached CSR forms, sparse features and no per-edge features."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .engines import Engine
from .formulas import concrete
from .matrix import Matrix, csr_tensor, offsets_of


def _nonzero(values: Tensor) -> Tensor:
    if values.is_cuda:
        return values.nonzero()[:, 0]
    return torch.from_numpy(np.flatnonzero(values.bool().numpy()))  # torch's takes ten times as long


class Csr:
    """A cached pattern that takes new values on each product."""

    def __init__(self, rows: Tensor, columns: Tensor, num_rows: int, engine: Engine):
        """The entries come sorted by row."""
        self.offsets, self.columns = offsets_of(rows, num_rows).to(engine.index), columns.to(engine.index)
        self.engine = engine

    def times(self, values: Tensor | None, x: Tensor, drop: float = 0.0) -> Tensor:
        """A share `drop` of the values is 0."""
        offsets, columns = self.offsets, self.columns
        least = self.engine.compacts_from
        if least is not None and values is not None and drop * x.shape[1] > least:
            kept = _nonzero(values)
            offsets = torch.searchsorted(kept, offsets).to(offsets.dtype)
            columns, values = columns.index_select(0, kept), values.index_select(0, kept)
        return self.engine.product(offsets, columns, values, x)


class Cached(Matrix):
    """A sparse matrix, with its transpose if there is to be a backward pass."""

    def __init__(
        self,
        rows: Tensor,
        columns: Tensor,
        values: Tensor,
        shape: Sequence[int],
        engine: Engine,
        backward: bool,
    ):
        self.csr, self.values = Csr(rows, columns, shape[0], engine), values
        if backward:
            columns, order = columns.sort(stable=True)
            self.transpose, self.order = Csr(columns, rows[order], shape[1], engine), order.int()
            self.transposed_values = values.detach()[order]

    def transposed_times(self, values: Tensor, x: Tensor, drop: float = 0.0) -> Tensor:
        return self.transpose.times(values.index_select(0, self.order), x, drop)

    def dropped(self, x: Tensor, drop: float = 0.0) -> Tensor:
        if drop == 0:
            return _Product.apply(self, x)
        return _DroppedProduct.apply(self, kept(self.values.shape, drop, x.device).mul_(self.values), x, drop)

    def learnt(self, values: Tensor, x: Tensor) -> Tensor:
        return _LearntProduct.apply(self, values, x)

    def relaxed(self, x: Tensor, keep_logit: Tensor, temperature: float) -> Tensor:
        return _RelaxedProduct.apply(self, x.contiguous(), keep_logit, temperature)


def _matrix(
    rows: Tensor, columns: Tensor, values: Tensor, shape: Sequence[int], engine: Engine, backward: bool = True
) -> Matrix:
    if engine.library:
        return engine.library(rows, columns, values, shape, backward)
    return Cached(rows, columns, values, shape, engine, backward)


def adjacency(
    edge_index: Tensor, weight: Tensor, num_nodes: int, engine: Engine, backward: bool = True
) -> Matrix:
    """The edges come sorted by target."""
    return _matrix(edge_index[1], edge_index[0], weight, (num_nodes, num_nodes), engine, backward)


def sparse_features(x: Tensor, engine: Engine, drop: float) -> Matrix:
    """Rescaled for that much dropout."""
    entries = x.to_sparse_coo()
    nodes, features = entries.indices()
    return _matrix(nodes, features, entries.values() / (1 - drop), x.shape, engine)


class _Product(torch.autograd.Function):
    """torch's own backward pass would transpose the matrix each time."""

    @staticmethod
    def forward(ctx: Any, matrix: Cached, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        return matrix.csr.times(matrix.values, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor]:
        return None, ctx.matrix.transpose.times(ctx.matrix.transposed_values, grad.contiguous())


class _DroppedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Cached, values: Tensor, x: Tensor, drop: float) -> Tensor:
        ctx.matrix, ctx.drop = matrix, drop
        ctx.save_for_backward(values)
        return matrix.csr.times(values, x, drop)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor, None]:
        return None, None, ctx.matrix.transposed_times(*ctx.saved_tensors, grad.contiguous(), ctx.drop), None


class _RelaxedProduct(torch.autograd.Function):
    """The rate's gradient takes one more sparse product, which is cheaper than a gradient per edge."""

    @staticmethod
    def forward(ctx: Any, matrix: Cached, x: Tensor, keep_logit: Tensor, temperature: float) -> Tensor:
        gate = concrete(matrix.values.shape, keep_logit, temperature)
        values = gate * matrix.values
        ctx.matrix, ctx.temperature = matrix, temperature
        ctx.save_for_backward(x, gate, values)
        return matrix.csr.times(values, x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor, None]:
        x, gate, values = ctx.saved_tensors
        grad = grad.contiguous()
        tangent = ctx.matrix.csr.times(torch.addcmul(values, values, gate, value=-1), x)
        grad_logit = tangent.flatten().dot(grad.flatten()) / ctx.temperature
        return None, ctx.matrix.transposed_times(values, grad), grad_logit, None


def _entry_dots(offsets: Tensor, columns: Tensor, grad: Tensor, x: Tensor) -> Tensor:
    """grad[row] · x[column] for each entry."""
    pattern = csr_tensor(offsets, columns, x.new_zeros(len(columns)), len(x))
    return torch.sparse.sampled_addmm(pattern, grad, x.t(), beta=0).values()


_hidden_entry_dots = torch.library.custom_op("peers::entry_dots", _entry_dots, mutates_args=())
_hidden_entry_dots.register_fake(lambda _, columns, grad, x: x.new_empty(columns.shape))


class _LearntProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Cached, values: Tensor, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        ctx.save_for_backward(values, x)
        return matrix.csr.times(values.detach(), x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[None, Tensor, Tensor]:
        (values, x), csr, grad = ctx.saved_tensors, ctx.matrix.csr, grad.contiguous()
        to_values = _hidden_entry_dots(csr.offsets, csr.columns, grad, x)
        return None, to_values, ctx.matrix.transposed_times(values, grad)


def kept(shape: Sequence[int], drop: float, device: torch.device) -> Tensor:
    """A mask of ones and zeros. `bernoulli_` is slower."""
    return torch.rand(shape, device=device).ge_(drop)


def dropout(x: Tensor, drop: float) -> Tensor:
    if drop == 0 or x.is_cuda:  # one fused kernel there
        return torch.nn.functional.dropout(x, drop)
    return x * kept(x.shape, drop, x.device).div_(1 - drop)


class Attention:
    """Only scalars are stored per edge and head. The heads are the diagonal blocks of one matrix."""

    def __init__(self, edge_index: Tensor, num_nodes: int, heads: int, engine: Engine):
        """The edges come sorted by target, and every node has one."""
        self.source, self.target = edge_index
        self.offsets = offsets_of(self.target, num_nodes)
        shifts = num_nodes * torch.arange(heads, device=edge_index.device)
        blocks = (edge_index.unsqueeze(1) + shifts.unsqueeze(1)).flatten(1)
        self.matrix = adjacency(blocks, torch.ones_like(blocks[0]), heads * num_nodes, engine)

    def __call__(self, x: Tensor, source_score: Tensor, target_score: Tensor, drop: float) -> Tensor:
        raw = source_score.index_select(0, self.source) + target_score.index_select(0, self.target)
        score = torch.nn.functional.leaky_relu_(raw, 0.2)
        peak = torch.segment_reduce(score.detach(), "max", offsets=self.offsets, unsafe=True)
        weight = (score - peak.index_select(0, self.target)).exp_()
        total = torch.zeros_like(peak).scatter_add_(0, self.target.unsqueeze(1).expand_as(weight), weight)
        if drop > 0:
            weight = weight * kept(weight.shape, drop, x.device)
        out = self.matrix.learnt(weight.t().flatten(), x.transpose(0, 1).flatten(0, 1))
        return out.unflatten(0, (x.shape[1], -1)).transpose(0, 1) / (total * (1 - drop)).unsqueeze(2)


class Gcn(torch.nn.Module):
    """Dropout and a convolution, twice, on sparse features."""

    def __init__(self, features: Matrix, graph: Matrix, layers: list[dict[str, Tensor]], drop: float):
        """`layers` holds each layer's first `lin.weight`, and its `bias` if it has one."""
        super().__init__()
        self.features, self.graph, self.drop = features, graph, drop
        self.weights = torch.nn.ParameterList(layer["lin.weight"].t().contiguous() for layer in layers)
        self.biases = torch.nn.ParameterList(layer["bias"].clone() for layer in layers if "bias" in layer)

    def forward(self) -> Tensor:
        drop = self.drop if self.training else 0.0
        first = self.weights[0] if self.training else self.weights[0] * (1 - self.drop)
        hidden = self._convolve(0, self.features.dropped(first, drop))
        return self._convolve(1, dropout(hidden.relu(), drop) @ self.weights[1])

    def sample(self, count: int) -> Tensor:
        """[N, count, K]. The samples lie side by side, and so share their passes over the edges."""
        first, second = self.weights
        messages = torch.stack([self.features.dropped(first, self.drop) for _ in range(count)], 1)
        return self._convolve(1, dropout(self._convolve(0, messages).relu_(), self.drop) @ second)

    def _convolve(self, depth: int, messages: Tensor) -> Tensor:
        out = self.graph.dropped(messages.flatten(1))
        out = out.view_as(messages) if messages.dim() > 2 else out
        return out + self.biases[depth] if len(self.biases) else out
