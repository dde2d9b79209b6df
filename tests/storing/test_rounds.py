"""Two processes that save, load, are killed and run out of space lose nothing."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ..kernels.backends import LARGE_TESTS

# A disk of 2 MiB at $0, which only this command sees.
ON_A_SMALL_DISK = ["unshare", "-rm", "sh", "-c", 'mount -t tmpfs -o size=2m tmpfs "$0" && exec "$@"']


def play(folder, rounds, *options, prefix=()):
    command = [*prefix, sys.executable, "-m", "tests.storing.rounds", folder, str(rounds), *options]
    process = subprocess.run(command, cwd=Path(__file__).parents[2], stdout=subprocess.PIPE, check=True)
    result = json.loads(process.stdout)
    assert result["faults"] == []
    assert all(result["counts"][outcome] > rounds / 5 for outcome in ("saved", "saw", "killed", "full"))


@pytest.mark.slow
def test_with_a_limit_on_the_size_of_files(tmp_path):
    play(tmp_path, 1000 if LARGE_TESTS else 27)


@pytest.mark.slow
def test_on_a_disk_that_fills_up(tmp_path):
    prefix = [*ON_A_SMALL_DISK, tmp_path]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"], capture_output=True).returncode:
        pytest.skip("needs a mount namespace")
    play(tmp_path, 1000 if LARGE_TESTS else 27, "--fill", prefix=prefix)
