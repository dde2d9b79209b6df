"""One way to call a kernel on any back end: CPU tensors in, CPU tensors out."""

import functools
import importlib
import os
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from graphuq_kernels.spec import KERNELS

INSTRUCTION_SETS = ("baseline", "avx2", "avx512")
HAS_GPU = torch.cuda.is_available()
LARGE_TESTS = os.environ.get("GRAPHUQ_LARGE_TESTS") == "1"


def _moved(tensor, device):
    """`tensor.to(device)`, but with the same strides and alignment."""
    storage = tensor.as_strided([tensor.untyped_storage().nbytes() // tensor.itemsize], [1], 0)
    return storage.to(device).as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


@dataclass(frozen=True)
class Backend:
    """Has a method per kernel. With several thread counts, it calls at each and demands the same bits."""

    name: str
    thread_counts: tuple[int, ...] = (1,)

    @property
    def module(self):
        package = {"reference": "reference", "triton": "gpu"}.get(self.name, "cpu")
        return importlib.import_module(f"graphuq_kernels.{package}")

    @property
    def library(self):
        return importlib.import_module("graphuq_kernels.cpu.library")

    @property
    def device(self):
        return "cuda" if self.name == "triton" and HAS_GPU else "cpu"

    @property
    def interpreted(self):
        """Or emulated, which is as slow, since each new case is compiled twice."""
        return self.name == "triton" and not HAS_GPU

    def __getattr__(self, kernel):
        if kernel not in KERNELS:
            raise AttributeError(kernel)
        return functools.partial(self._call, getattr(self.module, kernel))

    def accumulate_uncertainty(self, sums, scores, softmax):
        """Returns the new sums, and leaves `sums` as it was."""

        def on_a_copy(sums, scores):
            sums = sums.clone()
            self.module.accumulate_uncertainty(sums, scores, softmax)
            return sums

        return self._call(on_a_copy, sums, scores)

    def _call(self, kernel, *arguments):
        arguments = tree_map_only(torch.Tensor, lambda tensor: _moved(tensor, self.device), arguments)
        first, *others = (self._call_at(threads, kernel, arguments) for threads in self.thread_counts)
        for other in others:
            for one, another in zip(tree_leaves(first), tree_leaves(other), strict=True):
                assert torch.equal(one, another), "the bits depend on the thread count"
        return first

    def _call_at(self, threads, kernel, arguments):
        with ExitStack() as restore:
            restore.enter_context(np.errstate(all="ignore"))  # the interpreter warns where a GPU does not
            restore.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(threads)
            # This mode fills torch.empty with NaN or the largest integer, so what is left unwritten shows.
            restore.callback(torch.use_deterministic_algorithms, False)
            torch.use_deterministic_algorithms(True, warn_only=True)
            if self.name in INSTRUCTION_SETS:
                restore.callback(self.library.use, self.library.current())
                self.library.use(self.name)
            results = kernel(*arguments)
        for result in tree_leaves(results):
            assert result.device.type == self.device
            assert result.is_contiguous()
        return tree_map_only(torch.Tensor, torch.Tensor.cpu, results)
