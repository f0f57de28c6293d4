"""The steps of an SGD epoch, in compiled code."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..formulas._sgd import STEP, update_part
from ..formulas._targets import share_of_mean
from ..runtime._compile import inlined, jit, kernel
from ..runtime._pointers import DOUBLES, PointerType, address_of, present
from ..runtime._threads import TEAM
from ..simd._flow import Variable, loop, when
from ..simd._tracing import traced, traced_parts
from ..simd._values import Pointer, Value, constant
from ._by_row import Outputs, accumulate, add_column_sums, merge_part, merge_sums, outputs_type
from ._matrix import Matrix, index_at
from ._pipeline import Problem, block_loss, lone_block, problem_type, row_at, scratch_of
from ._products import Model, RowBlock, Scaling, Update, model_type

# Entries of the float64 array that carries an epoch from one call to the next.
LOSS, COUNT, SCALE, ERA, BATCH_COUNT = range(5)
FINISHED = -1

# A penalty shrinks sparse weights through a common scale. Each time that has fallen by this factor a new era begins,
# and a feature's weights take the factor of the eras that they missed when a batch next has that feature.
_ERA_FACTOR = 2.0**-40
# After this many eras nothing is left of any weight.
_ALL_ERAS = 64


class StepState(NamedTuple):
    """Without `has_bias` the model's b is zeros, and stays so. `vW` and `vb` are None without momentum.

    `eras` holds each feature's era, if the weights have a common scale. Gradients come out `boost` times too large,
    which `step` and the velocities allow for.
    """

    step: Any
    boost: Any
    batch_size: Any
    has_bias: Any
    state: Any
    eras: Any
    db: Any
    vW: Any
    vb: Any


def _step_state_type(real: Any) -> Any:
    return types.NamedTuple(
        [STEP, types.float64, types.int64, types.boolean, DOUBLES, DOUBLES, *[PointerType(real)] * 3], StepState
    )


def new_state() -> Any:
    state = np.zeros(5)
    state[SCALE] = 1
    return state


def _signature(real: Any) -> Any:
    size = types.int64
    return size(TEAM, problem_type(real), model_type(real), _step_state_type(real), outputs_type(real), size, size)


@kernel(_signature)
def direct_steps(
    team: Any, problem: Problem, model: Model, stepper: StepState, outputs: Outputs, start: int, stop: int
) -> int:
    """Steps on batches of one block, whose gradient goes straight into W or its velocity.

    Returns FINISHED, or the position of the batch whose loss was not finite.
    """
    state, batch_size = stepper.state, stepper.batch_size
    lr, l2 = stepper.step.lr, stepper.step.l2
    for first in range(start, stop, batch_size):
        last = min(first + batch_size, stop)
        block = lone_block(problem, model, first, last, batch_size)
        count = _batch_count(problem, first, last)
        if count == 0:
            continue
        _catch_up(problem.X, block, model, stepper)
        loss = _loss(problem, block, _scaled(model, state[SCALE]), count / stepper.boost)
        if not np.isfinite(loss):
            return first
        state[LOSS] += loss * (count / stepper.boost)
        state[COUNT] += count
        if stepper.step.momentum:
            _step_with_momentum(problem, block, model, stepper)
            continue
        if present(stepper.eras):
            _shrink(state, 1 - lr * l2)
            _catch_up(problem.X, block, model, stepper)
        _add_gradient(problem, block, _scaled(model, state[SCALE]), -lr, 0.0 if present(stepper.eras) else l2)
        if stepper.has_bias:
            _add_bias_gradient(problem, block, model.b, -lr)
    return FINISHED


@traced(types.float64)
def _loss(problem: Problem, block: RowBlock, model: Model, divisor: Value) -> Value:
    """This leaves the residuals that the next two read."""
    return block_loss(problem, scratch_of(problem, 0), block, model, divisor, Pointer.at(constant(0), model.W.dtype))


@traced()
def _add_gradient(problem: Problem, block: RowBlock, into: Model, factor: Value, l2: Value) -> None:
    problem.pipeline.gradient(problem.X, block, scratch_of(problem, 0).scores, into, Update(False, _times(factor), l2))


@traced()
def _add_bias_gradient(problem: Problem, block: RowBlock, into: Pointer, factor: Value) -> None:
    add_column_sums(scratch_of(problem, 0).scores, block, block.score_stride, _times(factor), into)


def _times(factor: Value) -> Scaling:
    return Scaling(factor, Pointer.at(constant(0), np.int8))


_index_at = traced(types.int64)(index_at)


@inlined
def _shrink(state: Any, factor: float) -> None:
    state[SCALE] *= factor
    if factor == 0:
        state[SCALE], state[ERA] = 1, state[ERA] + _ALL_ERAS
    while abs(state[SCALE]) < _ERA_FACTOR:
        state[SCALE], state[ERA] = state[SCALE] / _ERA_FACTOR, state[ERA] + 1


@jit
def _catch_up(X: Matrix, block: RowBlock, model: Model, stepper: StepState) -> None:
    """Bring the block's features to the present era."""
    era = stepper.state[ERA]
    for i in range(block.count if era else 0):
        for entry in range(_index_at(X, block.rows[i], 0), _index_at(X, block.rows[i], 1)):
            feature = _index_at(X, address_of(X.indices), entry)
            if stepper.eras[feature] != era:
                factor, stepper.eras[feature] = _ERA_FACTOR ** (era - stepper.eras[feature]), era
                for k in range(feature * model.stride, feature * model.stride + model.n_classes):
                    model.W[k] *= factor


def apply_scale(W: Any, state: Any, eras: Any) -> None:
    """Fold the common scale, and the eras that each feature missed, into a transposed W."""
    if state[ERA]:
        np.subtract(state[ERA], eras, out=eras)
        np.multiply(W, np.power(_ERA_FACTOR, eras, out=eras)[:, None], out=W)
    if state[SCALE] != 1:
        W *= float(state[SCALE])


@jit
def _step_with_momentum(problem: Problem, block: RowBlock, model: Model, stepper: StepState) -> None:
    """v ← μ v + g, and W ← W − lr · (v, or g + μ v), with g = Rᵀ X + l2 · W never stored."""
    lr, l2, momentum, nesterov = stepper.step
    W, vW = model.W, stepper.vW
    kept = 1 - lr * l2 if nesterov else 1.0
    for i in range(problem.pipeline.size):
        vW[i], W[i] = momentum * vW[i] + (l2 * W[i] if l2 else 0.0), kept * W[i]
    velocity = Model(vW, model.b, model.n_classes, model.stride, 1.0)
    _add_gradient(problem, block, velocity, 1.0, 0.0)
    if nesterov:
        _add_gradient(problem, block, model, -lr, 0.0)
    rate = lr * momentum if nesterov else lr
    for i in range(problem.pipeline.size):
        W[i] -= rate * vW[i]
    for k in range(model.n_classes):
        stepper.db[k] = 0
    _add_bias_gradient(problem, block, stepper.db, 1.0)
    _step_bias(model, stepper)


@traced()
def _step_bias(model: Model, stepper: StepState) -> None:
    with when(stepper.has_bias):
        step = stepper.step._replace(l2=constant(0, np.float64))
        update_part(model.b, stepper.db, stepper.vb, step, model.n_classes, 0, 1)


@kernel(_signature)
def accumulated_steps(
    team: Any, problem: Problem, model: Model, stepper: StepState, outputs: Outputs, start: int, stop: int
) -> int:
    """Steps that sum each batch's gradient first, over the team. A call may stop, and the next resume, mid-batch.

    Returns as `direct_steps` does.
    """
    state, batch_size = stepper.state, stepper.batch_size
    for first in range(start - start % batch_size, stop, batch_size):
        last, fresh = min(first + batch_size, problem.n_positions), first >= start
        if fresh:
            state[BATCH_COUNT] = _batch_count(problem, first, last)
        if state[BATCH_COUNT] == 0:
            continue
        span = max(first, start), min(last, stop)
        divisor = state[BATCH_COUNT] / stepper.boost
        accumulate(team, problem, model, outputs, divisor, span, fresh, batch_size)
        if last > stop:
            break
        loss = merge_sums(problem, model.n_classes, team[1], stepper.db)
        if not np.isfinite(loss):
            return first
        state[LOSS] += loss * divisor
        state[COUNT] += state[BATCH_COUNT]
        _step(team, problem, model.W, outputs.dW, stepper.vW, stepper.step)
        _step_bias(model, stepper)
    return FINISHED


@traced_parts
def _step(problem: Problem, W: Pointer, dW: Pointer, vW: Pointer, step: Any, part: Value, parts: Value) -> None:
    # Both cut W at the same places, so no part waits for another.
    merge_part(problem, dW, part, parts)
    update_part(W, dW, vW, step, problem.pipeline.size, part, parts)


@traced(types.float64)
def _batch_count(problem: Problem, start: Value, stop: Value) -> Value:
    count = Variable(constant(0, np.float64))
    for position in loop(start, stop):
        count.value = share_of_mean(problem.targets, row_at(problem, position)) + count.value
    return count.value


@inlined
def _scaled(model: Model, scale: float) -> Model:
    return Model(model.W, model.b, model.n_classes, model.stride, scale)
