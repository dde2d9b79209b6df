"""How kernels are declared and started."""

from typing import Any

import torch
import triton
from torch import Tensor
from triton.runtime import JITFunction

# Declares a kernel. Arguments with these names change from call to call, so they are annotated
# `tl.int64` and kept from being specialised. Neither works inside a tuple: they travel on their own.
kernel = triton.jit(
    do_not_specialize=(
        "stream",
        "salt",
        "edge_stream",
        "edge_salt",
        "num_rows",
        "num_cuts",
        "num_edges",
        "first_word",
    )
)

# A sum over lanes leaves a copy in each. Were the compiler to fuse, each lane's own product would enter its
# copy unrounded, and the last bit would depend on which copy is stored.
COMPILER_FUSES = False


def launch(function: Any, programs: int, beside: Tensor, *arguments: Any, warps: int = 1) -> None:
    """Runs a kernel on the device of `beside`. The grid is flat, as its other axes end at 65,535."""
    if not programs:
        return
    with torch.cuda.device_of(beside):
        if not isinstance(function, JITFunction):  # the interpreter's
            function[(programs,)](*arguments)
            return
        # Triton's own launch spends most of its time on options and globals that never change here. So it
        # runs once for each specialisation, which is still Triton's to work out.
        driver = triton.runtime.driver.active
        device = driver.get_current_device()
        binaries, *_, bind = function.device_caches[device]
        specialisation = warps, *bind(*arguments)[1]
        if (binary := binaries.get(specialisation)) is not None:
            binary[programs, 1, 1](*arguments, stream=driver.get_current_stream(device))
            return
        # Left to itself, ptxas spills a few registers to reach a round number of them.
        registers = min(255, 2048 // warps)
        binaries[specialisation] = function[(programs,)](
            *arguments, num_warps=warps, maxnreg=registers, enable_fp_fusion=COMPILER_FUSES
        )


def ceil_div(count: int, size: int) -> int:
    return -(-count // size)  # triton.cdiv costs microseconds on the host


def ceil_power_of_2(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()
