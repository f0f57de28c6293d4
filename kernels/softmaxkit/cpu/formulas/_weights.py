"""Bring class and sample weights to where their products stay in range, for Python and for jitted callers."""

import math
from typing import Any

import numpy as np
from numba import types

from ..runtime._compile import jit, kernel
from ..runtime._pointers import DOUBLES, PointerType, present
from ..simd._tracing import traced
from ..simd._values import Pointer, Value, constant, select
from ._targets import INVALID, largest_of, targets_type

_COUNTED, _WEIGHED = 1, 2
_BAD, _LARGEST = 1 << 20, float(np.finfo(np.float64).max)
# The powers of two that are left for a row's loss, above and below a weight.
_MARGIN = 28


@kernel(lambda real: types.boolean(PointerType(real), types.int64, types.boolean, types.float64))
def are_moderate(values: Any, size: int, any_scale: bool, limit: float) -> bool:
    """Whether weights serve as they are: they are sound, and near 1 if `balance` could give them `any_scale`."""
    return _are_moderate(values, size, any_scale, limit)


@traced(types.boolean)
def _are_moderate(values: Pointer, size: Value, any_scale: Value, limit: Value) -> Value:
    largest = largest_of(values, constant(0), size, select(any_scale, 2.0**-32, constant(0, values.dtype)))
    return select(any_scale, (largest >= 2.0**-16) & (largest <= 2.0**16), (largest >= 0) & (largest <= limit))


@kernel(
    lambda real: types.float64(targets_type(real), DOUBLES, DOUBLES, *[types.int64] * 2, types.boolean, types.float64)
)
def balance(into: Any, weight: Any, by_row: Any, n_rows: int, n_classes: int, mean: bool, limit: float) -> float:
    """Fill the weights of `into`, which start at 0, with those that a counted row uses. `limit` is their dtype's.

    Weights in a mean's denominator are multiplied by a power of two. Class weights divide the z-loss but do not
    multiply it, so it takes their power, and is returned. The result is INVALID if a weight is bad.
    """
    _mark_used(into, weight, by_row, n_rows, n_classes)
    n_classes, n_rows, free = n_classes * present(weight), n_rows * present(by_row), mean and present(into.labels)
    class_top, class_bottom = _exponents(weight, into.weight, n_classes, _LARGEST if free else limit)
    row_top, row_bottom = _exponents(by_row, into.sample_weight, n_rows, _LARGEST if mean else limit)
    if class_top == _BAD or row_top == _BAD:
        return INVALID
    room = math.frexp(limit)[1] - _MARGIN
    by_class = _power(class_top, class_bottom, room, room) if free else 0
    _scale(into.weight, weight, n_classes, by_class, limit)
    # No row's product of the two weights may pass the ceiling either.
    ceiling = room
    for row in range(n_rows if free and n_classes else 0):
        if into.sample_weight[row] == _WEIGHED:
            product = math.frexp(by_row[row])[1] + math.frexp(into.weight[into.labels[row]])[1]
            ceiling = min(ceiling, room + row_top - product)
    _scale(into.sample_weight, by_row, n_rows, _power(row_top, row_bottom, room, ceiling) if mean else 0, limit)
    return math.ldexp(into.options.z_loss, by_class)


@jit
def _mark_used(into: Any, weight: Any, by_row: Any, n_rows: int, n_classes: int) -> None:
    """A row whose class weighs nothing is counted, but has no say in the scale. Bad labels are left to the survey."""
    labelled, options, any_counted = present(into.labels), into.options, False
    all_classes = options.label_smoothing > 0 or not (labelled or present(into.distributions))
    for row in range(n_rows):
        label = into.labels[row] if labelled else 0
        if (labelled and label == options.ignore_index) or not 0 <= label < n_classes:
            continue
        if present(by_row):
            if by_row[row] == 0:
                continue
            weightless = labelled and present(weight) and weight[label] == 0 and not (all_classes or options.z_loss)
            into.sample_weight[row] = _COUNTED if weightless else _WEIGHED
        any_counted = True
        if present(weight) and not all_classes:
            for k in range(label, label + 1 if labelled else n_classes):
                if labelled or into.distributions[row * n_classes + k] > 0:
                    into.weight[k] = _WEIGHED
    for k in range(n_classes if any_counted and all_classes and present(weight) else 0):
        into.weight[k] = _WEIGHED


@jit
def _exponents(values: Any, marks: Any, count: int, limit: float) -> tuple[int, int]:
    """Of the largest and the smallest positive weight that is weighed. The first is _BAD if a weight is."""
    largest, smallest = 0.0, math.inf
    for i in range(count):
        if not 0 <= values[i] <= (limit if marks[i] else math.inf):
            return _BAD, 0
        if marks[i] == _WEIGHED and values[i]:
            largest, smallest = max(largest, values[i]), min(smallest, values[i])
    return math.frexp(largest)[1], math.frexp(min(smallest, largest))[1]


@jit
def _power(top: int, bottom: int, room: int, ceiling: int) -> int:
    """The largest weight comes near 1, or as far toward 2^ceiling as keeps the smallest above 2^−room."""
    return max(-top, min(-room - bottom, ceiling - top))


@jit
def _scale(into: Any, values: Any, count: int, power: int, limit: float) -> None:
    for i in range(count):
        into[i] = min(math.ldexp(values[i], power), limit) if into[i] else 0
