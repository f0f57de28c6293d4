"""Errors in units in the last place (ULP), against the reference run in a wider precision."""

import numpy as np
import pytest

CONTRACT_ULP = 8


def widen(values):
    """The same numbers, in a dtype in which the reference's rounding is negligible beside theirs."""
    values = np.asarray(values)
    if values.dtype.kind != "f":
        return values
    if values.dtype.itemsize < 8:
        return values.astype(np.float64)
    if np.finfo(np.longdouble).nmant <= np.finfo(np.float64).nmant:
        pytest.skip("long double is no wider than float64 on this platform")
    return values.astype(np.longdouble)


@np.errstate(all="ignore")
def ulp_error(actual, exact, scale=0):
    """Each entry's error, in ULP of `actual`'s dtype at the larger of `|exact|` and `scale`.

    The result is never NaN: a NaN or an infinity in the wrong place is an infinite error. An entry
    whose exact value is below the smallest normal number may be 0.
    """
    actual, exact = np.asarray(actual), np.asarray(exact)
    assert actual.shape == exact.shape, f"shape {actual.shape}, expected {exact.shape}"
    info = np.finfo(actual.dtype)
    rounded = exact.astype(actual.dtype)
    special = ~(np.isfinite(actual) & np.isfinite(rounded))
    same = (actual == rounded) | (np.isnan(actual) & np.isnan(rounded))
    flushed = (actual == 0) & (np.abs(rounded) < info.smallest_normal)

    magnitude = np.fmax(np.abs(rounded), np.abs(scale).astype(actual.dtype))
    _, exponent = np.frexp(np.clip(magnitude, info.smallest_normal, info.max))
    difference = np.abs(np.where(special, 0, actual).astype(exact.dtype) - np.where(special, 0, exact))
    error = np.ldexp(difference, info.nmant + 1 - exponent).astype(np.float64)
    return np.select([special & ~same, special | flushed], [np.inf, 0.0], error)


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
