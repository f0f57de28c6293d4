"""Cross-entropy and its gradient: ℓ = Σ t (top − x) + Σt · log Σ exp(x − top), and ∂ℓ/∂x = p Σt − t."""

import functools
import math
from typing import Any

from ..layouts._row_operation import RowOperation, Rows, Summary
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import Pointer, Real, device, float64, int32, log1p, prefetch, present, reciprocal, thread_index
from ..simt._reduce import SECOND_SUM_SLOT, SUM_SLOT, total_of, totalling_grid
from ._targets import Targets


@functools.cache
def loss_operation(dtype: str, spread: bool) -> RowOperation:
    """Unless the targets are `spread`, only the label's class is looked at twice."""
    numbers = precision(dtype)
    real, exp, unit = numbers.real, numbers.exp, numbers.unit
    per_unit, zero, one = numbers.per_unit, numbers.zero, numbers.one

    @device
    def begin(targets: Targets, row: int, logits: Pointer) -> tuple[Real, int, int]:
        label = int32(targets.codes[row])
        return zero if spread or label < 0 else logits[label], label, row

    @device
    def anticipate(targets: Targets, row: int) -> None:
        prefetch(targets.codes + row)

    @device
    def class_weight(targets: Targets, k: int) -> Real:
        return targets.weight[k] if present(targets.weight) else one

    @device
    def target(targets: Targets, context: Any, k: int) -> Real:
        _, label, row = context
        t = one if k == label else zero
        if present(targets.distributions):
            t = targets.distributions[row * targets.classes + k]
        return class_weight(targets, k) * (real(targets.sharpness) * t + real(targets.floor))

    @device
    def row_weight(targets: Targets, row: int) -> Real:
        return targets.sample_weight[row] if present(targets.sample_weight) else one

    @device
    def evaluate(targets: Targets, context: Any, summary: Summary) -> Real:
        (picked, label, row), (top, rest, mass, cost) = context, summary
        if label < 0:
            return zero
        if not spread:
            mass = class_weight(targets, label)
            cost = zero if mass == zero else mass * (top - picked)
        # A logit of +inf makes `rest` infinite, and the row NaN.
        return row_weight(targets, row) * (cost + mass * log1p(rest)) + (rest - rest)

    @device
    def normalise(targets: Targets, context: Any, summary: Summary) -> Any:
        (picked, label, row), (top, rest, mass, _) = context, summary
        p_top = reciprocal(one + rest) + (rest - rest)
        # p − 1 would cancel at the top, where it equals minus the sum of the others.
        p_less_one = -rest * p_top
        if not spread and label >= 0:
            mass = class_weight(targets, label)
            p_less_one = p_less_one if picked == top else exp(picked, top) * per_unit * p_top - one
        scale = zero if label < 0 else row_weight(targets, row) * real(targets.scale[0])
        return context, scale, mass, p_top * per_unit, p_less_one

    @device
    def emit(targets: Targets, state: Any, k: int, x: Real, e: Real) -> Real:
        context, scale, mass, normaliser, p_less_one = state
        p = e * normaliser
        if spread:
            t = target(targets, context, k)
            gradient = scale * (p * (mass - t) + t * (p_less_one if e == unit else p - one))
        else:
            gradient = (scale * mass) * (p_less_one if k == context[1] else p)
        return zero if scale == zero else gradient

    @device
    def may_write(targets: Targets) -> bool:
        return real(targets.scale[0]) >= zero

    name = "spread_loss" if spread else "label_loss"
    return RowOperation(
        name, dtype, anticipate, begin, target if spread else None, evaluate, normalise, emit, may_write, totals=True
    )


def row_losses(
    queue: Queue, logits: DeviceArray, targets: Targets, gradient: DeviceArray, losses: DeviceArray
) -> DeviceArray:
    """Write the gradient and the rows' losses, where present. Without `losses`, return partial sums of them."""
    if not logits.size:
        queue.zero(losses)
        return absent("float64")
    operation = loss_operation(logits.dtype, targets.spread)
    return map_rows(queue, operation, targets, Rows(logits, gradient, losses, total=not losses.present))


def _reduce_loss(
    result: Pointer, losses: Pointer, loss_count: int, scale: Pointer, penalties: Pointer, penalty_count: int
) -> None:
    total, penalty = total_of(losses, loss_count, SUM_SLOT), total_of(penalties, penalty_count, SECOND_SUM_SLOT)
    if thread_index() == 0:
        result[0] = total * scale[0] + penalty if scale[0] > 0 else float64(math.nan)


def reduce_loss(
    queue: Queue, result: DeviceArray, losses: DeviceArray, targets: Targets, penalties: DeviceArray
) -> None:
    """Total the partial sums of the losses and of the penalty. A mean over no counted rows is NaN."""
    grid = totalling_grid(queue, max(losses.size, penalties.size))
    queue.launch(Kernel(_reduce_loss), grid, result, losses, losses.size, targets.scale, penalties, penalties.size)
