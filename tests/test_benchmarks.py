"""The benchmark suite runs, its checks bite, and its figures are right. No speed is asserted."""

import os
import subprocess
import sys
import weakref
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.autograd import DeviceType
from torch.autograd.profiler_util import FunctionEvent
from torch.testing import assert_close

import graphuq as gq
from benchmarks import graphs, headline, kernel_time, machine, render, tables, targets, timing
from benchmarks.cases import SUITES
from benchmarks.measure import installed, measure
from benchmarks.peers import dgl
from benchmarks.peers.models import MODELS
from benchmarks.records import NAMES, OWN_MODELS, Results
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


def old_machine():
    return Results.read(ROOT / "tests/fixtures/benchmarks-v1.json").machine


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
    assert {"commit", "dirty"} <= results.machine.keys() and bool(results.machine["dgl"]) == installed("dgl")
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
    drawn = page.with_name("benchmarks-cpu.svg").read_text(encoding="utf-8")
    assert "tuned torch" in drawn and "PyG with CSR" in drawn and ("DGL" in drawn) == installed("dgl")
    assert Results.read(tmp_path / "benchmarks/results/cpu.json").cases == results.cases


def test_one_run_publishes_everything_and_leads_with_each_peers_best(tmp_path):
    (page := tmp_path / "docs/benchmarks.md").parent.mkdir()
    page.write_text(f"{render.START}{render.END}", encoding="utf-8")
    seconds = {"embedding_bag": 3.0, "pyg_csr": 5.0, "dgl": 7.0, "own_one_block": 0.4}
    cases = {
        case.name: record(**{peer: seconds.get(peer, 9.0) for peer in case.peers}, graphuq=1.0)
        | case.description
        for case in SUITES["full"]
        if "cpu" in case.devices
    }
    render.publish(Results(old_machine() | {"commit": "0123456789abcdef", "dirty": True}, cases), tmp_path)
    text = page.read_text(encoding="utf-8").partition("## On a GPU")[0]
    assert "commit `0123456789`, with uncommitted changes." in text and "not measured" not in text
    main, aims, _, own = (cells(part) for part in text.split("\n\n") if part.startswith("|"))
    assert len(main) == len(headline.MAIN) - 1 and len(own) == len(headline.OWN)  # all but the GPU's row
    for row in main:
        best_pyg = "9.00×" if "GATConv" in row["work"] else "5.00×"
        usual_pyg = "" if row["graph"] == graphs.DENSE.name else "9.00×"
        assert list(row.values())[2:] == ["3.00×", best_pyg, "7.00×", usual_pyg]
    verdicts = {row["work"]: (row["measured"], row["met"]) for row in aims}
    assert verdicts["`aggregate`, drop 0"] == ("3.00×", "yes")
    assert verdicts["`aggregate`, 8 blocks"] == ("2.50×", "**no**")
    assert verdicts["cases lost by more than 3%"] == ("0", "yes")
    assert "## Targets for models of your own" in (tmp_path / "benchmarks/results/cpu.md").read_text("utf-8")


def test_the_usual_pyg_never_passes_for_its_best():
    (row,) = cells(tables.glance([record(target="predict", graphuq=1.0, pyg=300.0)], headline.MAIN))
    assert row["the usual PyG"] == "300×" and "PyG at its best" not in row


def test_a_loss_counts_from_3_percent():
    cases = [record(graphuq=ours, dgl=1.0, pyg=5.0, own_one_block=0.1) for ours in (0.5, 1.02, 1.04, 2.0)]
    (row,) = cells(tables.targets([*cases, record(graphuq=1.0)], "cpu", only_measured=True))
    assert (row["on"], row["aim"], row["measured"], row["met"]) == ("4 cases", "0", "2", "**no**")


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("peer", ["pyg_csr", "dgl"])
@pytest.mark.parametrize(("drop", "backward"), [(0, False), (0, True), (0.5, False), (0.5, True)])
def test_a_library_agrees_on_a_directed_graph_from_a_file(peer, drop, backward, tmp_path, monkeypatch):
    if not installed(peer):
        pytest.skip("needs `make bench-dgl`")
    links = np.random.default_rng(0).random((50, 50)) < 0.1
    np.savez(tmp_path / "web.npz", indptr=np.r_[0, links.sum(1).cumsum()], indices=links.nonzero()[1])
    monkeypatch.setenv("GRAPHUQ_DATA", str(tmp_path))
    data = graphs.Links("web", file="web.npz").load(CPU)
    assert data.graph.edge_index.tolist() == np.stack(links.nonzero()).tolist()
    workload = Aggregation(data, width=8, drop=drop, backward=backward)
    workload.check(peer, workload.prepare(peer))


@pytest.mark.skipif(not installed("dgl"), reason="needs `make bench-dgl`")
@pytest.mark.parametrize("kind", ["sym", "row", "any"])
def test_dgl_takes_its_unweighted_sum_wherever_the_weights_allow(kind, monkeypatch):
    graph = graphs.load(graphs.TINY, CPU).graph
    (source, target), weight = graphs.normalized_edges(graph, "sym" if kind == "any" else kind)
    weight = torch.rand_like(weight) if kind == "any" else weight
    x, sums, unweighted = torch.randn(graph.num_nodes, 4), [], dgl._sum
    monkeypatch.setattr(dgl, "_sum", lambda *arguments: sums.append(1) or unweighted(*arguments))
    out = dgl.DglMatrix(target, source, weight, (len(x), len(x)), backward=False).dropped(x)
    assert_close(out, torch.zeros_like(x).index_add_(0, target, weight[:, None] * x[source]))
    assert bool(sums) == (kind != "any")


@pytest.mark.slow
@pytest.mark.skipif(not installed("dgl"), reason="needs `make bench-dgl`")
def test_dgl_starts_in_silence_and_leaves_the_home_folder_alone(tmp_path):
    command = [sys.executable, "-c", "from benchmarks.peers import dgl; dgl._dgl()"]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("DGL")}
    done = subprocess.run(command, cwd=ROOT, env=environment | {"HOME": str(tmp_path)}, capture_output=True)
    assert (done.returncode, done.stdout, done.stderr, list(tmp_path.iterdir())) == (0, b"", b"", [])


def test_one_block_is_a_yardstick_in_the_same_race():
    data = graphs.Unclustered("small", 300, 6000).load(CPU)
    assert (data.graph.num_edges, data.num_classes) == (6000, 1)
    workload = Aggregation(data, width=64, drop=0.5, blocks=8)
    assert "seconds" in measure(Rounds(), workload, ["own_one_block"], 0, 1e12)["own_one_block"]
    with pytest.raises(AssertionError, match="strays"):
        workload.check("own_one_block", lambda: [gq.ops.aggregate(workload.graph, workload.x, drop=0.9)])


def test_a_graph_that_is_forgotten_is_freed():
    graph = graphs.load(graphs.Generated("small", 50, 100), CPU).graph
    held = [weakref.ref(graph), weakref.ref(graphs.normalized_edges(graph)[0])]
    del graph
    assert all(reference() is not None for reference in held)
    graphs.forget()
    assert all(reference() is None for reference in held)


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
    [
        ("full", "cpu"),
        ("own-models", OWN_MODELS),
        ("full", OWN_MODELS),
        ("full", "cuda"),
        ("headline", "cuda"),
    ],
)
def test_a_suite_measures_every_target(suite, part):
    cases = [
        record(**dict.fromkeys(("graphuq", *case.peers), 1.0)) | case.description
        for case in SUITES[suite]
        if ("cpu" if part == OWN_MODELS else part) in case.devices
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
    mean, lost = cells(tables.targets(cases, "cpu", only_measured=True))
    assert (mean["measured"], mean["met"]) == ("2.00×", "")
    assert mean["on"].endswith("3 of 12: width 16, 64 on a; width 256 on b")
    assert (lost["measured"], lost["met"]) == ("1", "**no**")
    assert "the usual PyG" not in tables.glance(cases, headline.MAIN)  # which lacks a case
    assert cells(tables.glance(cases[:2], headline.MAIN))[0]["the usual PyG"] == "40.0×"
    assert "1 of the 3 cases" in (losses := tables.losses(cases)) and "tuned torch  | 2.00×" in losses
    assert "too big" in tables.times(cases)


def test_reruns_replace_their_cases_on_the_same_machine_only():
    first = Results({"threads": 2}, {"one": record(graphuq=1.0), "other": record(graphuq=2.0)})
    rerun = {"one": record(graphuq=3.0)}
    assert first.merged(Results({"threads": 2}, rerun)).cases == first.cases | rerun
    with pytest.raises(ValueError, match="differ in threads"):
        first.merged(Results({"threads": 4}, rerun))


@pytest.mark.parametrize("earlier", [{"commit": "a", "dirty": False}, {"commit": "b", "dirty": True}, {}])
def test_results_of_other_code_do_not_merge(earlier):
    with pytest.raises(ValueError, match=r"differ in (commit|dirty)"):
        Results(earlier).merged(Results({"commit": "b", "dirty": False}))


def test_the_commit_is_recorded_and_publishing_does_not_make_it_dirty(tmp_path):
    def git(*arguments):
        author = "-c", "user.name=test", "-c", "user.email=test@example.org", "-c", "commit.gpgsign=false"
        return subprocess.check_output(["git", *author, *arguments], cwd=tmp_path, text=True).strip()

    assert machine.checkout(tmp_path) == {"commit": None, "dirty": None}
    (tmp_path / "docs").mkdir()
    for name in ("code.py", "docs/benchmarks.md"):
        (tmp_path / name).touch()
    for arguments in (["init"], ["add", "."], ["commit", "-m", "Start"]):
        git(*arguments)
    (tmp_path / "docs/benchmarks.md").write_text("published", encoding="utf-8")
    assert machine.checkout(tmp_path) == {"commit": git("rev-parse", "HEAD"), "dirty": False}
    (tmp_path / "code.py").write_text("changed", encoding="utf-8")
    assert machine.checkout(tmp_path)["dirty"]
    assert machine.checkout(tmp_path / "docs")["commit"] is None  # as for a copy inside another repository


@pytest.mark.parametrize("file", ["benchmarks-v1.json", "stored-v2/results.json"])
def test_results_of_earlier_releases_are_read(file):
    results = Results.read(ROOT / "tests/fixtures" / file)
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
    text = page(Results(old_machine() | {"device": "cuda"}, cases))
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
