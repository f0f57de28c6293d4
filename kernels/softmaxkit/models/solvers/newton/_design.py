"""X as the Newton solver reads it: column by column, standardised, with the intercept's constant as column D.

An entry is one weight, named by its class and its column. Only columns that have held an entry of the working set
are copied, and the copies serve every fold and penalty of a cross-validation.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from ...data._blocks import Array
from ...data._column_passes import dense, gather
from ...data._moments import BUFFER_VALUES, Moments
from ._copies import ColumnCopies

# A table of up to this many values (2 MB) is standardised whole, and its products are single calls of BLAS.
TABLE_VALUES = 1 << 18


class Entries(NamedTuple):
    """A working set, sorted by class. Class k's entries are those from bounds[k] to bounds[k + 1]."""

    classes: Array
    columns: Array
    bounds: Array

    @classmethod
    def of(cls, chosen: Array) -> "Entries":
        classes, columns = np.divmod(np.flatnonzero(chosen), chosen.shape[1])
        return cls(classes, columns, classes.searchsorted(np.arange(len(chosen) + 1)))


class Design:
    def __init__(self, X: Any, moments: Moments, fit_intercept: bool) -> None:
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
        if self._stays_sparse:
            gradient[:, :-1] = (self.X.T @ residual.T).T - gradient[:, -1:] * self.centre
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
        columns, which = np.unique(entries.columns, return_inverse=True)
        features = columns[columns < len(self.centre)]
        Z = np.ones((len(columns), span.stop - span.start))
        Z[: len(features)] = (
            (dense(self.X[span][:, features]) - self.centre[features]) * self.inverse_scale[features]
        ).T
        return Z[which]

    def copies(self, entries: Entries) -> ColumnCopies:
        """The copied columns, which now include those of the entries."""
        if self._copies is None:
            # Raw values are kept, which float32 holds exactly for float32 and small integers.
            dtype = np.float32 if np.can_cast(self.X.dtype, np.float32) else np.float64
            self._copies = ColumnCopies.of_intercept(self.n_rows, dtype, self.centre, self.inverse_scale)
        missing = np.unique(entries.columns[self._copies.start[entries.columns] < 0])
        full, thin = missing[self._is_full[missing]], missing[~self._is_full[missing]]
        if len(full):
            room = self._copies.add_full(full, self.n_rows)
            step = self.n_rows if self._stays_sparse else max(BUFFER_VALUES // len(full), 16)
            for start in range(0, self.n_rows, step):
                X = self.X if step >= self.n_rows else self.X[start : start + step]
                room[:, start : start + step] = dense(X[:, full]).T
        if len(thin):
            self._copies.add_thin(thin, self.X[:, thin].tocsc())
        return self._copies
