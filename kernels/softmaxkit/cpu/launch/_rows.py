"""The operations along rows of logits."""

import functools
import math
from typing import Any

import numpy as np

# NumPy's module has a __getattr__, which keeps Python from caching look-ups such as np.empty.
from numpy import empty

from ..._calls import Plan, RowCall
from ..._dtypes import name_of, result_dtype
from .. import _tuning
from ..formulas import _row_routines
from ..formulas._row_routines import RowShape, row_routine
from ..layouts._where import steps_table
from ._arrays import Array, assign, pieces, ready, shared_dtype, stages
from ._launcher import launcher, runs_of


def along_rows(call: RowCall) -> Plan:
    shape, axes, dtype = call.x.shape, call.axes, result_dtype(call.x.dtype)
    reduced_shape, per_class, per_row = call.reduced_shape, call.operation.per_class, call.operation.per_row
    order, n_row_axes = _arrangement(shape, axes)
    runs = runs_of(dtype, call.x, call.upstream)
    as_they_lie = runs and order == sorted(order) and (axes == (len(shape) - 1,) or not any(runs[1:]))
    compute: Any = functools.partial(_in_stages, call, order, n_row_axes)
    steps = None
    if as_they_lie and 0 not in shape and (len(axes) == 1 or not call.where):
        folded = math.prod(shape[:n_row_axes]), math.prod(shape[axis] for axis in axes)
        steps = call.where and mask_steps(call.where, shape, axes[0])
        compute = _launcher(call, *folded, math.prod(shape) // math.prod(folded), runs)

    def run_rows(arrays: Any, temperature: float) -> Any:
        x, upstream, out, where = arrays
        result = empty(shape, dtype) if per_class and out is None else out
        reduced: Any = empty(reduced_shape, dtype) if per_row else None
        compute(temperature, x, result, upstream, reduced, where, steps)
        if not shape and result is not out:
            result = result[()]
        if not per_row:
            return result
        reduced = reduced if reduced_shape else reduced[()]
        return (result, reduced) if per_class else reduced

    return run_rows


def _arrangement(shape: tuple[int, ...], axes: tuple[int, ...]) -> tuple[list[int], int]:
    """An order of the axes in which the classes' are adjacent, and how many come before those.

    The choice ignores strides, so that every layout of the same numbers gives the same bits.
    """
    if axes and axes[-1] - axes[0] + 1 == len(axes):
        inner = math.prod(shape[axes[-1] + 1 :])
        if inner == 1 or inner >= _tuning.COLUMNS_MIN_ROWS:
            return list(range(len(shape))), axes[0]
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return [*others, *axes], len(others)


def mask_steps(where: Any, shape: Any, axis: int) -> Array | None:
    if where is None:
        return None
    shape = shape or where.shape
    strides = (stride * (length > 1) for length, stride in zip(where.shape, where.strides, strict=True))
    return steps_table(shape, (*[0] * (len(shape) - len(where.shape)), *strides), axis)


def _launcher(call: RowCall, outer: int, n_classes: int, inner: int, runs: Any = None) -> Any:
    """`(temperature, x, out, upstream, per_row, where, steps)`, for ready arrays of that folded shape."""
    stored, masked = shared_dtype(call.x, call.upstream), call.where is not None
    return launcher(
        _row_routines.along_rows(),
        lambda layout: row_routine(call.operation, name_of(stored), layout, call.tempered, masked),
        RowShape(outer * inner, n_classes, inner),
        stored,
        call.has_out,
        runs,
        masked,
    )


def _in_stages(call: RowCall, order: list[int], n_row_axes: int, *arguments: Any) -> None:
    temperature, x, out, upstream, per_row, where, _ = arguments
    if not x.size:
        if per_row is not None:
            assign(per_row, np.full(per_row.shape, call.operation.of_no_classes, np.float32))
        return
    dtype, last = shared_dtype(call.x, call.upstream), n_row_axes + len(call.axes)
    where = None if where is None else np.broadcast_to(where, x.shape)
    moved: Any = [None if array is None else array.transpose(order) for array in (x, out, upstream, where)]
    per_row = None if per_row is None else per_row.reshape(*moved[0].shape[:n_row_axes], -1)
    for index in stages(moved[0].shape, n_row_axes):
        x, out, upstream, flags, reduced = pieces(index, *moved, per_row)
        rows, n_classes, inner = x.shape[:n_row_axes], math.prod(x.shape[n_row_axes:last]), x.shape[last:]
        flags = None if flags is None else flags.reshape(*rows, n_classes, *inner)
        result = out if out is None or (out.flags.c_contiguous and out.dtype == dtype) else empty(x.shape, dtype)
        launch, steps = (
            _launcher(call, math.prod(rows), n_classes, math.prod(inner)),
            mask_steps(flags, None, n_row_axes),
        )
        launch(temperature, ready(x, dtype), result, ready(upstream, dtype), reduced, flags, steps)
        if result is not out:
            assign(out, result)
