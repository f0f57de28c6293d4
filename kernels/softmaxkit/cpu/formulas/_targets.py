"""What a loss is measured against, and the passes that check it before any kernel trusts it."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..._calls import LossOptions, is_label, is_weight
from ..runtime._compile import inlined, jit, kernel
from ..runtime._pointers import BYTES, INDICES, PointerType, data_of, present, record_type
from ..runtime._threads import TEAM, run_parts
from ..simd._flow import Variable, spans
from ..simd._values import Pointer, Value, across_lanes, any_lane, constant, lanes_of, maximum, select, traced

INVALID = -1.0
LOSS_OPTIONS = record_type(LossOptions)
# Numba has no `_replace`, and slices a tuple only at constants.
_Z_LOSS = LossOptions._fields.index("z_loss")
_AFTER_Z_LOSS = _Z_LOSS + 1

_is_label = inlined(is_label)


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


@kernel(lambda real: types.float64(PointerType(real), types.int64))
def largest_weight(values: Any, size: int) -> float:
    """Or INVALID, if any value is negative or not finite."""
    return _largest(values, 0, size)


def balancing_exponent(largest: float) -> int:
    """The power of two that brings weights near 1 if they are far from it, so that their products stay in range.

    This runs in Python and in jitted code.
    """
    return 0 if 2.0**-16 <= largest <= 2.0**16 else -math.frexp(largest)[1]


def sparing_exponent(exponent: int, smallest: float, max_exponent: int) -> int:
    """Scale down by less, if the smallest positive weight would underflow. The largest may belong to no counted row."""
    room = max_exponent - 28
    return min(max(exponent, -room - math.frexp(smallest)[1]), exponent + room, 0)


def for_scaled_classes(options: LossOptions, exponent: int) -> LossOptions:
    """Class weights divide the z-loss but do not multiply it, so it takes their power of two. Also for jitted code."""
    if not (exponent and options.z_loss):
        return options
    z_loss = options.z_loss * 2.0 ** (exponent // 2) * 2.0 ** (exponent - exponent // 2)
    return LossOptions(*(options[:_Z_LOSS] + (z_loss,) + options[_AFTER_Z_LOSS:]))  # type: ignore[arg-type]  # noqa: RUF005


@kernel(lambda real: types.float64(TEAM, targets_type(real), types.int64, types.int64))
def census(team: Any, targets: Targets, n_rows: int, n_classes: int) -> float:
    """The denominator of the mean, or INVALID if any label or distribution is."""
    if team[1] == 1:
        return _count(targets, n_classes, np.int64(0), n_rows)
    counts = np.empty(team[1])
    run_parts(team, _census_part, (targets, n_rows, n_classes, data_of(counts)))
    total = 0.0
    for count in counts:
        if count == INVALID:
            return INVALID
        total += count
    return total


@jit
def _census_part(targets: Targets, n_rows: int, n_classes: int, counts: Any, part: int, parts: int) -> None:
    start, stop = n_rows * part // parts, n_rows * (part + 1) // parts
    counts[part] = _count(targets, n_classes, start, stop)


@jit
def _count(targets: Targets, n_classes: int, start: Any, stop: int) -> float:
    ignored, valid, ignore_index = 0, True, targets.options.ignore_index
    if present(targets.labels):
        for row in range(start, stop):
            ignored += targets.labels[row] == ignore_index
            valid &= _is_label(targets.labels[row], n_classes, ignore_index)
    if not valid or (
        present(targets.distributions) and _largest(targets.distributions, start * n_classes, stop * n_classes) < 0
    ):
        return INVALID
    if not (present(targets.weight) or present(targets.sample_weight)):
        return np.float64(stop - start - ignored)
    # Short plain sums, joined by Kahan's, are both quick and free of drift.
    total = lost = 0.0
    for first in range(start, stop, 16):
        term = lost
        for row in range(first, min(first + 16, stop)):
            term += share_of_mean(targets, row)
        before, total = total, total + term
        lost = term - (total - before)
    return total


@traced(types.float64)
def _largest(values: Pointer, start: Value, stop: Value) -> Value:
    width = lanes_of(values.dtype)
    largest, valid = Variable(constant(0, values.dtype, width)), Variable(constant(True, np.bool_, width))
    for i, _, mask in spans(start, stop, width, 1):
        some = (values + i).load(width, mask=mask)
        largest.value = maximum(some, largest.value)
        valid.value = valid.value & is_weight(some, np.finfo(values.dtype).max)
    return select(any_lane(~valid.value), INVALID, across_lanes(maximum, largest.value).to(np.float64))


@inlined
def is_counted(targets: Targets, row: int) -> bool:
    if present(targets.labels) and targets.labels[row] == targets.options.ignore_index:
        return False
    return not present(targets.sample_weight) or targets.sample_weight[row] != 0


@inlined
def share_of_mean(targets: Targets, row: int) -> float:
    """As in PyTorch, a labelled row counts as much as its class weighs, and a distribution counts once."""
    if not is_counted(targets, row):
        return 0.0
    count = np.float64(targets.sample_weight[row]) if present(targets.sample_weight) else np.float64(1)
    if present(targets.labels) and present(targets.weight):
        count *= targets.weight[targets.labels[row]]
    return count
