"""Two real ranks, on loopback."""

import json
import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.training.checkpoint import read_checkpoint

from ..ops.generated import communities
from .launching import LOOPBACK, free_port, launch, said, torchrun
from .one_rank import FILES, FIT, NOISELESS, NOISY, PREDICTIONS, SMALL, quick_model
from .outcomes import assert_same_model


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    statuses = launch("tests.training.one_rank", folder, 2)
    out, err = said(folder, 2)
    assert statuses[1] == -signal.SIGKILL, "\n".join(err)
    outcomes = [torch.load(folder / f"outcomes-{rank}.pt", weights_only=False) for rank in range(2)]
    return SimpleNamespace(folder=folder, status=statuses[0], out=out, err=err, outcomes=outcomes)


def measures(prediction):
    return {name: value for name, value in vars(prediction).items() if not name.startswith("_")}


@pytest.mark.slow
def test_two_ranks(job, graphuq):
    """One test, so that parallel workers do not each pay for the launch."""
    check_that_batches_are_shared(*job.outcomes)
    check_that_fits_agree_and_resume(job.folder, *job.outcomes)
    check_that_samples_are_shared(*job.outcomes)
    check_that_other_jobs_are_refused(*job.outcomes)
    check_that_only_the_first_rank_writes(job, graphuq)
    check_that_a_killed_rank_ends_the_job_and_torchrun_resumes_it(job)


def check_that_batches_are_shared(first, second):
    for size, settings in NOISELESS.items():
        shared, alone = first["noiseless", size], gq.fit(communities(), "s-bgcn-t-k", seed=0, **settings)
        assert_same_model(shared, second["noiseless", size])
        assert_close(shared.history, alone.history, atol=1e-5, rtol=1e-4)
        assert_close(shared.state_dict(), alone.state_dict(), atol=1e-4, rtol=0)  # Adam magnifies rounding


def check_that_fits_agree_and_resume(folder, first, second):
    for name in NOISY:
        assert_same_model(first["unbroken", name], second["unbroken", name])
    for name in ("s-bgdc-t-k", "auto"):
        assert_same_model(first["resumed", name], first["unbroken", name])
        assert_same_model(second["resumed", name], first["unbroken", name])
        assert (folder / f"{name}-0").exists() and not (folder / f"{name}-1").exists()


def check_that_samples_are_shared(first, second):
    data = communities()
    for index, (name, options) in enumerate(PREDICTIONS):
        model, shared = quick_model(name), measures(first["prediction", index])
        torch.manual_seed(0)  # as rank 0 did
        assert_close(shared, measures(model.predict(data, **options)))
        assert_close(shared, measures(second["prediction", index]), atol=0, rtol=0)
    alone = gq.fit(data, "gcn", seed=0, batch_size=8, **SMALL).predict(data, fanout=2, seed=0)
    assert_close(measures(first["alone"]), measures(alone))


def check_that_other_jobs_are_refused(first, second):
    causes = [cause for cause in second if isinstance(cause, str)]
    assert len(causes) == 8
    for cause in causes:
        assert cause in first[cause] and first[cause] == second[cause]


def check_that_only_the_first_rank_writes(job, graphuq):
    assert job.out[1] == job.err[1] == "" and job.out[0].count("Saved the model") == 1
    assert "accuracy" in json.loads(job.out[0][job.out[0].index("{") : job.out[0].rindex("}") + 1])
    assert not any((job.folder / name).exists() for name in ("model-1", "predictions-1.csv"))
    assert graphuq(f"predict {job.folder}/model-0 {' '.join(FILES)} -o alone.csv").status == 0
    shared, alone = pd.read_csv(job.folder / "predictions-0.csv"), pd.read_csv("alone.csv")
    # `epistemic` is the difference of two entropies near 1, and so has their rounding in float32.
    pd.testing.assert_frame_equal(shared, alone, atol=1e-7)


def check_that_a_killed_rank_ends_the_job_and_torchrun_resumes_it(job):
    assert job.status == 1 and job.err[0].splitlines()[-1].startswith("graphuq: lost touch with another rank")
    checkpoint, model = job.folder / "killed", job.folder / "resumed"
    assert [stage.finished for stage in read_checkpoint(checkpoint).stages] == [True, False]
    assert not (job.folder / "never").exists()

    run = torchrun(2, *FIT, "-o", model, "--checkpoint", checkpoint)
    assert run.returncode == 0 and run.stdout.startswith("Nodes: 24"), run.stdout + run.stderr
    assert run.stdout.count("Saved the model") == 1
    assert_same_model(gq.load_model(model), gq.load_model(job.folder / "model-0"))


LEAVING = """
import atexit, pathlib

threads = lambda: [path.read_text() for path in pathlib.Path("/proc/self/task").glob("*/comm")]
atexit.register(lambda: print(any("gloo" in name for name in threads())))  # runs after graphuq's own

import graphuq as gq, torch

gq.fit(gq.synthetic_graph(100, 400, 8, 2), "gcn", epochs=1, distributed=True)
torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))  # as mini-batches on two ranks do
print(any("gloo" in name for name in threads()))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.slow
def test_the_groups_threads_end_before_python_does():
    """One that outlived it would now and then abort a job that had succeeded."""
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "1", "RANK": "0"}
    run = subprocess.run(
        [sys.executable, "-c", LEAVING], env=os.environ | LOOPBACK | group, capture_output=True, text=True
    )
    assert run.stdout.split() == ["True", "False"], run.stderr


def test_without_torchrun_a_process_is_a_group_of_one():
    shared = gq.fit(communities(), "gcn", seed=0, hidden=8, epochs=3, samples=3, distributed=True)
    assert_same_model(shared, quick_model("gcn"))
    assert not torch.distributed.is_initialized()
