"""The linear model's predictions, loss and gradient."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy import empty

from ..._calls import MEAN, NONE, Form, LinearGradient, LinearLossCall, PredictCall, Run, StepOptions
from ..._dtypes import FLOAT32, INT64, compute_dtype, result_dtype
from .. import _tuning
from ..formulas import _sgd
from ..formulas._softmax import row_routine
from ..formulas._targets import Targets
from ..layouts._shares import layout_of
from ..linear import _by_class, _by_row, _panels, _planning, _predict
from ..linear._by_row import Outputs
from ..linear._pipeline import Plan, scratch_bytes
from ..linear._planning import Features, Layout, Task
from ..linear._products import UNSCALED, Model, Scaling
from ..runtime._threads import ALONE, parts_for, run
from ._arrays import BYTE, Array, converted, is_ready, ready, record, rounded
from ._problems import (
    blank,
    dense_features,
    matrix_of,
    packed,
    problem_for,
    row_cycles,
    sparse_features,
    task_for,
    unpacked,
)
from ._targets import preparer


class _Schedule(NamedTuple):
    """`row_parts` of the `parts` take rows of their own: all, or one if the parts divide the classes."""

    parts: int
    row_parts: int
    layout: Layout
    plan: Plan
    scratch_bytes: int


def _scheduler(X: Form, W: Form, task: Task, products: int) -> Callable[[Any], _Schedule]:
    """A function of X, since its non-zeros and the thread count may change from call to call."""
    (n_rows, n_features), n_classes, dtype = X.shape, W.shape[0], compute_dtype(W.dtype)

    def schedule(features: Features, non_zeros: int) -> _Schedule:
        cycles = n_rows * row_cycles(features, non_zeros, n_rows, n_classes, dtype, products)
        row_parts, parts = 1, _planning.parts_by_class(features, n_classes, dtype, cycles) if task.loss else 1
        if parts == 1 and task.gradient:
            row_parts = parts = _planning.parts_for_gradient(cycles, n_rows, n_classes * n_features * dtype.itemsize)
        elif parts == 1:
            row_parts = parts = parts_for(cycles, n_rows)
        if features.index_dtype is None:
            reused = n_rows >= _tuning.REUSE_ROWS and cycles >= _tuning.REUSE_CYCLES
        else:
            reused = products > 1 or non_zeros > n_features
        layout = _planning.layout_for(features, n_classes, dtype, reused)
        rows = _planning.block_rows(features, n_classes, dtype, n_rows, row_parts)
        plan = _planning.plan_for(
            features, n_classes, dtype, layout, task, rows, n_rows >= _tuning.PACKED_ROWS * row_parts
        )
        return _Schedule(parts, row_parts, layout, plan, scratch_bytes(plan, row_parts))

    if X.strides is None:
        return lambda X: schedule(sparse_features(X), len(X.values))
    features, size = dense_features(X, dtype), n_rows * n_features
    alone_below = _tuning.SMALL_GRADIENT_CYCLES if task.gradient else _tuning.THREADED_CYCLES
    if n_rows * row_cycles(features, size, n_rows, n_classes, dtype, products) >= alone_below:
        return lambda X: schedule(features, size)
    fixed = schedule(features, size)
    return lambda X: fixed


def _modeller(W: Form, b: Form | None) -> Callable[[Array, Any, Layout], Model]:
    n_classes, dtype = W.shape[0], compute_dtype(W.dtype)
    W_ready, b_ready, no_bias = is_ready(W, dtype), is_ready(b, dtype), b is None

    def model(W: Array, b: Any, layout: Layout) -> Model:
        if layout.aligned or layout.transposed or not W_ready:
            W = packed(W, layout, dtype)
        b = np.zeros(n_classes, dtype) if no_bias else b if b_ready else converted(b, dtype)
        return record(Model, (W, b, n_classes, layout.stride, 1.0))

    return model


def predict(call: PredictCall) -> Run:
    n_rows, n_classes, dtype, returned = (
        call.X.shape[0],
        call.W.shape[0],
        compute_dtype(call.W.dtype),
        result_dtype(call.W.dtype),
    )
    labels = call.result == "classes"
    shape, computed, returned = ((n_rows,), INT64, INT64) if labels else ((n_rows, n_classes), dtype, returned)
    if 0 in shape:
        return lambda X, W, b: empty(shape, returned)
    scheduler, modeller, entry = (
        _scheduler(call.X, call.W, Task(), 1),
        _modeller(call.W, call.b),
        _predict.predict(dtype).entry,
    )
    softmax = 0
    if call.result == "probabilities":
        softmax = row_routine("softmax", dtype.name, layout_of(n_rows, n_classes, dtype), False, False).address
    narrower = returned != computed

    def run_predict(X: Any, W: Array, b: Any) -> Array:
        parts, _, layout, plan, n_bytes = scheduler(X)
        result = empty(shape, computed)
        scores, classes = (None, result) if labels else (result, None)
        memory, model = empty(n_bytes, BYTE), modeller(W, b, layout)
        if parts == 1:
            entry(ALONE, plan, memory, matrix_of(X), n_rows, model, softmax, scores, classes)
        else:
            run(entry, parts, plan, memory, matrix_of(X), n_rows, model, softmax, scores, classes)
        return rounded(result, returned) if narrower else result

    return run_predict


def linear_loss(call: LinearLossCall) -> Run:
    objective, returned = call.objective, result_dtype(call.W.dtype)
    (n_rows, n_classes), n_features, dtype = objective.shape, call.W.shape[1], objective.dtype
    residuals, reduction = call.dW or call.db or call.dX, objective.options.reduction
    prepare, modeller, scheduler = preparer(objective), _modeller(call.W, call.b), None
    if n_rows and n_classes:
        scheduler = _scheduler(call.X, call.W, task_for(objective, residuals, call.dW), 1 + call.dW + call.dX)
    narrower = returned != dtype
    input_gradient = _panels.input_gradient(dtype).address if call.dX else 0

    boosted = (call.dW or call.dX) and call.X.strides and dtype == FLOAT32 and n_rows >= _tuning.BOOSTED_ROWS

    def sums(
        X: Any, W: Array, b: Any, targets: Targets, divisor: float, losses: Any, db: Any, dX: Any, scaling: Scaling
    ) -> tuple[float, Any]:
        assert scheduler is not None
        parts, row_parts, layout, plan, _ = scheduler(X)
        model, dW = modeller(W, b, layout), blank(layout, dtype) if call.dW else None
        by_class = Model(W, None, n_classes, n_features, 1.0) if call.dX else model
        outputs = record(Outputs, (residuals, dW, losses, dX, input_gradient, by_class, scaling))
        entry = (_by_row if parts == row_parts else _by_class).loss_and_gradient(dtype).entry
        total = run(
            entry, parts, problem_for(plan, row_parts, X, targets), model, outputs, divisor * scaling.factor, db
        )
        # Free the copy of W before the gradient's last one is made.
        del model, by_class, outputs
        if dW is not None and (layout.aligned or layout.transposed):
            dW = converted(unpacked(dW, layout), dtype)
        return total * scaling.factor, dW

    def run_linear_loss(X: Any, W: Array, b: Any, target: Array, weight: Any, sample_weight: Any, l2: float) -> Any:
        targets, count = prepare(target, weight, sample_weight)
        divisor = count if reduction == MEAN else 1.0
        if l2 or call.dX:
            W = ready(W, dtype)
        losses = np.zeros(n_rows, dtype) if reduction == NONE else None
        db = np.zeros(n_classes, dtype) if call.db else None
        # The kernel writes only the rows that count.
        all_count = scheduler and weight is None and sample_weight is None and count == n_rows
        dX = (empty if all_count else np.zeros)((n_rows, n_features), dtype) if call.dX else None
        if scheduler:
            scaling = record(Scaling, (1 / _tuning.RESIDUAL_BOOST, np.zeros(1, BYTE))) if boosted else UNSCALED
            total, dW = sums(X, W, b, targets, divisor, losses, db, dX, scaling)
            if boosted and scaling.overflowed[0]:
                del dW
                total, dW = sums(X, W, b, targets, divisor, losses, db, dX, UNSCALED)
        else:
            total, dW = 0.0, np.zeros(W.shape, dtype) if call.dW else None

        loss = losses if losses is not None else total if divisor else math.nan
        if l2:
            loss += _penalise(W, dW, l2)
        if narrower:
            dW, db, dX = (None if array is None else rounded(array, returned) for array in (dW, db, dX))
        return record(LinearGradient, (rounded(loss, call.loss_dtype), dW, db, dX))

    return run_linear_loss


def _penalise(W: Array, dW: Array | None, l2: float) -> float:
    """Add the penalty's gradient to `dW`, and return the penalty."""
    if dW is not None:
        # dW += l2 · W is a step of −l2 along W.
        _sgd.update(W.dtype).entry(ALONE, dW, W, None, StepOptions(-l2, 0.0, 0.0, False), W.size)
    return l2 / 2 * _by_row.sum_of_squares(W.dtype).entry(W, W.size)
