"""Cross-entropy and the KL divergence, with their gradients."""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

from typing import NamedTuple

import numpy as np

from .. import _tuning
from ..layouts._blocks import Cell
from ..layouts._folds import Sum
from ..simd._elementary import headroom, log1p, negligible
from ..simd._flow import Variable, when
from ..simd._values import Pointer, Value, constant, fma, maximum, minimum, select
from ._logits import Exponentials, ExponentialSum, Logits, exponentials
from ._targets import Targets


class RowTerms(NamedTuple):
    """One row in each lane. A row that is not `counted` has label 0, and may hold anything."""

    counted: Value
    labels: Value
    sample_weight: Value
    z_loss: Value | None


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


def _z_loss(logits: Logits, sums: Exponentials, factor: Value) -> tuple[Value, Value]:
    """factor · logsumexp², and the multiple of p that is its gradient."""
    log_total = logits.top + log1p(sums.ratio)
    return factor * log_total * log_total, 2 * factor * log_total


def against_labels(logits: Logits, targets: Targets, rows: RowTerms, scale: Scale) -> Value:
    """ℓ = −log p_y, and ∂ℓ/∂z = p − t."""
    block = logits.block
    weight = Variable(rows.sample_weight)
    with when(targets.weight.present()):
        weight.value = rows.sample_weight * block.look_up(targets.weight, rows.labels)
    logits.find_top()
    at_label = block.pick(rows.labels)
    gap = logits.top - logits.transformed(at_label)

    def keep_for_gradient(cell: Cell, z: Value, e: Value) -> None:
        cell.keep(logits.through_cap(e, cell.logits))

    sums = exponentials(logits, visit=keep_for_gradient if block.arrays.out else None)
    loss = gap + log1p(sums.ratio)
    # 0 · log 0 = 0.
    loss = select((weight.value == 0) & (loss == np.inf), 0, weight.value * loss)
    if rows.z_loss is not None:
        penalty, pull = _z_loss(logits, sums, rows.z_loss * rows.sample_weight)
        loss += penalty

    if block.arrays.out:
        active = rows.counted & (scale.rest != 0)
        s = of_p = select(active, scale.of(weight.value), 0)
        # p_y − 1 cancels when the label has the top logit; it is then minus the other classes' share.
        on_top, at_top = active & (gap == 0), -s * sums.ratio
        if rows.z_loss is not None:
            pull = select(active, scale.of(pull), 0)
            of_p, at_top = s + pull, at_top + pull
        # The headroom comes off first, and exactly, or a small s / total would underflow.
        unit = 1 / headroom(block.dtype)
        factor = select(active, of_p / (sums.total * unit), 0)
        floor = select(active, negligible(sums.total) / minimum(abs(of_p), 1), np.inf)
        keep = select(on_top, 0, constant(1, block.dtype))
        offset = select(active, logits.through_cap(select(on_top, at_top / (sums.ratio + 1), -s), lambda: at_label), 0)
        for cell in block.sweep():
            e = cell.kept(lambda: logits.through_cap(logits.exp(cell), cell.logits))
            g = select(e > cell.own(floor), e, 0) * unit * cell.own(factor)
            cell.write(select(cell.is_class(rows.labels), fma(g, cell.own(keep), cell.own(offset)), g))
    return loss


def against_distributions(logits: Logits, targets: Targets, rows: RowTerms, scale: Scale) -> Value:
    """ℓ = −Σ_k t_k log p_k, and ∂ℓ/∂z = p Σt − t, where t is smoothed and weighted by class."""
    block, smoothing = logits.block, targets.options.label_smoothing
    dtype = block.dtype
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
        # Halving keeps the gap between two finite logits finite. 0 · log 0 = 0.
        cell.add(half_gaps, select(t == 0, 0, t * fma(z, -0.5, row_top * 0.5)))
        cell.add(mass_on_top, select(z == row_top, t, 0))
        cell.add(mass_below, select(z == row_top, 0, t))
        if block.arrays.out and not logits.capped:
            cell.keep(e)

    sums = exponentials(logits, half_gaps, mass_on_top, mass_below, visit=visit)
    mass = mass_on_top.result + mass_below.result
    loss = fma(mass, log1p(sums.ratio), 2 * half_gaps.result)
    # Where one class has most of the probability, regroup so that 1 − p is never formed.
    dominant = mass_below.result - mass_on_top.result * sums.ratio
    if rows.z_loss is not None:
        penalty, pull = _z_loss(logits, sums, rows.z_loss)
        loss, mass, dominant = loss + penalty, mass + pull, dominant + pull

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
    return rows.sample_weight * loss


def against_teacher(logits: Logits, targets: Targets, rows: RowTerms, scale: Scale) -> Value:
    """ℓ = Σ_k q_k (log q_k − log p_k), where q is the softmax of the teacher's logits, and ∂ℓ/∂z = p − q."""
    block, teacher = logits.block, logits.alike(lambda cell: cell.targets(-np.inf))
    logits.find_top(teacher)
    own_sum, teacher_sum, half_gaps = ExponentialSum(logits), ExponentialSum(teacher), Sum(may_be_infinite=True)
    unit, least = 1 / headroom(block.dtype), negligible(constant(headroom(block.dtype), block.dtype))
    for cell in block.sweep(*own_sum.folds, *teacher_sum.folds, half_gaps, prefetch=True):
        (z, e), (t, teacher_e) = own_sum.add(cell), teacher_sum.add(cell)
        half_gap = fma(t, 0.5, cell.own(teacher.top) * -0.5) - fma(z, 0.5, cell.own(logits.top) * -0.5)
        term = select(z == -np.inf, np.inf, select(teacher_e > least, teacher_e, 0) * unit * half_gap)
        cell.add(half_gaps, select(t == -np.inf, 0, term))
        if block.arrays.out:
            cell.keep(e)
    own, theirs = own_sum.result(), teacher_sum.result()
    # The log of the two sums' quotient. A difference of logs would lose more digits as the classes grow.
    log_quotient = log1p(abs(own.ratio - theirs.ratio) / (minimum(own.ratio, theirs.ratio) + 1))
    loss = 2 * (half_gaps.result / (theirs.total * unit)) + select(
        own.ratio < theirs.ratio, -log_quotient, log_quotient
    )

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
    return rows.sample_weight * maximum(0, loss)
