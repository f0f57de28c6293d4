"""Errors in units in the last place (ULP), against the reference run in a wider precision."""

import numpy as np
import pytest

from softmaxkit_reports import _ulp
from softmaxkit_reports._arrays import is_float

CONTRACT_ULP = 8


def widen(values):
    """The same numbers, in a dtype in which the reference's rounding is negligible beside theirs."""
    values = np.asarray(values)
    if not is_float(values.dtype):
        return values
    if values.itemsize >= 8 and not _ulp.has_oracle("float64"):
        pytest.skip("long double is no wider than float64 on this platform")
    return values.astype(_ulp.oracle_dtype(values.dtype))


def ulp_error(actual, exact, scale=0):
    """The suite's measure, in `actual`'s dtype, for arrays of one shape."""
    assert np.shape(actual) == np.shape(exact), f"shape {np.shape(actual)}, expected {np.shape(exact)}"
    return _ulp.ulp_error(actual, exact, scale=scale)


def assert_ulp(actual, exact, limit=CONTRACT_ULP, *, scale=0, note=""):
    __tracebackhide__ = True
    error = ulp_error(actual, exact, scale)
    if (error > limit).any():
        worst = tuple(int(i) for i in np.unravel_index(error.argmax(), error.shape))
        raise AssertionError(
            f"{error[worst]:.3g} ULP (limit {limit}) at {worst} of {error.shape}: got {np.asarray(actual)[worst]!r}, "
            f"exact {np.asarray(exact)[worst]}; {(error > limit).sum()} entries fail. {note}"
        )


def assert_close(actual, exact, limit, *, note=""):
    """Within `limit` ULP of the largest entry: the fair measure for sums whose terms cancel."""
    __tracebackhide__ = True
    assert_ulp(actual, exact, limit, scale=largest(exact), note=note)


def largest(values):
    return np.abs(values).max(initial=0, where=np.isfinite(values))


def assert_same(actual, expected):
    """Equal in dtype, shape and every value, NaN included."""
    __tracebackhide__ = True
    np.testing.assert_array_equal(actual, expected, strict=True)
