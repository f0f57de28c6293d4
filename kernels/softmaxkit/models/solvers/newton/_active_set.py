"""The exact minimum of a quadratic plus an L1 penalty, given its Hessian.

Coordinate descent picks the non-zero weights and their signs. With those fixed the problem is a linear system, which
Cholesky's method solves however correlated the columns are. A weight that would change sign stops at 0 and leaves.
"""

from typing import Any

import numpy as np
from numba import types
from scipy.linalg.lapack import dpotrf

from ....cpu.runtime._compile import inlined, jit, kernel
from ...data._column_passes import Array
from ._coordinate_descent import best_weight

_ROUNDS, _SWEEPS = 40, 3
# The search ends when a sweep gains less than this share of what it has gained in all.
_SETTLED = 1e-7
# Collinear columns leave pivots of 0, or by rounding below it.
_LEAST_PIVOT = 1e-13
# Up to this many weights the whole search is one compiled call. Beyond, LAPACK factorises faster, and Ctrl-C is seen.
_ONE_CALL = 128
# How many values of the factor one call may pass over.
_VALUES_PER_CALL = 1 << 26


def minimum(hessian: Array, gradient: Array, weights: Array, l1: Array) -> Array:
    """The v that minimises gᵀ(v − w) + ½ (v − w)ᵀ H (v − w) + Σ l1 |v|."""
    best, gradient, total = weights.copy(), gradient.copy(), 0.0
    if len(best) <= _ONE_CALL:
        _minimise().entry(hessian.ravel(), gradient, best, l1, scratch_for(len(best)))
        return best
    for _ in range(_ROUNDS):
        if not (fall := _compiled_sweeps().entry(hessian.ravel(), gradient, best, l1, total)):
            break
        before, free = best.copy(), np.flatnonzero((best != 0) | (l1 == 0))
        downhill, step = -gradient[free] - l1[free] * np.sign(best[free]), np.empty(len(free))
        U, is_blocked, total = cholesky(hessian[np.ix_(free, free)]), True, total + fall
        while is_blocked:
            most = _VALUES_PER_CALL // (U.size + 1) + 1
            fall, is_blocked = _compiled_slide().entry(U.ravel(), free, downhill, step, best, l1, most)
            total += fall
        gradient += hessian @ (best - before)
    return best


def cholesky(matrix: Array) -> Array:
    """The upper triangle U for which Uᵀ U is the matrix, whose diagonal grows if rounding has made it indefinite."""
    for extra in 1e-10, 1e-7, 1e-4, 1.0:
        lower, failed = dpotrf(matrix.T, lower=True)
        if not failed:
            return lower.T
        matrix.flat[:: len(matrix) + 1] *= 1 + extra
    return np.diag(np.sqrt(matrix.diagonal()))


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
def _slide(U: Array, free: Array, downhill: Array, step: Array, w: Array, l1: Array, most: int) -> tuple[float, bool]:
    """Head for the minimum with the signs fixed, until `most` of the free weights have stopped at 0.

    Return how far the objective fell, and whether there is further to go.
    """
    n, fall = len(free), 0.0
    for _ in range(most):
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
            return fall, False
        w[free[blocked]] = downhill[blocked] = 0.0
        _remove(U, n, blocked)
    return fall, True


@jit
def _sweeps(H: Array, gradient: Array, w: Array, l1: Array, total: float) -> float:
    """How far a few sweeps lower the objective, or 0 if the first adds too little to the `total` so far."""
    n, fall = len(w), 0.0
    for turn in range(_SWEEPS):
        for e in range(n):
            best = best_weight(w[e], gradient[e], H[e * n + e], l1[e])
            if best != w[e]:
                fall += H[e * n + e] * (best - w[e]) ** 2 / 2
                subtract_multiple(gradient[:n], w[e] - best, H[e * n :])
                w[e] = best
        if turn == 0 and fall <= _SETTLED * (total + fall):
            return 0.0
    return fall


@jit
def minimise(H: Array, gradient: Array, w: Array, l1: Array, scratch: Any) -> None:
    """`minimum` in place, for compiled code. H holds its rows end to end, and the gradient follows w."""
    U, free, downhill, step, before = scratch
    n, total = len(w), 0.0
    for _ in range(_ROUNDS):
        fall, n_free = _sweeps(H, gradient, w, l1, total), 0
        if not fall:
            return
        for e in range(n):
            before[e] = w[e]
            if w[e] or not l1[e]:
                free[n_free], downhill[n_free] = e, -gradient[e] - (l1[e] if w[e] > 0 else -l1[e])
                n_free += 1
        _factorise(H, n, free, n_free, U)
        total += fall + _slide(U, free[:n_free], downhill, step, w, l1, n_free)[0]
        for e in range(n):
            subtract_multiple(gradient[:n], before[e] - w[e], H[e * n :])


_VECTOR, _PLACES = types.float64[::1], types.int64[::1]
SCRATCH = types.Tuple([_VECTOR, _PLACES, _VECTOR, _VECTOR, _VECTOR])


@kernel(lambda: types.void(*[_VECTOR] * 4, SCRATCH))
def _minimise(H: Array, gradient: Array, w: Array, l1: Array, scratch: Any) -> None:
    minimise(H, gradient, w, l1, scratch)


@kernel(lambda: types.float64(*[_VECTOR] * 4, types.float64))
def _compiled_sweeps(H: Array, gradient: Array, w: Array, l1: Array, total: float) -> float:
    return _sweeps(H, gradient, w, l1, total)


@kernel(lambda: types.Tuple([types.float64, types.boolean])(_VECTOR, _PLACES, *[_VECTOR] * 4, types.int64))
def _compiled_slide(U: Array, free: Array, downhill: Array, step: Array, w: Array, l1: Array, most: int) -> Any:
    return _slide(U, free, downhill, step, w, l1, most)
