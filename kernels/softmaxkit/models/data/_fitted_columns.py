"""The columns that a solver is given in place of the user's, and the way between the weights of the two."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from ._blocks import Array, DataBlock, Dataset
from ._used_columns import narrowed, widened


class FittedColumns(NamedTuple):
    n_features: int
    #: The user's columns that hold a value, or None for all of them.
    used: Array | None
    #: The value of a further column, whose weight stands in for the intercept and is penalised like the others.
    constant: float | None

    def of(self, data: Dataset) -> Dataset:
        data = narrowed(data, self.used)
        if self.constant is not None:
            width, data = data.n_features + 1, data.map(_with_constant, self.constant)
            data.n_features = width
        return data

    def narrow_model(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        """A solver's model as the weights of the used columns, and the intercept."""
        return (coef, intercept) if self.constant is None else (coef[:, :-1], coef[:, -1] * self.constant)

    def users_model(self, coef: Array, intercept: Array, dtype: type = np.float64) -> tuple[Array, Array]:
        coef, intercept = self.narrow_model(coef, intercept)
        return widened(np.ascontiguousarray(coef, dtype), self.used, self.n_features), intercept.astype(dtype)

    def solvers_model(self, coef: Array, intercept: Array) -> tuple[Array, Array]:
        coef, intercept = (coef if self.used is None else coef[:, self.used]).astype(float), intercept.astype(float)
        return (coef, intercept) if self.constant is None else (np.c_[coef, intercept / self.constant], 0 * intercept)


def _with_constant(rows: DataBlock, constant: float) -> DataBlock:
    column = np.full((rows.X.shape[0], 1), constant, np.promote_types(rows.X.dtype, np.float32))
    if rows.is_sparse:
        return rows._replace(X=sparse.hstack([rows.X, sparse.csr_array(column)], "csr"))
    return rows._replace(X=np.hstack([rows.X, column]))
