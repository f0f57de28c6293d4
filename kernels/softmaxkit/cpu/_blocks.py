"""Three ways to lay a block of rows across vector lanes, behind one interface.

A formula is written once against `Block`. Whatever it computes for each row (maximum, sum, loss) is a
vector with one row in each lane. `sweep` visits the logits as `Cell`s, a few registers at a time:

    Rows      classes in the lanes, for rows of many classes
    Tile      rows in the lanes by way of a transposed copy, for few classes
    Columns   rows in the lanes as they lie in memory, for a class axis that is not the last
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from . import _transpose, _tuning
from ._flow import Span, Variable, back_at, cases, either, loop, position, short_span, spans, when
from ._folds import Fold, Maximum
from ._simd import (
    Pointer,
    Value,
    across_each,
    broadcast,
    constant,
    first_lanes,
    join,
    lane_numbers,
    lanes_of,
    maximum,
    minimum,
    select,
    tree,
)


class Arrays(NamedTuple):
    """Arrays of one shape. `out` may be `logits`; None marks one that the formula does not use."""

    logits: Pointer
    out: Pointer | None = None
    targets: Pointer | None = None

    def advanced(self, count: Any) -> Arrays:
        return Arrays(self.logits + count, self.out and self.out + count, self.targets and self.targets + count)


@dataclass
class Cell:
    """Some registers of a block's logits, and what lies at the same place in the other arrays."""

    arrays: Arrays
    # Room for values that a later sweep needs. It may be the output itself.
    spare: Pointer | None
    width: int
    registers: int
    mask: Value | None
    # Whether each lane holds the class that `own` labels name.
    is_class: Callable[[Value], Value]
    # The entries of a per-class array, whose step is 1, or 0 for a constant.
    of_class: Callable[[Pointer, Value], Value]
    # A per-row vector's values for this cell's lanes.
    own: Callable[[Value], Value]

    def logits(self) -> Value:
        return self._load(self.arrays.logits, -np.inf)

    def targets(self) -> Value:
        return self._load(self.arrays.targets, 0)

    def keep(self, values: Value) -> None:
        """Hold values for a later sweep. This may overwrite the cell's logits."""
        assert self.spare is not None
        self.spare.store(values, self.mask)

    def kept(self) -> Value:
        return self._load(self.spare, 0)

    def write(self, values: Value) -> None:
        """This may overwrite the cell's logits."""
        assert self.arrays.out is not None
        self.arrays.out.store(values, self.mask)

    def add(self, fold: Fold, values: Value) -> None:
        fold.add(values if self.mask is None else select(self.mask, values, fold.identity))

    def _load(self, array: Pointer | None, fill: float) -> Value:
        assert array is not None
        return array.load(self.width, self.registers, self.mask, fill)


class Block(ABC):
    """`count` rows of `n_classes` logits, starting at row `first`."""

    registers = 1

    def __init__(self, arrays: Arrays, n_classes: Value, first: Value, count: Value) -> None:
        self.arrays, self.n_classes, self.first, self.count = arrays, n_classes, first, count
        self.dtype = arrays.logits.dtype
        self.width = lanes_of(self.dtype)

    @abstractmethod
    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        """Visit every logit. The sweep with the most arithmetic should `prefetch` the rows to come."""

    def top(self) -> Value:
        """Each row's largest logit, NaN aside."""
        largest = Maximum()
        for cell in self.sweep(largest):
            largest.add(cell.logits())
        return largest.result

    def pick(self, labels: Value) -> Value:
        """Each row's logit at its label."""
        picked = Maximum()
        for cell in self.sweep(picked):
            picked.add(select(cell.is_class(labels), cell.logits(), -np.inf))
        return picked.result

    def is_row(self) -> Value:
        return first_lanes(self.count, self.width, self.registers)

    def read(self, per_row: Pointer) -> Value:
        """This block's entries of an array with one for each row; 0 in idle lanes."""
        result = Variable(constant(0, per_row.dtype, self.width, self.registers))
        for mask in self._row_masks():
            result.value = (per_row + self.first).load(self.width, self.registers, mask)
        return result.value

    def write(self, per_row: Pointer, values: Value) -> None:
        for mask in self._row_masks():
            (per_row + self.first).store(values, mask)

    def look_up(self, table: Pointer, indices: Value, row_step: Any = 0) -> Value:
        """table[row · row_step + index] for each row."""
        lanes = self.width * self.registers
        stored, found = Pointer.on_stack(indices.dtype, lanes), Pointer.on_stack(table.dtype, lanes)
        stored.store(indices)
        found.store(constant(0, table.dtype, self.width, self.registers))
        for row in loop(0, self.count):
            found[row] = table[row * row_step + stored[row].to(np.int64)]
        return found.load(self.width, self.registers)

    def _row_masks(self) -> Iterator[Value | None]:
        # Masked accesses are slow or emulated without AVX-512, so full blocks avoid them.
        for full in either(self.count == self.width * self.registers):
            yield None if full else self.is_row()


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
        with when(self.count < self.width):
            for partial in partials:
                partial.store(constant(0, self.dtype, self.width, self.width))
        ahead = maximum(self.count * self.n_classes, _tuning.PREFETCH_BYTES // self.dtype.itemsize)
        for row, row_spans, before_rows in self._rows():
            arrays = self.arrays.advanced(row * self.n_classes)
            spare = self._spare_row(row, arrays.out)
            for fold in folds:
                # Four chains hide the latency of a bare maximum. Sums add their registers in a tree first.
                fold.start(self.dtype, self.width, _tuning.ROW_REGISTERS if isinstance(fold, Maximum) else 1)
            own = self._lane_reader(row, before_rows, position())
            for column, registers, mask in row_spans:
                if prefetch:
                    _prefetch(arrays.advanced(column + ahead), registers * self.width)
                yield self._cell(arrays, spare, column, registers, mask, own)
            for fold, partial in zip(folds, partials, strict=True):
                (partial + row * self.width).store(tree(fold.combine, fold.lanes().registers()))
        for fold, partial in zip(folds, partials, strict=True):
            (fold.result,) = across_each(fold.combine, partial.load(self.width, self.width).registers())

    def _spare_row(self, row: Value, out: Pointer | None) -> Pointer | None:
        # In the output, loading a row would wait for the masked store that ends the row before it.
        if not (out and self.spare):
            return out
        too_long = self.n_classes > _tuning.BLOCK_BYTES // self.dtype.itemsize
        return (self.spare + row * (self.n_classes + (self.width - 1) & -self.width)).unless(too_long, out)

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


class Columns(Block):
    """Rows side by side, whose classes lie `stride` elements apart."""

    registers = _tuning.TILE_REGISTERS
    stride: Any
    mask: Value | None = None

    @classmethod
    def over(cls, arrays: Arrays, n_classes: Value, inner: Value, start: Any, stop: Value) -> Iterator[Block]:
        """Rows `start` to `stop` of an (outer, n_classes, inner) array."""
        lanes = cls.registers * lanes_of(arrays.logits.dtype)
        for outer in loop(start // inner, (stop + inner - 1) // inner):
            end = minimum(stop, (outer + 1) * inner)
            for first in loop(maximum(start, outer * inner), end, lanes):
                here = arrays.advanced(first + outer * (n_classes - 1) * inner)
                block = cls(here, n_classes, first, minimum(end - first, lanes))
                block.stride = inner
                masks = block._row_masks()
                for block.mask in masks:
                    yield block

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        for fold in folds:
            fold.start(self.dtype, self.width, self.registers)
        for k, count in self._class_groups():
            if prefetch:
                _prefetch(self._upcoming(k), count * self.registers * self.width)
            yield self._cell(k, count)
        for fold in folds:
            fold.result = fold.lanes()

    def _upcoming(self, k: Value) -> Arrays:
        return self.arrays.advanced(k * self.stride + 2 * self.registers * self.width)

    def _class_groups(self) -> Iterator[tuple[Value, int]]:
        """The first class of each cell, and its number of classes."""
        return ((k, 1) for k in loop(0, self.n_classes))

    def _cell(self, first: Value, count: int) -> Cell:
        classes = [first + i for i in range(count)]

        def of_class(table: Pointer, step: Value) -> Value:
            return join([broadcast(table[k * step], table.dtype, self.width, self.registers) for k in classes])

        arrays = self.arrays.advanced(first * self.stride)
        return Cell(
            arrays,
            arrays.out,
            self.width,
            count * self.registers,
            self.mask,
            is_class=lambda labels: join([labels == k.to(labels.dtype) for k in classes]),
            of_class=of_class,
            own=lambda per_row: join([per_row] * count),
        )


class Tile(Columns):
    """Needs between 2 and `tile_max_classes` classes."""

    source: Arrays

    @classmethod
    def over_rows(cls, arrays: Arrays, n_classes: Value, start: Any, stop: Value) -> Iterator[Block]:
        dtype = arrays.logits.dtype
        lanes = cls.registers * lanes_of(dtype)
        logits, targets, spare = (Pointer.on_stack(dtype, _tuning.tile_max_classes(dtype) * lanes) for _ in range(3))
        transposed = Arrays(logits, logits, arrays.targets and targets)
        for first in loop(start, stop, lanes):
            tile = cls(transposed, n_classes, first, minimum(stop - first, lanes))
            tile.stride, tile.source = lanes, arrays.advanced(first * n_classes)
            # The last tile goes through a padded copy, so that no access needs a mask.
            short, size = tile.count < lanes, tile.count * n_classes
            for rows, columns in ((tile.source.logits, logits), (tile.source.targets, targets)):
                if rows:
                    with when(short):
                        spare.clear(n_classes * lanes)
                        spare.copy_from(rows, size)
                    tile._transpose(rows.unless(short, spare), columns, inwards=True)
            yield tile
            if tile.source.out:
                tile._transpose(tile.source.out.unless(short, spare), logits, inwards=False)
                with when(short):
                    tile.source.out.copy_from(spare, size)

    def _class_groups(self) -> Iterator[tuple[Value, int]]:
        # Two classes lie side by side in a tile, and share one compensated addition.
        for k in loop(0, self.n_classes - 1, 2):
            yield k, 2
        with when(self.n_classes & 1 == 1):
            yield self.n_classes - 1, 1

    def _upcoming(self, k: Value) -> Arrays:
        ahead = maximum(self.n_classes * self.stride, _tuning.PREFETCH_BYTES // self.dtype.itemsize)
        return self.source.advanced(k * self.stride + ahead)

    def _transpose(self, all_rows: Pointer, all_columns: Pointer, inwards: bool) -> None:
        strip = _transpose.strip_width(self.dtype)
        for lane in loop(0, self.stride, self.width):
            rows, columns = all_rows + lane * self.n_classes, all_columns + lane
            for n_classes in cases(self.n_classes, _transpose.PACKED_WIDTHS):
                if inwards:
                    self._put(columns, _transpose.load_packed(rows, n_classes))
                else:
                    _transpose.store_packed(rows, self._get(columns, n_classes))
            with when(self.n_classes > max(_transpose.PACKED_WIDTHS)):
                for start in loop(0, self.n_classes, strip):
                    # The last strip overlaps the one before it.
                    k = minimum(start, self.n_classes - strip)
                    addresses = [rows + k + self.n_classes * row for row in range(self.width)]
                    if inwards:
                        self._put(columns + k * self.stride, _transpose.load_strip(addresses))
                    else:
                        _transpose.store_strip(addresses, self._get(columns + k * self.stride, strip))

    def _get(self, columns: Pointer, count: int) -> list[Value]:
        return [(columns + k * self.stride).load(self.width) for k in range(count)]

    def _put(self, columns: Pointer, vectors: list[Value]) -> None:
        for k, vector in enumerate(vectors):
            (columns + k * self.stride).store(vector)


def blocks(arrays: Arrays, n_rows: Value, n_classes: Value, start: Any, stop: Value) -> Iterator[Block]:
    """Rows `start` to `stop` of a row-major array, in the layout that suits its shape."""
    few_classes = (n_classes >= 2) & (n_classes <= _tuning.tile_max_classes(arrays.logits.dtype))
    for tiled in either(few_classes & (n_rows >= _tuning.TILE_MIN_ROWS)):
        yield from (Tile.over_rows if tiled else Rows.over)(arrays, n_classes, start, stop)


def _prefetch(arrays: Arrays, count: int) -> None:
    for array in arrays:
        if array:
            array.prefetch(count, level=2)
