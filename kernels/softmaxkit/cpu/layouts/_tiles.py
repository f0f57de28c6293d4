"""Blocks with a row in each lane, which need no horizontal sums."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from .. import _tuning
from .._instruction_set import PAGE_BYTES
from ..simd import _transpose
from ..simd._elements import copy_floats
from ..simd._flow import cases, loop, when
from ..simd._half import HalfPointer
from ..simd._values import Pointer, Value, broadcast, constant, join, lanes_of, maximum, minimum, select
from ._blocks import Arrays, Block, Cell
from ._folds import Fold


class _Strips:
    """Where a block's classes would push each other out of the caches, a strip of blocks is worked on in a copy."""

    def __init__(self, arrays: Arrays, n_classes: Value, inner: Value) -> None:
        self._n_classes, self._inner, dtype = n_classes, inner, arrays.logits.dtype
        lanes = _tuning.TILE_REGISTERS * lanes_of(dtype)
        # A copy would have another dtype than 16-bit arrays, and so need a second formula.
        room = 0 if isinstance(arrays.logits, HalfPointer) else _tuning.STRIP_BYTES // dtype.itemsize
        room //= 2 if arrays.targets else 1
        logits, targets = (Pointer.on_stack(dtype, room) if room and each else None for each in arrays[::2])
        self._copies = logits, arrays.out and logits, targets
        # An odd number of blocks spreads the copy's classes over the sets.
        width = (minimum(room // (n_classes * lanes), _tuning.STRIP_BLOCKS) - 1 | 1) * lanes
        self.copied = (width > 0) & (n_classes > _tuning.CACHE_WAYS) & (inner * dtype.itemsize % PAGE_BYTES == 0)
        self.stride = select(self.copied, width, inner)

    @contextmanager
    def at_hand(self, there: Arrays, count: Value) -> Iterator[Arrays]:
        """The arrays of a strip of `count` rows, whose classes lie `stride` apart."""
        pairs: Any = list(zip(there, self._copies, strict=True))
        for k in loop(0, select(self.copied, self._n_classes, 0)):
            for array, copy in pairs[::2]:
                if copy:
                    copy_floats(copy + k * self.stride, array + k * self._inner, count)
        yield Arrays(*(array.unless(self.copied, copy) if copy else array for array, copy in pairs))
        for k in loop(0, select(self.copied, self._n_classes, 0)):
            if copy := pairs[1][1]:
                copy_floats(pairs[1][0] + k * self._inner, copy + k * self.stride, count)


class Columns(Block):
    """Rows side by side, whose classes lie `stride` elements apart."""

    registers = _tuning.TILE_REGISTERS
    stride: Any
    mask: Value | None = None
    # The arrays at the block that is prefetched, and their stride.
    ahead: tuple[Arrays, Value]

    @classmethod
    def over(cls, arrays: Arrays, n_classes: Value, inner: Value, start: Any, stop: Value) -> Iterator[Block]:
        """Rows `start` to `stop` of an (outer, n_classes, inner) array."""
        lanes, strips = cls.registers * lanes_of(arrays.logits.dtype), _Strips(arrays, n_classes, inner)
        for outer in loop(start // inner, (stop + inner - 1) // inner):
            end = minimum(stop, (outer + 1) * inner)
            for strip in loop(maximum(start, outer * inner), end, strips.stride):
                there, count = (
                    arrays.advanced(strip + outer * (n_classes - 1) * inner),
                    minimum(end - strip, strips.stride),
                )
                with strips.at_hand(there, count) as here:
                    for first in loop(0, count, lanes):
                        block = cls(here.advanced(first), n_classes, strip + first, minimum(count - first, lanes))
                        block.stride = strips.stride
                        block.ahead = there.advanced(first + select(strips.copied, strips.stride, 2 * lanes)), inner
                        masks = block._row_masks()
                        for block.mask in masks:
                            yield block

    def sweep(self, *folds: Fold, prefetch: bool = False) -> Iterator[Cell]:
        for fold in folds:
            fold.start(self.dtype, self.width, self.registers)
        row_step = self.where.row_step() if self.where else constant(0)
        for k, count in self._class_groups():
            if prefetch:
                self._upcoming(k).prefetch(count * self.registers * self.width)
            cell = self._cell(k, count)
            if self.where:
                cell.allowed = self.where.across_rows(k, row_step, self.width, self.registers, self.mask)
            yield cell
        for fold in folds:
            fold.result = fold.lanes()

    def _upcoming(self, k: Value) -> Arrays:
        return self.ahead[0].advanced(k * self.ahead[1])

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
            arrays.room,
            self.width,
            count * self.registers,
            self.mask,
            is_class=lambda labels: join([labels == k.to(labels.dtype) for k in classes]),
            of_class=of_class,
            own=lambda per_row: join([per_row] * count),
        )


class Tile(Columns):
    """Needs between 2 and `tile_max_classes` classes, and takes no mask."""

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
            for rows, columns in ((tile.source.logits, logits), (tile.source.targets, targets)):
                if rows:
                    with when(tile._needs_copy(rows)):
                        with when(tile.count < lanes):
                            spare.clear(n_classes * lanes)
                        tile._copy(spare, rows)
                    tile._transpose(tile._place(rows, spare), columns, inwards=True)
            yield tile
            if out := tile.source.out:
                tile._transpose(tile._place(out, spare), logits, inwards=False)
                with when(tile._needs_copy(out)):
                    tile._copy(out, spare)

    def _needs_copy(self, rows: Pointer) -> Value:
        """16-bit rows are converted on the way. The last tile is padded, so that no access needs a mask."""
        return constant(True, np.bool_) if isinstance(rows, HalfPointer) else self.count < self.stride

    def _place(self, rows: Pointer, spare: Pointer) -> Pointer:
        return spare if isinstance(rows, HalfPointer) else rows.unless(self._needs_copy(rows), spare)

    def _copy(self, target: Pointer, source: Pointer) -> None:
        converts = isinstance(target, HalfPointer) or isinstance(source, HalfPointer)
        (copy_floats if converts else Pointer.copy_from)(target, source, self.count * self.n_classes)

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
