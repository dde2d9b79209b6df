"""The back ends as fixtures. Choose among them by test id: `-k avx2`, `-k triton`, `-k "not triton"`.

Triton runs on the GPU if there is one, and otherwise in its interpreter. With GRAPHUQ_EMULATE=1 its compiled
code runs in the emulator instead. In either, one case takes up to seconds, so they get a few cases that each
mix several options. With GRAPHUQ_LARGE_TESTS=1 they also get the sweeps, which vary one option at a time.
"""

import pytest

pytest.register_assert_rewrite(f"{__package__}.backends", f"{__package__}.rounding")

from .backends import HAS_GPU, INSTRUCTION_SETS, LARGE_TESTS, Backend  # noqa: E402

FAST = (*INSTRUCTION_SETS, "triton")
COMPILED = FAST if HAS_GPU else INSTRUCTION_SETS
# A quick run meets the interpreter through `any_backend` alone.
HELD = (*INSTRUCTION_SETS, pytest.param("triton", marks=() if HAS_GPU else pytest.mark.slow))


def _available(backend):
    if backend.name == "triton":
        pytest.importorskip("triton")
    if backend.name in INSTRUCTION_SETS and backend.name not in backend.library.instruction_sets():
        pytest.skip(f"this machine cannot run {backend.name}")
    return backend


@pytest.fixture(params=HELD)
def backend(request):
    """Each fast back end, to be held to the reference."""
    return _available(Backend(request.param))


@pytest.fixture(params=("reference", *FAST))
def any_backend(request):
    """The reference too, for answers that are known without it."""
    return _available(Backend(request.param))


@pytest.fixture(params=HELD if LARGE_TESTS else COMPILED)
def swept(request):
    """For sweeps."""
    return _available(Backend(request.param))


@pytest.fixture(params=COMPILED)
def compiled(request):
    """For inputs too large for Triton's interpreter and for the emulator."""
    return _available(Backend(request.param))


@pytest.fixture
def threaded(compiled):
    """Demands the same bits at 1, 2 and 3 threads; on a GPU, from three launches."""
    return Backend(compiled.name, thread_counts=(1, 2, 3))
