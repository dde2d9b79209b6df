"""The hardware, the versions and the commit that results came from."""

import os
import platform
import subprocess
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

import cpuinfo  # type: ignore
import torch

import graphuq as gq
from graphuq_kernels.cpu import library

_PACKAGES = ("torch", "triton", "torch-geometric", "torch-sparse", "torch-scatter", "dgl", "numpy", "scipy")
_PUBLISHED = ("benchmarks/results", "docs/benchmarks*")  # publishing a run does not change what ran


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
        **checkout(Path(__file__).parents[1]),
    } | {name: _version(name) for name in _PACKAGES}


def checkout(root: Path) -> dict[str, Any]:
    """The commit, and whether any file differs from it. Both are None outside a git checkout."""

    def git(*arguments: str) -> str:
        command = "git", "--no-optional-locks", f"--git-dir={root / '.git'}", *arguments
        return subprocess.check_output(command, cwd=root, text=True, stderr=subprocess.DEVNULL).strip()

    try:
        changes = git("status", "--porcelain", "--", ".", *(f":!{path}" for path in _PUBLISHED))
        return {"commit": git("rev-parse", "HEAD"), "dirty": bool(changes)}
    except (OSError, subprocess.CalledProcessError):
        return {"commit": None, "dirty": None}


def _version(package: str) -> str | None:
    try:
        return version(package)
    except PackageNotFoundError:
        return None
