"""The linear model's predictions, loss and gradient."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import empty, zeros

from ..._calls import Form, LinearGradient, LossForm, Plan, record
from ..._dtypes import FLOAT32, INT64, compute_dtype, result_dtype
from ..._operations import SOFTMAX
from ..._rules._entries import has_no_class
from ..._rules._options import LossOptions, StepOptions
from .. import _tuning
from ..formulas import _sgd
from ..formulas._row_routines import row_routine
from ..formulas._targets import Targets
from ..layouts._shares import layout_of
from ..linear import _by_class, _by_row, _panels, _planning, _predict
from ..linear._planning import Features, Layout, Wanted
from ..linear._products import UNSCALED, Model, Scaling
from ..runtime._threads import ALONE, parts_for, run, team_of
from ._arrays import BYTE, Array, converted, is_ready, ready, rounded
from ._problems import blank, by_class, features_of, laid_out, matrix_of, problem_for, wanted_for
from ._targets import preparer


def _scheduler(X: Form, W: Form, wanted: Wanted, products: int) -> Callable[[Any], Any]:
    """A function of X, since its non-zeros and the thread count may change from call to call.

    It gives the number of parts; of those that take rows of their own, which is 1 if they divide the classes;
    W's layout; the pipeline; and the bytes of its scratch.
    """
    n_rows, n_classes, dtype = X.shape[0], W.shape[0], compute_dtype(W.dtype)

    def schedule(features: Features, non_zeros: int) -> Any:
        problem, n_features = (features, n_classes, dtype), features.n_features
        cycles = n_rows * _planning.row_cycles(features, non_zeros / n_rows, n_classes, dtype, products)
        row_parts, parts = 1, _planning.parts_by_class(*problem, cycles) if wanted.loss else 1
        if parts == 1 and wanted.gradient:
            row_parts = parts = _planning.parts_for_gradient(cycles, n_rows, n_classes * n_features * dtype.itemsize)
        elif parts == 1:
            row_parts = parts = parts_for(cycles, n_rows)
        if features.index_dtype is None:
            reused = n_rows >= _tuning.REUSE_ROWS and cycles >= _tuning.REUSE_CYCLES
        else:
            reused = products > 1 or non_zeros > n_features
        layout, rows = _planning.layout_for(*problem, reused), _planning.block_rows(*problem, n_rows, row_parts)
        long_run = n_rows >= _tuning.PACKED_ROWS * row_parts
        return parts, row_parts, layout, *_planning.pipeline_for(*problem, layout, wanted, rows, long_run, row_parts)

    if X.strides is None:
        return lambda X: schedule(*features_of(X, dtype))
    features, size = features_of(X, dtype)
    alone_below = _tuning.SMALL_GRADIENT_CYCLES if wanted.gradient else _tuning.THREADED_CYCLES
    if n_rows * _planning.row_cycles(features, X.shape[1], n_classes, dtype, products) >= alone_below:
        return lambda X: schedule(features, size)
    fixed = schedule(features, size)
    return lambda X: fixed


def _modeller(W: Form, b: Form | None) -> Callable[[Array, Any, Layout], Any]:
    """The function gives the fields of a `Model`."""
    n_classes, dtype = W.shape[0], compute_dtype(W.dtype)
    W_ready, b_ready, no_bias = is_ready(W, dtype), is_ready(b, dtype), b is None

    def model(W: Array, b: Any, layout: Layout) -> Any:
        if layout.aligned or layout.transposed or not W_ready:
            W = laid_out(W, layout, dtype)
        b = zeros(n_classes, dtype) if no_bias else b if b_ready else converted(b, dtype)
        return W, b, n_classes, layout.stride, 1.0

    return model


def predict(X: Form, W: Form, b: Form | None, result: str) -> Plan:
    n_rows, n_classes, dtype, labels = X.shape[0], W.shape[0], compute_dtype(W.dtype), result == "classes"
    shape, returned = ((n_rows,), INT64) if labels else ((n_rows, n_classes), result_dtype(W.dtype))
    computed = INT64 if labels else dtype
    if 0 in shape:
        return lambda arrays, _: empty(shape, returned)
    scheduler, modeller, entry = _scheduler(X, W, Wanted(), 1), _modeller(W, b), _predict.predict(dtype).entry
    softmax, narrower = 0, returned != computed
    if result == "probabilities":
        softmax = row_routine(SOFTMAX, dtype.name, layout_of(n_rows, n_classes, dtype), False, False).address

    def run_predict(arrays: Any, _: None) -> Array:
        (X, W, b), result = arrays, empty(shape, computed)
        parts, _, layout, pipeline, n_bytes = scheduler(X)
        team, memory = ALONE if parts == 1 else team_of(parts), empty(n_bytes, BYTE)
        scores, classes = (None, result) if labels else (result, None)
        row = entry(team, pipeline, memory, matrix_of(X), n_rows, modeller(W, b, layout), softmax, scores, classes)
        if row < n_rows:
            raise has_no_class(row)
        return rounded(result, returned) if narrower else result

    return run_predict


def linear_loss(X: Form, W: Form, b: Form | None, form: LossForm, wanted: LinearGradient) -> Plan:
    (n_rows, n_classes), n_features, dtype = form.shape, W.shape[1], form.dtype
    residuals, returned = any(wanted[1:]), result_dtype(W.dtype)
    prepare, modeller, scheduler = preparer(form), _modeller(W, b), None
    if n_rows and n_classes:
        scheduler = _scheduler(X, W, wanted_for(form, residuals, wanted.dW), 1 + wanted.dW + wanted.dX)
    narrower = returned != dtype
    input_gradient = _panels.input_gradient(dtype).address if wanted.dX else 0

    boosted = (wanted.dW or wanted.dX) and X.strides and dtype == FLOAT32 and n_rows >= _tuning.BOOSTED_ROWS

    def sums(
        X: Any, W: Array, b: Any, targets: Targets, divisor: float, losses: Any, db: Any, dX: Any, scaling: Scaling
    ) -> tuple[float, Any]:
        assert scheduler is not None
        parts, row_parts, layout, pipeline, n_bytes = scheduler(X)
        model, dW = modeller(W, b, layout), blank(layout, dtype) if wanted.dW else None
        unchanged = Model(W, None, n_classes, n_features, 1.0) if wanted.dX else model
        outputs = residuals, dW, losses, dX, input_gradient, unchanged, scaling
        entry = (_by_row if parts == row_parts else _by_class).loss_and_gradient(dtype).entry
        problem = problem_for(pipeline, n_bytes, X, targets)
        total = run(entry, parts, problem, model, outputs, divisor * scaling.factor, db)
        # Free the copy of W before the gradient's last one is made.
        del problem, model, unchanged, outputs
        if dW is not None and (layout.aligned or layout.transposed):
            dW = converted(by_class(dW, layout), dtype)
        return total * scaling.factor, dW

    def run_linear_loss(arrays: Any, options: LossOptions) -> Any:
        X, W, b, target, weight, sample_weight, l2 = arrays
        targets, count = prepare(target, weight, sample_weight, options)
        divisor = count if form.reduction == "mean" else 1.0
        if l2 or wanted.dX:
            W = ready(W, dtype)
        losses = zeros(n_rows, dtype) if form.reduction == "none" else None
        db = zeros(n_classes, dtype) if wanted.db else None
        # The kernel writes only the rows that count.
        all_count = scheduler and weight is None and sample_weight is None and count == n_rows
        dX = (empty if all_count else zeros)((n_rows, n_features), dtype) if wanted.dX else None
        if scheduler:
            scaling = record(Scaling, (1 / _tuning.RESIDUAL_BOOST, zeros(1, BYTE))) if boosted else UNSCALED
            total, dW = sums(X, W, b, targets, divisor, losses, db, dX, scaling)
            if boosted and scaling.overflowed[0]:
                del dW
                total, dW = sums(X, W, b, targets, divisor, losses, db, dX, UNSCALED)
        else:
            total, dW = 0.0, zeros(W.shape, dtype) if wanted.dW else None

        loss = losses if losses is not None else total if divisor else math.nan
        if l2:
            loss += _penalise(W, dW, l2)
        if narrower:
            dW, db, dX = (None if array is None else rounded(array, returned) for array in (dW, db, dX))
        return record(LinearGradient, (rounded(loss, wanted.loss), dW, db, dX))

    return run_linear_loss


def _penalise(W: Array, dW: Array | None, l2: float) -> float:
    """Add the penalty's gradient to `dW`, and return the penalty."""
    if dW is not None:
        # dW += l2 · W is a step of −l2 along W.
        _sgd.update(W.dtype).entry(np.array((*ALONE, W.size), INT64), (dW, W, None), StepOptions(-l2, 0.0, 0.0, False))
    return l2 / 2 * _by_row.sum_of_squares(W.dtype).entry(W, W.size)
