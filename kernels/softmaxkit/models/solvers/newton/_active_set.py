"""The exact minimum of a quadratic plus an L1 penalty, given its Hessian.

Coordinate descent picks the non-zero weights and their signs. With those fixed the problem is a linear system, which
Cholesky's method solves however correlated the columns are. A weight that would change sign stops at 0 and leaves.
"""

from typing import Any

import numpy as np
from numba import types

from ....cpu.runtime._compile import inlined, jit, kernel
from ...data._column_passes import Array
from ._coordinate_descent import best_weight

_ROUNDS, _SWEEPS = 40, 3
# The search ends when a sweep gains less than this share of what it has gained in all.
_SETTLED = 1e-7
# Collinear columns leave pivots of 0, or by rounding below it.
_LEAST_PIVOT = 1e-13


def minimum(hessian: Array, gradient: Array, weights: Array, l1: Array) -> Array:
    """The v that minimises gᵀ(v − w) + ½ (v − w)ᵀ H (v − w) + Σ l1 |v|."""
    best = weights.copy()
    _minimise().entry(hessian.ravel(), gradient.copy(), best, l1, scratch_for(len(best)))
    return best


def scratch_for(n: int) -> tuple[Array, ...]:
    return np.empty(n * n), np.empty(n, np.int64), *np.empty((3, n))


@inlined
def subtract_multiple(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] -= factor * source[i]


@jit
def _factorise(H: Array, width: int, free: Array, n: int, U: Array) -> None:
    """The upper triangle, with rows of length n, for which Uᵀ U = H[free, free]."""
    for i in range(n):
        row = U[i * n + i : i * n + n]
        for j in range(n - i):
            row[j] = H[free[i] * width + free[i + j]]
        # Four rows at a time, since the pace is set by loading and storing `row`.
        for k in range(0, i - 3, 4):
            a, b, c, d = U[k * n + i :], U[k * n + n + i :], U[k * n + 2 * n + i :], U[k * n + 3 * n + i :]
            fa, fb, fc, fd = a[0], b[0], c[0], d[0]
            for j in range(n - i):
                row[j] -= fa * a[j] + fb * b[j] + fc * c[j] + fd * d[j]
        for k in range(i - i % 4, i):
            subtract_multiple(row, U[k * n + i], U[k * n + i :])
        floor = _LEAST_PIVOT * H[free[i] * (width + 1)]
        row[0] = row[0] if row[0] > floor else floor
        scale = 1 / np.sqrt(row[0])
        for j in range(n - i):
            row[j] *= scale


@jit
def _solve(U: Array, n: int, x: Array) -> None:
    for i in range(n):
        x[i] /= U[i * n + i]
        subtract_multiple(x[i + 1 : n], x[i], U[i * n + i + 1 :])
    for i in range(n - 1, -1, -1):
        total, row, known = x[i], U[i * n + i + 1 : i * n + n], x[i + 1 :]
        for j in range(len(row)):
            total -= row[j] * known[j]
        x[i] = total / U[i * n + i]


@jit
def _remove(U: Array, n: int, q: int) -> None:
    """Make row and column q of the factorised matrix those of the identity, by rotating its row into the later ones."""
    for i in range(q + 1, n):
        row, spare = U[i * n + i : i * n + n], U[q * n + i :]
        length = np.sqrt(row[0] * row[0] + spare[0] * spare[0])
        cosine, sine = row[0] / length, spare[0] / length
        for j in range(n - i):
            row[j], spare[j] = cosine * row[j] + sine * spare[j], cosine * spare[j] - sine * row[j]
        spare[0] = 0.0
    for i in range(q):
        U[i * n + q] = 0.0
    U[q * n + q] = 1.0


@jit
def _descend_with_fixed_signs(H: Array, gradient: Array, w: Array, l1: Array, scratch: Any) -> float:
    """Return how far the objective fell."""
    U, free, downhill, step, _ = scratch
    n, fall = 0, 0.0
    for e in range(len(w)):
        if w[e] or not l1[e]:
            free[n], downhill[n] = e, -gradient[e] - (l1[e] if w[e] > 0 else -l1[e])
            n += 1
    _factorise(H, len(w), free, n, U)
    for _ in range(n):
        for i in range(n):
            step[i] = downhill[i]
        _solve(U, n, step)
        length, blocked = 1.0, -1
        for i in range(n):
            e = free[i]
            if l1[e] and w[e] * step[i] < 0 and -w[e] / step[i] < length:
                length, blocked = -w[e] / step[i], i
        for i in range(n):
            w[free[i]] += length * step[i]
            fall += length * (1 - length / 2) * step[i] * downhill[i]
            downhill[i] *= 1 - length
        if blocked < 0:
            break
        w[free[blocked]] = downhill[blocked] = 0.0
        _remove(U, n, blocked)
    return fall


_VECTOR = types.float64[::1]
SCRATCH = types.Tuple([_VECTOR, types.int64[::1], _VECTOR, _VECTOR, _VECTOR])


@kernel(lambda: types.void(_VECTOR, _VECTOR, _VECTOR, _VECTOR, SCRATCH))
def _minimise(H: Array, gradient: Array, w: Array, l1: Array, scratch: Any) -> None:
    minimise(H, gradient, w, l1, scratch)


@jit
def minimise(H: Array, gradient: Array, w: Array, l1: Array, scratch: Any) -> None:
    """`minimum` in place, for compiled code. H holds its rows end to end, and the gradient follows w."""
    n, before = len(w), scratch[4]
    total = 0.0
    for turn in range(_ROUNDS * _SWEEPS):
        fall = 0.0
        for e in range(len(w)):
            best = best_weight(w[e], gradient[e], H[e * n + e], l1[e])
            if best != w[e]:
                fall += H[e * n + e] * (best - w[e]) ** 2 / 2
                subtract_multiple(gradient[:n], w[e] - best, H[e * n :])
                w[e] = best
        total += fall
        if turn % _SWEEPS == 0 and fall <= _SETTLED * total:
            return
        if turn % _SWEEPS == _SWEEPS - 1:
            for e in range(len(w)):
                before[e] = w[e]
            total += _descend_with_fixed_signs(H, gradient, w, l1, scratch)
            for e in range(len(w)):
                subtract_multiple(gradient[:n], before[e] - w[e], H[e * n :])
