"""SciPy's sparse matrices. Its own code trusts their indices, and writes out of bounds if they are wrong."""

from typing import Any

import numpy as np

from ..._calls import Csr
from ...cpu.linear._matrix import is_valid_csr
from ._entries import bad_entry

_INDEX_DTYPES = frozenset(map(np.dtype, (np.int32, np.int64)))


def checked_csr(X: Any) -> Csr:
    if len(X.shape) != 2:
        raise ValueError(f"X has shape {X.shape}; expected (n_rows, n_features)")
    if X.format != "csr":
        check_sparse_structure(X)
        X = X.tocsr()
    return Csr(
        X.shape,
        *_checked_structure(X.indptr, X.indices, X.shape[0], X.shape[1], len(X.data)),
        np.ascontiguousarray(X.data),
    )


def _checked_structure(indptr: Any, indices: Any, n_rows: int, n_columns: int, n_values: int) -> tuple[Any, Any]:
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


def _check_indices(name: str, indices: Any, limit: int) -> None:
    if indices.size and not (indices.min() >= 0 and indices.max() < limit):
        position = int(((indices < 0) | (indices >= limit)).argmax())
        raise bad_entry(name, indices[position], (position,), f"the index must lie in [0, {limit})")
