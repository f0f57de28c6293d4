"""Products of a block of dense rows: scores X Wᵀ + b, the gradient Rᵀ X, and the input gradient R W.

A block is a table of row addresses, so shuffled rows are used where they lie.
"""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from . import _transpose, _tuning
from ._compile import kernel
from ._flow import Variable, cases, either, loop, spans
from ._matrix import Matrix
from ._products import Model, RowBlock, Update, gradient_routine, input_gradient_routine, scores_routine
from ._register_tiles import dot_tile, outer_tile
from ._simd import Pointer, Value, constant, first_lanes, fma, lanes_of, minimum, select, traced

_QUAD = 4


def _groups(n_classes: Value, largest: int) -> Iterator[tuple[Value, int, tuple[Value, Value]]]:
    """Nearly equal groups of classes, as (first, size, which two of a pair of rows to prefetch)."""
    count = (n_classes + (largest - 1)) // largest
    first = Variable(constant(0))
    size = Variable((n_classes + count - 1) // count)
    for group in loop(0, count):
        start = first.value
        size.value = size.value - ((size.value - 1) * (count - group) >= n_classes - start).to("i8")
        first.value = start + size.value
        slot = minimum(group, 1)
        for known in cases(size.value, range(1, largest + 1)):
            yield start, known, (slot, select(count == 1, 1, slot))


@traced()
def _scores_by_dots(X: Matrix, block: RowBlock, model: Model, scores: Pointer) -> None:
    dtype, depth = scores.dtype, X.n_columns

    def prefetch(upcoming: list[Pointer], d: Value) -> None:
        for row in upcoming:
            (row + d).prefetch(level=_tuning.PRODUCT_PREFETCH_LEVEL)

    for k, n_classes, slots in _groups(model.n_classes, _tuning.DOT_CLASSES):
        classes = [model.W + (k + j) * model.stride for j in range(n_classes)]
        slots = slots[0], slots[1] + 2 * block.alone.to("i8")
        quads = block.count & -_QUAD
        for start, stop, height in ((0, quads, _QUAD), (quads, block.count, 1)):
            for i in loop(start, stop, height):
                rows = [Pointer.at(block.rows[i + j], dtype) for j in range(height)]
                upcoming = [Pointer.at(block.upcoming[i + slot], dtype) for slot in (slots if height > 1 else [0])]
                for j, vectors in enumerate(dot_tile(rows, classes, depth, partial(prefetch, upcoming))):
                    # A row that does not start a cache line reaches into one more.
                    prefetch([Pointer.at(block.upcoming[i + j], dtype)], depth - 1)
                    for n, vector in enumerate(vectors):
                        first = k + n * lanes_of(dtype)
                        (scores + (i + j) * model.n_classes + first).store(
                            vector + (model.b + first).load(vector.width)
                        )


@kernel(lambda real: scores_routine(real).signature)
def scores_by_dots(X: Matrix, block: RowBlock, model: Model, scores: Any) -> None:
    """Features in the lanes: no lane idles however few the classes, but each score ends in a horizontal sum."""
    _scores_by_dots(X, block, model, scores)


def _strips(n_columns: Value, width: int) -> Iterator[tuple[Value, int, Value]]:
    """Strips of up to OUTER_REGISTERS registers, as (first column, registers, columns left)."""
    for first in loop(0, n_columns, _tuning.OUTER_REGISTERS * width):
        needed = minimum((n_columns - first + (width - 1)) // width, _tuning.OUTER_REGISTERS)
        for registers in cases(needed, range(1, _tuning.OUTER_REGISTERS + 1)):
            yield first, registers, n_columns - first


def _times_panel(
    count: Value, left_row: Callable[[Value], Pointer], panel: Pointer, registers: int, depth: Value
) -> Iterator[tuple[list[Value], list[Value]]]:
    """Tiles of rows times a packed panel, as (row numbers, sums). The last tile repeats its last row."""
    width = lanes_of(panel.dtype)
    height = _tuning.OUTER_HEIGHT if registers > 1 else _tuning.NARROW_OUTER_HEIGHT
    for first in loop(0, count, height):
        numbers = [minimum(first + m, count - 1) for m in range(height)]
        rows = [left_row(i) for i in numbers]
        sums = outer_tile(
            lambda j: [row[j] for row in rows],
            lambda j: (panel + j * (registers * width)).load(width, registers),
            depth,
            [constant(0, panel.dtype, width, registers)] * height,
        )
        yield numbers, sums


@traced()
def _scores_by_panels(X: Matrix, block: RowBlock, model: Model, scores: Pointer) -> None:
    dtype, n_classes = scores.dtype, model.n_classes
    width = lanes_of(dtype)
    panel = Pointer.on_stack(dtype, _tuning.PANEL_DEPTH * _tuning.OUTER_REGISTERS * width)
    # Equal chunks, so that none is narrower than a transposed strip.
    chunks = (X.n_columns + (_tuning.PANEL_DEPTH - 1)) // _tuning.PANEL_DEPTH
    for chunk in loop(0, chunks):
        d = X.n_columns * chunk // chunks
        depth = X.n_columns * (chunk + 1) // chunks - d
        for k, registers, left in _strips(n_classes, width):
            _pack_panel(panel, model, k, registers, d, depth)
            mask = first_lanes(left, width, registers)
            tiles = _times_panel(block.count, lambda i: Pointer.at(block.rows[i], dtype) + d, panel, registers, depth)
            for numbers, sums in tiles:
                places = [scores + i * n_classes + k for i in numbers]
                _add_to(places, [place.unless(chunk == 0, model.b + k) for place in places], sums, mask, left)


def _add_to(places: list[Pointer], earlier: list[Pointer], sums: list[Value], mask: Value, left: Value) -> None:
    """All are read before any is written, since a row may be listed twice."""
    width, registers = mask.width, len(mask.parts)
    for whole in either(left >= width * registers):
        used = None if whole else mask
        totals = [total + source.load(width, registers, used) for total, source in zip(sums, earlier, strict=True)]
        for place, total in zip(places, totals, strict=True):
            place.store(total, used)


def _pack_panel(panel: Pointer, model: Model, k: Value, registers: int, d: Value, depth: Value) -> None:
    """Transpose a piece of W, so that classes lie in the lanes. Lanes past the last class repeat it."""
    width, strip = lanes_of(panel.dtype), _transpose.strip_width(panel.dtype)
    for lane in loop(0, registers * width, width):
        classes = [model.W + minimum(k + lane + i, model.n_classes - 1) * model.stride + d for i in range(width)]
        for start in loop(0, depth, strip):
            first = minimum(start, depth - strip)
            for j, vector in enumerate(_transpose.load_strip([row + first for row in classes])):
                (panel + (first + j) * (registers * width) + lane).store(vector)


@kernel(lambda real: scores_routine(real).signature)
def scores_by_panels(X: Matrix, block: RowBlock, model: Model, scores: Any) -> None:
    """Classes in the lanes: no horizontal sums, but W is transposed for each block. Needs four features or more."""
    _scores_by_panels(X, block, model, scores)


@traced()
def _gradient(X: Matrix, block: RowBlock, residuals: Pointer, into: Model, update: Update) -> None:
    dtype = residuals.dtype
    width = lanes_of(dtype)
    factor, l2 = update.factor.to(dtype), update.l2.to(dtype)
    for k, height, slots in _groups(into.n_classes, _tuning.OUTER_HEIGHT):
        for d, registers, mask in spans(0, X.n_columns, width, _tuning.OUTER_REGISTERS):

            def row_residuals(i: Value) -> list[Value]:
                return [residuals[i * into.n_classes + k + m] for m in range(height)]

            def features(i: Value) -> Value:
                for slot in slots:
                    upcoming = Pointer.at(block.upcoming[(i & -_QUAD) + 2 + slot], dtype)
                    (upcoming + d + (i & (_QUAD - 1)) * width).prefetch(level=_tuning.PRODUCT_PREFETCH_LEVEL)
                return (Pointer.at(block.rows[i], dtype) + d).load(width, registers, mask)

            sums = outer_tile(row_residuals, features, block.count, [constant(0, dtype, width, registers)] * height)
            for overwrite in either(update.overwrite):
                for m, total in enumerate(sums):
                    place = into.W + (k + m) * into.stride + d
                    if not overwrite:
                        old = place.load(width, registers, mask)
                        total = fma(factor, fma(l2, old, total), old)
                    place.store(total, mask)


@kernel(lambda real: gradient_routine(real).signature)
def gradient(X: Matrix, block: RowBlock, residuals: Any, into: Model, update: Update) -> None:
    _gradient(X, block, residuals, into, update)


@traced()
def _input_gradient(
    residuals: Pointer, ids: Pointer, count: Value, model: Model, n_features: Value, dX: Pointer
) -> None:
    dtype, n_classes = residuals.dtype, model.n_classes
    width = lanes_of(dtype)
    panel = Pointer.on_stack(dtype, _tuning.PANEL_DEPTH * _tuning.OUTER_REGISTERS * width)
    for k in loop(0, n_classes, _tuning.PANEL_DEPTH):
        depth = minimum(n_classes - k, _tuning.PANEL_DEPTH)
        for d, registers, left in _strips(n_features, width):
            mask = first_lanes(left, width, registers)
            # A compact copy: W's own rows may all fall in one set of the cache.
            for j in loop(0, depth):
                (panel + j * (registers * width)).store(
                    (model.W + (k + j) * model.stride + d).load(width, registers, mask)
                )
            for numbers, sums in _times_panel(count, lambda i: residuals + i * n_classes + k, panel, registers, depth):
                places = [dX + ids[i] * n_features + d for i in numbers]
                _add_to(places, places, sums, mask, left)


@kernel(lambda real: input_gradient_routine(real).signature)
def input_gradient(residuals: Any, ids: Any, count: int, model: Model, n_features: int, dX: Any) -> None:
    _input_gradient(residuals, ids, count, model, n_features, dX)
