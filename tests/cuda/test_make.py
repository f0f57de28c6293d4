"""`make gpu-check`, with a script in place of Python."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def make(tmp_path):
    def run(target, trouble=""):
        """Return the exit code and the logs. `trouble` holds shell cases for the script's arguments."""
        python = tmp_path / "python"
        python.write_text(f'#!/bin/sh\necho "started $*"\ncase "$*" in {trouble} esac\necho finished\n')
        python.chmod(0o755)
        settings = (
            f"PYTHON={python}",
            f"RESULTS={tmp_path}",
            "PYTEST_JOBS=",
            f"GPU_SECONDS={1 if 'sleep' in trouble else 60}",
        )
        environment = {key: value for key, value in os.environ.items() if not key.startswith("MAKE")}
        code = subprocess.run(["make", target, *settings], cwd=ROOT, env=environment, capture_output=True).returncode
        return code, {path.stem: path.read_text() for path in tmp_path.glob("*.log")}

    return run


@pytest.mark.parametrize("part", ["tests", "verify", "profile"])
def test_each_part_runs_alone_after_the_first_kernel(make, part):
    code, logs = make(f"gpu-{part}")
    assert code == 0
    assert set(logs) == {"first-kernel", part}


def test_the_tests_include_those_that_a_fixture_marks(make):
    assert {"tests/cuda/", "tests/torch_adapter/"} <= set(make("gpu-tests")[1]["tests"].split())


@pytest.mark.parametrize("failure", ["exit 1", "sleep 60"])
def test_a_part_that_fails_or_hangs_keeps_its_log_and_stops_no_other(make, failure):
    code, logs = make("gpu-check", f"*pytest*) {failure};;")
    assert code != 0
    assert logs["tests"].startswith("started")
    assert "finished" not in logs["tests"]
    assert "profile --backend cuda" in logs["profile"]
    assert "verify --backend cuda" in logs["verify"]


def test_the_figures_come_first_and_the_longest_part_last(make):
    _, logs = make("gpu-check", '*pytest*) ls "$(dirname "$0")";;')
    assert "profile.log" in logs["tests"]
    assert "verify.log" not in logs["tests"]


def test_nothing_else_starts_if_the_first_kernel_fails(make):
    code, logs = make("gpu-check", "*first_kernel*) exit 1;;")
    assert code != 0
    assert set(logs) == {"first-kernel"}
