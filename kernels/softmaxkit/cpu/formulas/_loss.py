"""Cross-entropy and the KL divergence, with their gradients."""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import _tuning
from ..layouts._blocks import Cell
from ..layouts._folds import Sum
from ..simd._elementary import beyond_reach, headroom, log1p, negligible
from ..simd._flow import Variable, when
from ..simd._values import Pointer, Value, any_lane, constant, fma, maximum, minimum, select
from ._logits import MOST_GAIN, Exponentials, ExponentialSum, Logits, exponentials
from ._targets import Targets

# A formula gives its rows' losses as a function of their weights, which also decide the dtype. It multiplies by them
# first, so that a loss which overflows can be asked for again with smaller weights.
Losses = Callable[[Value], Value]


class RowTerms(NamedTuple):
    """One row in each lane. A row that is not `counted` has label 0, and may hold anything."""

    counted: Value
    labels: Value
    sample_weight: Value


class Scale(NamedTuple):
    """1 / divisor as two factors, since the reciprocal of a subnormal total weight would overflow."""

    boost: Value
    rest: Value

    @classmethod
    def over(cls, divisor: Value, dtype: np.dtype) -> "Scale":
        boost = select(divisor < 2.0**-64, 2.0**64, constant(1, np.float64))
        rest = select(divisor == 0, 0, minimum(1 / (divisor * boost), np.finfo(dtype).max))
        return cls(boost.to(dtype), rest.to(dtype))

    def of(self, weight: Value) -> Value:
        return weight * self.boost * self.rest


class _ZLoss:
    """z_loss · logsumexp², which adds `pull` times p to the gradient."""

    def __init__(self, logits: Logits, sums: Exponentials, z_loss: Value) -> None:
        self._logits, self._log_rest = logits, log1p(sums.ratio)
        self.pull = 2 * fma(z_loss, self._log_rest, logits.in_full(z_loss * logits.top))

    def weighted(self, weight: Value) -> Value:
        top, log_rest, pull = (each.to(weight.dtype) for each in (self._logits.top, self._log_rest, self.pull))
        return weight * pull * 0.5 * (self._logits.in_full(top) + log_rest)


def _half_gap(top: Value, z: Value) -> Value:
    """Halving keeps the gap between two finite logits finite."""
    return fma(z, -0.5, top * 0.5)


def _weighted(weight: Value, half_gap: Value, unit: Value, rest: Value) -> Value:
    """weight · (gap · unit + rest)."""
    half_gap, unit, rest = (each.to(weight.dtype) for each in (half_gap, unit, rest))
    return fma(weight * half_gap, 2 * unit, weight * rest)


def against_labels(logits: Logits, targets: Targets, options: Any, rows: RowTerms, scale: Scale) -> Losses:
    """ℓ = −log p_y, and ∂ℓ/∂z = p − t."""
    block = logits.block
    class_weight = Variable(constant(1, block.dtype, block.width, block.registers))
    with when(targets.weight.present()):
        class_weight.value = block.look_up(targets.weight, rows.labels)
    weight = rows.sample_weight * class_weight.value
    logits.find_top()
    at_label = block.pick(rows.labels)
    half_gap = _half_gap(logits.top, logits.transformed(at_label))

    def keep_for_gradient(cell: Cell, z: Value, e: Value) -> None:
        cell.keep(logits.through_cap(e, cell.logits))

    sums = exponentials(logits, visit=keep_for_gradient if block.arrays.out else None)
    log_rest, z_loss = log1p(sums.ratio), None if options.z_loss is None else _ZLoss(logits, sums, options.z_loss)

    if block.arrays.out:
        active = rows.counted & (scale.rest != 0)
        s = of_p = select(active, scale.of(weight), 0)
        # p_y − 1 cancels when the label has the top logit; it is then minus the other classes' share.
        on_top, at_top = active & (half_gap == 0), -s * sums.ratio - _amplified(sums, s)
        if z_loss:
            pull = select(active, scale.of(rows.sample_weight) * z_loss.pull, 0)
            of_p, at_top = s + pull, at_top + pull
        # The headroom comes off first, and exactly, or a small s / total would underflow. A large s needs it.
        unit = select(abs(of_p) > 1, 1, constant(1 / headroom(block.dtype), block.dtype))
        factor = select(active, of_p / (sums.total * unit), 0)
        floor = select(active, negligible(sums.total) / minimum(abs(of_p), MOST_GAIN), np.inf)
        keep = select(on_top, 0, constant(1, block.dtype))
        offset = select(active, logits.through_cap(select(on_top, at_top / (sums.ratio + 1), -s), lambda: at_label), 0)
        for cell in block.sweep():
            e = cell.kept(lambda: logits.through_cap(logits.exp(cell), cell.logits))
            g = select(e > cell.own(floor), e, 0) * cell.own(unit) * cell.own(factor)
            cell.write(select(cell.is_class(rows.labels), fma(g, cell.own(keep), cell.own(offset)), g))

    # 0 · log 0 = 0.
    cost, faint = select((weight == 0) & (half_gap == np.inf), 0, half_gap), _amplified(sums, weight)

    def losses(row_weight: Value) -> Value:
        loss = _weighted(row_weight * class_weight.value.to(row_weight.dtype), cost, logits.unit, log_rest)
        loss += faint.to(loss.dtype)
        return loss + z_loss.weighted(row_weight) if z_loss else loss

    return losses


def _amplified(sums: Exponentials, factor: Value) -> Value:
    """What a factor above 1 makes of the part of the ratio that was too faint to keep."""
    share = Variable(constant(0, factor.dtype, sums.total.width, len(sums.total.parts)))
    with when(any_lane((factor > 1) & (sums.faint > 0)), likely=False):
        share.value = sums.faint_share(maximum(factor, 1))
    return share.value


def against_distributions(logits: Logits, targets: Targets, options: Any, rows: RowTerms, scale: Scale) -> Losses:
    """ℓ = −Σ_k t_k log p_k, and ∂ℓ/∂z = p Σt − t, where t is smoothed and weighted by class."""
    block, dtype, smoothing = logits.block, logits.block.dtype, targets.options.label_smoothing
    kept, even_share = (1 - smoothing).to(dtype), (smoothing / block.n_classes.to(np.float64)).to(dtype)
    ones = Pointer.on_stack(dtype, _tuning.ROW_REGISTERS * block.width)
    ones.store(constant(1, dtype, block.width, _tuning.ROW_REGISTERS))
    weighted = targets.weight.present()
    weight, weight_step = ones.unless(weighted, targets.weight), weighted.to(np.int64)

    def target(cell: Cell) -> Value:
        if block.arrays.targets:
            t = fma(cell.targets(), kept, even_share)
        else:
            t = select(cell.is_class(rows.labels), kept + even_share, even_share)
        return t * cell.of_class(weight, weight_step)

    logits.find_top()
    half_gaps, mass_on_top, mass_below = Sum(may_be_infinite=True), Sum(), Sum()

    def visit(cell: Cell, z: Value, e: Value) -> None:
        t, row_top = target(cell), cell.own(logits.top)
        # 0 · log 0 = 0.
        cell.add(half_gaps, select(t == 0, 0, t * _half_gap(row_top, z)))
        cell.add(mass_on_top, select(z == row_top, t, 0))
        cell.add(mass_below, select(z == row_top, 0, t))
        if block.arrays.out and not logits.capped:
            cell.keep(e)

    sums = exponentials(logits, half_gaps, mass_on_top, mass_below, visit=visit)
    mass = mass_on_top.result + mass_below.result
    rest = mass * log1p(sums.ratio)
    # Where one class has most of the probability, regroup so that 1 − p is never formed.
    dominant = mass_below.result - mass_on_top.result * sums.ratio
    if z_loss := None if options.z_loss is None else _ZLoss(logits, sums, options.z_loss):
        mass, dominant = mass + z_loss.pull, dominant + z_loss.pull

    if block.arrays.out:
        s = select(rows.counted, scale.of(rows.sample_weight), 0)
        inverse, floor = 1 / sums.total, negligible(sums.total) / minimum(s * abs(mass), 1)
        dominant /= sums.ratio + 1
        for cell in block.sweep():
            # The cap's derivative needs the logits, which keeping the exponentials might overwrite.
            e = logits.exp(cell) if logits.capped else cell.kept(lambda: logits.exp(cell))
            p = select(e > cell.own(floor), e, 0) * cell.own(inverse)
            g = select(p > 0.75, cell.own(dominant), fma(p, cell.own(mass), -target(cell)))
            cell.write(select(cell.own(s) == 0, 0, logits.through_cap(g, cell.logits) * cell.own(s)))

    def losses(weight: Value) -> Value:
        loss = _weighted(weight, half_gaps.result, logits.unit, rest)
        return loss + z_loss.weighted(weight) if z_loss else loss

    return losses


def against_teacher(logits: Logits, targets: Targets, options: Any, rows: RowTerms, scale: Scale) -> Losses:
    """ℓ = Σ_k q_k (log q_k − log p_k), where q is the softmax of the teacher's logits, and ∂ℓ/∂z = p − q."""
    block, teacher = logits.block, logits.alike(lambda cell: cell.targets(-np.inf))
    logits.find_top(teacher)
    own_sum, teacher_sum, half_gaps = ExponentialSum(logits), ExponentialSum(teacher), Sum(may_be_infinite=True)
    unit, least = 1 / headroom(block.dtype), negligible(constant(headroom(block.dtype), block.dtype))
    # In the whole of a tiny temperature's unit, the terms would underflow.
    gap_unit = minimum(logits.unit, MOST_GAIN)
    to_terms = logits.unit / gap_unit * unit
    for cell in block.sweep(*own_sum.folds, *teacher_sum.folds, half_gaps, prefetch=True):
        (z, e), (t, teacher_e) = own_sum.add(cell), teacher_sum.add(cell)
        half_gap = _half_gap(cell.own(logits.top), z) - _half_gap(cell.own(teacher.top), t)
        # A wide gap makes even a subnormal q count. A narrow one does not, and its product would stall.
        counts = (teacher_e > beyond_reach(block.dtype)) & (teacher_e * abs(logits.in_full(half_gap)) > least)
        term = select(z == -np.inf, np.inf, teacher_e * (select(counts, half_gap, 0) * to_terms))
        cell.add(half_gaps, select(t == -np.inf, 0, term))
        if block.arrays.out:
            cell.keep(e)
    own, theirs = own_sum.result(), teacher_sum.result()
    # The log of the two sums' quotient. A difference of logs would lose more digits as the classes grow.
    log_quotient = log1p(abs(own.ratio - theirs.ratio) / (minimum(own.ratio, theirs.ratio) + 1))
    mean_half_gap = half_gaps.result / (theirs.total * unit)
    rest = Variable(select(own.ratio < theirs.ratio, -log_quotient, log_quotient))
    # Only beside so small a mean do the faint parts of the ratios count, which are subnormal.
    is_small = (mean_half_gap != 0) & (abs(mean_half_gap) < MOST_GAIN * np.finfo(block.dtype).tiny)
    with when(any_lane(is_small), likely=False):
        faint = own.faint_share(constant(MOST_GAIN, block.dtype)) - theirs.faint_share(constant(MOST_GAIN, block.dtype))
        rest.value = rest.value + select(is_small, faint, 0) * (1 / MOST_GAIN)

    if block.arrays.out:
        s = select(rows.counted, scale.of(rows.sample_weight), 0)
        factors = [select(s == 0, 0, s / (sums.total * unit)) for sums in (own, theirs)]
        # The terms are raised while they are subtracted, so that neither is flushed where it still counts.
        raised, tiny = 2.0**32, np.finfo(block.dtype).tiny
        floors = [negligible(sums.total / raised) / minimum(s, 1) for sums in (own, theirs)]
        for cell in block.sweep():
            both = cell.kept(lambda: logits.exp(cell)), teacher.exp(cell)
            p, q = (
                select(e > cell.own(floor), e, 0) * (unit * raised) * cell.own(factor)
                for e, floor, factor in zip(both, floors, factors, strict=True)
            )
            cell.write(select(abs(p - q) < 0.999 * tiny * raised, 0, p - q) * (1 / raised))
    return lambda weight: maximum(0, _weighted(weight, mean_half_gap, gap_unit, rest.value))
