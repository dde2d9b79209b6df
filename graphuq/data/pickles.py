"""Arrays, sparse matrices and plain containers from a pickle, without running any of it.

Allowing NumPy's and SciPy's own classes is not enough: their `__setstate__` trusts the file, and a forged
dtype or index crashes the process. So each is replaced by a stand-in that only records what it was given,
and the real object is built afterwards from checked parts.
"""

from __future__ import annotations

import io
import pickle
import pickletools
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
import scipy

from .source import checked_csr

_MAX_TUPLES = 100  # a sparse matrix takes about 15


class _StandIn:
    arguments: tuple[Any, ...] = ()
    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


class _Array(_StandIn): ...


class _BufferArray(_StandIn): ...


class _Dtype(_StandIn): ...


class _Bytes(_StandIn): ...


class _Csr(_StandIn): ...


# The names that Python 2 wrote, and those that Python 3 writes for the same objects.
_GLOBALS: dict[tuple[str, str], type] = {
    ("__builtin__", "list"): list,
    ("builtins", "list"): list,
    ("collections", "defaultdict"): defaultdict,
    ("_codecs", "encode"): _Bytes,
    ("numpy", "dtype"): _Dtype,
    ("numpy", "ndarray"): _Array,
    ("numpy.core.multiarray", "_reconstruct"): _Array,
    ("numpy._core.multiarray", "_reconstruct"): _Array,
    ("numpy.core.numeric", "_frombuffer"): _BufferArray,
    ("numpy._core.numeric", "_frombuffer"): _BufferArray,
    ("scipy.sparse.csr", "csr_matrix"): _Csr,
    ("scipy.sparse._csr", "csr_matrix"): _Csr,
    ("scipy.sparse._csr", "csr_array"): _Csr,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> type:
        if (module, name) not in _GLOBALS:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed in a data file")
        return _GLOBALS[module, name]


def load_plain(path: Path) -> Any:
    """The pickle's containers and numbers, with an inert stand-in for each array."""
    content = path.read_bytes()
    _check_opcodes(content)
    return _Unpickler(io.BytesIO(content), encoding="latin1").load()


def load_matrix(path: Path) -> scipy.sparse.csr_array:
    """A pickled CSR matrix or two-dimensional array, as float32 CSR."""
    pickled = load_plain(path)
    if isinstance(pickled, _Csr):
        values, columns, offsets = (_array(pickled.state.get(key)) for key in ("data", "indices", "indptr"))
        return checked_csr(values, columns, offsets, pickled.state.get("_shape", ()), "the matrix")
    array = _array(pickled)
    if array.ndim != 2 or array.size == 0:
        raise ValueError(f"it holds an array of shape {list(array.shape)} where a matrix belongs")
    return scipy.sparse.csr_array(array.astype(np.float32))


def _check_opcodes(content: bytes) -> None:
    """Refuse what harms the unpickler itself.

    It allocates its memo up to any index that a file names, and overflows the stack hashing nested tuples.
    """
    tuples, largest_index = 0, 0
    try:
        for opcode, argument, _ in pickletools.genops(content):
            tuples += opcode.name.startswith("TUPLE")
            if opcode.name.endswith("PUT"):
                largest_index = max(largest_index, argument or 0)
    except ValueError as error:
        raise ValueError(f"it is truncated or is not a pickle ({error})") from error
    if tuples > _MAX_TUPLES or largest_index > len(content):
        raise ValueError("it is not a pickle of one matrix or of lists of neighbours")


def _array(pickled: Any) -> np.ndarray:
    order: Literal["C", "F"]
    match pickled:
        case _Array(state=(_, shape, dtype, fortran, content)):
            order = "F" if fortran else "C"
        case _BufferArray(arguments=(content, dtype, shape, order)):
            pass
        case _:
            raise ValueError("it holds no array where one belongs")
    stored = _dtype(dtype)
    match content:
        case str(text) | _Bytes(arguments=(str(text), "latin1")):
            content = text.encode("latin1")
    return np.frombuffer(content, stored).reshape(shape, order=order).astype(stored.newbyteorder("="))


def _dtype(pickled: Any) -> np.dtype:
    match pickled:
        case _Dtype(arguments=(code, *_), state=(_, byte_order, *_)):
            if re.fullmatch("[<>|][biuf][1248]", byte_order + code):
                return np.dtype(byte_order + code)
    raise ValueError("it holds an array of something other than real numbers")
