"""Vector exp and log, and a sum that does not drift."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .._instruction_set import FUSES, VECTOR_BYTES
from ._flow import Variable
from ._values import Value, broadcast, constant, fma, integers_like, lanes_of, maximum, minimum, permute, select, tree


class _Format(NamedTuple):
    # Logits this far below the maximum add nothing to any result, even 2^31 of them together.
    reach: float
    # The largest exponential is near 2^headroom, so that even the last digit of the smallest within reach is a normal
    # number. A compensated sum of such terms computes with that digit.
    headroom: int
    # ln 2 in two pieces. The first is short, so that its product with an exponent is exact even without FMA.
    ln2: tuple[float, float]
    # Minimax coefficients of (exp(r) − 1 − r) / r² for |r| ≤ ln 2 / 2.
    exp_coefficients: tuple[float, ...]
    # Terms of the series for atanh that are needed for |s| ≤ 3 − 2√2.
    log_terms: int


_FORMATS: dict[np.dtype, _Format] = {
    np.dtype(np.float32): _Format(
        reach=128,
        headroom=83,
        ln2=(0.693145751953125, 1.4286068203094173e-06),
        exp_coefficients=(0.4999999341, 0.166665201, 0.04166839448, 0.0083687816, 0.001381445439),
        log_terms=4,
    ),
    np.dtype(np.float64): _Format(
        reach=780,
        headroom=200,
        ln2=(0.6931471803691238, 1.9082149292705877e-10),
        exp_coefficients=(
            0.5000000000000011,
            0.1666666666666641,
            0.04166666666652915,
            0.008333333333495582,
            0.0013888888943931435,
            0.00019841269504898944,
            2.480149275438578e-05,
            2.755758719596811e-06,
            2.7630381403469116e-07,
            2.500001787495649e-08,
        ),
        log_terms=10,
    ),
}


class Shift(NamedTuple):
    """What `shifted_exp` needs to know about a row's maximum."""

    # What is first subtracted from each logit: 0 unless the maximum is huge, and None where it is known not to be.
    offset: Value | None
    floor: Value
    rounder: Value
    # The power of two that logits are multiplied by after that, if there is one.
    unit: Value | None = None


def is_huge(top: Value) -> Value:
    """Whether logits near `top` cannot be reduced as they stand."""
    # Beyond twice the reach, x − top is exact for every x that matters. Without FMA, n · ln 2 would not be.
    return abs(top) >= _FORMATS[top.dtype].reach * (16 if FUSES else 2)


def shift_for(top: Value, unit: Value | None = None) -> Shift:
    whole = top if unit is None else top * unit
    form, huge = _FORMATS[top.dtype], is_huge(whole)
    rest = select(huge, 0, whole)
    rounder = fma(rest, -math.log2(math.e), _plain_rounder(top.dtype, _steps(top)) + form.headroom)
    return Shift(select(huge, top, 0), rest - form.reach, rounder, unit)


def shifted_exp(x: Value, shift: Shift) -> Value:
    """exp(x) times a factor common to the row, to about 1 ULP. Never subnormal; NaN stays NaN.

    The usual exp(x − top) rounds the difference, which costs up to |x − top| ULP. Here x = n ln 2 + r
    is reduced as it stands, and the shift is applied to n.
    """
    x = x if shift.offset is None else x - shift.offset
    x = maximum(shift.floor, x if shift.unit is None else x * shift.unit)
    if _steps(x) > 1:
        return _exp_by_table(x, shift.rounder)
    power_of_two, rest = _exp_in_parts(x, shift.rounder)
    return fma(rest, power_of_two, power_of_two)


def _steps(x: Value) -> int:
    """Into how many steps a table cuts each power of two: as many as one register holds, where that is quicker."""
    return lanes_of(x.dtype) if x.dtype == np.float32 and VECTOR_BYTES > 16 else 1


def _exp_by_table(x: Value, rounder: Value) -> Value:
    """With n in eighths or sixteenths, r is so small that a cubic will do."""
    steps, ln2, scalar = _steps(x), _FORMATS[x.dtype].ln2, not x.width
    x, place = broadcast(x, x.dtype, steps, len(x.parts)), 24 - steps.bit_length()
    rounded = fma(x, math.log2(math.e), rounder)
    n, bits = rounded - rounder, rounded.view(np.int32)
    r = fma(n, -ln2[1], fma(n, -ln2[0], x))
    # The shift leaves the step's number under the exponent, so the table takes that off again.
    table = (2 ** (np.arange(steps) / steps)).astype(np.float32).view(np.int32) - (
        np.arange(steps) + 127 * steps << place
    )
    power = (permute(constant(table, np.int32, steps), bits) + (bits << place)).view(x.dtype)
    # The square's coefficient stands in for the fourth power too, with the least largest error.
    half = 0.5 + (math.sqrt(2) - 1) * (math.log(2) / steps) ** 2 / 48
    result = fma(fma(fma(r, 1 / 6, half), r * r, r), power, power)
    return result.lane(0) if scalar else result


def _exp_in_parts(x: Value, rounder: Any) -> tuple[Value, Value]:
    """2^n, times the power of two that `rounder` holds, and exp(r) − 1, for x = n ln 2 + r."""
    form = _FORMATS[x.dtype]
    rounded = fma(x, math.log2(math.e), rounder)
    n = rounded - rounder
    r = fma(n, -form.ln2[1], fma(n, -form.ln2[0], x))
    power_of_two = (rounded.view(integers_like(x.dtype)) << np.finfo(x.dtype).nmant).view(x.dtype)
    # Pairing the terms halves the chain of dependent multiply-adds, whose latency would otherwise set the pace.
    square, pairs = r * r, [form.exp_coefficients[i : i + 2] for i in range(0, len(form.exp_coefficients), 2)]
    return power_of_two, fma(_polynomial(square, [_polynomial(r, pair) for pair in pairs]), square, r)


def _plain_rounder(dtype: np.dtype, steps: int = 1) -> float:
    """Adding this rounds to a whole number of steps, and leaves that in the low bits with the bias of an exponent."""
    info = np.finfo(dtype)
    return 1.5 * 2.0**info.nmant / steps + info.maxexp - 1


def exp(x: Value) -> Value:
    """0 where the result would be subnormal, and inf from a factor of √2 below the largest number."""
    info = np.finfo(x.dtype)
    least, most = math.log(info.tiny), (info.maxexp - 0.501) * math.log(2)
    power_of_two, rest = _exp_in_parts(minimum(most, maximum(least + 1e-5, x)), _plain_rounder(x.dtype))
    return select(x < least, 0, select(x > most, np.inf, fma(rest, power_of_two, power_of_two)))


def scaled_tanh(x: Value, scale: Value) -> tuple[Value, Value]:
    """scale · tanh(x / scale), and its derivative. NaN stays NaN."""
    info = np.finfo(x.dtype)
    # Beyond this the derivative would be subnormal.
    twice = minimum(-math.log(info.tiny) - 2, abs(x) * (2 / scale))
    power_of_two, rest = _exp_in_parts(twice, _plain_rounder(x.dtype))
    expm1 = fma(rest, power_of_two, power_of_two - 1)
    # tanh is expm1 / (expm1 + 2). Near 1 its distance from 1 is found instead, which keeps the digits of both results.
    near_one = expm1 > 2
    ratio = select(near_one, -2, expm1) / (expm1 + 2)
    size = fma(ratio, scale, select(near_one, scale, 0))
    return select(x < 0, -size, size), fma(-ratio, ratio, select(near_one, -2 * ratio, 1))


def headroom(dtype: np.dtype) -> float:
    """A power of two just below every row's largest `shifted_exp`."""
    return 2.0 ** (_FORMATS[dtype].headroom - 1)


def negligible(whole: Value) -> Value:
    """Parts of `whole` up to this have a subnormal share. Flushing them avoids the processor's slow path."""
    # The margin keeps a share that is only just normal from being lost to rounding.
    return whole * 0.999 * np.finfo(whole.dtype).tiny


def beyond_reach(dtype: np.dtype) -> float:
    """Just above what `shifted_exp` gives every logit that is too far below the maximum, -inf included."""
    return math.exp(math.log(4 * headroom(dtype)) - _FORMATS[dtype].reach)


def log1p(x: Value) -> Value:
    """log(1 + x) for finite x ≥ 0, to about 1 ULP. NaN stays NaN."""
    info, integers = np.finfo(x.dtype), integers_like(x.dtype)
    one, root_half = (int(np.array(number, x.dtype).view(integers)) for number in (1, math.sqrt(0.5)))
    # 1 + x = 2^k (1 + f), with 1 + f between √½ and √2. Forming f from x itself keeps a small x whole.
    k = ((x + 1).view(integers) - root_half) >> info.nmant
    scale = (one - (k << info.nmant)).view(x.dtype)
    f = fma(x, scale, scale - 1)
    # log(1 + f) = 2 atanh(s), and 2s = f − s f. A tiny f needs no correction, and its square would be subnormal.
    small = select(abs(f) < info.eps / 4, 0, f)
    s = small / (small + 2)
    series = s * s * _polynomial(s * s, [2 / (2 * i + 3) for i in range(_FORMATS[x.dtype].log_terms)])
    return fma(k.to(np.int32).to(x.dtype), math.log(2), fma(s, series - small, f))


def _polynomial(x: Value, coefficients: Sequence[Any]) -> Any:
    result = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        result = fma(result, x, coefficient)
    return result


class CompensatedSum:
    """Kahan's sum in each lane, for terms of one sign.

    A plain running sum loses a whole ULP for each small term that follows a large one.
    """

    def __init__(self, dtype: np.dtype, width: int, registers: int = 1, may_be_infinite: bool = False) -> None:
        self._sum, self._lost = (Variable(constant(0, dtype, width, registers)) for _ in range(2))
        self._may_be_infinite = may_be_infinite

    def add(self, terms: Value) -> None:
        before = self._sum.value
        terms = tree(Value.__add__, terms.registers(len(before.parts))) + self._lost.value
        self._sum.value = after = before + terms
        lost = terms - (after - before)
        # Otherwise inf − inf would turn an infinite sum into NaN.
        self._lost.value = maximum(lost, np.finfo(lost.dtype).min) if self._may_be_infinite else lost

    @property
    def value(self) -> Value:
        return self._sum.value
