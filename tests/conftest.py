"""Settings that every test shares: seeded randomness, untimed benchmarks, and the two markers that may skip."""

import functools
import importlib.util
import os

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

# No deadline or speed check, since an example may have to compile a kernel.
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


# numba-cuda is part of the `dev` extra on Linux only.
collect_ignore = [] if importlib.util.find_spec("numba_cuda") else ["cuda", "models/test_device.py"]

_OPTIONS_THAT_NEED_TIMES = ("only", "compare", "compare_fail", "save", "autosave", "json", "histogram")


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Unless an option needs its time, a benchmark checks its result and is not timed."""
    if not any(config.getoption(f"benchmark_{name}") for name in _OPTIONS_THAT_NEED_TIMES):
        config.option.benchmark_disable = True


def pytest_sessionfinish(session):
    """pytest-benchmark's gate passes when it has nothing to compare, as under xdist or with another test's baseline."""
    if session.config.getoption("benchmark_compare_fail") and session.exitstatus == pytest.ExitCode.OK:
        run = session.config.pluginmanager.get_plugin("pytest-benchmark")
        saved = {name for baseline in run.compared_mapping.values() for name in baseline}
        if not any(benchmark and benchmark.fullname in saved for benchmark in run.benchmarks):
            message = "--benchmark-compare-fail compared nothing: no benchmark was both timed and in the baseline"
            pytest.exit(message, pytest.ExitCode.USAGE_ERROR)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def pytest_runtest_setup(item):
    if item.get_closest_marker("huge") and os.environ.get("SOFTMAXKIT_HUGE_TESTS") != "1":
        pytest.skip("needs about 10 GB of memory; set SOFTMAXKIT_HUGE_TESTS=1 to run")
    if item.get_closest_marker("gpu") and not _has_gpu():
        pytest.skip("needs a CUDA device")


@functools.cache
def _has_gpu():
    from numba import config, cuda

    return not config.ENABLE_CUDASIM and cuda.is_available()
