"""Settings that every test shares: seeded randomness, untimed benchmarks, and the two markers that may skip."""

import functools
import os
import sys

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
collect_ignore = [] if sys.platform == "linux" else ["cuda", "models/test_device.py"]


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config):
    """Without --benchmark-only, a benchmark checks its result and is not timed."""
    config.option.benchmark_disable = not config.option.benchmark_only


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
