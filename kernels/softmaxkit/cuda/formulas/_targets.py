"""One pass over the targets before any loss: it checks them, and finds the denominator of the mean.

Labels of any dtype become small codes, negative for an ignored or a bad row, so later kernels stay in bounds.
The verdict stays on the device too. Kernels queued before the host has read it write nothing if it is bad.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._tuning import ceil_div
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Kernel, Queue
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
from ._copy import contiguous
from ._scaling import Scaling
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
    """What a loss needs to know about each row. All but `codes` and `scale` may be absent."""

    codes: DevicePointer
    distributions: DevicePointer
    weight: DevicePointer
    sample_weight: DevicePointer
    # What the reduction multiplies by: 1 or 1 / denominator, 0 if no row counts, and negative if an entry is bad.
    scale: DevicePointer
    # The smoothed target is sharpness · t + floor.
    sharpness: float
    floor: float
    classes: int
    scaling: Scaling = Scaling()
    z_loss: float = 0.0

    @property
    def variant(self) -> LossVariant:
        per_class = self.distributions.present or self.floor > 0
        return LossVariant(per_class, self.scaling.tempered, self.scaling.capped, self.z_loss > 0)

    def rows(self, start: int, stop: int) -> "Targets":
        codes, distributions, _, sample_weight, *_ = self
        return self._replace(
            codes=codes.rows(start, stop),
            distributions=distributions.rows(start, stop),
            sample_weight=sample_weight.rows(start, stop),
        )


class _Limits(NamedTuple):
    """The largest sound entry of each array."""

    distributions: float
    weight: float
    sample_weight: float


@device
def _is_weight(value: Real, limit: float) -> bool:
    return value >= 0 and value <= limit


@device
def _holds_only_weights(values: DevicePointer, count: int, limit: float) -> bool:
    sound = True
    if present(values):
        for i in grid_range(count):
            sound &= _is_weight(values[i], limit)
    return sound


@device
def row_share(targets: Targets, row: int, code: int) -> Real:
    """A row's share of the denominator. As in PyTorch, a label counts as much as its class weighs."""
    share = float64(code >= 0)
    if code >= 0 and present(targets.sample_weight):
        share *= targets.sample_weight[row]
    if code >= 0 and present(targets.weight) and not present(targets.distributions):
        share *= targets.weight[code]
    return share


@device
def _encode(targets: Targets, row: int, label: Real, ignore_index: int, can_ignore: bool) -> Real:
    """Write a row's code, and return its share."""
    code, penalty = IGNORED, float64(0)
    if can_ignore and label == ignore_index:
        pass
    elif label >= 0 and label < targets.classes and int64(label) == label:
        code = int64(label)
    else:
        penalty = float64(BAD)
    if present(targets.sample_weight):
        code = IGNORED if targets.sample_weight[row] == 0 else code
    targets.codes[row] = code
    return row_share(targets, row, code) + penalty


def _survey(
    targets: Targets,
    labels: DevicePointer,
    rows: int,
    ignore_index: int,
    can_ignore: int,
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
                    total += _encode(targets, row + j * step, four[j], ignore_index, can_ignore != 0)
    else:
        for row in grid_range(rows):
            total += _encode(targets, row, 0, 0, False)
    sound = _holds_only_weights(targets.distributions, rows * targets.classes, limits.distributions)
    sound &= _holds_only_weights(targets.weight, targets.classes, limits.weight)
    sound &= _holds_only_weights(targets.sample_weight, rows, limits.sample_weight)
    store_partial(partials, total if sound else float64(BAD))


def _count_again(targets: Targets, rows: int, partials: DevicePointer) -> None:
    total = float64(0)
    for row in grid_range(rows):
        total += row_share(targets, row, targets.codes[row])
    store_partial(partials, total)


def _judge(
    checks: DevicePointer, shares: DevicePointer, count: int, mean: int, scale: DevicePointer, mailbox: DevicePointer
) -> None:
    verdict, denominator = total_of(checks, count, SUM_SLOT), total_of(shares, count, SECOND_SUM_SLOT)
    if thread_index() == 0:
        mailbox[0] = verdict
        if not verdict >= 0:
            scale[0] = -1.0
        elif mean:
            scale[0] = 1.0 / denominator if denominator > 0 else 0.0
        else:
            scale[0] = 1.0


def survey(
    queue: Queue,
    shape: tuple[int, int],
    labels: DeviceArray,
    distributions: DeviceArray,
    weight: DeviceArray,
    sample_weight: DeviceArray,
    ignore_index: int | None,
    smoothing: float,
    mean: bool,
    code_dtype: str | None = None,
    dtype: str | None = None,
    relative: bool = False,
) -> tuple[Targets, Callable[[], bool]]:
    """Return the targets, and a function that waits for the checks and says whether they passed.

    The arrays are checked as they are, and then converted to `dtype`. Weights are `relative` if the caller is going to
    divide by their sum, as it does for a `mean`.
    """
    rows, classes = shape
    dtype = dtype or distributions.dtype
    codes = queue.scratch((rows,), code_dtype or ("int8" if classes <= queue.tuning.tile_classes else "int32"))
    grid = reducing_grid(queue, max(ceil_div(rows, 4), distributions.size, weight.size))
    sums = queue.scratch((2 * grid.blocks + 1,), "float64")
    scale, checks = sums.rows(0, 1), sums.rows(1, grid.blocks + 1)
    targets = Targets(
        codes, distributions, weight, sample_weight, scale, 1 - smoothing, smoothing / max(classes, 1), classes
    )
    # With distributions, the class weights are no part of the denominator, so their scale does matter.
    free = Weights(weight if not distributions.present else absent(dtype), sample_weight)
    free = free if mean or relative else Weights(absent(dtype), absent(dtype))
    largest, unlimited = float(np.finfo(dtype).max), float(np.finfo(np.float64).max)
    limits = _Limits(largest, *(unlimited if array.present else largest for array in free))
    ignoring = ignore_index or 0, int(ignore_index is not None)
    queue.launch(Kernel(_survey), grid, targets, labels, rows, *ignoring, limits, checks)

    recount = free.of_classes.present or free.of_rows.present
    free = relative_weights(queue, grid, free, codes, dtype) if recount else free
    targets = targets._replace(
        distributions=contiguous(queue, distributions, dtype),
        weight=free.of_classes if free.of_classes.present else contiguous(queue, weight, dtype),
        sample_weight=free.of_rows if free.of_rows.present else contiguous(queue, sample_weight, dtype),
    )
    shares = checks
    if recount and mean:
        shares = sums.rows(grid.blocks + 1, 2 * grid.blocks + 1)
        queue.launch(Kernel(_count_again), grid, targets, rows, shares)
    arguments = checks, shares, grid.blocks, int(mean), scale, queue.mailbox()
    queue.launch(Kernel(_judge), totalling_grid(queue, grid.blocks), *arguments)
    verdict = queue.post()
    return targets, lambda: verdict() >= 0


def _set_ones(out: DevicePointer, codes: DevicePointer, rows: int, classes: int) -> None:
    for row in grid_range(rows):
        if codes[row] >= 0:
            out[row * classes + codes[row]] = 1


def survey_indices(queue: Queue, indices: DeviceArray, limit: int) -> tuple[DeviceArray, Callable[[], bool]]:
    """Check that a flat array holds whole numbers in [0, limit), and return them as int64."""
    none = absent("float32")
    targets, passed = survey(queue, (indices.size, limit), indices, none, none, none, None, 0.0, False, "int64")
    return targets.codes, passed


def one_hot(queue: Queue, codes: DeviceArray, out: DeviceArray) -> None:
    queue.zero(out)
    queue.launch(Kernel(_set_ones), elementwise_grid(queue, codes.size), out, codes, *out.shape)
