"""Assemble what the linear kernels take: the weights in their layout, and the problem around the data."""

from typing import Any

import numpy as np

from ..cpu._instruction_set import CACHE_LINE
from ..cpu.formulas._targets import Targets
from ..cpu.linear import _planning
from ..cpu.linear._matrix import Matrix
from ..cpu.linear._pipeline import Problem, allocate
from ..cpu.linear._planning import Layout, Task
from ..cpu.linear._products import Model
from ._arrays import Array, assign, check_shape, compute_dtype, is_ready, real_array
from ._features import Data, checked_data, dense_matrix, readable

NO_TARGETS = Targets(None, None, None, None, 0, 0.0)
NO_MATRIX = Matrix(None, 0, 0, 0, None, None)


def checked_model(X: Any, W: Any, b: Any) -> tuple[Data, Array, Array, np.dtype]:
    """X described; W as given; b ready, and zeros if None; and the dtype to compute in."""
    W = real_array("W", W)
    if W.ndim != 2:
        raise ValueError(f"W has shape {W.shape}; expected (n_classes, n_features)")
    dtype = compute_dtype(W.dtype)
    if b is None:
        b = np.zeros(len(W), dtype)
    else:
        b = real_array("b", b)
        check_shape("b", b, W.shape[:1])
    return checked_data(X, W.shape[1], dtype), W, np.ascontiguousarray(b, dtype), dtype


def blank(layout: Layout, dtype: np.dtype) -> Array:
    """An array in that layout. Its padding is zero, and nothing else need be."""
    if not layout.aligned:
        return np.empty((layout.n_rows, layout.stride), dtype)
    size = layout.n_rows * layout.stride
    memory = np.zeros(size + CACHE_LINE, dtype)
    start = -memory.__array_interface__["data"][0] % CACHE_LINE // dtype.itemsize
    return memory[start : start + size].reshape(layout.n_rows, layout.stride)


def packed(W: Array, layout: Layout, dtype: np.dtype) -> Array:
    """W in that layout, which may be W itself."""
    source = W.T if layout.transposed else W
    if not layout.aligned and is_ready(source, dtype):
        return source
    result = blank(layout, dtype)
    assign(result[:, : layout.n_columns], source)
    return result


def unpacked(W: Array, layout: Layout) -> Array:
    """A view with one row for each class."""
    return W[:, : layout.n_columns].T if layout.transposed else W[:, : layout.n_columns]


def model_of(W: Array, b: Array, stride: int) -> Model:
    return Model(W, b, len(b), stride, 1.0)


def problem_for(
    data: Data,
    model: Model,
    layout: Layout,
    targets: Targets,
    *,
    gradient: bool,
    rows: int,
    parts: int,
    order: Array | None = None,
) -> Problem:
    task, distributions = Task(), NO_MATRIX
    if targets.distributions is not None:
        distributions = dense_matrix(readable(targets.distributions))
        task = Task(targets.kind, distributions.rows.dtype, gradient)
    elif targets.labels is not None:
        task = Task(targets.kind, None, gradient)
    plan = _planning.plan_for(data.features, model.n_classes, model.W.dtype, layout, task, rows)
    n_positions = data.n_rows if order is None else len(order)
    return Problem(plan, allocate(plan, parts), data.matrix, targets, distributions, order, n_positions)


def row_cycles(data: Data, b: Array, products: int) -> float:
    return _planning.row_cycles(data.non_zeros / (data.n_rows or 1), len(b), b.dtype, products, data.sparse)
