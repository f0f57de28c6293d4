"""An epoch of mini-batch SGD."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._calls import Csr, Form, LossForm, Plan
from ..._dtypes import FLOAT32, result_dtype
from ..._rules._entries import diverged
from ..._rules._options import LossOptions, StepOptions
from .. import _tuning
from ..formulas._targets import Targets
from ..linear import _epoch, _planning
from ..linear._by_row import Outputs
from ..linear._products import UNSCALED, Model
from ..runtime._threads import run
from ._arrays import Array, assign, ready, rounded
from ._problems import blank, by_class, features_of, laid_out, problem_for, wanted_for
from ._targets import indices, preparer


def epoch(features: Form, W: Form, form: LossForm) -> Plan:
    (n_rows, n_classes), prepare = form.shape, preparer(form)
    is_dense_float32 = features.strides is not None and form.dtype == FLOAT32

    def run_epoch(arrays: Any, options: LossOptions) -> Any:
        X, W, b, target, weight, sample_weight, order, vW, vb, step, batch_size = arrays
        if order is not None:
            order = indices("order", order, n_rows, form.dtype)
        targets, _ = prepare(target, weight, sample_weight, options, order)
        n_positions, loss = n_rows if order is None else len(order), None
        if not (n_rows and n_classes and n_positions):
            return rounded(math.nan, result_dtype(W.dtype))
        train = functools.partial(_train, form, X, targets, order, batch_size)
        parameters = (W, b, vW, vb) if step.momentum else (W, b, None, None)
        # The learning rate must stay a normal number when it is divided by the boost.
        may_boost = is_dense_float32 and step.lr * _tuning.RESIDUAL_BOOST > 1
        if may_boost and _tuning.repays_boost(n_positions, W.size) and _has_tiny_features(X):
            loss = _boosted(train, parameters, step)
        return rounded(train(parameters, step, 1.0) if loss is None else loss, result_dtype(W.dtype))

    return run_epoch


@np.errstate(all="ignore")
def _has_tiny_features(X: Array) -> bool:
    sizes = abs(ready(X[:: len(X) // 3 + 1], FLOAT32))
    return bool(sizes[sizes < _tuning.TINY_FEATURE].any())


@np.errstate(all="ignore")
def _boosted(train: Callable[..., float], parameters: Sequence[Any], step: StepOptions) -> float | None:
    """Train copies, with boosted gradients and velocities. None, with nothing changed, if that may have overflowed."""
    boost, failed = _tuning.RESIDUAL_BOOST, False
    factors = np.array([1, 1, boost, boost], FLOAT32)
    starts = {i: ready(given, FLOAT32) for i, given in enumerate(parameters) if given is not None}
    copies = {i: start * factors[i] for i, start in starts.items()}
    try:
        loss = train([copies.get(i) for i in range(4)], step._replace(lr=step.lr / boost, l2=step.l2 * boost), boost)
    except FloatingPointError:
        failed = True
    finally:
        # Also after Ctrl-C. No later step makes a parameter finite again.
        is_sound = not failed and all(np.array_equal(np.isfinite(copies[i]), np.isfinite(starts[i])) for i in copies)
        for i in copies if is_sound else ():
            assign(parameters[i], copies[i] / factors[i])
    return loss if is_sound else None


def _train(
    form: LossForm,
    X: Any,
    targets: Targets,
    order: Any,
    batch_size: int,
    parameters: Any,
    step: StepOptions,
    boost: float,
) -> float:
    """The mean loss."""
    (W, b, vW, vb), state = parameters, _epoch.new_state()
    (n_rows, n_classes), dtype, sparse = form.shape, form.dtype, type(X) is Csr
    features, non_zeros = features_of(X, dtype)
    n_positions = n_rows if order is None else len(order)
    batch_size, cycles = (
        min(batch_size, n_positions),
        _planning.row_cycles(features, non_zeros / n_rows, n_classes, dtype, 2),
    )
    parts, rows, direct = _planning.schedule_steps(features, n_classes, dtype, cycles, batch_size, bool(step.momentum))
    # Every step then passes over all of W, which a transposed copy would not hasten.
    lean = bool(step.momentum) and W.size * dtype.itemsize > _tuning.LEAN_MODEL_BYTES
    reused = not lean and (sparse or cycles * n_positions >= _tuning.REUSE_CYCLES)
    layout = _planning.layout_for(features, n_classes, dtype, reused)
    wanted, long_run = wanted_for(form, True, True), batch_size >= _tuning.PACKED_ROWS * parts
    pipeline, n_bytes = _planning.pipeline_for(features, n_classes, dtype, layout, wanted, rows, long_run, parts)
    problem = problem_for(pipeline, n_bytes, X, targets, order)

    bias = np.zeros(n_classes, dtype) if b is None else ready(b, dtype)
    model = Model(laid_out(W, layout, dtype), bias, n_classes, layout.stride, 1.0)
    copies = [(W, by_class(model.W, layout)), (b, bias)]
    speeds: tuple[Any, Any] = None, None
    if step.momentum:
        speeds = (
            blank(layout, dtype, np.zeros) if vW is None else laid_out(vW, layout, dtype),
            np.zeros_like(bias) if vb is None else ready(vb, dtype),
        )
        copies += [(vW, by_class(speeds[0], layout)), (vb, speeds[1])]
    by_non_zeros = direct and sparse and not step.momentum
    eras = np.zeros(features.n_features) if by_non_zeros else None
    stepper = _epoch.StepState(step, boost, batch_size, b is not None, state, eras, np.empty_like(bias), *speeds)
    outputs = Outputs(True, None if direct else blank(layout, dtype), None, None, 0, model, UNSCALED)

    if not by_non_zeros:
        cycles += W.nbytes / _tuning.MODEL_BYTES_PER_CYCLE / batch_size
    per_call = max(1, int(_tuning.CYCLES_PER_CALL / cycles))
    if direct or per_call > batch_size:
        per_call += -per_call % batch_size
    entry = (_epoch.direct_steps if direct else _epoch.accumulated_steps)(dtype).entry
    try:
        for start in range(0, n_positions, per_call):
            outcome = run(entry, parts, problem, model, stepper, outputs, start, min(start + per_call, n_positions))
            if outcome != _epoch.FINISHED:
                raise diverged(outcome // batch_size)
    finally:
        # Also after Ctrl-C or divergence, so that the caller has the result of the last whole step.
        with np.errstate(all="ignore"):
            _epoch.apply_scale(model.W, state, eras)
            for given, trained in copies:
                if given is not None and not np.may_share_memory(given, trained):
                    assign(given, trained)
    total, count = float(state[_epoch.LOSS]), float(state[_epoch.COUNT])
    return total / count if count else math.nan
