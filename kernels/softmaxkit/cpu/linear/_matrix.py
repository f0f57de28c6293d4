"""A user's matrix as the linear kernels see it, and the conversion of some of its rows."""

import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from ..._dtypes import name_of
from .. import _tuning
from .._instruction_set import CACHE_LINE
from ..runtime._compile import Kernel, inlined, kernel
from ..runtime._pointers import BYTES, INDICES, PointerType, RoutineType, pointer_at
from ..simd._elements import element
from ..simd._flow import Variable, either, loop
from ..simd._tracing import traced
from ..simd._transpose import strip_width, transpose_rows
from ..simd._values import Pointer, Value, constant, first_lanes, lanes_of, minimum


class Matrix(NamedTuple):
    """Row i is found at `rows + i * row_stride`: its first element if dense, its `indptr` entry if sparse.

    Strides are in bytes. `indices` and `values` are None if dense.
    """

    rows: Any
    row_stride: Any
    column_stride: Any
    n_columns: Any
    indices: Any
    values: Any


MATRIX = types.NamedTuple([BYTES, types.int64, types.int64, types.int64, BYTES, BYTES], Matrix)


def index_at(X: Matrix, address: Value, position: Any) -> Value:
    """An entry of a sparse matrix's `indptr` or `indices`, whose size is the step from row to row."""
    index = Variable(constant(0))
    for narrow in either(X.row_stride == 4):
        index.value = Pointer.at(address, np.int32 if narrow else np.int64)[position].to(np.int64)
    return index.value


def features_of(X: Matrix, row: Value) -> Iterator[Value]:
    """The columns of the entries of a sparse matrix's row, from the address of its `indptr` entry."""
    for entry in loop(index_at(X, row, 0), index_at(X, row, 1)):
        yield index_at(X, X.indices.number(), entry)


def conversion_routine(real: Any) -> RoutineType:
    return RoutineType(types.void(MATRIX, INDICES, types.int64, PointerType(real), types.int64))


@functools.cache
def conversion_kernel(stored: np.dtype, dtype: np.dtype) -> Kernel:
    """Copy rows `ids[:count]` of a dense matrix of `stored` elements to `out`, `out_stride` elements apart."""
    size, same_type = stored.itemsize, stored == dtype

    @traced(numba.from_dtype(dtype))
    def read(start: Pointer, index: Value) -> Value:
        return element(start, index, stored, dtype)

    def convert(matrix: Matrix, ids: Any, count: int, out: Any, out_stride: int) -> None:
        n_columns, step = matrix.n_columns, matrix.column_stride
        if step == size:
            for i in range(count):
                upcoming = ids[min(i + _tuning.CONVERT_PREFETCH_ROWS, count - 1)]
                prefetch_bytes(matrix.rows + upcoming * matrix.row_stride, n_columns * size)
                row = matrix.rows + ids[i] * matrix.row_stride
                for d in range(n_columns):
                    out[i * out_stride + d] = read(row, d)
            return
        if same_type and matrix.row_stride == size and step % size == 0 and _is_run(ids, count):
            _transpose(pointer_at(matrix.rows, out) + ids[0], step // size, out, out_stride, n_columns, count)
            return
        # A few columns at a time, so that the cache lines of a column-major matrix serve every row.
        for first in range(0, n_columns, _tuning.CONVERT_COLUMNS):
            for i in range(count):
                start = matrix.rows + ids[i] * matrix.row_stride
                prefetch_bytes(start + (first + _tuning.CONVERT_COLUMNS + i % _tuning.CONVERT_COLUMNS) * step, 1)
                for d in range(first, min(first + _tuning.CONVERT_COLUMNS, n_columns)):
                    out[i * out_stride + d] = read(start + d * step, 0)

    variant = name_of(stored) + ("" if stored.isnative else "_swapped")
    return Kernel(convert, conversion_routine(numba.from_dtype(dtype)).signature, variant)


@inlined
def _is_run(ids: Any, count: int) -> bool:
    """Whether these are adjacent rows, enough to transpose."""
    adjacent = count >= 4
    for i in range(count):
        adjacent &= ids[i] == ids[0] + i
    return adjacent


@traced()
def prefetch_bytes(start: Pointer, size: Value) -> None:
    for offset in loop(0, size, CACHE_LINE):
        (start + offset).prefetch(level=2)


@traced()
def _transpose(source: Pointer, source_stride: Value, out: Pointer, out_stride: Value, *shape: Value) -> None:
    (n_rows, n_columns), width = shape, lanes_of(source.dtype)
    # In chunks, so that the rows being written stay in the cache until they are full.
    for start in loop(0, n_columns, _tuning.TRANSPOSE_COLUMNS):
        first = minimum(start, n_columns - strip_width(source.dtype))
        count = minimum(n_columns - first, _tuning.TRANSPOSE_COLUMNS)
        for row in loop(0, n_rows, width):
            mask = first_lanes(n_rows - row, width)
            for j, column in transpose_rows(source + row * source_stride + first, source_stride, n_rows - row, count):
                upcoming = source + (row + width + (j & (width - 1))) * source_stride + first + (j & -width)
                upcoming.prefetch(level=2)
                (out + (first + j) * out_stride + row).store(column, mask)


@kernel(lambda real: types.void(*[PointerType(real), types.int64] * 2, types.int64, types.int64))
def transpose(source: Any, source_stride: int, out: Any, out_stride: int, n_rows: int, n_columns: int) -> None:
    """Several times as fast as NumPy's. Needs four columns or more."""
    _transpose(source, source_stride, out, out_stride, n_rows, n_columns)


@kernel(lambda index: types.boolean(*[PointerType(index)] * 2, types.int64, types.int64, types.int64))
def is_valid_csr(indptr: Any, indices: Any, n_rows: int, n_columns: int, n_stored: int) -> bool:
    valid = indptr[0] >= 0 and indptr[n_rows] <= n_stored
    for row in range(n_rows):
        valid &= indptr[row] <= indptr[row + 1]
    if not valid:
        return False
    for i in range(indptr[0], indptr[n_rows]):
        valid &= (indices[i] >= 0) & (indices[i] < n_columns)
    return valid
