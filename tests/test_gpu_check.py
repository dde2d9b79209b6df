"""The logic of `scripts/gpu_check.sh`, on stand-in commands. Nothing here needs a GPU or builds anything."""

import os
import shlex
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import pytest

from scripts.gpu_check import __main__ as program
from scripts.gpu_check import options, process, steps
from scripts.gpu_check.process import Ending
from scripts.gpu_check.schedule import Schedule
from scripts.gpu_check.steps import ROOT, Command, Step, Wave
from scripts.gpu_check.tally import Tally
from scripts.gpu_check.verdicts import Outcome, Verdict, exit_status, judge

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the script is for Linux")

AMPLE = 300  # seconds that nothing here comes near


def shell(name, line="true", **settings):
    return Command(name, ["sh", "-c", line], **settings)


def step(name, *commands, **settings):
    return Step(name, name, name, commands or [shell(name)], **settings)


def verdicts(schedule):
    return {outcome.name: outcome.verdict for outcome in schedule.outcomes}


def real_steps(rehearse=False):
    waves = steps.waves(Path("results"), "", rehearse)
    return [steps.build_step(), *(step for wave in waves for step in wave.steps)]


@pytest.fixture
def schedule(tmp_path):
    environment = {"PATH": os.environ["PATH"], "PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    return Schedule(tmp_path, environment, AMPLE, least_seconds=0)


@pytest.fixture
def pytest_of(tmp_path):
    """A command that runs a test for each of these statements."""

    def command(*statements, flags=()):
        tests = (f"def test_{index}():\n    {line}\n" for index, line in enumerate(statements))
        file = tmp_path / "test_stand_in.py"
        file.write_text("\n".join(["import os, pathlib, time, pytest", *tests]), encoding="utf-8")
        arguments = sys.executable, "-m", "pytest", "-q", f"--rootdir={tmp_path}", str(file), *flags
        return Command("tests", arguments, modules=["pytest"])

    return command


@pytest.fixture
def hang(tmp_path, monkeypatch):
    """A statement that hangs. The time is up once it has begun, however slow this machine is."""
    sign = tmp_path / "hanging"

    class Clock:
        @staticmethod
        def monotonic():
            return time.monotonic() + (AMPLE if sign.exists() else 0)

    monkeypatch.setattr(process, "time", Clock)
    return f"pathlib.Path({str(sign)!r}).touch(); time.sleep({AMPLE})"


def test_out_of_time_is_no_failure_and_a_later_run_goes_on_from_there(schedule, pytest_of, hang, tmp_path):
    tests = step("tests", pytest_of("assert False", "pass", "pytest.skip()", hang, "pass"))
    (outcome,) = schedule.run_step(tests, schedule.end, place=1)
    assert outcome.verdict is Verdict.OUT_OF_TIME
    assert "1 passed, 1 skipped, 2 not reached; stopped at test_stand_in.py::test_3" in outcome.detail
    assert schedule.remaining == {"tests": 3} and exit_status(schedule.outcomes) == 3
    assert "out of time" in (tmp_path / "summary.txt").read_text(encoding="utf-8")


def test_a_failure_before_the_time_ran_out_is_a_failure(schedule, pytest_of, hang):
    (outcome,) = schedule.run_step(step("tests", pytest_of("assert 1 == 2", hang)), schedule.end)
    assert outcome.verdict is Verdict.FAILED and "then out of time" in outcome.detail
    assert "test_0: assert 1 == 2" in outcome.detail and schedule.remaining == {"tests": 1}


@pytest.mark.slow
def test_workers_are_followed_and_one_that_crashes_is_a_failure(schedule, pytest_of):
    pytest.importorskip("xdist")
    flags = "-p", "xdist.plugin", "--numprocesses=2", "--maxschedchunk=1", "--leave-out=test_4"
    command = pytest_of("assert False", "pass", "pass", "os._exit(1)", "assert False", flags=flags)
    (outcome,) = schedule.run_step(step("tests", command), schedule.end, place=1)
    assert outcome.verdict is Verdict.FAILED and not schedule.remaining
    assert "2 passed" in outcome.detail and "1 failed" in outcome.detail and "crashed" in outcome.detail


@pytest.mark.parametrize(
    ("statement", "verdict", "detail"),
    [
        ("pass", Verdict.PASSED, "1 passed"),
        ("pytest.skip()", Verdict.NOT_RUN, "no test ran"),
        ("pass\nimport no_such_module", Verdict.FAILED, "No module named 'no_such_module'"),
    ],
)
def test_only_tests_that_ran_can_pass(statement, verdict, detail, schedule, pytest_of):
    (outcome,) = schedule.run_step(step("tests", pytest_of(statement)), schedule.end)
    assert outcome.verdict is verdict and detail in outcome.detail


@pytest.mark.parametrize(
    ("line", "detail"), [("kill -KILL $$", "Killed"), ("exit 124", "status 124"), ("exit 137", "status 137")]
)
def test_a_process_that_dies_by_itself_is_not_out_of_time(line, detail, schedule):
    (outcome,) = schedule.run_step(step("dies", shell("dies", line)), schedule.end)
    assert outcome.verdict is Verdict.FAILED and detail in outcome.detail


def test_a_process_that_ignores_the_interrupt_is_killed_with_its_child(schedule, hang, tmp_path, monkeypatch):
    monkeypatch.setattr(process, "GRACE", 0)
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = threading.Thread(target=pipe.read_bytes, daemon=True)  # it ends when the last writer does
    reader.start()
    line = f"trap '' INT; exec 3>{pipe}; sleep {AMPLE} & touch {tmp_path}/hanging; wait"
    (outcome,) = schedule.run_step(step("stubborn", shell("stubborn", line)), schedule.end)
    reader.join(AMPLE / 10)
    assert outcome.verdict is Verdict.OUT_OF_TIME and not reader.is_alive()


@pytest.mark.parametrize(
    ("status", "output", "verdict"),
    [
        (0, "========= ERROR SUMMARY: 0 errors", Verdict.PASSED),
        (99, "========= ERROR SUMMARY: 1 error", Verdict.FAILED),
        (None, "========= COMPUTE-SANITIZER", Verdict.OUT_OF_TIME),
        (None, "..========= Invalid __global__ read of size 4 bytes", Verdict.FAILED),
        (None, "..========= Error: Race reported between Write access at", Verdict.FAILED),
        (1, "========= Error: Device not supported.", Verdict.LEFT_OUT),
    ],
)
def test_the_sanitizers_verdicts(status, output, verdict):
    (memcheck,) = next(step for step in real_steps() if step.name == "memcheck").commands
    assert judge(memcheck, Ending(status, Tally(["a"], {"a": "passed"}), output)).verdict is verdict


def test_a_warm_up_may_be_cut_short_but_may_not_fail():
    command, tally = shell("checks", warms_up=True), Tally(["a", "b"], {"a": "passed"})
    outcome = judge(command, Ending(None, tally, ""))
    assert outcome.place is None and exit_status([outcome]) == 0
    assert judge(command, Ending(None, replace(tally, failures={"a": ""}), "")).verdict is Verdict.FAILED


@pytest.mark.parametrize(("wall", "kernel", "place"), [(7, 4, 14), (7, None, 17), (7, 0, 17), (0, 0, 10)])
def test_a_step_goes_on_from_its_least_advanced_command(wall, kernel, place, schedule, monkeypatch):
    places = iter([wall, kernel])
    monkeypatch.setattr(schedule, "_attempt", lambda *_: Outcome("", Verdict.OUT_OF_TIME, "", next(places)))
    schedule.run_step(step("both", shell("wall"), shell("kernel")), schedule.end, place=10)
    assert schedule.remaining == {"both": place}


def test_what_a_machine_lacks_is_named(schedule):
    commands = shell("a", modules=["no_such_module"]), shell("b", programs=["no-such-program"], optional=True)
    needed, optional = schedule.run_step(step("lacking", *commands), schedule.end)
    assert (needed.verdict, needed.detail) == (Verdict.NOT_RUN, "needs no_such_module: see --wheels")
    assert (optional.verdict, optional.detail) == (Verdict.LEFT_OUT, "needs no-such-program")
    assert (exit_status([needed]), exit_status([optional])) == (1, 0)


def test_the_build_runs_unasked_beside_what_needs_none_and_before_what_does(schedule, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")  # neither end opens without the other
    build = step(
        "build", shell("build", f"cat {pipe} > {tmp_path}/draft && mv {tmp_path}/draft {tmp_path}/so")
    )
    triton = step("triton", shell("triton", f"echo > {pipe}"))
    models = step("models", shell("models", f"test -f {tmp_path}/so"), native=True)
    waves = [Wave(AMPLE, [triton]), Wave(AMPLE, [models, step("unasked")])]
    schedule.run(build, waves, {"triton": 0, "models": 0})
    assert verdicts(schedule) == dict.fromkeys(("build", "triton", "models"), Verdict.PASSED)


def test_nothing_is_built_for_steps_that_need_no_library(schedule):
    schedule.run(step("build"), [Wave(AMPLE, [step("triton"), step("models", native=True)])], {"triton": 0})
    assert verdicts(schedule) == {"triton": Verdict.PASSED}


def test_a_failed_build_stops_only_what_needs_it(schedule):
    waves = [Wave(AMPLE, [step("models", native=True), step("triton")])]
    schedule.run(step("build", shell("build", "false")), waves, {"models": 5, "triton": 0})
    assert verdicts(schedule) == {
        "build": Verdict.FAILED,
        "models": Verdict.NOT_RUN,
        "triton": Verdict.PASSED,
    }
    assert schedule.remaining == {"models": 5}


def test_a_hang_costs_only_its_waves_time_and_the_last_wave_has_the_rest(schedule):
    waves = [Wave(0.1, [step("hangs", shell("hangs", f"exec sleep {AMPLE}"))]), Wave(0, [step("last")])]
    schedule.least_seconds = -AMPLE
    schedule.run(step("build"), waves, {"hangs": 0, "last": 0})
    assert verdicts(schedule) == {"hangs": Verdict.OUT_OF_TIME, "last": Verdict.PASSED}


def test_a_step_with_no_time_left_is_not_reached(schedule):
    schedule.least_seconds = 2 * AMPLE
    schedule.run(step("build"), [Wave(AMPLE, [step("late")])], {"late": 4})
    assert verdicts(schedule) == {"late": Verdict.NOT_REACHED} and schedule.remaining == {"late": 4}


@pytest.mark.parametrize(
    ("only", "cases", "expected"),
    [
        (None, "", "build kernel-cases info capture warm-up headline memcheck racecheck model-tests"),
        (None, "recipe", "build kernel-cases info capture memcheck racecheck model-tests benchmarks"),
        ("build,benchmarks", "target", "build info benchmarks"),
        ("kernels,sanitizer", "", "kernel-cases sweeps memcheck racecheck"),
        ("models", "", "capture model-tests"),
        ("sweeps", "", "sweeps"),
    ],
)
def test_stages_and_steps_are_chosen(only, cases, expected):
    assert options.choose(real_steps(), only, cases) == dict.fromkeys(expected.split(), 0)


def test_the_command_that_goes_on_is_understood():
    given = options.parser().parse_args(["--cases", "kernel or layer", "--wheels", "my wheels", "out"])
    remaining = {"benchmarks": 12, "headline": 3, "sweeps": 0}
    _, *words = shlex.split(options.going_on(real_steps(), remaining, given))
    later = options.parser().parse_args(words)
    assert options.choose(real_steps(), later.only, later.cases) == remaining
    assert (later.cases, later.wheels) == (given.cases, given.wheels) and later.results != given.results


def test_the_real_steps_are_in_the_help_and_write_at_most_eight_files():
    assert all(step.name in options.parser().format_help() for step in real_steps())
    assert len({"summary.txt", steps.RESULTS_FILE, *(step.log for step in real_steps())}) <= 8


def test_whatever_is_timed_has_the_machine_to_itself():
    def times(step):
        return any(word.startswith("--results") for command in step.commands for word in command.arguments)

    timing = [wave.steps for wave in steps.waves(Path(), "", False) if any(map(times, wave.steps))]
    assert timing and all(len(wave) == 1 and wave[0].native for wave in timing)  # so the build is over too


def test_model_tests_are_found_by_their_fixture(tmp_path, monkeypatch):
    monkeypatch.setattr(steps, "ROOT", tmp_path)
    for name, text in {
        "test_short.py": "def test_a(device):",
        "nn/test_long.py": "def test_a(\n    x,\n    device,\n):",
        "test_host.py": "def test_a(x):\n    x.to(device)",
        "kernels/test_a.py": "def test_a(device):",
        "emulated/test_a.py": "def test_a(device):",
    }.items():
        (path := tmp_path / "tests" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    assert steps.model_test_files() == ["tests/nn/test_long.py", "tests/test_short.py"]


def test_tests_that_need_pooch_do_not_stop_the_others_where_it_is_missing(main, monkeypatch):
    everything = steps.model_test_files()
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert set(everything) - set(steps.model_test_files()) == {"tests/reproducing/test_command.py"}
    assert "Without pooch, tests/reproducing is left out" in main("true", "--rehearse")[1]


@pytest.fixture
def main(tmp_path, monkeypatch):
    """The whole program, with a stand-in for the first step and one for a later one."""
    handlers = {}
    monkeypatch.setattr(signal, "signal", handlers.__setitem__)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr(steps, "build_step", lambda: step("build"))

    def run(line, *flags):
        first, later = step("first", shell("first", line)), step("sweeps", later=True)
        monkeypatch.setattr(steps, "waves", lambda *_: [Wave(AMPLE, [first]), Wave(AMPLE, [later])])
        return program.main([*flags, str(tmp_path)]), (tmp_path / "summary.txt").read_text(encoding="utf-8")

    run.handlers = handlers
    return run


def test_the_summary_has_the_targets_the_stand_ins_and_what_remains(main, tmp_path, monkeypatch):
    from benchmarks import render
    from benchmarks.records import Results

    def draw(schedule, *flags):  # in this process, which has torch already
        return render.brief_page(Results.read(schedule.results / steps.RESULTS_FILE)) if flags else ""

    monkeypatch.setattr(program, "_tables", draw)
    (tmp_path / "summary.txt").write_text("of an earlier run", encoding="utf-8")
    edits = '-e s/generated-tiny/generated-cora/g -e \'/^"machine/s/: "cpu"/: "cuda"/\''
    line = f"sed {edits} tests/fixtures/benchmarks-v1.json > {tmp_path / steps.RESULTS_FILE}"
    status, summary = main(line, "--rehearse")
    assert status == 0 and "earlier" not in summary
    assert "stand in for these real ones: cora." in summary and "not measured" in summary
    assert summary.endswith(f"scripts/gpu_check.sh --only sweeps --rehearse {tmp_path}-more\n")


@pytest.mark.parametrize("variable", ["TRITON_INTERPRET", "GRAPHUQ_EMULATE"])
def test_nothing_takes_the_gpus_place(variable, main, monkeypatch):
    monkeypatch.setenv(variable, "1")
    assert main(f'test -z "${variable}"', "--rehearse")[0] == 0


def test_an_interrupted_run_says_so(main, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")

    def interrupt():
        pipe.read_bytes()
        main.handlers[signal.SIGTERM]()

    threading.Thread(target=interrupt, daemon=True).start()
    status, summary = main(f"echo > {pipe}; exec sleep {AMPLE}", "--rehearse", "--only=first,sweeps")
    assert status == 3 and "interrupted" in summary and "out of time" not in summary
    assert "not reached" in summary and "--only first,sweeps" in summary


def test_without_a_gpu_it_refuses_and_writes_nothing(main, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(program, "_has_gpu", lambda: False)
    with pytest.raises(SystemExit, match="2"):
        main("true")
    assert "needs a CUDA GPU" in capsys.readouterr().err and not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--only kernel", "there is no stage 'kernel'"),
        ("--only kernels:3", "is not a step and a number"),
        ("--only sweeps:-1", "is not a step and a number"),
        ("--wheels nowhere", "--wheels needs a folder"),
    ],
)
def test_the_script_names_a_bad_option(flags, message, tmp_path):
    command = [ROOT / "scripts/gpu_check.sh", *flags.split(), "results"]
    environment = os.environ | {"PYTHON": sys.executable}
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 2 and message in done.stderr and not list(tmp_path.iterdir())
