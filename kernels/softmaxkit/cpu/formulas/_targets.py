"""What a loss is measured against, and the passes that check it before any kernel trusts it."""

from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from ..._calls import is_label, is_weight
from ..._rules._options import LossOptions
from ..runtime._compile import kernel
from ..runtime._pointers import BYTES, DOUBLES, INDICES, PointerType, record_type
from ..runtime._threads import TEAM
from ..simd._elementary import CompensatedSum
from ..simd._flow import Variable, loop, spans, when
from ..simd._tracing import in_parts, traced
from ..simd._values import Pointer, Value, across_lanes, any_lane, constant, lanes_of, maximum, minimum, select

INVALID = -1.0
LOSS_OPTIONS = record_type(LossOptions)


class Targets(NamedTuple):
    """Contiguous arrays, or None where absent.

    Labels are int64, a teacher's logits are stored like the logits, and the rest have the dtype that is computed in.
    """

    labels: Any
    distributions: Any
    teacher: Any
    weight: Any
    sample_weight: Any
    options: Any


def targets_type(real: Any) -> Any:
    floats = PointerType(real)
    return types.NamedTuple([INDICES, floats, BYTES, floats, floats, LOSS_OPTIONS], Targets)


def without_text(options: LossOptions) -> Any:
    """As a constant in jitted code."""
    return LossOptions._make(None if isinstance(value, str) else value for value in options)


@kernel(lambda real: types.float64(TEAM, targets_type(real), types.int64, types.int64))
def survey(team: Any, targets: Targets, n_rows: int, n_classes: int) -> float:
    """The denominator of the mean, or INVALID if any label or distribution is."""
    return _survey(team, targets, n_rows, n_classes)


@traced(types.float64)
def _survey(team: Any, targets: Targets, n_rows: Value, n_classes: Value) -> Value:
    def count_part(
        targets: Targets, counts: Pointer, n_rows: Value, n_classes: Value, part: Value, parts: Value
    ) -> None:
        counts[part] = _count(targets, n_classes, n_rows * part // parts, n_rows * (part + 1) // parts)

    counts, total = Pointer.on_stack_here(np.float64, team[1]), Variable(constant(0, np.float64))
    shared = (targets_type(numba.from_dtype(targets.weight.dtype)), targets), (DOUBLES, counts)
    in_parts(team, count_part, *shared, (types.int64, n_rows), (types.int64, n_classes))
    for part in loop(0, team[1]):
        total.value = select((total.value == INVALID) | (counts[part] == INVALID), INVALID, total.value + counts[part])
    return total.value


def _count(targets: Targets, n_classes: Value, start: Value, stop: Value) -> Value:
    count = Variable((stop - start).to(np.float64))
    with when(targets.labels.present()):
        count.value = _count_labels(targets, n_classes, start, stop)
    with (
        when(targets.distributions.present()),
        when(largest_of(targets.distributions, start * n_classes, stop * n_classes) < 0),
    ):
        count.value = INVALID
    with when((count.value != INVALID) & (targets.weight.present() | targets.sample_weight.present())):
        # Short plain sums, joined by Kahan's, are both quick and free of drift.
        total = CompensatedSum(np.dtype(np.float64), 0)
        for first in loop(start, stop, 16):
            term = Variable(constant(0, np.float64))
            for row in loop(first, minimum(first + 16, stop)):
                term.value = term.value + share_of_mean(targets, row)
            total.add(term.value)
        count.value = total.value
    return count.value


def _count_labels(targets: Targets, n_classes: Value, start: Value, stop: Value) -> Value:
    width, ignore_index = lanes_of(np.int64), targets.options.ignore_index
    ignored, valid = Variable(constant(0, np.int64, width)), Variable(constant(True, np.bool_, width))
    for row, _, mask in spans(start, stop, width, 1):
        labels = (targets.labels + row).load(width, mask=mask)
        skipped, right = labels == ignore_index, is_label(labels, n_classes, ignore_index)
        if mask is not None:
            skipped, right = skipped & mask, right | ~mask
        ignored.value, valid.value = ignored.value + skipped.to(np.int64), valid.value & right
    counted = stop - start - across_lanes(Value.__add__, ignored.value)
    return select(any_lane(~valid.value), INVALID, counted.to(np.float64))


def largest_of(values: Pointer, start: Value, stop: Value, least: Any = 0) -> Value:
    """Or INVALID, if any is negative or not finite, or lies between 0 and `least`."""
    width = lanes_of(values.dtype)
    largest, valid = Variable(constant(0, values.dtype, width)), Variable(constant(True, np.bool_, width))
    for i, _, mask in spans(start, stop, width, 1):
        some = (values + i).load(width, mask=mask)
        largest.value = maximum(some, largest.value)
        valid.value = valid.value & is_weight(some, np.finfo(values.dtype).max) & ((some == 0) | (some >= least))
    return select(any_lane(~valid.value), INVALID, across_lanes(maximum, largest.value).to(np.float64))


def is_counted(targets: Targets, row: Value) -> Value:
    counted = Variable(constant(True, np.bool_))
    with when(targets.labels.present()):
        counted.value = targets.labels[row] != targets.options.ignore_index
    with when(targets.sample_weight.present()):
        counted.value = counted.value & (targets.sample_weight[row] != 0)
    return counted.value


def share_of_mean(targets: Targets, row: Value) -> Value:
    """As in PyTorch, a labelled row counts as much as its class weighs, and a distribution counts once."""
    count = Variable(constant(0, np.float64))
    with when(is_counted(targets, row)):
        count.value = 1
        with when(targets.sample_weight.present()):
            count.value = targets.sample_weight[row].to(np.float64)
        with when(targets.labels.present() & targets.weight.present()):
            count.value = count.value * targets.weight[targets.labels[row]].to(np.float64)
    return count.value
