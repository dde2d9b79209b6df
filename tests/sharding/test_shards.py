"""Real ranks that share the nodes get what one process does."""

import dataclasses
import shutil
import signal
import warnings
from types import SimpleNamespace

import pandas as pd
import pytest
import torch
from torch.testing import assert_close

import graphuq as gq
from graphuq.training.checkpoint import read_checkpoint

from ..models.modules import sage
from ..training.launching import launch, said, torchrun
from .cases import (
    FIT,
    GRAPHS,
    HUB,
    MODELS,
    NODES,
    assert_alike,
    fitted,
    grown,
    joined,
    plain,
    rows_of,
    with_gradients,
)
from .one_rank import estimated_priors

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")  # of short fits, changed graphs and estimates

BY_SIZE = {2: list(MODELS), 4: ["s-bgcn-t-k", "s-bgat-t-k", "gcn-bbgdc", "arm by pair"]}


def run(folder, size):
    for name, make in GRAPHS.items():
        make().save(folder / name)
    damaged = shutil.copytree(folder / "plain", folder / "damaged")
    (features,) = damaged.glob("*/x.npy")
    features.write_bytes(features.read_bytes()[:-4] + bytes(4))
    with_nan = dataclasses.replace(plain(), x=plain().x.clone())
    with_nan.x[290, 3] = torch.nan
    with_nan.save(folder / "with a NaN")

    statuses = launch("tests.sharding.one_rank", folder, size, *BY_SIZE[size])
    out, err = said(folder, size)
    assert statuses[-1] == -signal.SIGKILL, "\n".join(err)
    outcomes = [torch.load(folder / f"outcomes-{rank}.pt", weights_only=False) for rank in range(size)]
    each = {name: [own[name] for own in outcomes] for name in outcomes[0]}
    return SimpleNamespace(folder=folder, size=size, statuses=statuses, out=out, err=err, each=each)


@pytest.mark.slow
@pytest.mark.parametrize("size", BY_SIZE)
def test_ranks(size, tmp_path, graphuq):
    """One test, so that parallel workers do not each pay for the launch."""
    job = run(tmp_path, size)
    for name in BY_SIZE[size]:
        for graph in GRAPHS:
            check_that_the_model_is_one_processs(
                name, graph, *zip(*job.each["model", name, graph], strict=True)
            )
    check_that_a_grown_graph_finds_its_labelled_nodes(job.each)
    check_that_priors_agree(job.each)
    check_that_shards_follow_the_edges(job)
    check_that_only_needed_rows_travel_in_bounded_rounds(job)
    check_that_one_ranks_complaint_is_everyones(*job.each["complaints"])
    check_that_parts_are_saved_together(job)
    check_that_commands_write_a_part_for_each_rank(job, graphuq)
    check_that_a_killed_rank_ends_the_job_and_other_ranks_resume_it(job, graphuq)


def check_that_the_model_is_one_processs(name, graph, models, gradients, rows, nodes):
    data = GRAPHS[graph]()
    alone, expected = with_gradients(name, data)
    assert len(expected) >= 4
    for model, own in zip(models, gradients, strict=True):
        assert_close(own, expected, atol=1e-5, rtol=1e-3, msg=f"{name} on {graph}: {{}}".format)
        assert_close(model.history, alone.history, atol=1e-5, rtol=1e-4)
        assert_close(model.state_dict(), models[0].state_dict(), atol=0, rtol=0)
        assert model.calibration == models[0].calibration and model.fitted_on == alone.fitted_on
    assert torch.equal(torch.cat(nodes), torch.arange(NODES))
    expected = rows_of(alone.predict(data, seed=1))
    assert_alike(joined(rows), expected)
    with warnings.catch_warnings():  # it is an ordinary model, and knows the whole graph for its own
        warnings.filterwarnings("error", "this graph or its features differ")
        assert_alike(rows_of(models[-1].predict(data, seed=1)), expected)
    assert models[0].calibration.fingerprint == alone.calibration.fingerprint


def check_that_a_grown_graph_finds_its_labelled_nodes(each):
    for graph, make in GRAPHS.items():
        expected = fitted("s-bgcn-t-k", make()).predict(grown(make()), seed=1)
        assert expected.calibration_applies
        assert_alike(joined(each["grown", graph]), rows_of(expected))


def check_that_priors_agree(each):
    for graph, make in GRAPHS.items():
        data = make()
        arguments = data.graph, data.y >= 0, data.y[data.y >= 0], 3, 1.5
        exact = gq.gkde_prior(*arguments)
        with estimated_priors():
            estimated = gq.gkde_prior(*arguments)
        assert not torch.allclose(exact, estimated)
        assert_close(torch.cat(each["prior", graph]), exact)
        assert_close(torch.cat(each["estimated prior", graph]), estimated)


def check_that_shards_follow_the_edges(job):
    counts = {graph: [len(own[3]) for own in job.each["model", "s-bgcn-t-k", graph]] for graph in GRAPHS}
    assert max(counts["plain"]) < 1.3 * min(counts["plain"]) and counts["awkward"][0] == HUB + 1
    assert job.size == 2 or (counts["awkward"][1] == 1 and job.each["labels"][-1] == 0)
    assert NODES / job.size < max(job.each["even nodes"]) <= 1.5 * NODES / job.size + 1


def check_that_only_needed_rows_travel_in_bounded_rounds(job):
    expected = fitted("s-bgcn-t-k", plain()).predict(plain(), seed=1)
    assert_alike(joined(job.each["in small rounds"]), rows_of(expected))
    assert max(job.each["most rows"]) < 0.6 * NODES
    assert job.each["bytes along a path"][0] == 2 * (job.size - 1) * 10 * 4  # a row each way over each cut


def check_that_one_ranks_complaint_is_everyones(first, *others):
    assert len(first) == 8
    for cause, message in first.items():
        assert cause in message and all(cause in other[cause] for other in others), message


def check_that_parts_are_saved_together(job):
    for table in (*job.each["saved"], after := pd.read_parquet(job.folder / "mixed ids")):
        assert list(table["id"]) == [*map(str, range(NODES - 1)), "last"] and table.equals(after)
    assert all("No space left" in message for message in job.each["failed save"])
    assert len(list((job.folder / "mixed ids").iterdir())) == job.size


def check_that_commands_write_a_part_for_each_rank(job, graphuq):
    assert not any(job.out[1:]) and job.out[0].count("Saved the model") == 1
    alone = graphuq(f"{' '.join(FIT)} plain -o alone")
    assert job.out[0].splitlines()[:4] == alone.out.splitlines()[:4]
    assert graphuq("predict alone awkward -o alone.parquet").status == 0
    assert len(list((job.folder / "parts").iterdir())) == job.size
    parts, whole = (
        pd.read_parquet(name).drop(columns="label_error_score") for name in ("parts", "alone.parquet")
    )
    pd.testing.assert_frame_equal(parts, whole, atol=1e-4)
    if job.size == 2:
        assert torchrun(1, "predict", "alone", "awkward", "--shard", "-o", "parts").returncode == 0
        assert [part.name for part in (job.folder / "parts").iterdir()] == ["part-00000-of-00001.parquet"]


def check_that_a_killed_rank_ends_the_job_and_other_ranks_resume_it(job, graphuq):
    for status, err in zip(job.statuses[:-1], job.err, strict=False):
        assert status == 1 and err.splitlines()[-1].startswith("graphuq: lost touch with another rank")
    assert [stage.finished for stage in read_checkpoint(job.folder / "killed").stages] == [True, False]
    assert not (job.folder / "never").exists()

    words = [*FIT, "plain", "-o", "resumed", "--checkpoint", "killed"]
    if job.size == 2:
        assert graphuq(" ".join(words)).status == 0
    else:
        assert (run := torchrun(3, *words, "--shard")).returncode == 0, run.stderr
    resumed, unbroken = gq.load_model("resumed"), gq.load_model("model")
    assert_close(resumed.state_dict(), unbroken.state_dict(), atol=1e-5, rtol=0)
    assert_close(resumed.history, unbroken.history, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "settings", "cause"),
    [
        ("auto", {}, "the default recipe needs the whole graph"),
        ("blend", {}, "the blend recipe needs the whole graph"),
        ("gpn", {}, "a gpn backbone needs the whole graph"),
        ("gcn", {"backbone": sage}, "a custom backbone needs the whole graph"),
        ("gcn", {"norm": "batch"}, "batch norm mixes all nodes"),
        ("gcn", {"batch_size": 8}, "batch_size or fanout"),
        ("gcn-gdc", {"track_variation": True}, "track_variation"),
    ],
)
def test_the_rest_are_refused_by_name(name, settings, cause):
    with pytest.raises(ValueError, match=cause):
        gq.fit(plain(), name, shard=True, **settings)
    if name != "gcn-gdc":
        model = gq.fit(plain(), name, epochs=1, **settings)
        with pytest.raises(ValueError, match=cause):
            model.predict(plain(), shard=True, fanout=2 if "batch_size" in settings else None)
