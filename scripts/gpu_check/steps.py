"""What is run on a GPU, the most telling first. A new check is a row here."""

import importlib.util
import os
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).parents[2]
RESULTS_FILE = "benchmarks.json"
WITHOUT = {
    "xdist": "Triton compiles on one core",
    "pooch": "tests/reproducing is left out",
    "lightgbm": "the default recipe is left out",
}


@dataclass(frozen=True)
class Command:
    name: str
    arguments: Sequence[str]
    environment: Mapping[str, str] = field(default_factory=dict)
    modules: Sequence[str] = ()  # that it imports
    programs: Sequence[str] = ()  # that it looks for on the PATH
    optional: bool = False  # a machine that lacks those is not at fault
    share: float = 1.0  # of the time that its step has left
    warms_up: bool = False  # the next command covers what this one has no time for

    @property
    def is_pytest(self) -> bool:
        return "pytest" in self.modules


@dataclass(frozen=True)
class Step:
    name: str
    stage: str  # `--only` takes this too, for all of the stage's steps
    log: str
    commands: Sequence[Command]
    native: bool = False  # needs the C++ libraries
    later: bool = False  # left out of a run with no options


@dataclass(frozen=True)
class Wave:
    """Steps that run side by side. One that times anything has a wave to itself."""

    most_seconds: float  # where another wave follows; it keeps a hang from taking the whole run
    steps: Sequence[Step]


# Every kernel in each of its forms, for a fifth of the specialisations that all the kernels' tests compile.
_EACH_KERNEL = "(mixed or thread_counts or (cases and not random))"
_ONE_THREAD = {"OMP_NUM_THREADS": "1", "TORCHINDUCTOR_COMPILE_THREADS": "1"}
_CAPTURE_TESTS = "tests/training/test_capture.py"
_BENCHMARKS_NEED = ("pytest_benchmark", "torch_geometric", "numba", "scipy")


def _python(name: str, *arguments: str) -> Command:
    return Command(name, (sys.executable, *arguments))


def _pytest(name: str, modules: Sequence[str], *arguments: str) -> Command:
    command = _python(name, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", *arguments)
    return replace(command, modules=("pytest", *modules))


def _spread(command: Command, most_workers: int) -> Command:
    """Most of a test's time is Triton compiling on one core. The workers share its cache."""
    workers = min(len(os.sched_getaffinity(0)), most_workers)
    if workers == 1 or not importlib.util.find_spec("xdist"):
        return command
    in_order = f"--numprocesses={workers}", "--maxschedchunk=1"  # so that a later run can go on from a place
    return replace(command, arguments=(*command.arguments, *in_order), environment=_ONE_THREAD)


def _sanitized(tool: str, tests: Command) -> Command:
    # It gives up on a process that is slow to reach CUDA, as one is that imports torch on a busy machine.
    options = "--tool", tool, "--error-exitcode", "99", "--report-api-errors", "no", "--launch-timeout", "120"
    # Without torch's cache each tensor is an allocation of its own, so that an overrun shows.
    environment = _ONE_THREAD | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    program = "compute-sanitizer"
    arguments = program, *options, *tests.arguments
    return Command(tool, arguments, environment, tests.modules, (program,), optional=True)


def model_test_files() -> list[str]:
    """Those with a test that takes the `device` fixture, itself or through another."""
    left_out = ["kernels", "emulated"] + ([] if importlib.util.find_spec("pooch") else ["reproducing"])
    paths = sorted(path.relative_to(ROOT) for path in ROOT.glob("tests/**/test_*.py"))
    return [
        str(path)
        for path in paths
        if path.parts[1] not in left_out
        and str(path) != _CAPTURE_TESTS
        and re.search(r"^def [^)]*[( ]device[,)]", (ROOT / path).read_text(encoding="utf-8"), re.MULTILINE)
    ]


def build_step() -> Step:
    """CMake compiles only what is missing or stale. Without it, libraries that load will do.

    It is called directly, since setup.py needs a newer setuptools than a machine may have.
    """

    def cmake(name: str, *arguments: str) -> Command:
        return Command(name, ("cmake", *arguments), programs=("cmake",), optional=True)

    only = f"-DGRAPHUQ_ONLY={os.environ.get('GRAPHUQ_INSTRUCTION_SET') or 'widest'}"
    package = f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={ROOT / 'kernels/graphuq_kernels/cpu'}"
    commands = (
        cmake("configure", "-S", ".", "-B", "build/cmake", only, package),
        cmake("build", "--build", "build/cmake", "--parallel", str(len(os.sched_getaffinity(0)))),
        _python("library", "-c", "from graphuq_kernels.cpu import library; print(library.current())"),
    )
    return Step("build", "build", "build", commands)


def waves(results: Path, cases: str, rehearse: bool) -> list[Wave]:
    def on_gpu(real: str, rehearsed: str) -> str:
        return rehearsed if rehearse else real

    def spread(command: Command, most_workers: int = 16) -> Command:
        return _spread(command, 2 if rehearse else most_workers)

    def kernel_tests(name: str, words: str, rehearsed: str) -> Command:
        files = "tests/kernels", "--ignore=tests/kernels/test_triton_compile.py"  # which needs no GPU
        words = f"triton and {on_gpu(words, rehearsed)}"
        return _pytest(name, ("hypothesis", "triton"), *files, "-k", words)

    def model_tests(name: str, files: Sequence[str], rehearsed: str) -> Command:
        words = on_gpu("cuda", rehearsed) + ("" if importlib.util.find_spec("lightgbm") else " and not auto")
        return _pytest(name, ("hypothesis", "numba"), *files, "-k", words)

    def benchmark(name: str, suite: str, words: str, *options: str) -> Command:
        chosen = "benchmarks", f"--device={on_gpu('cuda', 'cpu')}", f"--suite={suite}", "-k", words
        return _pytest(name, _BENCHMARKS_NEED, *chosen, *options)

    def checks(name: str, most_workers: int, suite: str, words: str, *options: str) -> Command:
        """Checking the results on many cores compiles what a timed run needs."""
        command = spread(benchmark(name, suite, words, "--benchmark-disable", *options), most_workers)
        return replace(command, modules=(*command.modules, "xdist"), optional=True, warms_up=True)

    def timed(name: str, suite: str, words: str, seconds: str) -> list[Command]:
        """The profiler has a process of its own, so that it can neither slow nor lose a wall time."""
        file = f"--results={results / RESULTS_FILE}"
        wall = benchmark(name, suite, words, file, f"--seconds={on_gpu(seconds, '0')}")
        busy = benchmark("kernel-time", suite, words, file, "--kernel-time")
        return [wall] if rehearse else [replace(wall, share=0.65), busy]

    info = replace(_python("info", "-m", "graphuq", "info"), modules=("typer", "rich"), optional=True)
    each_kernel = kernel_tests("kernel-cases", _EACH_KERNEL, "(mixed_losses or grouping and test_cases)")
    sanitized = kernel_tests("sanitized", "(mixed or test_cases)", "mixed_losses")
    sweeps = kernel_tests("sweeps", f"not {_EACH_KERNEL}", "grouping and random")
    capture = model_tests("capture", [_CAPTURE_TESTS], "cpu")
    models = model_tests("model-tests", model_test_files(), "cpu and keep_the_dtype")
    warm_up = checks("warm-up", 5, "headline", "")
    headline = timed("headline", "headline", "", "0.3")

    suite = on_gpu("full", "smoke")
    # Several of the largest graphs at once might not fit.
    smaller = replace(checks("checks", 16, suite, cases, "--leave-out=generated-1"), share=0.35)
    benchmarks = smaller, *timed("benchmarks", suite, cases, "0.1")

    return [
        Wave(150, [Step("kernel-cases", "kernels", "kernels", [spread(each_kernel)])]),
        Wave(
            100,
            [
                Step("info", "build", "build", [info], native=True),
                Step("capture", "models", "models", [spread(capture, 6)], native=True),
                Step("warm-up", "headline", "benchmarks", [warm_up], native=True),
            ],
        ),
        Wave(270, [Step("headline", "headline", "benchmarks", headline, native=True)]),
        Wave(
            200,
            [
                Step("memcheck", "sanitizer", "memcheck", [_sanitized("memcheck", sanitized)]),
                Step("racecheck", "sanitizer", "racecheck", [_sanitized("racecheck", sanitized)]),
                Step("model-tests", "models", "models", [spread(models)], native=True),
            ],
        ),
        Wave(200, [Step("sweeps", "kernels", "kernels", [spread(sweeps)], later=True)]),
        Wave(540, [Step("benchmarks", "benchmarks", "benchmarks", benchmarks, native=True, later=True)]),
    ]
