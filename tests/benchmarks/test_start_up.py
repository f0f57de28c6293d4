"""Time a whole new process, from start to exit, with the cache of compiled code warm and cold."""

import os
import subprocess
import sys

import pytest

PROGRAMS = {
    "numba_alone": "import numba; print(1)",
    "first_softmax": "import softmaxkit; print(softmaxkit.softmax([1.0, 2.0]).sum())",
    "first_softmax_on_threads": """
import numpy, softmaxkit
print(softmaxkit.softmax(numpy.ones((1000, 1000), "float32"))[0].sum())
""",
    "first_jitted_caller": """
import numba, numpy, softmaxkit
loss = numba.njit(lambda z, y: softmaxkit.cross_entropy_grad(z, y)[0])(numpy.zeros((4, 2)), numpy.zeros(4, int))
print(loss / numpy.log(2))
""",
    "first_fit": """
import sklearn.datasets, softmaxkit
X, y = sklearn.datasets.load_wine(return_X_y=True)
print(softmaxkit.SoftmaxRegression().fit(X, y).predict_proba(X)[0].sum())
""",
    "warmup": "import softmaxkit; softmaxkit.warmup(); print(1)",
}


def pytest_generate_tests(metafunc):
    """When nothing is timed, the cheapest program is enough to show that the benchmark works."""
    timed = metafunc.config.option.benchmark_only
    metafunc.parametrize("program", list(PROGRAMS) if timed else ["first_softmax"])
    metafunc.parametrize("cache", ["warm", "cold"] if timed else ["warm"])


@pytest.mark.slow
def test_start_up(benchmark, tmp_path, program, cache):
    environment = os.environ | ({"NUMBA_CACHE_DIR": str(tmp_path)} if cache == "cold" else {})

    def run():
        return subprocess.check_output([sys.executable, "-c", PROGRAMS[program]], env=environment)

    benchmark.group = f"start-up, {cache} cache"
    output = (
        benchmark.pedantic(run, rounds=1) if cache == "cold" else benchmark.pedantic(run, rounds=5, warmup_rounds=1)
    )
    assert float(output) == pytest.approx(1, rel=1e-5)
