"""X as the Newton solver reads it: column by column, standardised, with the intercept's constant as column D.

An entry is one weight, named by its class and its column. Of a dense X, only columns that have held an entry of the
working set are copied. The copies serve every fold and penalty of a cross-validation.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...data._blocks import Array, DataBlock
from ...data._column_passes import dense, gather
from ...data._moments import BUFFER_VALUES, Moments, offset_ratio
from .. import _log_odds
from ._copies import ColumnCopies, batches

# A table of up to this many values (2 MB) is standardised whole, and its products are single calls of BLAS.
TABLE_VALUES = 1 << 18
# Columns whose means are at most this many deviations lose no digits that matter if they are centred after a product.
_SMALL_OFFSET = 100
# A row that counts holds nothing this large, since its squares must be finite.
_LARGEST_VALUE = 1e160


class Entries(NamedTuple):
    """A working set, sorted by class. Class k's entries are those from bounds[k] to bounds[k + 1]."""

    classes: Array
    columns: Array
    bounds: Array

    @classmethod
    def of(cls, chosen: Array) -> "Entries":
        classes, columns = np.divmod(np.flatnonzero(chosen), chosen.shape[1])
        return cls(classes, columns, classes.searchsorted(np.arange(len(chosen) + 1)))


def _clipped(X: Any) -> Any:
    """A row of weight 0 may hold values whose products overflow, and 0 times infinity is NaN."""
    values = X.data if sparse.issparse(X) else X
    if values.dtype.char != "d" or max(values.max(initial=0), -values.min(initial=0)) <= _LARGEST_VALUE:
        return X
    values = values.clip(-_LARGEST_VALUE, _LARGEST_VALUE)
    return sparse.csr_array((values, X.indices, X.indptr), X.shape) if sparse.issparse(X) else values


class Design:
    def __init__(self, rows: DataBlock, moments: Moments, fit_intercept: bool) -> None:
        X = rows.X if rows.weight is None or rows.weight.all() else _clipped(rows.X)
        self.X, (self.n_rows, n_features) = X, X.shape
        variance, n_values = moments.variance, self.n_rows * n_features
        is_table = n_values <= TABLE_VALUES and n_values <= max(8 * X.size, TABLE_VALUES // 8)
        self._stays_sparse = sparse.issparse(X) and not is_table
        # A sparse column whose mean exceeds its deviation is stored in most rows, so it may as well be dense.
        self._is_full = moments.mean**2 > variance if self._stays_sparse else np.ones(n_features, bool)
        self.centre = moments.mean * (self._is_full & fit_intercept)
        mean_square = variance + (moments.mean - self.centre) ** 2
        self.inverse_scale = (mean_square > 0) / np.sqrt(mean_square + (mean_square == 0))
        #: A constant column says nothing that the intercept does not, so its weights stay at exactly 0.
        self.live = np.append(mean_square > 0, fit_intercept)
        #: The standardised columns as rows, if X is small.
        self.table: Array | None = None
        if is_table:
            self.table = np.ones((n_features + 1, self.n_rows))
            np.subtract(dense(X).T, self.centre[:, None], out=self.table[:-1])
            self.table[:-1] *= self.inverse_scale[:, None]
        self._has_small_offsets = not is_table and offset_ratio(self.centre, self.inverse_scale) <= _SMALL_OFFSET
        self._copies: ColumnCopies | None = None

    def standardised(self, coef: Array, intercept: Array) -> Array:
        """θ, the weights of the standardised columns with the intercepts last."""
        V = np.divide(coef, self.inverse_scale, out=np.zeros(coef.shape), where=self.live[:-1])
        return np.column_stack([V, (intercept + coef @ self.centre) * self.live[-1]])

    def raw(self, theta: Array) -> tuple[Array, Array]:
        coef = theta[:, :-1] * self.inverse_scale
        return coef, theta[:, -1] - coef @ self.centre

    def gradient(self, residual: Array) -> Array:
        """The loss's gradient in all of θ, from that in the scores."""
        if self.table is not None:
            return residual @ self.table.T
        gradient = np.zeros((len(residual), len(self.live)))
        gradient[:, -1] = residual.sum(1)
        if self._stays_sparse or (len(residual) == 1 and self._has_small_offsets):
            if len(residual) == 1:
                gradient[0, :-1] = _log_odds.column_sums(self.X, residual[0])
            else:
                for some in batches(np.full(len(residual), self.X.size // 16)):
                    gradient[some, :-1] = (self.X.T @ residual[some].T).T
            gradient[:, :-1] -= gradient[:, -1:] * self.centre
            gradient[:, :-1] *= self.inverse_scale
            return gradient
        step = max(BUFFER_VALUES // len(self.centre), 16)
        buffer = np.empty((step, len(self.centre)))
        for start in range(0, self.n_rows, step):
            rows = np.arange(start, min(start + step, self.n_rows))
            Z = gather(self.X, rows, self.centre, self.inverse_scale, buffer[: len(rows)])
            gradient[:, :-1] += residual[:, start : start + step] @ Z
        return gradient

    def scores(self, entries: Entries, weights: Array) -> Array:
        """The scores that these weights of the entries give."""
        if self.table is None:
            scores = np.zeros((len(entries.bounds) - 1, self.n_rows))
            self.copies(entries).add_scores(entries.classes, entries.columns, weights, scores)
            return scores
        theta = np.zeros((len(entries.bounds) - 1, len(self.live)))
        theta[entries.classes, entries.columns] = weights
        return theta @ self.table

    def values(self, entries: Entries, span: slice) -> Array:
        """A new array with each entry's standardised column, over a span of the rows."""
        if self.table is not None:
            return self.table[entries.columns, span]
        return self.copies(entries).standardised(entries.columns, span)

    def copies(self, entries: Entries) -> ColumnCopies:
        """The copied columns, which now include those of the entries."""
        if self._copies is None:
            self._copies = self._first_copies()
        missing = entries.columns[self._copies.start[entries.columns] < 0]
        if len(missing):
            missing = np.unique(missing)
            room, step = self._copies.add_full(missing, self.n_rows), max(BUFFER_VALUES // len(missing), 16)
            for start in range(0, self.n_rows, step):
                room[:, start : start + step] = dense(self.X[start : start + step][:, missing]).T
        return self._copies

    def _first_copies(self) -> ColumnCopies:
        """A sparse X is turned whole, since finding any of its columns takes a pass over all of it."""
        # Raw values are kept, which float32 holds exactly for float32 and small integers.
        dtype = np.float32 if np.can_cast(self.X.dtype, np.float32) else np.float64
        columns = self.X.tocsc() if self._stays_sparse else sparse.csc_array(self.X.shape)
        columns = columns.astype(dtype, copy=False)
        columns.sum_duplicates()
        copies = ColumnCopies.starting_with(columns, ~self._is_full, self.centre, self.inverse_scale)
        full = np.flatnonzero(self._is_full & self._stays_sparse)
        for j, room in zip(full, copies.add_full(full, self.n_rows), strict=True):
            stored = slice(columns.indptr[j], columns.indptr[j + 1])
            room[columns.indices[stored]] = columns.data[stored]
        return copies
