"""Each column's weighted mean, spread and range, from one pass over X.

The sums are taken about a row of the data, the origin, so they do not cancel however large a column's offset is.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from ..._dtypes import FLOAT64
from ...cpu.runtime._pointers import DOUBLES
from ...cpu.simd._flow import Variable, loop
from ...cpu.simd._values import Pointer, Value, across_lanes, constant, fma, maximum, minimum, select
from ._column_passes import SMALL_VALUES, Array, dense
from ._row_passes import Job, run_job, zeros_for_parts
from ._traced_rows import LANES, DenseBlock, Lines, SparseBlock, registers

# A sparse column's record fills a cache line: the four results of a dense one, then the weight and the number of the
# counted rows that store a value, the origin, and the last row that was seen, counted from 1.
_RECORD, _WEIGHT, _COUNT, _ORIGIN, _LAST_ROW = 8, 4, 5, 6, 7


def column_statistics(X: Any, weight: Array) -> tuple[Array, Array, Array, Array]:
    """Each column's weighted mean and sum of squared deviations, and its least and greatest value.

    Rows of weight 0 add nothing but their NaN and infinities. A constant column has deviations of exactly 0.
    """
    weight, heaviest = np.ascontiguousarray(weight, FLOAT64), int(weight.argmax())
    measure = _by_numpy if X.shape[0] * X.shape[1] <= SMALL_VALUES else _dense if isinstance(X, np.ndarray) else _sparse
    origin, first, second, low, high = measure(X, weight, heaviest)
    shift = first / (weight.sum() or 1.0)
    return origin + shift, np.maximum(second - shift * first, 0), low, high


def _by_numpy(X: Any, weight: Array, heaviest: int) -> tuple[Array, ...]:
    table = np.array(dense(X).T, FLOAT64, order="C")
    origin = table[:, heaviest].copy()
    counted = table if weight.all() or not weight.any() else table[:, weight > 0]
    low, high = counted.min(1), counted.max(1)
    table -= origin[:, None]
    weighted = table * weight
    return origin, weighted.sum(1), np.einsum("ji,ji->j", weighted, table), low, high


def _dense(X: Array, weight: Array, heaviest: int) -> tuple[Array, ...]:
    origin, n_columns = np.array(X[heaviest], FLOAT64), X.shape[1]
    results = zeros_for_parts(X, 4 * n_columns)
    sums = results[:, : 4 * n_columns].reshape(-1, 4, n_columns)
    sums[:, 2:] = origin
    run_job(_DENSE, X, results, weight, origin)
    return origin, *sums[:, :2].sum(0), sums[:, 2].min(0), sums[:, 3].max(0)


def _sparse(X: Any, weight: Array, heaviest: int) -> tuple[Array, ...]:
    n_columns, row = X.shape[1], slice(*X.indptr[heaviest : heaviest + 2])
    origin = np.bincount(X.indices[row], X.data[row], n_columns).astype(FLOAT64, copy=False)
    results = zeros_for_parts(X, _RECORD * n_columns + 1)
    records = results[:, : _RECORD * n_columns].reshape(-1, n_columns, _RECORD)
    for field in 2, 3, _ORIGIN:
        records[:, X.indices[row], field] = origin[X.indices[row]]
    run_job(_SPARSE, X, results, weight, n_columns)
    if results[:, _RECORD * n_columns].any():
        X = X.astype(FLOAT64)
        X.sum_duplicates()
        return _sparse(X, weight, heaviest)
    first, second, stored, count = (records[:, :, field].sum(0) for field in (0, 1, _WEIGHT, _COUNT))
    low, high = records[:, :, 2].min(0), records[:, :, 3].max(0)
    # The difference can round to 0 beside very heavy rows, and the zeros must still be seen.
    has_zeros = count < np.count_nonzero(weight)
    zeros = np.maximum(weight.sum() - stored, 1e-300) * has_zeros * origin
    np.minimum(low, 0, out=low, where=has_zeros)
    np.maximum(high, 0, out=high, where=has_zeros)
    return origin, first - zeros, second + zeros * origin, low, high


def _counted(sums: list[Value], x: Value, origin: Value, weight: Value) -> list[Value]:
    """The four results, with one more value."""
    gap, seen = x - origin, select(weight > 0, x, origin)
    return [sums[0] + weight * gap, fma(weight * gap, gap, sums[1]), minimum(seen, sums[2]), maximum(seen, sums[3])]


def _measure_dense(blocks: Iterator[DenseBlock], results: Pointer, weights: Pointer, origins: Pointer) -> None:
    for block in blocks:
        places = [results + field * block.n_columns for field in range(4)]
        (_down_rows if block.by_row else _along_columns)(block.lines, places, weights + block.first_row, origins)


def _down_rows(rows: Lines, places: list[Pointer], weights: Pointer, origins: Pointer) -> None:
    for group in rows.groups(weights):
        for at, mask in registers(rows.length):
            origin, *sums = ((place + at).load(LANES, mask=mask) for place in (origins, *places))
            for row, weight in group:
                sums = _counted(sums, rows.load(row, at, mask), origin, constant(0, FLOAT64, LANES) + weight)
            for place, total in zip(places, sums, strict=True):
                (place + at).store(total, mask)


def _along_columns(columns: Lines, places: list[Pointer], weights: Pointer, origins: Pointer) -> None:
    for j in loop(0, columns.n_lines):
        zero = constant(0, FLOAT64, LANES)
        origin = zero + origins[j]
        sums = [Variable(start) for start in (zero, zero, origin, origin)]
        for at, mask in registers(columns.length):
            x, weight = columns.load(j, at, mask), (weights + at).load(LANES, mask=mask)
            for total, value in zip(sums, _counted([total.value for total in sums], x, origin, weight), strict=True):
                total.value = value
        for place, total, merge in zip(places, sums, (Value.__add__, Value.__add__, minimum, maximum), strict=True):
            place[j] = merge(place[j], across_lanes(merge, total.value))


def _measure_sparse(blocks: Iterator[SparseBlock], results: Pointer, weights: Pointer, n_columns: Value) -> None:
    """The result after the records counts the entries whose column their row has already had."""
    repeats = Variable(constant(0))
    for block in blocks:
        for i in loop(0, block.n_rows):
            weight, row = weights[block.first_row + i], (block.first_row + i + 1).to(FLOAT64)
            counts = select(weight > 0, constant(1, FLOAT64), 0)
            for ((x, j),) in block.entries(i):
                record = results + _RECORD * j
                repeats.value = repeats.value + (record[_LAST_ROW] == row).to(np.int64)
                sums = _counted([record[field] for field in range(4)], x, record[_ORIGIN], weight)
                for field, value in enumerate([*sums, record[_WEIGHT] + weight, record[_COUNT] + counts]):
                    record[field] = value
                record[_LAST_ROW] = row
    results[_RECORD * n_columns] = results[_RECORD * n_columns] + repeats.value.to(FLOAT64)


_DENSE, _SPARSE = Job(_measure_dense, DOUBLES, DOUBLES), Job(_measure_sparse, DOUBLES, types.int64)
