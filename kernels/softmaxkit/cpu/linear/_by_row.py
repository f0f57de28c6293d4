"""The loss and gradient of the linear model, with the threads dividing the rows."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from .. import _tuning
from ..formulas._sgd import GRAIN
from ..runtime._compile import FASTMATH, inlined, jit, kernel
from ..runtime._pointers import PointerType, call, present
from ..runtime._threads import TEAM, run_parts
from ..simd._flow import Variable, loop
from ..simd._tracing import share, traced
from ..simd._values import Pointer, Value, constant, first_lanes, fma, lanes_of, tree
from . import _frequent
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


@traced()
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


@inlined
def write_losses(scratch: Scratch, outputs: Outputs, start: int, stop: int) -> None:
    """Of a range of a block's rows, if they are wanted."""
    if present(outputs.losses):
        for i in range(start, stop):
            outputs.losses[scratch.ids[i]] = scratch.losses[i]


@inlined
def write_input_gradient(scratch: Scratch, outputs: Outputs, count: int, start: int, stop: int) -> None:
    """A range of the columns of a block's dX, if it is wanted."""
    if present(outputs.dX):
        W = outputs.by_class
        columns = Model(W.W + start, W.b, W.n_classes, W.stride, 1.0)
        call(
            outputs.input_gradient,
            (scratch.scores, scratch.ids, count, columns, stop - start, outputs.scaling, outputs.dX + start),
        )


@jit
def accumulate_part(
    problem: Problem,
    model: Model,
    outputs: Outputs,
    divisor: float,
    span: tuple[int, int],
    fresh: bool,
    lookahead: int,
    part: int,
    parts: int,
) -> None:
    """Add this part's share of the positions in `span` to its sums, which start from zero if `fresh`."""
    plan, scratch, n_classes = problem.plan, scratch_of(problem, model, part), model.n_classes
    # Part 0 sums straight into the result.
    into = Model(outputs.dW if part == 0 else scratch.dW, model.b, n_classes, model.stride, 1.0)
    start, stop = share(span[1] - span[0], QUAD, part, parts)
    start, stop = start + span[0], stop + span[0]
    if fresh:
        for k in range(1 + n_classes):
            scratch.sums[k] = 0
    blocks = n_totals = 0
    tallied = plan.n_totals > 0 and stop - start > _tuning.SPARSE_ADDITIONS_PER_TOTAL
    if tallied:
        for feature in range(problem.X.n_columns):
            scratch.tally[feature] = 0
    for first in range(start, stop, plan.block_rows):
        last = min(first + plan.block_rows, stop)
        # After its last block a part goes on to its share of the next batch.
        ahead = last - first if last < stop else start + lookahead - first
        block = take_block(problem, scratch, model, first, last, ahead, first > start)
        scratch.sums[0] += block_loss(problem, scratch, block, model, divisor, present(outputs.losses))
        write_losses(scratch, outputs, 0, block.count)
        write_input_gradient(scratch, outputs, block.count, 0, problem.X.n_columns)
        if outputs.residuals:
            add_column_sums(scratch.scores, block, n_classes, outputs.scaling, scratch.sums + 1)
        if present(outputs.dW):
            if plan.blocks_per_total and blocks and blocks % plan.blocks_per_total == 0:
                # Move the running sum into float64, so that its error does not grow with the rows.
                for i in range(plan.size):
                    scratch.totals[i] = into.W[i] + (scratch.totals[i] if blocks > plan.blocks_per_total else 0.0)
                fresh = True
            call(plan.gradient, (problem.X, block, scratch.scores, into, Update(fresh, outputs.scaling, 0.0)))
            if tallied:
                n_totals = _frequent.tally(problem, scratch, block, into, first, n_totals)
            fresh, blocks = False, blocks + 1
    if 0 < plan.blocks_per_total < blocks:
        for i in range(plan.size):
            into.W[i] += scratch.totals[i]
    _frequent.return_totals(scratch, into, n_totals)
    if fresh and present(outputs.dW):
        for i in range(plan.size):
            into.W[i] = 0


@jit
def merge_sums(problem: Problem, model: Model, parts: int, db: Any) -> float:
    """The parts' total loss. Their total gradient for b goes to `db`."""
    sums = scratch_of(problem, model, 0).sums
    for part in range(1, parts):
        others = scratch_of(problem, model, part).sums
        for k in range(1 + model.n_classes):
            sums[k] += others[k]
    if present(db):
        for k in range(model.n_classes):
            db[k] = sums[1 + k]
    return sums[0]


@jit
def merge_part(problem: Problem, model: Model, dW: Any, part: int, parts: int) -> None:
    """Add the other parts' gradients to `dW`, over this part's share of it, in a fixed order."""
    start, stop = share(problem.plan.size, GRAIN, part, parts)
    for other in range(1, parts):
        others = scratch_of(problem, model, other).dW
        for i in range(start, stop):
            dW[i] += others[i]


def objective_signature(real: Any) -> Any:
    return types.float64(
        TEAM, problem_type(real), model_type(real), outputs_type(real), types.float64, PointerType(real)
    )


@kernel(objective_signature)
def loss_and_gradient(team: Any, problem: Problem, model: Model, outputs: Outputs, divisor: float, db: Any) -> float:
    """The sum of the rows' losses. Gradients are those of it over `divisor`."""
    run_parts(
        team, accumulate_part, (problem, model, outputs, divisor, (0, problem.n_positions), True, problem.n_positions)
    )
    if team[1] > 1 and present(outputs.dW):
        run_parts(team, merge_part, (problem, model, outputs.dW))
    return merge_sums(problem, model, team[1], db)


@kernel(lambda real: types.float64(PointerType(real), types.int64), fastmath={*FASTMATH, "reassoc"})
def sum_of_squares(values: Any, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += np.float64(values[i]) ** 2
    return total
