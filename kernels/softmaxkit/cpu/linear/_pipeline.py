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
from ..formulas._reduction import LossTask, loss_routine_type
from ..formulas._targets import Targets, is_counted, targets_type
from ..layouts._shares import whole_rows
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
    # W as the scores want it.
    panel: Any
    # The part's loss, then its gradient for b, in float64.
    sums: Any
    # Float64 totals of its gradient for W, and for a sparse X the tally that tells which features need one.
    totals: Any
    tally: Any
    # The gradient itself. It comes last, since part 0 sums into the result and needs none.
    dW: Any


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
    # For a dense X, after how many blocks a part's gradient moves into its float64 totals; 0 for never.
    blocks_per_total: Any
    # For a sparse X, how many features can have a total.
    n_totals: Any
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


def plan_type(real: Any) -> Any:
    convert, size = conversion_routine(real), types.int64
    routines = [convert, convert, scores_routine(real), loss_routine_type(real), gradient_routine(real)]
    return types.NamedTuple([*routines, *[size] * 5, types.UniTuple(size, len(Scratch._fields) + 1)], Plan)


def problem_type(real: Any) -> Any:
    return types.NamedTuple([plan_type(real), BYTES, MATRIX, targets_type(real), MATRIX, INDICES, types.int64], Problem)


def scratch_offsets(sizes: Scratch) -> tuple[int, ...]:
    """From each field's bytes, rounded up to whole cache lines."""
    return tuple(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))


def scratch_bytes(plan: Plan, parts: int) -> int:
    """Python allocates them. NumPy asks for huge pages and raises MemoryError, and a kernel would do neither."""
    return (parts - 1) * plan.offsets[-1] + plan.offsets[-2] + CACHE_LINE


@inlined
def scratch_of(problem: Problem, model: Model, part: int) -> Scratch:
    at = problem.plan.offsets
    start = (address_of(problem.memory) + CACHE_LINE - 1 & -CACHE_LINE) + (
        part * at[-1] - (at[-1] - at[-2]) if part else 0
    )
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
        pointer_at(start + at[9], model.W),
        pointer_at(start + at[10], np.float64),
        pointer_at(start + at[11], np.float64),
        pointer_at(start + at[12], np.int32),
        pointer_at(start + at[13], model.W),
    )


@inlined
def row_at(problem: Problem, position: int) -> int:
    return problem.order[position] if present(problem.order) else position


@inlined
def take_block(
    problem: Problem, scratch: Scratch, model: Model, start: int, stop: int, lookahead: int, same_model: bool
) -> RowBlock:
    """Gather the rows at these positions. Ignored rows are left out, so that a NaN in one goes nowhere.

    With `same_model`, the scores of this part's last block were for the same weights.
    """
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
        return RowBlock(scratch.rows, scratch.rows, count, False, model.n_classes, scratch.panel, same_model)

    first, last = start + max(lookahead, _tuning.LOOKAHEAD_ROWS), problem.n_positions - 1
    for i in range(count + 3):
        row = row_at(problem, min(first + i, last))
        scratch.upcoming[i] = address_of(X.rows) + row * X.row_stride
    return RowBlock(
        scratch.rows, scratch.upcoming, count, not present(plan.gradient), model.n_classes, scratch.panel, same_model
    )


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
        scratch.labels, scratch.distributions, targets.teacher, targets.weight, sample_weight, targets.options
    )
    scores, losses = pointer_at(scratch.scores, np.uint8), scratch.losses if per_row else pointer_at(0, model.W)
    return call(
        plan.loss, (LossTask(scores, scores, losses, gathered, divisor, stop, n_classes), whole_rows(start, stop))
    )
