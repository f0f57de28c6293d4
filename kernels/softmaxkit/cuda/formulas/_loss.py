"""Cross-entropy and its gradient: ℓ = Σ t (top − x) + Σt · log Σ exp(x − top), and ∂ℓ/∂x = p Σt − t.

z_loss adds z_loss · logsumexp² to the loss, and so 2 z_loss · logsumexp · p to the gradient.
"""

import functools
import math
from typing import Any

from ..layouts._row_operation import RowJob, RowOperation
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    Real,
    device,
    float64,
    int32,
    log1p,
    prefetch,
    present,
    reciprocal,
    thread_index,
)
from ..simt._reduce import SECOND_SUM_SLOT, SUM_SLOT, total_of, totalling_grid
from ._exponentials import Summary, exponential_sums
from ._scaling import scaling_steps
from ._survey import LossVariant, Targets


@functools.cache
def loss_operation(dtype: str, variant: LossVariant) -> RowOperation:
    """Unless there is a target `per_class`, only the label's class is looked at twice."""
    numbers, (per_class, tempered, capped, has_z_loss) = precision(dtype), variant
    real, unit, per_unit, zero, one = numbers.real, numbers.unit, numbers.per_unit, numbers.zero, numbers.one
    adjust, exp, finish, chain = scaled = scaling_steps(dtype, tempered, capped)

    @device
    def begin(targets: Targets, row: int, logits: DevicePointer) -> tuple[Real, int, int]:
        label = int32(targets.codes[row])
        return zero if per_class or label < 0 else adjust(targets.scaling, logits[label]), label, row

    @device
    def read(targets: Targets, place: int, k: int, x: Real, seen: Real) -> tuple[Real, Real]:
        return adjust(targets.scaling, x), seen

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
    def z_loss(targets: Targets) -> Real:
        return targets.relative_z_loss[0] if present(targets.relative_z_loss) else real(targets.z_loss)

    @device
    def evaluate(targets: Targets, context: Any, summary: Summary) -> Real:
        (picked, label, row), (top, rest, mass, cost) = context, summary
        if label < 0:
            return zero
        if not per_class:
            mass = class_weight(targets, label)
            cost = zero if mass == zero else mass * finish(targets.scaling, top - picked)
        log_sum = log1p(rest)
        loss = cost + mass * log_sum
        if has_z_loss:
            log_sum += finish(targets.scaling, top)
            loss += z_loss(targets) * log_sum * log_sum
        # A logit of +inf makes `rest` infinite, and the row NaN.
        return row_weight(targets, row) * loss + (rest - rest)

    @device
    def normalise(targets: Targets, context: Any, summary: Summary) -> Any:
        (picked, label, row), (top, rest, mass, _) = context, summary
        p_top = reciprocal(one + rest) + (rest - rest)
        # p − 1 would cancel at the top, where it equals minus the sum of the others.
        p_less_one = -rest * p_top
        if not per_class and label >= 0:
            mass = class_weight(targets, label)
            p_less_one = p_less_one if picked == top else exp(targets.scaling, picked, top) * per_unit * p_top - one
        multiplier = zero if label < 0 else row_weight(targets, row) * real(targets.multiplier[0])
        pull = z_loss(targets) * (finish(targets.scaling, top) + log1p(rest)) if has_z_loss else zero
        return context, multiplier, mass, p_top * per_unit, p_less_one, top, pull + pull

    @device
    def emit(targets: Targets, state: Any, k: int, kept: Real, u: Real) -> Real:
        context, multiplier, mass, normaliser, p_less_one, top, pull = state
        # The cap's slope needs the logit, and there are no registers for both.
        e = exp(targets.scaling, kept, top) if capped else kept
        p = e * normaliser
        if per_class:
            t = target(targets, context, k)
            gradient = multiplier * (p * (mass - t) + t * (p_less_one if e == unit else p - one))
        else:
            gradient = (multiplier * mass) * (p_less_one if k == context[1] else p)
        if has_z_loss:
            gradient += (multiplier * pull) * p
        return zero if multiplier == zero else chain(targets.scaling, gradient, kept)

    @device
    def may_write(targets: Targets) -> bool:
        return real(targets.multiplier[0]) >= zero

    summing = exponential_sums(dtype, scaled, keeps_logit=capped, target=target if per_class else None)
    needs = "targets" if per_class else "options" if any(variant) else "plain"
    steps = summing, begin, evaluate, normalise, emit, anticipate
    operation = RowOperation(f"loss, {variant}", dtype, needs, *steps, may_write=may_write, totals=True)
    return operation._replace(read=read) if tempered or capped else operation


def row_losses(
    queue: Queue, logits: DeviceArray, targets: Targets, gradient: DeviceArray, losses: DeviceArray
) -> DeviceArray:
    """Write the gradient and the rows' losses, where present. Without `losses`, return partial sums of them."""
    if not logits.size:
        queue.zero(losses)
        return absent("float64")
    operation = loss_operation(logits.dtype, targets.variant)
    return map_rows(
        queue, operation, targets, RowJob(logits, absent(logits.dtype), gradient, losses, total=not losses.present)
    )


def _reduce_loss(
    result: DevicePointer,
    losses: DevicePointer,
    loss_count: int,
    multiplier: DevicePointer,
    penalties: DevicePointer,
    penalty_count: int,
) -> None:
    total, penalty = total_of(losses, loss_count, SUM_SLOT), total_of(penalties, penalty_count, SECOND_SUM_SLOT)
    if thread_index() == 0:
        result[0] = total * multiplier[0] + penalty if multiplier[0] > 0 else float64(math.nan)


def reduce_loss(
    queue: Queue, result: DeviceArray, losses: DeviceArray, targets: Targets, penalties: DeviceArray
) -> None:
    """Total the partial sums of the losses and of the penalty. A mean over no counted rows is NaN."""
    grid = totalling_grid(queue, max(losses.size, penalties.size))
    queue.launch(Kernel(_reduce_loss), grid, result, losses, losses.size, targets.multiplier, penalties, penalties.size)
