"""One case of every Triton kernel against its reference, in the emulator.

tests/kernels has many more, which `make test-emulated` runs in the same way. In all of them each launch runs
in both lane orders, and fails unless the bits are the same.
"""

from collections import defaultdict
from functools import partial

import pytest
import torch

from graphuq_kernels.gpu import launch, uncertainty
from graphuq_kernels.spec import PIECE_EDGES

from ..kernels import (
    test_aggregate,
    test_attend,
    test_attend_dynamic,
    test_dirichlet,
    test_draws,
    test_dropout,
    test_hashing,
    test_rates,
    test_reduce,
)
from ..kernels.backends import Backend
from ..kernels.triton_builds import declared_kernels
from .emulator import KernelFault
from .emulator.driver import DRIVER

pytestmark = pytest.mark.quick

TRITON = Backend("triton")
WITH_A_HUB = (3, PIECE_EDGES + 9, 0)
CHECKS = [
    partial(test_aggregate.check, degrees=WITH_A_HUB, width=20, blocks=2, temperature=0.67),
    partial(test_attend.check, degrees=WITH_A_HUB),
    partial(test_attend_dynamic.check, degrees=WITH_A_HUB, edge_drop=0.3),
    partial(test_reduce.check, degrees=WITH_A_HUB, width=5, blocks=2),
    partial(test_dirichlet.check_sums, softmax=False),
    test_dirichlet.check_loss,
    test_draws.check,
    test_dropout.check,
    partial(test_hashing.test_cases, count=5003),
    partial(test_rates.test_cases, quantity=test_rates.DRAWN_LOGIT, dtype=torch.float32),
]


def test_every_declared_kernel_matches_its_reference(monkeypatch):
    emulated, submit = set(), DRIVER.submit
    monkeypatch.setattr(DRIVER, "submit", lambda name, *rest: (submit(name, *rest), emulated.add(name)))
    for check in CHECKS:
        check(TRITON)
    assert emulated == set(declared_kernels()), "a new kernel needs a line in CHECKS"


def test_fused_multiply_adds_make_the_measures_depend_on_lane_order(monkeypatch):
    kernel = uncertainty._accumulate_uncertainty
    monkeypatch.setattr(launch, "COMPILER_FUSES", True)
    monkeypatch.setattr(kernel, "device_caches", defaultdict(kernel.create_binder))
    with pytest.raises(KernelFault, match="bits depend on lane order"):
        test_dirichlet.check_sums(TRITON, softmax=False)
