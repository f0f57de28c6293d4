"""Dense products for many classes. One operand is packed into a compact panel, and reused from the cache.

Packing costs a pass, but ends the horizontal sums of the scores, and the conflicts in the cache that a
power-of-two row length causes.
"""

# Closures here are traced at once, in the turn of the loop that makes them.
# ruff: noqa: B023

from collections.abc import Callable, Iterator
from typing import Any

from .. import _tuning
from ..runtime._compile import kernel
from ..simd._flow import Span, loop, spans, when
from ..simd._tracing import traced
from ..simd._transpose import transpose_rows
from ..simd._values import Pointer, Value, constant, fma, lanes_of, minimum, select
from ._matrix import Matrix
from ._products import Model, RowBlock, Scaling, Update, gradient_routine, input_gradient_routine, scores_routine
from ._register_tiles import QUAD, chunks, class_groups, note_overflow, outer_tile, write_gradient


class _Panel:
    """Up to `depth` rows, each as wide as a strip of columns."""

    def __init__(self, dtype: Any, depth: int) -> None:
        self.width = lanes_of(dtype)
        self.memory = Pointer.on_stack(dtype, depth * _tuning.OUTER_REGISTERS * self.width)

    def strips(self, n_columns: Value) -> Iterator[Span]:
        """The panel takes each strip's width in turn."""
        for strip in spans(0, n_columns, self.width, _tuning.OUTER_REGISTERS):
            self.strip, self.stride = strip, strip.registers * self.width
            self.zero = constant(0, self.memory.dtype, self.width, strip.registers)
            yield strip

    def fill(self, row: Callable[[Value], Pointer], depth: Value) -> None:
        for j in loop(0, depth):
            (self.memory + j * self.stride).store(self._strip_of(row(j)))

    def row(self, j: Value) -> Value:
        return (self.memory + j * self.stride).load(self.width, self.strip.registers)

    def multiply(
        self,
        left: Callable[[Value], Pointer],
        count: Value,
        depth: Value,
        into: Callable[[Value], Pointer],
        added_to: Callable[[Pointer], Pointer],
        prefetch: Callable[[Value], None],
        scaling: Scaling | None = None,
    ) -> None:
        """into(i) = added_to(into(i)) + left(i) · panel, for `count` rows, with any `scaling` of the product.

        `prefetch` is called with each i, to bring in a piece of the next panel.
        """
        height = _tuning.OUTER_HEIGHT if self.strip.registers > 1 else _tuning.NARROW_OUTER_HEIGHT
        for first in loop(0, count, height):
            # The last tile repeats its last row, so all are read before any is written.
            numbers = [minimum(first + m, count - 1) for m in range(height)]
            rows, places = [left(i) for i in numbers], [into(i) for i in numbers]
            for i, place in zip(numbers, places, strict=True):
                (place + self.strip.start).prefetch(self.stride + 1)
                prefetch(i)
            sums = outer_tile(lambda j: [row[j] for row in rows], self.row, depth, [self.zero] * height)
            factor = 1 if scaling is None else scaling.factor.to(self.memory.dtype)
            if scaling is not None:
                note_overflow(sums, scaling)
            totals = [
                fma(total, factor, self._strip_of(added_to(place))) for total, place in zip(sums, places, strict=True)
            ]
            for place, total in zip(places, totals, strict=True):
                (place + self.strip.start).store(total, self.strip.mask)

    def _strip_of(self, row: Pointer) -> Value:
        return (row + self.strip.start).load(self.width, self.strip.registers, self.strip.mask)


@traced()
def _scores(X: Matrix, block: RowBlock, model: Model, scores: Pointer) -> None:
    panel = _Panel(scores.dtype, _tuning.PANEL_DEPTH)
    for strip in panel.strips(model.n_classes):
        # A strip's scores stay in the cache while they are summed, and its weights are read in the order they lie.
        for d, depth in chunks(X.n_columns, _tuning.PANEL_DEPTH):
            for lane in loop(0, panel.stride, panel.width):
                k = strip.start + lane
                for j, column in transpose_rows(
                    model.W + k * model.stride + d, model.stride, model.n_classes - k, depth
                ):
                    (panel.memory + j * panel.stride + lane).store(column)
            is_last = d + depth == X.n_columns
            upcoming = model.W + select(
                is_last, (strip.start + panel.stride) * model.stride, strip.start * model.stride + d + depth
            )

            def prefetch(i: Value) -> None:
                with when(i < panel.stride):
                    (upcoming + i * model.stride).prefetch(_tuning.PANEL_DEPTH + 1, 2)
                with when(strip.start == 0):
                    (Pointer.at(block.upcoming[i], scores.dtype) + d).prefetch(_tuning.PANEL_DEPTH, 2)

            panel.multiply(
                lambda i: Pointer.at(block.rows[i], scores.dtype) + d,
                block.count,
                depth,
                into=lambda i: scores + i * block.score_stride,
                added_to=lambda earlier: earlier.unless(d == 0, model.b),
                prefetch=prefetch,
            )


@kernel(lambda real: scores_routine(real).signature)
def scores(X: Matrix, block: RowBlock, model: Model, out: Any) -> None:
    """X Wᵀ + b, with classes in the lanes. Needs four features or more."""
    _scores(X, block, model, out)


@traced()
def _gradient(X: Matrix, block: RowBlock, residuals: Pointer, into: Model, update: Update) -> None:
    dtype = residuals.dtype
    panel = _Panel(dtype, _tuning.MAX_BLOCK_ROWS)
    most = _tuning.RESIDUAL_CHUNK_BYTES // dtype.itemsize
    compact = Pointer.on_stack(dtype, _tuning.MAX_BLOCK_ROWS * most)
    for first, n_classes in chunks(into.n_classes, most):
        for i in loop(0, block.count):
            row = residuals + i * block.score_stride + first
            (row + most).prefetch(most, level=3)
            (compact + i * most).copy_from(row, n_classes)
        for strip in panel.strips(X.n_columns):
            panel.fill(lambda i: Pointer.at(block.rows[i], dtype), block.count)
            for group, k, height in class_groups(n_classes, _tuning.OUTER_HEIGHT):

                def features(i: Value) -> Value:
                    upcoming = Pointer.at(block.upcoming[(i & -QUAD) + (group & (QUAD - 1))], dtype)
                    (upcoming + strip.start + (i & (QUAD - 1)) * panel.width).prefetch(level=2)
                    return panel.row(i)

                def row_residuals(i: Value) -> list[Value]:
                    return [compact[i * most + k + m] for m in range(height)]

                places = [into.W + (first + k + m) * into.stride + strip.start for m in range(height)]
                for place in places:
                    place.prefetch(panel.stride + 1)
                sums = outer_tile(row_residuals, features, block.count, [panel.zero] * height)
                write_gradient(places, sums, strip.mask, update)


@kernel(lambda real: gradient_routine(real).signature)
def gradient(X: Matrix, block: RowBlock, residuals: Any, into: Model, update: Update) -> None:
    """Rᵀ X, for a block of at most MAX_BLOCK_ROWS."""
    _gradient(X, block, residuals, into, update)


@traced()
def _input_gradient(
    residuals: Pointer, ids: Pointer, count: Value, model: Model, n_features: Value, scaling: Scaling, dX: Pointer
) -> None:
    panel = _Panel(residuals.dtype, _tuning.PANEL_DEPTH)
    zeros = Pointer.to_constant(constant(0, dX.dtype, _tuning.OUTER_REGISTERS * panel.width))
    for k, depth in chunks(model.n_classes, _tuning.PANEL_DEPTH):
        for strip in panel.strips(n_features):
            upcoming = model.W + k * model.stride + strip.start + panel.stride

            def prefetch(i: Value) -> None:
                with when(i < depth):
                    (upcoming + i * model.stride).prefetch(panel.stride + 1, 2)

            panel.fill(lambda j: model.W + (k + j) * model.stride, depth)
            panel.multiply(
                lambda i: residuals + i * model.n_classes + k,
                count,
                depth,
                into=lambda i: dX + ids[i] * model.stride,
                added_to=lambda earlier: earlier.unless(k == 0, zeros + -strip.start),
                prefetch=prefetch,
                scaling=scaling,
            )


@kernel(lambda real: input_gradient_routine(real).signature)
def input_gradient(
    residuals: Any, ids: Any, count: int, model: Model, n_features: int, scaling: Scaling, dX: Any
) -> None:
    """dX[ids] = factor · R W, for the first `n_features` columns. The rows of dX lie as far apart as those of W."""
    _input_gradient(residuals, ids, count, model, n_features, scaling, dX)
