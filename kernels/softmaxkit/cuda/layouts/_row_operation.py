"""What a row operation is, and the arithmetic that every way of walking over a row shares.

A row's sums are the tuple (ties, rest, mass, cost). `ties` counts the entries at the maximum and `rest` sums the
others' exponentials, so a tiny remainder is not rounded away. With a target t, mass = Σ t and cost = Σ t (top − x) / 2.
"""

import functools
from typing import Any, NamedTuple

from .._tuning import REGISTER_BUDGETS, RegisterBudget
from ..runtime._arrays import PACK_BYTES, DeviceArray, absent, computed_in
from ..runtime._queue import Grid, Queue
from ..simt._exp import precision
from ..simt._primitives import Real, device, fma
from ..simt._reduce import REDUCTION_BYTES, SECOND_SUM_SLOT, SUM_SLOT, group_reductions

Sums = tuple[Real, Real, Real, Real]


class Summary(NamedTuple):
    """A whole row: its maximum, rest = Σ exp(x − top) − 1, mass = Σ t and cost = Σ t (top − x)."""

    top: Real
    rest: Real
    mass: Real
    cost: Real


class RowOperation(NamedTuple):
    """Device functions that say what to compute. `arguments` is the operation's own tuple of kernel arguments.

    anticipate(arguments, row) asks for what `begin` will read of this row and the next 31
    begin(arguments, row, logits) -> context, the tuple (the label's logit, the label, row)
    target(arguments, context, k) -> t_k, or None if no sum needs it
    evaluate(arguments, context, summary) -> the row's value
    normalise(arguments, context, summary) -> state
    emit(arguments, state, k, x, e) -> the output for class k, where e = unit · exp(x − top)
    may_write(arguments) -> whether to write at all
    """

    name: str
    dtype: str
    anticipate: Any
    begin: Any
    target: Any
    evaluate: Any
    normalise: Any
    emit: Any
    may_write: Any
    # Whether `emit` reads x, or else e. Only that one is kept.
    reads_logits: bool = False
    # Whether the rows' values can be totalled.
    totals: bool = False


class SumSteps(NamedTuple):
    include: Any
    add: Any
    merge: Any
    rebase: Any
    conclude: Any


@functools.cache
def sum_steps(operation: RowOperation) -> SumSteps:
    numbers = precision(operation.dtype)
    exp, unit, per_unit = numbers.exp, numbers.unit, numbers.per_unit
    zero, one = numbers.zero, numbers.one
    _, group_sums = group_reductions(computed_in(operation.dtype))
    has_target, half = operation.target is not None, one / 2
    target = operation.target or device(lambda arguments, context, k: zero)

    @device
    def include(arguments: Any, context: Any, sums: Sums, k: int, x: Real, e: Real, top: Real) -> Sums:
        ties, rest, mass, cost = sums
        if e == unit:
            ties += one
        else:
            rest += e
        if has_target:
            t = target(arguments, context, k)
            mass += t
            # Halving keeps the gap finite for any finite logits, and 0 · log 0 = 0.
            cost += zero if t == zero else t * fma(x, -half, half * top)
        return ties, rest, mass, cost

    @device
    def add(a: Sums, b: Sums) -> Sums:
        return a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3]

    @device
    def merge(sums: Sums, group: int) -> Sums:
        ties, rest = group_sums(sums[0], sums[1], group, SUM_SLOT)
        mass, cost = group_sums(sums[2], sums[3], group, SECOND_SUM_SLOT) if has_target else (zero, zero)
        return ties, rest, mass, cost

    @device
    def rebase(sums: Sums, top: Real, new_top: Real) -> Sums:
        ties, rest, mass, cost = sums
        if new_top > top:
            ties, rest = zero, fma(rest, per_unit, ties) * exp(top, new_top)
            cost += mass * fma(top, -half, half * new_top)
        return ties, rest, mass, cost

    @device
    def conclude(top: Real, sums: Sums) -> Summary:
        ties, rest, mass, cost = sums
        return Summary(top, fma(rest, per_unit, ties - one), mass, cost + cost)

    return SumSteps(include, add, merge, rebase, conclude)


def register_budget(operation: RowOperation) -> RegisterBudget:
    return REGISTER_BUDGETS[computed_in(operation.dtype), operation.target is not None]


class Rows(NamedTuple):
    """A matrix that is not empty, and where results go. `y` may be `x` itself. It and `values` may be absent."""

    x: DeviceArray
    y: DeviceArray
    values: DeviceArray
    # Whether to leave partial sums of the rows' values.
    total: bool = False

    @property
    def aligned(self) -> bool:
        return (self.x.address | self.y.address) % PACK_BYTES == 0


def row_grid(queue: Queue, job: Rows, items: int, threads: int, shared_bytes: int) -> tuple[Grid, tuple[Any, ...]]:
    """A grid for that many blocks' worth of work, and the kernel's arrays, which end with the partial sums."""
    grid = Grid(min(items, queue.tuning.max_blocks), threads, REDUCTION_BYTES + shared_bytes)
    return grid, (job.x, job.y, job.values, queue.empty((grid.blocks,), "float64") if job.total else absent("float64"))
