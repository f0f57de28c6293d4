"""The operations along rows of logits."""

import functools
import math
from typing import Any

import numpy as np

# NumPy's module has a __getattr__, which keeps Python from caching look-ups such as np.empty.
from numpy import empty

from ..._calls import Form, NothingToDraw, RowCall, Run, SampleCall
from ..._dtypes import compute_dtype, name_of, result_dtype
from .. import _tuning
from ..formulas import _sample, _softmax
from ..formulas._softmax import FORMULAS, RowPlan, row_routine
from ..layouts._shares import GRAIN, division, layout_of
from ..layouts._where import steps_table
from ..runtime._threads import ALONE, parts_for, run, team_of, thread_count
from ._arrays import Array, assign, is_ready, may_stream, ready, shared_dtype, stages, streams


def along_rows(call: RowCall) -> Run:
    shape, axes, dtype = call.x.shape, call.axes, result_dtype(call.x.dtype)
    reduced_shape, per_class, per_row = call.reduced_shape, call.per_class, call.per_row
    order, n_row_axes = _arrangement(shape, axes)
    compute: Run
    if 0 in shape:
        compute = functools.partial(_of_no_classes, call)
    elif (
        is_ready(call.x, dtype)
        and is_ready(call.upstream, dtype)
        and order == sorted(order)
        and (len(axes) == 1 or not call.where)
    ):
        folded = math.prod(shape[:n_row_axes]), math.prod(shape[axis] for axis in axes)
        steps = call.where and _steps(call.where, shape, axes[0])
        compute = _launcher(call, *folded, math.prod(shape) // math.prod(folded), steps)
    else:
        compute = functools.partial(_in_stages, call, order, n_row_axes)

    def run_rows(x: Array, upstream: Any, out: Any, where: Any) -> Any:
        result = empty(shape, dtype) if per_class and out is None else out
        reduced = empty(reduced_shape, dtype) if per_row else None
        compute(x, upstream, result, reduced, where)
        if not shape and result is not out:
            result = result[()]
        if reduced is None:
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


def _steps(where: Any, shape: tuple[int, ...], axis: int) -> Array:
    strides = (stride * (length > 1) for length, stride in zip(where.shape, where.strides, strict=True))
    return steps_table(shape, (*[0] * (len(shape) - len(where.shape)), *strides), axis)


def _launcher(call: RowCall, outer: int, n_classes: int, inner: int, steps: Array | None) -> Run:
    """`(x, upstream, out, per_row, where)`, for ready arrays of that folded shape."""
    stored, dtype, n_rows = name_of(shared_dtype(call.x, call.upstream)), compute_dtype(call.x.dtype), outer * inner
    plan = RowPlan(n_rows, n_classes, inner, call.temperature, steps)
    entry, cycles = _softmax.along_rows().entry, n_rows * n_classes * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE

    whole = "columns" if inner > 1 else "rows" if steps is not None else layout_of(n_rows, n_classes, dtype)
    large = call.has_out and may_stream(whole, n_rows * n_classes, stored)

    def address(layout: str) -> int:
        return row_routine(call.operation, stored, layout, call.temperature != 1, steps is not None).address

    if cycles < _tuning.THREADED_CYCLES:
        return functools.partial(entry, ALONE, address(whole), 0, plan)

    @functools.cache
    def launch_for(threads: int, streamed: bool) -> Run:
        parts, segments = division(cycles, n_rows, dtype) if inner == 1 else (parts_for(cycles, n_rows // GRAIN), False)
        layout = "segments" if segments else "streamed" if streamed else whole
        return functools.partial(
            entry, team_of(parts), address(layout), segments * FORMULAS[call.operation].sweeps, plan
        )

    def on_threads(x: Array, upstream: Any, out: Any, per_row: Any, where: Any) -> None:
        launch_for(thread_count(), large and streams(out, x))(x, upstream, out, per_row, where)

    return on_threads


def _in_stages(call: RowCall, order: list[int], n_row_axes: int, *arrays: Any) -> None:
    x, upstream, out, per_row, where = arrays
    dtype, last = shared_dtype(call.x, call.upstream), n_row_axes + len(call.axes)
    where = None if where is None else np.broadcast_to(where, x.shape).transpose(order)
    upstream, out = (None if array is None else array.transpose(order) for array in (upstream, out))
    x = x.transpose(order)
    per_row = None if per_row is None else per_row.reshape(*x.shape[:n_row_axes], -1)
    for index in stages(x.shape, n_row_axes):
        piece, steps = ready(x[index], dtype), None
        rows, n_classes, inner = piece.shape[:n_row_axes], math.prod(piece.shape[n_row_axes:last]), piece.shape[last:]
        flags = None if where is None else where[index].reshape(*rows, n_classes, *inner)
        if flags is not None:
            steps = _steps(flags, flags.shape, n_row_axes)
        place: Any = None if out is None else out[index]
        result = place
        if place is not None and not (place.flags.c_contiguous and place.dtype == dtype):
            result = np.empty(piece.shape, dtype)
        launch = _launcher(call, math.prod(rows), n_classes, math.prod(inner), steps)
        others = None if upstream is None else ready(upstream[index], dtype), result
        launch(piece, *others, None if per_row is None else per_row[index], flags)
        if place is not None and result is not place:
            assign(place, result)


def _of_no_classes(call: RowCall, x: Array, upstream: Any, out: Any, per_row: Array | None, where: Any) -> None:
    if per_row is not None:
        assign(per_row, np.full(per_row.shape, 0 if call.operation == "entropy" else -np.inf, np.float32))


def sample(call: SampleCall) -> Run:
    shape, stored, dtype = call.logits.shape, result_dtype(call.logits.dtype), compute_dtype(call.logits.dtype)
    n_classes, as_it_lies = shape[-1], is_ready(call.logits, stored)

    @functools.cache
    def plan_for(piece_shape: tuple[int, ...], where: Form | None) -> _sample.SamplePlan:
        steps = where and _steps(where, piece_shape, len(shape) - 1)
        return _sample.sample_plan(math.prod(piece_shape[:-1]), n_classes, call.options, steps)

    def draw(logits: Array, where: Any, shares: Array, drawn: Array) -> float:
        plan = plan_for(logits.shape, None if where is None else Form(where.shape, where.strides, where.dtype, False))
        parts = parts_for(
            2 * logits.size * dtype.itemsize * _tuning.ROW_CYCLES_PER_BYTE + 300 * plan.n_rows, plan.n_rows
        )
        scratch = np.empty(parts * 5 * _sample.scratch_size(n_classes), dtype)
        rows = _sample.sample_routine(name_of(stored), where is not None).address
        return run(_sample.sample().entry, parts, rows, logits, where, shares, drawn, scratch, plan)

    def run_sample(logits: Array, where: Any, shares: Array) -> Any:
        drawn = np.full(shape[:-1], _sample.NOTHING, np.int64)
        if not logits.size:
            failed = drawn.size > 0
        elif as_it_lies:
            failed = draw(logits, where, shares, drawn) > 0
        else:
            where = None if where is None else np.broadcast_to(where, shape)
            failed = any(
                draw(ready(logits[i], stored), None if where is None else where[i], shares[i], drawn[i])
                for i in stages(shape, len(shape) - 1)
            )
        if failed:
            raise NothingToDraw(np.unravel_index(drawn.argmin(), drawn.shape))
        return drawn[()]

    return run_sample
