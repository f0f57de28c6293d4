"""The SGD update, and an epoch of it."""

from typing import Any

import numpy as np

from ...cuda.formulas._copy import contiguous, copy
from ...cuda.linear import _sgd as kernels
from ...cuda.runtime._arrays import DeviceArray, absent, computed_in
from ...cuda.runtime._queue import Queue
from .._options import LossOptions, StepOptions, divergence
from ._arrays import check_shape, deliver, open_queue, out_of_step, placed, view, writable
from ._linear import checked_model
from ._targets import checked_indices, checked_targets


def _rule(step: StepOptions) -> kernels.Rule:
    return kernels.Rule(float(step.lr), float(step.l2), float(step.momentum), int(step.nesterov))


def _check_separate(written: dict[str, DeviceArray], **read: DeviceArray) -> None:
    """Strided arrays may interleave, as W and b cut from one matrix do, so those clash only if they start together."""
    for name, array in written.items():
        for other_name, other in read.items():
            interleaved = (array.strides or other.strides) and array.address != other.address
            if array.overlaps(other) and not interleaved:
                raise ValueError(f"{name} shares memory with {other_name}")
        read[name] = array


def _private_copy(queue: Queue, array: DeviceArray, dtype: str) -> DeviceArray:
    result = queue.empty(array.shape, dtype)
    copy(queue, result, array)
    return result


def sgd_update(param: Any, grad: Any, velocity: Any, step: StepOptions) -> None:
    with open_queue(param=param, grad=grad, velocity=velocity) as queue:
        param, grad = writable("param", param), view("grad", grad)
        check_shape("grad", grad, param.shape)
        written = {"param": param}
        if velocity is not None:
            written["velocity"] = writable("velocity", velocity, param.shape, param.dtype)
        _check_separate(written)
        dtype = param.dtype if grad.dtype == param.dtype else computed_in(param.dtype)
        clashes = any(out_of_step(array, grad) for array in written.values())
        grad = _private_copy(queue, grad, dtype) if clashes else contiguous(queue, grad, dtype)
        ready = [contiguous(queue, array) for array in written.values()]
        kernels.update(queue, ready[0], grad, ready[-1], _rule(step))
        for updated, array in zip(ready, written.values(), strict=True):
            deliver(queue, updated, array)


def sgd_epoch(
    X: Any,
    W: Any,
    b: Any,
    target: Any,
    batch_size: int,
    order: Any,
    velocity: Any,
    step: StepOptions,
    options: LossOptions,
) -> Any:
    vW, vb = (None, None) if velocity is None else velocity
    arrays = {"X": X, "W": W, "b": b, "target": target, "order": order, "velocity[0]": vW, "velocity[1]": vb}
    with open_queue(**arrays, weight=options.weight, sample_weight=options.sample_weight) as queue:
        written = {"W": writable("W", W)}
        if b is not None:
            written["b"] = writable("b", b)
        model = checked_model(queue, X, W, b)
        dtype, rows = model.W.dtype, model.X.shape[0]
        if velocity is not None:
            if vW is None or (vb is None and b is not None):
                raise TypeError("velocity must be a pair of arrays like W and b; the second may be None only if b is")
            for name, like in zip(("velocity[0]", "velocity[1]"), list(written.values()), strict=False):
                written[name] = writable(name, arrays[name], like.shape, like.dtype)
        _check_separate(written, X=model.X)

        # Each step divides by its own denominator.
        targets, confirm = checked_targets(
            queue, target, (rows, model.classes), dtype, options._replace(reduction="sum")
        )
        confirm()
        if order is not None:
            order = placed(queue, "order", order)
            if len(order.shape) != 1:
                raise ValueError(f"order has shape {order.shape}; expected one axis of row numbers")
            if order.dtype == "bool":
                raise TypeError("order must hold row numbers, not booleans")
            model, rows = model._replace(order=checked_indices(queue, "order", order, rows)), order.size

        ready = {"W": model.W, "b": model.b}
        for name, like in ("velocity[0]", model.W), ("velocity[1]", model.b):
            if name in written:
                ready[name] = contiguous(queue, written[name], dtype)
            else:
                ready[name] = queue.empty(like.shape, dtype) if step.momentum else absent(dtype)
                queue.zero(ready[name])
        speeds = ready["velocity[0]"], ready["velocity[1]"]
        loss, diverged_at = kernels.epoch(queue, model, targets, rows, batch_size, *speeds, _rule(step))
        for name, array in written.items():
            if ready[name].address != array.address:
                copy(queue, array, ready[name])
        if diverged_at is not None:
            raise divergence(diverged_at)
        return queue.upload(np.array(loss, dtype)).owner
