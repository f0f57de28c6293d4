"""What a loss is measured against, and the pass that checks it before any kernel trusts it."""

import enum
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..runtime._compile import inlined, jit, kernel
from ..runtime._pointers import INDICES, PointerType, data_of, present
from ..runtime._threads import TEAM, run_parts, share

INVALID = -1.0


class Kind(enum.IntEnum):
    LABELS = enum.auto()
    SMOOTHED_LABELS = enum.auto()
    DISTRIBUTIONS = enum.auto()


class Targets(NamedTuple):
    """Contiguous arrays, or None where absent. Labels are int64, and the others have the logits' dtype."""

    labels: Any
    distributions: Any
    weight: Any
    sample_weight: Any
    ignore_index: Any
    smoothing: Any

    @property
    def kind(self) -> Kind:
        if self.labels is None:
            return Kind.DISTRIBUTIONS
        return Kind.SMOOTHED_LABELS if self.smoothing else Kind.LABELS


def targets_type(real: Any) -> Any:
    floats = PointerType(real)
    return types.NamedTuple([INDICES, floats, floats, floats, types.int64, types.float64], Targets)


@kernel(lambda real: types.float64(TEAM, targets_type(real), types.int64, types.int64))
def census(team: Any, targets: Targets, n_rows: int, n_classes: int) -> float:
    """The denominator of the mean, or INVALID if any label, distribution or weight is."""
    if not _non_negative(targets.weight, 0, n_classes):
        return INVALID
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
    start, stop = share(n_rows, 1, part, parts)
    count = np.float64(stop - start)
    if present(targets.labels):
        count = count_labels(targets.labels, targets.ignore_index, n_classes, start, stop)
    if count == INVALID or not (
        _non_negative(targets.sample_weight, start, stop)
        and _non_negative(targets.distributions, start * n_classes, stop * n_classes)
    ):
        counts[part] = INVALID
    elif present(targets.weight) or present(targets.sample_weight):
        counts[part] = _total_share(targets, start, stop)
    else:
        counts[part] = count


@inlined
def count_labels(labels: Any, ignore_index: int, n_classes: int, start: int, stop: int) -> float:
    """How many are not ignored, or INVALID."""
    ignored = invalid = 0
    for row in range(start, stop):
        ignored += labels[row] == ignore_index
        invalid += (labels[row] != ignore_index) & (np.uint64(labels[row]) >= np.uint64(n_classes))
    return INVALID if invalid else np.float64(stop - start - ignored)


@jit
def _non_negative(values: Any, start: int, stop: int) -> bool:
    valid = True
    if present(values):
        for i in range(start, stop):
            valid &= (values[i] >= 0) & (values[i] < np.inf)
    return valid


@jit
def _total_share(targets: Targets, start: int, stop: int) -> float:
    """Short plain sums, joined by Kahan's, are both quick and free of drift."""
    total = lost = 0.0
    for first in range(start, stop, 16):
        term = lost
        for row in range(first, min(first + 16, stop)):
            term += share_of_mean(targets, row)
        before, total = total, total + term
        lost = term - (total - before)
    return total


@inlined
def is_counted(targets: Targets, row: int) -> bool:
    if present(targets.labels) and targets.labels[row] == targets.ignore_index:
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
