"""graphuq's own kernels on the pretend device. Each back end refuses the other's tensors."""

import functools
import importlib
import sys

from graphuq_kernels import cpu, gpu
from graphuq_kernels.spec import KERNELS

from ..emulator.driver import DRIVER
from . import memory, streams
from .counts import count

_launch = importlib.import_module("graphuq_kernels.gpu.launch").launch


def _on_host_only(name, kernel):
    @functools.wraps(kernel)
    def checked(*arguments):
        if memory.on_device(arguments):
            raise RuntimeError(f"the C++ kernel {name} was given a CUDA tensor")
        with memory.unobserved():
            return kernel(*arguments)

    return checked


def _accept(name, arguments):
    if not all(map(memory.on_device, memory.tensors_in(arguments))):
        raise ValueError(f"{name}: Pointer argument cannot be accessed from Triton (cpu tensor?)")
    count("launches", name)


def _emulate(name, stream, run, arguments):
    if stream != streams.now.stream.cuda_stream:
        raise RuntimeError(f"{name} was launched on a stream other than the current one")
    _accept(name, arguments)
    with memory.unobserved():
        streams.submit(run, *arguments)


def _fill(kernel, results, arguments):
    for result, value in zip(memory.tensors_in(results), memory.tensors_in(kernel(*arguments)), strict=True):
        result.copy_(value)


class _Shortcut:
    """Launchers run, but what they launch does not. The C++ kernel of the same name fills their results."""

    def __init__(self):
        self._launched = False  # by the innermost launcher under way

    def launch(self, function, programs, beside, *arguments, **options):
        if programs:
            _accept(function.__name__, arguments)
            self._launched = True

    def around(self, launcher, kernel):
        @functools.wraps(launcher)
        def launch_and_fill(*arguments):
            outer, self._launched = self._launched, False
            results = launcher(*arguments)
            launched, self._launched = self._launched, outer
            if launched:  # or else torch and other launchers did the work
                with memory.unobserved():
                    streams.submit(functools.partial(_fill, kernel), results, arguments)
            return results

        return launch_and_fill


def _under_every_name(function, stand_in):
    """The back end's modules import each other's functions by name."""
    modules = [module for name, module in sys.modules.items() if name.startswith(gpu.__name__)]
    return [
        (one, name, stand_in) for one in modules for name, value in vars(one).items() if value is function
    ]


def patches(emulate):
    yield from ((cpu, name, _on_host_only(name, getattr(cpu, name))) for name in KERNELS)
    yield DRIVER, "submit", _emulate
    yield DRIVER, "get_current_stream", lambda device=None: streams.now.stream.cuda_stream
    if not emulate:
        shortcut = _Shortcut()
        yield from _under_every_name(_launch, shortcut.launch)
        for name in KERNELS:
            launcher = getattr(gpu, name)
            yield from _under_every_name(launcher, shortcut.around(launcher, getattr(cpu, name)))
