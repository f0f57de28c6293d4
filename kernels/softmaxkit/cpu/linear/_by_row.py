"""The loss and gradient of the linear model, with the threads dividing the rows."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..formulas._sgd import GRAIN
from ..runtime._compile import FASTMATH, kernel
from ..runtime._pointers import PointerType, present
from ..runtime._threads import TEAM
from ..simd._elements import add_floats
from ..simd._flow import Variable, loop, when
from ..simd._tracing import share_of, traced, traced_parts
from ..simd._values import Pointer, Value, constant, first_lanes, fma, lanes_of, minimum, select, tree
from ._frequent import Totals
from ._pipeline import Problem, Scratch, block_loss, problem_type, scratch_of, take_block
from ._products import SCALING, Model, RowBlock, Scaling, Update, input_gradient_routine, model_type
from ._register_tiles import QUAD, note_overflow


class Outputs(NamedTuple):
    """What to compute besides the loss; None for what is not wanted. `dW` is laid out like the model's W."""

    # Whether the loss leaves p − t in place of the scores, which every gradient needs.
    residuals: Any
    dW: Any
    losses: Any
    dX: Any
    # What dX needs: the address of its kernel, and W with one row for each class.
    input_gradient: Any
    by_class: Model
    # For all three gradients.
    scaling: Scaling


def outputs_type(real: Any) -> Any:
    floats = PointerType(real)
    return types.NamedTuple(
        [types.boolean, floats, floats, floats, input_gradient_routine(real), model_type(real), SCALING], Outputs
    )


def add_column_sums(residuals: Pointer, block: RowBlock, n_classes: Value, scaling: Scaling, into: Pointer) -> None:
    """into += factor · Σ rows: the gradient for b."""
    width, chains, count = lanes_of(residuals.dtype), 4, block.count
    for k in loop(0, n_classes, width):
        mask = first_lanes(n_classes - k, width)
        sums = [Variable(constant(0, residuals.dtype, width)) for _ in range(chains)]
        for start, stop, used in ((0, count & -chains, sums), (count & -chains, count, sums[:1])):
            for i in loop(start, stop, len(used)):
                for j, total in enumerate(used):
                    total.value = total.value + (residuals + (i + j) * block.score_stride + k).load(width, mask=mask)
        column_sums = tree(Value.__add__, [total.value for total in sums])
        note_overflow([column_sums], scaling)
        earlier = (into + k).load(width, mask=mask)
        (into + k).store(fma(scaling.factor.to(into.dtype), column_sums.to(into.dtype), earlier), mask)


def write_input_gradient(scratch: Scratch, outputs: Outputs, count: Value, start: Any, stop: Value) -> None:
    """A range of the columns of a block's dX, if it is wanted."""
    with when(outputs.dX.present()):
        columns = outputs.by_class._replace(W=outputs.by_class.W + start)
        outputs.input_gradient(
            scratch.scores, scratch.ids, count, columns, stop - start, outputs.scaling, outputs.dX + start
        )


@traced_parts
def accumulate(
    problem: Problem,
    model: Model,
    outputs: Outputs,
    divisor: Value,
    span: tuple[Value, Value],
    fresh: Value,
    lookahead: Value,
    part: Value,
    parts: Value,
) -> None:
    """Add this part's share of the positions in `span` to its sums, which start from zero if `fresh`."""
    pipeline, scratch, n_classes = problem.pipeline, scratch_of(problem, part), model.n_classes
    # Part 0 sums straight into the result.
    into = model._replace(W=scratch.dW.unless(part == 0, outputs.dW), scale=1.0)
    start, stop = (span[0] + end for end in share_of(span[1] - span[0], QUAD, part, parts))
    with when(fresh):
        scratch.sums.clear(1 + n_classes)
    # The blocks summed since the gradient was last `moved` into the float64 totals, which keeps its error from growing.
    summed, moved = Variable(constant(0)), Variable(constant(False, np.bool_))
    frequent = Totals(problem, scratch, into, stop - start)
    for first in loop(start, stop, pipeline.block_rows):
        last = minimum(first + pipeline.block_rows, stop)
        # After its last block a part goes on to its share of the next batch.
        ahead = select(last < stop, last, start + lookahead) - first
        block = take_block(problem, scratch, model, first, last, ahead, first > start)
        scratch.sums[0] = block_loss(problem, scratch, block, model, divisor, outputs.losses) + scratch.sums[0]
        write_input_gradient(scratch, outputs, block.count, 0, problem.X.n_columns)
        with when(outputs.residuals):
            add_column_sums(scratch.scores, block, n_classes, outputs.scaling, scratch.sums + 1)
        with when(outputs.dW.present()):
            with when((summed.value == pipeline.blocks_per_total) & (summed.value > 0)):
                with when(~moved.value):
                    scratch.totals.clear(pipeline.size)
                add_floats(scratch.totals, into.W, pipeline.size)
                summed.value, moved.value = 0, True
            overwrite = (summed.value == 0) & (fresh | moved.value)
            pipeline.gradient(problem.X, block, scratch.scores, into, Update(overwrite, outputs.scaling, 0.0))
            frequent.tally(block, first)
            summed.value = summed.value + 1
    with when(moved.value):
        add_floats(into.W, scratch.totals, pipeline.size)
    frequent.give_back()
    with when(fresh & (start >= stop) & outputs.dW.present()):
        into.W.clear(pipeline.size)


@traced(types.float64)
def merge_sums(problem: Problem, n_classes: Value, parts: Value, db: Pointer) -> Value:
    """The parts' total loss. Their total gradient for b goes to `db`."""
    sums = scratch_of(problem, 0).sums
    for part in loop(1, parts):
        add_floats(sums, scratch_of(problem, part).sums, 1 + n_classes)
    for k in loop(0, select(db.present(), n_classes, 0)):
        db[k] = sums[1 + k].to(db.dtype)
    return sums[0]


def merge_part(problem: Problem, dW: Pointer, part: Value, parts: Value) -> None:
    """Add the other parts' gradients to `dW`, over this part's share of it, in a fixed order."""
    start, stop = share_of(problem.pipeline.size, GRAIN, part, parts)
    for other in loop(1, parts):
        add_floats(dW + start, scratch_of(problem, other).dW + start, stop - start)


_merge = traced_parts(merge_part)


def objective_signature(real: Any) -> Any:
    return types.float64(
        TEAM, problem_type(real), model_type(real), outputs_type(real), types.float64, PointerType(real)
    )


@kernel(objective_signature)
def loss_and_gradient(team: Any, problem: Problem, model: Model, outputs: Outputs, divisor: float, db: Any) -> float:
    """The sum of the rows' losses over `divisor`, and its gradients."""
    accumulate(team, problem, model, outputs, divisor, (0, problem.n_positions), True, problem.n_positions)
    if team[1] > 1 and present(outputs.dW):
        _merge(team, problem, outputs.dW)
    return merge_sums(problem, model.n_classes, team[1], db)


@kernel(lambda real: types.float64(PointerType(real), types.int64), fastmath={*FASTMATH, "reassoc"})
def sum_of_squares(values: Any, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += np.float64(values[i]) ** 2
    return total
