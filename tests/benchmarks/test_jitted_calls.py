"""Time softmax inside a user's @njit loop, beside the loop that they would write. A round is 1,000 rows, so its
microseconds are nanoseconds a row."""

import numba
import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference


@numba.njit(fastmath=True)
def plain_loop(x, out):
    for i in range(len(x)):
        top, total = x[i].max(), np.float32(0)
        for k in range(x.shape[1]):
            out[i, k] = np.exp(x[i, k] - top)
            total += out[i, k]
        for k in range(x.shape[1]):
            out[i, k] /= total


@numba.njit
def a_call_for_each_row(x, out):
    for i in range(len(x)):
        softmaxkit.softmax(x[i], out=out[i])


@numba.njit
def one_call_for_all_rows(x, out):
    softmaxkit.softmax(x, out=out)


@pytest.mark.slow
@pytest.mark.benchmark(max_time=0.2)
@pytest.mark.parametrize("function", [plain_loop, a_call_for_each_row, one_call_for_all_rows], ids=lambda f: f.__name__)
@pytest.mark.parametrize("classes", [3, 7, 12, 100, 1_000])
def test_jitted_softmax(benchmark, rng, classes, function):
    x = rng.normal(0, 3, (1_000, classes)).astype(np.float32)
    out = np.empty_like(x)
    function(x, out)
    np.testing.assert_allclose(out, reference.softmax(x), rtol=1e-4)
    benchmark.group = f"jitted softmax of {classes} classes"
    benchmark(function, x, out)
