"""softmax and the other functions of a row of logits."""

import functools
from typing import Any

import numpy as np
from numba import types

from ...cpu._numba import tuple_setitem
from ...cpu._tuning import single_max_classes
from ...cpu.formulas import _softmax
from ...cpu.formulas._softmax import FORMULAS, RowPlan, RowTask, row_body
from ...cpu.layouts._shares import on_one_row, whole_rows
from ...cpu.layouts._where import steps_table
from ...cpu.runtime._linking import linked
from ...cpu.runtime._pointers import call
from .._rows import entropy, log_softmax, log_softmax_backward, logsumexp, softmax, softmax_backward
from ..rules._forms import check_booleans, check_shape
from ..rules._options import factor, limits_of
from ..rules._shared import refuse
from ._arrays import (
    as_array,
    check_output,
    check_short,
    constant,
    deliver,
    destination,
    dtype_of,
    form_of,
    is_one_row,
    keep,
    pointer_to,
    ready,
)
from ._layouts import by_shape
from ._registration import Bodies, helper, implement, overloads

helper(steps_table)


def _specialise(operation: str, name: str, kinds: dict[str, Any], constants: dict[str, Any]) -> Bodies:
    dtype, axis = dtype_of(name, kinds["x"]), kinds["axis"]
    real, ndim, limits = dtype.type, kinds["x"].ndim, limits_of(dtype)
    if not (axis == types.none or isinstance(axis, types.Integer)):
        raise TypeError(f"axis must be an integer or None in jitted code, got {axis}")
    if constant(constants, "return_logsumexp"):
        operation = "softmax_and_logsumexp"
    per_class, per_row = FORMULAS[operation].per_class, "logsumexp" in operation or operation == "entropy"
    if FORMULAS[operation].reads_upstream:
        dtype_of("upstream", kinds["upstream"])
    check_output("out", kinds["out"], dtype, ndim)
    check_booleans(form_of("where", kinds["where"]))
    scaled, masked, whole = constants.get("temperature") != 1, kinds["where"] != types.none, axis == types.none
    always_last = ndim == 1 or constants.get("axis", 0) in (None, -1, ndim - 1)

    def link(layout: str) -> Any:
        return linked(_softmax, "row_routine", operation, dtype.name, layout, scaled, masked)

    keepdims, most = constant(constants, "keepdims"), single_max_classes(dtype)
    allocates = keepdims or (per_class and per_row)
    has_short = is_one_row(dtype, kinds["x"], kinds["out"], kinds["upstream"]) and not (masked or allocates)
    has_out = kinds["out"] != types.none
    unreached = ("tiles", "singles") if masked or has_short else ("tiles",) if ndim == 1 or whole else ()
    rows, in_registers = (
        by_shape(link, dtype, unreached),
        on_one_row(row_body(operation, dtype.name, "singles", scaled, False)),
    )
    columns = link("rows" if always_last else "columns")
    scalar, of_no_classes = not keepdims and (whole or ndim == 1), 0.0 if operation == "entropy" else -np.inf

    def along_rows(a: Any) -> Any:
        x, upstream, axis = ready(a.x, real), ready(a.upstream, real), _checked_axis(a.axis, ndim)
        check_shape("upstream", upstream, x.shape)
        temperature = factor("temperature", a.temperature, limits) if scaled else 1.0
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
            plan = RowPlan(n_rows, n_classes, inner, temperature, pointer_to(steps, np.int64))
            inputs = pointer_to(x, np.uint8), pointer_to(upstream, np.uint8)
            outputs = pointer_to(out, np.uint8), pointer_to(reduced, np.uint8)
            task = RowTask(inputs[0], inputs[1], outputs[0], outputs[1], pointer_to(flags, np.uint8), plan)
            call(columns() if inner > 1 else rows(n_rows, n_classes), (task, whole_rows(0, n_rows)))
        keep((x, upstream, flags, steps))
        if not per_row:
            return deliver(out, a.out)
        result = reduced[0] if scalar else reduced
        return (deliver(out, a.out), result) if per_class else result

    def short_row(a: Any) -> Any:
        _checked_axis(a.axis, 1)
        check_short(a.x, a.out, a.upstream, most)
        temperature, reduced = factor("temperature", a.temperature, limits) if scaled else 1.0, as_array(real(0))
        out = None if per_row else a.out if has_out else np.empty(len(a.x), real)
        x, upstream, plan = pointer_to(a.x, real), pointer_to(a.upstream, real), RowPlan(1, len(a.x), 1, temperature, 0)
        in_registers(RowTask(x, upstream, pointer_to(out, real), pointer_to(reduced, real), 0, plan))
        return pointer_to(reduced, real)[0] if per_row else out

    return Bodies(along_rows, short_row if has_short else None)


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


def described_mask(where: Any, shape: Any, axis: Any) -> Any:
    """The mask and its table of steps, or two Nones."""


@overloads(described_mask)
def _described_mask(where: Any, shape: Any, axis: Any) -> Any:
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
for _function, _name in [
    *((function, "x") for function in (softmax, log_softmax, logsumexp, entropy)),
    (softmax_backward, "p"),
    (log_softmax_backward, "log_p"),
]:
    implement(_function, functools.partial(_specialise, _function.__name__, _name), _ABSENT, **{_name: "x"})
