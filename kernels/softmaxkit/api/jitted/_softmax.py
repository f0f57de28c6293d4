"""softmax, log_softmax and logsumexp."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import TypingError
from numba.cpython.unsafe.tuple import tuple_setitem

from ...cpu.formulas import _softmax
from ...cpu.runtime._compile import named
from ...cpu.runtime._pointers import data_of
from ...cpu.runtime._threads import alone
from .._softmax import log_softmax, logsumexp, softmax
from ._arrays import (
    borrowed,
    check_writable,
    deliver,
    destination,
    helper,
    is_none,
    literal,
    overloads,
    ready,
    real_type,
)


@helper
def _split_at(shape: Any, axis: Any) -> tuple[int, int]:
    """The number of classes, and of elements between one class and the next."""
    size = inner = 1
    if axis is None:
        for length in shape:
            size *= length
        return size, 1
    if not -len(shape) <= axis < len(shape):
        raise ValueError("axis is out of bounds")
    for later in range(axis % len(shape) + 1, len(shape)):
        inner *= shape[later]
    return shape[axis], inner


def _row_runner(formula: Callable[..., Any], x: Any, axis: Any) -> Any:
    dtype = np.dtype(real_type("x", x))
    if not (is_none(axis) or isinstance(literal(axis), (int, types.Integer))):
        raise TypingError(f"axis must be an integer or None in jitted code, got {axis}")
    along_rows = _softmax.row_kernel(formula, dtype, True).function
    always_last = x.ndim == 1 or is_none(axis) or literal(axis) in (-1, x.ndim - 1)
    along_columns = _softmax.row_kernel(formula, dtype, always_last).function

    def run(x: Any, out: Any, axis: Any) -> None:
        n_classes, inner = _split_at(x.shape, axis)
        if x.size and inner == 1:
            along_rows(alone(), data_of(x), data_of(out), x.size // n_classes, n_classes, inner)
        elif x.size:
            along_columns(alone(), data_of(x), data_of(out), x.size // n_classes, n_classes, inner)

    return helper(named(run, f"{formula.__name__}_{always_last}"))


def _transform(formula: Callable[..., Any]) -> Callable[..., Any]:
    def specialise(x: Any, axis: Any = -1, out: Any = None) -> Any:
        real, run = real_type("x", x), _row_runner(formula, x, axis)
        if not is_none(out):
            check_writable("out", out, real, x.ndim)

        def transform(x: Any, axis: Any = -1, out: Any = None) -> Any:
            source = ready(borrowed(x), real)
            result = destination(borrowed(out), source)
            run(source, result, axis)
            return deliver(result, out)

        return named(transform, formula.__name__)

    return specialise


overloads(softmax)(_transform(_softmax.softmax))
overloads(log_softmax)(_transform(_softmax.log_softmax))


@overloads(logsumexp)
def _logsumexp_jitted(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
    real, run = real_type("x", x), _row_runner(_softmax.logsumexp, x, axis)
    if not isinstance(literal(keepdims), bool):
        raise TypingError("keepdims must be a constant in jitted code, since it decides the result's type")
    ndim, whole = x.ndim, is_none(axis)

    def scalar(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
        result = np.full(1, -np.inf, real)
        run(ready(borrowed(x), real), result, axis)
        return result[0]

    def array(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
        shape = x.shape
        for i in range(ndim):
            if _is_reduced(i, axis, ndim):
                shape = tuple_setitem(shape, i, 1)
        result = np.full(shape, -np.inf, real)
        run(ready(x, real), result, axis)
        return result

    def squeezed(x: Any, axis: Any = -1, keepdims: Any = False) -> Any:
        shape = x.shape[1:]
        for i in range(axis % ndim):
            shape = tuple_setitem(shape, i, x.shape[i])
        result = np.full(shape, -np.inf, real)
        run(ready(x, real), result, axis)
        return result

    if literal(keepdims):
        return array
    return scalar if whole or ndim == 1 else squeezed


@helper
def _is_reduced(i: int, axis: Any, ndim: int) -> bool:
    if axis is None:
        return True
    return i == axis % ndim
