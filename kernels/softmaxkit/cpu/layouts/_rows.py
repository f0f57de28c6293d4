"""Blocks with the classes in the lanes, and the choice between those and tiles."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _tuning
from ..simd._flow import Span, Variable, back_at, either, loop, position, short_span, spans, when
from ..simd._values import (
    Pointer,
    Value,
    across_each,
    broadcast,
    constant,
    lane_numbers,
    lanes_of,
    maximum,
    minimum,
    tree,
)
from ._blocks import Arrays, Block, Cell
from ._folds import Fold, Maximum
from ._tiles import Tile


class Rows(Block):
    # On the stack, with each row padded to whole registers.
    spare: Pointer | None = None

    @classmethod
    def over(cls, arrays: Arrays, n_classes: Value, start: Any, stop: Value) -> Iterator[Block]:
        dtype = arrays.logits.dtype
        step = minimum(maximum(_tuning.BLOCK_BYTES // dtype.itemsize // n_classes, 1), lanes_of(dtype))
        spare = Pointer.on_stack(dtype, _tuning.BLOCK_BYTES // dtype.itemsize + lanes_of(dtype) ** 2)
        for first in loop(start, stop, step):
            block = cls(arrays.advanced(first * n_classes), n_classes, first, minimum(stop - first, step))
            block.spare = spare
            yield block

    def pick(self, labels: Value) -> Value:
        return self.look_up(self.arrays.logits, labels, self.n_classes)

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        partials = [Pointer.on_stack(self.dtype, self.width**2) for _ in folds]
        with when((self.count > 1) & (self.count < self.width)):
            for partial in partials:
                partial.store(constant(0, self.dtype, self.width, self.width))
        ahead = maximum(self.count * self.n_classes, _tuning.PREFETCH_BYTES // self.dtype.itemsize)
        for row, row_spans, before_rows in self._rows():
            arrays = self.arrays.advanced(row * self.n_classes)
            spare, has_room = self._spare_row(row, arrays)
            for fold in folds:
                # Four chains hide the latency of a bare maximum. Sums add their registers in a tree first.
                fold.start(self.dtype, self.width, _tuning.ROW_REGISTERS if isinstance(fold, Maximum) else 1)
            own = self._lane_reader(row, before_rows, position())
            for column, registers, mask in row_spans:
                if prefetch:
                    arrays.advanced(column + ahead).prefetch(registers * self.width)
                cell = self._cell(arrays, spare, column, registers, mask, own)
                cell.has_room = has_room
                if self.where:
                    cell.allowed = self.where.along_row(
                        row, column, self.n_classes - column, self.width, registers, mask
                    )
                yield cell
            for fold, partial in zip(folds, partials, strict=True):
                (partial + row * self.width).store(tree(fold.combine, fold.lanes().registers()))
        for fold, partial in zip(folds, partials, strict=True):
            fold.result = self._reduced(fold, partial)

    def _reduced(self, fold: Fold, partial: Pointer) -> Value:
        """From a register for each row to a lane for each."""
        result = Variable(constant(0, self.dtype, self.width))
        for one_row in either(self.count == 1):
            if one_row:
                # In the same order, so that a row's bits do not depend on where the blocks are cut.
                result.value = across_each(fold.combine, [partial.load(self.width)])[0].lane(0)
            else:
                (result.value,) = across_each(fold.combine, partial.load(self.width, self.width).registers())
        return result.value

    def _spare_row(self, row: Value, arrays: Arrays) -> tuple[Pointer | None, Value | None]:
        # In the output, loading a row would wait for the masked store that ends the row before it.
        if not (arrays.out and self.spare):
            return arrays.room, None
        fits = self.n_classes <= _tuning.BLOCK_BYTES // self.dtype.itemsize
        on_stack = self.spare + row * (self.n_classes + (self.width - 1) & -self.width)
        return (arrays.room.unless(fits, on_stack), None) if arrays.room else (on_stack, fits)

    def _rows(self) -> Iterator[tuple[Value, Iterable[Span], Any]]:
        """Each row, the spans that cover it, and the place before the loop over rows."""
        for row_spans in self._coverings():
            before_rows = position()
            for row in loop(0, self.count):
                yield row, row_spans, before_rows

    def _coverings(self) -> Iterator[Iterable[Span]]:
        # Short rows get loops with no branch inside, which would cost as much as their arithmetic.
        for short in either(self.n_classes <= self.width * _tuning.ROW_REGISTERS):
            if short:
                yield from (
                    [span] for span in short_span(constant(0), self.n_classes, self.width, _tuning.ROW_REGISTERS)
                )
            else:
                yield spans(0, self.n_classes, self.width, _tuning.ROW_REGISTERS)

    def _lane_reader(self, row: Value, before_rows: Any, before_columns: Any) -> Callable[[Value], Value]:
        def own(per_row: Value) -> Value:
            lanes = Pointer.on_stack(per_row.dtype, self.width)
            with back_at(before_rows):
                lanes.store(per_row)
            with back_at(before_columns):
                return broadcast(lanes[row], per_row.dtype, self.width)

        return own

    def _cell(
        self,
        arrays: Arrays,
        spare: Pointer | None,
        column: Value,
        registers: int,
        mask: Value | None,
        own: Callable[[Value], Value],
    ) -> Cell:
        def is_class(labels: Value) -> Value:
            return lane_numbers(labels.dtype, self.width, registers) == own(labels) - column.to(labels.dtype)

        def of_class(table: Pointer, step: Value) -> Value:
            return (table + column * step).load(self.width, registers, mask)

        return Cell(
            arrays.advanced(column), spare and spare + column, self.width, registers, mask, is_class, of_class, own
        )


def blocks(arrays: Arrays, n_rows: Value, n_classes: Value, start: Any, stop: Value) -> Iterator[Block]:
    """Rows `start` to `stop` of a row-major array, in the layout that suits its shape."""
    few_classes = (n_classes >= 2) & (n_classes <= _tuning.tile_max_classes(arrays.logits.dtype))
    for tiled in either(few_classes & (n_rows >= _tuning.TILE_MIN_ROWS)):
        yield from (Tile.over_rows if tiled else Rows.over)(arrays, n_classes, start, stop)
