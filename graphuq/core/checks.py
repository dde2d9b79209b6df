"""Argument checks that several modules share."""

import math
import numbers
from collections.abc import Callable, Collection
from typing import Any

import torch
from torch import Tensor

from .torch_private import assert_async, whole_batch

FLOAT_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def check_floats(name: str, value: Any, *axes: str) -> None:
    """`value` is a dense float tensor with the named axes."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} must be a torch.Tensor, not {type(value).__name__}")
    if value.dtype not in FLOAT_DTYPES:
        raise TypeError(f"{name} must be floating point, not {value.dtype}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} must be dense, not {value.layout}: use .to_dense()")
    if value.dim() != len(axes):
        raise ValueError(f"{name} must have shape [{', '.join(axes)}], not {list(value.shape)}")


def check_compressed(name: str, matrix: Tensor) -> None:
    """torch builds CSR tensors and their kin unchecked, and then indexes by their offsets itself."""
    if matrix.layout in (torch.sparse_csr, torch.sparse_bsr):
        offsets, indices, axis = matrix.crow_indices(), matrix.col_indices(), 0
    elif matrix.layout in (torch.sparse_csc, torch.sparse_bsc):
        offsets, indices, axis = matrix.ccol_indices(), matrix.row_indices(), 1
    else:
        return
    values = matrix.values()
    block = values.shape[1 + axis] if values.dim() == 3 else 1
    if (
        len(values) != len(indices)
        or offsets.shape != (matrix.shape[axis] // block + 1,)
        or offsets[0] != 0
        or offsets[-1] != len(indices)
        or (offsets.diff() < 0).any()
    ):
        raise ValueError(f"{name} is a malformed sparse tensor: its offsets do not match its entries")


def check_count(name: str, value: Any, least: int = 1, most: int | None = None) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, numbers.Integral, torch.SymInt)):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if most is not None and int(value) > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if value not in list(choices):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_probability(name: str, value: Any) -> None:
    if not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} must be a number, not {type(value).__name__}")
    if not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a probability in [0, 1], not {value}")


def check_finite_number(name: str, value: float) -> None:
    if not -math.inf < value < math.inf:
        raise ValueError(f"{name} must be finite, not {value}")


def check_device(name: torch.device | str) -> torch.device:
    """The device of that name, if graphuq can run on it here."""
    available = ["cpu"]
    if torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    check_choice("on this machine the device", str(name).replace("cpu:0", "cpu"), available)
    return torch.device(name)


def check_values(valid: Tensor, rule: str, describe: Callable[..., str]) -> None:
    """Raises unless all of `valid` is True; `describe` takes the index of the first entry that is not.

    Compiled code cannot branch on data, so there the check is an assertion that states only the rule.
    """
    if torch.compiler.is_compiling():
        assert_async(valid.all(), rule)
    elif (batch := whole_batch(valid)) is not None:  # nor can `vmap` read one item's values
        if not batch.all():
            raise ValueError(rule)
    elif not valid.all():
        first = torch.unravel_index(valid.flatten().byte().argmin(), valid.shape)
        raise ValueError(f"{rule}, but {describe(*(int(index) for index in first))}")
