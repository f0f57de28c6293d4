"""Copies of the columns that a working set has used, and the passes over all their rows."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ....cpu.runtime._compile import FASTMATH, inlined, kernel
from ...data._column_passes import Array, reads

DOUBLES, INTEGERS, TABLE = reads(types.float64), reads(types.int64), reads(types.float64, 2)
VECTOR = types.float64[::1]
SUMMING = {*FASTMATH, "reassoc"}


class ColumnCopies(NamedTuple):
    """Raw columns end to end. A full one has a value for each row; a thin one lists its rows, and is not centred."""

    values: Array
    rows: Array
    #: For each column of X and the intercept's: where its values start, and its rows. −1 stands for none.
    start: Array
    row_start: Array
    length: Array
    centre: Array
    inverse_scale: Array

    @classmethod
    def of_intercept(cls, n_rows: int, dtype: type, centre: Array, inverse_scale: Array) -> "ColumnCopies":
        places = np.full((3, len(centre) + 1), -1, np.int64)
        scales = np.append(centre, 0), np.append(inverse_scale, 1)
        copies = cls(np.empty(0, dtype), np.empty(0, np.int64), places[0], places[1], places[2], *scales)
        copies.add_full(np.array([len(centre)]), n_rows)[:] = 1
        return copies

    def add_full(self, columns: Array, n_rows: int) -> Array:
        """Room for these columns, to be filled before any others are added."""
        self.start[columns], self.length[columns] = len(self.values) + n_rows * np.arange(len(columns)), n_rows
        return _grown(self.values, len(columns) * n_rows).reshape(-1, n_rows)

    def add_thin(self, columns: Array, X: Any) -> None:
        X.sum_duplicates()
        starts = X.indptr[:-1].astype(np.int64)
        self.start[columns], self.row_start[columns] = len(self.values) + starts, len(self.rows) + starts
        self.length[columns] = np.diff(X.indptr)
        _grown(self.values, X.nnz)[:], _grown(self.rows, X.nnz)[:] = X.data, X.indices

    def add_scores(self, classes: Array, columns: Array, weights: Array, scores: Array) -> None:
        _add_scores(self.values.dtype).entry(tuple(self), classes, columns, weights, scores)

    def centres_and_curvatures(self, classes: Array, columns: Array, h: Array, recentre: bool) -> tuple[Array, Array]:
        """Each entry's raw centre, and Σ h z² about it. With `recentre`, a full column's is its mean under h.

        A step along a column so centred is a step in its weight together with the best one in the intercept.
        """
        centres, curvatures = np.empty((2, len(columns)))
        inverse_mass = recentre / np.maximum(h.sum(1), 1e-300)
        _curvatures(self.values.dtype).entry(tuple(self), classes, columns, h, inverse_mass, centres, curvatures)
        return centres, curvatures


def _grown(array: Array, count: int) -> Array:
    """Lengthen in place, which never holds two copies, and return the new part."""
    array.resize(len(array) + count, refcheck=False)
    return array[len(array) - count :]


def copies_type(value: Any) -> Any:
    return types.Tuple([reads(value), *[INTEGERS] * 4, DOUBLES, DOUBLES])


@kernel(lambda value: types.void(copies_type(value), INTEGERS, INTEGERS, DOUBLES, types.float64[:, ::1]))
def _add_scores(copies: Any, classes: Array, columns: Array, weights: Array, scores: Array) -> None:
    values, rows, start, row_start, length, centre, inverse_scale = copies
    for e in range(len(columns)):
        j = columns[e]
        x, middle, factor, out = values[start[j] :], centre[j], weights[e] * inverse_scale[j], scores[classes[e]]
        if factor and row_start[j] < 0:
            for i in range(length[j]):
                out[i] += (x[i] - middle) * factor
        elif factor:
            for i in range(length[j]):
                out[rows[row_start[j] + i]] += x[i] * factor


@inlined
def _gap(x: float, centre: float) -> float:
    """Apart from the sums, whose freedom to reorder would let a large offset cancel."""
    return x - centre


@kernel(
    lambda value: types.void(copies_type(value), INTEGERS, INTEGERS, TABLE, DOUBLES, VECTOR, VECTOR), fastmath=SUMMING
)
def _curvatures(
    copies: Any, classes: Array, columns: Array, curvature: Array, inverse_mass: Array, centres: Array, out: Array
) -> None:
    values, rows, start, row_start, length, centre, inverse_scale = copies
    for e in range(len(columns)):
        j, h, first, second = columns[e], curvature[classes[e]], 0.0, 0.0
        x, middle = values[start[j] :], centre[j]
        if row_start[j] < 0:
            for i in range(length[j]):
                gap = _gap(x[i], middle)
                first += gap * h[i]
                second += gap * gap * h[i]
        else:
            for i in range(length[j]):
                second += h[rows[row_start[j] + i]] * x[i] * x[i]
        shift = first * inverse_mass[classes[e]] if j < len(centre) - 1 else 0.0
        # Where the subtraction cancels, its rounding error stands in for the result.
        centred = second - shift * first
        centres[e], out[e] = middle + shift, (centred + 1e-14 * second) * inverse_scale[j] * inverse_scale[j]
