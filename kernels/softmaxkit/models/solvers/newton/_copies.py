"""Copies of the columns that a working set has used, and the passes over all their rows."""

from collections.abc import Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ....cpu.runtime._compile import FASTMATH, inlined, kernel
from ...data._column_passes import Array, reads

DOUBLES, INTEGERS, TABLE = reads(types.float64), reads(types.int64), reads(types.float64, 2)
VECTOR = types.float64[::1]
SUMMING = {*FASTMATH, "reassoc"}
# A compiled call passes over about this many values before it returns to Python, which then sees a Ctrl-C.
VALUES_PER_CALL = 1 << 24


def batches(sizes: Array) -> Iterator[slice]:
    """Consecutive items, as many at a time as one call may take."""
    if sizes.sum() <= VALUES_PER_CALL:
        return iter([slice(0, len(sizes))])
    cuts = np.flatnonzero(np.diff(sizes.cumsum() // VALUES_PER_CALL)) + 1
    return (slice(*ends) for ends in pairwise([0, *cuts.tolist(), len(sizes)]))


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
    def starting_with(cls, thin: Any, is_thin: Array, centre: Array, inverse_scale: Array) -> "ColumnCopies":
        """The intercept's column, and those of the CSC matrix `thin` that `is_thin` chooses."""
        places = np.full((3, len(centre) + 1), -1, np.int64)
        np.copyto(places[:2, :-1], thin.indptr[:-1], where=is_thin)
        places[2, :-1] = np.diff(thin.indptr)
        rows = thin.indices.astype(np.int32, copy=False).view(np.uint32)
        scales = np.append(centre, 0), np.append(inverse_scale, 1)
        copies = cls(thin.data.copy(), rows, places[0], places[1], places[2], *scales)
        copies.add_full(np.array([len(centre)]), thin.shape[0])[:] = 1
        return copies

    def add_full(self, columns: Array, n_rows: int) -> Array:
        """Zeros for these columns, to be filled before any others are added."""
        self.start[columns], self.length[columns] = len(self.values) + n_rows * np.arange(len(columns)), n_rows
        return _grown(self.values, len(columns) * n_rows).reshape(-1, n_rows)

    def add_scores(self, classes: Array, columns: Array, weights: Array, scores: Array) -> None:
        for some in batches(self.length[columns]):
            _add_scores(self.values.dtype).entry(tuple(self), classes[some], columns[some], weights[some], scores)

    def standardised(self, columns: Array, span: slice) -> Array:
        """A new array with each of these columns as a row."""
        out = np.zeros((len(columns), span.stop - span.start))
        _standardise(self.values.dtype).entry(tuple(self), columns, span.start, out)
        return out

    def centres_and_curvatures(self, classes: Array, columns: Array, h: Array, recentre: bool) -> tuple[Array, Array]:
        """Each entry's raw centre, and Σ h z² about it. With `recentre`, the centre is the column's mean under h.

        A step along a column so centred is a step in its weight together with the best one in the intercept.
        """
        centres, curvatures = np.empty((2, len(columns)))
        inverse_mass = recentre / np.maximum(h.sum(1), 1e-300)
        for some in batches(self.length[columns]):
            given = classes[some], columns[some], h, inverse_mass
            _curvatures(self.values.dtype).entry(tuple(self), *given, centres[some], curvatures[some])
        return centres, curvatures


def _grown(array: Array, count: int) -> Array:
    """Lengthen in place, which never holds two copies, and return the new part."""
    array.resize(len(array) + count, refcheck=False)
    return array[len(array) - count :]


def copies_type(value: Any) -> Any:
    return types.Tuple([reads(value), reads(types.uint32), *[INTEGERS] * 3, DOUBLES, DOUBLES])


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
            at = rows[row_start[j] :]
            for i in range(length[j]):
                out[at[i]] += x[i] * factor


@kernel(lambda value: types.void(copies_type(value), INTEGERS, types.int64, types.float64[:, ::1]))
def _standardise(copies: Any, columns: Array, first: int, table: Array) -> None:
    values, rows, start, row_start, length, centre, inverse_scale = copies
    for e in range(len(columns)):
        j, out = columns[e], table[e]
        if row_start[j] < 0:
            x, middle, scale = values[start[j] + first :], centre[j], inverse_scale[j]
            for i in range(len(out)):
                out[i] = (x[i] - middle) * scale
            continue
        at, low, high = rows[row_start[j] :], 0, length[j]
        while low < high:
            half = (low + high) // 2
            low, high = (half + 1, high) if at[half] < first else (low, half)
        while low < length[j] and at[low] < first + len(out):
            out[at[low] - first] = values[start[j] + low] * inverse_scale[j]
            low += 1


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
            at = rows[row_start[j] :]
            for i in range(length[j]):
                first += h[at[i]] * x[i]
                second += h[at[i]] * x[i] * x[i]
        shift = first * inverse_mass[classes[e]] if j < len(centre) - 1 else 0.0
        # Where the subtraction cancels, its rounding error stands in for the result.
        centred = second - shift * first
        centres[e], out[e] = middle + shift, (centred + 1e-14 * second) * inverse_scale[j] * inverse_scale[j]
