"""The linear model's scores, probabilities or classes, a block of rows at a time."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numba import types

from ..._rules._options import CHECKED_DEFAULT
from .. import _tuning
from ..formulas._row_routines import ROW_ROUTINE, RowShape, RowTask
from ..formulas._targets import Targets, without_text
from ..layouts._shares import Share
from ..runtime._compile import kernel
from ..runtime._pointers import BYTES, INDICES, PointerType, pointer_at
from ..runtime._threads import TEAM
from ..simd._flow import Variable, each_true_lane, either, loop, spans, when
from ..simd._tracing import Routine, share_of, traced, traced_parts
from ..simd._values import (
    Pointer,
    Value,
    across_lanes,
    any_lane,
    constant,
    integers_like,
    lane_numbers,
    lanes_of,
    maximum,
    minimum,
    select,
)
from ._matrix import MATRIX, Matrix
from ._pipeline import Pipeline, Problem, pipeline_type, scratch_of, take_block
from ._products import Model, model_type

_NO_CLASS = -1
_NO_OPTIONS = without_text(CHECKED_DEFAULT)


@kernel(
    lambda real: types.int64(
        TEAM, pipeline_type(real), BYTES, MATRIX, types.int64, model_type(real), ROW_ROUTINE, PointerType(real), INDICES
    )
)
def predict(
    team: Any,
    pipeline: Pipeline,
    memory: Any,
    X: Matrix,
    n_rows: int,
    model: Model,
    softmax: Any,
    scores: Any,
    classes: Any,
) -> int:
    """Write `classes`, or else `scores`, which become probabilities if there is a `softmax`.

    Returns the first row that has no class since a score is NaN, or `n_rows`.
    """
    no_floats, no_indices = pointer_at(0, model.W), pointer_at(0, np.int64)
    targets = Targets(no_indices, no_floats, pointer_at(0, np.uint8), no_floats, no_floats, _NO_OPTIONS)
    problem = Problem(pipeline, memory, X, targets, X, no_indices, n_rows)
    _predict(team, problem, model, softmax, scores, classes)
    return _first_without_class(classes, n_rows)


@traced(types.int64)
def _first_without_class(classes: Pointer, n_rows: Value) -> Value:
    first, width = Variable(n_rows), lanes_of(np.int64)
    for row, _, mask in spans(0, select(classes.present(), n_rows, 0), width, 1):
        for lane in each_true_lane((classes + row).load(width, mask=mask) == _NO_CLASS):
            first.value = minimum(row + lane, first.value)
    return first.value


@traced_parts
def _predict(
    problem: Problem, model: Model, softmax: Routine, scores: Pointer, classes: Pointer, part: Value, parts: Value
) -> None:
    scratch, n_classes, step = scratch_of(problem, part), model.n_classes, problem.pipeline.block_rows
    start, stop = share_of(problem.n_positions, 1, part, parts)
    for first in loop(start, stop, step):
        block = take_block(problem, scratch, model, first, minimum(first + step, stop), step, first > start)
        z = (scores + first * n_classes).unless(classes.present(), scratch.scores)
        problem.pipeline.scores(problem.X, block, model, z)
        with when(softmax.present()):
            rows, nothing = z.view(np.int8), Pointer.at(constant(0), np.int8)
            shape = RowShape(block.count, n_classes, 1)
            softmax(RowTask(shape, 1.0, rows, rows, nothing, nothing, nothing, nothing), Share.whole(0, block.count))
        for few in either(n_classes < _tuning.VECTOR_ARGMAX_CLASSES):
            for i in loop(0, select(classes.present(), block.count, 0)):
                classes[first + i] = (_argmax if few else _vector_argmax)(z + i * n_classes, n_classes)


def _argmax(scores: Pointer, n_classes: Value) -> Value:
    """The first of the largest."""
    best, top = Variable(constant(0)), Variable(scores[0])
    for k in loop(1, n_classes):
        z, so_far = scores[k], top.value
        is_better = ~(z <= so_far) & (so_far == so_far)
        best.value, top.value = select(is_better, k, best.value), select(is_better, z, so_far)
    return select(top.value == top.value, best.value, _NO_CLASS)


def _vector_argmax(scores: Pointer, n_classes: Value) -> Value:
    width, integers = lanes_of(scores.dtype), integers_like(scores.dtype)

    def registers() -> Iterator[tuple[Value, Value]]:
        for k, _, mask in spans(0, n_classes, width, 1):
            yield k, (scores + k).load(width, mask=mask, fill=-np.inf)

    largest, is_nan = Variable(constant(-np.inf, scores.dtype, width)), Variable(constant(False, np.bool_, width))
    for _, z in registers():
        largest.value, is_nan.value = maximum(z, largest.value), is_nan.value | (z != z)
    top = across_lanes(maximum, largest.value)
    first = Variable(constant(np.iinfo(integers).max, integers, width))
    for k, z in registers():
        numbers = lane_numbers(integers, width) + k.to(integers)
        first.value = select(z == top, minimum(numbers, first.value), first.value)
    return select(any_lane(is_nan.value), _NO_CLASS, across_lanes(minimum, first.value).to(np.int64))
