"""The options, the results file, and the summary that takes the place of pytest-benchmark's tables."""

import gc
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytest
import torch

from graphuq.core.files import check_writable

from . import graphs, machine, tables
from .cases import SUITES
from .records import NAMES, Record, Results

_THIS_RUN = pytest.StashKey[dict[str, Record]]()


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    pluginmanager.set_blocked("logging")  # its handlers would have `torch.compile` trace every step
    add = parser.getgroup("graphuq benchmarks").addoption
    add("--suite", default="full", choices=list(SUITES), help="quick and smoke use generated graphs only")
    add("--device", default="cpu", choices=("cpu", "cuda"), help="where to run (default: cpu)")
    add("--threads", type=int, help="CPU threads for every contender (default: torch's)")
    add("--peers", type=lambda names: names.split(","), help="only these, comma-separated")
    add("--seconds", type=float, default=0.3, help="how long to time each contender; 0 is one round")
    add("--memory", type=float, default=20.0, help="GB that a peer may take on the CPU (default: 20)")
    add("--results", type=Path, help="a JSON file that gains each case as it ends, and keeps its others")
    add("--kernel-time", action="store_true", help="only add GPU kernel times to the cases in --results")


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("device") == "cuda" and not torch.cuda.is_available():
        raise pytest.UsageError(f"--device cuda needs a GPU, and torch {torch.__version__} sees none")
    can_add_kernel_time = config.getoption("device") == "cuda" and config.getoption("results")
    if config.getoption("kernel_time") and not can_add_kernel_time:
        raise pytest.UsageError("--kernel-time needs --device cuda, and the --results of a run without it")
    if (threads := config.getoption("threads")) is not None:
        if threads < 1:
            raise pytest.UsageError(f"--threads must be at least 1, not {threads}")
        torch.set_num_threads(threads)
    if unknown := set(config.getoption("peers") or ()) - NAMES.keys():
        raise pytest.UsageError(f"there is no peer {unknown.pop()!r}; the peers are {', '.join(NAMES)}")
    if results := config.getoption("results"):
        try:
            check_writable(results)
        except OSError as error:
            raise pytest.UsageError(str(error)) from None
    config.option.benchmark_quiet = True
    config.stash[_THIS_RUN] = {}
    for notice in (
        "Sparse CSR tensor support is in beta",
        "Sparse invariant checks",
        "`torch.jit.script",
    ):
        config.addinivalue_line("filterwarnings", f"ignore:{notice}")
    torch._dynamo.config.recompile_limit = 64
    # glibc recycles blocks up to the largest that it has freed, at most 32 MiB, and maps larger ones
    # anew. Starting at that ceiling makes a time independent of the cases that ran before.
    torch.empty(31 << 20, dtype=torch.uint8)


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if "case" in metafunc.fixturenames:
        suite, device = map(metafunc.config.getoption, ("suite", "device"))
        cases = [case.on_this_machine() for case in SUITES[suite] if device in case.devices]
        metafunc.parametrize("case", cases, ids=lambda case: case.name)


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Function]) -> None:
    """Whole processes come last, and only in the full suite on the CPU. Kernel time is a run of its own."""
    profiling = config.getoption("kernel_time")
    items[:] = [item for item in items if ("wall_times" in item.fixturenames) == profiling]
    processes = [item for item in items if "process" in item.fixturenames]
    items[:] = [item for item in items if item not in processes]
    if (config.getoption("suite"), config.getoption("device")) == ("full", "cpu"):
        items += processes


@pytest.hookimpl(trylast=True)  # after `fresh_start`, as what is frozen cannot be collected
def pytest_runtest_teardown(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    if (source := _source(item)) in graphs.HUGE and source != _source(nextitem):
        graphs.forget()


def _source(item: Any) -> graphs.Source | None:
    case = item.callspec.params.get("case") if hasattr(item, "callspec") else None
    return case and case.source


@pytest.fixture(scope="session")
def device(pytestconfig: pytest.Config) -> torch.device:
    return torch.device(pytestconfig.getoption("device"))


@pytest.fixture(autouse=True)
def fresh_start() -> Iterator[None]:
    torch.manual_seed(0)
    gc.freeze()  # spares a contender the collector's walk over all that was imported
    yield
    gc.collect()
    gc.unfreeze()
    torch.cuda.empty_cache()


@pytest.fixture(scope="session")
def keep(pytestconfig: pytest.Config, device: torch.device) -> Callable[[str, Record], None]:
    """Takes a case's name and record, for the summary and for the results file."""
    path, this_run = pytestconfig.getoption("results"), pytestconfig.stash[_THIS_RUN]
    if path is None:
        return this_run.__setitem__
    results = Results(machine.describe(device))
    try:
        results = Results.read(path).merged(results) if path.exists() else results
    except ValueError as error:
        pytest.exit(f"{error}: remove {path}, or give --results another file", pytest.ExitCode.USAGE_ERROR)

    def add(name: str, record: Record) -> None:
        this_run[name] = results.cases[name] = record
        results.write(path)

    return add


@pytest.fixture(scope="session")
def wall_times(pytestconfig: pytest.Config) -> dict[str, Record]:
    """The cases that an earlier run saved."""
    path = pytestconfig.getoption("results")
    return Results.read(path).cases if path.exists() else {}


def pytest_benchmark_update_machine_info(config: pytest.Config, machine_info: dict[str, Any]) -> None:
    machine_info["graphuq"] = machine.describe(torch.device(config.getoption("device")))


def pytest_terminal_summary(terminalreporter: Any, config: pytest.Config) -> None:
    if cases := list(config.stash[_THIS_RUN].values()):
        terminalreporter.section("graphuq and its peers")
        terminalreporter.line(tables.everything(cases, config.getoption("device")))
