"""Time softmax and its loss inside a user's @njit loop, beside the loop that they would write. A round is 1,000 rows,
so its microseconds are nanoseconds a row."""

import numba
import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference

pytestmark = [
    pytest.mark.slow,
    pytest.mark.benchmark(max_time=0.2),
    pytest.mark.parametrize("classes", [3, 5, 12, 100, 1_000]),
]


@numba.njit(fastmath=True, inline="always")
def largest(x, i):
    """Quicker than `x[i].max()`, which makes a view and looks for NaN."""
    top = x[i, 0]
    for k in range(1, x.shape[1]):
        top = max(top, x[i, k])
    return top


@numba.njit(fastmath=True)
def plain_loop(x, out):
    for i in range(len(x)):
        top, total = largest(x, i), np.float32(0)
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


@pytest.mark.parametrize("function", [plain_loop, a_call_for_each_row, one_call_for_all_rows], ids=lambda f: f.__name__)
def test_jitted_softmax(benchmark, rng, classes, function):
    x = rng.normal(0, 3, (1_000, classes)).astype(np.float32)
    out = np.empty_like(x)
    function(x, out)
    np.testing.assert_allclose(out, reference.softmax(x), rtol=1e-4)
    benchmark.group = f"jitted softmax of {classes} classes"
    benchmark(function, x, out)


@numba.njit(fastmath=True)
def plain_loss(x, labels):
    loss = 0.0
    for i in range(len(x)):
        top, total = largest(x, i), np.float32(0)
        for k in range(x.shape[1]):
            total += np.exp(x[i, k] - top)
        loss += np.log(total) + top - x[i, labels[i]]
    return loss


@numba.njit
def loss_of_each_row(x, labels):
    loss = 0.0
    for i in range(len(x)):
        loss += softmaxkit.cross_entropy(x[i], labels[i])
    return loss


@numba.njit
def loss_of_all_rows(x, labels):
    return softmaxkit.cross_entropy(x, labels, reduction="sum")


@pytest.mark.parametrize("function", [plain_loss, loss_of_each_row, loss_of_all_rows], ids=lambda f: f.__name__)
def test_jitted_loss(benchmark, rng, classes, function):
    x, labels = rng.normal(0, 3, (1_000, classes)).astype(np.float32), rng.integers(classes, size=1_000)
    assert function(x, labels) == pytest.approx(reference.cross_entropy(x, labels, reduction="sum"), rel=1e-4)
    benchmark.group = f"jitted loss of {classes} classes"
    benchmark(function, x, labels)
