"""Cross-entropy and its gradient: ℓ = Σ t (top − x) + Σt · log Σ exp(x − top), and ∂ℓ/∂x = p Σt − t.

z_loss adds z_loss · logsumexp² to the loss, and so 2 z_loss · logsumexp · p to the gradient.
"""

import functools
import math
from typing import Any

from ..layouts._row_formula import RowFormula, RowJob
from ..layouts._rows import map_rows
from ..runtime._arrays import DeviceArray, absent
from ..runtime._queue import Kernel, Queue
from ..simt._exp import precision
from ..simt._primitives import (
    DevicePointer,
    Real,
    device,
    float64,
    fma,
    fmin,
    int32,
    log1p,
    prefetch,
    present,
    reciprocal,
    thread_index,
)
from ..simt._reduce import SECOND_SUM_SLOT, SUM_SLOT, total_of, totalling_grid
from ._adjustment import adjustment_steps
from ._exponentials import Summary, exponential_sums
from ._survey import LossVariant, Targets


@functools.cache
def loss_formula(dtype: str, variant: LossVariant) -> RowFormula:
    """Unless there is a target `per_class`, only the label's class is looked at twice."""
    numbers, (per_class, tempered, capped, has_z_loss) = precision(dtype), variant
    real, unit, per_unit, zero, one = numbers.real, numbers.unit, numbers.per_unit, numbers.zero, numbers.one
    half, largest, infinity = one / 2, numbers.largest, numbers.infinity
    adjust, exp, finish, steepness, through_cap = adjusting = adjustment_steps(dtype, tempered, capped)

    @device
    def begin(targets: Targets, row: int, logits: DevicePointer, length: int) -> tuple[Real, int, int]:
        label = int32(targets.codes[row])
        unread = per_class or label < 0 or length == 0
        return zero if unread else adjust(targets.adjustment, logits[label]), label, row

    @device
    def read(targets: Targets, place: int, k: int, x: Real, seen: Real) -> tuple[Real, Real]:
        return adjust(targets.adjustment, x), seen

    @device
    def anticipate(targets: Targets, row: int) -> None:
        prefetch(targets.codes + row)

    @device
    def class_weight(targets: Targets, k: int) -> Real:
        # Only a weight that no row uses can be infinite, and its product with a target of 0 must be 0.
        return fmin(targets.weight[k], largest) if present(targets.weight) else one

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
    def weighted_loss(targets: Targets, weight: Real, mass: Real, cost: Real, summary: Summary, log_sum: Real) -> Real:
        """In the type of `weight`, which is applied first, since it may bring a term back into range."""
        top, rest, _, _, lifted_rest = summary
        cost, mass = finish(targets.adjustment, weight * cost), weight * mass
        loss = (cost + cost) + ((mass * per_unit) * lifted_rest if (rest < per_unit) & (mass > one) else mass * log_sum)
        if has_z_loss:
            whole = finish(targets.adjustment, top) + log_sum
            loss += (weight * (z_loss(targets) * whole)) * whole
        # A logit of +inf makes `rest` infinite, and the row NaN.
        return loss + (rest - rest)

    @device
    def evaluate(targets: Targets, context: Any, summary: Summary) -> Real:
        """The row's share of the result, in float64. The sum for a mean would overflow if it were divided last."""
        (picked, label, row), (top, rest, mass, cost, _) = context, summary
        if label < 0:
            return float64(0)
        if not per_class:
            mass = class_weight(targets, label)
            cost = zero if mass == zero else mass * fma(picked, -half, half * top)
        weight, log_sum = row_weight(targets, row), log1p(rest)
        loss = weighted_loss(targets, weight, mass, cost, summary, log_sum)
        if loss < infinity:
            return targets.multiplier[0] * loss
        return weighted_loss(targets, targets.multiplier[0] * weight, mass, cost, summary, log_sum)

    @device
    def normalise(targets: Targets, context: Any, summary: Summary) -> Any:
        """Probabilities are multiplied by `lift` where a factor above 1 would show that they were subnormal."""
        (picked, label, row), (top, rest, mass, _, lifted_rest) = context, summary
        if not per_class and label >= 0:
            mass = class_weight(targets, label)
        multiplier = zero if label < 0 else row_weight(targets, row) * real(targets.multiplier[0])
        lifts = (multiplier * mass * steepness(targets.adjustment) > one) & (not per_class or mass < unit)
        lift, drop = (unit, per_unit) if lifts else (one, one)
        p_top = reciprocal(one + rest) + (rest - rest)
        normaliser = p_top * (lift * per_unit)
        # p − 1 would cancel at the top, where it equals minus the sum of the others.
        p_less_one = -lifted_rest * normaliser
        if not per_class and picked != top:
            p_less_one = exp(targets.adjustment, picked, top) * normaliser - lift
        slope, pull = steepness(targets.adjustment) * drop, zero
        factor = (multiplier if per_class else multiplier * mass) * slope
        if has_z_loss:
            pull = finish(targets.adjustment, z_loss(targets) * top) + z_loss(targets) * log1p(rest)
            pull = multiplier * (pull + pull) * slope
        return context, multiplier == zero, factor, mass, lift, normaliser, p_less_one, top, pull

    @device
    def emit(targets: Targets, state: Any, k: int, kept: Real, u: Real) -> Real:
        context, ignored, factor, mass, lift, normaliser, p_less_one, top, pull = state
        # The cap's slope needs the logit, and there are no registers for both.
        e = exp(targets.adjustment, kept, top) if capped else kept
        p = e * normaliser
        if per_class:
            t = target(targets, context, k)
            gradient = factor * (p * (mass - t) + t * (p_less_one if e == unit else p - lift))
        else:
            gradient = factor * (p_less_one if k == context[1] else p)
        if has_z_loss:
            gradient += pull * p
        return zero if ignored else through_cap(targets.adjustment, gradient, kept)

    @device
    def may_write(targets: Targets) -> bool:
        return real(targets.multiplier[0]) >= zero

    summing = exponential_sums(dtype, adjusting, keeps_logit=capped, target=target if per_class else None)
    needs = "targets" if per_class else "options" if any(variant) else "plain"
    steps = summing, begin, evaluate, normalise, emit, anticipate
    formula = RowFormula(f"loss, {variant}", dtype, needs, *steps, may_write=may_write, totals=True)
    return formula._replace(read=read) if tempered or capped else formula


def row_losses(
    queue: Queue, logits: DeviceArray, targets: Targets, gradient: DeviceArray, losses: DeviceArray
) -> DeviceArray:
    """Write the gradient and the rows' losses, where present. Without `losses`, return partial sums of them.

    For a mean, each is already divided by the denominator.
    """
    if not logits.size:
        queue.zero(losses)
        return absent("float64")
    formula = loss_formula(logits.dtype, targets.variant)
    return map_rows(
        queue, formula, targets, RowJob(logits, absent(logits.dtype), gradient, losses, total=not losses.present)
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
        result[0] = total + penalty if multiplier[0] > 0 else float64(math.nan)


def reduce_loss(
    queue: Queue, result: DeviceArray, losses: DeviceArray, targets: Targets, penalties: DeviceArray
) -> None:
    """Total the partial sums of the losses and of the penalty. A mean over no counted rows is NaN."""
    grid = totalling_grid(queue, max(losses.size, penalties.size))
    queue.launch(Kernel(_reduce_loss), grid, result, losses, losses.size, targets.multiplier, penalties, penalties.size)
