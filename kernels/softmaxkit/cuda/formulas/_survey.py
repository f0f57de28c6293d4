"""One pass over the targets before any loss: it checks them, and finds the denominator of the mean.

Labels of any dtype become small codes, negative for an ignored or a bad row, so later kernels stay in bounds.
The verdict stays on the device too. Kernels queued before the host has read it write nothing if it is bad.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._calls import LossForm
from ..._dtypes import name_of
from ..._rules._options import LossOptions
from .._tuning import ceil_div
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Grid, Kernel, Queue
from ..simt._primitives import (
    DevicePointer,
    Real,
    block_index,
    block_size,
    device,
    float64,
    grid_size,
    int64,
    present,
    stepping,
    thread_index,
)
from ..simt._reduce import (
    SECOND_SUM_SLOT,
    SUM_SLOT,
    elementwise_grid,
    grid_range,
    reducing_grid,
    store_partial,
    total_of,
    totalling_grid,
)
from ._adjustment import Adjustment, adjustment_for
from ._copy import contiguous
from ._weights import Weights, relative_weights

# A bad entry adds this to the denominator.
BAD = -math.inf
IGNORED = -1


class LossVariant(NamedTuple):
    """What is built into a loss's kernel, so that an option that is not used costs nothing."""

    # Whether a row's target can be non-zero at more than one class.
    per_class: bool
    tempered: bool
    capped: bool
    has_z_loss: bool


class Targets(NamedTuple):
    """What a loss needs to know about each row. All but `codes` and `multiplier` may be absent."""

    codes: DevicePointer
    distributions: DevicePointer
    weight: DevicePointer
    sample_weight: DevicePointer
    # What the reduction multiplies by: 1 or 1 / denominator, 0 if no row counts, and negative if an entry is bad.
    multiplier: DevicePointer
    classes: int
    # The smoothed target is sharpness · t + floor.
    sharpness: float = 1.0
    floor: float = 0.0
    adjustment: Adjustment = Adjustment()
    z_loss: float = 0.0
    # If present, this replaces `z_loss`: see `relative_weights`.
    relative_z_loss: DevicePointer = absent("float32")

    @property
    def variant(self) -> LossVariant:
        per_class = self.distributions.present or self.floor > 0
        return LossVariant(per_class, self.adjustment.tempered, self.adjustment.capped, self.z_loss > 0)

    def rows(self, start: int, stop: int) -> "Targets":
        codes, distributions, _, sample_weight, *_ = self
        return self._replace(
            codes=codes.rows(start, stop),
            distributions=distributions.rows(start, stop),
            sample_weight=sample_weight.rows(start, stop),
        )


class _Ignoring(NamedTuple):
    """The label that marks an ignored row, if one is `enabled`."""

    label: int = 0
    enabled: int = 0


class _Limits(NamedTuple):
    """The largest sound entry of each array. A weight that no counted row uses may be larger, and even infinite."""

    distributions: float
    weight: float
    sample_weight: float


@device
def _all_within(values: DevicePointer, count: int, limit: float) -> bool:
    """Whether this thread's share of the values lies in [0, limit]."""
    sound = True
    if present(values):
        for i in grid_range(count):
            sound &= (values[i] >= 0) & (values[i] <= limit)
    return sound


@device
def row_count(targets: Targets, row: int, code: int) -> Real:
    """What a row adds to the denominator. As in PyTorch, a label counts as much as its class weighs."""
    count = float64(code >= 0)
    if code >= 0 and present(targets.sample_weight):
        count *= targets.sample_weight[row]
    if code >= 0 and present(targets.weight) and not present(targets.distributions):
        count *= targets.weight[code]
    return count


@device
def _is_counted(targets: Targets, row: int, label: Real, ignoring: _Ignoring) -> bool:
    weightless = present(targets.sample_weight) and targets.sample_weight[row] == 0
    return not (weightless or (ignoring.enabled != 0 and label == ignoring.label))


@device
def _encode(targets: Targets, row: int, label: Real, ignoring: _Ignoring, limits: _Limits) -> Real:
    """Write a row's code, and return what it counts."""
    is_class = label >= 0 and label < targets.classes and int64(label) == label
    sound = is_class or (ignoring.enabled != 0 and label == ignoring.label)
    code = int64(label) if is_class and _is_counted(targets, row, label, ignoring) else IGNORED
    if code >= 0 and present(targets.sample_weight):
        sound &= targets.sample_weight[row] <= limits.sample_weight
    if code >= 0 and present(targets.weight) and not present(targets.distributions):
        sound &= targets.weight[code] <= limits.weight
    targets.codes[row] = code
    return row_count(targets, row, code) if sound else float64(BAD)


@device
def _spreads_to(targets: Targets, labels: DevicePointer, rows: int, ignoring: _Ignoring, k: int) -> bool:
    """Whether smoothing or a distribution gives class k a share of some counted row's target."""
    if targets.floor > 0 or present(targets.distributions):
        for row in range(rows):
            counted = _is_counted(targets, row, labels[row] if present(labels) else 0, ignoring)
            if counted and (targets.floor > 0 or targets.distributions[row * targets.classes + k] > 0):
                return True
    return False


def _survey(
    targets: Targets,
    labels: DevicePointer,
    rows: int,
    ignoring: _Ignoring,
    limits: _Limits,
    partials: DevicePointer,
) -> None:
    total, step = float64(0), int64(grid_size()) * block_size()
    if present(labels):
        # Four loads in flight, since with few classes the labels are as many bytes as the logits.
        for row in stepping(int64(block_index()) * block_size() + thread_index(), rows, 4 * step):
            last = rows - 1
            four = (
                labels[row],
                labels[min(row + step, last)],
                labels[min(row + 2 * step, last)],
                labels[min(row + 3 * step, last)],
            )
            for j in range(4):
                if row + j * step < rows:
                    total += _encode(targets, row + j * step, four[j], ignoring, limits)
    else:
        for row in grid_range(rows):
            total += _encode(targets, row, 0, ignoring, limits)
    sound = _all_within(targets.distributions, rows * targets.classes, limits.distributions)
    sound &= _all_within(targets.sample_weight, rows, math.inf)
    for k in grid_range(targets.classes if present(targets.weight) else 0):
        weight = targets.weight[k]
        sound &= weight >= 0 and (weight <= limits.weight or not _spreads_to(targets, labels, rows, ignoring, k))
    store_partial(partials, total if sound else float64(BAD))


def _count_again(targets: Targets, rows: int, partials: DevicePointer) -> None:
    total = float64(0)
    for row in grid_range(rows):
        total += row_count(targets, row, targets.codes[row])
    store_partial(partials, total)


def _judge(
    checks: DevicePointer,
    counts: DevicePointer,
    blocks: int,
    mean: int,
    multiplier: DevicePointer,
    mailbox: DevicePointer,
) -> None:
    verdict, denominator = total_of(checks, blocks, SUM_SLOT), total_of(counts, blocks, SECOND_SUM_SLOT)
    if thread_index() == 0:
        mailbox[0] = verdict
        if not verdict >= 0:
            multiplier[0] = -1.0
        elif mean:
            multiplier[0] = 1.0 / denominator if denominator > 0 else 0.0
        else:
            multiplier[0] = 1.0


def _start_checks(
    queue: Queue, targets: Targets, labels: DeviceArray, ignoring: _Ignoring, limits: _Limits
) -> tuple[Grid, DeviceArray]:
    """Write the codes. Return the grid, and its partial sums of the counts, which show a bad entry."""
    rows = targets.codes.size
    grid = reducing_grid(queue, max(ceil_div(rows, 4), targets.distributions.size, targets.weight.size))
    checks = queue.scratch((grid.blocks,), "float64")
    queue.launch(Kernel(_survey), grid, targets, labels, rows, ignoring, limits, checks)
    return grid, checks


def _post_verdict(
    queue: Queue, checks: DeviceArray, counts: DeviceArray, mean: bool, multiplier: DeviceArray
) -> Callable[[], bool]:
    arguments = checks, counts, checks.size, int(mean), multiplier, queue.mailbox()
    queue.launch(Kernel(_judge), totalling_grid(queue, checks.size), *arguments)
    verdict = queue.post()
    return lambda: verdict() >= 0


def survey(
    queue: Queue, form: LossForm, options: LossOptions, target: DeviceArray, weights: Weights, in_batches: bool
) -> tuple[Targets, Callable[[], bool]]:
    """Return the targets, and a function that waits for the checks and says whether they passed.

    The arrays are checked as they are, and then converted. A mean `in_batches` leaves the dividing to the caller.
    """
    rows, classes = math.prod(form.shape[:-1]), form.shape[-1]
    dtype, has_labels = name_of(form.dtype), form.against == "labels"
    none, mean = absent(dtype), form.reduction == "mean"
    labels, distributions = (target, none) if has_labels else (absent("int64"), target.reshape(rows, classes))
    codes = queue.scratch((rows,), "int8" if classes <= queue.tuning.tile_classes else "int32")
    given = Targets(
        codes,
        distributions,
        *weights,
        queue.scratch((), "float64"),
        classes,
        sharpness=1 - options.label_smoothing,
        floor=options.label_smoothing / max(classes, 1),
        adjustment=adjustment_for(dtype, options.temperature, options.softcap),
        z_loss=options.z_loss,
    )

    # The weights in a mean's denominator may have any scale.
    named = zip(("weight", "sample_weight"), weights, strict=True)
    free = Weights(*(array if form.scales_freely(name) else none for name, array in named))
    largest, unlimited = float(np.finfo(dtype).max), float(np.finfo(np.float64).max)
    limits = _Limits(largest, *(unlimited if array.present else largest for array in free))
    grid, checks = _start_checks(queue, given, labels, _Ignoring(options.ignore_index, int(has_labels)), limits)

    rescaled = free.of_classes.present or free.of_rows.present
    free, relative_z_loss = (
        relative_weights(queue, grid, free, codes, dtype, given.floor > 0, options.z_loss) if rescaled else (free, none)
    )
    targets = given._replace(
        distributions=contiguous(queue, distributions, dtype),
        weight=free.of_classes if free.of_classes.present else contiguous(queue, weights.of_classes, dtype),
        sample_weight=free.of_rows if free.of_rows.present else contiguous(queue, weights.of_rows, dtype),
        relative_z_loss=relative_z_loss,
    )
    counts = checks
    if rescaled and not in_batches:
        counts = queue.scratch(checks.shape, "float64")
        queue.launch(Kernel(_count_again), grid, targets, rows, counts)
    return targets, _post_verdict(queue, checks, counts, mean and not in_batches, targets.multiplier)


def survey_indices(queue: Queue, indices: DeviceArray, limit: int) -> tuple[DeviceArray, Callable[[], bool]]:
    """Check that an array holds whole numbers in [0, limit), and return them flat, as int64."""
    none, codes = absent("float32"), queue.scratch((indices.size,), "int64")
    targets = Targets(codes, none, none, none, queue.scratch((), "float64"), limit)
    _, checks = _start_checks(queue, targets, indices, _Ignoring(), _Limits(0.0, 0.0, 0.0))
    return codes, _post_verdict(queue, checks, checks, False, targets.multiplier)


def _set_ones(out: DevicePointer, codes: DevicePointer, rows: int, classes: int) -> None:
    for row in grid_range(rows):
        if codes[row] >= 0:
            out[row * classes + codes[row]] = 1


def one_hot(queue: Queue, codes: DeviceArray, out: DeviceArray) -> None:
    queue.zero(out)
    queue.launch(Kernel(_set_ones), elementwise_grid(queue, codes.size), out, codes, *out.shape)
