"""Blocks with the classes in the lanes."""

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from .. import _tuning
from .._instruction_set import PAGE_BYTES, VECTOR_BYTES
from ..simd._flow import Span, Variable, back_at, either, loop, position, short_span, spans, when
from ..simd._values import (
    Pointer,
    Value,
    across_each,
    broadcast,
    constant,
    integers_like,
    lane_numbers,
    lanes_of,
    maximum,
    minimum,
    select,
    tree,
)
from ._blocks import Arrays, Block, Cell
from ._folds import Fold, Maximum
from ._outbox import Outbox

# From whether a row is unusual to the spans that cover it, each with whether only usual rows reach it.
Covering = Callable[[Value | None], Iterable[tuple[Span, bool]]]


class Rows(Block):
    # On the stack, with each row padded to whole registers.
    spare: Pointer | None = None
    outbox: Outbox | None = None
    # The next block's maxima, which this block's heaviest sweep finds while it waits for its own arithmetic.
    next_top: Variable | None = None
    stop: Value
    is_first: Value
    prefetches: Value
    _looks_ahead = False

    @classmethod
    def over(
        cls, arrays: Arrays, n_classes: Value, start: Any, stop: Value, in_all: Value, streamed: bool
    ) -> Iterator[Block]:
        """Rows `start` to `stop`, of the `in_all` that this thread will take."""
        dtype = arrays.logits.dtype
        size = (_tuning.PAIRED_BLOCK_BYTES if arrays.targets else _tuning.PROCESSOR.block_bytes) // dtype.itemsize
        step = minimum(maximum(size // n_classes, 1), lanes_of(dtype))
        spare = Pointer.on_stack(dtype, _tuning.KEPT_ROW_BYTES // dtype.itemsize + lanes_of(dtype) ** 2)
        outbox = Outbox(arrays.out + start * n_classes) if streamed and arrays.out else None
        prefetches = in_all * n_classes > _tuning.PREFETCHED_BYTES // dtype.itemsize
        if _tuning.PROCESSOR.prefetches_near:
            prefetches |= n_classes <= size
        next_top = Variable(constant(0, dtype, lanes_of(dtype)))
        for first in loop(start, stop, step):
            block = cls(arrays.advanced(first * n_classes), n_classes, first, minimum(stop - first, step))
            block.spare, block.outbox, block.next_top = spare, outbox, next_top
            block.stop, block.is_first, block.prefetches = stop, first == start, prefetches
            yield block
        if outbox:
            outbox.close()

    def top(self) -> Value:
        if not self.next_top:
            return super().top()
        self._looks_ahead = True
        with when(self.is_first):
            self.next_top.value = super().top()
        return self.next_top.value

    def pick(self, labels: Value) -> Value:
        return self.look_up(self.arrays.logits, labels, self.n_classes)

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        upcoming = [Maximum(chains=1)] if prefetch and self._looks_ahead else []
        folds += tuple(upcoming)
        partials = [Pointer.on_stack(self.dtype, self.width**2) for _ in folds]
        with when((self.count > 1) & (self.count < self.width)):
            for partial in partials:
                partial.store(constant(0, self.dtype, self.width, self.width))
        size = self.count * self.n_classes
        flags = None if self.unusual is None else self.unusual.to(integers_like(self.dtype))
        for row, covering, before_rows in self._rows():
            arrays = self.arrays.advanced(row * self.n_classes)
            spare, has_room = self._spare_row(row, arrays)
            for fold in folds:
                fold.start(self.dtype, self.width, fold.chains)
            if upcoming:
                next_row = arrays.logits + select(self.first + self.count + row < self.stop, size, 0)
            own = self._lane_reader(row, before_rows, position())
            unusual = None if flags is None else own(flags).lane(0) != 0
            for (column, registers, mask), usual in covering(unusual):
                for fold in upcoming:
                    fold.add((next_row + column).load(self.width, registers, mask, -np.inf))
                if prefetch:
                    self._prefetch(arrays.advanced(column), size, registers * self.width, bool(upcoming))
                elif self.outbox and not folds:
                    self._keep_memory_busy(self.outbox, arrays.logits + column, registers * self.width)
                cell = self._cell(arrays, spare, column, registers, mask, own)
                cell.has_room, cell.usual = has_room, usual
                if self.outbox:
                    cell.put = functools.partial(self.outbox.put, count=self.n_classes - column)
                if self.where:
                    cell.allowed = self.where.along_row(
                        row, column, self.n_classes - column, self.width, registers, mask
                    )
                yield cell
            for fold, partial in zip(folds, partials, strict=True):
                (partial + row * self.width).store(tree(fold.combine, fold.lanes().registers()))
        for fold, partial in zip(folds, partials, strict=True):
            fold.result = self._reduced(fold, partial)
        if upcoming and self.next_top:
            self.next_top.value = upcoming[0].result
        if prefetch and self.outbox:
            self.outbox.flush()

    def _prefetch(self, here: Arrays, size: Value, count: int, next_is_read: bool) -> None:
        far, near = (reach // self.dtype.itemsize for reach in (_tuning.PREFETCH_BYTES, _tuning.NEAR_PREFETCH_BYTES))
        is_near = _tuning.PROCESSOR.prefetches_near and not self.outbox
        if self.outbox:
            self.outbox.send_some(count)
        with when(self.prefetches):
            if is_near and next_is_read:
                (here.logits + size + near).prefetch(count)
            else:
                unread = here.logits + (size + far if next_is_read else maximum(size, far))
                (_across_pages(unread) if self.outbox else unread).prefetch(count, level=2)
            if here.targets:
                (here.targets + maximum(size, far)).prefetch(count, level=2)
            if here.out and not self.outbox:
                # The sweep that writes has too little arithmetic to hide a miss.
                (here.out + (near if is_near else far)).prefetch(count, level=1 if is_near else 2)

    def _keep_memory_busy(self, outbox: Outbox, logits: Pointer, count: int) -> None:
        """A long row's results cannot wait for the next heavy sweep. The row after it has been read already."""
        with when(self.n_classes > _tuning.KEPT_ROW_BYTES // self.dtype.itemsize):
            outbox.send_some(count, _tuning.OUTBOX_LAG)
            if _tuning.PROCESSOR.reads_while_writing:
                (logits + 2 * self.n_classes).prefetch(count, level=2)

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
        room = None if self.outbox else arrays.room
        fits = self.n_classes * self.dtype.itemsize <= (
            _tuning.PROCESSOR.block_bytes if room else _tuning.KEPT_ROW_BYTES
        )
        on_stack = self.spare + row * (self.n_classes + (self.width - 1) & -self.width)
        return (room.unless(fits, on_stack), None) if room else (on_stack, fits)

    def _rows(self) -> Iterator[tuple[Value, Covering, Any]]:
        """Each row, how to cover it, and the place before the loop over rows."""
        for covering in self._coverings():
            before_rows = position()
            for row in loop(0, self.count):
                yield row, covering, before_rows

    def _coverings(self) -> Iterator[Covering]:
        # Short rows get loops with no branch inside, which would cost as much as their arithmetic.
        for short in either(self.n_classes <= self.width * _tuning.ROW_REGISTERS):
            if short:
                for span in short_span(constant(0), self.n_classes, self.width, _tuning.ROW_REGISTERS):
                    yield lambda unusual, span=span: [(span, False)]  # type: ignore[misc]
            else:
                yield functools.partial(self._cover, 0, self.n_classes)

    def _cover(self, start: Any, stop: Value, unusual: Value | None) -> Iterator[tuple[Span, bool]]:
        """An unusual row takes a register at a time, so that its code is short."""
        if unusual is not None:
            whole = select(unusual, stop - start & -self.width, 0)
            for column in loop(start, start + whole, self.width):
                yield Span(column, 1, None), False
            start = start + whole
        for span in spans(start, stop, self.width, _tuning.ROW_REGISTERS):
            yield span, span.mask is None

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


def _across_pages(place: Pointer) -> Pointer:
    """As `place` goes through a group of pages in order, this takes a piece of each page of the next group in turn."""
    pages, piece = _tuning.PROCESSOR.prefetched_pages, _tuning.ROW_REGISTERS * VECTOR_BYTES
    if pages == 1:
        return place
    address, group = place.number(), pages * PAGE_BYTES
    page, within = address & (pages - 1) * piece, address & group - pages * piece
    return Pointer.at((address & -group) + group + page * (PAGE_BYTES // piece) + within // pages, place.dtype)
