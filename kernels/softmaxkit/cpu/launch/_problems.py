"""Assemble what the linear kernels take: X described where it lies, and the weights in their layout."""

from typing import Any

import numpy as np
from numpy import empty

from ..._calls import Csr, LossForm
from .._instruction_set import CACHE_LINE
from ..formulas._reduction import LossVariant
from ..formulas._targets import Targets
from ..linear._matrix import Matrix
from ..linear._planning import Features, Layout, Wanted
from ._arrays import BYTE, Array, assign, ready

_NO_MATRIX = Matrix(None, 0, 0, 0, None, None)


def matrix_of(X: Any) -> Any:
    """The fields of a `Matrix`."""
    if type(X) is Csr:
        return X.indptr, X.indptr.itemsize, 0, X.shape[1], X.indices, X.values
    down, across = X.strides
    return X, down, across, X.shape[1], None, None


def features_of(X: Any, dtype: np.dtype) -> tuple[Features, int]:
    """The form of X, and its number of non-zeros."""
    if type(X) is Csr:
        return Features(X.shape[1], X.values.dtype, X.indices.dtype, True), len(X.values)
    (n_rows, n_features), (down, across) = X.shape, X.strides
    as_it_lies = X.dtype == dtype and (across == dtype.itemsize or n_features <= 1)
    return Features(
        n_features, X.dtype, None, as_it_lies, not as_it_lies and abs(down) < abs(across)
    ), n_rows * n_features


def wanted_for(form: LossForm, residuals: bool, dW: bool) -> Wanted:
    target_dtype = form.target.dtype if form.against == "distributions" else None
    return Wanted(LossVariant.of(form.against, residuals, form.on), target_dtype, dW)


def problem_for(pipeline: Array, n_bytes: int, X: Any, targets: Targets, order: Array | None = None) -> Any:
    """The fields of a `Problem`."""
    distributions = _NO_MATRIX if targets.distributions is None else matrix_of(targets.distributions)
    n_positions = X.shape[0] if order is None else len(order)
    return pipeline, empty(n_bytes, BYTE), matrix_of(X), targets, distributions, order, n_positions


def blank(layout: Layout, dtype: np.dtype, allocate: Any = np.empty) -> Array:
    """An array in that layout. Its padding is zero, and nothing else need be."""
    if not layout.aligned:
        return allocate((layout.n_rows, layout.stride), dtype)
    size = layout.n_rows * layout.stride
    memory = np.zeros(size + CACHE_LINE, dtype)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE // dtype.itemsize
    return memory[start : start + size].reshape(layout.n_rows, layout.stride)


def laid_out(W: Array, layout: Layout, dtype: np.dtype) -> Array:
    """W in that layout, which may be W itself."""
    source = W.T if layout.transposed else W
    if not layout.aligned:
        return ready(source, dtype)
    result = blank(layout, dtype)
    assign(result[:, : layout.n_columns], source)
    return result


def by_class(W: Array, layout: Layout) -> Array:
    """A view with one row for each class."""
    return W[:, : layout.n_columns].T if layout.transposed else W[:, : layout.n_columns]
