"""An epoch of mini-batch SGD."""

import math
from typing import Any

import numpy as np

from ..._calls import Diverged, EpochCall, Run, StepOptions
from ..._dtypes import result_dtype
from .. import _tuning
from ..formulas._targets import Targets
from ..linear import _epoch, _planning
from ..linear._by_row import Outputs
from ..linear._products import Model
from ..runtime._threads import run
from ._arrays import Array, assign, ready, rounded
from ._problems import blank, dense_features, packed, problem_for, row_cycles, sparse_features, task_for, unpacked
from ._targets import indices, preparer


def epoch(call: EpochCall) -> Run:
    (n_rows, n_classes), prepare = call.objective.shape, preparer(call.objective)

    def run_epoch(
        X: Any,
        W: Array,
        b: Any,
        target: Array,
        weight: Any,
        sample_weight: Any,
        order: Any,
        vW: Any,
        vb: Any,
        step: StepOptions,
    ) -> Any:
        targets, _ = prepare(target, weight, sample_weight)
        if order is not None:
            order = indices("order", order, n_rows, call.objective.dtype)
        state = _epoch.new_state()
        if n_rows and n_classes and (order is None or len(order)):
            _train(call, X, (W, b, vW, vb), targets, order, step, state)
        total, count = float(state[_epoch.LOSS]), float(state[_epoch.COUNT])
        return rounded(total / count if count else math.nan, result_dtype(W.dtype))

    return run_epoch


def _train(
    call: EpochCall, X: Any, parameters: tuple[Any, ...], targets: Targets, order: Any, step: StepOptions, state: Array
) -> None:
    W, b, vW, vb = parameters
    (n_rows, n_classes), dtype, sparse = call.objective.shape, call.objective.dtype, call.X.strides is None
    features, non_zeros = (sparse_features(X), len(X.values)) if sparse else (dense_features(call.X, dtype), X.size)
    n_positions = n_rows if order is None else len(order)
    batch_size, cycles = min(call.batch_size, n_positions), row_cycles(features, non_zeros, n_rows, n_classes, dtype, 2)
    parts, rows, direct = _planning.schedule_steps(features, n_classes, dtype, cycles, batch_size, bool(step.momentum))
    # Every step then passes over all of W, which a transposed copy would not hasten.
    lean = bool(step.momentum) and W.size * dtype.itemsize > _tuning.LEAN_MODEL_BYTES
    reused = not lean and (sparse or cycles * n_positions >= _tuning.REUSE_CYCLES)
    layout = _planning.layout_for(features, n_classes, dtype, reused)
    task, long_run = task_for(call.objective, True, True), batch_size >= _tuning.PACKED_ROWS * parts
    plan = _planning.plan_for(features, n_classes, dtype, layout, task, rows, long_run)
    problem = problem_for(plan, parts, X, targets, order)

    bias = np.zeros(n_classes, dtype) if b is None else ready(b, dtype)
    model = Model(packed(W, layout, dtype), bias, n_classes, layout.stride, 1.0)
    copies = [(W, unpacked(model.W, layout)), (b, bias)]
    speeds: tuple[Any, Any] = None, None
    if step.momentum:
        speeds = (
            blank(layout, dtype, np.zeros) if vW is None else packed(vW, layout, dtype),
            np.zeros_like(bias) if vb is None else ready(vb, dtype),
        )
        copies += [(vW, unpacked(speeds[0], layout)), (vb, speeds[1])]
    by_non_zeros = direct and sparse and not step.momentum
    eras = np.zeros(features.n_features) if by_non_zeros else None
    stepper = _epoch.Stepper(step, batch_size, b is not None, state, eras, np.empty_like(bias), *speeds)
    outputs = Outputs(True, None if direct else blank(layout, dtype), None, None, 0, model)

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
                raise Diverged(outcome // batch_size)
    finally:
        # Also after Ctrl-C or divergence, so that the caller has the result of the last whole step.
        with np.errstate(all="ignore"):
            _epoch.apply_scale(model.W, state, eras)
            for given, trained in copies:
                if given is not None and not np.may_share_memory(given, trained):
                    assign(given, trained)
