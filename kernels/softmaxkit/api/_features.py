"""Check X, dense or sparse, and describe it to the linear kernels without copying it."""

from typing import Any, NamedTuple

import numpy as np

from ..cpu.linear._matrix import Matrix, is_valid_csr
from ..cpu.linear._planning import Features
from ._arrays import FLOAT64, NATIVE, Array, real_array
from ._options import bad_entry

_INDEX_DTYPES = frozenset(map(np.dtype, (np.int32, np.int64)))


class Data(NamedTuple):
    matrix: Matrix
    features: Features
    n_rows: int
    non_zeros: int

    @property
    def sparse(self) -> bool:
        return self.features.index_dtype is not None


def checked_data(X: Any, n_features: int, dtype: np.dtype) -> Data:
    sparse = type(X) is not np.ndarray and hasattr(X, "tocsr")
    if not sparse:
        X = real_array("X", X)
    if len(X.shape) != 2 or X.shape[1] != n_features:
        raise ValueError(f"X has shape {X.shape}; expected (n_rows, {n_features}), as W has {n_features} columns")
    if sparse:
        return _sparse_data(X, dtype)
    X = readable(X)
    ready = X.dtype == dtype and (X.strides[1] == dtype.itemsize or n_features <= 1)
    column_major = not ready and abs(X.strides[0]) < abs(X.strides[1])
    return Data(dense_matrix(X), Features(n_features, X.dtype, None, ready, column_major), len(X), X.size)


def readable(array: Array) -> Array:
    """The kernels convert every real dtype but long double."""
    return array.astype(FLOAT64) if array.dtype.char == "g" else array


def dense_matrix(array: Array) -> Matrix:
    row_stride, column_stride = array.strides
    return Matrix(array, row_stride, column_stride, array.shape[1], None, None)


def _sparse_data(X: Any, dtype: np.dtype) -> Data:
    if X.format != "csr":
        check_sparse_structure(X)
        X = X.tocsr()
    n_rows, n_features = X.shape
    values = real_array("X", X.data)
    values = np.ascontiguousarray(values, values.dtype if values.dtype in NATIVE else dtype)
    indptr, indices = _checked_structure(X.indptr, X.indices, n_rows, n_features, len(values))
    matrix = Matrix(indptr, indptr.itemsize, 0, n_features, indices, values)
    sparsity = 1 << (n_rows * n_features // (len(values) + 1) >> 1).bit_length()
    return Data(matrix, Features(n_features, values.dtype, indices.dtype, True, sparsity=sparsity), n_rows, len(values))


def _checked_structure(
    indptr: Array, indices: Array, n_rows: int, n_columns: int, n_values: int
) -> tuple[Array, Array]:
    index = indices.dtype if indices.dtype == indptr.dtype and indices.dtype in _INDEX_DTYPES else np.dtype(np.int64)
    indptr, indices = np.ascontiguousarray(indptr, index), np.ascontiguousarray(indices, index)
    if indptr.shape != (n_rows + 1,):
        raise ValueError(f"X.indptr has shape {indptr.shape}; expected {(n_rows + 1,)}")
    n_stored = min(indices.size, n_values)
    if not is_valid_csr(index).entry(indptr, indices, n_rows, n_columns, n_stored):
        wrong = (np.diff(indptr, prepend=0) < 0) | (indptr > n_stored)
        if wrong.any():
            position = int(wrong.argmax())
            raise bad_entry("X.indptr", indptr[position], (position,), f"it must rise from 0 to at most {n_stored}")
        _check_indices("X.indices", indices, n_columns)
    return indptr, indices


def check_sparse_structure(X: Any) -> None:
    """SciPy's own code trusts these indices, and writes out of bounds if they are wrong."""
    if X.format == "csr":
        _checked_structure(X.indptr, X.indices, X.shape[0], X.shape[1], len(X.data))
    elif X.format == "coo":
        _check_indices("X.row", X.row, X.shape[0])
        _check_indices("X.col", X.col, X.shape[1])
    elif X.format == "csc":
        _checked_structure(X.indptr, X.indices, X.shape[1], X.shape[0], len(X.data))
    elif X.format == "bsr":
        blocks = (length // block for length, block in zip(X.shape, X.blocksize, strict=True))
        _checked_structure(X.indptr, X.indices, next(blocks), next(blocks), len(X.data))


def _check_indices(name: str, indices: Array, limit: int) -> None:
    if indices.size and not (indices.min() >= 0 and indices.max() < limit):
        position = int(((indices < 0) | (indices >= limit)).argmax())
        raise bad_entry(name, indices[position], (position,), f"the index must lie in [0, {limit})")
