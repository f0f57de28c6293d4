"""The loss and gradient of a large model, with the threads dividing its classes and sharing each block of rows.

Dividing the rows would give each thread a whole gradient to write and merge, all of W to read, and shorter blocks.
"""

from typing import Any

import numpy as np

from ..formulas._sgd import GRAIN
from ..runtime._compile import inlined, jit, kernel
from ..runtime._pointers import call, data_of, present
from ..runtime._threads import run_parts
from ..simd._tracing import share
from ._by_row import Outputs, add_column_sums, merge_sums, objective_signature, write_input_gradient, write_losses
from ._pipeline import Problem, loss_of_scores, scratch_of, take_block
from ._products import Model, RowBlock, Update


@kernel(objective_signature)
def loss_and_gradient(team: Any, problem: Problem, model: Model, outputs: Outputs, divisor: float, db: Any) -> float:
    """As `_by_row.loss_and_gradient`, for dense rows and with the scratch of one part."""
    scratch, step = scratch_of(problem, model, 0), problem.plan.block_rows
    for k in range(1 + model.n_classes):
        scratch.sums[k] = 0
    losses = np.empty(team[1])
    for first in range(0, problem.n_positions, step):
        block = take_block(problem, scratch, model, first, min(first + step, problem.n_positions), step, False)
        run_parts(team, _scores_part, (problem, model, block))
        run_parts(team, _loss_part, (problem, model, block, outputs, divisor, data_of(losses)))
        for loss in losses:
            scratch.sums[0] += loss
        if outputs.residuals:
            run_parts(team, _gradient_part, (problem, model, block, outputs, first == 0))
    return merge_sums(problem, model, 1, db)


@inlined
def _slice(model: Model, W: Any, part: int, parts: int) -> tuple[int, Model]:
    """A part's first class, and its rows of `W`, which is laid out like the model's."""
    first, last = share(model.n_classes, GRAIN, part, parts)
    return first, Model(W + first * model.stride, model.b + first, last - first, model.stride, 1.0)


@jit
def _scores_part(problem: Problem, model: Model, block: RowBlock, part: int, parts: int) -> None:
    first, classes = _slice(model, model.W, part, parts)
    call(problem.plan.scores, (problem.X, block, classes, scratch_of(problem, model, 0).scores + first))


@jit
def _loss_part(
    problem: Problem, model: Model, block: RowBlock, outputs: Outputs, divisor: float, sums: Any, part: int, parts: int
) -> None:
    scratch = scratch_of(problem, model, 0)
    start, stop = share(block.count, 1, part, parts)
    sums[part] = loss_of_scores(problem, scratch, model, divisor, present(outputs.losses), start, stop)
    write_losses(scratch, outputs, start, stop)


@jit
def _gradient_part(
    problem: Problem, model: Model, block: RowBlock, outputs: Outputs, fresh: bool, part: int, parts: int
) -> None:
    scratch = scratch_of(problem, model, 0)
    first, into = _slice(model, outputs.dW, part, parts)
    if present(outputs.dW):
        call(
            problem.plan.gradient, (problem.X, block, scratch.scores + first, into, Update(fresh, outputs.scaling, 0.0))
        )
    add_column_sums(scratch.scores + first, block, into.n_classes, outputs.scaling, scratch.sums + 1 + first)
    # By columns, so that each part reads only its share of W.
    start, stop = share(problem.X.n_columns, GRAIN, part, parts)
    write_input_gradient(scratch, outputs, block.count, start, stop)
