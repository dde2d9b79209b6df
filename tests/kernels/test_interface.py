"""Every back end has the reference's kernels, under the same signatures."""

import inspect

from graphuq_kernels import reference
from graphuq_kernels.spec import KERNELS


def test_the_list_is_the_references():
    assert sorted(KERNELS) == [name for name, _ in inspect.getmembers(reference, inspect.isfunction)]


def test_signatures(backend):
    for kernel in KERNELS:
        ours, theirs = (inspect.signature(getattr(module, kernel)) for module in (backend.module, reference))
        assert list(ours.parameters) == list(theirs.parameters), kernel
