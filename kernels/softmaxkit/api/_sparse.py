"""SciPy's sparse matrices. Its own code trusts their indices, and writes out of bounds if they are wrong."""

from typing import Any

import numpy as np

from .._calls import Csr
from .._rules._entries import bad_entry
from ..cpu.linear._matrix import is_valid_csr


def checked_csr(X: Any) -> Csr:
    if len(X.shape) != 2:
        raise ValueError(f"X has shape {X.shape}; expected (n_rows, n_features)")
    if X.format != "csr":
        check_sparse_structure(X)
        X = X.tocsr()
    return Csr(X.shape, *_checked_structure(X, *X.shape), np.ascontiguousarray(X.data))


def _checked_structure(X: Any, n_rows: int, n_columns: int) -> tuple[Any, Any]:
    index = X.indices.dtype if X.indices.dtype == X.indptr.dtype in (np.int32, np.int64) else np.dtype(np.int64)
    indptr, indices = np.ascontiguousarray(X.indptr, index), np.ascontiguousarray(X.indices, index)
    if indptr.shape != (n_rows + 1,):
        raise ValueError(f"X.indptr has shape {indptr.shape}; expected {(n_rows + 1,)}")
    n_stored = min(indices.size, len(X.data))
    if not is_valid_csr(index).entry(indptr, indices, n_rows, n_columns, n_stored):
        wrong = (np.diff(indptr, prepend=0) < 0) | (indptr > n_stored)
        if wrong.any():
            position = int(wrong.argmax())
            raise bad_entry("X.indptr", indptr[position], (position,), f"it must rise from 0 to at most {n_stored}")
        _check_indices("X.indices", indices, n_columns)
    return indptr, indices


def check_sparse_structure(X: Any) -> None:
    if X.format == "coo":
        _check_indices("X.row", X.row, X.shape[0])
        _check_indices("X.col", X.col, X.shape[1])
    elif X.format in ("csr", "csc", "bsr"):
        rows, columns = (
            length // block for length, block in zip(X.shape, getattr(X, "blocksize", (1, 1)), strict=True)
        )
        _checked_structure(X, *((columns, rows) if X.format == "csc" else (rows, columns)))


def _check_indices(name: str, indices: Any, limit: int) -> None:
    if indices.size and not (indices.min() >= 0 and indices.max() < limit):
        position = int(((indices < 0) | (indices >= limit)).argmax())
        raise bad_entry(name, indices[position], (position,), f"the index must lie in [0, {limit})")
