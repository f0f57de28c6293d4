"""Divide rows among threads: whole rows if there are enough, or else a segment of every row for each.

A routine is a kernel `(task, share)` that returns a sum over its rows. It is compiled once, and the driver
calls it by address. A formula's sweeps depend on each other through whole-row results, so on segments it takes
a turn for each sweep: a turn carries out that sweep alone, and reads the earlier ones' results from what all
the segments left. No thread ever waits for another, so the parts may just as well run in turn.
"""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .. import _tuning
from .._instruction_set import CACHE_LINE, VECTOR_BYTES
from ..runtime._compile import Kernel, inlined
from ..runtime._pointers import DOUBLES, PackedType, RoutineType, record_type
from ..runtime._threads import TEAM, parts_for
from ..simd._elementary import CompensatedSum
from ..simd._flow import Variable, loop, loop_while, when
from ..simd._tracing import Routine, in_parts, share_of, traced
from ..simd._values import Pointer, Value, constant, lanes_of, minimum, select
from ._blocks import Arrays, Block, Cell
from ._folds import Fold
from ._rows import Covering, Rows
from ._singles import Single
from ._tiles import Columns, Tile

LAYOUTS = ("rows", "tiles", "singles")
# Parts start at a multiple of every tile's height, unless that would unbalance them.
GRAIN = 32
# Room for the whole-row results of any formula.
_SLOTS = 8


class Share(NamedTuple):
    """Rows `start` to `stop`. On segments, the turn's `sweep`, and the address of all the parts' `results`."""

    start: Any
    stop: Any
    sweep: Any
    results: Any
    part: Any
    parts: Any

    @classmethod
    def whole(cls, start: Any, stop: Any) -> "Share":
        return cls(start, stop, 0, 0, 0, 1)


class Runs(NamedTuple):
    """The inputs' rows lie in runs of `length` adjacent ones. Each input has a gap of so many bytes after a run."""

    length: int
    gap: int
    second_gap: int


class Launch(NamedTuple):
    """All that a driver is given but the arrays and the options. `rows` is a routine, which may work on segments."""

    team: Any
    rows: Any
    segmented: Any
    shape: Any
    runs: Any


def launch_type(rows: RoutineType, shape: Any) -> PackedType:
    return PackedType(
        record_type(Launch, team=TEAM, rows=rows, segmented=types.int64, shape=shape, runs=record_type(Runs))
    )


# A routine as traced code.
Body = Callable[[Any, Any], Value]


def routine_type(task_type: Any) -> RoutineType:
    return RoutineType(types.float64(task_type, types.NamedUniTuple(types.int64, len(Share._fields), Share)))


def routine(body: Body, task_type: Any, variant: str) -> Kernel:
    apply = traced(types.float64)(body)

    def rows(task: Any, own: Share) -> float:
        return apply(task, own)

    return Kernel(rows, routine_type(task_type).signature, variant, no_cpython_wrapper=True)


def on_one_row(body: Body) -> Any:
    """The body as a function of its task, for jitted code, in which it takes the place of a call."""

    def apply(task: Any) -> None:
        body(task, Share.whole(0, constant(1)))

    return traced()(apply)


@inlined
def whole_rows(start: int, stop: int) -> Share:
    return Share(start, stop, 0, 0, 0, 1)


def layout_of(n_rows: int, n_classes: int, dtype: np.dtype) -> str:
    return LAYOUTS[layout_number(n_rows, n_classes, _tuning.tile_max_classes(dtype), _tuning.single_max_classes(dtype))]


def layout_number(n_rows: int, n_classes: int, tile_classes: int, single_classes: int) -> int:
    """Which of the `LAYOUTS` suits that shape. This runs in Python and in jitted code."""
    if n_rows < _tuning.TILE_MIN_ROWS:
        return 2 if n_classes <= single_classes else 0
    return 1 if 2 <= n_classes <= tile_classes else 0


def blocks(layout: str, arrays: Arrays, n_rows: Value, n_classes: Value, own: Any, inner: Any) -> Iterable[Block]:
    """A share of the rows, in one of the `LAYOUTS`, as "streamed" rows, as "segments" or as "columns".

    Each is a kernel of its own. Only the last has `inner` rows side by side, for each class in turn.
    """
    if layout == "columns":
        return Columns.over(arrays, n_classes, inner, own.start, own.stop)
    if layout == "segments":
        return Segments.of(arrays, n_rows, n_classes, own)
    if layout == "singles":
        return Single.over(arrays, n_classes, own.start, own.stop)
    if layout == "tiles":
        return Tile.over_rows(arrays, n_classes, own.start, own.stop)
    return Rows.over(arrays, n_classes, own.start, own.stop, n_rows // own.parts, streamed=layout == "streamed")


def division(cycles: float, n_rows: int, dtype: np.dtype) -> tuple[int, bool]:
    """Into how many parts to divide work of that many cycles, and whether those are segments."""
    if n_rows <= lanes_of(dtype):
        # Each of up to three sweeps is a launch.
        parts = parts_for(cycles / 3, at_most=1 << 30)
        if n_rows % parts and n_rows < 4 * parts:
            return parts, True
    return parts_for(cycles, n_rows), False


def sum_over_rows(team: Any, rows: Routine, task: Any, n_rows: Value, segmented: Value, runs: Any = None) -> Value:
    """The routine's sum over all the rows. With `runs`, the task must know how to have its inputs `shifted`."""
    parts, total = team[1], Variable(constant(0, np.float64))
    with when(parts == 1):
        total.value = _over_runs(rows, task, Share.whole(constant(0), n_rows), runs)
    with when(parts > 1):
        room = select(segmented, 1 + _SLOTS * VECTOR_BYTES // 8, constant(1))
        sums, sweep = Pointer.on_stack_here(np.float64, parts * room + 1), Variable(constant(0))
        results = (sums + parts + 1).number()
        _sweeps_of(results)[0] = 1
        for _ in loop_while(lambda: sweep.value < _sweeps_of(results)[0]):
            shared = (rows.kind, rows), (rows.kind.signature.args[0], task), (DOUBLES, sums)
            numbers = (
                (types.int64, n_rows),
                (types.int64, sweep.value),
                (record_type(Runs) if runs else types.none, runs),
            )
            in_parts(team, _run_share, *shared, *numbers)
            sweep.value = sweep.value + 1
        with when(segmented):
            # One more turn, with no sweep left, finishes each row's own results.
            sums[0] = rows(task, Share(0, n_rows, sweep.value, results, 0, parts))
        for part in loop(0, select(segmented, 1, parts)):
            total.value = total.value + sums[part]
    return total.value


def _sweeps_of(results: Value) -> Pointer:
    """Where a routine on segments tells the driver how many sweeps its formula has."""
    return Pointer.at(results - 8, np.int64)


run_routine = traced(types.float64)(sum_over_rows)


def _run_share(rows: Routine, task: Any, sums: Pointer, n_rows: Value, sweep: Value, runs: Any, *place: Value) -> None:
    part, parts = place
    start, stop = share_of(n_rows, select(n_rows >= 8 * GRAIN * parts, GRAIN, constant(1)), part, parts)
    sums[part] = _over_runs(rows, task, Share(start, stop, sweep, (sums + parts + 1).number(), part, parts), runs)


def _over_runs(rows: Routine, task: Any, own: Share, runs: Any) -> Value:
    """A routine counts rows as if there were no gaps, so for each run the inputs move by the gaps before it."""
    if runs is None:
        return rows(task, own)
    total = CompensatedSum(np.dtype(np.float64), 0, may_be_infinite=True)
    run, start = Variable(own.start // runs.length), Variable(own.start)
    # A segment's share may name no row, and must still have its turn.
    is_first = Variable(constant(True, np.bool_))
    for _ in loop_while(lambda: is_first.value | (start.value < own.stop)):
        stop, moved = minimum((run.value + 1) * runs.length, own.stop), task.shifted(runs, run.value)
        total.add(rows(moved, own._replace(start=start.value, stop=stop)))
        run.value, start.value, is_first.value = run.value + 1, stop, False
    return total.value


class Segments(Rows):
    """A part of each row, for no more rows than a register has lanes."""

    def __init__(self, arrays: Arrays, n_rows: Value, n_classes: Value, turn: Any) -> None:
        super().__init__(arrays, n_classes, constant(0), n_rows)
        self._turn, self._sweeps, self._free_slots = turn, 0, list(range(_SLOTS))

    @classmethod
    def of(cls, arrays: Arrays, n_rows: Value, n_classes: Value, turn: Any) -> Iterator[Block]:
        yield (block := cls(arrays, n_rows, n_classes, turn))
        with when(turn.part == 0):
            _sweeps_of(turn.results)[0] = block._sweeps

    def pick(self, labels: Value) -> Value:
        # Later sweeps may overwrite the logits.
        kept = self._place(self._free_slots.pop(), self._turn.part)
        with when(self._turn.sweep == 0):
            kept.store(super().pick(labels))
        return kept.load(self.width)

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        slots = [self._free_slots.pop() for _ in folds]
        with when(self._turn.sweep == self._sweeps):
            yield from super().sweep(*folds)
            for fold, slot in zip(folds, slots, strict=True):
                self._place(slot, self._turn.part).store(fold.result)
        for fold, slot in zip(folds, slots, strict=True):
            whole = Variable(constant(fold.identity, np.float64, self.width))
            for part in loop(0, select(self._turn.sweep > self._sweeps, self._turn.parts, 0)):
                whole.value = fold.combine(self._place(slot, part).load(self.width).to(np.float64), whole.value)
            fold.result = whole.value.to(self.dtype)
        self._sweeps += 1

    def _coverings(self) -> Iterator[Covering]:
        length = (self.n_classes // self._turn.parts | CACHE_LINE - 1) + 1
        start, stop = (minimum(length * (self._turn.part + i), self.n_classes) for i in (0, 1))
        yield functools.partial(self._cover, start, stop)

    def _place(self, slot: int, part: Value) -> Pointer:
        return Pointer.at(self._turn.results + (part * _SLOTS + slot) * VECTOR_BYTES, self.dtype)
