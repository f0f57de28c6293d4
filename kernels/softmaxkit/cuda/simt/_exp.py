"""exp(x − top) for x ≤ top, without the error of rounding the difference.

Results carry a factor, the unit, so that terms too small for a normal number still add up accurately. The result is
exactly the unit at x = top, 0 at −inf, +inf at +inf and NaN at NaN.

`steep_exp(x, top, high, low)` is the same for exp((x − top) (high + low)), where `low` is below the last bit of `high`.
"""

import functools
import math
from typing import Any, NamedTuple

import numpy as np

from ..runtime._arrays import computed_in
from ._primitives import Real, device, exp2, float32, float64, fma, fmax, fmin, low_bits_as_exponent

# A result needs its own 24 or 53 bits below the normal range, and about 24 more since that many terms may add up.
HEADROOM_32, HEADROOM_64 = 48, 96

LOG2E_32, LN2_32 = np.float32(1 / math.log(2)), np.float32(math.log(2))
# Adding this rounds an exponent to a multiple of 2⁻¹⁵ or finer, after which both subtractions from it are exact.
ROUNDER_32 = np.float32(256 + HEADROOM_32)
BIASED_ROUNDER_32 = np.float32(256)
ONE_32, BIAS_32 = np.float32(1), np.float32(HEADROOM_32)

LOG2E_64 = np.float64(1 / math.log(2))
# The high part has 32 bits, so its product with an exponent is exact.
LN2_HIGH, LN2_LOW = np.float64(float.fromhex("0x1.62e42feep-1")), np.float64(float.fromhex("0x1.a39ef35793c76p-33"))
# Adding this rounds to an integer, and leaves the result's exponent field in the low bits.
ROUNDER_64 = np.float64(1.5 * 2**52 + 1023 + HEADROOM_64)
LOWEST_ARGUMENT_64 = np.float64(-(1021 + HEADROOM_64) * math.log(2))
HIGHEST_ARGUMENT_64 = np.float64((1023 - HEADROOM_64) * math.log(2))
# On |r| ≤ ln 2 / 2 the first term left out is 4e-18.
TAYLOR = tuple(np.float64(1 / math.factorial(n)) for n in range(13, -1, -1))
ZERO_64, INFINITY_64 = np.float64(0), np.float64(np.inf)


@device
def _difference(x: Real, top: Real) -> tuple[Real, Real]:
    """x − top, and its rounding error. The sum is at most 0, so the lesser term has the greater magnitude."""
    difference = x - top
    return difference, fmax(x, -top) - (difference - fmin(x, -top))


@device
def _exp_for_halves(difference: Real, error: Real) -> Real:
    return exp2(fma(difference, LOG2E_32, BIAS_32))


@device
def _exp_float32(difference: Real, error: Real) -> Real:
    rounded = fma(difference, LOG2E_32, ROUNDER_32)
    # What the rounded exponent leaves of x − top is tiny, so exp(left) = 1 + left. An infinite x makes it NaN.
    left = fmin(fma(rounded - ROUNDER_32, -LN2_32, difference) + error, ONE_32)
    power = exp2(rounded - BIASED_ROUNDER_32)
    return fma(power, left, power)


@device
def _exp_float64(difference: Real, error: Real) -> Real:
    rounded = fma(difference, LOG2E_64, ROUNDER_64)
    n = rounded - ROUNDER_64
    r = fma(n, -LN2_HIGH, difference) + fma(n, -LN2_LOW, error)
    series = TAYLOR[0]
    for i in range(1, len(TAYLOR)):
        series = fma(series, r, TAYLOR[i])
    result = series * low_bits_as_exponent(rounded)
    result = ZERO_64 if difference < LOWEST_ARGUMENT_64 else result
    return INFINITY_64 if difference > HIGHEST_ARGUMENT_64 else result


class Precision(NamedTuple):
    """How values stored as one dtype are computed."""

    name: str
    real: Any
    exp: Any
    steep_exp: Any
    unit: Real
    per_unit: Real
    zero: Real
    one: Real
    largest: Real
    infinity: Real


@functools.cache
def precision(dtype: str) -> Precision:
    name = computed_in(dtype)
    real, headroom = (float32, HEADROOM_32) if name == "float32" else (float64, HEADROOM_64)
    exp_of_sum = {"float32": _exp_float32, "float64": _exp_float64}.get(dtype, _exp_for_halves)

    @device
    def exp(x: Real, top: Real) -> Real:
        difference, error = _difference(x, top)
        return exp_of_sum(difference, error)

    @device
    def steep_exp(x: Real, top: Real, high: Real, low: Real) -> Real:
        difference, error = _difference(x, top)
        product = difference * high
        return exp_of_sum(product, fma(difference, high, -product) + fma(difference, low, error * high))

    constants = np.array([2.0**headroom, 2.0**-headroom, 0, 1, np.finfo(name).max, np.inf], name)
    return Precision(name, real, exp, steep_exp, *constants)
