"""The path of one block of rows: choose them, find or convert them, score them, and take their loss.

The steps that depend on the input's form are separate kernels, called by address. Each is then compiled
once, and not again for every combination with the others. The path itself is traced code.
"""

from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .. import _tuning
from .._instruction_set import CACHE_LINE
from ..formulas._reduction import LossTask, loss_routine_type
from ..formulas._targets import is_counted, targets_type
from ..layouts._shares import Share
from ..runtime._pointers import BYTES, INDICES, PackedType
from ..simd._flow import Variable, loop, when
from ..simd._tracing import traced
from ..simd._values import Pointer, Value, constant, maximum, minimum
from ._matrix import MATRIX, conversion_routine
from ._products import Model, RowBlock, block_type, gradient_routine, scores_routine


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


class Pipeline(NamedTuple):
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

    pipeline: Pipeline
    memory: Any
    X: Any
    targets: Any
    distributions: Any
    order: Any
    n_positions: Any


def pipeline_type(real: Any) -> Any:
    convert, size = conversion_routine(real), types.int64
    routines = [convert, convert, scores_routine(real), loss_routine_type(real), gradient_routine(real)]
    return PackedType(
        types.NamedTuple([*routines, *[size] * 5, types.UniTuple(size, len(Scratch._fields) + 1)], Pipeline)
    )


def problem_type(real: Any) -> Any:
    return types.NamedTuple(
        [pipeline_type(real), BYTES, MATRIX, targets_type(real), MATRIX, INDICES, types.int64], Problem
    )


def scratch_offsets(sizes: Scratch) -> tuple[int, ...]:
    """From each field's bytes, rounded up to whole cache lines."""
    return tuple(accumulate((size + -size % CACHE_LINE for size in sizes), initial=0))


def scratch_bytes(pipeline: Pipeline, parts: int) -> int:
    """Python allocates them. NumPy asks for huge pages and raises MemoryError, and a kernel would do neither."""
    return (parts - 1) * pipeline.offsets[-1] + pipeline.offsets[-2] + CACHE_LINE


def scratch_of(problem: Problem, part: Any) -> Scratch:
    at, real, wide = problem.pipeline.offsets, problem.targets.weight.dtype, np.float64
    start = (problem.memory.number() + (CACHE_LINE - 1) & -CACHE_LINE) + maximum((part - 1) * at[-1] + at[-2], 0)
    dtypes = [np.int64] * 4 + [real] * 6 + [wide, wide, np.int32, real]
    return Scratch(*(Pointer.at(start + offset, dtype) for offset, dtype in zip(at[:-1], dtypes, strict=True)))


def row_at(problem: Problem, position: Value) -> Value:
    row = Variable(position)
    with when(problem.order.present()):
        row.value = problem.order[position]
    return row.value


def take_block(
    problem: Problem, scratch: Scratch, model: Model, start: Value, stop: Value, lookahead: Value, same_model: Any
) -> RowBlock:
    """Gather the rows at these positions. Ignored rows are left out, so that a NaN in one goes nowhere.

    With `same_model`, the scores of this part's last block were for the same weights.
    """
    pipeline, X, targets, taken = problem.pipeline, problem.X, problem.targets, Variable(constant(0))
    for position in loop(start, stop):
        row, i = row_at(problem, position), taken.value
        scratch.ids[i], scratch.rows[i] = row, X.rows.number() + row * X.row_stride
        for given, gathered in ((targets.labels, scratch.labels), (targets.sample_weight, scratch.sample_weight)):
            with when(given.present()):
                gathered[i] = given[row]
        taken.value = i + is_counted(targets, row).to(np.int64)

    count, converts = taken.value, pipeline.convert.present()
    with when(converts):
        pipeline.convert(X, scratch.ids, count, scratch.converted, pipeline.converted_stride)
        for i in loop(0, count):
            scratch.rows[i] = (scratch.converted + i * pipeline.converted_stride).number()
    with when(~converts):
        first, last = start + maximum(lookahead, _tuning.LOOKAHEAD_ROWS), problem.n_positions - 1
        for i in loop(0, count + 3):
            scratch.upcoming[i] = X.rows.number() + row_at(problem, minimum(first + i, last)) * X.row_stride
    upcoming, alone = scratch.upcoming.unless(converts, scratch.rows), ~(converts | pipeline.gradient.present())
    return RowBlock(scratch.rows, upcoming, count, alone, model.n_classes, scratch.panel, same_model)


def block_loss(
    problem: Problem, scratch: Scratch, block: RowBlock, model: Model, divisor: Value, losses: Pointer
) -> Value:
    """The sum of the block's losses over `divisor`. With a gradient, that of it takes the place of the scores."""
    problem.pipeline.scores(problem.X, block, model, scratch.scores)
    return loss_of_scores(problem, scratch, model.n_classes, divisor, losses, constant(0), block.count)


def loss_of_scores(
    problem: Problem, scratch: Scratch, n_classes: Value, divisor: Value, losses: Pointer, start: Value, stop: Value
) -> Value:
    """`block_loss` for a range of a block's rows that are already scored. Each row's goes to `losses`, unless null."""
    pipeline, targets = problem.pipeline, problem.targets
    with when(targets.distributions.present()):
        into = scratch.distributions + start * n_classes
        pipeline.convert_targets(problem.distributions, scratch.ids + start, stop - start, into, n_classes)
    sample_weight = targets.sample_weight.unless(targets.sample_weight.present(), scratch.sample_weight)
    gathered = targets._replace(labels=scratch.labels, distributions=scratch.distributions, sample_weight=sample_weight)
    scores, per_row = scratch.scores.view(np.int8), losses.unless(losses.present(), scratch.losses)
    task = LossTask._make((scores, scores, per_row, gathered, divisor, stop, n_classes, 1))
    total = pipeline.loss(task, Share.whole(start, stop))
    with when(losses.present()):
        for i in loop(start, stop):
            losses[scratch.ids[i]] = scratch.losses[i]
    return total


@traced(lambda problem, model, *positions: block_type(model[0].dtype))
def lone_block(problem: Problem, model: Model, start: Value, stop: Value, lookahead: Value) -> RowBlock:
    """`take_block` for jitted code, into part 0's scratch."""
    return take_block(problem, scratch_of(problem, 0), model, start, stop, lookahead, False)
