"""Independent answers for the reference: mpmath, and numerical derivatives."""

import mpmath
import numpy as np


def to_mpmath(value):
    if not np.isfinite(value):
        return mpmath.mpf(float(value))
    numerator, denominator = value.as_integer_ratio()
    return mpmath.mpf(numerator) / denominator


def assert_fit_to_judge(actual, exact, dtype, scale=0):
    """The oracle must be good to half an ULP of the dtype that it judges."""
    info = np.finfo(dtype)
    for value, expected in zip(map(to_mpmath, np.atleast_1d(actual)), exact, strict=True):
        size = max(abs(expected), abs(scale), to_mpmath(info.smallest_normal))
        assert value == expected or abs(value - expected) <= size * float(info.eps) / 4


def numerical_gradient(function, array, step=1e-6):
    """Central differences of a function that reads `array`."""
    gradient = np.empty_like(array)
    for index in np.ndindex(array.shape):
        centre = array[index]
        array[index] = centre + step
        above = function()
        array[index] = centre - step
        gradient[index] = (above - function()) / (2 * step)
        array[index] = centre
    return gradient


def exact_log_softmax(row, temperature=1, softcap=None):
    """log p and the logsumexp, as mpmath numbers."""
    z = [to_mpmath(value) for value in row]
    if softcap is not None:
        z = [value if value == -mpmath.inf else softcap * mpmath.tanh(value / softcap) for value in z]
    top = max(z)
    shifted = [(value - top) / temperature for value in z]
    log_total = mpmath.log(mpmath.fsum(map(exp, shifted)))
    return [value - log_total for value in shifted], top / temperature + log_total


def exp(value):
    """mpmath is slow to find that the exponential of -1e300 is nothing."""
    return mpmath.exp(value) if value > -1e5 else mpmath.mpf(0)
