"""The Triton kernels compile for real GPUs, which the interpreter does not show, and compile well."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    environment["TRITON_CACHE_DIR"] = str(tmp_path_factory.mktemp("triton"))
    script = Path(__file__).with_name("triton_builds.py")
    return json.loads(subprocess.check_output([sys.executable, "-P", script], env=environment))


@pytest.fixture(params=[80, 90], ids="sm_{}".format)
def builds(request, report):
    return [build for build in report["builds"] if build["architecture"] == request.param]


def uses(build, pattern):
    return any(re.match(pattern, instruction) for instruction in build["instructions"])


def offenders(builds, is_wrong):
    assert builds
    return [(build["case"], build["kernel"]) for build in builds if is_wrong(build)]


def test_every_kernel_is_compiled(report, builds):
    assert sorted({build["kernel"] for build in builds}) == report["declared"]


def test_nothing_spills(builds):
    assert not offenders(builds, lambda build: build["stack"])


def test_nothing_is_atomic(builds):
    assert all(uses(build, r"st\.global") for build in builds)  # the instructions were found
    assert not offenders(builds, lambda build: uses(build, r"(atom|red)\."))


def test_aligned_rows_load_128_bits_at_a_time(builds):
    aligned = [build for build in builds if "aligned" in build["case"] and "merge" not in build["kernel"]]
    assert not offenders(aligned, lambda build: not uses(build, r"ld\.global.*\.(v4\.b32|v2\.b64)"))


def test_float64_is_never_narrowed(builds):
    """The interpreter cannot show this: it keeps a float argument as a Python number."""
    wide = [build for build in builds if "float64" in build["case"]]
    assert not offenders(wide, lambda build: uses(build, r"cvt\.(rn\.f32\.f64|f64\.f32)"))


@pytest.mark.parametrize("case", ["another step", "other switches", "another graph"])
def test_what_changes_between_calls_compiles_nothing_new(builds, case):
    known = {build["hash"] for build in builds if build["case"].startswith("aligned, degree")}
    again = [build for build in builds if build["case"] == case]
    assert not offenders(again, lambda build: build["hash"] not in known)
