"""softmax, log_softmax and logsumexp."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ...cuda.formulas import _softmax as kernels
from ...cuda.formulas._copy import contiguous, copy
from ...cuda.runtime._arrays import DeviceArray
from ...cuda.runtime._queue import Queue
from .._options import Axis, class_axes
from ._arrays import deliver, destination, open_queue, result_dtype, view, writable


def softmax(x: Any, axis: Axis, out: Any) -> Any:
    return _transform(kernels.softmax, x, axis, out)


def log_softmax(x: Any, axis: Axis, out: Any) -> Any:
    return _transform(kernels.log_softmax, x, axis, out)


def logsumexp(x: Any, axis: Axis, keepdims: bool) -> Any:
    with open_queue(x=x) as queue:
        x = view("x", x)
        axes = class_axes(axis, len(x.shape))
        order, matrix = _arrangement(x.shape, axes)
        rows = contiguous(queue, x.transpose(order), result_dtype(x.dtype))
        kept = tuple(1 if i in axes else length for i, length in enumerate(x.shape) if keepdims or i not in axes)
        result = queue.empty(kept, rows.dtype)
        if rows.size:
            kernels.logsumexp(queue, rows.reshape(*matrix), result)
        else:
            copy(queue, result, queue.upload(np.full(kept, -np.inf)))
        return result.owner


def _arrangement(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[tuple[int, ...], tuple[int, int]]:
    """The order of axes that puts the classes last, and the shape of that as a matrix."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return (*others, *axes), (math.prod([shape[axis] for axis in others]), math.prod([shape[axis] for axis in axes]))


def _transform(kernel: Callable[[Queue, DeviceArray, DeviceArray], None], x: Any, axis: Axis, out: Any) -> Any:
    with open_queue(x=x, out=out) as queue:
        x = view("x", x)
        order, matrix = _arrangement(x.shape, class_axes(axis, len(x.shape)))
        dtype = result_dtype(x.dtype)
        out = None if out is None else writable("out", out, x.shape, dtype)
        if order == tuple(range(len(order))):
            rows = contiguous(queue, x, dtype)
            result = rows if out is None and rows is not x else destination(queue, out, rows)
            if rows.size:
                kernel(queue, rows.reshape(*matrix), result.reshape(*matrix))
            return deliver(queue, result, out)

        moved = x.transpose(order)
        rows = queue.empty(moved.shape, dtype)
        copy(queue, rows, moved)
        if rows.size:
            kernel(queue, rows.reshape(*matrix), rows.reshape(*matrix))
        result = out or queue.empty(x.shape, dtype)
        copy(queue, result.transpose(order), rows)
        return result.owner
