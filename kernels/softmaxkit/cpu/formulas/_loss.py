"""Cross-entropy, its gradient, and one-hot targets."""

import functools
from typing import Any, NamedTuple

import numba
import numpy as np
from numba import types

from .. import _tuning
from ..layouts._blocks import Arrays, Block, Cell
from ..layouts._folds import Sum
from ..layouts._long_rows import Layout, long_rows_kernel
from ..layouts._rows import blocks
from ..runtime._compile import Kernel, jit, kernel
from ..runtime._pointers import INDICES, PointerType, RoutineType, call, data_of, pointer_at
from ..runtime._threads import TEAM, run_parts, share
from ..simd._elementary import CompensatedSum, headroom, log1p, negligible
from ..simd._flow import Variable, when
from ..simd._values import Pointer, Value, across_lanes, constant, fma, integers_like, lanes_of, minimum, select, traced
from ._softmax import exponentials, share_rows
from ._targets import INVALID, Kind, Targets, count_labels, targets_type


class _RowTerms(NamedTuple):
    """One row in each lane. A row that is not `counted` has label 0, and may hold anything."""

    counted: Value
    labels: Value
    sample_weight: Value


class _Scale(NamedTuple):
    """1 / divisor as two factors, since the reciprocal of a subnormal total weight would overflow."""

    boost: Value
    rest: Value

    @classmethod
    def over(cls, divisor: Value, dtype: np.dtype) -> "_Scale":
        boost = select(divisor < 2.0**-64, 2.0**64, constant(1, np.float64))
        rest = select(divisor == 0, 0, minimum(1 / (divisor * boost), np.finfo(dtype).max))
        return cls(boost.to(dtype), rest.to(dtype))

    def of(self, weight: Value) -> Value:
        return weight * self.boost * self.rest


def _row_terms(block: Block, targets: Targets, kind: Kind) -> _RowTerms:
    sample_weight = Variable(_ones(block))
    with when(targets.sample_weight.present()):
        sample_weight.value = block.read(targets.sample_weight)
    counted = block.is_row() & (sample_weight.value != 0)
    labels = constant(0)
    if kind is not Kind.DISTRIBUTIONS:
        labels = block.read(targets.labels)
        counted &= labels != targets.ignore_index
    return _RowTerms(counted, select(counted, labels.to(integers_like(block.dtype)), 0), sample_weight.value)


def _against_labels(block: Block, targets: Targets, rows: _RowTerms, scale: _Scale) -> Value:
    """ℓ = −log p_y, and ∂ℓ/∂z = p − t."""
    weight = Variable(rows.sample_weight)
    with when(targets.weight.present()):
        weight.value = rows.sample_weight * block.look_up(targets.weight, rows.labels)
    top = block.top()
    gap = top - block.pick(rows.labels)
    sums = exponentials(block, top, visit=(lambda cell, z, e: cell.keep(e)) if block.arrays.out else None)
    loss = gap + log1p(sums.ratio)

    if block.arrays.out:
        active = rows.counted & (scale.rest != 0)
        s = select(active, scale.of(weight.value), 0)
        # The headroom comes off first, and exactly, or a small s / total would underflow.
        unit = 1 / headroom(block.dtype)
        factor = select(active, s / (sums.total * unit), 0)
        floor = negligible(sums.total) / minimum(s, 1)
        # p_y − 1 cancels when the label has the top logit; it is then minus the other classes' share.
        on_top = active & (gap == 0)
        keep, offset = select(on_top, 0, _ones(block)), -select(on_top, s * sums.ratio / (sums.ratio + 1), s)
        for cell in block.sweep():
            e = cell.kept()
            g = select(e > cell.own(floor), e, 0) * unit * cell.own(factor)
            cell.write(select(cell.is_class(rows.labels), fma(g, cell.own(keep), cell.own(offset)), g))

    # 0 · log 0 = 0.
    return select((weight.value == 0) & (loss == np.inf), 0, weight.value * loss)


def _against_distributions(block: Block, targets: Targets, rows: _RowTerms, scale: _Scale) -> Value:
    """ℓ = −Σ_k t_k log p_k, and ∂ℓ/∂z = p Σt − t, where t is smoothed and weighted by class."""
    dtype = block.dtype
    kept, even_share = (1 - targets.smoothing).to(dtype), (targets.smoothing / block.n_classes.to(np.float64)).to(dtype)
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

    top = block.top()
    half_gaps, mass_on_top, mass_below = Sum(may_be_infinite=True), Sum(), Sum()

    def visit(cell: Cell, z: Value, e: Value) -> None:
        t, row_top = target(cell), cell.own(top)
        # Halving keeps the gap between two finite logits finite. 0 · log 0 = 0.
        cell.add(half_gaps, select(t == 0, 0, t * fma(z, -0.5, row_top * 0.5)))
        cell.add(mass_on_top, select(z == row_top, t, 0))
        cell.add(mass_below, select(z == row_top, 0, t))
        if block.arrays.out:
            cell.keep(e)

    sums = exponentials(block, top, half_gaps, mass_on_top, mass_below, visit=visit)
    mass = mass_on_top.result + mass_below.result

    if block.arrays.out:
        s = select(rows.counted, scale.of(rows.sample_weight), 0)
        inverse, floor = 1 / sums.total, negligible(sums.total) / minimum(s * mass, 1)
        # Where one class has most of the probability, regroup so that 1 − p is never formed.
        dominant = (mass_below.result - mass_on_top.result * sums.ratio) / (sums.ratio + 1)
        for cell in block.sweep():
            e = cell.kept()
            p = select(e > cell.own(floor), e, 0) * cell.own(inverse)
            g = select(p > 0.75, cell.own(dominant), fma(p, cell.own(mass), -target(cell)))
            cell.write(select(cell.own(s) == 0, 0, g * cell.own(s)))

    return rows.sample_weight * fma(mass, log1p(sums.ratio), 2 * half_gaps.result)


def _ones(block: Block) -> Value:
    return constant(1, block.dtype, block.width, block.registers)


def _sum_of_losses(kind: Kind, gradient: bool, layout: Layout, *args: Any) -> Value:
    logits, out, losses, targets, divisor, n_rows, n_classes = args
    scale = _Scale.over(divisor, logits.dtype)
    formula = _against_labels if kind is Kind.LABELS else _against_distributions
    arrays = Arrays(logits, out if gradient else None, targets.distributions if kind is Kind.DISTRIBUTIONS else None)
    total = CompensatedSum(np.dtype(np.float64), lanes_of(logits.dtype), may_be_infinite=True)
    for block in layout(arrays, n_rows, n_classes):
        rows = _row_terms(block, targets, kind)
        loss = select(rows.counted, formula(block, targets, rows, scale), 0)
        with when(losses.present()):
            block.write(losses, loss)
        total.add(loss.to(np.float64))
    return across_lanes(Value.__add__, total.value)


def _loss_args(real: Any) -> Any:
    """(logits, out, losses, targets, divisor, n_rows, n_classes)

    Each row's loss goes to `losses` unless that is None, and gradient / `divisor` to `out` if there is one.
    A divisor of 0 gives a gradient of 0.
    """
    floats = PointerType(real)
    return types.Tuple([floats, floats, floats, targets_type(real), types.float64, types.int64, types.int64])


def loss_routine(real: Any) -> RoutineType:
    return RoutineType(types.float64(_loss_args(real), types.int64, types.int64))


@functools.cache
def loss_kernel(dtype: np.dtype, kind: Kind, gradient: bool) -> Kernel:
    """`(args, start, stop)` sums the losses of those rows."""

    @traced(types.float64)
    def apply(args: list[Any], start: Value, stop: Value) -> Value:
        return _sum_of_losses(kind, gradient, functools.partial(blocks, start=start, stop=stop), *args)

    def loss_rows(args: Any, start: int, stop: int) -> float:
        return apply(args, start, stop)

    return Kernel(loss_rows, loss_routine(numba.from_dtype(dtype)).signature, f"{kind.name}_{gradient}")


@functools.cache
def long_row_loss_kernel(dtype: np.dtype, kind: Kind, gradient: bool) -> Kernel:
    body = functools.partial(_sum_of_losses, kind, gradient)
    return long_rows_kernel(body, _loss_args(numba.from_dtype(dtype)), 2 + gradient, f"{kind.name}_{gradient}")


@kernel(lambda real: types.float64(TEAM, loss_routine(real), _loss_args(real)))
def total_loss(team: Any, loss_rows: Any, args: Any) -> float:
    """Run a `loss_kernel` over all the rows."""
    sums = np.empty(team[1])
    run_parts(team, _loss_part, (loss_rows, args, data_of(sums)))
    total = 0.0
    for part_sum in sums:
        total += part_sum
    return total


@kernel(lambda real: types.float64(loss_routine(real), *[PointerType(real)] * 2, INDICES, *[types.int64] * 4))
def small_loss(
    loss_rows: Any, logits: Any, out: Any, labels: Any, ignore_index: int, mean: int, n_rows: int, n_classes: int
) -> float:
    """Check plain labels and reduce their loss in one call. INVALID, with nothing written, if none counts."""
    absent = pointer_at(0, logits)
    count = count_labels(labels, ignore_index, n_classes, 0, n_rows)
    if count <= 0:
        return INVALID
    divisor = count if mean else 1.0
    targets = Targets(labels, absent, absent, absent, ignore_index, 0.0)
    return call(loss_rows, ((logits, out, absent, targets, divisor, n_rows, n_classes), 0, n_rows)) / divisor


@jit
def _loss_part(loss_rows: Any, args: Any, sums: Any, part: int, parts: int) -> None:
    start, stop = share_rows(args[-2], part, parts)
    sums[part] = call(loss_rows, (args, start, stop))


@kernel(lambda bits: types.void(TEAM, INDICES, PointerType(bits), PointerType(bits), types.int64, types.int64))
def one_hot(team: Any, labels: Any, out: Any, one: Any, n_rows: int, n_classes: int) -> None:
    """`out` and `one` are seen as integers of their size, so one kernel serves several dtypes."""
    run_parts(team, _one_hot_part, (labels, out, one, n_rows, n_classes))


@jit
def _one_hot_part(labels: Any, out: Any, one: Any, n_rows: int, n_classes: int, part: int, parts: int) -> None:
    start, stop = share(n_rows, 1, part, parts)
    # The ones go in while the cleared rows are still in the cache.
    step = max(1, _tuning.BLOCK_BYTES // 4 // n_classes)
    for first in range(start, stop, step):
        last = min(first + step, stop)
        for i in range(first * n_classes, last * n_classes):
            out[i] = 0
        for row in range(first, last):
            out[row * n_classes + labels[row]] = one[0]
