"""The bytes that the compiled kernels move, counted by the PTX interpreter on the layouts of an H100."""

import ml_dtypes
import numpy as np
import pytest

import softmaxkit
import softmaxkit_reference as reference
from softmaxkit.cuda._backend import multiply_in_place
from softmaxkit.cuda._tuning import Tuning
from support.gpu.sizes import H100_SHARED_BYTES

pytestmark = pytest.mark.slow


def passes(interpreted, array):
    """How many times the array was read and written."""
    host, traffic = array.array, interpreted.queue.traffic
    return tuple(round(traffic[way, host.ctypes.data] / host.nbytes, 3) for way in ("loaded", "stored"))


@pytest.fixture
def h100(interpreted):
    interpreted.queue.tuning = Tuning(1, H100_SHARED_BYTES)
    return interpreted


@pytest.mark.parametrize(
    ("dtype", "rows", "classes", "reads"),
    [
        (ml_dtypes.bfloat16, 4, 40_001, 1),
        (ml_dtypes.bfloat16, 2, 50_257, 1),
        (ml_dtypes.bfloat16, 1, 180_000, 1),
        # Of a longer row, only what does not fit is read again.
        (ml_dtypes.bfloat16, 1, 262_144, 1.31),
        (np.float32, 1, 90_000, 1),
    ],
)
def test_the_loss_reads_a_row_once_if_the_chip_can_hold_it(h100, rng, dtype, rows, classes, reads):
    host, labels = rng.normal(0, 3, (rows, classes)).astype(dtype), rng.integers(classes, size=rows)
    x = h100.put(host)
    softmaxkit.cross_entropy_grad(x, h100.put(labels), out=x)
    # Each thread also reads the label's logit.
    assert passes(h100, x) == pytest.approx((reads, 1), abs=0.01)
    exact = reference.cross_entropy_grad(host.astype(float), labels)[1]
    np.testing.assert_allclose(x.array.astype(float), exact, rtol=max(float(ml_dtypes.finfo(dtype).eps), 2e-6))


def test_a_backward_pass_reads_both_rows_once(h100, rng):
    p, upstream = (h100.put(rng.random((1, 45_000), np.float32)) for _ in range(2))
    exact = reference.softmax_backward(p.array.astype(float), upstream.array.astype(float))
    result = softmaxkit.softmax_backward(p, upstream)
    assert [passes(h100, array) for array in (p, upstream, result)] == [(1, 0), (1, 0), (0, 1)]
    np.testing.assert_allclose(result.array, exact, rtol=2e-6)


def test_a_mask_is_read_where_it_lies(h100, rng):
    x, where = h100.put(rng.normal(size=(6, 100)).astype(np.float32)), h100.put(np.arange(100) < 90)
    softmaxkit.softmax(x, where=where, out=x)
    assert passes(h100, x) == (1, 1)
    assert passes(h100, where) == (6, 0)
    assert len(h100.queue.traffic) == 3


@pytest.mark.parametrize(("factor", "expected"), [(1, (0, 0)), (0.5, (1, 1))])
def test_a_gradient_is_multiplied_only_by_a_factor_other_than_1(h100, factor, expected):
    gradient = h100.put(np.full(1003, 3, ml_dtypes.bfloat16))
    multiply_in_place(gradient, h100.put(np.array(factor, np.float32)))
    assert passes(h100, gradient) == expected
    assert (gradient.array == 3 * factor).all()
