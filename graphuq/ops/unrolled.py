"""A stack of graph convolutions as bare kernel calls, forward and backward.

On a graph of Cora's size, modules, operators and autograd take twice as long as the kernels between them.
Nothing is checked here, so it is for the recipes, whose tests hold it to the layers.
"""

from collections.abc import Sequence
from typing import NamedTuple

from torch import Tensor

from graphuq_kernels.spec import IDENTITY, RELU, Mask, compute_dtype

from ..core.dispatch import kernels_for
from ..graph.adjacency import Adjacency
from .features import DenseFeatures, Features, SparseFeatures


class Convolution(NamedTuple):
    """adjacency · dropout(input) · rows + bias. Every input but the first passes a ReLU."""

    adjacency: Adjacency
    rows: Tensor  # the weight's transpose, contiguous
    bias: Tensor | None
    dropout: Mask | None = None
    edge_mask: Mask | None = None


def forward(
    x: Features, layers: Sequence[Convolution], samples: int, tape: list[Tensor] | None = None
) -> Tensor:
    """[N, samples, K]. A tape gets what `backward` needs."""
    first = layers[0]
    kernels, dtype = kernels_for(first.rows), compute_dtype(first.rows.dtype)
    if isinstance(x, SparseFeatures):
        rows = first.rows.unsqueeze(1).expand(-1, samples, -1)
        out = kernels.aggregate(x.entries.csr(False, dtype), rows, first.dropout)
    else:
        values, standard = _dense(x)
        out = kernels.dropout_linear(
            values.expand(-1, samples, -1), first.rows, first.dropout, IDENTITY, standard
        )
    for layer in layers:
        if layer is not first:
            if tape is not None:
                tape.append(out)
            out = kernels.dropout_linear(out, layer.rows, layer.dropout, RELU, None)
        out = kernels.aggregate(layer.adjacency.walk(False, dtype), out, layer.edge_mask)
        if layer.bias is not None:
            out += layer.bias
    return out


def backward(
    x: Features, layers: Sequence[Convolution], tape: list[Tensor], grad: Tensor
) -> list[tuple[Tensor, Tensor | None]]:
    """From the gradient to one sample's result [N, 1, K], those to each layer's `rows` and bias."""
    kernels, dtype, gradients = kernels_for(grad), compute_dtype(grad.dtype), []
    for layer in reversed(layers):
        to_bias = None if layer.bias is None else grad.sum((0, 1))
        grad = kernels.aggregate(layer.adjacency.walk(True, dtype), grad, _transposed(layer.edge_mask))
        if layer is not layers[0]:
            hidden = tape.pop()
            to_rows = kernels.dropout_linear_gradient(hidden, grad, layer.dropout, RELU, None)
            grad = kernels.dropout_linear(grad, layer.rows.t().contiguous(), None, IDENTITY, None)
            if layer.dropout is None:
                grad.masked_fill_(hidden <= 0, 0)
            else:
                grad = kernels.dropout(grad, layer.dropout, hidden)
            del hidden
        elif isinstance(x, SparseFeatures):
            to_rows = kernels.aggregate(x.entries.csr(True, dtype), grad, _transposed(layer.dropout))[:, 0]
        else:
            values, standard = _dense(x)
            to_rows = kernels.dropout_linear_gradient(values, grad, layer.dropout, IDENTITY, standard)
        gradients.append((to_rows, to_bias))
    return gradients[::-1]


def _dense(x: Tensor | DenseFeatures) -> tuple[Tensor, Tensor | None]:
    return (x.unsqueeze(1), None) if isinstance(x, Tensor) else (x.x.unsqueeze(1), x.standard)


def _transposed(mask: Mask | None) -> Mask | None:
    return None if mask is None else mask.transpose()
