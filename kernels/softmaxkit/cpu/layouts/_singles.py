"""Blocks of one row that fits in a register, and never leaves it."""

from collections.abc import Iterator
from typing import Any

from ..simd._flow import loop
from ..simd._values import Pointer, Value, broadcast, constant, first_lanes, lane_numbers, shuffle
from ._blocks import Arrays, Block, Cell
from ._folds import Fold


class _HeldCell(Cell):
    held: list[Value]

    def keep(self, values: Value) -> None:
        self.held.append(values)

    def kept(self, compute: Any) -> Value:
        return self.held[-1]


class Single(Block):
    """Each of the row's results is in lane 0."""

    held: list[Value]

    @classmethod
    def over(cls, arrays: Arrays, n_classes: Value, start: Any, stop: Value) -> Iterator[Block]:
        for row in loop(start, stop):
            block = cls(arrays.advanced(row * n_classes), n_classes, row, constant(1))
            block.held = []
            yield block

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        width, mask = self.width, first_lanes(self.n_classes, self.width)
        for fold in folds:
            fold.start(self.dtype, width, 1)

        def own(per_row: Value) -> Value:
            return shuffle([0] * width, per_row)

        cell = _HeldCell(
            self.arrays,
            None,
            width,
            1,
            mask,
            is_class=lambda labels: lane_numbers(labels.dtype, width) == own(labels),
            of_class=lambda table, step: table.load(width, mask=mask),
            own=own,
        )
        cell.held = self.held
        yield cell
        for fold in folds:
            # Neighbours first, as `Rows` combines them, so that a row's bits do not depend on its layout.
            fold.result = fold.lanes()
            for bit in range(width.bit_length() - 1):
                fold.result = fold.combine(fold.result, shuffle([i ^ 1 << bit for i in range(width)], fold.result))

    def pick(self, labels: Value) -> Value:
        return self.look_up(self.arrays.logits, labels)

    def read(self, per_row: Pointer) -> Value:
        return broadcast(per_row[self.first], per_row.dtype, self.width)

    def write(self, per_row: Pointer, values: Value) -> None:
        (per_row + self.first).store(shuffle([0], values))

    def look_up(self, table: Pointer, indices: Value, row_step: Any = 0) -> Value:
        return broadcast(table[indices.lane(0).to("i8")], table.dtype, self.width)
