"""Most other tests rest on the ULP measure, so it must be able to fail."""

import ml_dtypes
import numpy as np
import pytest

from support.accuracy import assert_ulp, ulp_error, widen

INF, NAN = np.inf, np.nan


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
@pytest.mark.parametrize("value", [1.0, -1.5, 1e-3, 6e4])
def test_counts_representable_steps(dtype, value):
    exact = dtype(value)
    assert ulp_error(exact + dtype(3) * np.spacing(exact), widen(exact)) == 3


@pytest.mark.parametrize(
    ("actual", "exact"), [(NAN, 1), (1, NAN), (INF, 1), (1, INF), (INF, -INF), (NAN, INF), (0, 1e-37), (1e-30, 0)]
)
def test_refuses(actual, exact):
    with pytest.raises(AssertionError, match="ULP"):
        assert_ulp(np.float32([1, actual]), np.float64([1, exact]))


@pytest.mark.parametrize(("actual", "exact"), [(NAN, NAN), (INF, INF), (-INF, -6e38), (0, 1e-39)])
def test_accepts(actual, exact):
    assert ulp_error(np.float32(actual), np.float64(exact)) == 0


def test_counts_steps_of_bfloat16():
    assert ulp_error(ml_dtypes.bfloat16(1 + 3 * 2**-7), widen(ml_dtypes.bfloat16(1))) == 3


def test_a_subnormal_result_is_either_right_or_zero():
    assert ulp_error(np.float16([0, 5 * 2**-24, 2**-15]), np.full(3, 4 * 2**-24)).tolist() == [0, 1, 508]


def test_scale_sets_the_unit():
    assert ulp_error(np.float32(2**-22), np.float64(0), scale=1) == 2


def test_shapes_do_not_broadcast():
    with pytest.raises(AssertionError, match="shape"):
        assert_ulp(np.ones(3), np.ones(1))
