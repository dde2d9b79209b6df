"""A job that cannot fit is refused before it starts, with an option that does fit."""

import dataclasses
import math
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import pytest
import scipy.sparse
import torch

import graphuq as gq
from graphuq.cli.options import parse_settings
from graphuq.data.features import features_from_scipy
from graphuq.models import memory
from graphuq.models.catalogue import find_recipe
from graphuq.models.free_memory import free_on_host

CPU = torch.device("cpu")


@pytest.fixture(scope="module")
def data():
    return gq.synthetic_graph(20_000, 20_000, 4, 2)


@pytest.mark.parametrize(("name", "option"), [("s-bgat", "batch_size"), ("auto", "hidden")])
def test_the_option_that_is_named_fits(name, option, data, monkeypatch):
    recipe = find_recipe(name, None, {"hidden": 256})
    need = memory.Footprint(recipe, memory.shape_of(data, recipe, 2, CPU)).fitting()
    monkeypatch.setenv(memory.LIMIT, str(0.6 * need / 1e9))
    with monkeypatch.context() as patch, pytest.raises(MemoryError, match=f"--set {option}=") as refusal:
        patch.setattr("graphuq.models.fitting.graph_fingerprint", None)  # the first pass over the data
        gq.fit(data, name, hidden=256)
    settings = parse_settings(re.findall(r"--set (\w+=\d+)", str(refusal.value)))
    assert gq.fit(data, name, seed=0, epochs=1, samples=1, **{"hidden": 256} | settings).epoch == 1


def test_the_default_recipe_names_another_where_its_own_settings_cannot_help(monkeypatch):
    wide = gq.synthetic_graph(20_000, 20_000, 4, 100)  # it holds eight floats per class, at any width
    monkeypatch.setenv(memory.LIMIT, str(4 * 20_000 * 5 * 100 / 1e9))
    with pytest.raises(MemoryError, match="--model s-bgcn-t --set batch_size=") as refusal:
        gq.fit(wide)
    settings = parse_settings(re.findall(r"--set (\w+=\d+)", str(refusal.value)))
    assert gq.fit(wide, "s-bgcn-t", seed=0, epochs=1, teacher_epochs=1, samples=1, **settings).epoch == 1


@pytest.mark.parametrize(("features", "entries"), [("row", 0), ("standard", 1000)])
def test_a_scaled_copy_of_the_features_counts(features, entries):
    recipe, shape = find_recipe("gcn", None, {"features": features}), memory.Shape(1000, 0, 5000, 2, entries)
    scaled, raw = (memory.Footprint(one, shape) for one in (recipe, recipe.updated({"features": "raw"})))
    for estimate in (memory.Footprint.fitting, memory.Footprint.predicting):
        assert estimate(scaled) > 4 * 1000 * 5000 > estimate(raw)


def test_data_that_has_yet_to_move_to_the_device_counts(monkeypatch):
    wide, recipe = (
        gq.synthetic_graph(1000, 0, 1000, 2),
        find_recipe("gcn", None, {"batch_size": 1, "features": "raw"}),
    )
    monkeypatch.setenv(memory.LIMIT, str(0.5 * wide.x.nbytes / 1e9))
    for check, arguments in ((memory.parts_to_fit, ()), (memory.parts_to_predict, (2,))):
        check(recipe, wide, *arguments, torch.device("cpu"))
        with pytest.raises(MemoryError, match="more on meta"):
            check(recipe, wide, *arguments, torch.device("meta"))


def test_what_no_option_helps_is_said_and_can_be_overruled(data, monkeypatch):
    monkeypatch.setenv(memory.LIMIT, "1e-6")
    with pytest.raises(MemoryError, match=r"training needs about .* not be enough.*GRAPHUQ_MEMORY_GB=inf"):
        gq.fit(data, "gcn")
    monkeypatch.setenv(memory.LIMIT, "inf")
    model = gq.fit(data, "gcn", epochs=1)
    monkeypatch.setenv(memory.LIMIT, "1e-6")
    with pytest.raises(MemoryError, match="prediction needs about"):
        model.predict(data)


def test_a_job_beyond_any_machine_is_refused_without_a_limit_being_set(data, monkeypatch):
    monkeypatch.delenv(memory.LIMIT, raising=False)
    with pytest.raises(MemoryError, match="is free"):
        gq.fit(data, "gcn", hidden=10**9)


@pytest.mark.parametrize("text", ["8GB", "0", "-1", "nan"])
def test_a_limit_that_is_no_size_is_named(text, data, monkeypatch):
    monkeypatch.setenv(memory.LIMIT, text)
    with pytest.raises(ValueError, match="must be a positive number of gigabytes"):
        gq.fit(data, "gcn")


def wide_sparse(columns):
    """200 generated nodes with one feature each."""
    data = gq.synthetic_graph(200, 1000, 1, 2)
    return dataclasses.replace(
        data, x=features_from_scipy(scipy.sparse.csr_array(scipy.sparse.eye(200, columns)))
    )


@pytest.mark.parametrize("name", ["auto", "gcn", "s-bgat-t-k", "gcn-bbgdc"])
def test_weights_count_however_few_the_nodes(name, monkeypatch):
    monkeypatch.setenv(memory.LIMIT, "1")
    monkeypatch.setattr("graphuq.models.fitting.graph_fingerprint", None)
    with pytest.raises(MemoryError, match="--set hidden="):
        gq.fit(wide_sparse(2**20), name)
    if name != "auto":
        monkeypatch.setenv(memory.LIMIT, "100")
        with pytest.raises(MemoryError, match="--set hidden="):
            gq.fit(gq.synthetic_graph(200, 1000, 4, 2), name, hidden=100_000, layers=3)


def test_a_checkpoints_copies_count(tmp_path, monkeypatch):
    data, settings = wide_sparse(2**14), {"epochs": 1}
    monkeypatch.setenv(memory.LIMIT, str(8 * 4 * 2**14 * 64 / 1e9))  # eight copies of the weights
    assert gq.fit(data, "gcn", **settings).epoch == 1
    with pytest.raises(MemoryError):
        gq.fit(data, "gcn", checkpoint=tmp_path / "state", **settings)


def test_edges_count_twice_if_directed_and_not_at_all_once_prepared(monkeypatch):
    recipe = find_recipe("gcn", None, {"hidden": 2})
    undirected = gq.synthetic_graph(2000, 1_000_000, 1, 2)
    directed = dataclasses.replace(undirected, graph=gq.Graph(torch.randint(2000, (2, 1_000_000)), 2000))
    monkeypatch.setenv(memory.LIMIT, "0.015")
    gq.fit(undirected, "gcn", hidden=2, epochs=1)
    with pytest.raises(MemoryError):
        memory.parts_to_fit(recipe, directed, CPU)
    monkeypatch.setenv(memory.LIMIT, "0.002")
    memory.parts_to_fit(recipe, undirected, CPU)


MEASURING = """
import ctypes, torch, graphuq as gq
from benchmarks.resident import kernel_bytes
from graphuq.models import memory
from graphuq.models.catalogue import find_recipe
from tests.training.test_memory import CPU, wide_sparse

torch.set_num_threads(1)
libc = ctypes.CDLL("libc.so.6")
libc.mallopt(-3, 1 << 16)  # freed tensors go back to the system, as large ones always do
settings = {"epochs": 2, "validate_every": 1}
for name in ("auto", "gcn", "s-gat", "gcn-bbgdc"):
    gq.fit(wide_sparse(200), name, **settings)
    gq.fit(gq.synthetic_graph(400, 2000, 16, 4), name, **settings)  # so that no import counts
    for data in (wide_sparse(2**16), gq.synthetic_graph(40_000, 100_000, 16, 4)):
        given = settings | ({"samples": 2} if name in ("auto", "gcn-bbgdc") else {})
        recipe = find_recipe(name, None, given)
        estimate = memory.Footprint(recipe, memory.shape_of(data, recipe, data.num_classes, CPU)).fitting()
        libc.malloc_trim(0)
        open("/proc/self/clear_refs", "w").write("5")
        before = kernel_bytes("VmRSS")
        gq.fit(data, name, **given)
        print(estimate / (kernel_bytes("VmHWM") - before))
"""
PREDICTING = """
import ctypes, torch, graphuq as gq
from benchmarks.resident import kernel_bytes
from graphuq.models import memory

torch.set_num_threads(1)
libc, needs = ctypes.CDLL("libc.so.6"), []
libc.mallopt(-3, 1 << 16)
memory._short_of = lambda need, device: needs.append(need)


def ratio(model, data):
    libc.malloc_trim(0)
    open("/proc/self/clear_refs", "w").write("5")
    before = kernel_bytes("VmRSS")
    model.predict(data)
    return needs[-1] / (kernel_bytes("VmHWM") - before)


data = gq.synthetic_graph(200, 800, 8, 3)
print(ratio(gq.fit(data, "gcn", hidden=3000, layers=3, epochs=1), data))
data = gq.synthetic_graph(40_000, 80_000, 8, 3)
model = gq.fit(data, "blend", hidden=256, epochs=1, samples=2)
for share in (0.0, 0.5, 1.0):
    model.backbone.share.fill_(share)
    print(ratio(model, data))
"""
CAPPED = """
import resource, graphuq as gq
from benchmarks.resident import kernel_bytes
from tests.training.test_memory import wide_sparse

gq.fit(wide_sparse(200), "gcn", epochs=1)
for limit, field in ((resource.RLIMIT_AS, "VmSize"), (resource.RLIMIT_DATA, "VmData")):
    before = resource.getrlimit(limit)
    resource.setrlimit(limit, (kernel_bytes(field) + 400_000_000, before[1]))
    print(gq.fit(wide_sparse(2**16), "gcn", epochs=2).epoch)
    try:
        gq.fit(wide_sparse(2**19), "gcn")
    except MemoryError as error:
        print(error)
    resource.setrlimit(limit, before)
"""
needs_glibc = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="measures through /proc and glibc")


def lines_of(program):
    environment = {name: value for name, value in os.environ.items() if name != memory.LIMIT}
    root = Path(__file__).parents[2]
    run = subprocess.run(
        [sys.executable, "-c", program], cwd=root, env=environment, capture_output=True, text=True
    )
    assert run.returncode == 0, run.stderr
    return run.stdout.splitlines()


@needs_glibc
@pytest.mark.slow
def test_the_formula_is_near_the_measured_peak_and_refuses_nothing_that_fits():
    ratios = list(map(float, lines_of(MEASURING)))
    assert len(ratios) == 8 and all(0.7 < ratio < 1 / memory._SURE_SHARE for ratio in ratios), ratios


@needs_glibc
@pytest.mark.slow
def test_a_predictions_weights_and_encodings_count():
    ratios = list(map(float, lines_of(PREDICTING)))
    assert len(ratios) == 4 and all(0.7 < ratio < 1 / memory._SURE_SHARE for ratio in ratios), ratios


@needs_glibc
@pytest.mark.slow
def test_a_ulimit_counts_and_is_named():
    fitted, by_v, fitted_again, by_d = lines_of(CAPPED)
    assert (fitted, fitted_again) == ("2", "2")
    assert "is free under ulimit -v" in by_v and "is free under ulimit -d" in by_d


V2, V1 = "sys/fs/cgroup", "sys/fs/cgroup/memory"
MACHINE = {"proc/meminfo": "MemAvailable: 100 kB\nSwapFree: 1 kB"}
JOB = MACHINE | {"proc/self/cgroup": "0::/job/step", f"{V2}/job/memory.stat": "anon 300\nfile 600"}
OLD_JOB = MACHINE | {
    "proc/self/cgroup": "5:cpu:/other\n4:memory:/job\n0::/",
    f"{V1}/job/memory.limit_in_bytes": "1000",
    f"{V1}/job/memory.stat": "total_cache 600\ntotal_rss 300",
}


@pytest.mark.parametrize(
    ("files", "free"),
    [
        ({}, math.inf),
        (JOB | {f"{V2}/job/memory.max": "max"}, 101 * 1024),
        (JOB | {f"{V2}/job/memory.max": "1000", f"{V2}/job/step/memory.max": "max"}, 700 + 1024),
        (JOB | {f"{V2}/job/memory.max": "1000", f"{V2}/job/memory.swap.max": "0"}, 700),
        (JOB | {f"{V2}/memory.max": "1000", f"{V2}/memory.swap.max": "0"}, 1000),  # a container's own root
        (OLD_JOB, 700 + 1024),
        (OLD_JOB | {f"{V1}/job/memory.memsw.limit_in_bytes": "1100"}, 800),
    ],
)
def test_every_cgroup_above_the_process_counts_but_not_its_cached_files(tmp_path, files, free):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert free_on_host(tmp_path).bytes == free
