"""The hardware and the versions that results came from."""

import os
import platform
from importlib.metadata import PackageNotFoundError, version
from typing import Any

import cpuinfo  # type: ignore
import torch

import graphuq as gq
from graphuq_kernels.cpu import library

_PACKAGES = ("torch", "triton", "torch-geometric", "torch-sparse", "torch-scatter", "numpy", "scipy")


def describe(device: torch.device) -> dict[str, Any]:
    return {
        "device": device.type,
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "cpu": cpuinfo.get_cpu_info().get("brand_raw", platform.machine()),
        "instruction_set": library.current(),
        "threads": torch.get_num_threads(),
        "cores": os.cpu_count(),
        "memory_gb": round(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 1e9),
        "mkl": torch.backends.mkl.is_available(),
        "cuda": torch.version.cuda,
        "python": platform.python_version(),
        "graphuq": gq.__version__,
    } | {name: _version(name) for name in _PACKAGES}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
