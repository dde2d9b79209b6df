"""Loads the native library for the widest instruction set at hand, and mirrors csrc/graphuq.h."""

import ctypes
import functools
import os
from collections.abc import Callable
from ctypes import POINTER, c_double, c_int32, c_int64, c_void_p
from pathlib import Path
from typing import Any

import torch  # first, so that the library binds to torch's OpenMP runtime and shares its threads

from .. import is_forked

_INSTRUCTION_SETS = ("baseline", "avx2", "avx512")


def _struct(name: str, *runs: tuple[Any, str]) -> Any:
    fields = [(field, ctype) for ctype, names in runs for field in names.split()]
    return type(name, (ctypes.Structure,), {"_fields_": fields})


Call = _struct("Call", (c_int32, "threads wide"))
Csr = _struct("Csr", (c_void_p, "offsets columns weights visits"), (c_int64, "rows"))
Array = _struct("Array", (c_void_p, "data"), (c_int64, "rows samples width row_stride sample_stride"))
Mask = _struct(
    "Mask",
    (c_void_p, "sample_drops"),
    (c_double, "drop temperature"),
    (c_int64, "seed stream first_sample blocks first_block block_step first_source first_target"),
    (c_int32, "share keep_loops antithetic rescale transposed"),
)
Attention = _struct(
    "Attention",
    (c_int64, "heads depth"),
    (c_double, "slope"),
    (c_void_p, "x source_score target_score out peak total"),
)
DynamicAttention = _struct(
    "DynamicAttention",
    (c_int64, "sources heads depth"),
    (c_double, "slope"),
    (c_void_p, "source target att out peak total"),
)
Loss = _struct(
    "Loss",
    (c_int64, "nodes classes"),
    (c_void_p, "log_evidence labels prior teacher"),
    (c_double, "risk_weight prior_weight teacher_weight"),
    (c_int32, "target_gradients"),
)

_CSR, _ARRAY, _MASK, _DATA = POINTER(Csr), POINTER(Array), POINTER(Mask), c_void_p
_SIGNATURES: dict[str, list[Any]] = {
    "group_edges": [_DATA, _DATA, c_int64, c_int64, _DATA, _DATA],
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
    "attend": [_CSR, POINTER(Attention), _MASK],
    "attend_backward": [_CSR, _CSR, POINTER(Attention), _MASK, _DATA, _DATA, _DATA, _DATA],
    "attend_dynamic": [_CSR, POINTER(DynamicAttention), _MASK, _MASK],
    "attend_dynamic_backward": [_CSR, _CSR, POINTER(DynamicAttention), _MASK, _MASK, *[_DATA] * 4],
    "accumulate_uncertainty": [_ARRAY, c_int32, _DATA],
    "dirichlet_loss": [POINTER(Loss), _DATA, _DATA],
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
    if _kernels[kernel](Call(_threads(), dtype.itemsize == 8), *arguments):
        raise MemoryError(f"graphuq's {kernel} kernel ran out of memory")


def on_each_thread(body: Callable[[], None]) -> None:
    """Calls `body`, which must not raise, once on each of torch's threads and at the same time."""
    _open(_current).graphuq_on_each_thread(_threads(), ctypes.CFUNCTYPE(None)(body))


_kernels: dict[str, Any] = {}
_current = ""
use(os.environ.get("GRAPHUQ_INSTRUCTION_SET") or instruction_sets()[-1])
