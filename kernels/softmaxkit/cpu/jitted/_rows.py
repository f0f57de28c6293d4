"""softmax and the other functions of a row of logits."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types

from ..._operations import ROW_OPERATIONS, SOFTMAX_AND_LOGSUMEXP, RowOperation
from ..._rules._forms import check_booleans, check_shape
from ..._rules._options import factor, limits_of
from ..._rules._shared import refuse
from .._numba import tuple_setitem
from .._tuning import single_max_classes, tile_max_classes
from ..formulas import _row_routines
from ..formulas._row_routines import RowShape, RowTask, formula_for, row_body
from ..layouts._shares import LAYOUTS, layout_number, on_one_row, whole_rows
from ..layouts._where import steps_table
from ..runtime._linking import linked
from ..runtime._pointers import call
from . import _arrays as arrays
from ._arrays import addresses, as_array, check_short, deliver, destination, keep, pointer_to, ready
from ._registration import Public, by_types, closure, helper, implement

helper(steps_table)
helper(layout_number)


def by_shape(link: Callable[[str], Any], dtype: np.dtype, unreached: tuple[str, ...] = ()) -> Any:
    """A jitted `(n_rows, n_classes) -> routine`. Layouts that a call's types leave `unreached` are not compiled."""
    rows, tiles, singles = (link("rows" if layout in unreached else layout) for layout in LAYOUTS)
    tile_classes, single_classes = tile_max_classes(dtype), single_max_classes(dtype)

    @closure
    def routine(n_rows: int, n_classes: int) -> Any:
        number = layout_number(n_rows, n_classes, tile_classes, single_classes)
        return rows() if number == 0 else tiles() if number == 1 else singles()

    return routine


def _specialise(operation: RowOperation, kinds: dict[str, Any], constants: dict[str, Any]) -> tuple[Any, Any]:
    dtype, axis = arrays.dtype_of(operation.inputs[0], kinds["x"]), kinds["axis"]
    real, ndim, limits = dtype.type, kinds["x"].ndim, limits_of(dtype)
    if not (axis == types.none or isinstance(axis, types.Integer)):
        raise TypeError(f"axis must be an integer or None in jitted code, got {axis}")
    if arrays.constant(constants, "return_logsumexp"):
        operation = SOFTMAX_AND_LOGSUMEXP
    per_class, per_row = operation.per_class, operation.per_row
    for name in operation.inputs[1:]:
        arrays.dtype_of(name, kinds["upstream"])
    arrays.check_output("out", kinds["out"], dtype, ndim)
    check_booleans(arrays.form_of("where", kinds["where"]))
    tempered, masked, whole = constants.get("temperature") != 1, kinds["where"] != types.none, axis == types.none
    always_last = ndim == 1 or constants.get("axis", 0) in (None, -1, ndim - 1)

    def link(layout: str) -> Any:
        return linked(_row_routines, "row_routine", operation, dtype.name, layout, tempered, masked)

    keepdims, most = arrays.constant(constants, "keepdims"), single_max_classes(dtype)
    allocates = keepdims or (per_class and per_row)
    has_short = arrays.is_one_row(dtype, kinds["x"], kinds["out"], kinds["upstream"]) and not (masked or allocates)
    has_out = kinds["out"] != types.none
    unreached = ("tiles", "singles") if masked or has_short else ("tiles",) if ndim == 1 or whole else ()
    rows, columns = by_shape(link, dtype, unreached), link("rows" if always_last else "columns")
    in_registers = on_one_row(row_body(operation, dtype.name, "singles", tempered, False))
    scalar, of_no_classes = not keepdims and (whole or ndim == 1), operation.of_no_classes

    def along_rows(a: Any) -> Any:
        x, upstream, axis = ready(a.x, real), ready(a.upstream, real), _checked_axis(a.axis, ndim)
        check_shape("upstream", upstream, x.shape)
        temperature = factor("temperature", a.temperature, limits) if tempered else 1.0
        n_rows = n_classes = inner = 1
        for other in range(ndim):
            if whole or other == axis:
                n_classes *= x.shape[other]
            else:
                n_rows *= x.shape[other]
                inner *= x.shape[other] if other > axis else 1
        flags, steps = described_mask(a.where, x.shape, None if whole else axis)
        out = destination(a.out, x, upstream, flags, None) if per_class else None
        reduced: Any = None
        if per_row:
            shape = (1,) if scalar else _with_ones(x.shape, axis, whole) if keepdims else _without(x.shape, axis)
            reduced = np.full(shape, of_no_classes, real)
        if x.size:
            places = addresses(x, out, upstream, reduced, flags, steps)
            task = RowTask(RowShape(n_rows, n_classes, inner), temperature, *places)
            call(columns() if inner > 1 else rows(n_rows, n_classes), (task, whole_rows(0, n_rows)))
        keep((x, upstream, flags, steps))
        if not per_row:
            return deliver(out, a.out)
        result = reduced[0] if scalar else reduced
        return (deliver(out, a.out), result) if per_class else result

    def short_row(a: Any) -> Any:
        _checked_axis(a.axis, 1)
        check_short(a.x, a.out, a.upstream, most)
        temperature, reduced = factor("temperature", a.temperature, limits) if tempered else 1.0, as_array(real(0))
        out = None if per_row else a.out if has_out else np.empty(len(a.x), real)
        places = addresses(a.x, out, a.upstream, reduced, None, None)
        in_registers(RowTask(RowShape(1, len(a.x), 1), temperature, *places))
        return pointer_to(reduced, real)[0] if per_row else out

    return along_rows, short_row if has_short else None


@helper
def _checked_axis(axis: Any, ndim: int) -> Any:
    if axis is None:
        return ndim
    if not -ndim <= axis < ndim:
        refuse("axis is out of bounds")
    return np.int64(axis) % ndim


@helper
def _with_ones(shape: Any, axis: int, whole: bool) -> Any:
    for other in range(len(shape)):
        shape = tuple_setitem(shape, other, 1 if whole or other == axis else shape[other])
    return shape


@helper
def _without(shape: Any, axis: int) -> Any:
    result = shape[1:]
    for other in range(axis):
        result = tuple_setitem(result, other, shape[other])
    return result


@by_types
def described_mask(where: Any, shape: Any, axis: Any) -> Any:
    """The mask and its table of steps, or two Nones."""

    def along_one_axis(where: Any, shape: Any, axis: Any) -> Any:
        flags = np.broadcast_to(where, shape)
        return flags, steps_table(shape, flags.strides, axis)

    def as_one_row(where: Any, shape: Any, axis: Any) -> Any:
        flags = np.broadcast_to(where, shape).flatten()
        return flags, steps_table(flags.shape, flags.strides, 0)

    if where == types.none:
        return lambda where, shape, axis: (None, None)
    return as_one_row if axis == types.none else along_one_axis


_ABSENT = {"upstream": None, "out": None, "where": None, "keepdims": False, "return_logsumexp": False}


def along_rows(function: Public) -> Public:
    if function.__name__ not in ROW_OPERATIONS:
        raise TypeError(f"no row operation is declared with the name {function.__name__}")
    formula_for(operation := ROW_OPERATIONS[function.__name__])
    renamed = dict(zip(operation.inputs, ("x", "upstream"), strict=False))
    return implement(function, functools.partial(_specialise, operation), _ABSENT, **renamed)
