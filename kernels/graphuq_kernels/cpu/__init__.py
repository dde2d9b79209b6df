"""The C++ back end: each function allocates its results and calls csrc's kernel of the same name.

The kernels take float32 or float64, so half types are widened here and the results narrowed. Only
`aggregate`, which waits for memory, reads bfloat16 as it is.
"""

from typing import Any

import torch
from torch import Tensor

from ..spec import Csr, LossWeights, Mask, Number, compute_dtype, count_blocks
from . import library


class _Holding(bytes):
    """A packed struct with the copies that it points to, which must live as long."""

    tensors: Any


def _holding(packed: bytes, tensors: Any) -> bytes:
    holder = _Holding(packed)
    holder.tensors = tensors
    return holder


def _data(tensor: Tensor | None) -> int:
    return 0 if tensor is None else tensor.data_ptr()


def _widened(x: Tensor) -> Tensor:
    return x.float() if x.element_size() < 4 else x


def _narrowed(result: Tensor, like: Tensor) -> Tensor:
    return result if result.dtype == like.dtype else result.to(like.dtype)


def _array(x: Tensor, widen: bool = True) -> bytes:
    own = _widened(x) if widen else x
    own = own if own.stride(2) == 1 else own.contiguous()
    packed = library.Array(own.data_ptr(), *own.shape, *own.stride()[:2])
    return packed if own is x else _holding(packed, own)


def _csr(csr: Csr) -> bytes:
    offsets, columns, weights, visits, _ = csr
    *tiles, bounds = offsets.shape
    pointers = offsets.data_ptr(), columns.data_ptr(), _data(weights), _data(visits)
    return library.Csr(*pointers, bounds - 1, tiles[0] if tiles else 1)


def _mask(mask: Mask | None) -> bytes | None:
    if mask is None:
        return None
    seed, drop, clock, temperature, stream, clock_step, *draws = mask
    if clock is not None:
        stream = (stream + int(clock) * clock_step) % 2**63
    drops = (drop.data_ptr(), 0.0) if isinstance(drop, Tensor) and drop.dim() else (0, _value(drop))
    return library.Mask(*drops, temperature, seed.item(), stream, *draws[:-4], *map(bool, draws[-4:]))


def _value(number: Number) -> float:
    return number.item() if isinstance(number, Tensor) else number


def group_edges(rows: Tensor, values: Tensor, num_rows: int) -> tuple[Tensor, Tensor]:
    offsets, grouped = rows.new_empty(num_rows + 1, dtype=torch.int64), torch.empty_like(values)
    results = _data(offsets), _data(grouped)
    library.run("group_edges", values.dtype, _data(rows), _data(values), len(rows), num_rows, *results)
    return offsets, grouped


def tile_edges(csr: Csr, values: Tensor, sources: int, tiles: int) -> tuple[Tensor, Tensor]:
    offsets, tiled = csr.offsets.new_empty((tiles, csr.rows + 1)), torch.empty_like(values)
    library.run(
        "tile_edges", values.dtype, _csr(csr), _data(values), sources, tiles, _data(offsets), _data(tiled)
    )
    return offsets, tiled


def edge_mask(source: Tensor, target: Tensor, mask: Mask) -> Tensor:
    kept = source.new_empty((len(source), mask.blocks), dtype=torch.bool)
    library.run("edge_mask", kept.dtype, _data(source), _data(target), len(source), _mask(mask), _data(kept))
    return kept


def draw_sum(source: Tensor, target: Tensor, mask: Mask) -> Tensor:
    total = source.new_empty((), dtype=torch.float64)
    library.run("draw_sum", total.dtype, _data(source), _data(target), len(source), _mask(mask), _data(total))
    return total


def dropout(x: Tensor, mask: Mask, active: Tensor | None) -> Tensor:
    out = x.new_empty(x.shape, dtype=compute_dtype(x.dtype))
    sign = None if active is None else _array(active)
    library.run("dropout", x.dtype, _array(x), _mask(mask), sign, out.data_ptr())
    return _narrowed(out, x)


def _dense_product(
    kernel: str,
    rows: tuple[int, ...],
    x: Tensor,
    other: Tensor,
    mask: Mask | None,
    activation: int,
    standard: Any,
) -> Tensor:
    other, outputs = _widened(other), other.shape[-1]
    out = other.new_empty((*rows, outputs))
    inputs = _array(x), _mask(mask), activation, _data(standard), other.data_ptr()
    library.run(kernel, x.dtype, *inputs, outputs, out.data_ptr())
    return _narrowed(out, x)


def dropout_linear(
    x: Tensor, weight: Tensor, mask: Mask | None, activation: int, standard: Tensor | None
) -> Tensor:
    return _dense_product("dropout_linear", x.shape[:2], x, weight, mask, activation, standard)


def dropout_linear_gradient(
    x: Tensor, grad: Tensor, mask: Mask | None, activation: int, standard: Tensor | None
) -> Tensor:
    return _dense_product("dropout_linear_gradient", x.shape[2:], x, grad, mask, activation, standard)


def aggregate(csr: Csr, x: Tensor, mask: Mask | None) -> Tensor:
    dtype, (_, samples, width) = x.dtype, x.shape
    out = x.new_empty(csr.rows, samples, width, dtype=compute_dtype(dtype))
    is_bfloat16 = dtype == torch.bfloat16
    inputs = _csr(csr), _array(x, not is_bfloat16), is_bfloat16, _mask(mask)
    library.run("aggregate", dtype, *inputs, out.data_ptr())
    return out if dtype.itemsize >= 4 else out.to(dtype)


def relaxed_backward(csr: Csr, grad: Tensor, x: Tensor, mask: Mask) -> tuple[Tensor, Tensor]:
    grad_x = x.new_empty(x.shape, dtype=compute_dtype(x.dtype))
    grad_drop = x.new_empty((), dtype=torch.float64)
    results = grad_x.data_ptr(), grad_drop.data_ptr()
    library.run("relaxed_backward", x.dtype, _csr(csr), _array(grad), _array(x), _mask(mask), *results)
    return _narrowed(grad_x, grad), grad_drop


def weight_gradient(csr: Csr, grad: Tensor, x: Tensor, mask: Mask | None) -> Tensor:
    out = x.new_empty(len(csr.columns), dtype=compute_dtype(x.dtype))
    library.run("weight_gradient", x.dtype, _csr(csr), _array(grad), _array(x), _mask(mask), out.data_ptr())
    return out


def aggregate_mean(csr: Csr, x: Tensor, mask: Mask | None) -> tuple[Tensor, Tensor]:
    out = x.new_empty((csr.rows, *x.shape[1:]), dtype=compute_dtype(x.dtype))
    counts = out.new_empty((*out.shape[:2], count_blocks(mask, x.shape[2])))
    library.run("aggregate_mean", x.dtype, _csr(csr), _array(x), _mask(mask), _data(out), _data(counts))
    return _narrowed(out, x), counts


def aggregate_max(csr: Csr, x: Tensor, mask: Mask | None, count_ties: bool) -> tuple[Tensor, Tensor]:
    out = x.new_empty((csr.rows, *x.shape[1:]), dtype=compute_dtype(x.dtype))
    ties = out.new_empty(out.shape if count_ties else 0)
    results = _data(out), _data(ties) if count_ties else None
    library.run("aggregate_max", x.dtype, _csr(csr), _array(x), _mask(mask), *results)
    return _narrowed(out, x), ties


def max_backward(csr: Csr, x: Tensor, out: Tensor, share: Tensor, mask: Mask | None) -> Tensor:
    grad_x = x.new_empty(x.shape, dtype=compute_dtype(x.dtype))
    library.run("max_backward", x.dtype, _csr(csr), *map(_array, (x, out, share)), _mask(mask), _data(grad_x))
    return _narrowed(grad_x, x)


def _attention(struct: Any, sizes: tuple[int, ...], slope: float, *tensors: Tensor) -> Any:
    widened = [_widened(tensor) for tensor in tensors]
    return _holding(struct(*sizes, slope, *map(_data, widened)), widened)


def attend(
    csr: Csr, x: Tensor, source_score: Tensor, target_score: Tensor, slope: float, mask: Mask | None
) -> tuple[Tensor, Tensor, Tensor]:
    out = target_score.new_empty((csr.rows, *x.shape[1:]))
    peak, total = torch.empty_like(target_score), torch.empty_like(target_score)
    attention = _attention(library.Attention, x.shape, slope, x, source_score, target_score, out, peak, total)
    library.run("attend", x.dtype, _csr(csr), attention, _mask(mask))
    return _narrowed(out, x), peak, total


def attend_backward(
    csr: Csr,
    transpose: Csr,
    x: Tensor,
    source_score: Tensor,
    target_score: Tensor,
    slope: float,
    mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, grad_x = _widened(grad), source_score.new_empty(x.shape)
    to_source, to_target = torch.empty_like(source_score), torch.empty_like(target_score)
    attention = _attention(library.Attention, x.shape, slope, x, source_score, target_score, out, peak, total)
    gradients = map(_data, (grad, grad_x, to_source, to_target))
    library.run("attend_backward", x.dtype, _csr(csr), _csr(transpose), attention, _mask(mask), *gradients)
    return _narrowed(grad_x, x), to_source, to_target


def attend_dynamic(
    csr: Csr,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    slope: float,
    mask: Mask | None,
    edge_mask: Mask | None,
) -> tuple[Tensor, Tensor, Tensor]:
    out, peak, total = att.new_empty(target.shape), *(att.new_empty(target.shape[:2]) for _ in range(2))
    attention = _attention(
        library.DynamicAttention, source.shape, slope, source, target, att, out, peak, total
    )
    library.run("attend_dynamic", att.dtype, _csr(csr), attention, _mask(mask), _mask(edge_mask))
    return _narrowed(out, source), peak, total


def attend_dynamic_backward(
    csr: Csr,
    transpose: Csr,
    source: Tensor,
    target: Tensor,
    att: Tensor,
    slope: float,
    mask: Mask | None,
    edge_mask: Mask | None,
    out: Tensor,
    peak: Tensor,
    total: Tensor,
    grad: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    grad, (to_source, to_target, to_att) = (
        _widened(grad),
        (att.new_empty(x.shape) for x in (source, target, att)),
    )
    attention = _attention(
        library.DynamicAttention, source.shape, slope, source, target, att, out, peak, total
    )
    inputs = _csr(csr), _csr(transpose), attention, _mask(mask), _mask(edge_mask)
    library.run(
        "attend_dynamic_backward", att.dtype, *inputs, *map(_data, (grad, to_source, to_target, to_att))
    )
    return _narrowed(to_source, source), _narrowed(to_target, target), to_att


def accumulate_uncertainty(sums: Tensor, scores: Tensor, softmax: bool) -> None:
    library.run("accumulate_uncertainty", scores.dtype, _array(scores), softmax, sums.data_ptr())


def dirichlet_loss(
    log_evidence: Tensor,
    labels: Tensor | None,
    prior: Tensor | None,
    teacher: Tensor | None,
    weights: LossWeights,
    target_gradients: bool,
) -> tuple[Tensor, Tensor]:
    nodes, classes = log_evidence.shape
    loss = log_evidence.new_empty(nodes)
    gradients = log_evidence.new_empty((3 if target_gradients else 1, nodes, classes))
    tensors = map(_data, (log_evidence, labels, prior, teacher))
    inputs = library.Loss(nodes, classes, *tensors, *map(_value, weights), target_gradients)
    library.run("dirichlet_loss", log_evidence.dtype, inputs, loss.data_ptr(), gradients.data_ptr())
    return loss, gradients


def kumaraswamy(
    log_shapes: Tensor, quantity: int, prior: float, mask: Mask | None, samples: int
) -> tuple[Tensor, Tensor]:
    results = log_shapes.new_empty(samples, dtype=torch.float64), log_shapes.new_empty((samples, 2))
    inputs = _data(log_shapes), quantity, prior, _mask(mask), samples
    library.run("kumaraswamy", log_shapes.dtype, *inputs, *map(_data, results))
    return results


def checksum(words: Tensor, first: int = 0) -> Tensor:
    total = words.new_empty((), dtype=torch.int64)
    library.run("checksum", words.dtype, _data(words), len(words), first, _data(total))
    return total
