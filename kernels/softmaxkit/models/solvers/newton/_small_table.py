"""Newton's steps on a small table in one compiled call, since there a step's calls of NumPy outweigh its arithmetic.

This is only a head start. The outer loop checks the result, and goes on from it if need be. It makes an L1 fit
of iris or wine three times as fast.
"""

from typing import Any

import numpy as np
from numba import types

from ....cpu.runtime._compile import jit, kernel
from ...data._column_passes import Array
from . import _active_set
from ._coordinate_descent import dot
from ._copies import DOUBLES, TABLE, VECTOR

# Up to this many multiply-adds in a Hessian, plain loops keep up with BLAS.
SMALL_HESSIAN = 4e6
# A row's exponentials, taken one at a time, cost as much as this many.
_ROW_COST = 1000
_MOST_STEPS, _HALVINGS = 30, 12
_MATRIX = types.float64[:, ::1]


def suits(n_rows: int, n_weights: int) -> bool:
    return n_rows * (n_weights**2 + _ROW_COST) <= SMALL_HESSIAN


def head_start(
    table: Array, target: Array, weight: Array, penalties: tuple[Array, Array], theta: Array, tol: float, max_iter: int
) -> tuple[int, float]:
    """Improve θ in place. Return the number of steps, and the relative gain that the last one promised.

    `table` has the standardised columns as rows, and `target` each class's targets times the rows' weights.
    `penalties` are the l1 and l2 of each column; an infinite l1 keeps its weights at 0.
    """
    n = theta.size
    scratch = (
        np.empty(target.shape),
        np.empty((2, len(weight))),
        np.empty((6, n)),
        np.empty(n, np.int64),
        np.empty(n * n),
    )
    data = table, target, weight, *penalties
    return _steps().entry(
        data, theta, np.empty_like(theta), tol, min(max_iter, _MOST_STEPS), scratch, _active_set.scratch_for(n)
    )


@jit
def _objective(data: Any, theta: Array, p: Array) -> float:
    """Leaves the probabilities in p. With two classes, the first has no row in θ."""
    table, target, weight, l1, l2 = data
    first, value = len(p) - len(theta), 0.0
    for k in range(len(p)):
        for i in range(len(weight)):
            p[k, i] = 0.0
    for k in range(len(theta)):
        for j in range(len(table)):
            w = theta[k, j]
            if w != 0:
                value += l1[j] * abs(w) + l2[j] / 2 * w * w
                _active_set.subtract_multiple(p[first + k], -w, table[j])
    for i in range(len(weight)):
        top, total = -np.inf, 0.0
        for k in range(len(p)):
            top = max(top, p[k, i])
        for k in range(len(p)):
            value += target[k, i] * (top - p[k, i])
            p[k, i] = np.exp(p[k, i] - top) + 1e-50
            total += p[k, i]
        value += weight[i] * np.log(total)
        for k in range(len(p)):
            p[k, i] /= total
    return value


_SCRATCH = types.Tuple([_MATRIX, _MATRIX, _MATRIX, types.int64[::1], VECTOR])
_DATA = types.Tuple([TABLE, TABLE, DOUBLES, DOUBLES, DOUBLES])
_RESULT = types.Tuple([types.int64, types.float64])


@kernel(lambda: _RESULT(_DATA, _MATRIX, _MATRIX, types.float64, types.int64, _SCRATCH, _active_set.SCRATCH))
def _steps(data: Any, theta: Array, trial: Array, tol: float, most: int, scratch: Any, inner: Any) -> tuple[int, float]:
    table, target, weight, l1, l2 = data
    p, rows, vectors, chosen, hessian = scratch
    gradient, slopes, present, best, thresholds = vectors[0], vectors[1], vectors[2], vectors[3], vectors[4]
    first, width, factors = len(p) - len(theta), len(table), rows[0]
    value, gain = _objective(data, theta, p), np.inf
    for step in range(most):
        n = 0
        for k in range(len(theta)):
            for i in range(len(weight)):
                factors[i] = weight[i] * p[first + k, i] - target[first + k, i]
            for j in range(width):
                trial[k, j] = w = theta[k, j]
                slope = dot(table[j], factors) + l2[j] * w
                if w or abs(slope) > l1[j] or not l1[j]:
                    chosen[n], thresholds[n] = k * width + j, l1[j]
                    gradient[n] = slopes[n] = slope
                    present[n] = best[n] = w
                    n += 1
        for e in range(n):
            k, z, last = first + chosen[e] // width, table[chosen[e] % width], -1
            for f in range(e + 1):
                other = first + chosen[f] // width
                if other != last:
                    own, last = np.float64(other == k), other
                    for i in range(len(weight)):
                        factors[i] = weight[i] * p[k, i] * (own - p[other, i]) * z[i]
                hessian[e * n + f] = hessian[f * n + e] = dot(table[chosen[f] % width], factors)
            hessian[e * n + e] += 1e-12 * hessian[e * n + e] + l2[chosen[e] % width] + 1e-100
        _active_set.minimise(hessian, slopes, best[:n], thresholds, inner)
        descent = 0.0
        for e in range(n):
            descent -= gradient[e] * (best[e] - present[e]) + thresholds[e] * (abs(best[e]) - abs(present[e]))
        length, is_lower = 1.0, False
        for _ in range(_HALVINGS):
            for e in range(n):
                trial[chosen[e] // width, chosen[e] % width] = best[e] - (1 - length) * (best[e] - present[e])
            new_value = _objective(data, trial, p)
            is_lower = new_value <= value * (1 + 1e-14) - 1e-4 * length * descent
            if is_lower:
                break
            length /= 2
        if not is_lower:
            return step, np.inf
        for k in range(len(theta)):
            for j in range(width):
                theta[k, j] = trial[k, j]
        value, gain = new_value, abs(descent) / 2 / value
        if gain <= tol:
            return step + 1, gain
    return most, gain
