"""asv's benchmarks, without asv's environments."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
from asv_runner.discovery import disc_benchmarks

import softmaxkit
import softmaxkit_reports  # noqa: F401 - before the benchmarks put its copy on the path

ROOT = Path(__file__).parents[2]


@pytest.fixture
def discover(tmp_path, monkeypatch):
    """Finds the benchmarks in a copy of the files that they need, after appending a line to one."""
    shutil.copytree(ROOT / "asv_bench/benchmarks", tmp_path / "asv_bench/copied_benchmarks")
    shutil.copytree(ROOT / "reports/softmaxkit_reports", tmp_path / "reports/softmaxkit_reports")
    monkeypatch.syspath_prepend(tmp_path / "asv_bench")

    def find(edited=None):
        if edited:
            with (tmp_path / "asv_bench/copied_benchmarks" / edited).open("a") as file:
                file.write("SEED = 1\n")
        importlib.invalidate_caches()
        found = {
            benchmark.name: benchmark for benchmark in disc_benchmarks(str(tmp_path / "asv_bench/copied_benchmarks"))
        }
        for name in [name for name in sys.modules if name.startswith("copied_benchmarks")]:
            del sys.modules[name]
        return found

    return find


@pytest.mark.parametrize(("edited", "prefix"), [("_common.py", ""), ("fit.py", "fit."), ("accuracy.py", "accuracy.")])
def test_a_change_to_the_data_changes_the_version(discover, edited, prefix):
    before, after = discover(), discover(edited)
    changed = [name for name in before if before[name].version != after[name].version]
    assert changed and changed == [name for name in before if name.startswith(prefix)]


def test_what_a_commit_lacks_is_skipped(discover, monkeypatch):
    found = discover()
    monkeypatch.delattr(softmaxkit, "entropy")
    monkeypatch.setattr(softmaxkit, "softmax", lambda x, axis=-1: x)
    for name in ("fused.Entropy.time_call", "fused.Attention.time_call"):
        found[name].set_param_idx(0)
        assert found[name].do_setup() is True


@pytest.mark.slow
def test_every_benchmark_runs(discover):
    for name, benchmark in discover().items():
        if name.endswith(("time_call", "track_ulp")):
            benchmark.set_param_idx(0)
            assert not benchmark.do_setup(), name
            assert (benchmark.func(*benchmark._current_params) or 0) <= 8, name
