"""The steps of an SGD epoch, in compiled code."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..formulas._sgd import STEP, update_part
from ..formulas._targets import share_of_mean
from ..runtime._compile import inlined, jit, kernel
from ..runtime._pointers import DOUBLES, PointerType, call, present
from ..runtime._threads import TEAM, run_parts
from ._by_row import Outputs, accumulate_part, add_column_sums, merge_part, merge_sums, outputs_type
from ._pipeline import Problem, block_loss, problem_type, row_at, scratch_of, take_block
from ._products import Model, Update, model_type

# Entries of the float64 array that carries an epoch from one call to the next.
LOSS, COUNT, SCALE, BATCH_COUNT = range(4)
FINISHED = -1

# The sparse weights' scale is folded into them before their stored values can overflow.
_SMALLEST_SCALE = 1e-12


class Stepper(NamedTuple):
    """`step` is (lr, l2, momentum, nesterov). Without `has_bias` the model's b is zeros, and stays so."""

    step: Any
    batch_size: Any
    has_bias: Any
    state: Any


_STEPPER = types.NamedTuple([STEP, types.int64, types.boolean, DOUBLES], Stepper)


def new_state() -> Any:
    state = np.zeros(4)
    state[SCALE] = 1
    return state


@kernel(lambda real: types.int64(TEAM, problem_type(real), model_type(real), _STEPPER, types.int64, types.int64))
def direct_steps(team: Any, problem: Problem, model: Model, stepper: Stepper, start: int, stop: int) -> int:
    """Steps without momentum on batches of one block, whose gradient goes straight into W.

    Returns FINISHED, or the position of the batch whose loss was not finite.
    """
    scratch, state, batch_size = scratch_of(problem, model, 0), stepper.state, stepper.batch_size
    lr, l2, sparse = stepper.step[0], stepper.step[1], present(problem.X.indices)
    for first in range(start, stop, batch_size):
        last = min(first + batch_size, stop)
        block = take_block(problem, scratch, model, first, last, batch_size)
        count = _batch_count(problem, first, last)
        if count == 0:
            continue
        loss = block_loss(problem, scratch, block, _scaled(model, state[SCALE]), count, False)
        if not np.isfinite(loss):
            return first
        state[LOSS] += loss
        state[COUNT] += count
        if sparse:
            state[SCALE] *= 1 - lr * l2
            if abs(state[SCALE]) < _SMALLEST_SCALE:
                for i in range(problem.plan.size):
                    model.W[i] *= state[SCALE]
                state[SCALE] = 1
        update = Update(False, -lr, 0.0 if sparse else l2)
        call(problem.plan.gradient, (problem.X, block, scratch.scores, _scaled(model, state[SCALE]), update))
        if stepper.has_bias:
            add_column_sums(scratch.scores, block, model.n_classes, -lr, model.b)
    return FINISHED


@kernel(
    lambda real: types.int64(
        TEAM,
        problem_type(real),
        model_type(real),
        _STEPPER,
        outputs_type(real),
        types.UniTuple(PointerType(real), 3),
        types.int64,
        types.int64,
    )
)
def accumulated_steps(
    team: Any, problem: Problem, model: Model, stepper: Stepper, outputs: Outputs, buffers: Any, start: int, stop: int
) -> int:
    """Steps that sum each batch's gradient first, over the team. A call may stop, and the next resume, mid-batch.

    `buffers` is (db, vW, vb). Returns as `direct_steps` does.
    """
    state, batch_size, (db, vW, vb) = stepper.state, stepper.batch_size, buffers
    lr, _, momentum, nesterov = stepper.step
    for first in range(start - start % batch_size, stop, batch_size):
        last, fresh = min(first + batch_size, problem.n_positions), first >= start
        if fresh:
            state[BATCH_COUNT] = _batch_count(problem, first, last)
        if state[BATCH_COUNT] == 0:
            continue
        span = max(first, start), min(last, stop)
        run_parts(team, accumulate_part, (problem, model, outputs, state[BATCH_COUNT], span, fresh, batch_size))
        if last > stop:
            break
        loss = merge_sums(problem, model, team[1], db)
        if not np.isfinite(loss):
            return first
        state[LOSS] += loss
        state[COUNT] += state[BATCH_COUNT]
        run_parts(team, _step_part, (problem, model, outputs.dW, vW, stepper.step))
        if stepper.has_bias:
            update_part(model.b, db, vb, (lr, 0.0, momentum, nesterov), model.n_classes, 0, 1)
    return FINISHED


@jit
def _step_part(problem: Problem, model: Model, dW: Any, vW: Any, step: Any, part: int, parts: int) -> None:
    # Both cut W at the same places, so no part waits for another.
    merge_part(problem, model, dW, part, parts)
    update_part(model.W, dW, vW, step, problem.plan.size, part, parts)


@inlined
def _batch_count(problem: Problem, start: int, stop: int) -> float:
    count = 0.0
    for position in range(start, stop):
        count += share_of_mean(problem.targets, row_at(problem, position))
    return count


@inlined
def _scaled(model: Model, scale: float) -> Model:
    return Model(model.W, model.b, model.n_classes, model.stride, scale)
