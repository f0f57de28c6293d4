"""Assemble what the linear kernels take: X described where it lies, and the weights in their layout."""

from typing import Any

import numpy as np

from ..._calls import Csr, Form, Objective
from .._instruction_set import CACHE_LINE
from ..formulas._reduction import LossVariant
from ..formulas._targets import Targets
from ..linear import _planning
from ..linear._matrix import Matrix
from ..linear._pipeline import Plan, Problem, scratch_bytes
from ..linear._planning import Features, Layout, Task
from ._arrays import BYTE, Array, assign, ready, record

_NO_MATRIX = Matrix(None, 0, 0, 0, None, None)


def matrix_of(X: Any) -> Matrix:
    if type(X) is Csr:
        return Matrix(X.indptr, X.indptr.itemsize, 0, X.shape[1], X.indices, X.values)
    row_stride, column_stride = X.strides
    return record(Matrix, (X, row_stride, column_stride, X.shape[1], None, None))


def dense_features(X: Form, dtype: np.dtype) -> Features:
    as_it_lies = X.dtype == dtype and (X.strides[1] == dtype.itemsize or X.shape[1] <= 1)
    return Features(X.shape[1], X.dtype, None, as_it_lies, not as_it_lies and abs(X.strides[0]) < abs(X.strides[1]))


def sparse_features(X: Csr) -> Features:
    return Features(X.shape[1], X.values.dtype, X.indices.dtype, True)


def row_cycles(
    features: Features, non_zeros: float, n_rows: int, n_classes: int, dtype: np.dtype, products: int
) -> float:
    return _planning.row_cycles(non_zeros / (n_rows or 1), n_classes, dtype, products, features.index_dtype is not None)


def task_for(objective: Objective, residuals: bool, dW: bool) -> Task:
    target_dtype = objective.target.dtype if objective.against == "distributions" else None
    return Task(LossVariant.of(objective.against, residuals, objective.options), target_dtype, dW)


def problem_for(plan: Plan, parts: int, X: Any, targets: Targets, order: Array | None = None) -> Problem:
    distributions = _NO_MATRIX if targets.distributions is None else matrix_of(targets.distributions)
    memory, n_positions = np.empty(scratch_bytes(plan, parts), BYTE), X.shape[0] if order is None else len(order)
    return record(Problem, (plan, memory, matrix_of(X), targets, distributions, order, n_positions))


def blank(layout: Layout, dtype: np.dtype, allocate: Any = np.empty) -> Array:
    """An array in that layout. Its padding is zero, and nothing else need be."""
    if not layout.aligned:
        return allocate((layout.n_rows, layout.stride), dtype)
    size = layout.n_rows * layout.stride
    memory = np.zeros(size + CACHE_LINE, dtype)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE // dtype.itemsize
    return memory[start : start + size].reshape(layout.n_rows, layout.stride)


def packed(W: Array, layout: Layout, dtype: np.dtype) -> Array:
    """W in that layout, which may be W itself."""
    source = W.T if layout.transposed else W
    if not layout.aligned:
        return ready(source, dtype)
    result = blank(layout, dtype)
    assign(result[:, : layout.n_columns], source)
    return result


def unpacked(W: Array, layout: Layout) -> Array:
    """A view with one row for each class."""
    return W[:, : layout.n_columns].T if layout.transposed else W[:, : layout.n_columns]
