"""The loss and gradient of a large model, with the threads dividing its classes and sharing each block of rows.

Dividing the rows would give each thread a whole gradient to write and merge, all of W to read, and shorter blocks.
"""

from typing import Any

import numpy as np

from ..formulas._sgd import GRAIN
from ..runtime._compile import kernel
from ..runtime._pointers import data_of
from ..simd._flow import when
from ..simd._tracing import share_of, traced, traced_parts
from ..simd._values import Pointer, Value
from ._by_row import Outputs, add_column_sums, merge_sums, objective_signature, write_input_gradient
from ._pipeline import Problem, lone_block, loss_of_scores, scratch_of
from ._products import Model, RowBlock, Update


@kernel(objective_signature)
def loss_and_gradient(team: Any, problem: Problem, model: Model, outputs: Outputs, divisor: float, db: Any) -> float:
    """As `_by_row.loss_and_gradient`, for dense rows and with the scratch of one part."""
    step, losses, total = problem.pipeline.block_rows, np.empty(team[1]), 0.0
    _clear_sums(problem, model.n_classes)
    for first in range(0, problem.n_positions, step):
        block = lone_block(problem, model, first, min(first + step, problem.n_positions), step)
        _scores(team, problem, model, block)
        _losses(team, problem, model, block, outputs, divisor, data_of(losses))
        for loss in losses:
            total += loss
        if outputs.residuals:
            _gradients(team, problem, model, block, outputs, first == 0)
    merge_sums(problem, model.n_classes, 1, db)
    return total


@traced()
def _clear_sums(problem: Problem, n_classes: Value) -> None:
    scratch_of(problem, 0).sums.clear(1 + n_classes)


def _slice(model: Model, W: Pointer, part: Value, parts: Value) -> tuple[Value, Model]:
    """A part's first class, and its rows of `W`, which is laid out like the model's."""
    first, last = share_of(model.n_classes, GRAIN, part, parts)
    return first, Model(W + first * model.stride, model.b + first, last - first, model.stride, 1.0)


@traced_parts
def _scores(problem: Problem, model: Model, block: RowBlock, part: Value, parts: Value) -> None:
    first, classes = _slice(model, model.W, part, parts)
    problem.pipeline.scores(problem.X, block, classes, scratch_of(problem, 0).scores + first)


@traced_parts
def _losses(
    problem: Problem,
    model: Model,
    block: RowBlock,
    outputs: Outputs,
    divisor: Value,
    sums: Pointer,
    part: Value,
    parts: Value,
) -> None:
    rows = share_of(block.count, 1, part, parts)
    sums[part] = loss_of_scores(problem, scratch_of(problem, 0), model.n_classes, divisor, outputs.losses, *rows)


@traced_parts
def _gradients(
    problem: Problem, model: Model, block: RowBlock, outputs: Outputs, fresh: Value, part: Value, parts: Value
) -> None:
    scratch = scratch_of(problem, 0)
    first, into = _slice(model, outputs.dW, part, parts)
    with when(outputs.dW.present()):
        problem.pipeline.gradient(problem.X, block, scratch.scores + first, into, Update(fresh, outputs.scaling, 0.0))
    add_column_sums(scratch.scores + first, block, into.n_classes, outputs.scaling, scratch.sums + 1 + first)
    # By columns, so that each part reads only its share of W.
    write_input_gradient(scratch, outputs, block.count, *share_of(problem.X.n_columns, GRAIN, part, parts))
