"""Sparse X without its empty columns, so that the cost of hashed features follows the columns in use."""

import numpy as np
from scipy import sparse

from ._blocks import Array, DataBlock, Dataset

# Dropping columns costs a copy of the indices, which a narrower table does not repay.
_LEAST_COLUMNS = 4096


def used_columns(data: Dataset, even_if_narrow: bool = False) -> Array | None:
    """The sorted columns that hold a value, or None if too few are empty to be worth dropping."""
    if data.n_features < _LEAST_COLUMNS and not even_if_narrow:
        return None
    used = data.reduce(_block_columns, _union)
    return used if used is not None and 0 < len(used) <= data.n_features // 2 else None


def all_used_columns(data: Dataset) -> Array:
    """The sorted columns of sparse data that hold a value."""
    used = data.reduce(_block_columns, _union)
    assert used is not None
    return used


def _block_columns(rows: DataBlock) -> Array | None:
    return _columns_of(rows.X) if rows.is_sparse else None


def _columns_of(X: sparse.csr_array) -> Array:
    indices = X.indices[: X.indptr[-1]]
    if len(indices) < X.shape[1] // 16:
        return np.unique(indices).astype(np.int64)
    is_used = np.zeros(X.shape[1], bool)
    is_used[indices] = True
    return np.flatnonzero(is_used)


def _union(first: Array | None, second: Array | None) -> Array | None:
    return None if first is None or second is None else np.union1d(first, second)


def _renumbered(X: sparse.csr_array, used: Array) -> sparse.csr_array:
    """X[:, used], where `used` covers every stored value. The values are not copied."""
    indices = X.indices[: X.indptr[-1]]
    if len(indices) < X.shape[1] // 16:
        positions = used.searchsorted(indices).astype(indices.dtype)
    else:
        position_of = np.zeros(X.shape[1], indices.dtype)
        position_of[used] = np.arange(len(used))
        positions = position_of[indices]
    return sparse.csr_array((X.data[: len(indices)], positions, X.indptr), (X.shape[0], len(used)))


def narrowed(data: Dataset, used: Array | None) -> Dataset:
    if used is None:
        return data
    data = data.map(_narrow_block, used)
    data.n_features = len(used)
    return data


def _narrow_block(rows: DataBlock, used: Array) -> DataBlock:
    return rows._replace(X=_renumbered(rows.X, used))


def widened(W: Array, used: Array | None, n_features: int) -> Array:
    """Values for the used columns, with zeros for the others."""
    if used is None:
        return W
    whole = np.zeros((*W.shape[:-1], n_features), W.dtype)
    whole[..., used] = W
    return whole
