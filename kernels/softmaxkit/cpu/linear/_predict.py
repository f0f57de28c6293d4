"""The linear model's scores, probabilities or classes, a block of rows at a time."""

from typing import Any

import numpy as np
from numba import types

from ..._calls import LossOptions
from ..formulas._softmax import ROW_ROUTINE, RowPlan, RowTask
from ..formulas._targets import Targets
from ..layouts._shares import whole_rows
from ..runtime._compile import inlined, jit, kernel
from ..runtime._pointers import BYTES, INDICES, PointerType, call, pointer_at, present
from ..runtime._threads import TEAM, run_parts
from ..simd._tracing import share
from ._matrix import MATRIX, Matrix
from ._pipeline import Plan, Problem, plan_type, scratch_of, take_block
from ._products import Model, model_type

_NO_OPTIONS = LossOptions()


@kernel(
    lambda real: types.void(
        TEAM, plan_type(real), BYTES, MATRIX, types.int64, model_type(real), ROW_ROUTINE, PointerType(real), INDICES
    )
)
def predict(
    team: Any, plan: Plan, memory: Any, X: Matrix, n_rows: int, model: Model, softmax: Any, scores: Any, classes: Any
) -> None:
    """Write `classes`, or else `scores`, which become probabilities if there is a `softmax`."""
    no_floats, no_indices = pointer_at(0, model.W), pointer_at(0, np.int64)
    targets = Targets(no_indices, no_floats, pointer_at(0, np.uint8), no_floats, no_floats, _NO_OPTIONS)
    problem = Problem(plan, memory, X, targets, X, no_indices, n_rows)
    run_parts(team, _predict_part, (problem, model, softmax, scores, classes))


@jit
def _predict_part(
    problem: Problem, model: Model, softmax: Any, scores: Any, classes: Any, part: int, parts: int
) -> None:
    scratch, n_classes, step = scratch_of(problem, model, part), model.n_classes, problem.plan.block_rows
    start, stop = share(problem.n_positions, 1, part, parts)
    for first in range(start, stop, step):
        block = take_block(problem, scratch, model, first, min(first + step, stop), step, first > start)
        z = scratch.scores if present(classes) else scores + first * n_classes
        call(problem.plan.scores, (problem.X, block, model, z))
        if present(softmax):
            rows, nothing = pointer_at(z, np.uint8), pointer_at(0, np.uint8)
            plan = RowPlan(block.count, n_classes, 1, 1.0, pointer_at(0, np.int64))
            call(softmax, (RowTask(rows, nothing, rows, nothing, nothing, plan), whole_rows(0, block.count)))
        if present(classes):
            for i in range(block.count):
                classes[first + i] = _argmax(z + i * n_classes, n_classes)


@inlined
def _argmax(scores: Any, n_classes: int) -> int:
    """The first of the largest, or the first NaN, as in NumPy."""
    best, top = 0, scores[0]
    for k in range(n_classes):
        if np.isnan(scores[k]):
            return k
        best, top = (k, scores[k]) if scores[k] > top else (best, top)
    return best
