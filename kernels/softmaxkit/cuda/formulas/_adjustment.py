"""The soft cap and the temperature, which change the logits before anything else looks at them.

1 / temperature is split as coarse · (high + low). `coarse` is a power of two, so the logits take it exactly. The other
factor waits until the maximum has been subtracted, since rounding large logits would lose their small differences.
"""

import functools
import math
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from ..runtime._arrays import computed_in
from ..simt._exp import precision
from ..simt._primitives import Real, device, fma, fmax, reciprocal


class Adjustment(NamedTuple):
    coarse: float = 1.0
    high: float = 1.0
    low: float = 0.0
    # coarse · softcap and its inverse, or 0 for no cap.
    cap: float = 0.0
    per_cap: float = 0.0

    @property
    def tempered(self) -> bool:
        return self[:3] != (1, 1, 0)

    @property
    def capped(self) -> bool:
        return self.cap != 0


@functools.lru_cache(64)
def adjustment_for(dtype: str, temperature: float, softcap: float = math.inf) -> Adjustment:
    """Both are normal numbers of the dtype computed in, and so are their inverses. An infinite cap is none."""
    info = np.finfo(computed_in(dtype))
    # Shrinking the logits first keeps x − top from overflowing where (x − top) / temperature would not.
    coarse = max(2.0 ** -math.frexp(temperature)[1], float(info.tiny)) if temperature > 1 else 1.0
    fine = 1 / (Fraction(temperature) * Fraction(coarse))
    high = float(info.dtype.type(float(fine)))
    factors = coarse, high, float(fine - Fraction(high))
    cap = max(coarse * softcap, float(info.tiny))
    return Adjustment(*factors) if softcap == math.inf else Adjustment(*factors, cap, 1 / cap)


def _tanh_shortfall(depth: int) -> tuple[list[float], list[float]]:
    """N and D, highest term first, where 1 − tanh(a) / a = a² N(a²) / D(a²) by Lambert's continued fraction."""
    square = np.polynomial.Polynomial([0, 1])
    # From the inside out, a / tanh(a) = 1 + a² / (3 + a² / (5 + ...)).
    above, below = np.polynomial.Polynomial([2 * depth + 1]), np.polynomial.Polynomial([1])
    for term in range(2 * depth - 1, 0, -2):
        above, below = term * above + square * below, above
    return list((above - below).coef[:0:-1]), list(above.coef[::-1])


@functools.cache
def _soft_cap(dtype: str) -> Any:
    numbers = precision(dtype)
    exp, per_unit, zero, one, infinity = numbers.exp, numbers.per_unit, numbers.zero, numbers.one, numbers.infinity
    # Enough terms for the last bit, up to a = 1.
    polynomials = _tanh_shortfall(5 if numbers.name == "float32" else 9)
    numerator, denominator = (tuple(np.array(terms, numbers.name)) for terms in polynomials)

    @device
    def horner(terms: Any, x: Real) -> Real:
        result = terms[0]
        for i in range(1, len(terms)):
            result = fma(result, x, terms[i])
        return result

    @device
    def soft_cap(x: Real, cap: Real, per_cap: Real) -> Real:
        """x or ±cap, whichever is smaller, less a share of it that is at most a quarter."""
        a = abs(x) * per_cap
        square, q = a * a, exp(-(a + a), zero) * per_unit
        near = a < one
        base = x if near else cap if x > zero else -cap
        above = square * horner(numerator, square) if near else q + q
        below = horner(denominator, square) if near else one + q
        return x if x == -infinity else fma(-base, above * reciprocal(below), base)

    return soft_cap


class AdjustmentSteps(NamedTuple):
    """Device functions whose first argument is an `Adjustment`. Each does nothing for an option that is not in use.

    adjust(adjustment, x) -> the logit as the sums see it: capped, and times `coarse`
    exp(adjustment, x, top) -> unit · exp((x − top) (high + low)), for adjusted logits
    finish(adjustment, value) -> value · high, for an adjusted logit or a difference of two
    steepness(adjustment) -> 1 / temperature
    through_cap(adjustment, gradient, x) -> the gradient before the cap, from that at the adjusted logit x
    """

    adjust: Any
    exp: Any
    finish: Any
    steepness: Any
    through_cap: Any


@functools.cache
def adjustment_steps(dtype: str, tempered: bool, capped: bool) -> AdjustmentSteps:
    numbers = precision(dtype)
    real, plain_exp, steep_exp, zero, one = numbers.real, numbers.exp, numbers.steep_exp, numbers.zero, numbers.one
    soft_cap, two = _soft_cap(dtype), one + one

    @device
    def adjust(adjustment: Adjustment, x: Real) -> Real:
        if tempered:
            x *= real(adjustment.coarse)
        return soft_cap(x, real(adjustment.cap), real(adjustment.per_cap)) if capped else x

    @device
    def exp(adjustment: Adjustment, x: Real, top: Real) -> Real:
        return steep_exp(x, top, real(adjustment.high), real(adjustment.low)) if tempered else plain_exp(x, top)

    @device
    def finish(adjustment: Adjustment, value: Real) -> Real:
        return value * real(adjustment.high) if tempered else value

    @device
    def steepness(adjustment: Adjustment) -> Real:
        return real(adjustment.high) * real(adjustment.coarse) if tempered else one

    @device
    def through_cap(adjustment: Adjustment, gradient: Real, x: Real) -> Real:
        if capped:
            # The slope 1 − tanh² is room · (2 − room), which is exactly 0 at the cap and for a masked class.
            room = fmax((real(adjustment.cap) - abs(x)) * real(adjustment.per_cap), zero)
            gradient *= room * (two - room)
        return gradient

    return AdjustmentSteps(adjust, exp, finish, steepness, through_cap)
