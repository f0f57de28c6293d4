"""softmax, log_softmax and logsumexp."""

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

# NumPy's module has a __getattr__, which keeps Python from caching look-ups such as np.empty.
from numpy import empty, ndarray

from ..cpu import _tuning
from ..cpu.formulas import _softmax as cpu
from ..cpu.layouts._long_rows import parts_for_long_rows, run_long_rows
from ..cpu.runtime._threads import ALONE, parts_for, run
from ._arrays import (
    NATIVE,
    Array,
    compute_dtype,
    converted,
    deliver,
    destination,
    fits,
    is_ready,
    real_array,
    result_dtype,
    round_into,
    stages,
)
from ._devices import gpu, on_gpu
from ._options import Axis, class_axes


def softmax(x: Any, axis: Axis = -1, *, out: Any = None) -> Any:
    """Probabilities `exp(x) / sum(exp(x))` along `axis`, to 8 ULP.

    `axis` is an int, a tuple, or None for all elements. `out` may be `x` itself. A logit of -inf masks its class.

    >>> softmax(np.array([0.0, -np.inf, np.log(3)]))
    array([0.25, 0.  , 0.75])
    """
    if (result := _on_plain_rows(cpu.softmax, x, axis, out)) is not None:
        return result
    if on_gpu(x, out):
        return gpu().softmax(x, axis, out)
    return _transform(cpu.softmax, x, axis, out)


def log_softmax(x: Any, axis: Axis = -1, *, out: Any = None) -> Any:
    """`log(softmax(x))` along `axis`, to 8 ULP even where the result is nearly 0.

    >>> print(f"{log_softmax([0.0, -50.0])[0]:.4e}")
    -1.9287e-22
    """
    if (result := _on_plain_rows(cpu.log_softmax, x, axis, out)) is not None:
        return result
    if on_gpu(x, out):
        return gpu().log_softmax(x, axis, out)
    return _transform(cpu.log_softmax, x, axis, out)


def logsumexp(x: Any, axis: Axis = -1, *, keepdims: bool = False) -> Any:
    """`log(sum(exp(x)))` along `axis`, without overflow.

    >>> logsumexp([[1000.0, 1000.0], [0.0, -np.inf]])
    array([1000.69314718,    0.        ])
    """
    if not keepdims and (result := _on_plain_rows(cpu.logsumexp, x, axis, None)) is not None:
        return result if result.ndim else result[()]
    if on_gpu(x):
        return gpu().logsumexp(x, axis, keepdims)
    x = real_array("x", x)
    axes = class_axes(axis, x.ndim)
    order, shape = _arrangement(x.shape, axes)
    result = np.full((shape[0], shape[2]), -np.inf, result_dtype(x.dtype))
    _in_stages(cpu.logsumexp, x.transpose(order).reshape(shape), result)
    kept = [1 if i in axes else length for i, length in enumerate(x.shape) if keepdims or i not in axes]
    return result.reshape(kept)[()]


def _on_plain_rows(formula: Callable[..., Any], x: Any, axis: Axis, out: Any) -> Array | None:
    """The common call, or None. Its plan is remembered, since planning takes longer than a few short rows do."""
    if type(x) is not ndarray or type(axis) is not int or not x.flags.c_contiguous:
        return None
    dtype = x.dtype
    plan = _plan_for_plain_rows(formula, x.shape, dtype, axis)
    if plan is None or not (out is None or fits(out, x)):
        return None
    small_kernel, out_shape, n_rows, n_classes = plan
    if out is None:
        out = empty(out_shape, dtype)
    if small_kernel is None:
        return _launch(formula, x, out, n_classes)
    small_kernel(ALONE, x, out, n_rows, n_classes, 1)
    return out


@functools.lru_cache(maxsize=256)
def _plan_for_plain_rows(
    formula: Callable[..., Any], shape: tuple[int, ...], dtype: np.dtype, axis: int
) -> tuple[Callable[..., None] | None, tuple[int, ...], int, int] | None:
    size = math.prod(shape)
    if not (shape and size and axis in (-1, len(shape) - 1) and dtype in NATIVE):
        return None
    kernel = (
        cpu.row_kernel(formula, dtype, True).entry if size * dtype.itemsize < _tuning.UNTHREADED_ROW_BYTES else None
    )
    return kernel, shape[:-1] if formula is cpu.logsumexp else shape, size // shape[-1], shape[-1]


def _transform(formula: Callable[..., Any], x: Any, axis: Axis, out: Any) -> Any:
    x = real_array("x", x)
    result = destination(out, x, result_dtype(x.dtype))
    order, shape = _arrangement(x.shape, class_axes(axis, x.ndim))
    moved = result.transpose(order)
    rows = moved if moved.flags.c_contiguous else np.empty(moved.shape, result.dtype)
    _in_stages(formula, x.transpose(order).reshape(shape), rows.reshape(shape))
    if rows is not moved:
        moved[...] = rows
    return deliver(result, out)


def _arrangement(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[list[int], tuple[int, int, int]]:
    """An order of the axes, and the (outer, classes, inner) shape that the array then folds into.

    The choice ignores strides, so that every layout of the same numbers gives the same bits.
    """
    n_classes = math.prod(shape[axis] for axis in axes)
    if axes and axes[-1] - axes[0] + 1 == len(axes):
        inner = math.prod(shape[axes[-1] + 1 :])
        if inner >= _tuning.COLUMNS_MIN_ROWS:
            return list(range(len(shape))), (math.prod(shape[: axes[0]]), n_classes, inner)
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return [*others, *axes], (math.prod(shape[axis] for axis in others), n_classes, 1)


def _in_stages(formula: Callable[..., Any], x: Array, result: Array) -> None:
    if x.size == 0:
        return
    dtype = compute_dtype(x.dtype)
    if is_ready(x, dtype):
        _launch(formula, x, result, *x.shape[1:])
        return
    for rows in stages(x.shape):
        staged = converted(x[rows], dtype)
        out = np.empty(result[rows].shape, dtype) if formula is cpu.logsumexp else staged
        round_into(result[rows], _launch(formula, staged, out, *x.shape[1:]))


def _launch(formula: Callable[..., Any], x: Array, out: Array, n_classes: int, inner: int = 1) -> Array:
    n_rows, cycles = x.size // n_classes, x.nbytes * _tuning.ROW_CYCLES_PER_BYTE
    if inner == 1 and (segments := parts_for_long_rows(cycles, n_rows, x.dtype)):
        run_long_rows(cpu.long_row_kernel(formula, x.dtype), segments, (x, out, n_rows, n_classes))
        return out
    parts = parts_for(cycles, n_rows if inner == 1 else n_rows // cpu.GRAIN)
    run(cpu.row_kernel(formula, x.dtype, inner == 1).entry, parts, x, out, n_rows, n_classes, inner)
    return out
