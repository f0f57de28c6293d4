"""Share a few long rows among threads, each taking a segment of every row.

A formula's sweeps depend on each other through whole-row results. So the formula takes a turn for each sweep:
a turn carries out that sweep alone, and reads the earlier ones' results from what all the segments left.
No thread ever waits for another, so the parts may just as well run in turn.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numba import types

from .. import _tuning
from .._instruction_set import CACHE_LINE, VECTOR_BYTES
from ..runtime._compile import Kernel, jit
from ..runtime._pointers import DOUBLES
from ..runtime._threads import TEAM, parts_for, run, run_parts
from ..simd._flow import Span, Variable, loop, spans, when
from ..simd._values import Pointer, Value, constant, lanes_of, minimum, select, traced
from ._blocks import Arrays, Block, Cell
from ._folds import Fold
from ._rows import Rows

# The blocks of some arrays, given their numbers of rows and classes.
Layout = Callable[[Arrays, Value, Value], Iterator[Block]]

# Room for the whole-row results of any formula.
_SLOTS = 8


class _Turn(NamedTuple):
    sweep: Any
    results: Any
    part: Any
    parts: Any


class _Segments(Rows):
    def __init__(self, arrays: Arrays, n_rows: Value, n_classes: Value, turn: _Turn) -> None:
        super().__init__(arrays, n_classes, constant(0), n_rows)
        self._turn, self._sweeps, self._free_slots = turn, 0, list(range(_SLOTS))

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

    def _coverings(self) -> Iterator[Iterable[Span]]:
        length = (self.n_classes // self._turn.parts | CACHE_LINE - 1) + 1
        start, stop = (minimum(length * (self._turn.part + i), self.n_classes) for i in (0, 1))
        yield spans(start, stop, self.width, _tuning.ROW_REGISTERS)

    def _place(self, slot: int, part: Value) -> Pointer:
        return Pointer.at(self._turn.results.number() + (part * _SLOTS + slot) * VECTOR_BYTES, self.dtype)


def long_rows_kernel(body: Callable[..., Value], args_type: Any, sweeps: int, variant: str) -> Kernel:
    """For `run_long_rows`, which returns `body(layout, *args)`, for no more rows than a register has lanes."""

    @traced(types.float64)
    def apply(args: list[Any], turn: _Turn) -> Value:
        return body(lambda arrays, n_rows, n_classes: iter([_Segments(arrays, n_rows, n_classes, turn)]), *args)

    def segment(args: Any, sweep: int, results: Any, part: int, parts: int) -> float:
        return apply(args, _Turn(sweep, results, part, parts))

    task = jit(segment, variant)

    def long_rows(team: Any, args: Any, results: Any) -> float:
        for sweep in range(sweeps):
            run_parts(team, task, (args, sweep, results))
        # One more turn, with no sweep left, finishes each row's own results.
        return task(args, np.int64(sweeps), results, np.int64(0), team[1])

    return Kernel(long_rows, types.float64(TEAM, args_type, DOUBLES), variant)


def run_long_rows(kernel: Kernel, parts: int, args: tuple[Any, ...]) -> float:
    return run(kernel.entry, parts, args, np.zeros(parts * _SLOTS * VECTOR_BYTES, np.uint8))


def parts_for_long_rows(cycles: float, n_rows: int, dtype: np.dtype) -> int:
    """How many segments to cut the rows into, or 0 if whole rows share out evenly enough."""
    if n_rows > lanes_of(dtype):
        return 0
    # Each of up to three sweeps is a launch.
    parts = parts_for(cycles / 3, at_most=1 << 30)
    return parts if n_rows % parts and n_rows < 4 * parts else 0
