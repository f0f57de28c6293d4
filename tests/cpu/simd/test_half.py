import numpy as np

from softmaxkit.cpu.simd import _half

EVERY_HALF = np.arange(2**16, dtype=np.uint16).view(np.float16)


def test_every_half_widens_as_in_numpy():
    floats = np.empty(EVERY_HALF.size, np.float32)
    _half.widen().entry(EVERY_HALF, floats, floats.size)
    np.testing.assert_array_equal(floats, EVERY_HALF.astype(np.float32))


def test_narrowing_rounds_as_in_numpy_around_every_tie():
    finite = np.unique(EVERY_HALF[np.isfinite(EVERY_HALF)]).astype(np.float32)
    ties = np.concatenate([(finite[1:] + finite[:-1]) / 2, np.float32([65520, -65520])])
    extremes = np.float32([np.inf, -np.inf, np.nan, 3e38, 1e-40])
    floats = np.concatenate([finite, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf), extremes])
    halves = np.empty(floats.size, np.float16)
    _half.narrow().entry(floats, halves, floats.size)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(halves, floats.astype(np.float16))
