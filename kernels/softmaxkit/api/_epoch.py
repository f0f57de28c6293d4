"""An epoch of mini-batch SGD."""

from typing import Any

import numpy as np

from ..cpu import _tuning
from ..cpu.linear import _epoch as cpu
from ..cpu.linear import _planning
from ..cpu.linear._by_row import Outputs
from ..cpu.runtime._threads import run
from ._arrays import Array, assign, real_array, result_dtype, writable, writable_like
from ._devices import gpu, on_gpu
from ._features import Data
from ._loss import reduced, rounded
from ._options import DEFAULT_IGNORE_INDEX, StepOptions, divergence, integer, loss_options, step_options
from ._problems import blank, checked_model, model_of, packed, problem_for, row_cycles, unpacked
from ._sgd import check_separate
from ._targets import checked_indices, checked_targets


def sgd_epoch(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    *,
    lr: float,
    batch_size: int = 1,
    order: Any = None,
    l2: float = 0.0,
    momentum: float = 0.0,
    nesterov: bool = False,
    velocity: Any = None,
    weight: Any = None,
    sample_weight: Any = None,
    label_smoothing: float = 0.0,
) -> Any:
    """Step `W` and `b` in place on each batch of rows in `order`, the last short one too.

    Returns the mean of the rows' losses, each taken before its step and without the penalty. `velocity` is
    the pair `(vW, vb)` that carries momentum from one epoch to the next. If a batch's loss is not finite,
    `FloatingPointError` is raised and the parameters are as the step before left them.

    >>> W = np.zeros((2, 1))
    >>> loss = sgd_epoch([[1.0], [-1.0]], W, None, [0, 1], lr=1.0, batch_size=2)
    >>> W
    array([[ 0.5],
           [-0.5]])
    """
    step = step_options(lr, l2, momentum, nesterov)
    options = loss_options(weight, sample_weight, DEFAULT_IGNORE_INDEX, label_smoothing, "mean")
    batch_size = integer("batch_size", batch_size, minimum=1)
    if velocity is not None and not (isinstance(velocity, (tuple, list)) and len(velocity) == 2):
        raise TypeError("velocity must be the pair (vW, vb), with vb None if b is")
    if on_gpu(X, W, b, target, order, weight, sample_weight, *(velocity or ())):
        return gpu().sgd_epoch(X, W, b, target, batch_size, order, velocity, step, options)

    W, b = writable("W", W), None if b is None else writable("b", b)
    data, W, bias, dtype = checked_model(X, W, b)
    vW, vb = _checked_velocity(velocity, W, b)
    targets, _ = checked_targets(target, (data.n_rows, len(W)), dtype, options)
    if order is not None:
        order = _checked_order(order, data.n_rows)
    state = cpu.new_state()
    if data.n_rows and len(W) and (order is None or len(order)):
        _train(data, (W, b, vW, vb), bias, targets, order, step, batch_size, state)
    return rounded(reduced(float(state[cpu.LOSS]), float(state[cpu.COUNT]), "mean"), result_dtype(W.dtype))


def _checked_velocity(velocity: Any, W: Array, b: Array | None) -> tuple[Array | None, Array | None]:
    vW = vb = None
    if velocity is not None:
        vW = writable_like("velocity[0]", velocity[0], W.shape, W.dtype)
        if b is not None:
            vb = writable("velocity[1]", velocity[1])
            writable_like("velocity[1]", vb, b.shape, vb.dtype)
    check_separate(W=W, b=b, **{"velocity[0]": vW, "velocity[1]": vb})
    return vW, vb


def _checked_order(order: Any, n_rows: int) -> Array:
    order = real_array("order", order)
    if order.ndim != 1:
        raise ValueError(f"order has shape {order.shape}; expected one axis of row numbers")
    if order.dtype.kind == "b":
        raise TypeError("order must hold row numbers, not a mask; use np.flatnonzero")
    return checked_indices("order", order, n_rows)


def _train(
    data: Data,
    parameters: tuple[Array, Array | None, Array | None, Array | None],
    bias: Array,
    targets: Any,
    order: Array | None,
    step: StepOptions,
    batch_size: int,
    state: Array,
) -> None:
    W, b, vW, vb = parameters
    features, n_classes, dtype = data.features, len(W), bias.dtype
    n_positions = data.n_rows if order is None else len(order)
    batch_size = min(batch_size, n_positions)
    cycles = row_cycles(data, bias, products=2)
    reused = data.sparse or cycles * n_positions >= _tuning.REUSE_CYCLES
    layout = _planning.layout_for(features, n_classes, dtype, reused)
    model = model_of(packed(W, layout, dtype), bias, layout.stride)
    parts, rows, direct = _planning.schedule_steps(features, n_classes, dtype, cycles, batch_size, bool(step.momentum))
    problem = problem_for(data, model, layout, targets, gradient=True, rows=rows, parts=parts, order=order)
    args: tuple[Any, ...] = (problem, model, cpu.Stepper(step, batch_size, b is not None, state))
    copies: list[tuple[Array | None, Any]] = [(W, unpacked(model.W, layout)), (b, bias)]

    if not direct:
        buffers: list[Array | None] = [np.empty_like(bias), None, None]
        if step.momentum:
            buffers[1] = speed = packed(np.zeros(W.shape, dtype) if vW is None else vW, layout, dtype)
            buffers[2] = np.zeros_like(bias) if vb is None else np.ascontiguousarray(vb, dtype)
            copies += [(vW, unpacked(speed, layout)), (vb, buffers[2])]
        args += (Outputs(blank(layout, dtype), None, None, 0, model), tuple(buffers))
    if not (direct and data.sparse):
        cycles += W.nbytes / _tuning.MODEL_BYTES_PER_CYCLE / batch_size
    per_call = max(1, int(_tuning.CYCLES_PER_CALL / cycles))
    if direct or per_call > batch_size:
        per_call += -per_call % batch_size

    entry = (cpu.direct_steps if direct else cpu.accumulated_steps)(dtype).entry
    try:
        for start in range(0, n_positions, per_call):
            outcome = run(entry, parts, *args, start, min(start + per_call, n_positions))
            if outcome != cpu.FINISHED:
                raise divergence(outcome // batch_size)
    finally:
        # Also after Ctrl-C or divergence, so that the caller has the result of the last whole step.
        with np.errstate(all="ignore"):
            if state[cpu.SCALE] != 1:
                np.multiply(model.W, float(state[cpu.SCALE]), out=model.W)
            for given, trained in copies:
                if given is not None and not np.may_share_memory(given, trained):
                    assign(given, trained)
