"""Passes over X for the estimators: curvature, and standardised copies of chosen rows.

The functions without an underscore take X dense, in any layout and real dtype, or as a checked CSR matrix.
"""

from typing import Any

import numpy as np
from numba import types

from ...cpu.runtime._compile import jit, kernel
from ...cpu.runtime._threads import TEAM, parts_for, run, run_parts
from ...cpu.simd._tracing import share

Array = np.ndarray

_COMPILED_DTYPES = (np.float32, np.float64, np.uint8)
# NumPy passes over a table of up to this many values in about 50 µs, and needs no compile.
SMALL_VALUES = 1 << 15
# A row's curvature is raised until Newton's step in its score is at most this long.
LONGEST_SCORE_STEP = 20
# A smaller curvature changes nothing, and its products would be subnormal and slow.
LEAST_TERM = 1e-25
_GOLDEN_RATIO = (5**0.5 - 1) / 2


def reads(dtype: Any, ndim: int = 1) -> Any:
    return types.Array(dtype, ndim, "C", readonly=True)


_DOUBLES, _ROWS = reads(types.float64), reads(types.int64)
# Scratch space comes from the caller, since Numba takes longer to compile an allocation than a loop.
_ROW_BUFFERS = types.Tuple([types.int64[::1], types.int64[::1], types.float64[::1]])


def _csr_type(value: Any, index: Any) -> Any:
    return types.Tuple([reads(value), reads(index), reads(index)])


def _csr(X: Any) -> tuple[Array, Array, Array]:
    return (
        np.ascontiguousarray(X.data),
        np.ascontiguousarray(X.indices),
        np.ascontiguousarray(X.indptr, X.indices.dtype),
    )


def _is_ready(X: Array) -> bool:
    return X.flags.c_contiguous and X.flags.aligned and X.dtype in _COMPILED_DTYPES


def _converted(X: Array) -> Array:
    return np.require(X, X.dtype if X.dtype in _COMPILED_DTYPES else np.float64, ["C", "A"])


def dense(X: Any) -> Array:
    return X if isinstance(X, np.ndarray) else X.toarray()


@jit
def _merged_row(X: Any, i: int, slot: Array, columns: Array, values: Array) -> int:
    """Row i with repeated indices added up. `slot` is -1 for each column, before and after."""
    data, indices, indptr = X
    count = 0
    for entry in range(indptr[i], indptr[i + 1]):
        j = indices[entry]
        if slot[j] < 0:
            slot[j], columns[count], values[count] = count, j, 0.0
            count += 1
        values[slot[j]] += data[entry]
    for entry in range(count):
        slot[columns[entry]] = -1
    return count


def _row_buffers(n_columns: int) -> tuple[Array, Array, Array]:
    return np.full(n_columns, -1, np.int64), np.empty(n_columns, np.int64), np.empty(n_columns)


def gather(X: Any, rows: Array, centre: Array, inverse_scale: Array, out: Array, factor: Array | None = None) -> Array:
    """out[i] = factor[i] · (X[rows[i]] − centre) · inverse_scale, computed in float64.

    If `out` has a further column, it gets the intercept's constant feature, factor[i] · 1.
    """
    if X.shape[0] * X.shape[1] <= SMALL_VALUES:
        with np.errstate(over="ignore", invalid="ignore"):
            out[:, : len(centre)], out[:, len(centre) :] = (dense(X)[rows] - centre) * inverse_scale, 1
            return out if factor is None else np.multiply(out, factor[:, None], out=out)
    if not isinstance(X, np.ndarray):
        X, rows = _converted(X[rows].toarray()), np.arange(len(rows))
    elif not _is_ready(X):
        X, rows = _converted(X[rows]), np.arange(len(rows))
    factor = np.ones(len(rows)) if factor is None else factor
    run(_gather(X.dtype, out.dtype).entry, parts_for(out.size, len(rows)), X, rows, centre, inverse_scale, factor, out)
    return out


@kernel(lambda value, real: types.void(TEAM, reads(value, 2), _ROWS, _DOUBLES, _DOUBLES, _DOUBLES, real[:, ::1]))
def _gather(team: Any, X: Array, rows: Array, centre: Array, inverse_scale: Array, factor: Array, out: Array) -> None:
    run_parts(team, _gather_part, (X, rows, centre, inverse_scale, factor, out))


@jit
def _gather_part(
    X: Array, rows: Array, centre: Array, inverse_scale: Array, factor: Array, out: Array, part: int, parts: int
) -> None:
    start, stop = share(len(rows), 1, part, parts)
    for i in range(start, stop):
        x, z, row_factor = X[rows[i]], out[i], factor[i]
        for j in range(len(x)):
            z[j] = (x[j] - centre[j]) * inverse_scale[j] * row_factor
        if len(z) > len(x):
            z[len(x)] = row_factor


def gather_sparse(X: Any, rows: Array, centre: Array, inverse_scale: Array) -> tuple[Array, Array, Array]:
    """The float32 CSR arrays of (X[rows] − centre) · inverse_scale. Only the columns with a centre fill in."""
    centred = np.flatnonzero(centre)
    indptr = np.zeros(len(rows) + 1, np.int64)
    capacity = int((X.indptr[rows + 1] - X.indptr[rows]).sum()) + len(rows) * len(centred)
    out = np.empty(capacity, np.float32), np.empty(capacity, np.int64), indptr
    _gather_sparse(X.dtype, X.indices.dtype).entry(_csr(X), rows, centred, centre, inverse_scale, *out)
    return out[0][: indptr[-1]], out[1][: indptr[-1]], indptr


@kernel(
    lambda value, index: types.void(
        _csr_type(value, index), _ROWS, _ROWS, _DOUBLES, _DOUBLES, types.float32[::1], *[types.int64[::1]] * 2
    )
)
def _gather_sparse(
    X: Any, rows: Array, centred: Array, centre: Array, inverse_scale: Array, data: Array, indices: Array, indptr: Array
) -> None:
    held = np.zeros(len(centre))
    filled = 0
    for i in range(len(rows)):
        for entry in range(X[2][rows[i]], X[2][rows[i] + 1]):
            j = X[1][entry]
            if centre[j]:
                held[j] += X[0][entry]
            else:
                data[filled], indices[filled] = X[0][entry] * inverse_scale[j], j
                filled += 1
        for j in centred:
            data[filled], indices[filled] = (held[j] - centre[j]) * inverse_scale[j], j
            held[j] = 0.0
            filled += 1
        indptr[i + 1] = filled


def to_curvature(p: Array, t: Array, smoothing: float, weight: Array) -> Array:
    """Overwrite probabilities with the loss's second derivatives in the scores, weight · p (1 − p). Sum by class.

    A confident mistake has a gradient but hardly any curvature. It is given enough to bound its Newton step.
    """
    mass = np.zeros(p.shape[1])
    _to_curvature(p.dtype).function(p, t, smoothing, weight, mass)
    return mass


@kernel(lambda real: types.void(real[:, ::1], reads(real, 2), types.float64, _DOUBLES, types.float64[::1]))
def _to_curvature(p: Array, t: Array, smoothing: float, weight: Array, mass: Array) -> None:
    for i in range(len(p)):
        w = weight[i]
        for k in range(p.shape[1]):
            h = p[i, k] * (1 - p[i, k])
            least = abs(p[i, k] - (1 - smoothing) * t[i, k] - smoothing / p.shape[1]) * (1 / LONGEST_SCORE_STEP)
            h = w * (h if h > least else least)
            h = h if h > LEAST_TERM else 0.0
            p[i, k] = h
            mass[k] += h


def draw(h: Array, column: int, total: float, fraction: float) -> tuple[Array, Array, float]:
    """Sample up to about `fraction` of the rows, keeping row i with chance h[i, column] / threshold.

    `total` is the column's sum. Returns the rows, the roots of weights that undo the bias, and the threshold.
    """
    rows, roots = np.empty(len(h), np.int64), np.empty(len(h))
    threshold = total / (fraction * len(h)) if fraction < 1 else 0.0
    for _ in range(12):
        count = _draw(h.dtype).function(h, column, threshold, rows, roots)
        # When a few rows hold most of the weight, too few others are drawn to span the columns.
        if count >= fraction * len(h) / 4 or not threshold:
            break
        threshold /= 8
    return rows[:count], roots[:count], threshold


@kernel(lambda real: types.int64(reads(real, 2), types.int64, types.float64, types.int64[::1], types.float64[::1]))
def _draw(h: Array, column: int, threshold: float, rows: Array, roots: Array) -> int:
    count = 0
    for i in range(len(h)):
        # Multiples of the golden ratio spread evenly, whatever period the rows have, and need no seed.
        turns = (i + 1) * _GOLDEN_RATIO
        rows[count] = i
        count += h[i, column] > threshold * (turns - np.floor(turns))
    for drawn in range(count):
        roots[drawn] = np.sqrt(max(h[rows[drawn], column], threshold))
    return count


def add_sparse_curvature(X: Any, start: int, h: Array, sums: Array) -> None:
    """sums[j, 0] += Σ h[i] x_ij and sums[j, 1] += Σ h[i] x_ij², over the len(h) rows from `start`."""
    _sparse_curvature(X.dtype, X.indices.dtype, h.dtype).function(_csr(X), _row_buffers(len(sums)), start, h, sums)


@kernel(
    lambda value, index, real: types.void(
        _csr_type(value, index), _ROW_BUFFERS, types.int64, reads(real, 2), real[:, :, ::1]
    )
)
def _sparse_curvature(X: Any, buffers: Any, start: int, h: Array, sums: Array) -> None:
    slot, columns, values = buffers
    for i in range(len(h)):
        for entry in range(_merged_row(X, start + i, slot, columns, values)):
            j, x = np.uint64(columns[entry]), h.dtype.type(values[entry])
            for k in range(h.shape[1]):
                sums[j, 0, k] += h[i, k] * x
                sums[j, 1, k] += h[i, k] * x * x
