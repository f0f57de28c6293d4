"""The backward passes of softmax and log_softmax."""

import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from support.accuracy import assert_close, assert_same, assert_ulp, widen
from support.gpu.checks import check_backward
from support.gpu.sizes import WIDTHS, widths
from support.losses import exactly

NAMES = pytest.mark.parametrize("name", ["softmax", "log_softmax"])


@pytest.mark.parametrize("branch", WIDTHS)
def test_each_layout(gpu, rng, branch):
    for width in widths(gpu, branch)[-2:]:
        check_backward(gpu, rng.normal(0, 4, (2, width)).astype(np.float32), rng)


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_dtypes_with_a_temperature(gpu, rng, dtype):
    for width in (7, 131, 40_001) if gpu.real else (7, 131):
        check_backward(gpu, rng.normal(0, 4, (3, width)).astype(dtype), rng, temperature=0.3)


@NAMES
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_confident_row_does_not_cancel(gpu, name, dtype):
    result, u = getattr(reference, name)(np.array([[12, 0, -1]], dtype)), np.array([[1, 0, 0]], dtype)
    exact = exactly(getattr(reference, f"{name}_backward"), result, u)
    assert_ulp(getattr(gpu, f"{name}_backward")(result, u), exact)


@NAMES
def test_any_input_follows_the_formula(gpu, rng, name):
    x, u = rng.normal(size=(2, 4, 6))
    x[1, 2], u[2, 0], u[3, 1] = np.nan, np.inf, np.nan
    x[2] = 0.75
    exact = exactly(getattr(reference, f"{name}_backward"), x, u)
    assert_close(getattr(gpu, f"{name}_backward")(x, u), exact, 16)


@pytest.mark.parametrize("width", [5, 70, 1700])
@pytest.mark.parametrize("replaced", [0, 1], ids=["p", "upstream"])
def test_in_place(gpu, rng, width, replaced):
    arrays = tuple(rng.random((2, 2, width * (30 if gpu.real else 1))).astype(np.float32))
    placed = gpu.send(arrays)
    assert softmaxkit.softmax_backward(*placed, out=placed[replaced]) is placed[replaced]
    assert_same(gpu.get(placed[replaced]), gpu.softmax_backward(*arrays))


def test_another_axis_and_a_wider_upstream(gpu, rng):
    p = reference.softmax(rng.normal(size=(4, 3)), 0).astype(np.float16)
    # Too large for float16, though the result is not.
    u = (70_000 + rng.normal(0, 500, p.shape)).astype(np.float32)
    result = gpu.softmax_backward(p, u, 0)
    assert result.dtype == np.float16
    assert_close(result, reference.softmax_backward(widen(p), widen(u), 0), 1)
