"""The kernels for two classes, whose model is one row of weights. A row's score is the log-odds of the second class.

They compute in float64, with one exponential for each row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from ..._dtypes import FLOAT64
from ...cpu.runtime._compile import kernel
from ...cpu.runtime._pointers import DOUBLES, INDICES
from ...cpu.simd._elementary import CompensatedSum, exp, log1p
from ...cpu.simd._flow import Variable, loop, when
from ...cpu.simd._tracing import traced
from ...cpu.simd._values import Pointer, Value, across_lanes, constant, first_lanes, minimum, select
from ..data._blocks import Array, DataBlock
from ..data._row_passes import MOST_BLOCK_ROWS, Job, run_job, zeros_for_parts
from ..data._traced_rows import LANES, Block

# Beyond this score a probability is taken as 0, since products of such would be subnormal, and slow.
_CERTAIN_SCORE = 300

# Labels or the second class's shares; the rows' weights or null; a factor for them; and the label smoothing.
_TARGETS = types.Tuple([INDICES, DOUBLES, DOUBLES, types.float64, types.float64])


def loss_and_gradient(
    rows: DataBlock, weights: Array, intercept: float, factor: float, label_smoothing: float
) -> tuple[float, Array, float]:
    """`factor` times the weighted sum of the losses, and its gradient in the weights and in the intercept."""
    results = zeros_for_parts(rows.X, 2 + len(weights))
    run_job(_GRADIENT, rows.X, results, weights, intercept, _targets(rows, factor, label_smoothing))
    sums = _added(results)
    return float(sums[0]), sums[2 : 2 + len(weights)], float(sums[1])


def scores(X: Any, weights: Array, intercept: float) -> Array:
    out = np.full(X.shape[0], intercept)
    run_job(_SCORES, X, zeros_for_parts(X, 0), weights, out)
    return out


def column_sums(X: Any, factors: Array) -> Array:
    """Xᵀ factors."""
    results = zeros_for_parts(X, X.shape[1])
    run_job(_SUMS, X, results, factors)
    return _added(results)[: X.shape[1]]


def loss_and_derivatives(rows: DataBlock, scores: Array, factor: float, label_smoothing: float) -> tuple[float, Array]:
    """As `loss_and_gradient`, from the scores. The array holds the first and second derivatives in each."""
    out = np.empty((2, len(scores)))
    return _derivatives().entry(scores, _targets(rows, factor, label_smoothing), len(scores), out), out


def _targets(rows: DataBlock, factor: float, label_smoothing: float) -> tuple[Any, ...]:
    weight = None if rows.weight is None else np.ascontiguousarray(rows.weight, FLOAT64)
    if rows.target.ndim == 1:
        return np.ascontiguousarray(rows.target, np.int64), None, weight, factor, label_smoothing
    return None, np.ascontiguousarray(rows.target[:, 1], FLOAT64), weight, factor, label_smoothing


def _added(results: Array) -> Array:
    for other in results[1:]:
        results[0] += other
    return results[0]


def _add_gradient(blocks: Iterator[Block], results: Pointer, weights: Pointer, intercept: Value, targets: Any) -> None:
    """The results are the loss, its slope in the intercept, and those in the weights."""
    loss, slope = CompensatedSum(FLOAT64, LANES, may_be_infinite=True), Variable(constant(0, FLOAT64, LANES))
    per_row = Pointer.on_stack(FLOAT64, MOST_BLOCK_ROWS)
    for block in blocks:
        for at in loop(0, block.n_rows, LANES):
            (per_row + at).store(constant(0, FLOAT64, LANES) + intercept)
        block.add_scores(weights, per_row)
        for at, mask in _registers(block.n_rows):
            each, residual, _ = _logistic((per_row + at).load(LANES), targets, block.first_row + at, mask)
            loss.add(each)
            slope.value = slope.value + residual
            (per_row + at).store(residual)
        block.add_sums(per_row, results + 2)
    for place, total in enumerate((loss.value, slope.value)):
        results[place] = results[place] + across_lanes(Value.__add__, total)


def _add_scores(blocks: Iterator[Block], results: Pointer, weights: Pointer, out: Pointer) -> None:
    for block in blocks:
        block.add_scores(weights, out + block.first_row)


def _add_column_sums(blocks: Iterator[Block], results: Pointer, factors: Pointer) -> None:
    for block in blocks:
        block.add_sums(factors + block.first_row, results)


_GRADIENT = Job(_add_gradient, DOUBLES, types.float64, _TARGETS)
_SCORES, _SUMS = Job(_add_scores, DOUBLES, DOUBLES), Job(_add_column_sums, DOUBLES)


def _registers(count: Value) -> Iterator[tuple[Value, Value]]:
    for at in loop(0, count, LANES):
        yield at, first_lanes(count - at, LANES)


def _logistic(score: Value, targets: Any, first: Value, mask: Value) -> tuple[Value, Value, Value]:
    """The weighted loss of a register of rows, and its first and second derivatives. Masked rows give 0."""
    labels, shares, weights, factor, smoothing = targets
    second, weight = Variable(constant(0, FLOAT64, LANES)), Variable(select(mask, constant(1, FLOAT64), 0))
    with when(labels.present()):
        second.value = (labels + first).load(LANES, mask=mask).to(np.int32).to(FLOAT64)
    with when(shares.present()):
        second.value = (shares + first).load(LANES, mask=mask)
    with when(weights.present()):
        weight.value = (weights + first).load(LANES, mask=mask)
    w = weight.value * factor
    # A row of weight 0 may hold values whose score overflows.
    score = select(w > 0, score, 0)
    # In terms of the class that leads and the one that trails, nothing cancels for a confident row.
    lead, share = abs(score), select(score > 0, 1 - second.value, second.value)
    trailing = w * (share + smoothing * (0.5 - share))
    odds = select(lead > _CERTAIN_SCORE, 0, exp(-minimum(_CERTAIN_SCORE, lead)))
    leading = 1 / (1 + odds)
    slope = trailing - w * odds * leading
    loss = w * log1p(odds) + trailing * minimum(float(np.finfo(np.float64).max), lead)
    return loss, select(score > 0, slope, -slope), w * odds * leading * leading


@traced(types.float64)
def _fill_derivatives(scores: Pointer, targets: Any, count: Value, out: Pointer) -> Value:
    loss = CompensatedSum(FLOAT64, LANES, may_be_infinite=True)
    for at, mask in _registers(count):
        each, residual, curvature = _logistic((scores + at).load(LANES, mask=mask), targets, at, mask)
        loss.add(each)
        (out + at).store(residual, mask)
        (out + count + at).store(curvature, mask)
    return across_lanes(Value.__add__, loss.value)


@kernel(lambda: types.float64(DOUBLES, _TARGETS, types.int64, DOUBLES))
def _derivatives(scores: Any, targets: Any, count: int, out: Any) -> float:
    return _fill_derivatives(scores, targets, count, out)
