"""Turn a row operation's formula into a kernel for each dtype and layout."""

import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from ..._operations import ROW_OPERATIONS, RowOperation
from ..layouts._blocks import Arrays, Block, Cell
from ..layouts._folds import Fold
from ..layouts._shares import Body, blocks, launch_type, routine, routine_type, run_routine
from ..runtime._compile import Kernel, kernel
from ..runtime._pointers import BYTES, record_type
from ..simd._half import floats_at
from ..simd._values import Pointer, Value, constant, discarding
from ._logits import Logits, Temperature

# It writes the cells of a result for each class, and returns a result for each row. A second input is their `targets`.
Formula = Callable[[Logits], Value | None]

_FORMULAS: dict[RowOperation, Formula] = {}


def formula_of(operation: RowOperation) -> Callable[[Formula], Formula]:
    """The formula is traced once at import, since one that did not fit its record would write through null."""

    def declare(formula: Formula) -> Formula:
        if ROW_OPERATIONS.get(operation.name) != operation or operation in _FORMULAS:
            raise TypeError(f"{operation} is not declared, or has a formula already")
        with discarding():
            block = _Trial()
            per_row = formula(Logits(block)) is not None
        does = block.reads_second, block.writes, per_row
        if does != (len(operation.inputs) == 2, operation.per_class, operation.per_row):
            found = ", ".join(f"{name}={flag}" for name, flag in zip(_TRAITS, does, strict=True))
            raise TypeError(f"{formula.__name__} does not fit {operation}: it has {found}")
        return _FORMULAS.setdefault(operation, formula)

    return declare


_TRAITS = "second_input", "per_class", "per_row"


class _Trial(Block):
    """One cell, which notes what a formula does with it."""

    reads_second = writes = False

    def __init__(self) -> None:
        nowhere = Pointer.at(constant(0), np.float64)
        super().__init__(Arrays(nowhere, nowhere, nowhere), constant(1), constant(0), constant(1))

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        for fold in folds:
            fold.start(self.dtype, self.width, 1)
        yield _TrialCell(self)
        for fold in folds:
            fold.result = fold.lanes()


class _TrialCell(Cell):
    def __init__(self, block: _Trial) -> None:
        super().__init__(block.arrays, block.arrays.out, block.width, 1, None, _absent, _absent, lambda each: each)
        self._block = block

    def targets(self, fill: float = 0) -> Value:
        self._block.reads_second = True
        return super().targets(fill)

    def write(self, values: Value) -> None:
        self._block.writes = True


def _absent(*arguments: Any) -> Value:
    raise TypeError("a row operation has no labels and no table of classes")


def formula_for(operation: RowOperation) -> Formula:
    if operation not in _FORMULAS:
        raise TypeError(f"{operation} has no formula for the CPU")
    return _FORMULAS[operation]


class RowShape(NamedTuple):
    """For arrays of shape (n_rows / inner, n_classes, inner)."""

    n_rows: int
    n_classes: int
    inner: int


class RowTask(NamedTuple):
    """Arrays of one dtype, but for the mask, which `steps` describes. Those not in use are null."""

    shape: Any
    temperature: Any
    x: Any
    out: Any
    upstream: Any
    per_row: Any
    where: Any
    steps: Any

    def shifted(self, runs: Any, count: Value) -> "RowTask":
        return self._replace(x=self.x + runs.gap * count, upstream=self.upstream + runs.second_gap * count)


_TASK = types.NamedTuple([record_type(RowShape), types.float64, *[BYTES] * 6], RowTask)
ROW_ROUTINE = routine_type(_TASK)


@functools.cache
def row_routine(operation: RowOperation, stored: str, layout: str, tempered: bool, masked: bool, /) -> Kernel:
    """For arrays of the dtype named `stored`, in a layout of `blocks`."""
    body = row_body(operation, stored, layout, tempered, masked)
    return routine(body, _TASK, f"{operation.name}_{stored}_{layout}_{tempered}_{masked}")


def row_body(operation: RowOperation, stored: str, layout: str, tempered: bool, masked: bool) -> Body:
    formula = formula_for(operation)

    def body(task: RowTask, own: Any) -> Value:
        x, out, upstream, per_row = (floats_at(at, stored) for at in (task.x, task.out, task.upstream, task.per_row))
        arrays = Arrays(x, out if operation.per_class else None, upstream if len(operation.inputs) > 1 else None)
        temperature = Temperature.of(task.temperature.to(x.dtype)) if tempered else None
        for block in blocks(layout, arrays, task.shape.n_rows, task.shape.n_classes, own, task.shape.inner):
            if masked:
                block.restrict(task.where, task.steps.view(np.int64))
            if (result := formula(Logits(block, temperature))) is not None:
                block.write(per_row, result)
        return constant(0, np.float64)

    return body


@kernel(lambda: types.void(launch_type(ROW_ROUTINE, _TASK[0]), *_TASK[1:]))
def along_rows(
    launch: Any, temperature: float, x: Any, out: Any, second: Any, per_row: Any, where: Any, steps: Any
) -> None:
    task = RowTask(launch.shape, temperature, x, out, second, per_row, where, steps)
    run_routine(launch.team, launch.rows, task, launch.shape.n_rows, launch.segmented != 0, launch.runs)
