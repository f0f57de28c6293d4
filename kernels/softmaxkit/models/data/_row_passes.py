"""Run a traced job over the rows of X: dense in any layout and real dtype, or CSR. X is read where it lies."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..._dtypes import FLOAT64
from ...cpu._tuning import CYCLES_PER_CALL
from ...cpu.runtime._compile import Kernel
from ...cpu.runtime._pointers import BYTES, DOUBLES
from ...cpu.runtime._threads import TEAM, parts_for, run
from ...cpu.simd._flow import loop
from ...cpu.simd._tracing import share_of, traced_parts
from ...cpu.simd._values import Pointer, Value, minimum
from ._traced_rows import Block, DenseBlock, SparseBlock

# A job may read a block twice, the second time from the cache.
_BLOCK_BYTES, MOST_BLOCK_ROWS = 1 << 15, 512
# Where the columns are contiguous, a block takes enough of each for the processor to read ahead.
_LEAST_ROWS = {"rows": 8, "columns": 256, "sparse": 8}
_DENSE_VALUE_CYCLES, _SPARSE_VALUE_CYCLES, _ROW_CYCLES = 1, 6, 15
# X in another byte order, or with no contiguous axis, is converted this many values at a time.
_CONVERTED_VALUES = 1 << 17
# Two cache lines, which keep one part's results away from the next's.
_GAP = 16

# Values, indices and indptr; the bytes between lines; the first row's number, and the numbers of rows, of columns,
# and of a block's rows.
_MATRIX = types.Tuple([BYTES] * 3 + [types.int64] * 5)


class Job:
    """Traced code, called as `body(blocks, results, *arguments)` for each part of the rows."""

    def __init__(self, body: Callable[..., None], *argument_types: Any) -> None:
        self.body, self.argument_types = body, argument_types


class _Storage(NamedTuple):
    #: What lies side by side: "rows", "columns", or the entries of "sparse" rows.
    layout: str
    values: np.dtype
    indices: np.dtype | None


def zeros_for_parts(X: Any, width: int) -> np.ndarray:
    """At least `width` results for each part that X is worth. A part must repay the adding up of its results."""
    return np.zeros((parts_for(_cycles(X), X.size // (2 * width + 1) + 1), width + _GAP))


def run_job(job: Job, X: Any, results: np.ndarray, *arguments: Any) -> None:
    n_rows, n_columns = X.shape
    is_sparse = not isinstance(X, np.ndarray)
    in_place = is_sparse or (X.dtype.isnative and X.itemsize in X.strides and X.itemsize <= 8)
    step = max(n_rows * CYCLES_PER_CALL // (_cycles(X) + 1) if in_place else _CONVERTED_VALUES // n_columns, 1)
    arrays: tuple[Any, ...]
    for first in range(0, n_rows, step):
        count = min(step, n_rows - first)
        if is_sparse:
            values, indices = np.ascontiguousarray(X.data), np.ascontiguousarray(X.indices)
            indptr = np.ascontiguousarray(X.indptr[first : first + count + 1], indices.dtype)
            storage, arrays = _Storage("sparse", values.dtype, indices.dtype), (values, indices, indptr, 0)
        else:
            values = X[first : first + count] if in_place else np.array(X[first : first + count], FLOAT64, order="C")
            by_row = values.strides[1] == values.itemsize
            storage = _Storage("rows" if by_row else "columns", values.dtype, None)
            arrays = values, None, None, values.strides[not by_row]
        fitting = _BLOCK_BYTES * n_rows // (X.size * values.itemsize + 1) // 8 * 8
        matrix = *arrays, first, count, n_columns, min(max(fitting, _LEAST_ROWS[storage.layout]), MOST_BLOCK_ROWS)
        run(_kernel(job, storage).entry, len(results), matrix, results, results.shape[1], arguments)


def _cycles(X: Any) -> int:
    per_value = _DENSE_VALUE_CYCLES if isinstance(X, np.ndarray) else _SPARSE_VALUE_CYCLES
    return X.size * per_value + X.shape[0] * _ROW_CYCLES


@functools.cache
def _kernel(job: Job, storage: _Storage) -> Kernel:
    @traced_parts
    def in_parts(X: Any, results: Pointer, width: Value, arguments: Any, part: Value, parts: Value) -> None:
        job.body(_blocks(X, storage, part, parts), results + part * width, *arguments)

    def row_pass(team: Any, X: Any, results: Any, width: int, arguments: Any) -> None:
        in_parts(team, X, results, width, arguments)

    signature = types.void(TEAM, _MATRIX, DOUBLES, types.int64, types.Tuple(job.argument_types))
    return Kernel(row_pass, signature, "_".join(map(str, (job.body.__name__, *storage))))


def _blocks(X: Any, storage: _Storage, part: Value, parts: Value) -> Iterator[Block]:
    values, indices, indptr, stride, offset, n_rows, n_columns, block_rows = X
    start, stop = share_of(n_rows, 8, part, parts)
    for first in loop(start, stop, block_rows):
        count, stored = minimum(block_rows, stop - first), storage.values
        if storage.layout == "sparse":
            own = indptr.view(storage.indices) + first
            yield SparseBlock(offset + first, count, values, stored, indices.view(storage.indices), own)
        else:
            by_row = storage.layout == "rows"
            corner = values + first * (stride if by_row else stored.itemsize)
            yield DenseBlock(offset + first, count, n_columns, corner, stored, stride, by_row)
