"""The chain rule through softmax, p (u − Σ p u), and through log_softmax, u − p Σ u, for the upstream gradient u.

Both would cancel at a class whose p is near 1. So the first of a row's sums takes only that class's u, which can then
be taken out again exactly, and the second takes the remainder.
"""

import functools
import math
from typing import Any

import numpy as np

from .._tuning import WARP
from ..layouts._row_operation import RowJob, RowOperation, Summing, Sums, no_context
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Queue
from ..simt._exp import precision
from ..simt._primitives import Real, barrier, device, fma
from ..simt._reduce import SUM_SLOT, group_reductions
from ._scaling import Scaling, scaling_for, scaling_steps


def _softmax_terms(dtype: str) -> tuple[Any, Any]:
    numbers = precision(dtype)
    zero, one, infinity = numbers.zero, numbers.one, numbers.infinity
    half = one / 2

    @device
    def terms(p: Real, u: Real) -> tuple[Real, Real]:
        likely = (p > half) & (abs(u) < infinity)
        return u if likely else zero, (p - one if likely else p) * u

    @device
    def gradient(p: Real, u: Real, leading: Real, remainder: Real) -> Real:
        return p * ((u - leading) - remainder)

    return terms, gradient


def _log_softmax_terms(dtype: str) -> tuple[Any, Any]:
    numbers = precision(dtype)
    exp, per_unit, zero, one = numbers.exp, numbers.per_unit, numbers.zero, numbers.one
    # The series of expm1(r) / r, with enough terms for the last bit up to |r| = near.
    near, length = one / 3, 7 if numbers.name == "float32" else 13
    series = tuple(np.array([1 / math.factorial(n) for n in range(length, 0, -1)], numbers.name))

    @device
    def terms(log_p: Real, u: Real) -> tuple[Real, Real]:
        return (u, zero) if abs(log_p) < near else (zero, u)

    @device
    def gradient(log_p: Real, u: Real, leading: Real, remainder: Real) -> Real:
        if abs(log_p) < near:
            ratio = series[0]
            for i in range(1, len(series)):
                ratio = fma(ratio, log_p, series[i])
            p_less_one = ratio * log_p
            return -u * p_less_one - (one + p_less_one) * ((leading - u) + remainder)
        return u - exp(log_p, zero) * per_unit * (leading + remainder)

    return terms, gradient


@functools.cache
def _operation(dtype: str, name: str, tempered: bool) -> RowOperation:
    zero, (_, group_sums) = precision(dtype).zero, group_reductions(precision(dtype).name)
    terms, gradient = (_log_softmax_terms if name == "log_softmax_backward" else _softmax_terms)(dtype)
    chain = scaling_steps(dtype, tempered, False).chain

    @device
    def absorb(scaling: Scaling, context: Any, sums: Sums, k: int, x: Real, u: Real, top: Real) -> tuple[Sums, Real]:
        leading, remainder = terms(x, u)
        return (sums[0] + leading, sums[1] + remainder, zero, zero), x

    @device
    def rebase(scaling: Scaling, sums: Sums, top: Real, new_top: Real) -> Sums:
        return sums

    @device
    def merge(sums: Sums, group: int) -> Sums:
        leading, remainder = group_sums(sums[0], sums[1], group, SUM_SLOT)
        # No other reduction comes between this one and the next row's, which reuses the slot.
        if group > WARP:
            barrier()
        return leading, remainder, zero, zero

    @device
    def conclude(scaling: Scaling, top: Real, sums: Sums) -> tuple[Real, Real]:
        return sums[0], sums[1]

    @device
    def evaluate(scaling: Scaling, context: Any, summary: Any) -> Real:
        return zero

    @device
    def normalise(scaling: Scaling, context: Any, summary: Any) -> tuple[Real, Real]:
        return summary

    @device
    def emit(scaling: Scaling, state: Any, k: int, kept: Real, u: Real) -> Real:
        return chain(scaling, gradient(kept, u, state[0], state[1]), zero)

    summing = Summing(absorb, rebase, merge, conclude, needs_top=False)
    return RowOperation(f"{name}, {tempered=}", dtype, "paired", summing, no_context(dtype), evaluate, normalise, emit)


def backward(
    queue: Queue, name: str, result: DeviceArray, upstream: DeviceArray, out: DeviceArray, temperature: float
) -> None:
    """`result` is what softmax or log_softmax gave. The three matrices have one dtype."""
    scaling = scaling_for(result.dtype, temperature)
    operation = _operation(result.dtype, name, scaling.tempered)
    map_rows(queue, operation, scaling, RowJob(result, upstream, out, absent(result.dtype)))
