"""The CUDA back end: the entry points of `_calls.Backend`.

Their plans take DeviceArrays of any layout, make them contiguous, launch the kernels, and return arrays of the
caller's library.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from .._calls import Form, LinearGradient, LossForm, Plan, RowCall
from .._dtypes import name_of, result_dtype
from .._rules._entries import bad_indices, bad_targets, diverged, has_no_class, only_visited
from .._rules._options import LossOptions, StepOptions
from ._transfers import on_host, open_queue, placed, to_device, to_host
from .formulas import _backward, _loss, _multiply, _softmax, _survey
from .formulas._copy import contiguous, copy
from .formulas._weights import Weights
from .linear import _linear, _sgd
from .linear._model import Model
from .runtime._arrays import DeviceArray, absent, computed_in
from .runtime._queue import Queue
from .runtime._user_arrays import admit, mark_written

__all__ = ["admit", "to_device", "to_host"]

Argument = DeviceArray | None


def along_rows(call: RowCall) -> Plan:
    shape, dtype, (name, _, per_class, per_row, of_no_classes) = call.x.shape, _result_dtype(call.x), call.operation
    if call.operation not in (*_softmax.OPERATIONS, *_backward.OPERATIONS):
        raise _has_no_kernel(name)
    others = [axis for axis in range(len(shape)) if axis not in call.axes]
    order = (*others, *call.axes)
    matrix = math.prod(shape[axis] for axis in others), math.prod(shape[axis] for axis in call.axes)
    # An upstream gradient of another dtype may not fit in 16 bits.
    inner = dtype if call.upstream is None or name_of(call.upstream.dtype) == dtype else computed_in(dtype)

    def as_matrix(queue: Queue, array: DeviceArray, room: Argument = None) -> DeviceArray:
        return contiguous(queue, array.transpose(order), inner, room).reshape(*matrix)

    def run(arrays: Any, temperature: float) -> Any:
        x, upstream, out, where = arrays
        with open_queue(x=x, upstream=upstream, out=out, where=where) as queue:
            mark_written(out)
            result = (out or queue.empty(shape, dtype)) if per_class else absent(dtype)
            values = queue.empty(call.reduced_shape, dtype) if per_row else absent(dtype)
            if x.size:
                moved = result.transpose(order) if per_class else result
                written = moved if moved.strides is None and inner == dtype else queue.scratch(moved.shape, inner)
                # If x has to be copied, it can go where the result will replace it, unless that is the caller's.
                rows, y = as_matrix(queue, x, written if per_class and not out else None), written.reshape(*matrix)
                if upstream:
                    _backward.backward(queue, name, rows, as_matrix(queue, upstream), y, temperature)
                else:
                    mask = _softmax.mask_of(where.broadcast_to(shape).transpose(order), len(others)) if where else None
                    _softmax.forward(queue, name, rows, y, values, temperature, mask)
                _write_back(queue, moved, written)
            elif values.size:
                _set(queue, values, of_no_classes)
        return (result.owner, values.owner) if per_class and per_row else (result if per_class else values).owner

    return run


def loss(logits: Form, form: LossForm, gradient: bool, wide: bool, has_out: bool) -> Plan:
    if form.against == "teacher":
        raise _has_no_kernel("kl_divergence")
    shape, dtype, per_row = form.shape, _result_dtype(logits), form.reduction == "none"
    matrix = math.prod(shape[:-1]), shape[-1]

    def run(arrays: Any, options: LossOptions) -> Any:
        logits, target, out, weight, sample_weight = arrays
        with open_queue(logits=logits, target=target, out=out, weight=weight, sample_weight=sample_weight) as queue:
            targets, confirm = _surveyed(queue, form, options, target, weight, sample_weight)
            slopes = (out or queue.empty(shape, dtype)) if gradient else absent(dtype)
            rows = contiguous(queue, logits, dtype).reshape(*matrix)
            result = queue.empty(shape[:-1] if per_row else (), computed_in(dtype) if wide else dtype)
            losses = result if per_row else absent(dtype)
            partials = _loss.row_losses(queue, rows, targets, slopes.reshape(*matrix), losses)
            if not per_row:
                _loss.reduce_loss(queue, result, partials, targets, absent("float64"))
            confirm()
        mark_written(out)
        return (result.owner, slopes.owner) if gradient else result.owner

    return run


def one_hot(dtype: np.dtype) -> Plan:
    def run(arrays: Any, n_classes: int) -> Any:
        with open_queue(labels=(labels := arrays[0])) as queue:
            indices = _indices(queue, "labels", labels, n_classes)
            result = queue.empty((*labels.shape, n_classes), name_of(dtype))
            _survey.one_hot(queue, indices, result.reshape(labels.size, n_classes))
        return result.owner

    return run


def sample(logits: Form, where: Form | None, with_log_p: bool) -> Plan:
    raise _has_no_kernel("sample")


def predict(X: Form, W: Form, b: Form | None, wanted: str) -> Plan:
    shape, dtype = (X.shape[0], W.shape[0]), _result_dtype(W)

    def run(arrays: Any, _: None) -> Any:
        X, W, b = arrays
        with open_queue(X=X, W=W, b=b) as queue:
            model = _model(queue, X, W, b, dtype)
            result = queue.empty(shape[:1], "int64") if wanted == "classes" else queue.empty(shape, dtype)
            if result.size and wanted == "classes":
                _linear.predict(queue, model, result)
                if (classes := on_host(queue, result)).min() < 0:
                    raise has_no_class(int(classes.argmin()))
            elif result.size:
                scores = result if dtype == model.dtype else queue.scratch(shape, model.dtype)
                _linear.scores(queue, model, scores)
                if wanted == "probabilities":
                    _softmax.forward(queue, "softmax", scores, scores, absent(model.dtype))
                _write_back(queue, result, scores)
        return result.owner

    return run


def linear_loss(X: Form, W: Form, b: Form | None, form: LossForm, wanted: LinearGradient) -> Plan:
    (rows, classes), dtype, per_row = form.shape, _result_dtype(W), form.reduction == "none"

    def run(arrays: Any, options: LossOptions) -> LinearGradient:
        X, W, b, target, weight, sample_weight, l2 = arrays
        with open_queue(X=X, W=W, b=b, target=target, weight=weight, sample_weight=sample_weight) as queue:
            model = _model(queue, X, W, b, dtype)
            targets, confirm = _surveyed(queue, form, options, target, weight, sample_weight)
            result, none = queue.empty((rows,) if per_row else (), name_of(wanted.loss)), absent(model.dtype)
            shapes = zip((W.shape, (classes,), X.shape), wanted[1:], strict=True)
            dW, db, dX = (queue.empty(shape, dtype) if is_wanted else none for shape, is_wanted in shapes)
            # dX is summed where it lies, so 16 bits will not do.
            sums = queue.scratch(X.shape, model.dtype) if dX.dtype != model.dtype else dX
            outputs = _linear.Outputs(none if per_row else result, result if per_row else none, dW, db, sums)
            _linear.loss_and_gradient(queue, model, targets, l2, outputs)
            _write_back(queue, dX, sums)
            confirm()
        return LinearGradient(result.owner, dW.owner, db.owner, dX.owner)

    return run


def update(param: Form, grad: Form, velocity: Form | None) -> Plan:
    def run(arrays: Any, step: StepOptions) -> None:
        param, grad, velocity = arrays
        with open_queue(param=param, grad=grad, velocity=velocity) as queue:
            mark_written(param, velocity)
            written = [array for array in (param, velocity) if array is not None]
            ready = [contiguous(queue, array) for array in written]
            grad = contiguous(queue, grad, param.dtype if grad.dtype == param.dtype else computed_in(param.dtype))
            _sgd.update(queue, ready[0], grad, ready[-1], _sgd.rule_of(step))
            for array, updated in zip(written, ready, strict=True):
                _write_back(queue, array, updated)

    return run


def epoch(X: Form, W: Form, form: LossForm) -> Plan:
    rows, dtype, loss_dtype = X.shape[0], name_of(form.dtype), _result_dtype(W)

    def run(arrays: Any, options: LossOptions) -> Any:
        X, W, b, target, weight, sample_weight, order, vW, vb, step, batch_size = arrays
        named = {"X": X, "W": W, "b": b, "target": target, "weight": weight, "sample_weight": sample_weight}
        with open_queue(**named, order=order, **{"velocity[0]": vW, "velocity[1]": vb}) as queue:
            model = _model(queue, X, W, b, dtype)
            if order is not None:
                model = model._replace(order=_indices(queue, "order", order, rows))
                if weight is not None or sample_weight is not None:
                    sample_weight = only_visited(on_host(queue, sample_weight), on_host(queue, model.order), rows)
            targets, confirm = _surveyed(queue, form, options, target, weight, sample_weight, in_batches=True)
            confirm()
            speeds = _velocity(queue, vW, model.W, step), _velocity(queue, vb, model.b, step)
            mark_written(W, b, vW, vb)
            count = rows if order is None else order.size
            mean, diverged_at = _sgd.epoch(queue, model, targets, count, batch_size, *speeds, _sgd.rule_of(step))
            for array, updated in zip((W, b, vW, vb), (model.W, model.b, *speeds), strict=True):
                if array is not None:
                    _write_back(queue, array, updated)
            if diverged_at is not None:
                raise diverged(diverged_at)
            result = queue.empty((), loss_dtype)
            _set(queue, result, mean)
        return result.owner

    return run


def copy_of(array: DeviceArray) -> DeviceArray:
    with open_queue(array=array) as queue:
        result = queue.empty(array.shape, array.dtype)
        copy(queue, result, array)
    return result


def with_zero_row(array: DeviceArray) -> DeviceArray:
    with open_queue(array=array) as queue:
        result = queue.empty((2, *array.shape[1:]), array.dtype)
        queue.zero(result)
        copy(queue, result.rows(1, 2), array)
    return result


def fill(out: DeviceArray, result: Any) -> Any:
    source, _ = admit("the result", result)
    with open_queue(result=source, out=out) as queue:
        mark_written(out)
        copy(queue, out, source)
    return out.owner


def multiply_in_place(value: Any, factor: Any) -> None:
    """value *= factor, for an array of floats and a 0-d array. A factor of 1 costs no traffic, and there is no wait."""
    (array, _), (number, _) = admit("array", value), admit("factor", factor)
    with open_queue(array=array, factor=number) as queue:
        mark_written(array)
        ready = contiguous(queue, array)
        _multiply.multiply_in_place(queue, ready, number)
        _write_back(queue, array, ready)


def _result_dtype(form: Form) -> str:
    return name_of(result_dtype(form.dtype))


def _has_no_kernel(name: str) -> NotImplementedError:
    return NotImplementedError(f"{name} has no kernel for arrays on a GPU; copy them to the host")


def _set(queue: Queue, array: DeviceArray, value: float) -> None:
    copy(queue, array, queue.upload(np.array(value)).broadcast_to(array.shape))


def _write_back(queue: Queue, array: DeviceArray, worked_on: DeviceArray) -> None:
    if worked_on is not array:
        copy(queue, array, worked_on)


def _model(queue: Queue, X: DeviceArray, W: DeviceArray, b: Argument, dtype: str) -> Model:
    """W gets that dtype, and X keeps its own."""
    bias = contiguous(queue, b or absent(computed_in(dtype)), computed_in(dtype))
    return Model(contiguous(queue, X), absent("int64"), contiguous(queue, W, dtype), bias, W.shape[1], W.shape[0])


def _velocity(queue: Queue, given: Argument, like: DeviceArray, step: StepOptions) -> DeviceArray:
    if given is not None:
        return contiguous(queue, given, like.dtype)
    fresh = queue.scratch(like.shape, like.dtype) if step.momentum else absent(like.dtype)
    queue.zero(fresh)
    return fresh


def _surveyed(
    queue: Queue, form: LossForm, options: LossOptions, target: DeviceArray, *weights: Any, in_batches: bool = False
) -> tuple[_survey.Targets, Callable[[], None]]:
    """The targets, and a function that waits for their check and raises if it failed.

    Kernels can be queued in between, so the GPU does not idle while the host waits.
    """
    flat = (absent(name_of(form.dtype)) if each is None else placed(queue, each).reshape(each.size) for each in weights)
    targets, passed = _survey.survey(queue, form, options, contiguous(queue, target), Weights(*flat), in_batches)

    def confirm() -> None:
        if not passed():
            raise bad_targets(form, options, *(on_host(queue, array) for array in (target, *weights)))

    return targets, confirm


def _indices(queue: Queue, name: str, given: Any, limit: int) -> DeviceArray:
    """Flat int64 indices in [0, limit)."""
    indices, passed = _survey.survey_indices(queue, placed(queue, given), limit)
    if not passed():
        raise bad_indices(name, on_host(queue, given), limit)
    return indices
