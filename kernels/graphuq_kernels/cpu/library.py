"""Loads the native library for the widest instruction set at hand, and mirrors csrc/graphuq.h."""

import ctypes
import functools
import os
import struct
from collections.abc import Callable
from ctypes import c_char_p, c_double, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch  # first, so that the library binds to torch's OpenMP runtime and shares its threads

from .. import is_forked

_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


class Call(ctypes.Structure):
    _fields_ = ("threads", c_int32), ("wide", c_int32)


def _struct(*runs: tuple[str, str]) -> Callable[..., bytes]:
    """Packs the fields as C lays them out, in a quarter of the time that a `ctypes.Structure` takes."""
    return struct.Struct("".join(code * len(names.split()) for code, names in runs) + "0q").pack


_POINTERS, _DOUBLES, _LONGS, _INTS = "Pdqi"
Csr = _struct((_POINTERS, "offsets columns weights visits"), (_LONGS, "rows tiles"))
Array = _struct((_POINTERS, "data"), (_LONGS, "rows samples width row_stride sample_stride"))
Mask = _struct(
    (_POINTERS, "sample_drops"),
    (_DOUBLES, "drop temperature"),
    (_LONGS, "seed stream first_sample blocks first_block block_step first_source first_target"),
    (_INTS, "share keep_loops antithetic rescale transposed"),
)
Attention = _struct(
    (_LONGS, "sources heads depth"),
    (_DOUBLES, "slope"),
    (_POINTERS, "x source_score target_score out peak total"),
)
DynamicAttention = _struct(
    (_LONGS, "sources heads depth"),
    (_DOUBLES, "slope"),
    (_POINTERS, "source target att out peak total"),
)
Loss = _struct(
    (_LONGS, "nodes classes"),
    (_POINTERS, "log_evidence labels prior teacher"),
    (_DOUBLES, "risk_weight prior_weight teacher_weight"),
    (_INTS, "target_gradients"),
)

_CSR = _ARRAY = _MASK = _ATTENTION = _LOSS = c_char_p  # a packed struct
_DATA = c_void_p
_SIGNATURES: dict[str, list[Any]] = {
    "group_edges": [_DATA, _DATA, c_int64, c_int64, _DATA, _DATA],
    "tile_edges": [_CSR, _DATA, c_int64, c_int64, _DATA, _DATA],
    "edge_mask": [_DATA, _DATA, c_int64, _MASK, _DATA],
    "draw_sum": [_DATA, _DATA, c_int64, _MASK, _DATA],
    "dropout": [_ARRAY, _MASK, _ARRAY, _DATA],
    "dropout_linear": [_ARRAY, _MASK, c_int32, _DATA, _DATA, c_int64, _DATA],
    "dropout_linear_gradient": [_ARRAY, _MASK, c_int32, _DATA, _DATA, c_int64, _DATA],
    "aggregate": [_CSR, _ARRAY, c_int32, _MASK, _DATA],
    "relaxed_backward": [_CSR, _ARRAY, _ARRAY, _MASK, _DATA, _DATA],
    "weight_gradient": [_CSR, _ARRAY, _ARRAY, _MASK, _DATA],
    "aggregate_mean": [_CSR, _ARRAY, _MASK, _DATA, _DATA],
    "aggregate_max": [_CSR, _ARRAY, _MASK, _DATA, _DATA],
    "max_backward": [_CSR, _ARRAY, _ARRAY, _ARRAY, _MASK, _DATA],
    "attend": [_CSR, _ATTENTION, _MASK],
    "attend_backward": [_CSR, _CSR, _ATTENTION, _MASK, _DATA, _DATA, _DATA, _DATA],
    "attend_dynamic": [_CSR, _ATTENTION, _MASK, _MASK],
    "attend_dynamic_backward": [_CSR, _CSR, _ATTENTION, _MASK, _MASK, *[_DATA] * 4],
    "accumulate_uncertainty": [_ARRAY, c_int32, _DATA],
    "dirichlet_loss": [_LOSS, _DATA, _DATA],
    "kumaraswamy": [_DATA, c_int32, c_double, _MASK, c_int64, _DATA, _DATA],
    "checksum": [_DATA, c_int64, c_int64, _DATA],
}


@functools.cache
def _open(instruction_set: str) -> ctypes.CDLL:
    path = Path(__file__).with_name(f"libgraphuq_{instruction_set}.so")
    try:
        return ctypes.CDLL(str(path))
    except OSError as error:
        raise ImportError(
            f"graphuq's native library did not load ({error}), and there is no slower path to fall back on. "
            "Install graphuq again with pip, which builds it; that needs a C++17 compiler with OpenMP."
        ) from None


def instruction_sets() -> list[str]:
    """Those that this machine can run, narrowest first."""
    return list(_INSTRUCTION_SETS[: _open("baseline").graphuq_widest_instruction_set() + 1])


def use(instruction_set: str) -> None:
    global _current
    if instruction_set not in instruction_sets():
        raise ValueError(f"this machine runs {', '.join(instruction_sets())}, not {instruction_set!r}")
    for name, signature in _SIGNATURES.items():
        _kernels[name] = getattr(_open(instruction_set), f"graphuq_{name}")
        _kernels[name].argtypes = [Call, *signature]
    _current = instruction_set


def current() -> str:
    return _current


def _threads() -> int:
    return 1 if is_forked() else torch.get_num_threads()


def run(kernel: str, dtype: torch.dtype, *arguments: Any) -> None:
    if _kernels[kernel](_call(_threads(), dtype.itemsize == 8), *arguments):
        raise MemoryError(f"graphuq's {kernel} kernel ran out of memory")


def on_each_thread(body: Callable[[], None]) -> None:
    """Calls `body`, which must not raise, once on each of torch's threads and at the same time."""
    _open(_current).graphuq_on_each_thread(_threads(), ctypes.CFUNCTYPE(None)(body))


_call = functools.cache(Call)
_kernels: dict[str, Any] = {}
_current = ""
use(os.environ.get("GRAPHUQ_INSTRUCTION_SET") or instruction_sets()[-1])
