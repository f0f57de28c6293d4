"""The path of one block of rows: choose them, find or convert them, score them, and take their loss.

The steps that depend on the input's form are separate kernels, called by address. Each is then compiled
once, and not again for every combination with the others.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .. import _tuning
from .._instruction_set import CACHE_LINE
from ..formulas._loss import loss_routine
from ..formulas._targets import Targets, is_counted, targets_type
from ..runtime._compile import inlined
from ..runtime._pointers import BYTES, INDICES, address_of, call, pointer_at, present
from ._matrix import MATRIX, conversion_routine
from ._products import Model, RowBlock, gradient_routine, scores_routine


class Scratch(NamedTuple):
    """One part's memory. Each array has room for a block, unless it says otherwise."""

    ids: Any
    rows: Any
    upcoming: Any
    labels: Any
    converted: Any
    scores: Any
    distributions: Any
    sample_weight: Any
    losses: Any
    # The part's loss, then its gradient for b, in float64.
    sums: Any
    # Its gradient for W, and float64 totals of that where they fit.
    dW: Any
    totals: Any


class Plan(NamedTuple):
    """The kernels' addresses, 0 for a step that is not needed, and the sizes that they work in."""

    convert: Any
    convert_targets: Any
    scores: Any
    loss: Any
    gradient: Any
    block_rows: Any
    converted_stride: Any
    # Elements of W as it is laid out, padding included.
    size: Any
    # After how many blocks a part's gradient moves into its float64 totals; 0 for never.
    blocks_per_total: Any
    # Where each field of a part's Scratch starts, and the next part's.
    offsets: Any


class Problem(NamedTuple):
    """`order` is None for the stored order. `distributions` describes those of `targets`, if they are."""

    plan: Plan
    memory: Any
    X: Any
    targets: Any
    distributions: Any
    order: Any
    n_positions: Any


def problem_type(real: Any) -> Any:
    convert, size = conversion_routine(real), types.int64
    routines = [convert, convert, scores_routine(real), loss_routine(real), gradient_routine(real)]
    plan = types.NamedTuple([*routines, size, size, size, size, types.UniTuple(size, len(Scratch._fields) + 1)], Plan)
    return types.NamedTuple([plan, BYTES, MATRIX, targets_type(real), MATRIX, INDICES, size], Problem)


def scratch_offsets(sizes: Scratch) -> tuple[int, ...]:
    """From each field's bytes, rounded up to whole cache lines."""
    return tuple(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))


def allocate(plan: Plan, parts: int) -> Any:
    # NumPy asks for huge pages and raises MemoryError, where an allocation inside a kernel would do neither.
    return np.empty(parts * plan.offsets[-1] + CACHE_LINE, np.uint8)


@inlined
def scratch_of(problem: Problem, model: Model, part: int) -> Scratch:
    at = problem.plan.offsets
    start = (address_of(problem.memory) + CACHE_LINE - 1 & -CACHE_LINE) + part * at[-1]
    return Scratch(
        pointer_at(start + at[0], np.int64),
        pointer_at(start + at[1], np.int64),
        pointer_at(start + at[2], np.int64),
        pointer_at(start + at[3], np.int64),
        pointer_at(start + at[4], model.W),
        pointer_at(start + at[5], model.W),
        pointer_at(start + at[6], model.W),
        pointer_at(start + at[7], model.W),
        pointer_at(start + at[8], model.W),
        pointer_at(start + at[9], np.float64),
        pointer_at(start + at[10], model.W),
        pointer_at(start + at[11], np.float64),
    )


@inlined
def row_at(problem: Problem, position: int) -> int:
    return problem.order[position] if present(problem.order) else position


@inlined
def take_block(problem: Problem, scratch: Scratch, model: Model, start: int, stop: int, lookahead: int) -> RowBlock:
    """Gather the rows at these positions. Ignored rows are left out, so that a NaN in one goes nowhere."""
    plan, X, targets = problem.plan, problem.X, problem.targets
    count = 0
    for position in range(start, stop):
        row = row_at(problem, position)
        scratch.ids[count] = row
        scratch.rows[count] = address_of(X.rows) + row * X.row_stride
        if present(targets.labels):
            scratch.labels[count] = targets.labels[row]
        if present(targets.sample_weight):
            scratch.sample_weight[count] = targets.sample_weight[row]
        count += is_counted(targets, row)

    if present(plan.convert):
        call(plan.convert, (X, scratch.ids, count, scratch.converted, plan.converted_stride))
        for i in range(count):
            scratch.rows[i] = address_of(scratch.converted + i * plan.converted_stride)
        return RowBlock(scratch.rows, scratch.rows, count, False, model.n_classes)

    first, last = start + max(lookahead, _tuning.LOOKAHEAD_ROWS), problem.n_positions - 1
    for i in range(count + 3):
        row = row_at(problem, min(first + i, last))
        scratch.upcoming[i] = address_of(X.rows) + row * X.row_stride
    return RowBlock(scratch.rows, scratch.upcoming, count, not present(plan.gradient), model.n_classes)


@inlined
def block_loss(
    problem: Problem, scratch: Scratch, block: RowBlock, model: Model, divisor: float, per_row: bool
) -> float:
    """The sum of the block's losses. A plan with a gradient leaves (p − t) / `divisor` in place of the scores."""
    call(problem.plan.scores, (problem.X, block, model, scratch.scores))
    return loss_of_scores(problem, scratch, model, divisor, per_row, 0, block.count)


@inlined
def loss_of_scores(
    problem: Problem, scratch: Scratch, model: Model, divisor: float, per_row: bool, start: int, stop: int
) -> float:
    """`block_loss` for a range of a block's rows that are already scored."""
    plan, targets, n_classes = problem.plan, problem.targets, model.n_classes
    if present(targets.distributions):
        into = scratch.distributions + start * n_classes
        call(plan.convert_targets, (problem.distributions, scratch.ids + start, stop - start, into, n_classes))
    sample_weight = scratch.sample_weight if present(targets.sample_weight) else targets.sample_weight
    gathered = Targets(
        scratch.labels, scratch.distributions, targets.weight, sample_weight, targets.ignore_index, targets.smoothing
    )
    losses = scratch.losses if per_row else pointer_at(0, model.W)
    args = scratch.scores, scratch.scores, losses, gathered, divisor, stop, n_classes
    return call(plan.loss, (args, start, stop))
