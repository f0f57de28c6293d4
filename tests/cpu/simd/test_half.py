"""Conversions of every 16-bit float, and of long doubles, against NumPy's and ml_dtypes' own."""

import ml_dtypes
import numpy as np
import pytest

import softmaxkit
from softmaxkit.cpu.launch._arrays import converted

HALVES = [np.dtype(np.float16), np.dtype(ml_dtypes.bfloat16)]


@pytest.mark.parametrize("dtype", HALVES)
def test_widening(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    np.testing.assert_array_equal(converted(halves, np.dtype(np.float32)), halves.astype(np.float32), strict=True)


@pytest.mark.parametrize("dtype", HALVES)
@np.errstate(all="ignore")
def test_narrowing_on_and_beside_every_tie(dtype):
    exact = np.arange(2**16, dtype=np.uint16).view(dtype).astype(np.float32)
    ties = exact[:-1] / 2 + exact[1:] / 2
    floats = np.concatenate(
        [exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), [65520, 3.4e38]], dtype="f4"
    )
    np.testing.assert_array_equal(converted(floats, dtype).astype(np.float32), floats.astype(dtype).astype(np.float32))


@np.errstate(all="ignore")
def test_long_doubles_are_read_as_numpy_rounds_them(rng):
    values = rng.normal(size=200).astype(np.longdouble) / 3 * np.longdouble(2) ** rng.integers(-1000, 1000, 200)
    X = np.append(values, [0, np.inf, -np.inf, np.nan, np.finfo(np.longdouble).max])[:, None]
    np.testing.assert_array_equal(softmaxkit.linear_scores(X, [[1.0]]), X.astype(np.float64))
