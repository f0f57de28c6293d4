"""A mask that broadcasts to the logits, read where it lies."""

from collections.abc import Callable

import numpy as np

from ..simd._flow import Variable, loop, loop_while, when
from ..simd._values import Pointer, Value, broadcast, constant, minimum, select


def steps_table(shape: tuple[int, ...], strides: tuple[int, ...], axis: int) -> np.ndarray:
    """For a mask broadcast to `shape`: its step between classes, then a length and a step for each other axis.

    The last axis comes first, and a length of 0 ends the table. This runs in Python and in jitted code.
    """
    table, end = np.zeros(2 * len(shape), np.int64), 1
    table[0] = strides[axis]
    for other in range(len(shape) - 1, -1, -1):
        if other != axis and shape[other] > 1:
            table[end], table[end + 1] = shape[other], strides[other]
            end += 2
    return table


class Where:
    """The flags of `count` rows from `first`, for at most `most` rows."""

    def __init__(self, flags: Pointer, table: Pointer, first: Value, count: Value, most: int) -> None:
        self._flags, self._class_step, self._count = flags, table[0], count
        self._offsets = Pointer.on_stack(np.int64, most)
        for row in loop(0, count):
            self._offsets[row] = _offset_of(first + row, table)

    def along_row(
        self, row: Value, first_class: Value, count: Value, width: int, registers: int, tail: Value | None
    ) -> Value:
        """The flags of a row's classes from `first_class` on, of which there are `count`."""
        start, step = self._flags + self._offsets[row] + first_class * self._class_step, self._class_step
        return _read(start, step, lambda lane: lane * step, count, width, registers, tail)

    def row_step(self) -> Value:
        """The step from each row's flags to the next's, or -1 if it varies."""
        step = Variable(select(self._count > 1, self._offsets[1] - self._offsets[0], 0))
        for row in loop(2, self._count):
            step.value = select(self._offsets[row] - self._offsets[row - 1] == step.value, step.value, -1)
        return step.value

    def across_rows(self, k: Value, row_step: Value, width: int, registers: int, tail: Value | None) -> Value:
        """Each row's flag for class `k`."""
        first = self._offsets[0]
        start = self._flags + first + k * self._class_step
        return _read(start, row_step, lambda lane: self._offsets[lane] - first, self._count, width, registers, tail)


def _offset_of(row: Value, table: Pointer) -> Value:
    rest, offset, entry = Variable(row), Variable(constant(0)), Variable(constant(1))
    for _ in loop_while(lambda: table[entry.value] != 0):
        length = table[entry.value]
        offset.value = offset.value + rest.value % length * table[entry.value + 1]
        rest.value, entry.value = rest.value // length, entry.value + 2
    return offset.value


def _read(
    start: Pointer,
    step: Value,
    offset: Callable[[Value], Value],
    count: Value,
    width: int,
    registers: int,
    tail: Value | None,
) -> Value:
    """Flags that are not adjacent go through a copy on the stack. Lanes outside `tail` are false."""
    gathered = Pointer.on_stack(np.int8, width * registers)
    with when(step != 1):
        gathered.store(broadcast(start[0], np.int8, width, registers))
        for lane in loop(1, select(step == 0, 0, minimum(count, width * registers))):
            gathered[lane] = start[offset(lane)]
    return start.unless(step != 1, gathered).load(width, registers, tail) != 0
