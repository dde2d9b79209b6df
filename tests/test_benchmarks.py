"""The benchmark suite runs, its checks bite, and its figures are right. No speed is asserted."""

import os
import shutil
import subprocess
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.testing import assert_close

import graphuq as gq
from benchmarks import graphs, kernel_time, render, tables, targets, timing
from benchmarks.cases import SUITES
from benchmarks.measure import measure
from benchmarks.peers.models import MODELS
from benchmarks.records import NAMES, Results
from benchmarks.workloads import Accelerated, Aggregation, CapturedFit, EdgeDropout, FreshBatches

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the suite reads /proc")

ROOT = Path(__file__).parents[1]
CPU = torch.device("cpu")


def record(graph="cora", target=None, width=16, drops=True, **seconds):
    contenders = {
        name: {"absent": value}
        if isinstance(value, str)
        else {"seconds": value, "rounds": 3, "peak_bytes": 1}
        for name, value in seconds.items()
    }
    described = {"kind": "kernel", "work": "aggregate", "graph": graph, "options": {"width": width}}
    return described | {"target": target, "drops": drops, "note": None, "contenders": contenders}


@pytest.mark.slow
def test_the_smoke_suite_runs_and_is_published(tmp_path):
    file, page = tmp_path / "results.json", tmp_path / "docs/benchmarks.md"
    options = ["-q", "-p", "no:cacheprovider", "--suite", "smoke", "--seconds", "0", "--threads", "1"]
    command = [sys.executable, "-m", "pytest", "benchmarks", *options, f"--results={file}"]
    # pytest-benchmark times nothing where it takes itself for one of xdist's workers.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_XDIST")}
    done = subprocess.run(
        command, cwd=ROOT, env=environment | {"GRAPHUQ_DATA": ""}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr

    results = Results.read(file)
    assert torch.__version__.startswith(results.machine["torch"])
    works = {case.work for case in SUITES["full"] if "cpu" in case.devices}
    assert {case["work"] for case in results.cases.values()} == works
    for case in SUITES["smoke"]:
        assert results.cases[case.name]["contenders"].keys() == {"graphuq", *case.peers}

    page.parent.mkdir()
    page.write_text(f"before\n{render.START}\nstale\n{render.END}\nafter\n", encoding="utf-8")
    render.publish(results, tmp_path)
    text = page.read_text(encoding="utf-8")
    assert text.startswith("before\n") and text.endswith("\nafter\n") and "stale" not in text
    assert "### Where we lose" in text and "Nothing has been timed on a GPU" in text
    assert "tuned torch" in page.with_name("benchmarks-cpu.svg").read_text(encoding="utf-8")
    main, own = (
        Results.read(tmp_path / f"benchmarks/results/{name}.json") for name in ("cpu", "cpu-own-models")
    )
    assert main.cases | own.cases == results.cases and len(own.cases) == 4


def test_users_models_are_published_without_the_other_tables_and_with_their_own_machine(tmp_path):
    shutil.copytree(ROOT / "benchmarks/results", folder := tmp_path / "benchmarks/results")
    (page := tmp_path / "docs/benchmarks.md").parent.mkdir()
    page.write_text(f"{render.START}{render.END}", encoding="utf-8")
    before = {name: (folder / name).read_bytes() for name in ("cpu.json", "cpu.md")}
    machine = Results.read(folder / "cpu.json").machine
    cases = {
        case.name: record(**dict.fromkeys(case.peers, 5.0), graphuq=1.0) | case.description
        for case in SUITES["own-models"]
    }
    render.publish(Results(machine | {"cpu": "an abacus"}, cases), tmp_path)
    assert before == {name: (folder / name).read_bytes() for name in before}
    old, _, new = page.read_text(encoding="utf-8").partition("## Models of your own")
    assert machine["cpu"] in old and "abacus" not in old and "GraphSAGE" not in old
    assert "abacus" in new and "not measured" not in new
    rows = [row for row in cells(new.split("\n\n")[2]) if row["work"] == "accelerated GIN"]
    assert [(row["measured"], row["met"]) for row in rows] == [("5.00×", "**no**"), ("5.00×", "yes")]


def test_the_quick_suite_leaves_users_models_out():
    assert not {case.work for case in SUITES["quick"]} & {case.work for case in SUITES["own-models"]}


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("model", MODELS)
def test_each_accelerated_model_agrees_with_both_forms_of_pygs(model):
    workload = Accelerated(graphs.load(graphs.TINY, CPU), model=model, width=8, layers=2)
    for peer in ("pyg", "pyg_csr", "own_edge_index"):
        workload.check(peer, workload.prepare(peer))
    workload.edge_index = workload.edge_index[:, 100:]
    with pytest.raises(AssertionError, match="is off by"):
        workload.check("pyg", workload.prepare("pyg"))


def test_a_gcn_that_pyg_normalises_once_per_batch_agrees():
    workload = FreshBatches(graphs.load(graphs.TINY, CPU), model="GCN", width=8, layers=2, batch=2)
    workload.check("pyg", workload.prepare("pyg"))
    assert sum(len(x) for x, _, _ in workload.batches) == graphs.TINY.nodes


def test_a_loop_that_drops_at_another_rate_fails_the_check():
    workload = EdgeDropout(graphs.load(graphs.TINY, CPU), width=8, drop=0.5, samples=20)
    workload.check("pyg", workload.prepare("pyg"))
    workload.drop = 0.3
    with pytest.raises(AssertionError, match=r"strays|is off by"):
        workload.check("pyg", workload.prepare("pyg"))


def test_the_docs_show_the_published_results():
    page = (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")
    assert render.docs_part(ROOT / "benchmarks/results") in page


@pytest.mark.parametrize("suite", SUITES)
def test_cases_are_distinct_and_their_peers_known(suite):
    cases = SUITES[suite]
    assert len({case.name for case in cases}) == len(cases)
    assert {peer for case in cases for peer in case.peers} <= NAMES.keys()
    assert suite not in ("quick", "smoke") or all(isinstance(case.source, graphs.Generated) for case in cases)


@pytest.mark.parametrize(
    ("suite", "part"),
    [("full", "cpu"), ("own-models", "cpu-own-models"), ("full", "cuda"), ("headline", "cuda")],
)
def test_a_suite_measures_every_target(suite, part):
    cases = [
        record(**dict.fromkeys(("graphuq", *case.peers), 1.0)) | case.description
        for case in SUITES[suite]
        if part.split("-")[0] in case.devices
    ]
    assert all(targets.judge(target, cases).met is not None for target in targets.TARGETS[part])


class Spoilt(Aggregation):
    def pyg(self):
        run = super().pyg()
        return lambda: [1.001 * result for result in run()]

    def greedy(self):
        return lambda: torch.empty(8 << 30, dtype=torch.uint8)

    def check(self, peer, run):
        if peer != "greedy":
            super().check(peer, run)


@pytest.fixture
def spoilt():
    return Spoilt(graphs.load(graphs.TINY, CPU), width=4, drop=0.5)


class Rounds:
    """What a `Race` needs of pytest-benchmark's fixture, which turns itself off under xdist."""

    disabled = False

    def pedantic(self, run, setup, rounds):
        self.stats, self.data = self, [(setup(), timing.duration(run))[1] for _ in range(rounds)]


def test_a_peer_with_a_wrong_result_fails_the_case(spoilt):
    with pytest.raises(AssertionError, match="is off by"):
        measure(Rounds(), spoilt, ["pyg"], seconds=0, most_bytes=1e12)


def test_a_peer_that_does_not_fit_is_recorded(spoilt):
    entries = measure(Rounds(), spoilt, ["greedy", "tuned_torch"], seconds=0, most_bytes=6e9)
    assert entries["greedy"] == {"absent": "does not fit in memory"}
    assert entries["tuned_torch"]["rounds"] == entries["graphuq"]["rounds"] == 1


def test_contenders_take_turns_that_open_with_a_warm_up():
    trials = {"quick": 1 / 32, "slow": 0.25, "slowest": 60.0, "graphuq": 1 / 32}
    calls = list(timing.plan(trials, seconds=7 / 32))
    turn = [("quick", False), ("quick", True), ("graphuq", False), ("graphuq", True)]
    assert [call for call in calls if call != ("slow", True)] == turn * 7
    assert [place for place, call in enumerate(calls) if call == ("slow", True)] == [6, 15, 24]


def test_the_race_follows_the_plan_and_keeps_a_slow_trial():
    calls, race = [], timing.Race(None, CPU, seconds=7 / 32)
    race.trials = {"quick": 1 / 64, "slowest": 60.0, "graphuq": 1 / 32}
    race.runs = {name: lambda name=name: calls.append(name) for name in race.trials}
    times = race.times(Rounds())
    assert calls == [name for name, _ in timing.plan(race.trials, race.seconds)]
    assert (len(times["quick"]), len(times["graphuq"]), times["slowest"]) == (14, 7, [60.0])


def test_a_mean_says_what_it_covers_and_losses_are_shown():
    cases = [
        record("a", "aggregate", 16, graphuq=1.0, tuned_torch=0.5, pyg=20.0, kept_bags=0.1),
        record("a", "aggregate", 64, graphuq=1.0, tuned_torch=8.0, pyg=80.0),
        record("b", "aggregate", 256, graphuq=1.0, tuned_torch=2.0, pyg="does not fit in memory"),
    ]
    tuned, _, pyg, best = tables.targets(cases, "cpu", only_measured=True).splitlines()[2:]
    assert "2.00×" in tuned and "3 of 12: width 16, 64 on a; width 256 on b" in tuned
    assert "40.0×" in pyg and "2 of 12: width 16, 64 on a " in pyg and "yes" not in pyg
    assert "0.500×" in best and "**no**" in best
    assert "1 of the 3 cases" in (losses := tables.losses(cases)) and "tuned torch  | 2.00×" in losses
    assert "too big" in tables.times(cases)


def test_reruns_replace_their_cases_on_the_same_machine_only():
    first = Results({"threads": 2}, {"one": record(graphuq=1.0), "other": record(graphuq=2.0)})
    rerun = {"one": record(graphuq=3.0)}
    assert first.merged(Results({"threads": 2}, rerun)).cases == first.cases | rerun
    with pytest.raises(ValueError, match="differ in threads"):
        first.merged(Results({"threads": 4}, rerun))


def test_results_of_format_1_are_read():
    results = Results.read(ROOT / "tests/fixtures/benchmarks-v1.json")
    page = render.full_page(results)
    assert "generated-tiny" in page and "kernel time" not in page.lower() and "stand" not in page


def cells(table):
    headings, _, *rows = ([cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines())
    return [dict(zip(headings, row, strict=True)) for row in rows]


@pytest.mark.parametrize("page", [render.full_page, render.brief_page])
def test_a_stand_in_is_called_one_wherever_it_appears(page, monkeypatch):
    monkeypatch.delenv("GRAPHUQ_DATA", raising=False)
    cases = {
        case.name: record(**dict.fromkeys(case.peers, 1.0), graphuq=2.0) | case.on_this_machine().description
        for case in SUITES["headline"]
    }
    machine = Results.read(ROOT / "tests/fixtures/benchmarks-v1.json").machine | {"device": "cuda"}
    text = page(Results(machine, cases))
    assert "stand in for these real ones: cora, amazon-computers." in text
    rows = [line for line in text.splitlines() if "GATConv" in line]
    assert rows and all("a generated stand-in for amazon-computers" in row for row in rows)
    assert "generated-100m" in text and "generated-cora" not in text
    assert not tables.stand_ins([record("cora"), record("generated-100m")])


def event(microseconds, device_type=DeviceType.CUDA, **options):
    return FunctionEvent(0, "event", 0, 100, 100 + microseconds, device_type=device_type, **options)


@pytest.fixture
def trace(monkeypatch):
    """The events of a pretend profiler, which starts with none."""
    events = []

    def profile(**options):
        torch.profiler.profile(**options)  # torch knows these options
        events.clear()
        return nullcontext(SimpleNamespace(events=lambda: events))

    monkeypatch.setattr(kernel_time, "profile", profile)
    return events


def test_kernel_time_is_the_devices_alone_and_joins_the_wall_time(trace):
    def prepare(name):
        kernels = [event(30), event(20)] * (4 if name == "pyg" else 1)
        return lambda: trace.extend(
            [*kernels, event(900, DeviceType.CPU), event(70, is_user_annotation=True)]
        )

    wall = record(target="GATConv", graphuq=0.001, pyg=0.02, tuned_torch="does not fit in memory")
    both = kernel_time.with_kernel_times(wall, SimpleNamespace(prepare=prepare, device=CPU))
    assert both["contenders"] == {
        "graphuq": wall["contenders"]["graphuq"] | {"kernel_seconds": 50e-6},
        "pyg": wall["contenders"]["pyg"] | {"kernel_seconds": 200e-6},
        "tuned_torch": {"absent": "does not fit in memory"},
    }
    (row,) = cells(tables.kernel_times([both, wall]))
    assert (row["ours, wall ms"], row["ours, kernel ms"], row["PyG"]) == ("1.00", "0.0500", "4.00×")
    speed, memory = cells(tables.targets([both], "cuda", only_measured=True))
    assert (speed["measured"], speed["met"], speed["in kernel time"]) == ("20.0×", "yes", "4.00×")
    assert memory["in kernel time"] == ""


def test_a_profiler_that_sees_no_kernel_is_an_error_and_not_a_time_of_0(trace):
    with pytest.raises(RuntimeError, match="saw nothing on the GPU"):
        kernel_time.kernel_seconds(lambda: trace.append(event(900, DeviceType.CPU)), calls=2)


def test_on_a_gpu_the_call_that_compiles_is_no_trial(monkeypatch):
    calls = []
    monkeypatch.setattr(torch.cuda, "synchronize", lambda device: None)
    monkeypatch.setattr(timing.memory, "watch_peak", lambda device: calls.append("trial") or int)
    race = timing.Race(lambda: calls.append("ours"), torch.device("cuda"), seconds=0)
    race.enter("pyg", lambda: calls.append("pyg"))
    assert calls[:4] == ["ours", "pyg", "trial", "pyg"]


@pytest.mark.parametrize("model", ["s-bgcn-t-k", "gcn-bbgdc"])
def test_a_fit_is_timed_with_and_without_capture_and_must_agree(model, monkeypatch):
    workload, fit, switches = CapturedFit(graphs.load(graphs.TINY, CPU), model=model, epochs=2), gq.fit, []

    def spying(*arguments, seed, other_masks=False, **settings):
        switches.append(os.environ["GRAPHUQ_CUDA_GRAPHS"])
        return fit(*arguments, seed=seed + (other_masks and switches[-1] == "1"), **settings)

    monkeypatch.setenv("GRAPHUQ_CUDA_GRAPHS", "the user's")
    monkeypatch.setattr(gq, "fit", spying)
    assert_close(workload.prepare("graphuq")(), workload.prepare("captured")())
    assert switches == ["0", "1"] and os.environ["GRAPHUQ_CUDA_GRAPHS"] == "the user's"
    assert measure(Rounds(), workload, ["captured"], 0, 1e12).keys() == {"graphuq", "captured"}
    monkeypatch.setattr(gq, "fit", partial(spying, other_masks=True))
    with pytest.raises(AssertionError, match="is off by"):
        workload.check("captured", None)


def test_capture_is_a_gain_and_not_a_peer_that_beats_us():
    cases = [record(graphuq=0.3, captured=0.1)]
    assert cells(tables.capture(cases))[0]["gain"] == "3.00×" and not tables.losses(cases)
