"""The chain rule through softmax, p (u − Σ p u), and through log_softmax, u − p Σ u, for the upstream gradient u.

Both would cancel at a class whose p is near 1. So the first of a row's sums takes only that class's u, which can then
be taken out again exactly, and the second takes the remainder.

Each formula is three device functions:
terms(x, u) -> what a class adds to the two sums
gradient(x, u, leading, remainder, lift) -> the result times `lift`, which is applied before a product can underflow
shrunk(x, u, sums) -> the result over the unit, by the plain formula, for where `gradient` overflowed on the way
"""

import functools
import math
from typing import Any

import numpy as np

from ..._operations import LOG_SOFTMAX_BACKWARD, SOFTMAX_BACKWARD
from .._tuning import WARP
from ..layouts._row_formula import RowFormula, RowJob, Summing, Sums, no_context
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Queue
from ..simt._exp import precision
from ..simt._primitives import Real, barrier, device, fma, fmax, fmin
from ..simt._reduce import SECOND_SUM_SLOT, SUM_SLOT, group_reductions
from ._adjustment import Adjustment, adjustment_for, adjustment_steps


def _softmax_terms(dtype: str) -> tuple[Any, Any, Any]:
    numbers = precision(dtype)
    per_unit, zero, one, infinity = numbers.per_unit, numbers.zero, numbers.one, numbers.infinity
    half = one / 2

    @device
    def terms(p: Real, u: Real) -> tuple[Real, Real]:
        likely = (p > half) & (abs(u) < infinity)
        return u if likely else zero, (p - one if likely else p) * u

    @device
    def gradient(p: Real, u: Real, leading: Real, remainder: Real, lift: Real) -> Real:
        return (p * lift) * ((u - leading) - remainder)

    @device
    def shrunk(p: Real, u: Real, sums: Sums) -> Real:
        return (p * u - p * (sums[0] + sums[1])) * per_unit

    return terms, gradient, shrunk


def _log_softmax_terms(dtype: str) -> tuple[Any, Any, Any]:
    numbers = precision(dtype)
    exp, per_unit, zero, one = numbers.exp, numbers.per_unit, numbers.zero, numbers.one
    # The series of expm1(r) / r, with enough terms for the last bit up to |r| = near.
    near, length = one / 3, 7 if numbers.name == "float32" else 13
    series = tuple(np.array([1 / math.factorial(n) for n in range(length, 0, -1)], numbers.name))

    @device
    def terms(log_p: Real, u: Real) -> tuple[Real, Real]:
        return (u, zero) if abs(log_p) < near else (zero, u)

    @device
    def gradient(log_p: Real, u: Real, leading: Real, remainder: Real, lift: Real) -> Real:
        if abs(log_p) < near:
            ratio = series[0]
            for i in range(1, len(series)):
                ratio = fma(ratio, log_p, series[i])
            p_less_one = ratio * log_p
            return -(u * lift) * p_less_one - (one + p_less_one) * (((leading - u) + remainder) * lift)
        e, total = exp(log_p, zero), (leading + remainder) * lift
        # p may be subnormal where its product with a large total is not.
        return u * lift - (e * (per_unit * total) if abs(total) > one else (e * per_unit) * total)

    @device
    def shrunk(log_p: Real, u: Real, sums: Sums) -> Real:
        return u * per_unit - exp(log_p, zero) * (per_unit * sums[2])

    return terms, gradient, shrunk


@functools.cache
def _formula(dtype: str, name: str, tempered: bool) -> RowFormula:
    numbers, logarithm = precision(dtype), name == "log_softmax_backward"
    unit, per_unit, zero, one, infinity = numbers.unit, numbers.per_unit, numbers.zero, numbers.one, numbers.infinity
    terms, gradient, shrunk = (_log_softmax_terms if logarithm else _softmax_terms)(dtype)
    steepness, (_, group_sums) = adjustment_steps(dtype, tempered, False).steepness, group_reductions(numbers.name)

    @device
    def absorb(
        adjustment: Adjustment, context: Any, sums: Sums, k: int, x: Real, u: Real, top: Real
    ) -> tuple[Sums, Real]:
        """Σ u can overflow, unlike Σ p u, so the third sum is Σ u over the unit."""
        leading, remainder = terms(x, u)
        return (sums[0] + leading, sums[1] + remainder, fma(u, per_unit, sums[2]) if logarithm else zero, zero), x

    @device
    def rebase(adjustment: Adjustment, sums: Sums, top: Real, new_top: Real) -> Sums:
        return sums

    @device
    def merge(sums: Sums, group: int) -> Sums:
        leading, remainder = group_sums(sums[0], sums[1], group, SUM_SLOT)
        if logarithm:
            return leading, remainder, group_sums(sums[2], zero, group, SECOND_SUM_SLOT)[0], zero
        # No other reduction comes between this one and the next row's, which reuses the slot.
        if group > WARP:
            barrier()
        return leading, remainder, zero, zero

    @device
    def conclude(adjustment: Adjustment, top: Real, sums: Sums) -> Sums:
        return sums

    @device
    def evaluate(adjustment: Adjustment, context: Any, summary: Sums) -> Real:
        return zero

    @device
    def normalise(adjustment: Adjustment, context: Any, summary: Sums) -> Sums:
        return summary

    @device
    def emit(adjustment: Adjustment, sums: Sums, k: int, kept: Real, u: Real) -> Real:
        slope = steepness(adjustment)
        lift, drop = (fmax(slope, one), fmin(slope, one)) if tempered else (one, one)
        result = gradient(kept, u, sums[0], sums[1], lift) * drop
        return result if abs(result) < infinity else shrunk(kept, u, sums) * slope * unit

    summing = Summing(absorb, rebase, merge, conclude, needs_top=False)
    return RowFormula(f"{name}, {tempered=}", dtype, "paired", summing, no_context(dtype), evaluate, normalise, emit)


OPERATIONS = SOFTMAX_BACKWARD, LOG_SOFTMAX_BACKWARD


def backward(
    queue: Queue, name: str, result: DeviceArray, upstream: DeviceArray, out: DeviceArray, temperature: float
) -> None:
    """`result` is what softmax or log_softmax gave. The three matrices have one dtype."""
    adjustment = adjustment_for(result.dtype, temperature)
    formula = _formula(result.dtype, name, adjustment.tempered)
    map_rows(queue, formula, adjustment, RowJob(result, upstream, out, absent(result.dtype)))
