"""`--benchmark-compare-fail` passes only if it has compared something."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

BENCHMARK = """
import pytest

@pytest.mark.parametrize("name", ["saved", "other"])
def test_speed(benchmark, name):
    benchmark.pedantic(int, iterations=100)
"""


@pytest.mark.slow
def test_the_gate_needs_a_timed_benchmark_with_a_baseline(tmp_path, monkeypatch):
    # pytest-benchmark times nothing in what it takes for a worker of xdist.
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)

    def run(words):
        return subprocess.run([sys.executable, "-m", "pytest", *words.split()], cwd=tmp_path, capture_output=True)

    shutil.copy(Path(__file__).parents[1] / "conftest.py", tmp_path)
    (tmp_path / "test_one.py").write_text(BENCHMARK)
    assert run("-k saved --benchmark-save=old").returncode == 0
    gate = "--benchmark-compare --benchmark-compare-fail=min:100"  # seconds
    assert run(gate).returncode == 0
    for words in ("-k other", "--benchmark-disable"):
        refused = run(f"{gate} {words}")
        assert refused.returncode and b"compared nothing" in refused.stdout + refused.stderr
