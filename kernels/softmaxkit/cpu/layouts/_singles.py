"""Blocks of one row that fits in a register or two, and never leaves them."""

from collections.abc import Iterator
from contextlib import nullcontext
from typing import Any

import numpy as np

from .. import _tuning
from ..simd._flow import Span, Variable, loop, short_span, when
from ..simd._values import Pointer, Value, broadcast, constant, lane_numbers, lanes_of, select, shuffle
from ._blocks import Arrays, Block, Cell
from ._folds import Fold


class _HeldCell(Cell):
    held: list[Value]

    def keep(self, values: Value) -> None:
        self.held.append(values)

    def kept(self, compute: Any) -> Value:
        return self.held[-1]


class Single(Block):
    """Each of the row's results is in every lane that holds a class."""

    held: list[Value]
    span: Span

    @classmethod
    def over(cls, arrays: Arrays, n_classes: Value, start: Any, stop: Value) -> Iterator[Block]:
        dtype = arrays.logits.dtype
        width, most = lanes_of(dtype), _tuning.single_max_classes(dtype)
        for span in short_span(constant(0), n_classes, width, most // width):
            for row in loop(start, stop):
                block = cls(arrays.advanced(row * n_classes), n_classes, row, constant(1))
                block.held, block.span = [], span
                yield block

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        width, (_, registers, mask) = self.width, self.span
        for fold in folds:
            fold.start(self.dtype, width, 1)
        cell = _HeldCell(
            self.arrays,
            None,
            width,
            registers,
            mask,
            is_class=lambda labels: lane_numbers(labels.dtype, width, registers) == labels,
            of_class=lambda table, step: table.load(width, registers, mask),
            own=lambda per_row: per_row,
        )
        cell.held = self.held
        yield cell
        results = [Variable(fold.lanes()) for fold in folds]
        # Neighbours first, as `Rows` combines them, so that a row's bits do not depend on its layout.
        for distance in (1 << bit for bit in range(width.bit_length() - 1)):
            with when(self.n_classes > distance) if distance >= 4 and registers == 1 and folds else nullcontext():
                for fold, result in zip(folds, results, strict=True):
                    result.value = fold.combine(
                        result.value, shuffle([i ^ distance for i in range(width)], result.value)
                    )
        for fold, result in zip(folds, results, strict=True):
            fold.result = result.value

    def is_row(self) -> Value:
        return constant(True, np.bool_, self.width)

    def each_once(self, per_row: Value) -> Value:
        return select(super().is_row(), per_row, 0)

    def pick(self, labels: Value) -> Value:
        return self.look_up(self.arrays.logits, labels)

    def read(self, per_row: Pointer) -> Value:
        return broadcast(per_row[self.first], per_row.dtype, self.width)

    def write(self, per_row: Pointer, values: Value) -> None:
        (per_row + self.first).store(shuffle([0], values))

    def look_up(self, table: Pointer, indices: Value, row_step: Any = 0) -> Value:
        return broadcast(table[indices.lane(0).to("i8")], table.dtype, self.width)
